//! Running the broker's tasks and the clients in a seeded order.

use darter::internals::StoreError;

use super::super::plan::NAMES;
use super::{REFUSED, World};

/// What a node does apart from serving connections.
#[derive(Clone, Copy)]
enum Task {
    Write,
    Fetch,
    Maintain,
    Dispatch,
    Manage,
    Follow,
    Relay,
    Send,
    Receive,
    Report,
}

/// A single node's manager runs as soon as it has work, so it is not among them.
const OF_SINGLE_NODE: &[Task] = &[Task::Write, Task::Fetch, Task::Maintain, Task::Dispatch];
const OF_CLUSTER: &[Task] = &[
    Task::Write,
    Task::Dispatch,
    Task::Send,
    Task::Follow,
    Task::Report,
    Task::Receive,
    Task::Manage,
    Task::Relay,
    Task::Fetch,
    Task::Maintain,
];

/// Those by which the nodes of a cluster hear of each other.
const SHARING: &[Task] = OF_CLUSTER.split_at(9).0;

impl World {
    pub(super) fn run_until(&mut self, is_done: impl Fn(&mut Self) -> bool) {
        let steps = (0..100_000).take_while(|_| !is_done(self) && self.step().map(|_| true).unwrap()).count();
        assert!(steps < 100_000, "the broker is stuck");
    }

    /// Runs until nothing is left to do.
    pub(super) fn run_all(&mut self) {
        let mut round = || (0..self.tasks()).fold(false, |worked, task| self.run(task).unwrap() | worked);
        assert!((0..100_000).any(|_| !round()), "the broker never comes to rest");
    }

    pub(super) fn step(&mut self) -> Result<bool, StoreError> {
        let task = self.rng.usize(..self.tasks());
        self.run(task)
    }

    /// A step that no client sees.
    pub(super) fn step_broker(&mut self) {
        let task = self.rng.usize(2 * NAMES.len()..self.tasks());
        self.run(task).unwrap();
    }

    /// Runs the manager until it has nothing to do, and in a cluster until every node knows what it has done.
    pub(super) fn manage(&mut self) {
        while self.nodes.iter_mut().any(|node| node.manage()) {
            self.is_unwritten = true;
        }
        self.agree();
    }

    /// Runs a cluster until every node has heard all that the others have to tell.
    pub(super) fn agree(&mut self) {
        if self.settings.is_cluster() {
            self.exhaust(SHARING);
        }
    }

    /// Runs a cluster until every node has acted on the log and on QoS 0 messages. Their journals stay behind.
    pub(super) fn catch_up(&mut self) {
        self.exhaust(&SHARING[1..]);
    }

    /// Runs a cluster until no QoS 0 message is between its nodes. One could reach a later connection than it is owed to.
    pub(super) fn relay(&mut self) {
        if self.settings.is_cluster() {
            self.exhaust(&[Task::Relay]);
        }
    }

    /// Runs a cluster until all that has been published could be acknowledged. The inboxes are not read.
    pub(super) fn send(&mut self) {
        if self.settings.is_cluster() {
            self.exhaust(&[Task::Write, Task::Dispatch, Task::Send, Task::Follow, Task::Relay]);
        }
    }

    fn exhaust(&mut self, tasks: &[Task]) {
        let mut all =
            Vec::from_iter((0..self.nodes.len()).flat_map(|node| tasks.iter().map(move |&task| (node, task))));
        let mut round = || {
            self.rng.shuffle(&mut all);
            all.iter().fold(false, |worked, &(node, task)| self.perform(node, task).unwrap() | worked)
        };
        assert!((0..100_000).any(|_| !round()), "the nodes never agree");
    }

    /// Each client and its connection, and then the tasks of each node.
    fn tasks(&self) -> usize {
        2 * NAMES.len() + self.nodes.len() * self.tasks_of_node().len()
    }

    fn tasks_of_node(&self) -> &'static [Task] {
        if self.settings.is_cluster() { OF_CLUSTER } else { OF_SINGLE_NODE }
    }

    fn run(&mut self, task: usize) -> Result<bool, StoreError> {
        let tasks = self.tasks_of_node();
        match task.checked_sub(2 * NAMES.len()) {
            Some(task) => self.perform(task / tasks.len(), tasks[task % tasks.len()]),
            None if task.is_multiple_of(2) => Ok(self.serve(task / 2)),
            None => Ok(self.devices[task / 2].handle(&mut self.model)),
        }
    }

    fn perform(&mut self, node: usize, task: Task) -> Result<bool, StoreError> {
        let node = &mut self.nodes[node];
        match task {
            Task::Write => {
                self.is_unwritten = false;
                node.write()
            }
            Task::Fetch => node.fetch(),
            Task::Maintain => node.maintain(),
            Task::Dispatch => Ok(node.dispatch()),
            Task::Manage => Ok(node.manage()),
            Task::Follow => Ok(node.member().unwrap().follow()),
            Task::Relay => Ok(node.member().unwrap().relay()),
            Task::Send => Ok(node.member().unwrap().send()),
            Task::Receive => Ok(node.member().unwrap().receive()),
            Task::Report => Ok(node.member().unwrap().report()),
        }
    }

    /// Gives a client's connection a turn.
    pub(super) fn serve(&mut self, client: usize) -> bool {
        let (device, may_close) = (&mut self.devices[client], std::mem::take(&mut self.may_close));
        let Some(link) = &mut device.link else { return false };
        let outcome = self.nodes[link.login.node].serve(client, &mut link.socket);
        let (is_full, is_leaving) = (link.socket.is_full, link.is_leaving);
        device.read(&mut self.model, self.is_shown);
        match outcome {
            // One that is about to close leaves its output for its last turn.
            Ok(true) if !is_full && may_close.iter().all(|part| *part == REFUSED) => self.model.flush(client),
            Ok(_) => {}
            Err(ref cause) => {
                assert!(may_close.iter().any(|part| cause.contains(part)), "{} was closed: {cause}", NAMES[client]);
                // Only a refusal ends a connection before its DISCONNECT is reached.
                if is_leaving && !cause.contains(REFUSED) {
                    self.model.say_farewell(client, false, None);
                }
                self.part(client);
            }
        }
        outcome != Ok(false)
    }
}
