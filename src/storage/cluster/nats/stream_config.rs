//! The configuration of the streams: what a node asks for, and what it accepts of streams that others have made.

use std::fmt::Display;

use serde::Deserialize;
use serde_json::{Value, json};

use super::sizes::MIN_PAYLOAD;

/// The settings that matter here, by JetStream's names. A limit of 0 or less is none.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "JetStream defines them")]
pub struct StreamConfig {
    pub num_replicas: u64,
    max_bytes: i64,
    max_msg_size: i64,
    max_msgs: i64,
    max_msgs_per_subject: i64,
    max_age: i64,
    subjects: Vec<String>,
    retention: String,
    storage: String,
    discard: String,
    persist_mode: String,
    first_seq: u64,
    no_ack: bool,
    sealed: bool,
    deny_purge: bool,
    allow_msg_counter: bool,
    subject_delete_marker_ttl: i64,
    mirror: Option<Value>,
    sources: Vec<Value>,
    subject_transform: Option<Value>,
    republish: Option<Republish>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Republish {
    src: String,
    dest: String,
    headers_only: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Log,
    Data,
    /// It has the stores and the inboxes of some partitions.
    Shard(u32),
}

impl Role {
    pub fn stream_name(self, cluster: &str) -> String {
        self.prefix(cluster).replace('.', "-")
    }

    /// The start of its subjects.
    pub fn prefix(self, cluster: &str) -> String {
        match self {
            Self::Log => format!("{cluster}.log"),
            Self::Data => format!("{cluster}.data"),
            Self::Shard(index) => format!("{cluster}.shard.{index}"),
        }
    }

    /// What its leader has to send on to the nodes: from which subjects, and to which.
    fn republished(self, cluster: &str) -> Option<(String, String)> {
        match self {
            Self::Log => Some((self.subjects(cluster), republish_subject(cluster))),
            Self::Data => None,
            Self::Shard(_) => Some((format!("{}.inbox.>", self.prefix(cluster)), inbox_subject(cluster, ">"))),
        }
    }

    pub fn config(self, cluster: &str, replicas: u8) -> Value {
        let mut config = json!({
            "name": self.stream_name(cluster),
            "subjects": [self.subjects(cluster)],
            "storage": "file",
            "retention": "limits",
            "discard": "new",
            "num_replicas": replicas,
            "allow_direct": true,
        });
        if let Some((source, destination)) = self.republished(cluster) {
            config["republish"] = json!({ "src": source, "dest": destination });
        }
        config
    }

    fn subjects(self, cluster: &str) -> String {
        format!("{}.>", self.prefix(cluster))
    }
}

impl StreamConfig {
    /// Each setting with which the stream would lose what it has acknowledged, or could not be used, and its fix.
    pub fn faults(&self, role: Role, cluster: &str) -> Vec<String> {
        let (subjects, is_log, is_data) = (role.subjects(cluster), role == Role::Log, role == Role::Data);
        let (source, destination) = role.republished(cluster).unwrap_or_default();
        let republishes = self.republish.as_ref().is_some_and(|Republish { src, dest, headers_only }| {
            (*src == source || (is_log && ["", ">"].contains(&src.as_str()))) && *dest == destination && !headers_only
        });
        let republishes_inward =
            self.republish.as_ref().is_some_and(|republish| republish.dest.starts_with(&format!("{cluster}.")));
        let rules: [(bool, &str); _] = [
            (self.subjects != [subjects.as_str()], &format!("set subjects to {subjects} alone")),
            (self.retention != "limits", "set retention to limits, as the cluster has no consumers to keep messages"),
            (self.storage != "file", "set storage to file, as memory is lost in a restart"),
            (
                self.discard != "new" && (self.max_bytes > 0 || self.max_msgs > 0),
                "set discard to new, as max_bytes or max_msgs would delete messages that wait",
            ),
            (self.max_age > 0, "set max_age to 0, as it deletes messages that wait"),
            (self.max_msgs_per_subject > 0, "set max_msgs_per_subject to -1, as many messages share a subject"),
            (
                self.max_msg_size().is_some_and(|size| size < MIN_PAYLOAD),
                &format!("set max_msg_size to -1, or to {MIN_PAYLOAD} or more"),
            ),
            (self.persist_mode == "async", "set persist_mode to default, as async acknowledges before it writes"),
            (is_log && self.first_seq > 1, "leave first_seq out, as the log is read from 1"),
            (self.no_ack, "turn no_ack off, as each write needs an answer"),
            (self.sealed, "leave sealed off, as it allows no writes"),
            (self.deny_purge, "leave deny_purge off, as space could never be freed"),
            (self.allow_msg_counter, "leave allow_msg_counter off, as it allows only counters"),
            (self.subject_delete_marker_ttl > 0, "leave subject_delete_marker_ttl out, as only Darter may write"),
            (self.mirror.is_some(), "leave mirror out, as only Darter may write"),
            (!self.sources.is_empty(), "leave sources out, as only Darter may write"),
            (self.subject_transform.is_some(), "leave subject_transform out, as messages are found by their subjects"),
            (
                !is_data && !republishes,
                &format!("set republish from {source} to {destination} without headers_only, as the nodes read that"),
            ),
            (is_data && republishes_inward, "leave republish out, as it leads to the cluster's own subjects"),
        ];
        rules.into_iter().filter(|(is_broken, _)| *is_broken).map(|(_, fix)| fix.to_owned()).collect()
    }

    pub fn max_bytes(&self) -> Option<u64> {
        limit(self.max_bytes)
    }

    pub fn max_msg_size(&self) -> Option<usize> {
        limit(self.max_msg_size)?.try_into().ok()
    }
}

pub fn limit(value: i64) -> Option<u64> {
    u64::try_from(value).ok().filter(|&value| value > 0)
}

/// Where the log's leader republishes its entries.
pub fn republish_subject(cluster: &str) -> String {
    format!("{cluster}.news.>")
}

/// Where a shard's leader republishes what comes into the inbox of a partition.
pub fn inbox_subject(cluster: &str, partition: impl Display) -> String {
    format!("{cluster}.inbox.{partition}")
}
