//! Sending a session the entries of streams, from its cursors.

use std::io::Write;

use super::inflight::Exchange;
use super::outbound::MessageSource;
use super::replay_cursor::ReplayCursor;
use super::state::LockedSession;
use crate::broker::journal::{
    Gap, Page, PageItem, Start, StreamEntry, StreamId, StreamQuery, StreamRead, StreamReader,
};
use crate::broker::queue::Queue;
use crate::broker::turn::Turn;
use crate::mqtt::codec::{Properties, Property, PropertyList, Value};
use crate::mqtt::{Message, MessageRef, QoS, ReplayFilter, RoutedMessage, SubscriptionOptions, TopicName};
use crate::observe::{Discard, Event, clip};

impl LockedSession<'_> {
    /// Makes the subscription to `filter` the cursor with this number. If it `is_restored`, the store has its position.
    pub fn start_replay(
        &mut self,
        (number, stream): (u64, StreamId),
        (filter, parts): (&str, ReplayFilter<'_>),
        subscription: SubscriptionOptions,
        (from, is_restored): (Start, bool),
    ) {
        let texts = [filter, parts.stream_topic, parts.pattern];
        let mut cursor = ReplayCursor::new((number, stream), texts, subscription, from, self.session.is_durable());
        if is_restored {
            cursor.note_recorded();
        }
        self.pending().replays.push_back(cursor);
    }

    pub fn replay_count(&self) -> usize {
        self.cursors().count()
    }

    pub fn replays(&self, filter: &str) -> bool {
        self.cursors().any(|cursor| *cursor.filter == *filter)
    }

    /// Replaces the options of a subscription that is a cursor, and leaves its position. Returns whether it is one.
    pub fn update_replay(&mut self, filter: &str, subscription: SubscriptionOptions) -> bool {
        let mut cursors = self.state.pending.iter_mut().flat_map(|pending| &mut pending.replays);
        cursors.find(|cursor| *cursor.filter == *filter).map(|cursor| cursor.subscription = subscription).is_some()
    }

    /// Returns the number and the stream of the cursor, if the subscription was one.
    pub fn cancel_replay(&mut self, filter: &str) -> Option<(u64, StreamId)> {
        let replays = &mut self.state.pending.as_mut()?.replays;
        let cursor = replays.remove(replays.iter().position(|cursor| *cursor.filter == *filter)?)?;
        Some((cursor.number, cursor.stream))
    }

    /// Where a cursor stands, if that is known. One that has been sent everything stands at the stream's `end`.
    pub fn replay_offset(&self, number: u64, end: u64) -> Option<u64> {
        let cursor = self.cursors().find(|cursor| cursor.number == number)?;
        let Start::Offset(offset) = cursor.position else { return None };
        Some(if cursor.is_current() { offset.max(end) } else { offset })
    }

    /// Asks the store for the pages that its cursors need next.
    pub fn read_streams(&mut self, turn: &Turn<'_>) {
        let is_online = self.is_online();
        let cursors = self.state.pending.iter_mut().flat_map(|pending| &mut pending.replays);
        for cursor in cursors.filter(|cursor| is_online && cursor.wants_page()) {
            turn.backend.read_stream(StreamRead { reader: StreamReader::Cursor(cursor.number), query: cursor.query() });
        }
    }

    /// See [`ReplayCursor::take_page`].
    pub fn take_page(&mut self, number: u64, query: &StreamQuery, page: Page, end: u64, turn: &mut Turn<'_>) -> bool {
        let is_online = self.is_online();
        let Some(cursor) = self.cursor(number) else { return false };
        let has_unsendable_items = !is_online && !page.items.is_empty();
        let follows = cursor.take_page(query, page, end, &turn.env.budget) && !has_unsendable_items;
        if is_online {
            self.wake(turn);
        } else {
            cursor.unload();
            self.flush(turn);
        }
        follows
    }

    /// See [`ReplayCursor::take_entry`].
    pub fn take_stream_entry(
        &mut self,
        number: u64,
        offset: u64,
        entry: &StreamEntry<'_>,
        turn: &mut Turn<'_>,
    ) -> bool {
        let is_online = self.is_online();
        let follows =
            self.cursor(number).is_some_and(|cursor| cursor.take_entry(offset, entry, is_online, &turn.env.budget));
        if is_online {
            self.wake(turn)
        } else {
            self.flush(turn)
        }
        follows
    }

    /// For a follower that has to read from `offset` on by itself.
    pub fn stop_following(&mut self, number: u64, offset: u64, turn: &mut Turn<'_>) {
        self.cursor(number).into_iter().for_each(|cursor| cursor.stop_following(offset));
        self.wake(turn);
    }

    /// See [`ReplayCursor::pass_to`].
    pub fn pass_replay_to(&mut self, number: u64, end: u64, turn: &mut Turn<'_>) {
        if let Some(cursor) = self.cursor(number) {
            cursor.pass_to(end);
            self.flush(turn);
        }
    }

    /// Sends a few entries from the next cursor that has any which can go. Returns whether there was one.
    #[inline]
    pub(super) fn send_from_stream(&mut self, turn: &mut Turn<'_>) -> bool {
        let count = self.state.pending.as_ref().map_or(0, |pending| pending.replays.len());
        (0..count).any(|_| {
            let Some(mut cursor) = self.pending().replays.pop_front() else { return false };
            // Without the right to read the stream, the cursor waits. It loses nothing if that right returns.
            let has_sent = !cursor.items().is_empty()
                && self.may_read(TopicName::from_validated(cursor.stream_topic.as_bytes()))
                && self.send_items(&mut cursor, turn);
            self.pending().replays.push_back(cursor);
            has_sent
        })
    }

    fn send_items(&mut self, cursor: &mut ReplayCursor, turn: &mut Turn<'_>) -> bool {
        let (mut rest, mut sent, mut properties) = (cursor.items(), None, PropertyList::default());
        for _ in 0..ITEMS_IN_A_ROW {
            let next = match PageItem::take(&mut rest) {
                Some(PageItem::Entry(offset, entry)) => {
                    self.send_entry(cursor, offset, &entry, &mut properties, turn).then_some(offset + 1)
                }
                Some(PageItem::Gap(gap)) => self.send_gap(cursor, &gap, turn).then_some(gap.offsets.end),
                None => None,
            };
            let Some(next) = next else { break };
            sent = Some((rest.len(), next));
            turn.work += 1;
        }
        sent.map(|(rest, next)| cursor.advance(rest, next)).is_some()
    }

    /// Returns false if the entry has to wait.
    #[inline]
    fn send_entry(
        &mut self,
        cursor: &ReplayCursor,
        offset: u64,
        entry: &StreamEntry<'_>,
        properties: &mut PropertyList,
        turn: &mut Turn<'_>,
    ) -> bool {
        let options = cursor.subscription.delivery_options(entry.message.qos, entry.message.retain);
        if !self.can_send_in_order(options.qos) {
            return false;
        }
        let message = self.replayed(offset, entry, properties);
        if cursor.subscription.no_local && *entry.publisher == *self.session.client_id {
            // [MQTT-3.8.3-3]
        } else if message.is_expired(turn.now) {
            self.discard().count_on(Discard::Expired, message.topic, turn); // [MQTT-3.3.2-5]
        } else if self.check_may_read(message.topic(), turn) {
            self.send(
                &mut RoutedMessage::borrowed(message),
                &options,
                MessageSource::Stream(cursor.stream, offset),
                turn,
            );
        }
        true
    }

    /// Returns false if the notice has to wait.
    #[cold]
    fn send_gap(&mut self, cursor: &ReplayCursor, gap: &Gap, turn: &mut Turn<'_>) -> bool {
        let options = cursor.subscription.delivery_options(QoS::AtLeastOnce, false);
        if !self.can_send_in_order(options.qos) {
            return false;
        }
        let notice = self.report_gap(&cursor.filter, gap, turn);
        self.send(&mut RoutedMessage::owned(&notice), &options, MessageSource::Memory, turn);
        true
    }

    /// Counts and records what a subscription has missed. Returns the notice for its client, on the stream's own topic.
    fn report_gap(&mut self, filter: &str, Gap { offsets, is_damage }: &Gap, turn: &mut Turn<'_>) -> Message {
        let (count, reason) =
            (offsets.end - offsets.start, if *is_damage { Discard::Missing } else { Discard::Overtaken });
        self.discard().count(reason, count, turn);
        let event = Event::Overtaken { filter: clip(filter), from: offsets.start, count };
        turn.observers.recorder.record(&self.session.client_id, turn.now, event);

        let mut properties = PropertyList::default();
        properties.push(Property::UserProperty, Value::Pair("darter-gap", &count.to_string()));
        let payload =
            serde_json::json!({ "gap": count, "from": offsets.start, "next": offsets.end, "reason": reason.name() });
        let mount_point = self.principal().listener_policy.auth.mount_point.as_deref().unwrap_or_default();
        let stream_topic = ReplayFilter::of(filter).map_or("", |parts| parts.stream_topic);
        let (topic, payload) = ([mount_point, stream_topic].concat(), payload.to_string());
        let message = MessageRef {
            qos: QoS::AtLeastOnce,
            retain: false,
            received: turn.now,
            expiry: None,
            topic: topic.as_bytes(),
            properties: properties.properties().as_bytes(),
            payload: payload.as_bytes(),
        };
        Message::new(&message, &turn.env.budget)
    }

    /// QoS 0 is written at once, so it has to wait while earlier messages are still unsent.
    #[inline]
    fn can_send_in_order(&self, qos: QoS) -> bool {
        self.has_room(qos) && (qos != QoS::AtMostOnce || self.state.inflight.unsent() == 0)
    }

    /// The entry's message as this client gets it. In 5.0, User Properties follow its own.
    #[inline]
    fn replayed<'a>(&self, offset: u64, entry: &StreamEntry<'a>, properties: &'a mut PropertyList) -> MessageRef<'a> {
        // A dead letter's interval has been running in its queue, and starts again only when it is requeued.
        let message =
            MessageRef { expiry: entry.message.expiry.filter(|_| entry.dead_letter.is_none()), ..entry.message };
        if self.state.link.as_ref().is_none_or(|link| !link.settings.version.is_v5()) {
            return message;
        }
        properties.reset_to(Properties::from_validated(message.properties));
        properties.push(Property::UserProperty, Value::Pair("darter-offset", itoa::Buffer::new().format(offset)));
        let mut time = [0; "2026-03-01T08:00:00.000Z".len()];
        write!(&mut time[..], "{}", entry.wall_time().text()).expect("every time has this length");
        properties
            .push(Property::UserProperty, Value::Pair("darter-received", str::from_utf8(&time).expect("it is ASCII")));
        if let Some(letter) = &entry.dead_letter {
            properties.push(Property::UserProperty, Value::Pair("darter-reason", letter.reason));
            if let Some(recipient) = letter.recipient {
                properties.push(Property::UserProperty, Value::Pair("darter-recipient", recipient));
            }
        }
        MessageRef { properties: properties.properties().as_bytes(), ..message }
    }

    /// Asks for the messages in flight from `stream`, of which the first that has to be resent is at `offset`.
    pub(super) fn read_resends(&mut self, stream: StreamId, offset: u64, turn: &Turn<'_>) {
        if !self.pending().is_reading_resends {
            let offsets = self.unsent().filter_map(Exchange::stream_entry).filter(|(other, _)| *other == stream);
            let end = offsets.map(|(_, offset)| offset).fold(offset, u64::max).saturating_add(1);
            let query = StreamQuery {
                end,
                ..StreamQuery::new(stream, Start::Offset(offset), Queue::fetch_size(turn) as usize)
            };
            let reader = StreamReader::Resend(self.session.id.0);
            self.pending().is_reading_resends = turn.backend.read_stream(StreamRead { reader, query });
        }
    }

    /// Takes the answer to [`Self::read_resends`].
    pub fn take_resends(&mut self, stream_topic: &str, query: &StreamQuery, page: &Page, turn: &mut Turn<'_>) {
        self.pending().is_reading_resends = false;
        let may_read = self.may_read(TopicName::from_validated(stream_topic.as_bytes()));
        let Start::Offset(first) = query.from else { return };
        let entries = Vec::from_iter(page.iter().filter_map(|item| match item {
            PageItem::Entry(offset, entry) => Some((offset, entry)),
            PageItem::Gap(_) => None,
        }));
        let filter = self.cursors().find(|cursor| cursor.stream == query.stream).map(|cursor| cursor.filter.clone());
        // Otherwise an offset beyond the end of a stream that has been repaired would be asked for without end.
        let answered = first..if page.is_last { query.end } else { page.next };
        for index in (0..self.state.inflight.len()).rev().filter(|_| self.is_online()).collect::<Vec<_>>() {
            let unloaded = self
                .state
                .inflight
                .get(index)
                .filter(|it| !it.on_wire && it.is_unloaded())
                .and_then(Exchange::stream_entry);
            let Some((_, offset)) =
                unloaded.filter(|(stream, offset)| *stream == query.stream && answered.contains(offset))
            else {
                continue;
            };
            let message = if !may_read {
                self.abandon(index, Discard::Denied, turn);
                continue;
            } else if let Ok(found) = entries.binary_search_by_key(&offset, |(offset, _)| *offset) {
                Message::new(&self.replayed(offset, &entries[found].1, &mut PropertyList::default()), &turn.env.budget)
            } else if let Some(filter) = filter.as_deref() {
                // The notice takes its Packet Identifier, so a client that has the entry at QoS 2 passes over it.
                let covers = |gap: &Gap| gap.is_damage && gap.offsets.contains(&offset);
                let is_damage = page.iter().any(|item| matches!(&item, PageItem::Gap(gap) if covers(gap)));
                self.report_gap(filter, &Gap { offsets: offset..offset + 1, is_damage }, turn)
            } else {
                self.abandon(index, Discard::Overtaken, turn);
                continue;
            };
            self.state
                .inflight
                .update(index, |exchange| exchange.resend.as_mut().map(|resend| resend.message = Some(message)));
        }
        self.maintain(turn);
        self.flush(turn);
        self.wake(turn);
    }

    fn cursors(&self) -> impl Iterator<Item = &ReplayCursor> {
        self.state.pending.iter().flat_map(|pending| &pending.replays)
    }

    fn cursor(&mut self, number: u64) -> Option<&mut ReplayCursor> {
        self.state.pending.as_mut()?.replays.iter_mut().find(|cursor| cursor.number == number)
    }
}

/// How many items one cursor sends before the session's other sources have their turn.
const ITEMS_IN_A_ROW: usize = 64;
