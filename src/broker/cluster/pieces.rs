//! Items on their way to an inbox or to the control log. The order of the fields is a format.
//!
//! An envelope whose fate is unknown is sent again, and so is all that a partition's last owner may not have sent. The
//! reader passes over the items whose numbers it has had.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::broker::journal::{Lsn, PartitionId, record};

#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope<'a> {
    /// Its items are acted on only once the control log has been read to this version.
    pub version: u64,
    /// The sender will never send its items up to this number again.
    pub settled: Lsn,
    /// For each item, by how much its number exceeds the one before, and then its bytes.
    #[serde(with = "serde_bytes")]
    pub items: &'a [u8],
}

/// Some of the bytes of an encoded [`Envelope`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Piece<'a> {
    pub from: PartitionId,
    /// The epoch of the sender's owner, and the number of the envelope's last item.
    pub envelope: (u64, Lsn),
    pub offset: u64,
    pub is_last: bool,
    #[serde(with = "serde_bytes")]
    pub bytes: &'a [u8],
}

/// The items of an envelope from an inbox that have not been acted on.
pub struct OpenEnvelope {
    pub from: PartitionId,
    pub version: u64,
    items: Vec<u8>,
    /// Where the next item starts, and the number of the one before.
    offset: usize,
    number: Lsn,
}

/// Puts pieces together. It has the latest envelope of each sender.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Assembler(BTreeMap<PartitionId, Assembly>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Assembly {
    envelope: (u64, Lsn),
    /// While it is not whole: the position of its first piece, and its bytes so far.
    partial: Option<(u64, serde_bytes::ByteBuf)>,
}

impl<'a> Envelope<'a> {
    /// With their numbers.
    pub fn items(&self) -> impl Iterator<Item = (Lsn, &'a [u8])> + use<'a> {
        items_after(self.items, Lsn(0)).map(|(number, item, _)| (number, item))
    }

    /// Adds an item to `items`, whose last has the number `last`.
    pub fn add_item(items: &mut Vec<u8>, last: &mut Lsn, number: Lsn, item: &[u8]) {
        let step = number.0 - std::mem::replace(last, number).0;
        record::encode(&(step, serde_bytes::Bytes::new(item)), items);
    }
}

impl OpenEnvelope {
    pub fn new(from: PartitionId, bytes: &[u8]) -> Option<Self> {
        let Envelope { version, items, .. } = postcard::from_bytes(bytes).ok()?;
        Some(Self { from, version, items: items.into(), offset: 0, number: Lsn(0) })
    }

    /// The items that follow the number `last`, with their numbers.
    pub fn after(&mut self, last: Lsn) -> impl Iterator<Item = (Lsn, &[u8])> {
        let passed =
            items_after(&self.items[self.offset..], self.number).take_while(|(number, ..)| *number <= last).last();
        (self.offset, self.number) =
            passed.map_or((self.offset, self.number), |(number, _, rest)| (self.items.len() - rest, number));
        items_after(&self.items[self.offset..], self.number).map(|(number, item, _)| (number, item))
    }
}

/// Each item with its number, and how many bytes follow it.
fn items_after(mut rest: &[u8], mut number: Lsn) -> impl Iterator<Item = (Lsn, &[u8], usize)> {
    std::iter::from_fn(move || {
        let ((step, item), after) = postcard::take_from_bytes(rest).ok()?;
        (rest, number) = (after, Lsn(number.0.checked_add(step)?));
        Some((number, item, rest.len()))
    })
}

impl Assembler {
    /// Returns the envelope that the piece at this `position` of its log completes.
    pub fn add<'a>(&mut self, position: u64, piece: &Piece<'a>) -> Option<Cow<'a, [u8]>> {
        let assembly = self.0.entry(piece.from).or_default();
        if piece.offset == 0 && piece.envelope > assembly.envelope {
            let partial = (!piece.is_last).then(|| (position, piece.bytes.to_vec().into()));
            *assembly = Assembly { envelope: piece.envelope, partial };
            return piece.is_last.then_some(piece.bytes.into());
        }
        let (_, bytes) = assembly.partial.as_mut().filter(|_| piece.envelope == assembly.envelope)?;
        (piece.offset == bytes.len() as u64).then(|| bytes.extend_from_slice(piece.bytes))?;
        assembly.partial.take_if(|_| piece.is_last).map(|(_, bytes)| bytes.into_vec().into())
    }

    /// The position of the first piece whose envelope is not whole yet.
    pub fn first_needed(&self) -> Option<u64> {
        self.0.values().filter_map(|assembly| Some(assembly.partial.as_ref()?.0)).min()
    }

    pub fn forget(&mut self, sender: PartitionId) {
        self.0.remove(&sender);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_pieces_and_those_of_an_earlier_owner_are_passed_over() {
        let mut assembler = Assembler::default();
        let mut add = |epoch, offset, text: &'static str| {
            let (from, is_last) = (PartitionId(1), text.ends_with('.'));
            let piece = Piece { from, envelope: (epoch, Lsn(9)), offset, is_last, bytes: text.as_bytes() };
            assembler.add(0, &piece).map(|whole| String::from_utf8(whole.into()).unwrap())
        };
        let pieces = [(1, 2, "x."), (1, 0, "xx"), (2, 0, "ab"), (1, 2, "x."), (2, 2, "cd"), (2, 2, "cd"), (2, 0, "ab")];
        assert!(pieces.into_iter().all(|(epoch, offset, text)| add(epoch, offset, text).is_none()));
        assert_eq!([add(2, 4, "e."), add(2, 4, "e."), add(2, 0, "ab")], [Some("abcde.".into()), None, None]);
        assert_eq!(assembler.first_needed(), None);
    }
}
