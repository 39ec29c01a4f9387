//! The directory of a single node: one file of commits, which is rewritten once most of it is outdated.
//!
//! It is apart from the journal, so that no checkpoint has to copy a million users, and so that it also serves a broker
//! which keeps its messages in memory.
//!
//! A frame's body is a byte that says whether it ends its commit, and then a piece of changes. Its label is the length
//! that the file was synced to when the frame was written. An empty commit follows each sync, so whatever was
//! acknowledged has a frame that vouches for it, and damage cannot pass for an unfinished write.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{Access, Disk, RealDisk};
use super::error::{Result, StoreError};
use super::folder::{File, Folder, HEADER};
use super::frame::{self, Frames};
use super::layout::FileName;
use crate::auth::directory::{Change, Contents, Directory, decode_piece, encode_pieces};

/// Its methods block.
pub struct DirectoryFile {
    dir: PathBuf,
    /// Neither exists before the first change.
    folder: Option<Folder>,
    open: Option<OpenFile>,
    /// After it, nobody knows what the file holds, so nothing more is written.
    failure: Option<StoreError>,
}

struct OpenFile {
    file: Arc<File>,
    end: u64,
    synced: u64,
    /// How many it holds, with those that later ones have replaced.
    changes: usize,
}

#[derive(Default)]
struct Replayed {
    contents: Contents,
    /// Where the last whole commit ends.
    end: u64,
    changes: usize,
    is_damaged: bool,
}

impl DirectoryFile {
    pub const FOLDER: &str = "directory";

    /// Also gives what the file holds.
    pub fn open(storage_dir: &Path) -> Result<(Self, Contents)> {
        let dir = storage_dir.join(Self::FOLDER);
        if exists(&dir)? {
            return Self::open_on(Arc::new(RealDisk::create(&dir)?));
        }
        Ok((Self { dir, folder: None, open: None, failure: None }, Contents::default()))
    }

    pub fn open_on(disk: Arc<dyn Disk>) -> Result<(Self, Contents)> {
        let (dir, folder) = (disk.dir().into(), Folder(disk));
        folder.remove_temporary(FileName::DirectoryTemp)?;
        let file = match folder.open(FileName::Directory, Access::Write) {
            Err(StoreError::Missing { .. }) => None,
            // After a failed sync, Linux may keep pages that it never wrote and call them clean.
            file => Some(file.and_then(|file| folder.uncache(FileName::Directory).map(|()| file))?),
        };
        let Replayed { contents, end, changes, .. } = file.as_ref().map(replay_sound).transpose()?.unwrap_or_default();
        if let Some(file) = &file {
            // A commit that was written and never synced is about to be acted on.
            file.truncate(end).and_then(|()| file.sync()).and_then(|()| folder.sync())?;
            file.reserve(end, RESERVE).ok();
        }
        let open = file.map(|file| OpenFile { file: file.into(), end, synced: end, changes });
        Ok((Self { dir, folder: Some(folder), open, failure: None }, contents))
    }

    /// What a store that no broker is using holds. Changes nothing.
    pub fn read(storage_dir: &Path) -> Result<Contents> {
        let Some(folder) = inspect(storage_dir, false)? else { return Ok(Contents::default()) };
        Ok(replay_sound(&folder.open(FileName::Directory, Access::Read)?)?.contents)
    }

    /// Returns once all of the changes are synced. After an error none counts, unless it was the sync that failed.
    pub fn commit(&mut self, changes: &[Change]) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if self.open.is_none() {
            self.rewrite(&Directory::default())?;
        }
        let open = self.open.as_mut().expect("it has just been written");
        match open.file.reserve(open.end, RESERVE) {
            Err(cause) if cause.is_out_of_space() && !changes.iter().all(Change::shuts_out) => return Err(cause),
            // Not every file system can set room aside.
            _ => {}
        }
        let (mut pieces, mut end) = (encode_pieces(changes.iter().cloned()).peekable(), open.end);
        while let Some(piece) = pieces.next() {
            match open.write(end, pieces.peek().is_none(), &piece) {
                Ok(next) => end = next,
                Err(cause) => {
                    self.failure = open.file.truncate(open.end).err();
                    return Err(cause);
                }
            }
        }
        open.file.sync().inspect_err(|cause| self.failure = Some(cause.clone()))?;
        (open.synced, open.changes) = (end, open.changes + changes.len());
        // On a full disk, the next commit vouches for this one.
        open.end = open.write(end, true, &[]).unwrap_or(end);
        open.file.reserve(open.end, RESERVE).ok();
        Ok(())
    }

    /// Whether a rewrite would pay for itself, given how many entries the directory has.
    pub fn is_mostly_outdated(&self, entries: usize) -> bool {
        self.failure.is_none() && self.open.as_ref().is_some_and(|open| open.changes > 2 * entries + MIN_OUTDATED)
    }

    /// `directory` must hold just what has been committed.
    pub fn rewrite(&mut self, directory: &Directory) -> Result<()> {
        let folder = match &mut self.folder {
            Some(folder) => folder,
            absent => absent.insert(Folder(Arc::new(RealDisk::create(&self.dir)?))),
        };
        let changes = directory.read().count();
        let write = || {
            let mut draft = folder.create_temporary(FileName::DirectoryTemp)?;
            for piece in encode_pieces(directory.as_changes()) {
                draft.encoded_frame(0, &[&[1], &piece[..]].concat())?;
            }
            draft.encoded_frame(draft.offset(), &[1])?;
            draft.flush().map(|()| draft)
        };
        let draft = write().inspect_err(|_| drop(folder.remove_temporary(FileName::DirectoryTemp)))?;
        let end = draft.offset();
        let file =
            folder.install(draft, FileName::Directory).inspect_err(|cause| self.failure = Some(cause.clone()))?;
        file.reserve(end, RESERVE).ok();
        self.open = Some(OpenFile { file: file.into(), end, synced: end, changes });
        Ok(())
    }

    /// The file and its present length. That part of it never changes.
    pub(super) fn snapshot(&self) -> Option<(Arc<File>, u64)> {
        self.open.as_ref().map(|open| (open.file.clone(), open.end))
    }
}

impl OpenFile {
    /// Gives the offset that follows the frame.
    fn write(&self, offset: u64, ends_commit: bool, piece: &[u8]) -> Result<u64> {
        let mut bytes = Vec::new();
        frame::enclose(self.file.salt, self.synced, &mut bytes, |out| {
            out.push(ends_commit.into());
            out.extend_from_slice(piece);
        });
        self.file.write(offset, &bytes).map(|()| offset + bytes.len() as u64)
    }
}

/// If the file is damaged, copies it to the folder that `originals` makes, and replaces it with its sound commits.
pub(super) fn repair(storage_dir: &Path, originals: impl FnOnce() -> Result<Arc<dyn Disk>>) -> Result<Option<Folder>> {
    let Some(folder) = inspect(storage_dir, true)? else { return Ok(None) };
    let (file, is_header_sound) = folder.open_unchecked(FileName::Directory, Access::Read)?;
    let Replayed { contents, is_damaged, .. } = replay(&file)?;
    if is_header_sound && !is_damaged {
        return Ok(None);
    }
    let originals = Folder(originals()?);
    file.copy_to(&originals).and_then(|()| originals.sync())?;
    let mut repaired = DirectoryFile { dir: folder.dir().into(), folder: Some(folder), open: None, failure: None };
    repaired.rewrite(&contents.into()).map(|()| Some(originals))
}

fn replay_sound(file: &File) -> Result<Replayed> {
    Some(replay(file)?).filter(|replayed| !replayed.is_damaged).ok_or_else(|| file.damaged())
}

/// Applies each commit up to an unfinished write. Damage is passed over.
fn replay(file: &File) -> Result<Replayed> {
    let length = file.length()?;
    let (mut frames, mut replayed) =
        (Frames::new(file, HEADER, length), Replayed { end: HEADER, ..Replayed::default() });
    // What follows a gap counts only if a frame turns up that vouches for the gap.
    let (mut pending, mut next, mut gap) = (Vec::new(), HEADER, None);
    while let Some(frame) = frames.search(|label, size| label <= length && size <= MAX_FRAME)? {
        let decoded = frame.body.split_first().and_then(|(&last, piece)| Some((last == 1, decode_piece(piece)?)));
        gap = gap.or((frame.span().start != next || decoded.is_none()).then_some(next));
        replayed.is_damaged |= gap.take_if(|gap| *gap < frame.label).is_some();
        next = frame.end;
        let Some((ends_commit, changes)) = decoded else { continue };
        pending.extend(changes);
        if ends_commit && gap.is_none() {
            (replayed.end, replayed.changes) = (next, replayed.changes + pending.len());
            pending.drain(..).for_each(|change| replayed.contents.apply(change));
        }
    }
    // Even a new file has one commit.
    replayed.is_damaged |= replayed.end == HEADER;
    Ok(replayed)
}

/// The folder, if it has the file.
fn inspect(storage_dir: &Path, writes: bool) -> Result<Option<Folder>> {
    let dir = storage_dir.join(DirectoryFile::FOLDER);
    let has_file = exists(&dir.join(FileName::Directory.to_string()))?;
    has_file.then(|| Ok(Folder(Arc::new(RealDisk::inspect(&dir, writes)?)))).transpose()
}

fn exists(path: &Path) -> Result<bool> {
    path.try_exists().map_err(|cause| StoreError::io("open", path, cause))
}

/// The room behind the file's end with which somebody can be shut out when the disk is full.
const RESERVE: u64 = 256 * 1024;

const MIN_OUTDATED: usize = 1000;
const MAX_FRAME: usize = 256 * 1024;
