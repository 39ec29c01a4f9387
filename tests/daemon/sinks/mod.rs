//! Sinks, against real servers.

mod exactly_once;
mod http;
mod influx;
mod kafka;
mod limits;
mod postgres;

use std::net::SocketAddr;

use serde_json::Value;

use crate::support::*;

/// `more` continues the table of the sink `out`.
fn sink(url: &str, more: &str) -> String {
    format!(
        "[dead_letters]\n[[stream]]\nname = 'meters'\nfilter = 'meters/#'\n[[sink]]\nname = 'out'\nstream = 'meters'\nurl = '{url}'\n{more}\n"
    )
}

fn database_url(address: SocketAddr) -> String {
    format!("postgres://darter:p%40ss%20word@{address}/plant")
}

fn readings(numbers: impl IntoIterator<Item = usize>) -> impl Iterator<Item = Publish> {
    numbers.into_iter().map(|number| reading(&format!("{{\"watts\": {number}}}")))
}

fn reading(payload: &str) -> Publish {
    Publish::new("meters/7/power", payload, 1)
}

/// Waits until the first sink has dealt with all that has been published, and gives its status.
#[track_caller]
fn caught_up(broker: &Broker) -> Value {
    broker.json_when(&["sinks"], |all| all[0]["lag_messages"] == 0 && all[0]["state"] == "running")[0].clone()
}

/// Waits until the first sink is in this state, with these words in its last error.
#[track_caller]
fn troubled(broker: &Broker, state: &str, words: &str) -> Value {
    let has_words = |sink: &Value| sink["last_error"].as_str().is_some_and(|error| error.contains(words));
    broker.json_when(&["sinks"], |all| all[0]["state"] == state && has_words(&all[0]))[0].clone()
}

fn letter_details(broker: &Broker) -> Vec<String> {
    let letters = broker.json_lines(&["dead-letters", "--client", "$sink/out", "--reason", "rejected"]);
    letters.iter().map(|letter| letter["detail"].as_str().unwrap().into()).collect()
}

fn listed(numbers: impl IntoIterator<Item = usize>) -> String {
    Vec::from_iter(numbers.into_iter().map(|number| number.to_string())).join("\n")
}
