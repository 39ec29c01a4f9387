//! `darter drain`.

use std::num::NonZeroU32;
use std::thread::sleep;
use std::time::Duration;

use hyper::Method;
use indicatif::ProgressBar;

use super::client::{ApiClient, CommandError};
use super::format::{Outcome, Output};
use crate::admin::api::Drain;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// How many clients to disconnect in a second; 500 by default
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    /// Admit clients again
    #[arg(long, conflicts_with = "rate")]
    cancel: bool,
    #[command(flatten)]
    output: Output,
}

/// Returns once the last client has gone, and in a cluster the last session.
pub(super) fn drain(api: &ApiClient, &Options { rate, cancel, output }: &Options) -> Outcome {
    if cancel {
        return output.show(&api.call::<Drain>(Method::DELETE, &["drain"], &[])?, |_| "clients are admitted".into());
    }
    let rate = rate.map(|rate| rate.to_string());
    let mut state: Drain = api.call(Method::POST, &["drain"], &[("rate", rate.as_deref())])?;
    let (total, bar) = (state.clients, ProgressBar::new(state.clients));
    while state.draining && state.clients + state.sessions > 0 {
        sleep(POLL_INTERVAL);
        state = api.get(&["drain"], &[])?;
        bar.set_position(total.saturating_sub(state.clients));
    }
    bar.finish_and_clear();
    if !state.draining {
        return Err(CommandError::DrainCancelled);
    }
    output.show(&state, |_| "drained; no client is admitted until a restart or `darter drain --cancel`".into())
}

const POLL_INTERVAL: Duration = Duration::from_millis(500);
