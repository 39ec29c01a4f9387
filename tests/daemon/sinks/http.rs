//! Webhooks and batches of JSON lines, against a server whose every answer the test gives.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Instant;

use serde_json::json;

use super::*;

pub struct Web {
    pub url: String,
    requests: Receiver<Request>,
}

pub struct Request {
    head: String,
    pub lines: Vec<Value>,
    socket: TcpStream,
}

impl Web {
    pub fn start() -> Self {
        let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
        let url = format!("http://{}/hook?key=secret", listener.local_addr().unwrap());
        thread::spawn(move || {
            listener.incoming().flatten().filter_map(Request::read).try_for_each(|it| sender.send(it))
        });
        Self { url, requests }
    }

    #[track_caller]
    pub fn next(&self) -> Request {
        self.requests.recv_timeout(PATIENCE).unwrap()
    }
}

impl Request {
    fn read(socket: TcpStream) -> Option<Self> {
        let (mut reader, mut body) = (BufReader::new(socket), String::new());
        let head = Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "))?.parse().ok()?;
        reader.by_ref().take(length).read_to_string(&mut body).ok()?;
        let lines = body.lines().map(serde_json::from_str).collect::<Result<_, _>>().ok()?;
        Some(Self { head: head.join("\n"), lines, socket: reader.into_inner() })
    }

    /// `status` may go on with headers. Gives the request's lines.
    pub fn answer(mut self, status: &str) -> Vec<Value> {
        write!(self.socket, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 3\r\n\r\nwhy").ok();
        self.lines
    }
}

#[test]
fn a_webhook_gets_each_message_in_order_with_its_headers() {
    let (web, mut broker) = (Web::start(), Broker::prepare(""));
    broker.write("headers", "\u{feff}# For the hook\r\nX-Key:  s3cret \r\n\r\n");
    let more = "headers = { X-Site = 'north' }\nheaders_file = 'headers'";
    broker.configure(&sink(&web.url.replace("//", "//me:p%40ss@"), more));
    broker.run();
    let payloads: [&[u8]; 3] = [b"{\"watts\":\r\n 12345678901234567890123}", b"on", b"\xff"];
    broker.client(V5, "device").publish_all(payloads.map(|payload| Publish::new("meters/7", payload, 1)));

    let first = web.next();
    let key = format!("idempotency-key: {}", first.lines[0]["id"].as_str().unwrap());
    let headers = ["x-site: north", "x-key: s3cret\n", "authorization: Basic bWU6cEBzcw==", "application/json", &key];
    assert_holds(&format!("{}\n", first.head), &[&["POST /hook?key=secret "], &headers[..]].concat());
    let lines = [first.answer("200 OK"), web.next().answer("201 Created"), web.next().answer("202 Accepted")].concat();
    assert_eq!(
        [&lines[0]["topic"], &lines[0]["client"], &lines[1]["payload"], &lines[2]["payload_base64"]],
        ["meters/7", "device", "on", "/w=="]
    );
    assert!(lines[0]["payload"]["watts"].is_number() && lines[2]["offset"] == 2);
    assert!(!caught_up(&broker).to_string().contains("secret"));
}

#[test]
fn a_server_that_is_down_or_misconfigured_gets_the_same_message_again_and_only_a_refusal_gives_it_up() {
    let (web, elsewhere) = (Web::start(), Web::start());
    let mut broker = Broker::with(&sink(&web.url, ""));
    broker.client(V5, "device").publish_all(readings(0..3));
    let first = web.next().answer("503 Busy");
    troubled(&broker, "retrying", "503 Service Unavailable, with: why");
    let (request, start) = (web.next(), Instant::now());
    assert_eq!(request.answer("429 Slow\r\nRetry-After: 2"), first);
    assert_eq!(web.next().answer(&format!("307 Moved\r\nLocation: {}", elsewhere.url)), first);
    assert_elapsed(start, 2.0);
    troubled(&broker, "stopped", "follows no redirect");
    assert_eq!(web.next().answer("401 Unauthorized"), first);
    troubled(&broker, "stopped", "401");
    assert!(!broker.command(&["status"]).contains("why"), "a viewer may ask for the status");
    broker.crash();
    assert_eq!(web.next().answer("200 OK"), first);
    assert_eq!(web.next().answer("422 No")[0]["offset"], 1);
    assert_eq!(web.next().answer("200 OK")[0]["offset"], 2);
    assert_eq!(caught_up(&broker)["rejected"], 1);
    assert_eq!(letter_details(&broker), ["@1: the server answered 422 Unprocessable Entity, with: why"]);
    assert!(elsewhere.requests.try_recv().is_err());

    broker.stop(Signal::TERM);
    broker.run();
    broker.client(V5, "device").publish_all(readings(3..4));
    assert_eq!(web.next().lines[0]["offset"], 3, "an orderly restart repeats nothing");
}

#[test]
fn a_refused_message_that_cannot_be_kept_stops_the_sink() {
    let web = Web::start();
    let config =
        |size: &str| sink(&web.url, "").replace("[dead_letters]", &format!("[dead_letters]\nmax_size = '{size}'"));
    let mut broker = Broker::with(&config("16KiB"));
    broker.client(V5, "device").publish(reading(&"x".repeat(10_000)));
    web.next().answer("400 No");
    assert_eq!(troubled(&broker, "stopped", "the dead letters have no room for @0")["rejected"], 0);
    broker.configure(&config("1MiB"));
    broker.reload();
    web.next().answer("400 No");
    assert_eq!((&caught_up(&broker)["rejected"], letter_details(&broker).len()), (&json!(1), 1));
}

#[test]
fn a_batch_that_is_refused_is_halved_until_the_one_message_is_found() {
    let (web, mut broker) = (Web::start(), Broker::with("[[stream]]\nname = 'meters'\nfilter = 'meters/#'"));
    broker.client(V5, "device").publish_all(readings(0..100));
    broker.configure(&sink(
        &web.url,
        "format = 'ndjson'\nbatch_size = 64\ncolumns = { w = 'payload.watts', x = 'payload.x' }",
    ));
    broker.reload();
    let (mut taken, mut largest) = (Vec::new(), 0);
    while taken.len() < 99 {
        let request = web.next();
        largest = largest.max(request.lines.len());
        match request.lines.iter().any(|line| line["w"] == 42) {
            true => drop(request.answer("400 Bad Request")),
            false => taken.extend(request.answer("204 No Content")),
        }
    }
    assert_eq!(
        Vec::from_iter(taken.iter().map(|line| line["w"].as_u64().unwrap())),
        Vec::from_iter((0..42).chain(43..100))
    );
    assert_eq!((largest, &taken[0]), (64, &json!({ "id": taken[0]["id"], "w": 0, "x": null })));
    assert_eq!(caught_up(&broker)["rejected"], 1);
}
