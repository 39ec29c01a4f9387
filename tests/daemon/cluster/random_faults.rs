//! Random sequences of faults under numbered load, with an ACL and tokens in force, on nodes whose clocks disagree.
//!
//! `SEEDS=FIRST..END` runs other sequences than the usual one.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::traffic::{Traffic, under_load};
use super::*;
use crate::access::tokens;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    /// It is started again before the others have given it up.
    Crash,
    Freeze,
    Drain,
    Join,
    KillServer,
    Cut,
    CutToServers,
    CutFromServers,
    Delay,
}

struct Run {
    engine: Engine,
    rng: Rng,
    /// Those of each node, one to each server.
    links: Vec<[Link; 3]>,
    /// The Wills that must come, and those that may.
    due: BTreeSet<String>,
    possible: BTreeSet<String>,
}

#[test]
fn nothing_is_lost_repeated_or_leaked() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..1".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS has the form FIRST..END");
    (first.parse().unwrap()..end.parse().unwrap()).for_each(run);
}

fn run(seed: u64) {
    use Fault::*;
    let (links, due, possible) = Default::default();
    let mut run = Run { engine: Engine::start(), rng: Rng::with_seed(seed), links, due, possible };
    let mut nodes = Vec::from_iter((0..3).map(|_| run.add_node()));
    let mourner = Connect::never_expiring(V5, "mourner");
    nodes[0].connect(&mourner).subscribe("wills", 2);
    let claims = json!({ "sub": "auditor", "subscribe": ["V5/2"] });
    let auditor = tokens::connect("auditor", tokens::SECRET, claims).clean_start(false).with(SessionExpiry(u32::MAX));
    let mut client = nodes[1].connect(&auditor);
    client.subscribe("+/+", 1);
    client.disconnect();

    let mut faults = [Kill, Crash, Freeze, Drain, Join, KillServer, Cut, CutToServers, CutFromServers, Delay];
    run.rng.shuffle(&mut faults);
    let total = under_load(&mut nodes, |nodes, traffic| {
        for (number, fault) in faults.into_iter().enumerate() {
            let index = run.rng.usize(..nodes.len());
            println!("seed {seed}: {fault:?} at n{index}");
            run.inflict((fault, format!("{number}-{fault:?}")), (nodes, index), traffic);
            nodes[0].json_when(&["status"], |status| is_whole(status, nodes.len()));
            traffic.spread_over(&*nodes);
        }
    });

    // Its session has been through the same, and may read only one of the four topics.
    let (mut client, mut next) = (nodes[2].resume(&auditor), 0);
    while next < total {
        client.expect("V5/2", format!("{next:064}"), 1);
        next += 1;
    }
    assert_eq!(nodes[0].client(V5, "intruder").try_publish(Publish::new("not/for/anyone", "", 1)), 0x87);
    let mut mourner = nodes[1].resume(&mourner);
    nodes[1].client(V5, "last").publish(Publish::new("wills", "end", 2));
    for will in std::iter::repeat_with(|| mourner.receive().text().to_owned()).take_while(|will| will != "end") {
        assert!(run.due.remove(&will) || run.possible.remove(&will), "the Will {will} was not due, or came twice");
    }
    assert_eq!(run.due, BTreeSet::new(), "these Wills never came");
}

fn is_whole(status: &serde_json::Value, count: usize) -> bool {
    status["cluster"]["nodes"].as_array().unwrap().iter().filter(|node| node["answers"] == true).count() == count
}

impl Run {
    fn add_node(&mut self) -> Broker {
        let (links, index) = ([(); 3].map(|()| Link::new()), self.links.len());
        let nats = links.each_ref().map(|link| format!("nats://{}", link.address));
        self.links.push(links);
        self.mend(index);
        let mut node = Broker::prepare(&format!(
            "[[listener]]\nbind = '127.0.0.1:{}'\n[cluster]\nnats = {nats:?}\nnode = 'n{index}'\n{IMPATIENT}\
             [auth]\nacl_file = 'acl'\n[auth.jwt]\nsecret_file = 'key'\nissuer = 'us'\naudience = 'darter'",
            free_port()
        ));
        node.write("acl", "topic readwrite +/+\ntopic readwrite wills\n");
        node.write("key", tokens::SECRET);
        self.start(&mut node);
        node
    }

    /// Its clock is up to an hour off, and differently each time.
    fn start(&mut self, node: &mut Broker) {
        let library = format!("LD_PRELOAD=/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        node.spawn(&[
            "env",
            &library,
            &format!("FAKETIME={:+}", self.rng.i32(-3600..3600)),
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
        ]);
        node.wait_until_ready();
    }

    fn mend(&self, index: usize) {
        for (link, &server) in self.links[index].iter().zip(&self.engine.addresses) {
            link.delay(Duration::ZERO);
            link.lead_to(server);
        }
    }

    /// A client of the node has a Will with this `name`.
    fn inflict(
        &mut self,
        (fault, name): (Fault, String),
        (nodes, index): (&mut Vec<Broker>, usize),
        traffic: &Traffic<'_>,
    ) {
        let witness = nodes[index].connect(&Connect::new(V5, &name).will(Publish::new("wills", &name, 2)));
        let (other, count) = ((index + 1) % nodes.len(), nodes.len());
        let until_given_up = |nodes: &[Broker]| {
            traffic.spread_over(nodes.iter().enumerate().filter(|(place, _)| *place != index).map(|(_, node)| node));
            nodes[other].json_when(&["status"], |status| sessions_by_node(status).len() < count);
        };
        match fault {
            Fault::Kill | Fault::Crash => {
                nodes[index].stop(Signal::KILL);
                (fault == Fault::Kill).then(|| until_given_up(nodes));
                self.start(&mut nodes[index]);
            }
            Fault::Freeze => {
                nodes[index].signal(Signal::STOP);
                until_given_up(nodes);
                nodes[index].signal(Signal::CONT);
                nodes[index].wait_until_ready();
            }
            Fault::Cut | Fault::CutToServers | Fault::CutFromServers => {
                let cut = if fault == Fault::Cut {
                    Link::freeze
                } else if fault == Fault::CutToServers {
                    Link::deafen
                } else {
                    Link::mute
                };
                self.links[index].iter().for_each(|link| (link.refuse(), cut(link)).1);
                until_given_up(nodes);
                self.mend(index);
                nodes[index].wait_until_ready();
            }
            Fault::Drain => {
                assert_eq!(nodes[index].json(&["drain"])["sessions"], 0);
                assert!(nodes[index].stop(Signal::TERM).success());
                traffic.goes_on();
                return self.start(&mut nodes[index]);
            }
            Fault::Join => nodes.push(self.add_node()),
            Fault::KillServer => {
                let server = self.rng.usize(..3);
                self.engine.signal(server, Signal::KILL);
                traffic.spread_over(&*nodes);
                self.engine.run(server);
            }
            Fault::Delay => {
                self.links[index].iter().for_each(|link| link.delay(Duration::from_millis(self.rng.u64(5..60))));
                traffic.spread_over(&*nodes);
                self.mend(index);
            }
        }
        match fault {
            Fault::Join | Fault::Delay => witness.disconnect(),
            // A node that is slow to find another server can be given up.
            Fault::KillServer => _ = self.possible.insert(name),
            _ => _ = self.due.insert(name),
        }
    }
}
