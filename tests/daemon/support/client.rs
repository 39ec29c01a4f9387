//! A blocking MQTT client that does only what it is told, and holds the server to the limits in its CONNECT.

use std::collections::{HashSet, VecDeque};
use std::io::ErrorKind::ConnectionReset;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};

use super::packet::AckKind::{self, PubAck, PubComp, PubRec, PubRel};
use super::packet::Property::{self, *};
use super::packet::Version::{self, V5, V31};
use super::packet::{ConnAck, Connect, Packet, Publish};
use super::{PATIENCE, decode, encode, is_spread};

/// Deliveries and replies may interleave, so waiting for one sets the other aside for later.
pub struct Client {
    /// 3.1 cannot say whether a session is present; there the flag repeats what the CONNECT hoped for.
    pub connack: ConnAck,
    pub socket: TcpStream,
    stream: Box<dyn Stream>,
    version: Version,
    buffer: Vec<u8>,
    /// How much of the buffer has been decoded.
    decoded: usize,
    set_aside: VecDeque<Packet>,
    last_id: u16,
    limits: Limits,
    connack_seen: bool,
    /// The ids of deliveries on this connection that are not finished.
    in_flight: HashSet<u16>,
    aliases: HashSet<u16>,
}

/// Connecting and leaving.
impl Client {
    /// Speaks through `stream`, which is `socket` itself or a layer on top of it.
    pub fn over(stream: impl Read + Write + Send + 'static, socket: TcpStream, version: Version) -> Self {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self {
            connack: ConnAck::default(),
            socket,
            stream: Box::new(stream),
            version,
            buffer: Vec::new(),
            decoded: 0,
            set_aside: VecDeque::new(),
            last_id: 0,
            limits: Limits::of(&[]),
            connack_seen: false,
            in_flight: HashSet::new(),
            aliases: HashSet::new(),
        }
    }

    /// Sends CONNECT.
    #[track_caller]
    pub fn introduce(&mut self, connect: &Connect) {
        self.limits = Limits::of(self.version.pick(&[], &connect.properties));
        self.write(&connect.encode());
    }

    /// Sends CONNECT and gives the CONNACK's code.
    #[track_caller]
    pub fn handshake(&mut self, connect: &Connect) -> u8 {
        self.introduce(connect);
        let code = self.expect_connack();
        self.connack.session_present |= self.version == V31 && !connect.clean_start;
        code
    }

    #[track_caller]
    pub fn expect_connack(&mut self) -> u8 {
        let Packet::ConnAck(connack) = self.next_packet() else { panic!("the CONNACK has come already") };
        self.connack = connack;
        self.connack.code
    }

    #[track_caller]
    pub fn send_auth(&mut self, code: u8, properties: &[Property]) {
        self.write(&encode::frame(0xF0, &[vec![code], encode::properties(V5, properties)].concat()));
    }

    /// Sends a normal DISCONNECT and waits for the server to close.
    #[track_caller]
    pub fn disconnect(mut self) {
        self.write(&[0xE0, 0]);
        while self.read_packet().is_some() {}
    }

    /// Sends a 5.0 DISCONNECT and waits for the server to close.
    #[track_caller]
    pub fn disconnect_with(mut self, code: u8, properties: &[Property]) {
        self.write(&encode::frame(0xE0, &[vec![code], encode::properties(V5, properties)].concat()));
        self.expect_end();
    }

    /// Ends the connection without a DISCONNECT and waits for the server to close its side.
    #[track_caller]
    pub fn hang_up(mut self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
        while self.read_packet().is_some() {}
    }

    /// Expects the server to close, in 5.0 after a DISCONNECT with this code.
    #[track_caller]
    pub fn expect_disconnect(&mut self, code: u8) {
        if self.version == V5 {
            let packet = self.next_packet();
            assert!(matches!(packet, Packet::Disconnect(got, _) if got == code), "{packet:02x?} is not {code:#04x}");
        }
        self.expect_end();
    }

    /// Expects the server to close without sending anything more.
    #[track_caller]
    pub fn expect_end(&mut self) {
        assert_eq!(self.packet_or_end(), None, "the connection should have closed");
    }

    /// Returns when the server has handled everything sent so far.
    #[track_caller]
    pub fn ping(&mut self) {
        self.write(&[0xC0, 0]);
        assert_eq!(self.next_reply(), Packet::PingResp);
    }
}

/// Publishing.
impl Client {
    /// Returns when the server has accepted the message, at QoS 0 too.
    #[track_caller]
    pub fn publish(&mut self, publish: Publish) {
        let code = self.try_publish(publish);
        assert!(code < 0x80, "the message was refused with {code:#04x}");
    }

    /// Completes the exchange and gives the code of the PUBACK or PUBREC.
    #[track_caller]
    pub fn try_publish(&mut self, publish: Publish) -> u8 {
        self.publish_batch(vec![publish])[0]
    }

    /// Publishes many messages without waiting for each.
    #[track_caller]
    pub fn publish_all(&mut self, messages: impl IntoIterator<Item = Publish>) {
        let mut messages = messages.into_iter().peekable();
        while messages.peek().is_some() {
            let codes = self.publish_batch(messages.by_ref().take(BATCH).collect());
            assert!(codes.iter().all(|&code| code < 0x80), "messages were refused: {codes:02x?}");
        }
    }

    #[track_caller]
    fn publish_batch(&mut self, mut batch: Vec<Publish>) -> Vec<u8> {
        for publish in batch.iter_mut().filter(|publish| publish.id == 0) {
            publish.id = self.new_id();
        }
        self.write(&batch.iter().map(|publish| publish.encode(self.version)).collect::<Vec<_>>().concat());
        let (mut codes, mut releases) = (Vec::new(), Vec::new());
        for Publish { qos, id, .. } in &batch {
            let code = if *qos == 0 { 0 } else { self.expect_ack(if *qos == 1 { PubAck } else { PubRec }, *id) };
            codes.push(code);
            releases.extend((*qos == 2 && code < 0x80).then_some(*id));
        }
        for &id in &releases {
            self.send_ack(PubRel, id);
        }
        for id in releases {
            assert_eq!(self.expect_ack(PubComp, id), 0, "the PUBCOMP's code");
        }
        if batch.iter().any(|publish| publish.qos == 0) {
            self.ping();
        }
        codes
    }

    /// Sends a PUBLISH just as it is.
    #[track_caller]
    pub fn send(&mut self, publish: &Publish) {
        self.write(&publish.encode(self.version));
    }

    #[track_caller]
    pub fn send_ack(&mut self, kind: AckKind, id: u16) {
        self.send_ack_with(kind, id, 0);
    }

    #[track_caller]
    pub fn send_ack_with(&mut self, kind: AckKind, id: u16, code: u8) {
        if matches!((kind, code), (PubAck | PubComp, _) | (PubRec, 0x80..)) {
            self.in_flight.remove(&id);
        }
        let [high, low] = id.to_be_bytes();
        self.write(&encode::frame(kind as u8, &[high, low, code][..if code == 0 { 2 } else { 3 }]));
    }

    /// Expects this to be the next reply, and gives its code.
    #[track_caller]
    pub fn expect_ack(&mut self, kind: AckKind, id: u16) -> u8 {
        match self.next_reply() {
            Packet::Ack(got, got_id, code) if (got, got_id) == (kind, id) => code,
            other => panic!("expected {kind:?} {id}, got {other:?}"),
        }
    }

    fn new_id(&mut self) -> u16 {
        self.last_id = self.last_id % u16::MAX + 1;
        self.last_id
    }
}

/// Subscribing and receiving.
impl Client {
    /// Expects the QoS in `options` to be granted.
    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, options: u8) {
        assert_eq!(self.subscribe_with(&[(filter, options)], &[]), [options & 3], "the SUBACK for {filter:.60}");
    }

    /// Gives the SUBACK's codes.
    #[track_caller]
    pub fn subscribe_with(&mut self, filters: &[(&str, u8)], properties: &[Property]) -> Vec<u8> {
        let id = self.new_id();
        self.write(&encode::subscribe(self.version, id, filters, properties));
        match self.next_reply() {
            Packet::SubAck(got, codes) if got == id && codes.len() == filters.len() => codes,
            other => panic!("expected SUBACK {id}, got {other:?}"),
        }
    }

    /// Gives the UNSUBACK's codes, of which there are none before 5.0.
    #[track_caller]
    pub fn unsubscribe(&mut self, filters: &[&str]) -> Vec<u8> {
        let id = self.new_id();
        self.write(&encode::unsubscribe(self.version, id, filters));
        match self.next_reply() {
            Packet::UnsubAck(got, codes) if got == id && codes.len() == self.version.pick(0, filters.len()) => codes,
            other => panic!("expected UNSUBACK {id}, got {other:?}"),
        }
    }

    /// Receives the next message and expects it to be this one.
    #[track_caller]
    pub fn expect(&mut self, topic: &str, payload: impl AsRef<[u8]>, qos: u8) -> Publish {
        let got = self.receive();
        let alike = got.topic == topic && got.payload == payload.as_ref() && got.qos == qos;
        assert!(alike, "expected {:?}, got {got:?}", Publish::new(topic, payload, qos));
        got
    }

    /// Receives these messages in this order.
    #[track_caller]
    pub fn expect_all(&mut self, messages: impl IntoIterator<Item = Publish>) {
        for message in messages {
            self.expect(&message.topic, &message.payload, message.qos);
        }
    }

    /// Proves that nothing else is on its way to this client, which needs room for one more message in flight.
    #[track_caller]
    pub fn expect_no_more(&mut self) {
        assert_eq!(self.drain(), [], "unexpected messages");
        assert_eq!(self.set_aside, [], "unexpected packets");
    }

    /// Receives whatever comes before a sentinel that the client sends to itself at each QoS.
    #[track_caller]
    pub fn drain(&mut self) -> Vec<Publish> {
        static SENTINELS: AtomicU32 = AtomicU32::new(0);
        let topic = format!("$end/{}", SENTINELS.fetch_add(1, Ordering::Relaxed));
        self.subscribe(&topic, 2);
        let mut messages = Vec::new();
        for qos in [2, 1, 0] {
            self.publish(Publish::new(&topic, "", qos));
            loop {
                let message = self.receive();
                if message.topic == topic {
                    break;
                }
                messages.push(message);
            }
        }
        self.unsubscribe(&[&topic]);
        messages
    }

    /// For a client whose window is full: expects two round trips to bring no delivery with them.
    #[track_caller]
    pub fn expect_stalled(&mut self) {
        self.ping();
        self.ping();
        assert_eq!(self.set_aside, [], "unexpected packets");
    }

    /// The next message, acknowledged in full.
    #[track_caller]
    pub fn receive(&mut self) -> Publish {
        let publish = self.next_publish();
        self.acknowledge(&publish);
        publish
    }

    #[track_caller]
    pub fn acknowledge(&mut self, publish: &Publish) {
        match publish.qos {
            0 => {}
            1 => self.send_ack(PubAck, publish.id),
            _ => {
                self.send_ack(PubRec, publish.id);
                assert_eq!(self.expect_ack(PubRel, publish.id), 0, "the PUBREL's code");
                self.send_ack(PubComp, publish.id);
            }
        }
    }

    /// The next message, left unacknowledged.
    #[track_caller]
    pub fn next_publish(&mut self) -> Publish {
        match self.next_where(|packet| matches!(packet, Packet::Publish(_))) {
            Packet::Publish(publish) => publish,
            _ => unreachable!("only a PUBLISH was wanted"),
        }
    }
}

/// Packets and bytes.
impl Client {
    /// The next packet that is not a PUBLISH.
    #[track_caller]
    pub fn next_reply(&mut self) -> Packet {
        self.next_where(|packet| !matches!(packet, Packet::Publish(_)))
    }

    /// Expects these replies in this order. In a cluster that is busy, a SUBACK may come later and a PINGRESP earlier.
    #[track_caller]
    pub fn expect_replies(&mut self, mut expected: Vec<Packet>) {
        let mut got = Vec::from_iter(expected.iter().map(|_| self.next_reply()));
        let pings = |all: &[Packet]| Vec::from_iter((0..all.len()).filter(|&index| all[index] == Packet::PingResp));
        assert!(pings(&got).iter().zip(pings(&expected)).all(|(at, latest)| *at <= latest), "{got:?}");
        for replies in [&mut got, &mut expected].into_iter().filter(|_| is_spread()) {
            replies.sort_by_key(|reply| (matches!(reply, Packet::SubAck(..)), *reply != Packet::PingResp));
        }
        assert_eq!(got, expected);
    }

    #[track_caller]
    pub fn next_packet(&mut self) -> Packet {
        self.next_where(|_| true)
    }

    /// The next packet, or `None` if the server closes first.
    #[track_caller]
    pub fn packet_or_end(&mut self) -> Option<Packet> {
        if self.set_aside.is_empty() { self.read_packet() } else { self.set_aside.pop_front() }
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).and_then(|()| self.stream.flush()).expect("the server should be reading");
    }

    #[track_caller]
    fn next_where(&mut self, wanted: impl Fn(&Packet) -> bool) -> Packet {
        if let Some(position) = self.set_aside.iter().position(&wanted) {
            return self.set_aside.remove(position).unwrap();
        }
        while let Some(packet) = self.read_packet() {
            if wanted(&packet) {
                return packet;
            }
            self.set_aside.push_back(packet);
        }
        panic!("the server closed the connection; the last packet set aside is {:02x?}", self.set_aside.back());
    }

    #[track_caller]
    fn read_packet(&mut self) -> Option<Packet> {
        loop {
            let unread = &self.buffer[self.decoded..];
            if let Some(bytes) = decode::packet_size(unread).and_then(|size| unread.get(..size)) {
                let packet = decode::packet(bytes, self.version, self.limits.problem_information);
                assert!(bytes.len() <= self.limits.packet_size, "{packet:?} exceeds the Maximum Packet Size");
                self.decoded += bytes.len();
                self.check(&packet);
                return Some(packet);
            }
            self.buffer.drain(..self.decoded);
            self.decoded = 0;
            let mut chunk = [0; 32 * 1024];
            match self.stream.read(&mut chunk) {
                Ok(0) => break,
                Ok(count) => self.buffer.extend_from_slice(&chunk[..count]),
                Err(error) if error.kind() == ConnectionReset => break,
                Err(error) => {
                    panic!("nothing came ({error}); the last packet set aside is {:?}", self.set_aside.back())
                }
            }
        }
        assert!(self.buffer.is_empty(), "the connection closed inside a packet");
        None
    }

    /// The rules that span packets.
    #[track_caller]
    fn check(&mut self, packet: &Packet) {
        if matches!(packet, Packet::Auth(..)) {
            return;
        }
        assert_ne!(matches!(packet, Packet::ConnAck(_)), self.connack_seen, "one CONNACK comes first, not {packet:?}");
        self.connack_seen = true;
        let Packet::Publish(publish) = packet else { return };
        assert!(publish.qos == 0 || self.in_flight.insert(publish.id), "{publish:?} reuses an id in flight");
        assert!(self.in_flight.len() <= self.limits.receive_maximum, "{publish:?} exceeds the Receive Maximum");
        let mut named = !publish.topic.is_empty();
        for property in &publish.properties {
            if let TopicAlias(alias) = *property {
                assert!(alias <= self.limits.topic_aliases, "{publish:?} exceeds the Topic Alias Maximum");
                named |= !self.aliases.insert(alias);
            }
        }
        assert!(named, "{publish:?} has neither a topic nor a known alias");
    }
}

struct Limits {
    packet_size: usize,
    receive_maximum: usize,
    topic_aliases: u16,
    problem_information: bool,
}

impl Limits {
    fn of(properties: &[Property]) -> Self {
        let mut limits =
            Self { packet_size: usize::MAX, receive_maximum: 65_535, topic_aliases: 0, problem_information: true };
        for property in properties {
            match *property {
                MaximumPacketSize(size) => limits.packet_size = size as usize,
                ReceiveMaximum(count) => limits.receive_maximum = count.into(),
                TopicAliasMaximum(count) => limits.topic_aliases = count,
                RequestProblemInformation(wanted) => limits.problem_information = wanted == 1,
                _ => {}
            }
        }
        limits
    }
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

/// Messages written before their acknowledgements are read. Below the broker's default Receive Maximum.
const BATCH: usize = 1000;
