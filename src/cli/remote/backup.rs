//! `darter backup`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use bytesize::ByteSize;
use hyper::Method;

use super::client::{ApiClient, CommandError};
use super::format::{Outcome, Output};
use crate::admin::api::LENGTH_HEADER;
use crate::base::create_folder;
use crate::cli::output::progress;
use crate::storage::local::{self, BulkLoader, Summary};

/// The files are moved into `dir` only once all have arrived, so a backup that is cut short is not taken for a store.
pub(super) fn backup(api: &ApiClient, dir: &Path, output: Output) -> Outcome {
    let failed = |cause| CommandError::Copy(dir.into(), cause);
    if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(CommandError::NotEmpty(dir.into()));
    }
    let response = api.open(Method::GET, &["backup"], &[])?;
    let length = response.headers().get(LENGTH_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
    create_folder(dir, 0o700).map_err(failed)?;
    let draft = tempfile::Builder::new().prefix("unfinished-").tempdir_in(dir).map_err(failed)?;
    unpack(progress(length.unwrap_or(0)).wrap_read(response.into_body()), draft.path()).map_err(failed)?;
    BulkLoader::open(draft.path())?.finish()?;
    let summary = local::verify(draft.path())?;
    move_files(draft.path(), dir).map_err(failed)?;
    draft.close().and_then(|()| File::open(dir)?.sync_all()).map_err(failed)?;
    output.show(&summary, |&Summary { bytes, sessions, queued, retained, streamed, users, .. }| {
        let mut contents = format!("sessions: {sessions}, queued messages: {queued}, retained messages: {retained}");
        contents.extend((streamed > 0).then(|| format!(", messages in streams: {streamed}")));
        contents.extend((users > 0).then(|| format!(", users: {users}")));
        format!("copied {} to {}, and verified it\n{contents}", ByteSize(bytes), dir.display())
    })
}

fn unpack(archive: impl Read, dir: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(archive);
    archive.set_preserve_mtime(false);
    archive.unpack(dir)?;
    // An archive whose writer failed is ended like any other. The error follows it.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    sync_tree(dir)
}

fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    File::open(path)?.sync_all()
}

/// Backwards by name, so that the oldest file comes last, and what is there before that is refused as incomplete.
fn move_files(from: &Path, to: &Path) -> io::Result<()> {
    let mut names = fs::read_dir(from)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.sort();
    names.iter().rev().try_for_each(|name| fs::rename(from.join(name), to.join(name)))
}
