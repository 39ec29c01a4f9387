//! Why a node cannot join its cluster, or cannot stay.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use async_nats::ConnectErrorKind::{Authentication, AuthorizationViolation, Dns, Io, TimedOut, Tls};

use super::format::VERSION;
use super::nats::MIN_PAYLOAD;
use crate::base::tls_error;
use crate::broker::journal::PartitionId;
use crate::storage::local::StoreError;

pub type Result<T = (), E = ClusterError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot connect to any server of cluster.nats: {}", explain(.0))]
    Connect(#[from] async_nats::ConnectError),
    #[error(
        "the NATS server is version {0}, and a cluster needs 2.11 or later; older ones can lose its order of events"
    )]
    OldServer(String),
    #[error(
        "the NATS server's max_payload is {0} bytes, and a cluster needs {MIN_PAYLOAD} or more; raise it for the server and for the account"
    )]
    SmallPayload(usize),
    #[error(
        "NATS no longer takes a message of {0} bytes: max_payload of the server or account, or max_msg_size of the stream, has been lowered"
    )]
    Oversized(usize),
    /// With the text of the last attempt's error.
    #[error("{0}")]
    Disconnected(Arc<str>),
    /// With the text of the last attempt's error.
    #[error("{0}")]
    TimedOut(String),
    #[error("NATS denies this node a subject: {0}; give its user the permissions that docs/cluster.md lists")]
    Denied(String),
    #[error(
        "JetStream is full: {0}; raise max_file_store of the servers, max_file of the account or the stream's limits, and keep storage.max_size well below them"
    )]
    Full(String),
    #[error(
        "JetStream has no room for the stream {0}: {1}; lower storage.max_size, or raise max_file_store of the servers or max_file of the account"
    )]
    NoRoom(String, String),
    #[error("the stream {0} is not safe for a cluster: {1}")]
    UnsafeStream(String, String),
    #[error("JetStream does not answer: {0}; it must be enabled for the account, and most of its servers must be up")]
    NoAnswer(String),
    #[error("JetStream refused a request: {1}")]
    Refused(u64, String),
    #[error("cannot create the stream {0} with as many replicas as cluster.replicas asks for: {1}")]
    Create(String, Box<Self>),
    #[error(
        "the stream {0} has vanished or gone backwards; restore it, or stop all nodes and delete the cluster's streams"
    )]
    Vanished(String),
    #[error("the cluster's records are in format {0}, and this Darter reads {VERSION}; upgrade it")]
    Format(u8),
    #[error("a record in the cluster's streams cannot be read; only Darter may write to them")]
    Damaged,
    #[error("the other nodes heard nothing from this one for cluster.node_timeout, and have taken its sessions")]
    GivenUp,
    #[error("this node has fallen so far behind that the part of the log which it needs is gone")]
    Behind,
    #[error(
        "another node has joined with the same identity; if storage.dir was copied, delete the file `node` in the copy"
    )]
    Replaced,
    #[error("the engine did not answer in time, so the last changes on this node may not be stored")]
    Unfinished,
    #[error("{} holds the store of a single node; run `darter store migrate`, or give storage.dir another folder", .0.display())]
    LocalStore(PathBuf),
    #[error("the store has been copied into this cluster already; to copy it again, delete {}", .0.display())]
    Migrated(PathBuf),
    #[error("the copy is complete, but the nodes may not serve it yet: {0}")]
    NotServedYet(Box<Self>),
    #[error(
        "the cluster has sessions for {0} of the store's client ids already, such as {1:?}; unless an earlier run \
         has copied them there, delete those first"
    )]
    Taken(usize, String),
    #[error("the cluster's directory has {0} already, and it differs from the store's; delete one of the two first")]
    Conflict(String),
    #[error(
        "nodes of the first release are running ({0}), and cannot share a cluster with this one; stop them all, and then start the new ones"
    )]
    OldNodes(String),
    #[error("another node has taken the partition {0} over")]
    Superseded(PartitionId),
    #[error("this node is closing the partition")]
    Closing,
    #[error("the cluster {0} is not empty; stop its nodes and delete its streams, or give [cluster] another name")]
    NotEmpty(String),
    #[error("a backup is being restored into the cluster; if that was interrupted, run `darter store restore` again")]
    Restoring,
    #[error("the file is not a whole backup of a cluster: {0}")]
    BadBackup(String),
    #[error("{0}; try again")]
    BackupDisturbed(&'static str),
    #[error("cannot use {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    #[error("the system refused a thread or a descriptor: {0}")]
    Resources(#[from] io::Error),
}

impl ClusterError {
    /// Whether joining anew cures the error.
    pub fn calls_for_rejoining(&self) -> bool {
        matches!(self, Self::GivenUp | Self::Behind | Self::Oversized(_))
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Connect(error) => matches!(error.kind(), Io | TimedOut | Dns),
            Self::Create(_, cause) => cause.is_transient(),
            Self::NoAnswer(_) | Self::Refused(..) | Self::Disconnected(_) | Self::TimedOut(_) => true,
            // An operator can cure these on the servers, while the node waits.
            Self::SmallPayload(_) | Self::Denied(_) | Self::Full(_) | Self::NoRoom(..) => true,
            _ => false,
        }
    }

    /// Whether no server was reached, rather than one that refused or will not do.
    pub(super) fn is_unreachable(&self) -> bool {
        matches!(self, Self::Connect(error) if self.is_transient() && !is_about_certificate(error))
    }
}

pub fn no_answer(cause: impl ToString) -> ClusterError {
    ClusterError::NoAnswer(cause.to_string())
}

fn explain(error: &async_nats::ConnectError) -> String {
    let text =
        tls_error::find(error).map_or_else(|| error.to_string(), |cause| tls_error::describe(cause, "the server"));
    match error.kind() {
        Authentication | AuthorizationViolation => {
            format!("{}; check username, password_file and credentials_file in [cluster]", error.kind())
        }
        Tls => format!("{text}; the server and [cluster.tls] must agree on TLS"),
        _ if is_about_certificate(error) => {
            format!("{text}; a certificate is refused, so check ca_file, cert and key in [cluster.tls]")
        }
        _ => text,
    }
}

/// The client reports a failed handshake as an error of I/O.
fn is_about_certificate(error: &async_nats::ConnectError) -> bool {
    matches!(tls_error::find(error), Some(rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(_)))
}
