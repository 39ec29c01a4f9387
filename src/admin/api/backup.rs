//! A consistent copy of the store.

use std::io::{self, Write};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tracing::{info, warn};

use crate::admin::error::{ApiError, Failure};
use crate::admin::state::{Admin, AdminState, DirectoryStore};
use crate::storage::local::Snapshot;

/// The size of the store's files, for showing progress.
pub const LENGTH_HEADER: &str = "darter-store-bytes";
/// The name of the cluster, if the archive is of one.
pub const CLUSTER_HEADER: &str = "darter-cluster";

/// The store and the directory as a tar archive, with everything that was acknowledged before the request.
///
/// No space is reclaimed meanwhile, so a reader that takes nothing for a minute is cut off.
#[utoipa::path(get, path = "/backup", security(("token" = ["admin"])), responses((status = OK, content_type = "application/x-tar"), (status = 409, body = Failure)))]
pub async fn backup(State(admin): Admin) -> Result<impl IntoResponse, ApiError> {
    let permit = admin.backups.clone().try_acquire_owned().map_err(|_| ApiError::TooManyBackups)?;
    let (bytes, write): (u64, Box<dyn FnOnce(Pipe) -> io::Result<()> + Send>) = match &admin.handles.cluster {
        Some(node) => {
            admin.catch_up_with_cluster(0).await?;
            let backup = node.backup(admin.handles.directory.clone()).await?;
            (backup.length(), Box::new(move |pipe| backup.write(pipe)))
        }
        None => {
            let snapshot = snapshot(&admin).await?;
            (snapshot.length(), Box::new(move |pipe| snapshot.write(pipe)))
        }
    };
    let (sender, pieces) = mpsc::channel(3);
    // An error breaks the response off, so that it cannot pass for a whole one. Its place is kept free.
    let error_slot = sender.clone().try_reserve_owned().map_err(|_| ApiError::Stopping)?;
    tokio::task::spawn_blocking(move || {
        match write(Pipe(Some(sender))) {
            Ok(()) => info!(bytes, "backup sent"),
            Err(cause) => {
                warn!(%cause, "backup failed");
                error_slot.send(Err(cause));
            }
        }
        drop(permit);
    });
    let body = Body::from_stream(ReceiverStream::new(pieces));
    let cluster = admin.handles.cluster.as_ref().map(|node| [(CLUSTER_HEADER, node.settings.name.clone())]);
    Ok(([(CONTENT_TYPE, "application/x-tar")], [(LENGTH_HEADER, bytes.to_string())], cluster, body))
}

async fn snapshot(admin: &AdminState) -> Result<Snapshot, ApiError> {
    let (reply, snapshot) = oneshot::channel();
    admin.handles.snapshots.as_ref().ok_or(ApiError::NoStore)?.send(reply).map_err(|_| ApiError::Stopping)?;
    let mut snapshot = snapshot.await.map_err(|_| ApiError::Stopping)?;
    if let DirectoryStore::Local(file) = &*admin.directory_store.lock().await {
        snapshot.add_directory(file);
    }
    Ok(snapshot)
}

/// After one failure it is `None`, since the writers above it write again as they are dropped.
struct Pipe(Option<mpsc::Sender<io::Result<Bytes>>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = Ok(Bytes::copy_from_slice(bytes));
        self.0.take_if(|sender| Handle::current().block_on(sender.send_timeout(piece, SEND_TIMEOUT)).is_err());
        self.0.as_ref().map(|_| bytes.len()).ok_or_else(|| io::Error::other("the reader has stopped reading"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

const SEND_TIMEOUT: Duration = Duration::from_mins(1);
