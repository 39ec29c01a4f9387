//! The task that runs a manager.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout_at;

use crate::base::critical;
use crate::broker::manager::{Command, Manager};
use crate::net::Network;

pub(super) async fn run_manager(mut manager: Manager, mut commands: UnboundedReceiver<Command>, network: Arc<Network>) {
    let Network { broker, clock, .. } = &*network;
    loop {
        let deadline = clock.instant(manager.next_deadline()).into();
        let mut first = timeout_at(deadline, commands.recv()).await.ok().flatten();
        let (next, turn) = (|| first.take().or_else(|| commands.try_recv().ok()), || broker.turn(clock.now()));
        critical(|| manager.handle(next, &broker.router, &mut turn()));
        tokio::task::yield_now().await;
    }
}
