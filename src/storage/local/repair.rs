//! Saving what can be saved of a damaged store.
//!
//! Every sound frame is replayed, the queues are counted again from the messages that can still be read, and the result
//! becomes a new checkpoint. Logs and damaged segments are then replaced by sound segments. Each file is copied aside
//! before it is replaced, and a repair that is interrupted can be run again.

use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use serde::Serialize;

use super::checkpoint::{self, CheckpointWriter, Item};
use super::directory::{self, DirectoryFile};
use super::disk::{Access, Disk, RealDisk};
use super::durable_state::DurableState;
use super::error::{Result, StoreError};
use super::folder::{File, Folder, HEADER};
use super::frame::{Frame, Frames};
use super::index::{self, IndexEntry, Key};
use super::layout::{FileName, Layout, LsnRange, SealedFile};
use super::liveness::Liveness;
use super::log::{self, Marker, Moment};
use super::recovery::Summary;
use super::segment::SegmentWriter;
use super::store::verify_on;
use super::streams::StreamSalvage;
use super::{recovery, segment};
use crate::base::{Budget, Timestamp};
use crate::broker::journal::{FRAME_HEADER, Lsn, Record, SessionId, StoredRange};
use crate::broker::recovered::StoredExchange;
use crate::broker::retained::Retained;

/// What a repair did.
#[derive(Debug, Default, Serialize)]
pub struct Repair {
    /// The folder with the files as they were. `None` if the store was sound and nothing was changed.
    pub originals: Option<String>,
    pub losses: Vec<Loss>,
    /// What the store holds now.
    pub store: Summary,
}

#[derive(Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Loss {
    #[error("{file} was missing, and what only it held is lost")]
    Missing { file: String },
    #[error("{file} was damaged")]
    Damaged { file: String },
    #[error("positions {first} to {last} of the log are lost: each was a queued message or a change of state")]
    Positions { first: u64, last: u64 },
    #[error("{count} items of the checkpoint are lost: each was a session, a part of one or a retained message")]
    Items { count: u64 },
    #[error("the end of {file} is lost, with whatever it held")]
    End { file: String },
    #[error("{count} messages queued for {owner:?} are lost")]
    Messages { owner: String, count: u64 },
    #[error("{count} messages of the stream {stream} are lost")]
    Streamed { stream: String, count: u64 },
    #[error(
        "some changes to users, roles, bans, certificates or tokens are lost, so one that was removed may be back; \
         compare them with `darter audit`"
    )]
    Directory,
}

/// Repairs a store that no broker is using.
pub fn repair(dir: &Path) -> Result<Repair> {
    let wall = Timestamp::wall();
    let originals = || Ok(Arc::new(RealDisk::create(&dir.join(format!("before-repair-{}", wall.0)))?) as Arc<dyn Disk>);
    let mut repair = match repair_on(Arc::new(RealDisk::inspect(dir, true)?), originals, wall) {
        // A broker that keeps its messages in memory has only the directory.
        Err(StoreError::NoStore { .. }) if dir.join(DirectoryFile::FOLDER).exists() => Repair::default(),
        repair => repair?,
    };
    if let Some(originals) = directory::repair(dir, originals)? {
        repair.originals = Some(originals.dir().display().to_string());
        repair.losses.push(Loss::Directory);
    }
    repair.store.users = DirectoryFile::read(dir)?.users.count();
    Ok(repair)
}

/// `originals` makes the folder for the originals.
pub fn repair_on(
    disk: Arc<dyn Disk>,
    originals: impl FnOnce() -> Result<Arc<dyn Disk>>,
    wall: Timestamp,
) -> Result<Repair> {
    match verify_on(disk.clone()) {
        Err(error) if error.is_damage() => {}
        sound => return sound.map(|store| Repair { originals: None, losses: Vec::new(), store }),
    }
    let folder = Folder(disk.clone());
    let mut salvage = Salvage::read(&folder, wall)?;
    salvage.end_superseded();
    salvage.recount()?;
    salvage.check_streams()?;
    let originals = Folder(originals()?);
    salvage.copy_originals(&originals)?;
    let losses = salvage.write()?;
    Ok(Repair { originals: Some(originals.dir().display().to_string()), losses, store: verify_on(disk)? })
}

struct Salvage<'a> {
    folder: &'a Folder,
    /// The open log counts as its last sealed file.
    layout: Layout,
    durable: DurableState,
    retained: Retained,
    streams: StreamSalvage,
    /// The last position accounted for.
    last: Lsn,
    at: Moment,
    /// The files to replace.
    unsound: Vec<SealedFile>,
    losses: Vec<Loss>,
}

impl<'a> Salvage<'a> {
    fn read(folder: &'a Folder, wall: Timestamp) -> Result<Self> {
        let mut salvage = Self {
            folder,
            layout: folder.layout()?,
            durable: DurableState::new(Budget::unlimited()),
            retained: Retained::default(),
            streams: StreamSalvage::default(),
            last: Lsn(0),
            at: Moment { now: wall, wall },
            unsound: Vec::new(),
            losses: Vec::new(),
        };
        salvage.read_checkpoint()?;
        salvage.streams = StreamSalvage::new(&salvage.layout.streams, &mut salvage.durable, salvage.losses.is_empty());
        salvage.losses.extend(salvage.layout.gaps.iter().map(|gap| Loss::Missing { file: format!("{gap}.*") }));
        salvage.layout.sealed_files.clone().into_iter().try_for_each(|sealed| salvage.read_volume(sealed))?;
        salvage.read_open_log()?;
        salvage.at = salvage.at.resumed(wall);
        Ok(salvage)
    }

    fn read_checkpoint(&mut self) -> Result<()> {
        let name = FileName::Checkpoint.to_string();
        // If the checkpoint does not give its position, every log after the last segment is replayed.
        let last_segment = self.layout.sealed_files.iter().rfind(|sealed| !sealed.is_log());
        self.last = last_segment.map_or(Lsn(0), |segment| segment.range.last);
        if !self.layout.has_checkpoint {
            self.losses.extend(last_segment.map(|_| Loss::Missing { file: name }));
            return Ok(());
        }
        let (file, header_is_sound) = self.folder.open_unchecked(FileName::Checkpoint, Access::Read)?;
        let length = file.length()?;
        let (mut frames, mut number, mut count, mut ended) = (Frames::new(&file, HEADER, length), 0, 0, false);
        while let Some(frame) = frames.search(|label, _| label > number && label < length)? {
            let Some(item) = frame.decode::<Item<'_>>() else { continue };
            count += frame.label - std::mem::replace(&mut number, frame.label) - 1;
            item.restore(&mut self.durable);
            match item {
                Item::Start { position, .. } => self.last = position,
                Item::Part(record) => checkpoint::retain(&mut self.retained, &record),
                Item::Owner(_, queue) => self.last = self.last.max(queue.last),
                Item::End => ended = true,
                Item::StreamEnd(..) => {}
            }
        }
        self.durable.resolve(&self.retained);
        self.losses.extend((!header_is_sound || count > 0 || !ended).then(|| Loss::Damaged { file: name.clone() }));
        self.losses.extend((count > 0).then_some(Loss::Items { count }));
        self.losses.extend((!ended).then_some(Loss::End { file: name }));
        Ok(())
    }

    fn read_volume(&mut self, sealed: SealedFile) -> Result<()> {
        let checked = self.folder.open(sealed.name, Access::Read).and_then(|file| recovery::check(&file, &sealed));
        // An open log's name does not say where it ends, so a file with such a name cannot stay beside new segments.
        if !self.is_sound(sealed.name, checked)? || matches!(sealed.name, FileName::Open(_)) {
            self.unsound.push(sealed);
        }
        if sealed.is_log() && sealed.range.last > self.last {
            self.replay(&sealed)?;
            self.skip_to(sealed.range.next());
        }
        Ok(())
    }

    fn read_open_log(&mut self) -> Result<()> {
        let Some(first) = self.layout.open else {
            self.last = self.last.max(Lsn(self.layout.end().0 - 1));
            self.layout.note_gap_before(Lsn(self.last.0 + 1));
            self.losses.push(Loss::Missing { file: FileName::Open(Lsn(self.last.0 + 1)).to_string() });
            return Ok(());
        };
        let name = FileName::Open(first);
        let checked = self.folder.open(name, Access::Read);
        let checked = checked.and_then(|file| log::Cursor::start(first).read_to_tail(&file, |_, _, _| {}));
        let is_sound = self.is_sound(name, checked)?;
        let length = self.file(name)?.length()?;
        // A position takes at least a byte.
        let mut sealed = SealedFile { name, range: LsnRange { first, last: Lsn(first.0 + length) }, length };
        self.skip_to(first);
        // No later file says how many positions this one held.
        let unread = length.saturating_sub(self.replay(&sealed)?);
        if unread > 0 && !is_sound {
            StreamSalvage::skip(unread.div_ceil(FRAME_HEADER as u64), &mut self.durable);
            self.losses.push(Loss::End { file: name.to_string() });
        }
        // The log becomes a segment, which covers at least one position.
        self.last = self.last.max(first);
        sealed.range.last = self.last;
        self.layout.sealed_files.push(sealed);
        self.unsound.push(sealed);
        Ok(())
    }

    fn is_sound(&mut self, name: FileName, checked: Result<()>) -> Result<bool> {
        match checked {
            Err(error) if error.is_damage() => self.losses.push(Loss::Damaged { file: name.to_string() }),
            checked => return checked.map(|()| true),
        }
        Ok(false)
    }

    /// Returns the offset at which the last sound frame ends.
    fn replay(&mut self, log: &SealedFile) -> Result<u64> {
        scan_log(&self.file(log.name)?, log, |frame| {
            if frame.label == Marker::LABEL {
                let Some(Marker { synced, at }) = frame.decode() else { return };
                self.skip_to(Lsn(synced.0 + 1));
                self.at = at;
            } else if let Some(record) = frame.decode::<Record<'_>>().filter(|_| frame.label > self.last.0) {
                self.skip_to(Lsn(frame.label));
                self.streams.add(&record, &self.durable);
                checkpoint::replay(&mut self.durable, &mut self.retained, Lsn(frame.label), &record);
                self.last.0 += record.span();
            }
        })
    }

    /// Notes that the positions before `next` that have not been replayed are lost.
    fn skip_to(&mut self, next: Lsn) {
        let lost = LsnRange::until(Lsn(self.last.0 + 1), next);
        if !lost.is_empty() {
            self.losses.push(Loss::Positions { first: lost.first.0, last: lost.last.0 });
            self.last = lost.last;
            StreamSalvage::skip(lost.count(), &mut self.durable);
            // A lost record may have freed an identifier, and a new message under it would pass for a duplicate.
            self.durable.sessions.values_mut().for_each(|stored| stored.inbound.clear());
        }
    }

    /// Ends the sessions and groups whose End record was lost, as a newer one with the same name shows.
    fn end_superseded(&mut self) {
        fn keep_newest<T>(owners: &mut HashMap<SessionId, T>, name: impl Fn(&T) -> &str) {
            let mut ids: Vec<_> = owners.keys().copied().collect();
            ids.sort_unstable();
            let mut seen = HashSet::default();
            for id in ids.into_iter().rev() {
                if !seen.insert(name(&owners[&id]).to_owned()) {
                    owners.remove(&id);
                }
            }
        }
        keep_newest(&mut self.durable.sessions, |stored| &stored.client_id);
        keep_newest(&mut self.durable.groups, |group| &group.filter);
    }

    /// Makes each queue, and what is in flight from it, agree with the messages that can be read.
    fn recount(&mut self) -> Result<()> {
        let liveness = Liveness::of(&self.durable);
        let (mut queues, mut inflight) = (HashMap::<SessionId, StoredRange>::default(), HashSet::<Key>::default());
        for sealed in &self.layout.sealed_files {
            let (file, durable) = (self.file(sealed.name)?, &mut self.durable);
            read_needed(&file, sealed, &liveness, |recipients, bytes| {
                let Ok(message) = postcard::from_bytes(bytes) else { return Ok(()) };
                for entry in recipients {
                    if durable.queue(entry.queue).is_some_and(|queue| entry.lsn > queue.after) {
                        queues.entry(entry.queue).or_default().push(entry.lsn, &message);
                    } else {
                        inflight.insert(entry.key());
                    }
                }
                Ok(())
            })?;
        }
        let mut losses = Vec::new();
        let mut recount = |id: &SessionId, owner: &str, queue: &mut StoredRange, lost_in_flight: usize| {
            let found = queues.remove(id).unwrap_or_default();
            let count = queue.amount.count.saturating_sub(found.amount.count) + lost_in_flight as u64;
            losses.extend((count > 0).then(|| (owner.to_owned(), count)));
            *queue = found;
        };
        for (id, stored) in &mut self.durable.sessions {
            let is_lost = |exchange: &StoredExchange| exchange.entry(*id).is_some_and(|key| !inflight.contains(&key));
            let lost = stored.inflight.extract_if(|_, (_, exchange)| is_lost(exchange)).count();
            recount(id, &stored.client_id, &mut stored.queue, lost);
        }
        for (id, group) in &mut self.durable.groups {
            let lost = group.set_aside.extract_if(.., |lsn, _| !inflight.contains(&(*id, *lsn))).count();
            recount(id, &group.filter, &mut group.queue, lost);
        }
        losses.sort_unstable();
        self.losses.extend(losses.into_iter().map(|(owner, count)| Loss::Messages { owner, count }));
        Ok(())
    }

    fn check_streams(&mut self) -> Result<()> {
        for loss in self.streams.check_files(self.folder, &mut self.durable)? {
            let file = loss.file.to_string();
            self.losses.push(if loss.is_missing { Loss::Missing { file } } else { Loss::Damaged { file } });
            self.losses.extend((loss.count > 0).then_some(Loss::Streamed { stream: loss.stream, count: loss.count }));
        }
        Ok(())
    }

    /// Copies what the repair replaces, and the logs that its checkpoint makes needless. Without a sound checkpoint that
    /// is every file: a segment whose sessions are lost would be deleted by the next run.
    fn copy_originals(&self, originals: &Folder) -> Result<()> {
        let checkpoint = FileName::Checkpoint.to_string();
        let concerns_checkpoint =
            |loss: &Loss| matches!(loss, Loss::Missing { file } | Loss::Damaged { file } if *file == checkpoint);
        let all = self.losses.iter().any(concerns_checkpoint);
        let sealed_files =
            self.layout.sealed_files.iter().filter(|sealed| all || sealed.is_log() || self.unsound.contains(sealed));
        let names =
            sealed_files.map(|sealed| sealed.name).chain(self.layout.has_checkpoint.then_some(FileName::Checkpoint));
        names.chain(self.streams.damaged_files()).try_for_each(|name| self.file(name)?.copy_to(originals))?;
        originals.sync()
    }

    /// The damaged files go last, so that the store is refused until the new checkpoint is in place.
    fn write(mut self) -> Result<Vec<Loss>> {
        let (folder, liveness) = (self.folder, Liveness::of(&self.durable));
        self.streams.write_new_files(folder, &self.durable)?;
        log::create(folder, self.last, self.at)?;
        let mut writer = CheckpointWriter::begin(folder, self.last, &self.durable)?;
        let retained = RwLock::new(self.retained);
        while !writer.copy_retained(&retained)? {}
        writer.install(folder)?;

        for sealed in &self.unsound {
            let (file, _) = folder.open_unchecked(sealed.name, Access::Read)?;
            let mut writer = SegmentWriter::begin(folder)?;
            read_needed(&file, sealed, &liveness, |recipients, message| writer.add(recipients, message))?;
            if writer.install(folder, sealed.range)?.name != sealed.name {
                folder.remove(sealed.name)?;
            }
        }
        for &gap in &self.layout.gaps {
            SegmentWriter::begin(folder)?.install(folder, gap)?;
        }
        self.streams.replace_files(folder, &self.durable)?;
        folder.sync()?;
        Ok(self.losses)
    }

    fn file(&self, name: FileName) -> Result<File> {
        Ok(self.folder.open_unchecked(name, Access::Read)?.0)
    }
}

/// Hands `visit` the sound markers and records of a log, and returns where the last ends.
fn scan_log(file: &File, log: &SealedFile, mut visit: impl FnMut(&Frame<'_>)) -> Result<u64> {
    let (mut frames, mut end) = (Frames::new(file, HEADER, log.length), 0);
    let plausible = |label, length| Marker::is_plausible(label, length) || log.range.contains(Lsn(label));
    while let Some(frame) = frames.search(plausible)? {
        visit(&frame);
        end = frame.end;
    }
    Ok(end)
}

/// Hands `visit` each sound message of a file that is needed, with its entries.
///
/// Entries come from records and from index pages alike, so a log that was indexed in place has two chances.
fn read_needed(
    file: &File,
    sealed: &SealedFile,
    liveness: &Liveness,
    mut visit: impl FnMut(&[IndexEntry], &[u8]) -> Result<()>,
) -> Result<()> {
    let (mut frames, mut entries) = (Frames::new(file, HEADER, sealed.length), Vec::new());
    while let Some(frame) = frames.search(|label, _| label == segment::PAGE || sealed.range.contains(Lsn(label)))? {
        if frame.label == segment::PAGE {
            let page = index::decode_page(frame.body).unwrap_or_default();
            entries.extend(page.into_iter().filter(|entry| liveness.needs(entry.key(), entry.expires)));
        } else if let Some(record) = frame.decode() {
            index::collect(&mut entries, &record, &frame, |key, expires| liveness.needs(key, expires));
        }
    }
    entries.sort_unstable_by_key(|entry| entry.lsn);
    entries.dedup_by_key(|entry| entry.lsn);
    index::read_messages(file, &entries, |recipients, message| {
        message.map_or(Ok(()), |message| visit(recipients, message))
    })
}
