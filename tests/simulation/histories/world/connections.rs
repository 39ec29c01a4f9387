//! How connections begin, take each other over, and end.

use super::super::device::{Device, Link};
use super::super::plan::{LastInput, Login, NAMES, Pause};
use super::{NEWCOMER, World};
use crate::wire::decode;
use crate::wire::encode::{self, frame};
use crate::wire::packet::Packet;
use crate::wire::packet::Property::SessionExpiry;
use crate::wire::packet::Version::{V5, V31};

impl World {
    /// Returns whether the client was admitted.
    pub(super) fn connect(&mut self, client: usize, login: Login) -> bool {
        self.attach(client, login).map(|is_present| self.greet(client, is_present)).is_some()
    }

    /// All that the old connection has sent counts, whatever kept the broker from handling it before the takeover.
    pub(super) fn reconnect(&mut self, client: usize, input: LastInput, login: Login) {
        let has_publish_rate = input.pause == Pause::PublishRate;
        if has_publish_rate {
            self.reload(true);
        }
        if self.is_online(client) {
            self.send_last(client, input);
        }
        // A client that a full store turns away displaces nobody, so it comes again without a persistent session.
        let is_present = self.attach(client, login).or_else(|| self.attach(client, Login::PLAIN));
        if has_publish_rate {
            self.reload(false);
        }
        self.greet(client, is_present.unwrap());
    }

    fn send_last(&mut self, client: usize, LastInput { draft, count, has_disconnect, pause }: LastInput) {
        let publish = |world: &mut Self| {
            let serial = world.devices[client].publish(draft, &mut world.model);
            world.model.expect_routed(serial);
        };
        self.devices[client].link().socket.is_unannounced = pause == Pause::Socket;
        (0..count).for_each(|_| publish(self));
        self.offer(client);
        if self.is_online(client) {
            publish(self);
            let link = self.devices[client].link();
            link.socket.to_broker.extend(has_disconnect.then(|| frame(0xE0, &[])).into_iter().flatten());
            link.is_leaving = has_disconnect;
        }
    }

    /// Runs until the new connection has the session, and returns Session Present. No other client is served meanwhile,
    /// since the model cannot know yet what the CONNECT will come to.
    fn attach(&mut self, client: usize, login: Login) -> Option<bool> {
        let (mut newcomer, will) =
            (Device::new(client), login.will.map(|(draft, _)| self.model.compose(client, draft)));
        newcomer.connect(login, will, self.settings);
        if let Some(member) = self.nodes[login.node].member() {
            // A node that is being drained admits nobody.
            member.set_draining(false);
        }
        self.nodes[login.node].accept(NEWCOMER);
        for round in 0.. {
            assert!(round < 10_000, "{} is not given its session", NAMES[client]);
            if let Err(cause) = self.nodes[login.node].serve(NEWCOMER, &mut newcomer.link().socket) {
                self.check_refusal(client, newcomer.link(), &cause);
                return None;
            } else if self.nodes[login.node].is_attached(NEWCOMER) {
                break;
            } else if round > 0 {
                self.step_broker();
            }
            self.manage();
            if self.is_online(client) {
                self.may_close = self.refusals(client);
                self.may_close.push("took the session over");
                self.may_close.extend(self.devices[client].link().is_leaving.then_some("DISCONNECT"));
                self.serve(client);
            }
        }
        assert!(!self.is_online(client), "{} was not displaced", NAMES[client]);
        self.nodes[login.node].renumber(NEWCOMER, client);
        self.connections += 1;
        self.devices[client].link = newcomer.link;
        let is_present = self.model.connect(client, self.connections, login, will);
        self.agree();
        Some(is_present)
    }

    fn check_refusal(&self, client: usize, Link { login, socket, .. }: &Link, cause: &str) {
        let code = match &Vec::from_iter(decode::packets(&socket.from_broker, login.version))[..] {
            [(Packet::ConnAck(connack), _)] => connack.code,
            other => panic!("{} got {other:?} in place of CONNACK", NAMES[client]),
        };
        let is_for_room = login.version.pick(code != 0, code == 0x97);
        let is_allowed = is_for_room && self.model.may_refuse_session(client, *login);
        assert!(is_allowed, "{} was refused with {code:#x}: {cause}", NAMES[client]);
    }

    /// Awaits CONNACK, and has the client resend what is open.
    fn greet(&mut self, client: usize, is_present: bool) {
        if !is_present {
            self.devices[client].forget_session();
        }
        let Packet::ConnAck(connack) = self.await_answer(client) else { panic!("no CONNACK") };
        let version = self.devices[client].link().login.version;
        assert_eq!((connack.code, connack.session_present), (0, is_present && version != V31));
        if self.is_heard(client) {
            self.devices[client].resend(&mut self.model);
            self.offer(client);
        }
    }

    pub(super) fn disconnect(&mut self, client: usize, with_will: bool, expiry: Option<u32>) {
        let link = self.devices[client].link();
        let (version, expiry) =
            (link.login.version, expiry.filter(|_| link.login.version == V5 && link.login.expiry > 0));
        let properties = encode::properties(V5, &Vec::from_iter(expiry.map(SessionExpiry)));
        let body = version.pick(Vec::new(), [vec![if with_will { 0x04 } else { 0 }], properties].concat());
        link.socket.to_broker.extend(frame(0xE0, &body));
        self.model.say_farewell(client, with_will && version == V5, expiry);
        self.may_close = vec!["DISCONNECT"];
        assert!(self.serve(client) && !self.is_online(client), "DISCONNECT did not close the connection");
    }

    /// The broker has let go of the client's connection.
    pub(super) fn part(&mut self, client: usize) {
        self.devices[client].link = None;
        self.manage();
        self.model.disconnect(client);
    }
}
