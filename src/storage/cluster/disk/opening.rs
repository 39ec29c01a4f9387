//! Taking a partition's folder over, or looking at it as it was at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::sleep;

use super::blocks::Blocks;
use super::chain::{CHAIN, Chain, FILES, FileId, Link};
use super::file::{Location, StoredFile};
use super::folder::{Folder, JetStreamDisk, Listing, Names};
use super::site::Site;
use crate::storage::cluster::error::{ClusterError, Result, no_answer};
use crate::storage::cluster::format;

#[derive(Clone, Copy)]
pub enum Purpose {
    /// For the owner with this epoch. `is_used` says whether an earlier one is known to have stored something.
    Own { epoch: u64, is_used: bool },
    /// To be filled anew, unless an import is complete.
    Import,
}

impl Purpose {
    /// The epoch of a store that is imported whole. That of any owner is higher, and that of an importer lower.
    pub(super) const IMPORTED: u64 = 1;
}

impl JetStreamDisk {
    pub async fn take_over(site: &Site, purpose: Purpose) -> Result<Self> {
        let epoch = if let Purpose::Own { epoch, .. } = purpose { epoch } else { 0 };
        let chain = loop {
            let found = Chain::find(site).await?;
            let mut chain = Chain { epoch, ..found };
            match purpose {
                _ if found.epoch > epoch => return Err(ClusterError::Superseded(site.partition)),
                Purpose::Own { is_used: true, .. } if found.last == 0 => {
                    return Err(ClusterError::Vanished(site.stream().name.clone()));
                }
                Purpose::Own { .. } => {}
                Purpose::Import => chain.listing = 0,
            }
            // The last owner may still be writing.
            match chain.extend(site, None).await {
                Err(ClusterError::Superseded(_)) if epoch > 0 => {}
                outcome => break outcome.map(|()| chain)?,
            }
        };
        let disk = Self::load(site, chain).await?;
        // No other owner has had this link.
        disk.0.names.lock().last_id = Some(FileId(chain.last, 0));
        disk.delete_orphans(chain.last).await?;
        Ok(disk)
    }

    /// What [`Self::read_at`] needs to see the folder as it is now. Its first part changes with each write.
    pub async fn end_of(site: &Site) -> Result<(u64, u64)> {
        Chain::find(site).await.map(|chain| (chain.last, chain.listing))
    }

    /// Whether an owner with a later epoch has taken it.
    pub async fn is_superseded(site: &Site, epoch: u64) -> Result<bool> {
        Ok(Chain::find(site).await?.epoch > epoch)
    }

    /// Shows that its importer is still at work, until that has been superseded.
    pub async fn keep_alive(&self, interval: Duration) {
        loop {
            sleep(interval).await;
            if self.0.chain.lock().await.extend(&self.0.site, None).await.is_err() {
                return self.0.site.close();
            }
        }
    }

    /// Whether no import can replace the folder.
    pub async fn is_complete(site: &Site) -> Result<bool> {
        Ok(Chain::find(site).await?.epoch >= Purpose::IMPORTED)
    }

    /// It cannot be written, and nothing must be deleted while it is read.
    pub async fn read_at(site: &Site, (last, listing): (u64, u64)) -> Result<Self> {
        Self::load(site, Chain { last, listing, epoch: 0 }).await
    }

    async fn load(site: &Site, chain: Chain) -> Result<Self> {
        let (mut names, mut logs) = (Names::default(), BTreeMap::new());
        for (name, id, location) in read_listing(site, chain.listing).await? {
            let file = StoredFile::new(id, location, &site.medium)?;
            if let Location::Chain { first_link: Some(first) } = location {
                logs.insert(id, (first, file.clone()));
            }
            names.files.insert(name, file);
        }
        let (subject, mut position) =
            (site.subject(CHAIN), logs.values().map(|(first, _)| first.saturating_sub(1)).min().unwrap_or(chain.last));
        while position < chain.last {
            let read = || async {
                let links = Some(site.stream().following(&subject, position).await?).filter(|links| !links.is_empty());
                links.ok_or_else(|| no_answer(format_args!("the leader of {} is behind", site.stream().name)))
            };
            for (sequence, link) in site.medium.jetstream.retry(read).await? {
                position = sequence;
                let Some((id, offset, bytes)) =
                    format::decode::<Link<'_>>(&link)?.write.filter(|_| sequence <= chain.last)
                else {
                    continue;
                };
                if let Some((_, file)) = logs.get(&id) {
                    file.change(|open| open.write(offset, bytes).map(|()| open.synced = (open.length, false)))?;
                }
            }
        }
        let label = format!("{}/{}", site.stream().name, site.partition).into();
        Ok(Self(Folder { site: site.clone(), label, chain: chain.into(), names: names.into() }.into()))
    }

    /// Deletes the files that earlier owners have begun, or have not got round to deleting. `own` is this one's first link.
    async fn delete_orphans(&self, own: u64) -> Result {
        let (site, parent) = (&self.0.site, self.0.site.subject(FILES));
        let listed = BTreeSet::from_iter(self.0.names.lock().files.values().map(|file| file.id.subject()));
        for name in site.medium.jetstream.retry(|| site.stream().subjects_under(&parent)).await? {
            if !listed.contains(&format!("{FILES}.{name}")) && site.medium.space.may_delete() {
                let subject = format!("{parent}.{name}");
                site.medium.jetstream.retry(|| site.stream().purge(&subject, own)).await?;
            }
        }
        Ok(())
    }
}

async fn read_listing(site: &Site, index: u64) -> Result<Listing> {
    if index == 0 {
        return Ok(Listing::new());
    }
    let blocks = Blocks::find(site, index).await?;
    let mut bytes = vec![0; blocks.length as usize];
    blocks.read(site, 0, &mut bytes).await?;
    format::take(&mut &bytes[..])
}
