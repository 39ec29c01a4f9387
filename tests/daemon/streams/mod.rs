//! Streams, replay, queues and dead letters.

mod commands;
mod dead_letters;
mod limits;
mod queues;
mod replay;
mod rights;

use serde_json::Value;

use crate::support::*;

const METERS: &str = "[[stream]]\nname = 'meters'\nfilter = 'meters/#'\n";

fn readings(numbers: impl IntoIterator<Item = usize>, qos: u8) -> impl Iterator<Item = Publish> {
    numbers
        .into_iter()
        .map(move |number| Publish::new(&format!("meters/{}/power", number % 10), number.to_string(), qos))
}

/// The lowest QoS at which a message is in its stream once it has been accepted. A cluster adds QoS 0 a moment later.
fn qos_kept_at_once() -> u8 {
    is_spread().into()
}

fn user_property<'a>(publish: &'a Publish, wanted: &str) -> Option<&'a str> {
    publish.properties.iter().find_map(|property| match property {
        UserProperty(name, value) if name == wanted => Some(&**value),
        _ => None,
    })
}

/// One field of each line, as text.
fn column(lines: &[Value], key: &str) -> Vec<String> {
    lines.iter().map(|line| line[key].as_str().map_or_else(|| line[key].to_string(), Into::into)).collect()
}

fn numbers(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(|number| number.to_string()).collect()
}

/// Leaves an offline session with one subscription at QoS 2.
fn sleeper(broker: &Broker, id: &str, filter: &str) -> Connect {
    let connect = Connect::persistent(V5, id);
    let mut client = broker.connect(&connect);
    client.subscribe(filter, 2);
    client.disconnect();
    connect
}
