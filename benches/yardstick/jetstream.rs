//! Just enough of the NATS protocol to fill a JetStream stream and to read it, by its own and fastest means.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::broker::Broker;

pub struct NatsClient {
    socket: BufReader<TcpStream>,
    inbox: String,
    outgoing: Vec<u8>,
    line: Vec<u8>,
    payload: Vec<u8>,
}

impl NatsClient {
    pub fn connect(broker: &Broker, name: &str) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", broker.ports[0])).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(Duration::from_mins(2))).unwrap();
        let outgoing = format!("CONNECT {{\"verbose\":false}}\r\nSUB inbox.{name} 1\r\n").into();
        let socket = BufReader::with_capacity(256 * 1024, socket);
        Self { socket, inbox: format!("inbox.{name}"), outgoing, line: Vec::new(), payload: Vec::new() }
    }

    pub fn create_stream(&mut self) {
        self.request("$JS.API.STREAM.CREATE.all", r#"{"name":"all","subjects":["site.>"],"storage":"file"}"#);
    }

    /// Queues a message whose acknowledgement comes to the inbox.
    pub fn publish(&mut self, subject: &str, payload: &[u8]) {
        write!(self.outgoing, "PUB {subject} {} {}\r\n", self.inbox, payload.len()).unwrap();
        self.outgoing.extend(payload.iter().chain(b"\r\n"));
    }

    pub fn flush(&mut self) {
        self.socket.get_mut().write_all(&self.outgoing).unwrap();
        self.outgoing.clear();
    }

    pub fn await_acknowledgements(&mut self, count: usize) {
        (0..count).for_each(|_| assert!(self.next().starts_with(b"{\"stream\""), "a message was refused"));
    }

    /// Reads the first `count` messages, unacknowledged, with two requests for a batch out at a time.
    pub fn replay(&mut self, count: usize, mut each: impl FnMut(&[u8])) {
        const BATCH: usize = 10_000;
        let consumer = r#"{"stream_name":"all","config":{"name":"r","ack_policy":"none","mem_storage":true,"inactive_threshold":60000000000}}"#;
        self.request("$JS.API.CONSUMER.CREATE.all.r", consumer);
        for number in 0..count {
            for _ in 0..usize::from(number == 0) + usize::from(number.is_multiple_of(BATCH)) {
                self.publish("$JS.API.CONSUMER.MSG.NEXT.all.r", BATCH.to_string().as_bytes());
                self.flush();
            }
            each(self.next());
        }
    }

    fn request(&mut self, subject: &str, body: &str) {
        self.publish(subject, body.as_bytes());
        self.flush();
        let answer = String::from_utf8_lossy(self.next());
        assert!(!answer.contains("\"error\""), "{answer}");
    }

    /// The payload of the next message.
    fn next(&mut self) -> &[u8] {
        loop {
            self.line.clear();
            assert!(self.socket.read_until(b'\n', &mut self.line).unwrap() > 0, "the server closed the connection");
            if self.line.starts_with(b"MSG") {
                let length: usize =
                    str::from_utf8(&self.line).unwrap().trim_end().rsplit(' ').next().unwrap().parse().unwrap();
                self.payload.resize(length + 2, 0);
                self.socket.read_exact(&mut self.payload).unwrap();
                return &self.payload[..length];
            } else if self.line.starts_with(b"PING") {
                self.socket.get_mut().write_all(b"PONG\r\n").unwrap();
            }
        }
    }
}
