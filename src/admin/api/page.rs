//! Lists that are given a page at a time.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Part of a list. It has fewer items than were asked for if they are very large.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass this as `after` for the rest. Null at the end.
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// `items` has one more than `size` if the list goes on. `cursor` gives what stands for an item in `after`.
    pub(super) fn cut(mut items: Vec<T>, size: usize, cursor: impl Fn(&T) -> String) -> Self {
        let goes_on = items.len() > size;
        items.truncate(size);
        Self { next: items.last().filter(|_| goes_on).map(cursor), items }
    }
}

/// How many items a page has, given what was asked for.
pub(super) fn page_size(limit: Option<usize>) -> usize {
    limit.unwrap_or(100).clamp(1, 1000)
}
