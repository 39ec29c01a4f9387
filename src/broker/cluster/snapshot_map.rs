//! A map that can be read in pieces, as it was at one moment, while it changes.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

pub struct SnapshotMap<K, V> {
    entries: BTreeMap<K, V>,
    /// While a snapshot is read: what the keys that have changed had at its start.
    earlier: Option<BTreeMap<K, Option<V>>>,
}

impl<K, V> Default for SnapshotMap<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), earlier: None }
    }
}

impl<K: Copy + Ord, V: Copy> SnapshotMap<K, V> {
    pub fn entries(&self) -> &BTreeMap<K, V> {
        &self.entries
    }

    /// Removes the key if there is no `value`. Returns what it had.
    pub fn set(&mut self, key: K, value: Option<V>) -> Option<V> {
        let old = match value {
            Some(value) => self.entries.insert(key, value),
            None => self.entries.remove(&key),
        };
        if let Some(earlier) = &mut self.earlier {
            earlier.entry(key).or_insert(old);
        }
        old
    }

    pub fn begin_snapshot(&mut self) {
        self.earlier = Some(BTreeMap::new());
    }

    pub fn end_snapshot(&mut self) {
        self.earlier = None;
    }

    /// About `count` entries of the snapshot that follow the key `after`, and the key to go on from unless they are the last.
    pub fn snapshot_piece(&self, after: Option<K>, count: usize) -> (Vec<(K, V)>, Option<K>) {
        let start = after.map_or(Unbounded, Excluded);
        let mut piece = BTreeMap::from_iter(self.entries.range((start, Unbounded)).take(count).map(|(k, v)| (*k, *v)));
        let last = piece.last_key_value().map(|(key, _)| *key).filter(|_| piece.len() == count);
        for (&key, old) in
            self.earlier.iter().flat_map(|earlier| earlier.range((start, last.map_or(Unbounded, Included))))
        {
            _ = if let Some(old) = old { piece.insert(key, *old) } else { piece.remove(&key) };
        }
        (piece.into_iter().collect(), last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_of_a_snapshot_show_no_later_change() {
        let (mut rng, mut map) = (fastrand::Rng::with_seed(1), SnapshotMap::default());
        let mut change = |map: &mut SnapshotMap<u8, u8>| {
            (0..40).for_each(|_| _ = map.set(rng.u8(..100), rng.bool().then(|| rng.u8(..))));
        };
        for count in 1..30 {
            change(&mut map);
            map.begin_snapshot();
            let (expected, mut found, mut after) = (Vec::from_iter(map.entries().clone()), Vec::new(), None);
            loop {
                change(&mut map);
                let piece;
                (piece, after) = map.snapshot_piece(after, count);
                found.extend(piece);
                if after.is_none() {
                    break;
                }
            }
            assert_eq!(found, expected);
        }
    }
}
