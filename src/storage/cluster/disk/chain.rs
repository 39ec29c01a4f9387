//! The messages on which all else in a partition's store hangs. The order of the fields is a format.

use serde::{Deserialize, Serialize};

use super::site::Site;
use crate::storage::cluster::error::{ClusterError, Result};
use crate::storage::cluster::format;
use crate::storage::cluster::nats::WRONG_LAST_SEQUENCE;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Link<'a> {
    /// That of the owner who has added it.
    pub epoch: u64,
    /// The sequence number of the list of files that holds from here on, or 0 while there are none.
    pub listing: u64,
    /// The log with this id is cut to the offset, and goes on with the bytes.
    #[serde(borrow)]
    pub write: Option<(FileId, u64, &'a serde_bytes::Bytes)>,
}

/// The first link of the owner who has created a file, and its number among that one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct FileId(pub u64, pub u64);

/// The end of a chain.
#[derive(Clone, Copy, Default)]
pub(super) struct Chain {
    /// The sequence number of the last link, and what that says.
    pub last: u64,
    pub epoch: u64,
    pub listing: u64,
}

impl FileId {
    pub fn subject(self) -> String {
        format!("{FILES}.{}-{}", self.0, self.1)
    }
}

impl Chain {
    /// As a leader has it, which may have been deposed.
    pub async fn find(site: &Site) -> Result<Self> {
        let subject = site.subject(CHAIN);
        let Some((last, link)) = site.medium.jetstream.retry(|| site.stream().last(&subject)).await? else {
            return Ok(Self::default());
        };
        format::decode(&link).map(|Link { epoch, listing, .. }| Self { last, epoch, listing })
    }

    /// Adds a link with the chain's epoch and listing, unless somebody else has added one.
    pub async fn extend(&mut self, site: &Site, write: Option<(FileId, u64, &[u8])>) -> Result {
        let write = write.map(|(file, offset, bytes)| (file, offset, serde_bytes::Bytes::new(bytes)));
        let (subject, link) =
            (site.subject(CHAIN), format::encode(&Link { epoch: self.epoch, listing: self.listing, write }));
        site.medium.space.until_resumed().await;
        let attempt = || async {
            match site.stream().replace(&subject, self.last, link.clone()).await {
                // An earlier attempt may have got through.
                Err(cause @ ClusterError::Refused(WRONG_LAST_SEQUENCE, _)) => match site.stream().last(&subject).await?
                {
                    Some((last, found)) if last > self.last && found == link => Ok(last),
                    Some((last, _)) if last <= self.last => Err(cause),
                    _ => Err(ClusterError::Superseded(site.partition)),
                },
                outcome => outcome,
            }
        };
        self.last = site.medium.jetstream.retry(attempt).await?;
        site.medium.space.count(link.len());
        Ok(())
    }
}

/// The ends of a store's subjects.
pub(super) const CHAIN: &str = "chain";
pub(super) const LISTING: &str = "listing";
pub(super) const FILES: &str = "file";
