//! Finding the events of a time, and the parts of it that have no history.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::files::HistoryFile;
use crate::base::Timestamp;
use crate::observe::{Absence, Event, Happening};

/// The history as of one moment. What its methods take and give is on the broker's time line, and they block.
pub struct HistoryView {
    pub(super) files: Vec<HistoryFile>,
    /// On the wall clock, as is `lost`.
    pub(super) earliest: Timestamp,
    /// The events that cannot be written at present.
    pub(super) lost: Option<Happening>,
    pub(super) wall_offset: i64,
}

/// From `since` on, and before `until`.
#[derive(Clone, Copy)]
pub struct Span {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Span {
    pub fn contains(self, at: Timestamp) -> bool {
        self.since <= at && at < self.until
    }
}

impl HistoryView {
    /// That of another node, from a copy of its folder.
    pub fn of_folder(storage_dir: &Path, keep: Duration, wall_offset: i64) -> io::Result<Self> {
        let mut files = HistoryFile::list(&storage_dir.join("history"))?;
        files.dedup_by_key(|file| file.number);
        Ok(Self { files, earliest: Timestamp::wall() - keep, lost: None, wall_offset })
    }

    pub fn earliest(&self) -> Timestamp {
        self.on_time_line(self.earliest)
    }

    /// The files that may have events of `span`, the oldest first.
    pub fn files(&self, span: Span) -> Vec<HistoryFile> {
        let overlaps = |(first, last)| self.on_time_line(first) < span.until && self.on_time_line(last) >= span.since;
        self.files.iter().filter(|file| file.times.is_none_or(overlaps)).cloned().collect()
    }

    /// What one file has of `span`, for one client or for all. For a sealed file that cannot be read, that is
    /// the event that its time has no history.
    pub fn read(&self, file: &HistoryFile, client: Option<&str>, span: Span) -> io::Result<Vec<Happening>> {
        let happenings = match (file.read(client), file.times) {
            (Err(cause), Some((first, last))) => {
                tracing::error!(%cause, "cannot read a file of the history");
                let gap = Event::NoHistory { since: self.on_time_line(first), cause: Absence::Unreadable };
                return Ok(vec![Happening::of_broker(self.on_time_line(last), gap)]);
            }
            (happenings, _) => happenings?,
        };
        let kept = happenings.into_iter().filter(|happening| happening.at >= self.earliest);
        Ok(kept
            .map(|happening| happening.shifted(-self.wall_offset))
            .filter(|happening| span.contains(happening.at))
            .collect())
    }

    /// The times without history that overlap `span`, each as the event that ends it. Unreadable files are left to [`Self::read`].
    pub fn gaps(&self, span: Span) -> io::Result<Vec<Happening>> {
        let too_old = Event::NoHistory { since: Timestamp(0), cause: Absence::TooOld };
        let mut gaps = vec![Happening::of_broker(self.earliest(), too_old)];
        let onwards = Span { until: Timestamp::NEVER, ..span };
        for file in self.files(onwards) {
            let own = self.read(&file, Some(""), onwards)?.into_iter();
            gaps.extend(own.filter(|it| {
                !matches!(it.event, Event::NoHistory { cause: Absence::TooOld | Absence::Unreadable, .. })
            }));
        }
        gaps.extend(self.lost.clone().map(|lost| lost.shifted(-self.wall_offset)));
        gaps.retain(|gap| {
            gap.at > span.since && matches!(gap.event, Event::NoHistory { since, .. } if since < span.until)
        });
        Ok(gaps)
    }

    fn on_time_line(&self, wall: Timestamp) -> Timestamp {
        wall.shifted(-self.wall_offset)
    }
}
