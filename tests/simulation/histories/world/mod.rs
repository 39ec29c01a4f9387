//! Carries out a history's actions on the broker, the clients and the model.
//!
//! An action runs until the broker has read it, so the model knows the order of events. In a cluster, one that changes
//! sessions or subscriptions runs until all nodes know of it. All that follows from an action, such as commits,
//! deliveries and acknowledgements, happens whenever the schedule gets to it.

mod connections;
mod restarts;
mod schedule;
mod space;

use std::time::Duration;

use darter::Config;
use darter::internals::{FakeDisk, Node, SimulatedStreams, verify};
use fastrand::Rng;

use super::device::Device;
use super::model::Model;
use super::plan::{Acl, Action, Backing, Ending, GROUP, LastInput, Login, NAMES, Plan, Settings, TOPICS};
use crate::wire::encode;
use crate::wire::packet::Property::SubscriptionId;
use crate::wire::packet::Version::V5;
use crate::wire::packet::{Packet, Publish};
use crate::{EPOCH, config};

pub struct World {
    settings: Settings,
    /// A single node has the disk, and those of a cluster have the streams.
    disk: FakeDisk,
    streams: SimulatedStreams,
    nodes: Vec<Node>,
    devices: Vec<Device>,
    model: Model,
    rng: Rng,
    connections: u64,
    /// A connection has ended or a deadline has passed since the last commit. No packet tells a client when that is
    /// safe, so a crash waits for it.
    is_unwritten: bool,
    /// Parts of the causes for which the broker may close a connection now.
    may_close: Vec<&'static str>,
    is_shown: bool,
}

impl World {
    /// Returns the number of deliveries.
    pub fn live(plan: &Plan, is_shown: bool) -> u64 {
        let mut world = Self::new(plan.settings, is_shown);
        for &(action, luck) in &plan.actions {
            world.rng.seed(luck);
            world.act(action);
            for _ in 0..[0, 0, 5, 20, 100][world.rng.usize(..5)] * world.nodes.len() {
                world.step().unwrap();
            }
        }
        world.wind_up();
        world.model.deliveries
    }

    fn new(settings: Settings, is_shown: bool) -> Self {
        let (devices, model) = ((0..NAMES.len()).map(Device::new).collect(), Model::new(settings, EPOCH));
        let (disk, streams, nodes, connections, is_unwritten, may_close) = Default::default();
        let rng = Rng::with_seed(0);
        let mut world = Self {
            settings,
            disk,
            streams,
            nodes,
            devices,
            model,
            rng,
            connections,
            is_unwritten,
            may_close,
            is_shown,
        };
        for index in 0..if let Backing::Cluster(nodes) = settings.backing { nodes } else { 1 } {
            world.start(index);
        }
        world
    }

    fn act(&mut self, action: Action) {
        if self.is_shown {
            println!("  {action:?}");
        }
        self.carry_out(action);
        self.count_discards();
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            // Which of two nodes' retained messages stays depends on their commits, and not on their publishers.
            Action::Publish(_, draft, _) | Action::Reconnect(_, LastInput { draft, .. }, _) if draft.retain => {
                self.agree()
            }
            Action::Publish(..) => {}
            // The other messages are matched when their partitions read them. That may race with a move or a death.
            Action::Connect(client, login) | Action::Reconnect(client, _, login)
                if self.model.resumes(client, login) =>
            {
                self.relay()
            }
            Action::Restart(..) | Action::Drain(..) | Action::Deafen(_) | Action::Freeze(_) | Action::Recover(_) => {
                self.relay()
            }
            Action::Subscribe(..) | Action::Unsubscribe(..) => self.send(),
            _ => self.agree(),
        }
        match action {
            Action::Connect(client, login) => _ = self.connect(client, login),
            Action::Reconnect(client, input, login) => self.reconnect(client, input, login),
            Action::DropRepeatedly(client, login, times) => {
                let round = [Action::Connect(client, login), Action::DropLink(client), Action::Pass(100)];
                (0..times).flat_map(|_| round).for_each(|action| self.carry_out(action));
            }
            Action::Disconnect(client, with_will, expiry) if self.is_heard(client) => {
                self.disconnect(client, with_will, expiry)
            }
            Action::DropLink(client) if self.is_online(client) => {
                self.node_of(client).hang_up(client);
                self.part(client);
            }
            Action::Subscribe(client, filter, options, id) if self.is_heard(client) => {
                self.subscribe(client, filter, options, id)
            }
            Action::Unsubscribe(client, filter) if self.is_heard(client) => {
                let request = encode::unsubscribe(self.devices[client].link().login.version, 999, &[filter]);
                let answer = self.request(client, request, |model| model.unsubscribe(client, filter));
                assert!(matches!(answer, Packet::UnsubAck(999, _)), "{answer:?}");
            }
            Action::Publish(client, draft, count) if self.is_heard(client) => {
                (0..count).for_each(|_| _ = self.devices[client].publish(draft, &mut self.model));
                self.offer(client);
            }
            Action::Deafen(client) if self.is_online(client) => self.devices[client].link().is_deaf = true,
            Action::Freeze(client) if self.is_online(client) => {
                self.devices[client].link().socket.is_full = true;
                self.node_of(client).wake(client);
            }
            Action::Recover(client) if self.is_online(client) => self.recover(client),
            Action::Pass(milliseconds) => self.pass(milliseconds),
            Action::Reload(acl) => {
                self.model.reload(acl);
                self.reload(false);
            }
            Action::Restart(node, ending, downtime) => self.restart(node, ending, downtime),
            Action::Drain(node, is_draining) => {
                _ = self.nodes[node].member().map(|member| member.set_draining(is_draining))
            }
            Action::Settle => self.settle(),
            Action::Wait => self.wait(),
            _ => {}
        }
        self.check_size();
    }

    fn subscribe(&mut self, client: usize, filter: &'static str, options: u8, id: u32) {
        let version = self.devices[client].link().login.version;
        let (options, id) = version.pick((options & 3, 0), (options, id));
        let properties = Vec::from_iter((id > 0).then_some(SubscriptionId(id)));
        let request = encode::subscribe(version, 999, &[(filter, options)], &properties);
        // A filter is refused if the client may read nothing that it matches.
        let is_barred = !filter.ends_with("/x") && !self.model.rights(client).may_read(client, filter);
        let may_lack_room = !is_barred && self.model.may_refuse_subscription(client, filter);
        let answer = self.request(client, request, |model| {
            if !is_barred {
                model.subscribe(client, filter, options, id);
            }
        });
        if may_lack_room && answer == Packet::SubAck(999, vec![version.pick(0x80, 0x97)]) {
            return self.model.unsubscribe(client, filter);
        }
        assert_eq!(answer, Packet::SubAck(999, vec![if is_barred { version.pick(0x80, 0x87) } else { options & 3 }]));
    }

    /// Has the broker read some PUBLISH packets.
    fn offer(&mut self, client: usize) {
        self.may_close = self.refusals(client);
        self.serve(client);
    }

    /// Before 5.0, the broker refuses a publish by closing the connection.
    fn refusals(&mut self, client: usize) -> Vec<&'static str> {
        let closes = self.settings.may_refuse() && self.devices[client].link().login.version != V5;
        Vec::from_iter(closes.then_some(REFUSED))
    }

    /// `apply` tells the model, once the manager has carried the request out.
    fn request(&mut self, client: usize, packet: Vec<u8>, apply: impl FnOnce(&mut Model)) -> Packet {
        self.thaw(client);
        self.devices[client].link().socket.to_broker.extend(packet);
        self.serve(client);
        self.manage();
        apply(&mut self.model);
        self.await_answer(client)
    }

    fn await_answer(&mut self, client: usize) -> Packet {
        self.run_until(|world| world.devices[client].link().answer.is_some());
        self.devices[client].link().answer.take().unwrap()
    }

    /// Whether the client is connected. If so, the broker will read its socket in its next turn.
    fn is_heard(&mut self, client: usize) -> bool {
        self.run_until(|world| !world.is_online(client) || world.node_of(client).is_listening(client));
        self.is_online(client)
    }

    fn is_online(&self, client: usize) -> bool {
        self.devices[client].link.is_some()
    }

    fn online(&self) -> Vec<usize> {
        (0..NAMES.len()).filter(|&client| self.is_online(client)).collect()
    }

    fn node_of(&mut self, client: usize) -> &mut Node {
        &mut self.nodes[self.devices[client].link().login.node]
    }

    fn thaw(&mut self, client: usize) {
        if std::mem::take(&mut self.devices[client].link().socket.is_full) {
            self.node_of(client).wake(client);
        }
    }

    fn recover(&mut self, client: usize) {
        self.devices[client].link().is_deaf = false;
        self.thaw(client);
    }

    fn pass(&mut self, milliseconds: u64) {
        self.nodes.iter_mut().for_each(|node| node.advance_time(Duration::from_millis(milliseconds)));
        self.model.pass(milliseconds);
        self.manage();
    }

    fn reload(&mut self, has_publish_rate: bool) {
        let config = self.config(has_publish_rate);
        self.nodes.iter_mut().for_each(|node| node.reload(&config));
        self.agree();
    }

    fn config(&self, has_publish_rate: bool) -> Config {
        config(&self.settings.tables(self.model.acl, has_publish_rate))
    }

    fn settle(&mut self) {
        self.online().into_iter().for_each(|client| self.recover(client));
        self.run_all();
        self.online().into_iter().for_each(|client| self.devices[client].check_idle());
        self.model.settle(!self.settings.is_short_of_space());
    }

    /// Everybody returns for what is owed, and leaves for good. Then the broker must hold nothing.
    fn wind_up(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.act(Action::Drain(node, false)));
        for client in 0..NAMES.len() {
            self.act(Action::Connect(client, Login { node: client % self.nodes.len(), ..Login::PLAIN }));
        }
        self.act(Action::Settle);
        if self.settings.is_short_of_space() {
            self.await_room();
        }
        self.act(Action::Reload(Acl::Open));
        (1..NAMES.len()).for_each(|client| self.act(Action::DropLink(client)));
        self.act(Action::Connect(0, Login { clean_start: true, ..Login::PLAIN }));
        for topic in TOPICS.map(String::from).into_iter().chain(NAMES.map(|name| format!("will/{name}"))) {
            self.devices[0].link().socket.to_broker.extend(Publish::new(&topic, "", 0).retained().encode(V5));
        }
        self.act(Action::Settle);
        self.act(Action::DropLink(0));
        for hours in [24, 24, 24, 1] {
            self.act(Action::Pass(hours * 3_600_000));
            self.settle();
        }
        self.count_discards();
        self.model.books.audit(GROUP, "were lost");
        for _ in 0..2 {
            for (what, count) in self.nodes.iter().flat_map(Node::holdings) {
                assert_eq!(count, 0, "{what} are left");
            }
            assert!(self.disk.used() < 2048, "the store has not shrunk: {:?}", verify(&self.disk));
            self.act(Action::Restart(0, Ending::PowerCut, 0));
            self.act(Action::Pass(0));
        }
    }

    fn count_discards(&mut self) {
        for node in &mut self.nodes {
            node.report_discards(|owner, reason, count| {
                self.is_shown.then(|| println!("      {owner} has lost {count} as {reason}"));
                self.model.books.count(owner, reason, count);
            });
        }
    }
}

/// The number of a connection that is no client's yet.
const NEWCOMER: usize = NAMES.len();

/// Part of the cause for closing a connection whose publish is refused.
const REFUSED: &str = "refused";
