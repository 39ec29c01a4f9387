//! `darter publish`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::{Method, StatusCode};
use serde_json::json;

use super::client::{ApiClient, CommandError};
use super::format::{Outcome, Output};
use crate::admin::api::Published;
use crate::base::counted;
use crate::cli::output::fail;
use crate::cli::table::escaped;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    topic: String,
    #[arg(required_unless_present = "stdin", allow_negative_numbers = true)]
    payload: Option<OsString>,
    /// Take the payload from standard input
    #[arg(long, conflicts_with = "payload")]
    stdin: bool,
    /// At 1 and 2, the command ends once the message is as safe as PUBACK would say
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=2))]
    qos: u8,
    /// Keep it as the topic's last value. An empty payload removes that
    #[arg(long)]
    retain: bool,
    /// Publish it only after so long, such as 10m. The broker needs a [delayed] table
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    delay: Option<u32>,
    #[command(flatten)]
    output: Output,
}

pub(super) fn publish(
    api: &ApiClient,
    Options { topic, payload, stdin, qos, retain, delay, output }: Options,
) -> Outcome {
    let mut payload = payload.unwrap_or_default().into_vec();
    if stdin {
        io::stdin().read_to_end(&mut payload).map_err(|cause| CommandError::Standard("read standard input", cause))?;
    }
    let mut body =
        json!({ "topic": topic, "payload_base64": BASE64_STANDARD.encode(&payload), "qos": qos, "retain": retain });
    if let Some(seconds) = delay {
        body["delay_seconds"] = seconds.into();
    }
    let published = match api.send(Method::POST, &["publish"], &[], &body) {
        // A schema's refusal is no fault of the command line.
        Err(CommandError::Refused(StatusCode::UNPROCESSABLE_ENTITY, cause)) => return Ok(fail(escaped(cause))),
        answer => answer?,
    };
    output.show(&published, |&Published { matched, duplicate, delayed_id, ref recipients, .. }| {
        if let Some(id) = delayed_id {
            return format!("it waits until it is due, under the id {id}");
        }
        let outcome = match (duplicate, matched, retain) {
            (true, ..) => "not published: it repeats a request id",
            (_, _, true) if payload.is_empty() => "published, and the retained message is removed",
            (_, _, true) => "published and retained",
            (_, true, _) => "published",
            (_, false, _) => "published, but nobody subscribes to the topic",
        };
        let discards = recipients.discarded.iter().map(|(reason, &count)| (counted(count, "recipient"), reason));
        discards.fold(outcome.into(), |text, (whom, reason)| format!("{text}; discarded for {whom} ({reason})"))
    })
}

fn whole_seconds(text: &str) -> Result<u32, &'static str> {
    let delay = humantime::parse_duration(text).ok().filter(|delay| delay.subsec_nanos() == 0);
    let seconds = delay.and_then(|delay| delay.as_secs().try_into().ok());
    seconds.or_else(|| text.parse().ok()).ok_or("give a whole number of seconds, or a length of time such as 10m")
}
