//! One client's events, from the recorder and from the history.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use crate::auth::Address;
use crate::base::Timestamp;
use crate::observe::{Absence, Entry, Event, Happening};
use crate::storage::history::{HistoryView, Span};

#[derive(Default)]
pub(super) struct Timeline {
    /// In order, with the times that have no history among them.
    pub entries: Vec<Entry>,
    /// How many earlier entries there was no room for. The rest of the fields cover those too.
    pub omitted: u64,
    pub last_address: Option<Address>,
    pub discarded: BTreeMap<String, u64>,
}

/// What is asked, and what memory has to answer it with.
pub(super) struct Question {
    pub client: String,
    /// `None` for the latest events.
    pub span: Option<Span>,
    /// The recorder's entries. The start of the current connection is among them.
    pub recent: Vec<Entry>,
    /// When the broker started.
    pub started: Timestamp,
    /// The client's session has come from the store, and the client has not been seen since.
    pub is_restored: bool,
}

impl Timeline {
    /// It blocks.
    pub fn read(question: Question, history: Option<HistoryView>) -> io::Result<Self> {
        let Question { client, span, recent, started, is_restored } = question;
        let mut entries = VecDeque::new();
        let mut timeline = Self::default();
        let Some(history) = history else {
            let is_wanted = |entry: &Entry| span.is_none_or(|span| span.contains(entry.at));
            recent.into_iter().filter(is_wanted).for_each(|entry| timeline.add(entry, &mut entries));
            let gap = Happening::of_broker(started, Event::NoHistory { since: Timestamp(0), cause: Absence::Off });
            let reaches_back = span.map_or(is_restored, |span| span.since < started);
            return Ok(timeline.finish(entries, reaches_back.then_some(gap)));
        };
        if let Some(span) = span {
            for file in history.files(span) {
                history
                    .read(&file, Some(&client), span)?
                    .into_iter()
                    .for_each(|it| timeline.add(entry_of(it), &mut entries));
            }
            return Ok(timeline.finish(entries, history.gaps(span)?));
        }

        // The recorder has what this run has seen, unless it has had to forget the client.
        let has_this_run = recent.iter().any(|entry| !matches!(entry.event, Event::Connected(..)));
        let until =
            if has_this_run { started } else { recent.first().map_or(Timestamp::NEVER, |connected| connected.at) };
        let earlier = latest(&history, &client, Span { since: Timestamp(0), until })?;
        let has_seen_it = earlier.iter().any(|happening| happening.event.party().is_some());
        earlier.into_iter().map(entry_of).chain(recent).for_each(|entry| timeline.add(entry, &mut entries));
        let since =
            if is_restored && !has_seen_it { Some(Timestamp(0)) } else { entries.front().map(|first| first.at) };
        let mut gaps =
            since.map(|since| history.gaps(Span { since, until: Timestamp::NEVER })).transpose()?.unwrap_or_default();
        // Nothing happens to clients while the broker is stopped, and their disconnection says that it was.
        gaps.retain(|gap| !matches!(gap.event, Event::NoHistory { cause: Absence::Stopped, .. }));
        Ok(timeline.finish(entries, gaps))
    }

    fn add(&mut self, entry: Entry, entries: &mut VecDeque<Entry>) {
        self.last_address = entry.event.party().map(|party| party.address).or(self.last_address);
        if let Event::Discarded { reason, count, .. } = entry.event {
            let sum = self.discarded.entry(reason.name().into()).or_default();
            *sum = sum.saturating_add(count);
        }
        if !entries.back_mut().is_some_and(|last| last.absorb(&entry)) {
            entries.push_back(entry);
        }
        if entries.len() > MAX_ENTRIES {
            entries.pop_front();
            self.omitted += 1;
        }
    }

    fn finish(mut self, entries: VecDeque<Entry>, gaps: impl IntoIterator<Item = Happening>) -> Self {
        self.entries = entries.into();
        let gaps = Vec::from_iter(gaps);
        for gap in gaps.into_iter().rev().take(MAX_GAPS).rev() {
            let place = self.entries.iter().position(|entry| entry.at >= gap.at).unwrap_or(self.entries.len());
            self.entries.insert(place, entry_of(gap));
        }
        self.entries.iter_mut().zip(0..).for_each(|(entry, serial)| entry.serial = serial);
        self
    }
}

/// The last few events of a client within `span`.
fn latest(history: &HistoryView, client: &str, span: Span) -> io::Result<Vec<Happening>> {
    let mut found = Vec::new();
    for file in history.files(span).iter().rev() {
        if found.len() >= LATEST {
            break;
        }
        found.extend(history.read(file, Some(client), span)?.into_iter().rev());
    }
    found.truncate(LATEST);
    found.reverse();
    Ok(found)
}

fn entry_of(Happening { at, event, .. }: Happening) -> Entry {
    Entry { at, serial: 0, times: 1, event }
}

const MAX_ENTRIES: usize = 1000;
const MAX_GAPS: usize = 20;
/// How many events of the history are shown when no time is asked about.
const LATEST: usize = 32;
