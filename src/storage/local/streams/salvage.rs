//! The part of a repair that concerns streams.
//!
//! Entries keep their offsets, and those that are lost leave a hole. Records that are lost from a log may have been
//! entries of any stream, so all go on at an offset that none of them can have had.

use std::collections::BTreeMap;

use super::checks::check_file;
use super::file::{Block, BlockReader, FileBuilder, Head, Latest};
use crate::broker::journal::{Record, StreamId};
use crate::storage::local::disk::Access;
use crate::storage::local::durable_state::DurableState;
use crate::storage::local::error::Result;
use crate::storage::local::folder::{Folder, HEADER};
use crate::storage::local::frame::Frames;
use crate::storage::local::layout::{FileName, StreamFile, StreamLayout};

#[derive(Default)]
pub struct StreamSalvage {
    layouts: BTreeMap<StreamId, StreamLayout>,
    /// The entries that only the logs have, which a new file will.
    from_logs: BTreeMap<StreamId, FileBuilder>,
    /// The files to write again, each with whether it exists.
    unsound: Vec<(StreamId, StreamFile, bool)>,
}

/// A file that is damaged or missing, and what is lost with it.
pub struct StreamLoss {
    pub file: FileName,
    pub is_missing: bool,
    pub stream: String,
    pub count: u64,
}

impl StreamSalvage {
    /// `durable` has what could be read of the checkpoint. Unless that `is_whole`, it may not know how far a stream had got.
    pub fn new(layouts: &BTreeMap<StreamId, StreamLayout>, durable: &mut DurableState, is_whole: bool) -> Self {
        let mut salvage = Self { layouts: layouts.clone(), from_logs: BTreeMap::new(), unsound: Vec::new() };
        for (&stream, layout) in layouts.iter().filter(|_| !is_whole) {
            let stored = durable.streams.entry(stream).or_default();
            stored.end = if stored.end == 0 { layout.end() } else { stored.end };
        }
        durable.streams.keys().for_each(|&stream| _ = salvage.layouts.entry(stream).or_default());
        for (&stream, layout) in &mut salvage.layouts {
            let gaps = layout.gaps(durable.streams.get(&stream).map_or(0, |stored| stored.end));
            salvage.unsound.extend(gaps.iter().map(|&gap| (stream, gap, false)));
            layout.files.extend(gaps);
            layout.files.sort_by_key(|file| file.first);
        }
        salvage
    }

    /// Takes a record of a log, before `durable` does.
    pub fn add(&mut self, record: &Record<'_>, durable: &DurableState) {
        let Record::Streamed { streams, entry, .. } = record else { return };
        for &stream in streams {
            let offset = durable.streams.get(&stream).map_or(0, |stored| stored.end);
            if offset >= self.layouts.entry(stream).or_default().end() {
                let builder = self.from_logs.entry(stream).or_insert_with(|| FileBuilder::new(Latest::default()));
                builder.add(offset, entry, u64::MAX);
            }
        }
    }

    /// For `count` positions of a log that are lost.
    pub fn skip(count: u64, durable: &mut DurableState) {
        durable.streams.values_mut().for_each(|stored| stored.end = stored.end.saturating_add(count).min(1 << 62));
    }

    /// Reads every file, once the logs have been. A stream whose definition is lost gets its name from them.
    pub fn check_files(&mut self, folder: &Folder, durable: &mut DurableState) -> Result<Vec<StreamLoss>> {
        for (&stream, layout) in &self.layouts {
            let stored = durable.streams.entry(stream).or_default();
            stored.end = stored.end.max(layout.end());
            for &file in
                layout.files.iter().filter(|&&file| !self.unsound.contains(&(stream, file, false))).collect::<Vec<_>>()
            {
                match check_file(folder, stream, file) {
                    Err(cause) if cause.is_damage() => self.unsound.push((stream, file, true)),
                    Ok(()) if stored.definition.name.is_empty() => {
                        stored.definition.name =
                            Head::read(&folder.open(file.name(stream), Access::Read)?)?.0.stream_name;
                    }
                    checked => checked?,
                }
            }
        }
        for (stream, stored) in durable.streams.iter_mut().filter(|(_, stored)| stored.definition.name.is_empty()) {
            stored.definition.name = format!("recovered-{}", stream.0);
        }
        let loss = |&(stream, file, exists): &(StreamId, StreamFile, bool)| {
            let saved = if exists { salvage_file(folder, stream, file)?.1 } else { 0 };
            let (count, name) =
                ((file.end - file.first).saturating_sub(saved), durable.streams[&stream].definition.name.clone());
            Ok(StreamLoss { file: file.name(stream), is_missing: !exists, stream: name, count })
        };
        self.unsound.iter().map(loss).collect()
    }

    /// The files that [`Self::replace_files`] replaces.
    pub fn damaged_files(&self) -> impl Iterator<Item = FileName> {
        self.unsound.iter().filter(|(.., exists)| *exists).map(|(stream, file, _)| file.name(*stream))
    }

    /// Writes the entries from the logs, which must be done before a checkpoint passes those.
    pub fn write_new_files(&mut self, folder: &Folder, durable: &DurableState) -> Result<()> {
        for (&stream, stored) in &durable.streams {
            let offsets = self.layouts.get(&stream).map_or(0, StreamLayout::end)..stored.end;
            let builder = self.from_logs.remove(&stream).unwrap_or_else(|| FileBuilder::new(Latest::default()));
            if !offsets.is_empty() {
                builder.install(folder, (stream, &stored.definition.name), offsets)?;
            }
        }
        Ok(())
    }

    pub fn replace_files(&self, folder: &Folder, durable: &DurableState) -> Result<()> {
        self.unsound.iter().try_for_each(|&(stream, file, exists)| {
            let mut builder =
                if exists { salvage_file(folder, stream, file)?.0 } else { FileBuilder::new(Latest::default()) };
            // A file without entries has the time of those before it, or the search for a time would go astray.
            let before = self.layouts[&stream].files.iter().rfind(|other| other.end <= file.first);
            if let Some(before) = before.filter(|_| builder.latest == Latest::default()) {
                let head = folder.open(before.name(stream), Access::Read).and_then(|file| Head::read(&file));
                builder.latest = head.map(|(head, _)| head.latest).unwrap_or_default();
            }
            builder.install(folder, (stream, &durable.streams[&stream].definition.name), file.first..file.end).map(drop)
        })
    }
}

/// The entries in a file's sound blocks, and their number.
fn salvage_file(folder: &Folder, stream: StreamId, file: StreamFile) -> Result<(FileBuilder, u64)> {
    let (opened, _) = folder.open_unchecked(file.name(stream), Access::Read)?;
    let (mut frames, mut reader) = (Frames::new(&opened, HEADER, file.length), BlockReader::default());
    let (mut builder, mut next, mut count) = (FileBuilder::new(Latest::default()), file.first, 0);
    while let Some(frame) = frames.search(|label, _| (next..file.end).contains(&label))? {
        if Block::offsets_of(&frame).is_some_and(|offsets| offsets.end <= file.end) {
            reader.read(&frame, |offset, entry| {
                builder.add(offset, entry, u64::MAX);
                (next, count) = (offset + 1, count + 1);
                true
            });
        }
    }
    Ok((builder, count))
}
