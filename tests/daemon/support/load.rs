//! Numbered load: publishers and subscribers with persistent sessions, who carry on over any number of connections.
//!
//! Each publisher numbers its messages and sends again only what was not acknowledged. So a gap in what a subscriber
//! got is an acknowledged message that was lost.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use super::*;

pub struct Load {
    pub publishers: [Publisher; 4],
    pub subscribers: [Subscriber; 5],
}

impl Load {
    pub fn new(broker: &Broker) -> Self {
        let publishers = [(V311, 1), (V5, 1), (V311, 2), (V5, 2)].map(Publisher::new);
        Self {
            publishers,
            subscribers: SUBSCRIBERS.map(|(version, id, filter)| Subscriber::new(broker, version, id, filter)),
        }
    }
}

pub struct Publisher {
    pub connect: Connect,
    qos: u8,
    next: usize,
    /// The unfinished exchanges, each with whether its PUBREC has come.
    open: VecDeque<(Publish, bool)>,
}

impl Publisher {
    fn new((version, qos): (Version, u8)) -> Self {
        let connect = Connect::never_expiring(version, &format!("{version:?}/{qos}"));
        Self { connect, qos, next: 0, open: VecDeque::new() }
    }

    pub fn run(&mut self, mut client: Client, tally: &Tally) {
        for (publish, received) in &self.open {
            if *received { client.send_ack(PubRel, publish.id) } else { client.send(&publish.clone().dup()) }
        }
        loop {
            if self.open.is_empty() && !tally.wait_until(|counts| self.next < counts.end_of(&self.connect.id)) {
                return;
            }
            let end = tally.counts.lock().unwrap().end_of(&self.connect.id);
            while self.open.len() < WINDOW
                && self.next < end
                && tally.total.load(Relaxed).checked_sub(1).is_none_or(|last| self.next <= last)
            {
                // Identifiers are used again as soon as they are free.
                let id = (self.next % WINDOW) as u16 + 1;
                let publish = Publish::new(&self.connect.id, format!("{:064}", self.next), self.qos).id(id);
                client.send(&publish);
                self.open.push_back((publish, false));
                self.next += 1;
                tally.highest.fetch_max(self.next, Relaxed);
            }
            match client.packet_or_end() {
                Some(Packet::Ack(PubRec, id, 0)) => {
                    self.open.iter_mut().find(|(publish, _)| publish.id == id).unwrap().1 = true;
                    client.send_ack(PubRel, id);
                }
                Some(Packet::Ack(PubAck, id, 0) | Packet::Ack(PubComp, id, 0 | 0x92)) => {
                    assert_eq!(self.open.pop_front().unwrap().0.id, id);
                    tally.update(|counts| counts.acknowledged += 1);
                }
                other => return assert!(matches!(other, None | Some(Packet::Disconnect(..))), "{other:?}"),
            }
        }
    }
}

pub struct Subscriber {
    pub connect: Connect,
    /// The members of the Shared Subscription count as one.
    reader: String,
    /// The QoS 2 identifiers that await PUBREL.
    held: HashSet<u16>,
}

impl Subscriber {
    fn new(broker: &Broker, version: Version, id: &str, filter: &str) -> Self {
        let connect = Connect::never_expiring(version, id).with(ReceiveMaximum(50));
        let mut client = broker.connect(&connect);
        client.subscribe(filter, 2);
        client.disconnect();
        Self { connect, reader: if filter.starts_with("$share") { "group" } else { id }.into(), held: HashSet::new() }
    }

    pub fn run(&mut self, mut client: Client, tally: &Tally) {
        assert!(client.connack.session_present);
        loop {
            match client.packet_or_end() {
                Some(Packet::Publish(publish)) => {
                    if publish.qos == 1 || self.held.insert(publish.id) {
                        let (key, number) = ((self.reader.clone(), publish.topic.clone()), publish.text().parse());
                        tally.update(|counts| counts.streams.entry(key).or_default().note(number.unwrap()));
                    }
                    client.send_ack(if publish.qos == 1 { PubAck } else { PubRec }, publish.id);
                }
                Some(Packet::Ack(PubRel, id, 0)) => {
                    self.held.remove(&id);
                    client.send_ack(PubComp, id);
                }
                other => return assert!(matches!(other, None | Some(Packet::Disconnect(..))), "{other:?}"),
            }
        }
    }
}

#[derive(Default)]
pub struct Tally {
    /// How many messages each publisher sends in all; 0 until that is decided.
    pub total: AtomicUsize,
    /// The most that any has sent.
    pub highest: AtomicUsize,
    counts: Mutex<Counts>,
    changed: Condvar,
}

#[derive(Default)]
pub struct Counts {
    pub acknowledged: usize,
    /// How many messages each publisher may be ahead of its slowest reader.
    max_lead: Option<usize>,
    /// By reader and topic.
    streams: BTreeMap<(String, String), Stream>,
}

#[derive(Default)]
struct Stream {
    seen: HashSet<usize>,
    /// The same numbers, in the order in which they first came.
    firsts: Vec<usize>,
    repeats: usize,
}

impl Counts {
    pub fn delivered(&self) -> usize {
        self.streams.values().map(|stream| stream.seen.len()).sum()
    }

    /// The number of the first message that may not be published to the topic yet.
    fn end_of(&self, topic: &str) -> usize {
        let seen = |reader: &str| self.streams.get(&(reader.into(), topic.into())).map_or(0, |it| it.seen.len());
        self.max_lead.map_or(usize::MAX, |lead| READERS.map(seen).into_iter().min().unwrap() + lead)
    }
}

impl Stream {
    fn note(&mut self, number: usize) {
        if self.seen.insert(number) { self.firsts.push(number) } else { self.repeats += 1 }
    }
}

impl Tally {
    fn update(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut self.counts.lock().unwrap());
        self.changed.notify_all();
    }

    pub fn limit_lead(&self, max_lead: Option<usize>) {
        self.update(|counts| counts.max_lead = max_lead);
    }

    pub fn acknowledged(&self) -> usize {
        self.counts.lock().unwrap().acknowledged
    }

    /// If they never come, [`Self::check`] says which is missing.
    pub fn wait_for_all(&self) {
        let all = 16 * self.total.load(Relaxed);
        self.wait_until(|counts| counts.delivered() == all);
    }

    /// Nothing is lost, the order holds, and no QoS 2 message has come twice.
    pub fn check(&self) {
        let (streams, total) = (std::mem::take(&mut self.counts.lock().unwrap().streams), self.total.load(Relaxed));
        assert_eq!(streams.len(), 16, "four readers of four topics");
        for ((reader, topic), Stream { mut firsts, repeats, .. }) in streams {
            if reader == "group" {
                firsts.sort_unstable();
            }
            let fault = (0..total).find(|&number| firsts.get(number) != Some(&number));
            assert_eq!(fault, None, "{reader} got this message of {topic} out of order or never");
            assert!(topic.ends_with('1') || repeats == 0, "{reader} got a message of {topic} twice");
        }
    }

    /// Returns whether it came true.
    pub fn wait_until(&self, is_so: impl Fn(&Counts) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(self.counts.lock().unwrap(), PATIENCE, |counts| !is_so(counts));
        !waited.unwrap().1.timed_out()
    }
}

/// `None` if the client is not accepted.
pub fn connect(socket: TcpStream, connect: &Connect) -> Option<Client> {
    let stream = Severable { socket: BufReader::new(socket.try_clone().ok()?), packet: VecDeque::new() };
    let mut client = Client::over(stream, socket, connect.version);
    client.introduce(connect);
    let Packet::ConnAck(connack) = client.packet_or_end()? else { panic!("the first packet is CONNACK") };
    client.connack = connack;
    (client.connack.code == 0).then_some(client)
}

/// A connection whose other end may vanish at any byte. It yields whole packets and then ends.
struct Severable {
    socket: BufReader<TcpStream>,
    packet: VecDeque<u8>,
}

impl Read for Severable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut packet = [0; 2 + 127];
        if self.packet.is_empty() && self.socket.read_exact(&mut packet[..2]).is_ok() {
            // Every packet here is short enough for a Remaining Length of one byte.
            let end = 2 + usize::from(packet[1]);
            if self.socket.read_exact(&mut packet[2..end]).is_ok() {
                self.packet.extend(&packet[..end]);
            }
        }
        self.packet.read(buffer)
    }
}

impl Write for Severable {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.socket.get_mut().write(bytes).unwrap_or(bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

const SUBSCRIBERS: [(Version, &str, &str); 5] =
    [(V311, "a", "+/+"), (V5, "b", "+/+"), (V5, "c", "+/+"), (V311, "d", "$share/g/+/+"), (V5, "e", "$share/g/+/+")];

const READERS: [&str; 4] = ["a", "b", "c", "group"];

const WINDOW: usize = 32;
const PATIENCE: Duration = Duration::from_secs(60);
