//! Brokers that `darter import mosquitto` has set up.

mod differential;
mod dynamic_security;
mod samples;

use std::fs;
use std::path::Path;

use serde_json::Value;
use toml::Table;

use crate::support::*;

/// Imports `conf`, and runs the result on free ports. Also gives the report, which has the ports that it asked for.
#[track_caller]
fn imported(conf: &Path) -> (Broker, Value) {
    let mut broker = Broker::prepare("");
    let report = broker.json(&["import", "mosquitto", conf.to_str().unwrap(), "--out", "out"])["report"].take();
    for entry in fs::read_dir(broker.folder().join("out")).unwrap().map(Result::unwrap) {
        fs::rename(entry.path(), broker.folder().join(entry.file_name())).unwrap();
    }
    let mut config: Table = fs::read_to_string(broker.folder().join("darter.toml")).unwrap().parse().unwrap();
    config["listener"].as_array_mut().unwrap().iter_mut().for_each(|listener| listener["bind"] = "127.0.0.1:0".into());
    config.extend("log.format = 'json'".parse::<Table>().unwrap());
    broker.write("darter.toml", config.to_string());
    broker.run();
    (broker, report)
}

/// The topics of what has been delivered at QoS 0 by the time of a ping.
fn delivered(client: &mut Client) -> Vec<String> {
    client.write(&[0xC0, 0]);
    std::iter::from_fn(|| if let Packet::Publish(publish) = client.next_packet() { Some(publish.topic) } else { None })
        .collect()
}
