//! `kill -9` at random moments under load.

use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::support::load::{self, Load, Publisher, Subscriber, Tally};

#[test]
fn kills_under_load_lose_nothing_keep_the_order_and_repeat_no_qos_2_message() {
    each([("fsync", 1), ("buffered", 2)], |(durability, seed)| {
        // A small store has small files, so that kills meet checkpoints and compaction too.
        let mut broker = Broker::with(&format!("storage = {{ durability = '{durability}', max_size = '16MiB' }}"));
        let Load { mut publishers, mut subscribers } = Load::new(&broker);
        let (mut rng, tally) = (Rng::with_seed(seed), Tally::default());
        for _ in 0..KILLS {
            let goal = tally.acknowledged() + rng.usize(1..1000);
            let (awake, delay) = (subscribers.iter_mut().filter(|_| rng.u8(..3) > 0).collect(), rng.u64(..2000));
            run(&mut broker, &mut publishers, awake, &tally, || {
                assert!(tally.wait_until(|counts| counts.acknowledged >= goal), "the publishers are stuck");
                thread::sleep(Duration::from_micros(delay));
            });
            // And once more while it starts.
            broker.spawn(&[]);
            thread::sleep(Duration::from_micros(rng.u64(..30_000)));
            broker.stop(Signal::KILL);
            broker.run();
        }

        // A last new message from each publisher comes behind anything that is still to be repeated.
        tally.total.store(tally.highest.load(Relaxed) + 1, Relaxed);
        run(&mut broker, &mut publishers, subscribers.iter_mut().collect(), &tally, || tally.wait_for_all());
        assert!(files(&broker).keys().any(|path| path.ends_with("checkpoint")));
        tally.check();
    });
}

/// Keeps the clients busy until `wait` returns, and then kills the broker under them.
fn run(
    broker: &mut Broker,
    publishers: &mut [Publisher],
    subscribers: Vec<&mut Subscriber>,
    tally: &Tally,
    wait: impl FnOnce(),
) {
    /// The clients' threads end only with the broker, so it has to go even if the wait fails.
    struct Doomed<'a>(&'a Broker);
    impl Drop for Doomed<'_> {
        fn drop(&mut self) {
            self.0.signal(Signal::KILL);
        }
    }
    let connect = |connect: &_| load::connect(TcpStream::connect(broker.address()).unwrap(), connect).unwrap();
    thread::scope(|scope| {
        let _doomed = Doomed(broker);
        for subscriber in subscribers {
            let client = connect(&subscriber.connect);
            scope.spawn(move || subscriber.run(client, tally));
        }
        for publisher in publishers {
            let client = connect(&publisher.connect);
            scope.spawn(move || publisher.run(client, tally));
        }
        wait();
    });
    broker.wait_for_exit();
}

const KILLS: usize = 12;
