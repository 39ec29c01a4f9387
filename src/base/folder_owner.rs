//! Keeping a file that root makes readable for the service whose folder it is in.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::process::geteuid;

/// Gives a new file its folder's owner and group. If the folder is root's and closed to all but one group, as the
/// package's `/etc/darter` is, that group may read the file.
pub fn share_with_folder(file: &File, folder: &Path) -> io::Result<()> {
    let folder = folder.metadata()?;
    // Even root may not give a file away on every file system, and then it stays root's.
    let is_given = geteuid().is_root() && fchown(file, Some(folder.uid()), Some(folder.gid())).is_ok();
    if is_given && folder.uid() == 0 && folder.gid() != 0 && folder.mode() & 0o007 == 0 {
        file.set_permissions(Permissions::from_mode(file.metadata()?.mode() | 0o040))?;
    }
    Ok(())
}
