//! The task of a connection that has its session: its stream, its timer, and its end.

use std::future::poll_fn;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::task::coop::unconstrained;
use tokio::time::{Sleep, sleep, timeout};

use super::driver::{Blocked, Driver, poll_write};
use super::transport::Transport;
use super::{Network, connection_log};
use crate::base::Timestamp;
use crate::broker::connection::{Close, Connection, LastPackets};
use crate::broker::journal::Journal;

pub struct ConnectionTask<S> {
    stream: S,
    driver: Driver,
    network: Arc<Network>,
    /// When the timer goes off. A packet only moves the real deadline; the timer finds out when it fires.
    timer_deadline: Timestamp,
}

pin_project! {
    /// What a client's task holds. An `async` block would take 56 bytes more, which puts the task in the allocator's next size.
    struct ClientTask<S> {
        // Absent once it has ended.
        task: Option<ConnectionTask<S>>,
        #[pin]
        timer: Sleep,
    }
}

impl<S: Transport + 'static> Future for ClientTask<S> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        let Some(Err(cause)) = this.task.as_mut().map(|task| task.poll(cx, this.timer)) else { return Poll::Pending };
        if let Some(task) = this.task.take() {
            connection_log::disconnected(task.connection(), &cause, &task.network);
            task.close(&cause);
        }
        Poll::Ready(())
    }
}

impl<S: Transport + 'static> ConnectionTask<S> {
    pub fn new(stream: S, connection: Connection, network: Arc<Network>) -> Self {
        Self { stream, driver: Driver::new(connection), network, timer_deadline: BEFORE_FIRST_TURN }
    }

    /// Serves a client, and then closes.
    pub fn run(self) -> impl Future<Output = ()> {
        ClientTask { task: Some(self), timer: sleep(Duration::MAX) }
    }

    /// Takes turns until the connection has to end.
    pub async fn serve(&mut self) -> Close {
        let mut timer = pin!(sleep(Duration::MAX));
        poll_fn(move |cx| self.poll(cx, timer.as_mut()).map_or_else(Poll::Ready, |()| Poll::Pending)).await
    }

    pub fn connection(&self) -> &Connection {
        &self.driver.connection
    }

    fn poll(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Result<(), Close> {
        let Network { broker, clock, .. } = &*self.network;
        if self.timer_deadline == BEFORE_FIRST_TURN {
            self.driver.begin(cx.waker());
            self.timer_deadline = Timestamp::NEVER;
        }
        let take_turn = || self.driver.take_turn(&mut self.stream, cx, broker, clock.now());
        let deadline = catch_unwind(AssertUnwindSafe(take_turn)).unwrap_or(Err(Close::Panic))?;
        if deadline < self.timer_deadline || timer.is_elapsed() {
            self.timer_deadline = deadline;
            timer.as_mut().reset(clock.instant(deadline).into());
            // A poll that the task's budget turned away would leave no waker, and there is no other until it fires.
            if pin!(unconstrained(timer)).poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        Ok(())
    }

    /// Releases the session at once, and leaves the socket to a task that nobody waits for.
    pub fn close(self, cause: &Close) {
        let Self { stream, driver, network, .. } = self;
        let can_write = !matches!(cause, Close::Network(_) | Close::Panic);
        let guard = network.closing.subscribe();
        let (blocked, last) = driver.close(cause, &mut network.broker.turn(network.clock.now()));
        if can_write {
            tokio::spawn(async move {
                timeout(LINGER, send_last_packets(stream, blocked, last, network.broker.env.journal())).await.ok();
                drop(guard);
            });
        }
    }
}

/// Finishes the packet that is half written, then sends the last acknowledgements and DISCONNECT.
async fn send_last_packets(
    mut stream: impl Transport,
    blocked: Option<Box<Blocked>>,
    last: LastPackets,
    journal: Option<&Journal>,
) -> io::Result<()> {
    if let Some(mut blocked) = blocked {
        poll_fn(|cx| poll_write(&mut stream, &blocked.outbox, &mut blocked.written, cx)).await?;
    }
    if let Some((journal, point)) = journal.zip(last.awaited()) {
        journal.until_committed(point).await;
    }
    let (outbox, mut written) = (last.finish(journal.map(Journal::committed).unwrap_or_default()), 0);
    poll_fn(|cx| poll_write(&mut stream, &outbox, &mut written, cx)).await?;
    write_and_close(stream, &[]).await;
    Ok(())
}

/// Writes `bytes` and closes. Closing with input unread would reset the connection, which can destroy what was just
/// written, so input is discarded until the peer closes too. Failure changes nothing by now.
pub async fn write_and_close(mut stream: impl AsyncRead + AsyncWrite + Unpin, bytes: &[u8]) {
    let finish = async {
        stream.write_all(bytes).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    timeout(LINGER, finish).await.ok();
}

/// Stands in for the timer's deadline, since a field of its own would make the task too large.
const BEFORE_FIRST_TURN: Timestamp = Timestamp(0);

/// How long a closing connection has to take its last bytes.
const LINGER: Duration = Duration::from_secs(2);

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use tokio::io::{Join, ReadBuf, Sink, join, sink};

    use super::*;
    use crate::auth::{ListenerPolicies, Principal};
    use crate::base::budget::Budget;
    use crate::base::time::Clock;
    use crate::broker::connection::Handshake;
    use crate::broker::state::{BrokerState, Core, Resources};
    use crate::config::Config;
    use crate::net::transport::Unread;
    use crate::observe::Observers;
    use crate::storage::local::LocalBackend;

    /// Its reads are pending, or else panic.
    struct Stream {
        is_buggy: bool,
        has_unread: bool,
    }

    impl AsyncRead for Stream {
        fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, _: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
            assert!(!self.is_buggy, "on purpose");
            Poll::Pending
        }
    }

    impl Unread for Join<Stream, Sink> {
        fn has_unread(&self) -> bool {
            self.reader().has_unread
        }
    }

    /// A broker, a persistent client of it with a retained Will and a Keep Alive of 10 s, and what lets the manager work.
    async fn connect() -> (Arc<BrokerState>, Connection, impl FnMut()) {
        let (config, now, backend) = (Config::default(), Timestamp(0), LocalBackend::new(Arc::default()).0);
        let (budget, observers) = (Budget::new(u64::MAX), Observers::new(false).into());
        let core = Core::new(
            &config,
            (ListenerPolicies::default(), &Default::default()),
            Resources { budget, observers, wake_queues: Vec::new(), backend, recovered: None, partition: None },
        );
        let Core { broker, mut manager, mut commands } = core;
        let managed = broker.clone();
        let mut manage = move || manager.handle(|| commands.try_recv().ok(), &managed.router, &mut managed.turn(now));
        let mut handshake = Handshake::default();
        let connect = b"\x10\x13\0\x04MQTT\x04\x24\0\x0a\0\x01c\0\x01w\0\x01x";
        let request = handshake.receive(connect, &broker, now).unwrap().unwrap();
        let answer = request.attach(Principal::internal("test"), &broker);
        manage();
        let client = handshake.complete(request, answer.await.unwrap().ok().unwrap(), now);
        (broker, client, manage)
    }

    #[tokio::test]
    async fn a_client_whose_packet_waits_in_the_kernel_is_not_taken_for_silent() {
        let (broker, client, _manage) = connect().await;
        let mut driver = Driver::new(client);
        let mut turn = |at, has_unread| {
            let stream = &mut join(Stream { is_buggy: false, has_unread }, sink());
            driver.take_turn(stream, &mut Context::from_waker(Waker::noop()), &broker, Timestamp(at))
        };
        assert_eq!((turn(0, false).unwrap(), turn(20_000, true).unwrap()), (Timestamp(15_000), Timestamp(35_000)));
        assert!(matches!(turn(35_001, false), Err(Close::KeepAlive(10))));
    }

    #[tokio::test]
    async fn a_session_is_offline_before_its_socket_closes_however_busy_the_manager_is() {
        let (broker, client, _manage) = connect().await;
        let session = client.session().clone();
        assert!(session.lock().is_online());
        Driver::new(client).close(&Close::Hangup, &mut broker.turn(Timestamp(0)));
        assert!(!session.lock().is_online());
    }

    /// Tokio adds 104 bytes. Past 512, the alignment of a task makes it take 768.
    #[test]
    fn the_task_of_a_plain_connection_fits_512_bytes() {
        assert!(size_of::<ClientTask<crate::net::socket::Socket>>() <= 408);
    }

    #[tokio::test]
    async fn a_panic_in_a_transport_ends_its_connection_alone_and_publishes_the_will() {
        let (broker, client, mut manage) = connect().await;
        let network = Network::new(broker.clone(), Clock::starting_at(Timestamp(0)));
        let stream = join(Stream { is_buggy: true, has_unread: false }, sink());
        let task = tokio::spawn(ConnectionTask::new(stream, client, network).run());
        task.await.expect("the panic goes no further");
        manage();
        assert!(broker.router.retained.read().get(b"w").is_some());
    }
}
