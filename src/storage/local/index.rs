//! Queue entries, which say where in a file their message lies.
//!
//! An entry points at the message and not at its record, so reading it costs the same however many recipients it had.

use postcard::ser_flavors::Size;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::folder::{File, IO_SIZE};
use super::frame::Frame;
use super::layout::LsnRange;
use crate::base::Timestamp;
use crate::broker::journal::{Lsn, Record, SessionId};
use crate::mqtt::DeliveryOptions;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexEntry {
    pub queue: SessionId,
    pub lsn: Lsn,
    pub options: DeliveryOptions,
    /// What the message counts for in a tally.
    pub size: u32,
    pub location: Location,
    /// A page lists the expiry times behind its entries.
    #[serde(skip, default = "never")]
    pub expires: Timestamp,
}

fn never() -> Timestamp {
    Timestamp::NEVER
}

/// What an index is sorted by.
pub type Key = (SessionId, Lsn);

impl IndexEntry {
    pub fn key(&self) -> Key {
        (self.queue, self.lsn)
    }
}

/// Where in a file an encoded message lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub offset: u64,
    pub length: u32,
    pub checksum: u32,
}

impl Location {
    fn end(self) -> u64 {
        self.offset.saturating_add(self.length.into())
    }
}

/// Adds to `entries` those that a record makes and that are `wanted`.
#[inline]
pub fn collect(
    entries: &mut Vec<IndexEntry>,
    record: &Record<'_>,
    frame: &Frame<'_>,
    wanted: impl Fn(Key, Timestamp) -> bool,
) {
    let Some((recipients, message)) = record.queued() else { return };
    let (mut location, expires) = (None, message.metadata().expires());
    for (recipient, position) in recipients.iter().zip(frame.label..) {
        let (queue, lsn) = (recipient.session, Lsn(position));
        if !wanted((queue, lsn), expires) {
            continue;
        }
        let location = *location.get_or_insert_with(|| {
            // The message is the record's last field.
            let length = postcard::serialize_with_flavor(message, Size::default()).expect("counting cannot fail");
            let checksum = crc32c::crc32c(&frame.body[frame.body.len() - length..]);
            Location { offset: frame.end - length as u64, length: length as u32, checksum }
        });
        let size = message.size() as u32;
        entries.push(IndexEntry { queue, lsn, options: recipient.options.clone(), size, location, expires });
    }
}

/// A page of an index as it is stored: the entries, and then the times at which some of them expire, by their number.
pub fn encode_page(entries: &[IndexEntry]) -> impl Serialize {
    let expiries = entries.iter().map(|entry| entry.expires).enumerate();
    (entries, Vec::from_iter(expiries.filter(|&(_, expires)| expires != Timestamp::NEVER)))
}

/// A page in format 1 ends with its entries, which then count as never expiring.
pub fn decode_page(body: &[u8]) -> Option<Vec<IndexEntry>> {
    let (mut entries, rest) = postcard::take_from_bytes::<Vec<IndexEntry>>(body).ok()?;
    let expiries: Vec<(usize, Timestamp)> =
        if rest.is_empty() { Vec::new() } else { postcard::from_bytes(rest).ok()? };
    for (number, expires) in expiries {
        entries.get_mut(number)?.expires = expires;
    }
    Some(entries)
}

/// The part of a sorted index that belongs to `queue` and lies in `range`.
pub fn select(index: &[IndexEntry], queue: SessionId, range: LsnRange) -> &[IndexEntry] {
    let rest = &index[index.partition_point(|entry| entry.key() < (queue, range.first))..];
    &rest[..rest.partition_point(|entry| entry.key() <= (queue, range.last))]
}

/// Hands `visit` each message with the entries that share it, or `None` for one that is damaged. `entries` must be in
/// the order of their positions, which is also that of their messages. Neighbours are read together.
pub fn read_messages(
    file: &File,
    entries: &[IndexEntry],
    mut visit: impl FnMut(&[IndexEntry], Option<&[u8]>) -> Result<()>,
) -> Result<()> {
    let (mut buffer, mut start, mut rest) = (Vec::new(), 0, entries);
    for recipients in entries.chunk_by(|a, b| a.location == b.location) {
        let location = recipients[0].location;
        if location.offset < start || location.end() > start + buffer.len() as u64 {
            start = location.offset;
            buffer.resize((reach(rest) - start) as usize, 0);
            file.read(start, &mut buffer)?;
        }
        let bytes = &buffer[(location.offset - start) as usize..][..location.length as usize];
        visit(recipients, Some(bytes).filter(|bytes| crc32c::crc32c(bytes) == location.checksum))?;
        rest = &rest[recipients.len()..];
    }
    Ok(())
}

/// How far one read should go that starts with the first entry's message.
fn reach(entries: &[IndexEntry]) -> u64 {
    let (start, mut end) = (entries[0].location.offset, entries[0].location.end());
    for IndexEntry { location, .. } in entries {
        if location.offset.saturating_sub(end) > GAP || location.end().saturating_sub(start) > IO_SIZE as u64 {
            break;
        }
        end = end.max(location.end());
    }
    end
}

/// How much work or memory a file stands for: its bytes, unless it holds many entries for few bytes.
pub fn weight(bytes: u64, entries: u64) -> u64 {
    bytes.max(entries.saturating_mul(128))
}

/// Reading across a gap this wide is cheaper than another system call.
const GAP: u64 = 8 * 1024;
