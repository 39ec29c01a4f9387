//! A network link that a test can cut or freeze: a TCP proxy whose own address never changes.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Link {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// `None` while the link is cut.
    target: Option<SocketAddr>,
    /// Connections that began in an earlier era pass nothing on.
    era: u32,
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
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to, era, shared) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), state.era, shared.clone());
                    let passes = move |bytes| {
                        let mut state = shared.lock().unwrap();
                        state.carried += bytes;
                        state.era == era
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
        self.state.lock().unwrap().era += 1;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.cut();
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, passes: impl Fn(usize) -> bool) {
    let mut buffer = [0; 16 * 1024];
    to.set_nodelay(true).ok();
    while let Ok(count @ 1..) = from.read(&mut buffer)
        && (!passes(count) || to.write_all(&buffer[..count]).is_ok())
    {}
    if passes(0) {
        to.shutdown(Shutdown::Write).ok();
    }
}
