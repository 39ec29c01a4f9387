//! The history of all clients.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::response::Response;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::admin::error::{ApiError, Failure};
use crate::admin::incidents::{Incident, Incidents};
use crate::admin::lines::{Excerpt, Format, Lines, add_json};
use crate::admin::report::EventLine;
use crate::admin::search::Search;
use crate::admin::state::{Admin, WallClock, blocking};
use crate::base::Timestamp;
use crate::observe::{Absence, Event, Happening};
use crate::storage::history::Span;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// `earliest`, an age such as `1h`, or a time in RFC 3339. By default, a day before `until`.
    since: Option<String>,
    /// In the same forms; `now` by default.
    until: Option<String>,
    /// Only the events of this client id.
    client: Option<String>,
    /// Only events of this kind, such as `disconnected`.
    kind: Option<String>,
    /// Part of the client id, the user, the address or the text, or a filter that a name or a topic in the text matches.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    search: Search,
    /// Only the last so many, and 10,000 at most. `X-Total-Count` then says how many there are.
    last: Option<usize>,
}

/// The events, the oldest first and one to a line.
///
/// Times that have no history come first, as `no_history`. Clients that lost their connections together are followed by
/// a `disconnected_together`, which says what they have in common.
#[utoipa::path(get, path = "/events", security(("token" = ["viewer"])), params(Selection), responses(
    (status = OK, body = EventLine, content_type = "application/x-ndjson"), (status = 400, body = Failure), (status = 409, body = Failure)))]
pub async fn events(State(admin): Admin, Query(selection): Query<Selection>) -> Result<Response, ApiError> {
    let clock = admin.wall_clock();
    let Selection { since, until, client, kind, search, last } = selection;
    let kinds = [&Event::KINDS[..], &[TOGETHER]].concat();
    if kind.as_deref().is_some_and(|kind| !kinds.contains(&kind)) {
        return Err(ApiError::NotOneOf("kind", kinds.join(", ")));
    }
    let [since, until] = [since, until].map(|bound| bound.map(|bound| clock.resolve(bound.parse()?)).transpose());
    let (since, until) = (since?, until?.unwrap_or(Timestamp::NEVER));
    admin.broker().report_discards(clock.now);
    let history = Arc::new(admin.history_view().await?.ok_or(ApiError::NoHistory)?);
    let span = Span { since: since.unwrap_or_else(|| (until.min(clock.now) - DAY).max(history.earliest())), until };
    let view = history.clone();
    let gaps = blocking(move || view.gaps(span)).await??;

    Lines::answer_with(&admin, (Format::Json, Excerpt { last, sample: None }), async move |lines| {
        let mut text = Vec::new();
        gaps.iter().for_each(|gap| add_json(&EventLine::of(gap, clock), &mut text));
        let mut listing = Listing { kind, search, clock, incidents: Incidents::default(), text };
        for file in history.files(span) {
            let (history, client) = (history.clone(), client.clone());
            let read = move || {
                history.read(&file, client.as_deref(), span)?.iter().for_each(|happening| listing.add(happening));
                Ok::<_, ApiError>(listing)
            };
            listing = blocking(read).await??;
            lines.send(std::mem::take(&mut listing.text)).await;
        }
        let last = std::mem::take(&mut listing.incidents).finish();
        listing.add_incident(last);
        lines.send(listing.text).await;
        Ok(())
    })
    .await
}

struct Listing {
    kind: Option<String>,
    search: Search,
    clock: WallClock,
    incidents: Incidents,
    text: Vec<u8>,
}

impl Listing {
    fn add(&mut self, happening: &Happening) {
        let ended = self.incidents.add(happening);
        self.add_incident(ended);
        let is_listed = match &happening.event {
            // The other gaps have come first.
            Event::NoHistory { cause, .. } => *cause == Absence::Unreadable,
            event => self.kind.as_deref().is_none_or(|kind| kind == event.kind()),
        };
        if is_listed {
            self.add_line(&EventLine::of(happening, self.clock));
        }
    }

    fn add_incident(&mut self, incident: Option<Incident>) {
        let is_wanted = self.kind.as_deref().is_none_or(|kind| kind == TOGETHER || kind == "disconnected");
        if let Some(incident) = incident.filter(|_| is_wanted) {
            let (at, kind, text) = (self.clock.time(incident.first), TOGETHER.into(), incident.describe());
            self.add_line(&EventLine { at, client_id: None, kind, text, user: None, address: None, node: None });
        }
    }

    fn add_line(&mut self, line: &EventLine) {
        let EventLine { client_id, user, address, text, kind, .. } = line;
        let mut topics =
            text.split(' ').map(|word| word.trim_end_matches([',', ':', ';'])).filter(|it| it.contains('/'));
        if self.search.matches_any([client_id, user, address].map(Option::as_deref))
            || self.search.is_in(text)
            || topics.any(|topic| self.search.overlaps(topic))
            || kind == "no_history"
        {
            add_json(line, &mut self.text);
        }
    }
}

const TOGETHER: &str = "disconnected_together";
const DAY: Duration = Duration::from_hours(24);
