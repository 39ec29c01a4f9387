//! One turn of a connection: take the answers that have come, read, write, and arrange to be woken.
//!
//! It is a hand-written poll function because reading and writing must progress independently, and because an idle
//! connection should cost little: it has no buffers of its own. It is handed its stream and the time, so a simulation
//! runs the same turn.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use super::transport::Unread;
use crate::auth::Denial;
use crate::base::{Charge, Timestamp, Waiter, reschedule};
use crate::broker::connection::{Close, Connection, LastPackets, NextTurn, Question, Wait};
use crate::broker::journal::CommitPoint;
use crate::broker::manager::{Command, SubscriptionAnswer, Unavailable};
use crate::broker::routing::Router;
use crate::broker::session::{OUTBOX_LIMIT, Outbox};
use crate::broker::state::BrokerState;
use crate::broker::turn::Turn;

pub struct Driver {
    pub connection: Connection,
    /// What the stream has not taken yet.
    blocked: Option<Box<Blocked>>,
    /// The commit at which the journal will wake the task.
    wake_point: CommitPoint,
    outstanding: Option<Box<Outstanding>>,
}

pub struct Blocked {
    pub outbox: Outbox,
    pub written: usize,
    last_progress: Timestamp,
    _charge: Charge,
}

/// The answers that are still to come.
#[derive(Default)]
struct Outstanding {
    manager: Option<oneshot::Receiver<SubscriptionAnswer>>,
    hook: Option<BoxFuture<'static, Vec<Result<(), Denial>>>>,
    confirmations: VecDeque<oneshot::Receiver<()>>,
}

impl Driver {
    pub fn new(connection: Connection) -> Self {
        Self { connection, blocked: None, wake_point: CommitPoint(0), outstanding: None }
    }

    /// Must precede the first turn. The session wakes the task through `waker`.
    pub fn begin(&mut self, waker: &Waker) {
        self.connection.session().lock().set_waiter(Waiter::new(waker));
    }

    /// Returns when the next turn is due even if nothing wakes the task.
    pub fn take_turn<S: AsyncRead + AsyncWrite + Unread + Unpin>(
        &mut self,
        stream: &mut S,
        cx: &mut Context<'_>,
        broker: &BrokerState,
        now: Timestamp,
    ) -> Result<Timestamp, Close> {
        let (router, turn) = (&broker.router, &mut broker.turn(now));
        self.poll_answers(cx, turn)?;
        self.connection.resume(router, turn)?;
        SCRATCH.with_borrow_mut(|scratch| self.read(stream, scratch, cx, router, turn))?;
        self.write_blocked(stream, cx, now);
        let (outbox, wait) = self.connection.transmit(self.blocked.is_some(), router, turn)?;
        if !outbox.is_empty() {
            self.write(stream, outbox, cx, turn);
        }
        let deadline = self.wait_for(wait, cx, broker);
        match self.blocked.as_deref().map_or(Timestamp::NEVER, |it| it.last_progress + turn.limits.write_timeout) {
            timeout if timeout < now => Err(Close::WriteTimeout),
            timeout => Ok(deadline.min(timeout)),
        }
    }

    /// Releases the session. Returns the packet that is half written, if there is one, and what is to follow it.
    pub fn close(self, cause: &Close, turn: &mut Turn<'_>) -> (Option<Box<Blocked>>, LastPackets) {
        (self.blocked, self.connection.close(cause, turn))
    }

    fn poll_answers(&mut self, cx: &mut Context<'_>, turn: &Turn<'_>) -> Result<(), Close> {
        let Some(Outstanding { manager, hook, confirmations }) = self.outstanding.as_deref_mut() else { return Ok(()) };
        // The manager drops a request only when it gives up on all of them.
        let unanswered = |_| if turn.env.is_cut_off() { Close::CutOff } else { Unavailable::ShuttingDown.into() };
        if let Some(answers) = take_ready(hook, cx) {
            self.connection.handle_hook_answers(answers);
        }
        if let Some(answer) = take_ready(manager, cx) {
            let SubscriptionAnswer { outcomes, commit_point, confirmation } = answer.map_err(unanswered)?;
            if self.connection.handle_answer(outcomes, commit_point, confirmation.is_some(), turn)? {
                confirmations.extend(confirmation);
            }
        }
        while let Some(Poll::Ready(outcome)) = confirmations.front_mut().map(|first| first.poll_unpin(cx)) {
            confirmations.pop_front();
            outcome.map_err(unanswered).and_then(|()| self.connection.handle_confirmation())?;
        }
        self.outstanding.take_if(|it| it.manager.is_none() && it.hook.is_none() && it.confirmations.is_empty());
        Ok(())
    }

    /// Has the task woken by what the connection waits for. Returns the deadline, for the caller's timer.
    fn wait_for(
        &mut self,
        Wait { question, commit, deadline, next_turn }: Wait,
        cx: &mut Context<'_>,
        broker: &BrokerState,
    ) -> Timestamp {
        // The answer to a new question is polled in the next turn.
        let mut goes_on_at_once = next_turn == NextTurn::AtOnce || question.is_some();
        if let Some(question) = question {
            let (outstanding, session) = (self.outstanding.get_or_insert_default(), self.connection.session());
            match *question {
                Question::Hook(access, topics) => {
                    outstanding.hook = Some(session.principal().rights.clone().ask_each(access, topics).boxed());
                }
                Question::Manager(change) => {
                    let (reply, answer) = oneshot::channel();
                    drop(broker.commands.send(Command::ChangeSubscriptions(session.clone(), change, reply)));
                    outstanding.manager = Some(answer);
                }
            }
        }
        if let Some((point, journal)) = commit.zip(broker.env.journal())
            && !(journal.committed() < self.wake_point && self.wake_point <= point)
        {
            if journal.wake_at(point, || Waiter::new(cx.waker())) {
                self.wake_point = point
            } else {
                goes_on_at_once = true
            }
        }
        if goes_on_at_once {
            cx.waker().wake_by_ref();
        } else if next_turn == NextTurn::AfterOthers {
            reschedule(cx);
        }
        deadline
    }

    /// Reads until the stream is drained, which costs no system call to find out, or the turn has had its share.
    fn read<S: AsyncRead + Unread + Unpin>(
        &mut self,
        stream: &mut S,
        scratch: &mut [u8],
        cx: &mut Context<'_>,
        router: &Router,
        turn: &mut Turn<'_>,
    ) -> Result<(), Close> {
        let mut total = 0;
        while self.connection.wants_input() {
            if total >= scratch.len() {
                reschedule(cx);
                break;
            }
            let mut buffer = ReadBuf::new(scratch);
            if Pin::new(&mut *stream).poll_read(cx, &mut buffer)?.is_pending() {
                if self.connection.is_draining() && !stream.has_unread() {
                    self.connection.note_drained()?;
                } else if self.connection.is_silent_for_too_long(turn.now) && stream.has_unread() {
                    self.connection.note_unread(turn.now);
                }
                break;
            } else if buffer.filled().is_empty() {
                return Err(Close::Hangup);
            }
            total += buffer.filled().len();
            self.connection.receive(buffer.filled(), router, turn)?;
        }
        Ok(())
    }

    fn write<S: AsyncWrite + Unpin>(&mut self, stream: &mut S, outbox: Outbox, cx: &mut Context<'_>, turn: &Turn<'_>) {
        let mut written = 0;
        match poll_write(stream, &outbox, &mut written, cx) {
            // If writing has failed, what the client sent before that is still read to its end.
            Poll::Ready(_) => {}
            Poll::Pending => {
                // The session's outbox fills up behind this one.
                let _charge = turn.env.budget.charge(outbox.bytes.capacity() + OUTBOX_LIMIT);
                self.blocked = Some(Box::new(Blocked { outbox, written, last_progress: turn.now, _charge }));
                // The next turn tells the session that the stream is blocked.
                cx.waker().wake_by_ref();
            }
        }
    }

    fn write_blocked<S: AsyncWrite + Unpin>(&mut self, stream: &mut S, cx: &mut Context<'_>, now: Timestamp) {
        let Some(blocked) = &mut self.blocked else { return };
        let before = blocked.written;
        match poll_write(stream, &blocked.outbox, &mut blocked.written, cx) {
            Poll::Ready(_) => self.blocked = None,
            Poll::Pending if blocked.written > before => blocked.last_progress = now,
            Poll::Pending => {}
        }
    }
}

/// Polls the future, if there is one, and removes it once it is ready.
fn take_ready<F: Future + Unpin>(slot: &mut Option<F>, cx: &mut Context<'_>) -> Option<F::Output> {
    let Poll::Ready(output) = slot.as_mut()?.poll_unpin(cx) else { return None };
    *slot = None;
    Some(output)
}

/// Writes `outbox` from byte `written` to its end.
pub fn poll_write<S: AsyncWrite + Unpin>(
    stream: &mut S,
    outbox: &Outbox,
    written: &mut usize,
    cx: &mut Context<'_>,
) -> Poll<io::Result<()>> {
    let mut stream = Pin::new(stream);
    while *written < outbox.len() {
        let count = if outbox.bytes.len() == outbox.len() {
            ready!(stream.as_mut().poll_write(cx, &outbox.bytes[*written..]))?
        } else {
            let slices: SmallVec<[IoSlice<'_>; 64]> = outbox.slices(*written).take(64).collect();
            ready!(stream.as_mut().poll_write_vectored(cx, &slices))?
        };
        if count == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        *written += count;
    }
    stream.poll_flush(cx)
}

thread_local! {
    /// What all connections of a worker read into.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; 256 * 1024].into());
}
