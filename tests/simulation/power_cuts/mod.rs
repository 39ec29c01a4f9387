//! The whole broker on a fake disk, under a seeded schedule, with the power cut at every operation of the disk in turn.
//!
//! The model is what the clients know: publishers send again only what was not acknowledged, so in the end every
//! subscriber must have every message, in order, and each QoS 2 message once.

mod device;

use std::collections::BTreeSet;
use std::time::Duration;

use darter::internals::{FakeDisk, Node, StoreError, verify};
use fastrand::Rng;

use self::device::{Device, Stream};
use crate::{EPOCH, config};

#[test]
fn a_power_cut_at_any_write_or_sync_loses_nothing_and_repeats_no_qos_2_message() {
    crash_everywhere(1, FakeDisk::after_power_cut);
}

#[test]
fn neither_does_a_kill_that_a_power_cut_follows() {
    crash_everywhere(2, |disk, _| disk.after_kill());
}

/// Each run that crashes has the power cut once more soon after, often while the broker is still recovering.
fn crash_everywhere(seed: u64, aftermath: fn(&FakeDisk, &mut Rng) -> FakeDisk) {
    for operation in 1.. {
        let (mut world, mut luck) = (World::new(seed), Rng::with_seed(operation));
        let _case = Case(seed, operation);
        world.disk.crash_at(operation);
        if world.run().is_ok() {
            let has_file = |ending| world.files.iter().any(|name| name.ends_with(ending));
            let is_merged =
                |name: &String| name.strip_suffix(".segment").is_some_and(|range| !has_log(&world.files, range));
            assert!(has_file("checkpoint") && world.files.iter().any(is_merged), "the run is too short to compact");
            assert!(has_file(".blocks") && has_file(".start"), "the run is too short for a stream to lose its start");
            return;
        }
        world.disk = aftermath(&world.disk, &mut luck);
        world.disk.crash_at(world.disk.operations() + luck.u64(1..30));
        world.rng = luck.fork();
        if world.run().is_err() {
            world.disk = world.disk.after_power_cut(&mut luck);
            world.run().unwrap();
        }
    }
}

fn has_log(files: &BTreeSet<String>, range: &str) -> bool {
    files.contains(&format!("{range}.log"))
}

struct World {
    disk: FakeDisk,
    devices: Vec<Device>,
    rng: Rng,
    wall: u64,
    /// Every name that the disk has had.
    files: BTreeSet<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let stream = |qos, retain, count| Stream { qos, retain, count };
        let devices = vec![
            Device::publisher("exact", stream(2, false, 12)),
            Device::publisher("plenty", stream(1, false, 12)),
            Device::publisher("jobs", stream(2, false, 6)),
            Device::publisher("state", stream(1, true, 6)),
            Device::subscriber("eager", "#"),
            Device::subscriber("worker-1", "$share/g/jobs/#"),
            Device::subscriber("worker-2", "$share/g/jobs/#"),
            Device::subscriber("sleeper", "exact/#"),
            Device::subscriber("latecomer", "state/#"),
            Device::subscriber("follower", "$replay/all/earliest/#"),
            Device::subscriber("napper", "$replay/all/@0/exact/#"),
        ];
        Self { disk: FakeDisk::default(), devices, rng: Rng::with_seed(seed), wall: EPOCH, files: BTreeSet::new() }
    }

    /// Starts a broker and runs until all is delivered, or the disk fails.
    fn run(&mut self) -> Result<(), StoreError> {
        let outcome = self.serve();
        assert!(outcome.is_ok() || self.disk.has_crashed(), "{outcome:?}");
        // What was on the wire may still arrive.
        for device in self.devices.iter_mut().filter(|device| device.online) {
            device.read(self.rng.usize(..=device.socket.from_broker.len()));
            device.online = false;
        }
        outcome
    }

    fn serve(&mut self) -> Result<(), StoreError> {
        let mut node = Node::start(&self.disk, &config(TABLES), self.wall)?;
        assert_eq!(node.stream("causes", 0), node.stream("outputs", 0), "a rule's output and its cause were parted");
        let mut quiet = 0;
        for _ in 0..MAX_STEPS {
            self.step(&mut node, quiet > 0)?;
            quiet = if self.devices.iter().all(Device::is_done) && self.is_complete() { quiet + 1 } else { 0 };
            if quiet == QUIET_STEPS {
                break;
            }
        }
        self.check();
        assert_eq!(quiet, QUIET_STEPS, "an exchange never ended");
        verify(&self.disk).map(drop)
    }

    /// The disk is slower than the network, so that much is said between two commits.
    fn step(&mut self, node: &mut Node, is_ending: bool) -> Result<(), StoreError> {
        match self.rng.u8(..100) {
            0..2 => _ = node.write()?,
            2..6 => {
                node.fetch()?;
                node.read_stream()?;
                node.maintain()?;
                self.files.extend(self.disk.names());
            }
            6..14 => _ = node.dispatch(),
            14..20 => _ = node.manage(),
            20 => {
                node.advance_time(Duration::from_millis(500));
                self.wall += 500;
            }
            _ => self.act(node, is_ending),
        }
        Ok(())
    }

    fn act(&mut self, node: &mut Node, is_ending: bool) {
        let is_published = self.devices.iter().all(|device| device.stream.is_none() || device.is_done());
        let may_publish = self.devices.iter().all(|device| device.is_ready() || device.name == "latecomer");
        let socket = self.rng.usize(..self.devices.len());
        let device = &mut self.devices[socket];
        let stays_away = !is_published
            && (device.name == "latecomer" || matches!(device.name, "sleeper" | "napper") && device.is_ready());
        if !device.online {
            if !stays_away {
                device.connect();
                node.accept(socket);
            }
        } else if stays_away || (!is_ending && self.rng.u16(..300) == 0) {
            device.online = false;
            node.hang_up(socket);
        } else {
            device.read(device.socket.from_broker.len());
            if may_publish {
                device.publish();
            }
            node.serve(socket, &mut device.socket).unwrap();
        }
    }

    /// The subscribers who together must get all of a publisher's messages.
    const AUDIENCES: [(&[&str], &str); 11] = [
        (&["eager"], "exact"),
        (&["eager"], "plenty"),
        (&["eager"], "jobs"),
        (&["eager"], "state"),
        (&["worker-1", "worker-2"], "jobs"),
        (&["sleeper"], "exact"),
        (&["latecomer"], "state"),
        (&["follower"], "exact"),
        (&["follower"], "plenty"),
        (&["follower"], "jobs"),
        (&["napper"], "exact"),
    ];

    fn is_complete(&self) -> bool {
        Self::AUDIENCES.iter().all(|&(audience, publisher)| {
            let received = BTreeSet::from_iter(audience.iter().flat_map(|name| self.received(name, publisher)));
            received.len() == self.device(publisher).stream.unwrap().count as usize
        })
    }

    fn check(&self) {
        for (audience, publisher) in Self::AUDIENCES {
            let (Stream { qos, count, .. }, mut all) = (self.device(publisher).stream.unwrap(), Vec::new());
            for name in audience {
                let mut seen = BTreeSet::new();
                let received =
                    Vec::from_iter(self.received(name, publisher).filter(|&number| seen.insert(number) || qos == 2));
                assert!(received.is_sorted(), "{name} got {received:?} from {publisher}");
                all.extend(received);
            }
            all.sort();
            assert_eq!(all, Vec::from_iter(0..count), "what {audience:?} got from {publisher}");
        }
    }

    fn received(&self, name: &str, publisher: &str) -> impl Iterator<Item = u32> {
        self.device(name).received.iter().filter(move |(from, _)| from == publisher).map(|&(_, number)| number)
    }

    fn device(&self, name: &str) -> &Device {
        self.devices.iter().find(|device| device.name == name).unwrap()
    }
}

/// Names the seed and the operation of a run that fails.
struct Case(u64, u64);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}, crash at operation {}", self.0, self.1);
        }
    }
}

/// The window is small, so that queues form. The second stream loses its files again.
const TABLES: &str = "[limits]\nsend_maximum = 3\n[[stream]]\nname = 'all'\nfilter = '#'\n\
                      [[stream]]\nname = 'brief'\nfilter = 'jobs/#'\nkeep = '2s'\n\
                      [[rule]]\nname = 'copy'\nfilter = 'state/#'\ntopic = '$copy/{topic}'\nretain = true\n\
                      [[stream]]\nname = 'causes'\nfilter = 'state/#'\n\
                      [[stream]]\nname = 'outputs'\nfilter = '$copy/#'";
const MAX_STEPS: usize = 100_000;

/// Time for a duplicate to show, and for the store to reclaim its space.
const QUIET_STEPS: usize = 600;
