//! Random histories of a stream: publishers, readers at their own pace, limits, reloads, crashes and power cuts.
//!
//! `SEEDS=FIRST..END` runs other histories than the usual ones.

mod client;
mod model;

use std::time::Duration;

use darter::internals::{FakeDisk, Node, StoreError, verify};
use fastrand::Rng;

use self::client::Client;
use self::model::Model;
use crate::{EPOCH, config};

#[test]
fn every_history_of_a_stream_agrees_with_the_model() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..60".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS has the form FIRST..END");
    let (mut deliveries, mut gaps) = (0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let model = World::live(seed);
        (deliveries, gaps) = (deliveries + model.deliveries, gaps + model.gaps);
    }
    println!("{deliveries} deliveries and {gaps} gaps");
    assert!(seeds != "0..60" || (deliveries > 10_000 && gaps > 20), "the histories are too empty to prove anything");
}

struct World {
    rng: Rng,
    disk: FakeDisk,
    node: Node,
    /// Two publishers, and then the readers.
    clients: Vec<Client>,
    model: Model,
    send_maximum: u16,
    memory: &'static str,
}

impl World {
    fn live(seed: u64) -> Model {
        let mut rng = Rng::with_seed(seed);
        let (disk, model) = (FakeDisk::default(), Model::new(EPOCH, choose_limits(&mut rng)));
        let (send_maximum, memory) = (rng.choice([1, 3, 4096]).unwrap(), rng.choice(["4KiB", "512MiB"]).unwrap());
        let node = Node::start(&disk, &config(&tables(&model, send_maximum, memory)), EPOCH).unwrap();
        let mut world =
            Self { rng, disk, node, clients: (0..6).map(Client::new).collect(), model, send_maximum, memory };
        for _ in 0..150 {
            world.act();
            for _ in 0..world.rng.choice([0, 5, 30, 200]).unwrap() {
                world.step().unwrap();
            }
        }
        world.settle();

        // All goes by itself, and gives its space back.
        (0..3).for_each(|_| world.pass(24 * 3_600_000));
        assert!(world.node.stream("s", 0).0.is_empty());
        assert!(world.disk.used() < 4096, "the store has not shrunk: {:?}", world.disk.names());
        verify(&world.disk).unwrap();
        world.model
    }

    fn act(&mut self) {
        let index = self.rng.usize(..self.clients.len());
        let (client, rng) = (&mut self.clients[index], &mut self.rng);
        match rng.u8(..40) {
            0..30 if !client.is_online => {
                client.connect();
                self.node.accept(index);
            }
            0..30 if index < 2 => {
                let (qos, size) = (rng.u8(..3), rng.choice([8, 8, 200, 3000]).unwrap());
                (0..rng.choice([1, 3, 30]).unwrap())
                    .for_each(|_| client.publish(rng.choice(["a/1", "a/2", "b"]).unwrap(), qos, size, &mut self.model));
            }
            0..12 => {
                let offset = format!("@{}", rng.u64(..=self.model.end()));
                let from = rng.choice(["earliest", "now", "2s", &offset]).unwrap();
                client.subscribe(from, rng.choice(["#", "a/+", "+/2"]).unwrap(), rng.u8(1..=2), &self.model);
            }
            12..20 => client.is_deaf = !client.is_deaf && index >= 2,
            20..30 => {
                client.socket.is_full = !client.socket.is_full && client.is_greeted;
                self.node.wake(index);
            }
            30..33 if client.is_online => {
                self.node.hang_up(index);
                client.lose_link(&mut self.model);
            }
            33..37 => {
                let milliseconds = rng.choice([300, 1000, 4000, 12_000]).unwrap();
                self.node.advance_time(Duration::from_millis(milliseconds));
                self.model.now += milliseconds;
            }
            37 => {
                self.model.set_limits(choose_limits(rng));
                self.node.reload(&config(&tables(&self.model, self.send_maximum, self.memory)));
            }
            38 => self.crash(),
            39 => self.settle(),
            _ => {}
        }
    }

    fn step(&mut self) -> Result<bool, StoreError> {
        let task = self.rng.usize(..TASKS + 2 * self.clients.len());
        self.run(task)
    }

    fn run(&mut self, task: usize) -> Result<bool, StoreError> {
        let worked = match task {
            0 => self.node.write(),
            1 => self.node.maintain(),
            2 => self.node.read_stream(),
            3 => Ok(self.node.dispatch()),
            4 => Ok(self.node.manage()),
            _ => {
                let (index, client) = ((task - TASKS) / 2, &mut self.clients[(task - TASKS) / 2]);
                let serves = (task - TASKS).is_multiple_of(2);
                return Ok(client.is_online
                    && if serves {
                        self.node.serve(index, &mut client.socket).unwrap()
                    } else {
                        client.handle(&mut self.model)
                    });
            }
        };
        self.look_at_the_stream();
        worked
    }

    fn look_at_the_stream(&mut self) {
        let (offsets, entries) = self.node.stream("s", self.model.end());
        self.model.observe_stream(offsets, entries);
    }

    fn crash(&mut self) {
        self.disk.crash_at(self.disk.operations() + self.rng.u64(1..8));
        (0..self.rng.u8(..100)).try_for_each(|_| self.step().map(drop)).ok();
        self.clients.iter_mut().for_each(|client| client.lose_link(&mut self.model));
        self.disk = if self.rng.bool() { self.disk.after_power_cut(&mut self.rng) } else { self.disk.after_kill() };
        let config = config(&tables(&self.model, self.send_maximum, self.memory));
        self.node = Node::start(&self.disk, &config, self.model.now).unwrap();
        // What it had must still be there, at the same offsets.
        let (offsets, entries) = self.node.stream("s", 0);
        self.model.observe_stream(offsets, entries);
    }

    /// Everybody returns and reads. Then nothing may be owed.
    fn settle(&mut self) {
        for (index, client) in self.clients.iter_mut().enumerate() {
            if !client.is_online {
                client.connect();
                self.node.accept(index);
            }
            (client.is_deaf, client.socket.is_full) = (false, false);
            self.node.wake(index);
        }
        self.pass(1000);
        self.model.check_limits();
        self.clients.iter().for_each(|client| client.check_idle(&self.model));
    }

    fn pass(&mut self, milliseconds: u64) {
        self.run_all();
        self.node.advance_time(Duration::from_millis(milliseconds));
        self.model.now += milliseconds;
        self.run_all();
    }

    fn run_all(&mut self) {
        let mut round =
            || (0..TASKS + 2 * self.clients.len()).fold(false, |worked, task| self.run(task).unwrap() | worked);
        assert!((0..100_000).any(|_| !round()), "the broker never comes to rest");
    }
}

/// Milliseconds and bytes.
fn choose_limits(rng: &mut Rng) -> (u64, u64) {
    (rng.choice([5000, 20_000, 3_600_000]).unwrap(), rng.choice([16 << 10, 1 << 30]).unwrap())
}

fn tables(model: &Model, send_maximum: u16, memory: &str) -> String {
    let (keep, max_size) = model.limits;
    format!(
        "[limits]\nsend_maximum = {send_maximum}\nmemory = '{memory}'\nwrite_timeout = '24h'\n\
         [[stream]]\nname = 's'\nfilter = ['a/#', 'b', '+/1']\nkeep = '{keep}ms'\nmax_size = {max_size}"
    )
}

/// Those of the broker, apart from its connections.
const TASKS: usize = 5;
