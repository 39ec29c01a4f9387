//! An MQTT 5.0 client with a persistent session, which publishes or has one subscription to the stream.

use std::collections::{BTreeSet, VecDeque};

use darter::internals::Socket;
use fastrand::Rng;

use super::model::{Message, Model, serial_of};
use crate::wire::packet::AckKind::{PubAck, PubComp, PubRec, PubRel};
use crate::wire::packet::Property::{SessionExpiry, UserProperty};
use crate::wire::packet::Version::V5;
use crate::wire::packet::{Connect, Packet, Publish};
use crate::wire::{decode, encode};

#[derive(Default)]
pub struct Client {
    index: usize,
    pub socket: Socket,
    pub is_online: bool,
    pub is_greeted: bool,
    /// It handles nothing, and loses what has arrived with its connection.
    pub is_deaf: bool,
    /// Its serial numbers that are not acknowledged, each with whether PUBREC has come.
    outbound: VecDeque<(usize, bool)>,
    /// QoS 2 messages that await PUBREL.
    inbound: BTreeSet<u16>,
    reading: Option<Reading>,
}

struct Reading {
    filter: String,
    pattern: &'static str,
    qos: u8,
    is_confirmed: bool,
    /// It is owed what matches from this offset on, which is known by its SUBACK at the latest.
    next: u64,
    /// It is owed nothing before this offset, or that was received before this time.
    earliest: (u64, u64),
    /// Messages before these offsets may have been lost with a connection at QoS 0, or be sent again.
    excused_until: u64,
    seen: BTreeSet<u64>,
    /// The offsets that it has been told it missed.
    missed: BTreeSet<u64>,
}

impl Client {
    pub fn new(index: usize) -> Self {
        Self { index, ..Self::default() }
    }

    pub fn connect(&mut self) {
        let connect = Connect::new(V5, &self.index.to_string()).clean_start(false).with(SessionExpiry(u32::MAX));
        self.socket = Socket { to_broker: connect.encode(), ..Socket::default() };
        self.is_online = true;
    }

    pub fn lose_link(&mut self, model: &mut Model) {
        (self.is_online, self.is_greeted) = (false, false);
        if let Some(reading) = &mut self.reading {
            reading.excused_until = model.messages.len() as u64 + model.end();
        }
    }

    pub fn publish(&mut self, topic: &'static str, qos: u8, size: usize, model: &mut Model) {
        if self.is_greeted {
            model.messages.push(Message { publisher: self.index, topic, qos, size, sent: model.now, copies: 0 });
            self.outbound.extend((qos > 0).then_some((model.messages.len() - 1, false)));
            self.send(model.messages.len() - 1, false, model);
        }
    }

    /// A reader that has a subscription sends the same SUBSCRIBE again, which must change nothing.
    pub fn subscribe(&mut self, from: &str, pattern: &'static str, qos: u8, model: &Model) {
        let earliest = match from {
            "earliest" => (0, 0),
            "now" => (model.end(), 0),
            "2s" => (0, model.now - 2000),
            offset => (offset[1..].parse().unwrap(), 0),
        };
        let (filter, next) =
            (format!("$replay/s/{from}/{pattern}"), if from.starts_with('@') { earliest.0 } else { u64::MAX });
        let (seen, missed) = Default::default();
        self.reading.get_or_insert(Reading {
            filter,
            pattern,
            qos,
            is_confirmed: false,
            next,
            earliest,
            excused_until: 0,
            seen,
            missed,
        });
        self.send_subscribe();
    }

    fn send_subscribe(&mut self) {
        if let Some(Reading { filter, qos, .. }) = self.reading.as_ref().filter(|_| self.is_greeted) {
            self.socket.to_broker.extend(encode::subscribe(V5, 1, &[(filter, *qos)], &[]));
        }
    }

    fn send(&mut self, serial: usize, dup: bool, model: &Model) {
        let Message { topic, qos, size, .. } = model.messages[serial];
        let mut rng = Rng::with_seed(serial as u64);
        let payload = String::from_iter(
            format!("{serial} ").chars().chain(std::iter::repeat_with(|| rng.alphanumeric())).take(size),
        );
        self.socket
            .to_broker
            .extend(Publish { dup, id: serial as u16 + 1, ..Publish::new(topic, payload, qos) }.encode(V5));
    }

    /// Handles all that has arrived, and returns whether anything had.
    pub fn handle(&mut self, model: &mut Model) -> bool {
        let bytes = if self.is_deaf { Vec::new() } else { std::mem::take(&mut self.socket.from_broker) };
        for (packet, _) in decode::packets(&bytes, V5) {
            match packet {
                Packet::ConnAck(_) => {
                    self.is_greeted = true;
                    self.send_subscribe();
                    for (serial, is_received) in self.outbound.clone() {
                        if is_received {
                            self.socket.to_broker.extend(PubRel.encode(serial as u16 + 1))
                        } else {
                            self.send(serial, true, model)
                        }
                    }
                }
                Packet::SubAck(_, codes) => {
                    let reading = self.reading.as_mut().unwrap();
                    assert_eq!(codes, [reading.qos], "{}", reading.filter);
                    if !std::mem::replace(&mut reading.is_confirmed, true) && !reading.filter.contains('@') {
                        // Which entry a time stands for is decided later, among those that the stream still has.
                        reading.next = reading.next.min(model.end());
                    }
                }
                Packet::Publish(publish) => {
                    if publish.qos < 2 || self.inbound.insert(publish.id) {
                        self.reading.as_mut().unwrap().receive(&publish, model);
                    }
                    self.socket.to_broker.extend(
                        (publish.qos > 0)
                            .then(|| [PubAck, PubRec][usize::from(publish.qos - 1)].encode(publish.id))
                            .into_iter()
                            .flatten(),
                    );
                }
                Packet::Ack(PubRel, id, _) => {
                    self.inbound.remove(&id);
                    self.socket.to_broker.extend(PubComp.encode(id));
                }
                Packet::Ack(kind, id, _) => {
                    let serial = usize::from(id - 1);
                    assert!(model.messages[serial].copies > 0, "{serial} is acknowledged, and not in the stream");
                    let index = self.outbound.iter().position(|(open, _)| *open == serial).unwrap();
                    if kind == PubRec {
                        self.outbound[index].1 = true;
                        self.socket.to_broker.extend(PubRel.encode(id));
                    } else {
                        self.outbound.remove(index);
                    }
                }
                other => panic!("{other:?}"),
            }
        }
        !bytes.is_empty()
    }

    pub fn check_idle(&self, model: &Model) {
        assert!(self.outbound.is_empty() && self.inbound.is_empty(), "{} has exchanges open", self.index);
        if let Some(reading) = &self.reading {
            assert!(reading.is_confirmed);
            reading.check_passed(model.end(), model);
        }
    }
}

impl Reading {
    fn receive(&mut self, publish: &Publish, model: &mut Model) {
        if publish.topic == "$replay/s" {
            let notice: serde_json::Value = serde_json::from_slice(&publish.payload).unwrap();
            let [from, next] = ["from", "next"].map(|key| notice[key].as_u64().unwrap());
            assert!(from < next && next <= model.highest_first, "{notice} is still in the stream");
            model.gaps += 1;
            return self.missed.extend(from..next);
        }
        let offset = publish.properties.iter().find_map(|property| match property {
            UserProperty(name, value) if name == "darter-offset" => value.parse().ok(),
            _ => None,
        });
        let (offset, filter) = (offset.unwrap(), &self.filter);
        let message = model.message_at(offset);
        assert_eq!((serial_of(&publish.payload), &*publish.topic), (model.serial_at(offset), message.topic));
        assert!(self.matches(message) && publish.qos == message.qos.min(self.qos), "{filter} got {publish:?}");
        assert!(offset >= self.earliest.0 && model.seen_at(offset) >= self.earliest.1, "{filter} got @{offset}");
        if self.seen.last() < Some(&offset) {
            self.check_passed(offset, model);
            self.next = offset + 1;
        } else {
            assert!(offset < self.excused_until, "{filter} got @{offset} again, or out of order");
        }
        assert!(self.seen.insert(offset) || publish.qos < 2, "{filter} got @{offset} twice");
        model.deliveries += 1;
    }

    /// It must have had all before `end`, or been told that it missed it.
    fn check_passed(&self, end: u64, model: &Model) {
        for offset in (self.next..end).filter(|offset| !self.missed.contains(offset) && !self.seen.contains(offset)) {
            let (message, is_gone) = (model.message_at(offset), offset < model.highest_first);
            let was_lost_with_link = offset < self.excused_until && message.qos == 0;
            let is_before_start = self.seen.is_empty() && !self.filter.contains('@') && (is_gone || !self.is_confirmed);
            assert!(
                !self.matches(message) || was_lost_with_link || is_before_start,
                "{} never got @{offset} at QoS {}; it has {:?}, and missed {:?}",
                self.filter,
                message.qos,
                self.seen,
                self.missed
            );
        }
    }

    fn matches(&self, message: &Message) -> bool {
        self.pattern == "#" || message.topic == "a/2" || (self.pattern, message.topic) == ("a/+", "a/1")
    }
}
