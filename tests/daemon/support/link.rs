//! A network link that a test can cut, freeze or slow down: a TCP proxy whose own address never changes.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

pub struct Link {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// `None` while the link is cut.
    target: Option<SocketAddr>,
    /// Each freeze and each muting starts a new one.
    era: u32,
    /// Connections that began before this era pass nothing on.
    frozen_before: u32,
    /// Nor does the target's side of those that began before this era.
    muted_before: u32,
    /// Nor does the other side of those that began before this one.
    deaf_before: u32,
    latency: Duration,
    /// What the first connection has on top.
    first_latency: Duration,
    /// Bytes a second each way, for all connections together.
    rate: Option<u32>,
    /// For each way, when it has carried what it has taken so far.
    busy_until: [Option<Instant>; 2],
    sockets: Vec<TcpStream>,
    carried: usize,
}

impl Link {
    /// It starts out cut.
    pub fn new() -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let (address, shared) = (listener.local_addr().unwrap(), state.clone());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = shared.lock().unwrap();
                let Some(far) = state.target.and_then(|target| TcpStream::connect(target).ok()) else { continue };
                let is_first = state.carried == 0;
                for (way, (from, to)) in [(&near, &far), (&far, &near)].into_iter().enumerate() {
                    let (from, to, era, shared) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), state.era, shared.clone());
                    let passes = move |bytes| {
                        let mut state = shared.lock().unwrap();
                        state.carried += bytes;
                        // A full read has waited behind the one before.
                        let latency = state.latency + if is_first { state.first_latency } else { Duration::ZERO };
                        let latency = if bytes < BUFFER { latency } else { Duration::ZERO };
                        let (delay, is_muted) =
                            (state.occupy(way, bytes) + latency, era < [state.deaf_before, state.muted_before][way]);
                        let passes = era >= state.frozen_before && !is_muted;
                        drop(state);
                        thread::sleep(delay);
                        passes
                    };
                    thread::spawn(move || carry(from, to, passes));
                }
                state.sockets.extend([near, far]);
            }
        });
        Self { address, state }
    }

    pub fn lead_to(&self, target: SocketAddr) {
        self.state.lock().unwrap().target = Some(target);
    }

    /// The bytes that have entered it, at either end.
    pub fn carried(&self) -> usize {
        self.state.lock().unwrap().carried
    }

    /// Closes what is open, and turns new connections away.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.target = None;
        state.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    /// The connections that are open swallow everything from now on, even a close. New ones work.
    pub fn freeze(&self) {
        let mut state = self.state.lock().unwrap();
        state.era += 1;
        state.frozen_before = state.era;
    }

    /// Like [`Self::freeze`], but only for what the target sends.
    pub fn mute(&self) {
        let mut state = self.state.lock().unwrap();
        state.era += 1;
        state.muted_before = state.era;
    }

    /// Like [`Self::freeze`], but only for what is sent to the target.
    pub fn deafen(&self) {
        let mut state = self.state.lock().unwrap();
        state.era += 1;
        state.deaf_before = state.era;
    }

    /// Holds up each read, either way.
    pub fn delay(&self, latency: Duration) {
        self.state.lock().unwrap().latency = latency;
    }

    /// Like [`Self::delay`], but only for the first connection. That is a node's for the control log.
    pub fn delay_first(&self, latency: Duration) {
        self.state.lock().unwrap().first_latency = latency;
    }

    /// Turns new connections away, and leaves the open ones as they are.
    pub fn refuse(&self) {
        self.state.lock().unwrap().target = None;
    }

    pub fn limit(&self, bytes_per_second: u32) {
        self.state.lock().unwrap().rate = Some(bytes_per_second);
    }
}

impl State {
    /// How long these bytes take, behind those that the link is carrying.
    fn occupy(&mut self, way: usize, bytes: usize) -> Duration {
        let (Some(rate), now) = (self.rate, Instant::now()) else { return Duration::ZERO };
        // A thread that wakes late may catch up, so that a busy machine does not lower the rate.
        let start = self.busy_until[way].max(now.checked_sub(Duration::from_millis(50))).unwrap_or(now);
        *self.busy_until[way].insert(start + Duration::from_secs(bytes as u64) / rate) - now
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.cut();
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, passes: impl Fn(usize) -> bool) {
    let mut buffer = [0; BUFFER];
    to.set_nodelay(true).ok();
    while let Ok(count @ 1..) = from.read(&mut buffer)
        && (!passes(count) || to.write_all(&buffer[..count]).is_ok())
    {}
    if passes(0) {
        to.shutdown(Shutdown::Write).ok();
    }
}

const BUFFER: usize = 16 * 1024;
