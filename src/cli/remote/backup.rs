//! `darter backup`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use bytesize::ByteSize;
use hyper::Method;
use serde_json::json;
use tempfile::TempDir;

use super::client::{ApiClient, CommandError};
use super::format::{Outcome, Output};
use crate::admin::api::{CLUSTER_HEADER, LENGTH_HEADER};
use crate::base::create_folder;
use crate::cli::output::progress;
use crate::storage::cluster::BACKUP_FILE;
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
    let is_of_cluster = response.headers().contains_key(CLUSTER_HEADER);
    let mut archive = progress(length.unwrap_or(0)).wrap_read(response.into_body());
    if is_of_cluster {
        let bytes = File::create(draft.path().join(BACKUP_FILE))
            .and_then(|mut file| io::copy(&mut archive, &mut file))
            .map_err(failed)?;
        sync_tree(draft.path()).and_then(|()| finish(draft, dir)).map_err(failed)?;
        let text = format!(
            "copied {} to {}; `darter store restore` fills an empty cluster from it",
            ByteSize(bytes),
            dir.display()
        );
        return output.show(&json!({ "bytes": bytes }), |_| text.clone());
    }
    unpack(archive, draft.path()).map_err(failed)?;
    BulkLoader::open(draft.path())?.finish()?;
    let summary = local::verify(draft.path())?;
    finish(draft, dir).map_err(failed)?;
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
fn finish(draft: TempDir, to: &Path) -> io::Result<()> {
    let from = draft.path();
    let mut names = fs::read_dir(from)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.sort();
    names.iter().rev().try_for_each(|name| fs::rename(from.join(name), to.join(name)))?;
    draft.close().and_then(|()| File::open(to)?.sync_all())
}
