//! The filters of one session. Most sessions have one, which takes no table.

use foldhash::HashMap;

use crate::mqtt::{SubscriptionOptions, TopicFilter};

#[derive(Default)]
pub enum Filters {
    #[default]
    None,
    One(Box<str>, SubscriptionOptions),
    Many(Box<HashMap<Box<str>, SubscriptionOptions>>),
}

impl Filters {
    pub fn len(&self) -> usize {
        match self {
            Self::None => 0,
            Self::One(..) => 1,
            Self::Many(all) => all.len(),
        }
    }

    pub fn contains(&self, filter: &str) -> bool {
        self.get(filter).is_some()
    }

    pub fn get(&self, filter: &str) -> Option<SubscriptionOptions> {
        match self {
            Self::None => None,
            Self::One(only, options) => (**only == *filter).then_some(*options),
            Self::Many(all) => all.get(filter).copied(),
        }
    }

    pub fn has_shared(&self) -> bool {
        self.iter().any(|(filter, _)| TopicFilter::from_validated(filter).is_shared())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, SubscriptionOptions)> {
        let (one, many) = match self {
            Self::None => (None, None),
            Self::One(only, options) => (Some((only, options)), None),
            Self::Many(all) => (None, Some(&**all)),
        };
        one.into_iter().chain(many.into_iter().flatten()).map(|(filter, options)| (&**filter, *options))
    }

    /// The filters of Shared Subscriptions come last.
    pub fn into_list(self) -> Vec<Box<str>> {
        match self {
            Self::None => Vec::new(),
            Self::One(only, _) => vec![only],
            Self::Many(all) => {
                let (shared, plain) =
                    all.into_keys().partition(|filter| TopicFilter::from_validated(filter).is_shared());
                Vec::from_iter([plain, shared].into_iter().flat_map(Vec::into_iter))
            }
        }
    }

    pub fn insert(&mut self, filter: Box<str>, options: SubscriptionOptions) {
        *self = match std::mem::take(self) {
            Self::One(only, its) if only != filter => {
                Self::Many(Box::new([(only, its), (filter, options)].into_iter().collect()))
            }
            Self::None | Self::One(..) => Self::One(filter, options),
            Self::Many(mut all) => {
                all.insert(filter, options);
                Self::Many(all)
            }
        };
    }

    /// Returns whether the filter was there.
    pub fn remove(&mut self, filter: &str) -> bool {
        let existed = self.contains(filter);
        match self {
            Self::Many(all) => {
                all.remove(filter);
                if all.len() < all.capacity() / 8 {
                    all.shrink_to(2 * all.len());
                }
            }
            _ if existed => *self = Self::None,
            _ => {}
        }
        existed
    }
}
