//! Numbered load on a cluster.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use super::*;
use crate::support::load::{self, Load, Tally};

/// The clients of [`under_load`], which find another node whenever they lose one.
pub struct Traffic<'a> {
    tally: &'a Tally,
    addresses: &'a Mutex<Vec<SocketAddr>>,
    sockets: &'a Mutex<Vec<std::net::TcpStream>>,
}

impl Traffic<'_> {
    /// Waits until messages that are published from now on have been acknowledged.
    #[track_caller]
    pub fn goes_on(&self) {
        let goal = self.tally.acknowledged() + 300;
        assert!(self.tally.wait_until(|counts| counts.acknowledged >= goal), "the publishers are stuck");
    }

    /// Waits until each of the four readers has a few thousand messages that are published from now on.
    #[track_caller]
    pub fn keeps_up(&self) {
        let goal = 4 * (self.tally.acknowledged() + 4000);
        assert!(self.tally.wait_until(|counts| counts.delivered() >= goal), "the subscribers are stuck");
    }

    /// Drops every connection, so that the clients take their sessions to any of these nodes.
    #[track_caller]
    pub fn spread_over<'a>(&self, nodes: impl IntoIterator<Item = &'a Broker>) {
        *self.addresses.lock().unwrap() = nodes.into_iter().map(Broker::address).collect();
        self.sever();
        self.goes_on();
    }

    fn sever(&self) {
        self.sockets.lock().unwrap().drain(..).for_each(|socket| drop(socket.shutdown(std::net::Shutdown::Both)));
    }
}

impl Drop for Traffic<'_> {
    fn drop(&mut self) {
        self.addresses.lock().unwrap().clear();
        self.tally.limit_lead(None);
        self.sever();
    }
}

/// Checks for loss, order and duplicates once `trouble` is over. Returns how many messages each publisher has sent.
pub fn under_load(nodes: &mut Vec<Broker>, trouble: impl FnOnce(&mut Vec<Broker>, &Traffic<'_>)) -> usize {
    let (mut load, tally) = (Load::new(&nodes[0]), Tally::default());
    // A session takes its queue along each time, so on a busy machine an ever longer one would never be read.
    tally.limit_lead(Some(1000));
    let (addresses, sockets) = (Mutex::new(Vec::from_iter(nodes.iter().map(Broker::address))), Mutex::default());
    let roam = |mut turn: usize, connect: &Connect, serve: &mut dyn FnMut(Client)| loop {
        turn += 1;
        let known = addresses.lock().unwrap();
        let Some(address) = known.get(turn % known.len().max(1)) else { return };
        let socket = std::net::TcpStream::connect(address);
        sockets
            .lock()
            .map(|mut all: std::sync::MutexGuard<'_, Vec<_>>| all.extend(socket.iter().flat_map(|one| one.try_clone())))
            .unwrap();
        drop(known);
        match socket.ok().and_then(|socket| load::connect(socket, connect)) {
            Some(client) => serve(client),
            None => thread::sleep(Duration::from_millis(20)),
        }
    };
    let (roam, tally) = (&roam, &tally);
    thread::scope(|scope| {
        let traffic = Traffic { tally, addresses: &addresses, sockets: &sockets };
        for (turn, subscriber) in load.subscribers.iter_mut().enumerate() {
            scope.spawn(move || roam(turn, &subscriber.connect.clone(), &mut |client| subscriber.run(client, tally)));
        }
        for (turn, publisher) in load.publishers.iter_mut().enumerate() {
            scope.spawn(move || roam(turn, &publisher.connect.clone(), &mut |client| publisher.run(client, tally)));
        }
        traffic.goes_on();
        trouble(nodes, &traffic);
        traffic.goes_on();
        tally.total.store(tally.highest.load(Relaxed) + 100, Relaxed);
        tally.wait_for_all();
    });
    tally.check();
    tally.total.load(Relaxed)
}
