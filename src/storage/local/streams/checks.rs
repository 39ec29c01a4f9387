//! Whether the files of streams agree with the checkpoint and the logs.

use super::file::{BlockReader, OpenFile};
use crate::broker::journal::StreamId;
use crate::storage::local::disk::Access;
use crate::storage::local::durable_state::DurableState;
use crate::storage::local::error::{Result, StoreError};
use crate::storage::local::folder::Folder;
use crate::storage::local::layout::{FileName, Layout, StreamFile, StreamLayout};

/// Checks that files have all entries that the logs after the checkpoint do not. `durable` is the checkpoint's state.
pub fn check_start(folder: &Folder, layout: &Layout, durable: &DurableState) -> Result<()> {
    let none = StreamLayout::default();
    for &stream in layout.streams.keys().chain(durable.streams.keys()) {
        let end = durable.streams.get(&stream).map_or(0, |stored| stored.end);
        if let Some(gap) = layout.streams.get(&stream).unwrap_or(&none).gaps(end).first() {
            return Err(StoreError::Missing { path: folder.path(gap.name(stream)) });
        }
    }
    Ok(())
}

/// Checks that no file has entries that the logs do not know of, and if it `reads_files`, every byte of each.
pub fn check_end(folder: &Folder, layout: &Layout, durable: &DurableState, reads_files: bool) -> Result<()> {
    for (&stream, files) in &layout.streams {
        if durable.streams.get(&stream).is_none_or(|stored| stored.end < files.end()) {
            let name = files.files.last().map_or(FileName::StreamStart(stream, files.start), |file| file.name(stream));
            return Err(StoreError::Damaged { path: folder.path(name) });
        } else if reads_files {
            files.files.iter().try_for_each(|&file| check_file(folder, stream, file))?;
        }
    }
    Ok(())
}

pub(super) fn check_file(folder: &Folder, stream: StreamId, file: StreamFile) -> Result<()> {
    let (opened, mut reader) =
        (OpenFile::read(folder.open(file.name(stream), Access::Read)?, file)?, BlockReader::default());
    opened.blocks.iter().try_for_each(|block| opened.with_block(block, |frame| reader.read(frame, |_, _| true)))?;
    if opened.length == file.length { Ok(()) } else { Err(opened.file.damaged()) }
}
