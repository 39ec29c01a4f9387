//! `darter sinks`.

use hyper::Method;

use super::client::ApiClient;
use super::format::{Outcome, Output};
use super::times::{self, GivenTime};
use crate::admin::api::{Rewound, SinkStatus};
use crate::base::{counted, format_age};
use crate::cli::table::{TextTable, escaped};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Have a sink write its stream again from an earlier place, or skip to a later one. What it has written stays
    Rewind {
        name: String,
        /// An age such as 1h, a local time such as "2026-03-01 08:00", a time with its zone, an offset such as @1500,
        /// earliest or now
        #[arg(long, value_name = "TIME", value_parser = times::parse)]
        to: GivenTime,
    },
}

pub(super) fn sinks(api: &ApiClient, Options { action, output }: &Options) -> Outcome {
    let Some(Action::Rewind { name, to }) = action else {
        return output.show(&api.get::<Vec<SinkStatus>>(&["sinks"], &[])?, |all| list(all));
    };
    let rewound @ Rewound { from, to } =
        api.call(Method::POST, &["sinks", name, "rewind"], &[("to", Some(&to.text))])?;
    let count = counted(from.abs_diff(to), "message");
    let effect = if to <= from { format!("reads {count} again") } else { format!("skips {count}") };
    output.report(&rewound, format_args!("{name} goes on from @{to}, and so {effect}"))
}

pub(super) fn lag(SinkStatus { lag_messages, lag_seconds, .. }: &SinkStatus) -> String {
    if *lag_messages == 0 {
        "none".into()
    } else {
        format!("{}, {}", counted(*lag_messages, "message"), format_age(*lag_seconds))
    }
}

fn list(all: &[SinkStatus]) -> String {
    let (mut table, mut errors) =
        (TextTable::headed("SINK STREAM TO STATE AT LAG WRITTEN REJECTED MISSED"), String::new());
    for sink @ SinkStatus { name, stream, destination, state, offset, written, rejected, missed, .. } in all {
        table.row(&[
            name,
            stream,
            destination,
            state,
            &format_args!("@{offset}"),
            &lag(sink),
            written,
            rejected,
            missed,
        ]);
        if let Some((error, at)) = sink.last_error.as_ref().zip(sink.last_error_at.as_ref()) {
            errors += &format!("\n{}", escaped(format_args!("The last error of {name}, at {at}: {error}")));
        }
    }
    if all.is_empty() {
        "there are no sinks; a [[sink]] table in the configuration makes one".into()
    } else {
        table.finish() + &errors
    }
}
