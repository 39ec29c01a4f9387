//! Which partitions want which topics. Every node has a route for each filter of each partition, so it is only a hash.
//!
//! A topic is looked up once for each shape that the filters have. A route may claim more than its filter matches, since
//! the partition that gets a message matches it again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::keys::Keys;
use super::snapshot_map::SnapshotMap;
use crate::broker::journal::PartitionId;
use crate::mqtt::{TopicFilter, TopicName};

/// The order of the fields is a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RouteKey {
    shape: Shape,
    /// The sum of the hashes of the levels that are no wildcards.
    hash: [u8; 8],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Shape {
    /// Those before any `#`.
    levels: u16,
    /// A bit for each level that is `+`.
    any: u8,
    /// Further levels may follow.
    is_open: bool,
}

#[derive(Default)]
pub struct Routes {
    pub(super) all: SnapshotMap<(RouteKey, PartitionId), ()>,
    /// How many routes have each shape.
    shapes: BTreeMap<Shape, u64>,
}

impl RouteKey {
    pub fn of(filter: TopicFilter<'_>, keys: Keys) -> Self {
        let (mut shape, mut hash) = (Shape::default(), 0_u64);
        for (depth, level) in filter.pattern().split('/').enumerate() {
            match level {
                "+" if depth < WILDCARD_LEVELS => shape.any |= 1 << depth,
                "+" | "#" => {
                    shape.is_open = true;
                    break;
                }
                _ => hash = hash.wrapping_add(keys.level(depth, level.as_bytes())),
            }
            shape.levels = shape.levels.saturating_add(1);
        }
        Self { shape, hash: hash.to_le_bytes() }
    }
}

impl Routes {
    pub fn set(&mut self, key: RouteKey, partition: PartitionId, exists: bool) {
        if self.all.set((key, partition), exists.then_some(())).is_some() != exists {
            let count = self.shapes.entry(key.shape).or_default();
            *count = if exists { *count + 1 } else { *count - 1 };
            if *count == 0 {
                self.shapes.remove(&key.shape);
            }
        }
    }

    /// Calls `found` with each route of `topic`.
    pub fn matches(&self, topic: TopicName<'_>, keys: Keys, mut found: impl FnMut(RouteKey, PartitionId)) {
        // The sum of the hashes of the levels before each depth.
        let mut sums = SmallVec::<[u64; 12]>::from_slice(&[0]);
        for (depth, level) in topic.as_bytes().split(|&byte| byte == b'/').enumerate() {
            sums.push(sums[depth].wrapping_add(keys.level(depth, level)));
        }
        for &shape in self.shapes.keys().take_while(|shape| usize::from(shape.levels) < sums.len()) {
            let levels = usize::from(shape.levels);
            let starts_with_wildcard = levels == 0 || shape.any & 1 == 1;
            // [MQTT-4.7.2-1]
            if (!shape.is_open && levels + 1 < sums.len()) || (starts_with_wildcard && topic.is_reserved()) {
                continue;
            }
            let skipped = (0..levels.min(WILDCARD_LEVELS)).filter(|depth| shape.any >> depth & 1 == 1);
            let hash =
                skipped.fold(sums[levels], |sum, depth| sum.wrapping_sub(sums[depth + 1].wrapping_sub(sums[depth])));
            let key = RouteKey { shape, hash: hash.to_le_bytes() };
            let routes = self.all.entries().range((key, PartitionId(0))..).take_while(|((other, _), ())| *other == key);
            routes.for_each(|(&(_, partition), ())| found(key, partition));
        }
    }
}

/// A deeper `+` counts as `#`, which bounds the number of shapes.
const WILDCARD_LEVELS: usize = 6;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mqtt::topic::overlap;

    #[test]
    fn a_route_has_all_topics_of_its_filter_and_no_others_unless_a_wildcard_is_deep() {
        let (mut rng, keys) = (fastrand::Rng::with_seed(1), Keys(1, 2));
        let mut text =
            |levels: &[&str]| Vec::from_iter((0..rng.usize(1..9)).map(|_| levels[rng.usize(..levels.len())])).join("/");
        for round in 0..20_000 {
            let (filter, topic) =
                (text(&["a", "$b", "+", "+", "+"]) + ["", "/#"][round % 2], text(&["a", "a", "a", "$b"]));
            let (mut routes, mut is_found) = (Routes::default(), false);
            routes.set(RouteKey::of(TopicFilter::from_validated(&filter), keys), PartitionId(1), true);
            routes.matches(TopicName::from_validated(topic.as_bytes()), keys, |_, _| is_found = true);
            let is_deep = filter.split('/').skip(WILDCARD_LEVELS).any(|level| level == "+");
            let matches = overlap(filter.as_bytes(), topic.as_bytes());
            assert!(is_found == matches || (is_found && is_deep), "{filter} and {topic}");
        }
    }
}
