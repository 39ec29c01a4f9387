//! Making folders and files that survive a power cut.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{XattrFlags, fsetxattr, getxattr};
use tempfile::NamedTempFile;

use super::folder_owner::share_with_folder;

/// A new folder's name is in its parent, so that is synced too: a power cut could otherwise take the whole store.
pub fn create_folder(dir: &Path, mode: u32) -> io::Result<()> {
    let dir = std::path::absolute(dir)?;
    let new = dir.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(mode).create(&dir)?;
    dir.ancestors().skip(1).take(new).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// Makes or replaces a file that only its owner can read. A reader, or a crash, finds the whole of it or none.
pub fn write_secret(file: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let folder = file.parent().unwrap_or(&file);
    create_folder(folder, 0o700)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(content.as_ref())?;
    draft.as_file().sync_all()?;
    draft.persist(&file)?;
    File::open(folder)?.sync_all()
}

/// Like [`write_secret`], but a file that exists keeps its owner and its rights, and a symbolic link stays one.
pub fn replace_file(file: &Path, text: &str) -> io::Result<()> {
    let exists = file.try_exists()?;
    let file = if exists { fs::canonicalize(file)? } else { std::path::absolute(file)? };
    let folder = file.parent().unwrap_or(&file);
    let mut new = NamedTempFile::new_in(folder)?;
    if exists {
        let old = file.metadata()?;
        fchown(&new, Some(old.uid()), Some(old.gid()))?;
        new.as_file().set_permissions(old.permissions())?;
        let mut acl = vec![0; 65_536];
        if let Ok(length) = getxattr(&file, POSIX_ACL, &mut acl[..]) {
            fsetxattr(&new, POSIX_ACL, &acl[..length], XattrFlags::empty())?;
        }
    } else {
        share_with_folder(new.as_file(), folder)?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(&file)?;
    File::open(folder)?.sync_all()
}

/// What `setfacl` grants.
const POSIX_ACL: &str = "system.posix_acl_access";
