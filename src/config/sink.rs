//! The `[[sink]]` tables.

use std::time::Duration;

use hyper::header::{HeaderName, HeaderValue};
use toml::de::DeValue;

use super::auth::Secret;
use super::bridge::ClientTls;
use super::problem::{BadValue, ConfigFault, Warning};
use super::processing::{expression, read_selector};
use super::sink_url::SinkUrl;
use super::stream::Stream;
use super::table::Table;
use super::value::{TIMEOUTS, choice, count, duration, field, label, text};
use crate::processing::{Expression, Selector};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sink {
    pub name: String,
    pub stream: String,
    pub selector: Selector,
    /// Those that its filter binds.
    pub bound_names: Vec<String>,
    pub url: UrlSource,
    /// In the order of the file. With none, each message is written whole.
    pub columns: Vec<(String, Expression)>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub tls: Option<ClientTls>,
    /// The most messages in one write.
    pub batch_size: Option<usize>,
    pub timeout: Duration,
    pub table: Option<String>,
    pub format: Option<HttpFormat>,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// Lines of `Name: value`.
    pub secret_headers: Option<Secret>,
    pub measurement: Option<String>,
    pub tags: Option<Vec<(String, Expression)>>,
    pub topic: Option<String>,
    pub key: Option<Expression>,
    /// The mechanism, as Kafka spells it.
    pub sasl: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum UrlSource {
    Given(SinkUrl),
    Secret(Secret),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HttpFormat {
    Json,
    Ndjson,
    Influx,
}

impl Sink {
    pub(super) fn read_all(root: &mut Table, streams: &[Stream]) -> Vec<Self> {
        let mut sinks = Vec::new();
        root.tables("sink", |table| {
            let Some(sink) = Self::read(table) else { return };
            sink.check(table, &sinks, streams);
            sinks.push(sink);
        });
        if sinks.len() > MAX_SINKS {
            root.fault("sink", ConfigFault::TooMany("sinks", MAX_SINKS));
        } else if !sinks.is_empty() && !root.has("dead_letters") {
            root.warn("sink", Warning::SinkWithoutDeadLetters);
        }
        sinks
    }

    fn read(table: &mut Table) -> Option<Self> {
        let (name, stream) = (table.require("name", label), table.require("stream", label));
        let (selector, names) = read_selector(table, true);
        table.require_any(&["url", "url_file", "url_env"]);
        let (given, secret) =
            (table.get("url", |value| Ok(text(value)?.parse()?)), Secret::read(table, "url_file", "url_env"));
        if given.is_some() && secret.is_some() {
            table.fault("url", ConfigFault::Exclusive("url", "url_file or url_env"));
        }
        let mut expressions = |key| table.entries(key, |name, value| Ok((name.into(), expression(&names)(value)?)));
        let (columns, tags) = (expressions("columns").unwrap_or_default(), expressions("tags"));
        Some(Self {
            selector,
            columns,
            tags,
            username: table.get("username", field),
            password: Secret::read(table, "password_file", "password_env"),
            tls: table.table("tls", ClientTls::read),
            batch_size: table.get("batch_size", count(1..=1_000_000)),
            timeout: table.get("timeout", duration(TIMEOUTS)).unwrap_or(Duration::from_secs(30)),
            table: table.get("table", field),
            format: table.get("format", choice(FORMATS)),
            headers: table.entries("headers", header).unwrap_or_default(),
            secret_headers: Secret::read(table, "headers_file", "headers_env"),
            measurement: table.get("measurement", field),
            topic: table.get("topic", field),
            key: table.get("key", expression(&names)),
            sasl: table.get("sasl", choice(MECHANISMS)),
            bound_names: names.bound,
            url: given.map(UrlSource::Given).or(secret.map(UrlSource::Secret))?,
            name: name?,
            stream: stream?,
        })
    }

    fn check(&self, table: &Table, earlier: &[Self], streams: &[Stream]) {
        if earlier.iter().any(|other| other.name == self.name) {
            table.refuse("name", BadValue::Expected("different for each sink"));
        }
        match streams.iter().find(|stream| stream.name == self.stream) {
            None => table.refuse("stream", BadValue::Expected("the name of a [[stream]]")),
            Some(stream) => {
                let is_fed = |filter: &String| self.selector.matches(filter);
                if !stream.filters.is_empty() && !stream.filters.iter().any(is_fed) {
                    table.warn("filter", Warning::SinkOutsideStream);
                }
            }
        }
        if let UrlSource::Given(url) = &self.url {
            self.faults_with(url).for_each(|(key, fault)| table.fault(key, fault));
            if self.tls.is_none() && url.is_unprotected() {
                table.warn("url", Warning::SinkInClear);
            }
        }
    }

    /// The keys that do not go with `url`, each with its fault.
    pub fn faults_with(&self, url: &SinkUrl) -> impl Iterator<Item = (&'static str, ConfigFault)> + use<> {
        let [postgres, http, kafka] = [
            (matches!(url, SinkUrl::Postgres { .. }), "a postgres:// URL"),
            (matches!(url, SinkUrl::Http(_)), "an http:// or https:// URL"),
            (matches!(url, SinkUrl::Kafka { .. }), "a kafka:// URL"),
        ];
        let influx = (self.format == Some(HttpFormat::Influx), "format = \"influx\"");
        let is_single = http.0 && self.format.is_none_or(|format| format == HttpFormat::Json);
        let (has_login, tls) = (self.username.is_some() && self.password.is_some(), self.tls.as_ref());
        let needs = [
            ("table", self.table.is_some(), postgres),
            ("format", self.format.is_some(), http),
            ("format", influx.0, (url.takes_nanoseconds(), "a URL without precision, since it writes nanoseconds")),
            ("headers", !self.headers.is_empty() || self.secret_headers.is_some(), http),
            ("measurement", self.measurement.is_some(), influx),
            ("tags", self.tags.is_some(), influx),
            ("batch_size", self.batch_size.is_some(), (!is_single, "a format other than \"json\"")),
            ("topic", self.topic.is_some(), kafka),
            ("key", self.key.is_some(), kafka),
            ("sasl", self.sasl.is_some(), kafka),
            ("sasl", self.sasl.is_some(), (has_login, "username, and password_file or password_env")),
            ("username", kafka.0 && self.username.is_some(), (self.sasl.is_some(), "sasl")),
            ("tls", self.tls.is_some(), (url.allows_tls(), "a URL that does not rule TLS out")),
            ("tls", tls.is_some_and(|tls| tls.server_name.is_some()), (http.0, "an https:// URL for server_name")),
            ("tls", tls.is_some(), (tls.is_some_and(|tls| tls.alpn.is_empty()), "to be without alpn")),
            ("tls", kafka.0, (tls.is_none_or(|tls| tls.ca_file.len() <= 1), "a single ca_file for Kafka")),
        ];
        let unmet = needs.into_iter().filter(|(_, is_given, (is_met, _))| *is_given && !is_met);
        unmet.map(|(key, _, (_, needed))| (key, ConfigFault::Needs(key, needed)))
    }
}

fn header(name: &str, value: &DeValue) -> Result<(HeaderName, HeaderValue), BadValue> {
    let header = name.parse().ok().zip(text(value)?.parse().ok());
    header.ok_or(BadValue::Expected("an HTTP header, with a name that has no spaces and a value of one line"))
}

const FORMATS: &[(&str, HttpFormat)] =
    &[("json", HttpFormat::Json), ("ndjson", HttpFormat::Ndjson), ("influx", HttpFormat::Influx)];
const MECHANISMS: &[(&str, &str)] =
    &[("plain", "PLAIN"), ("scram-sha-256", "SCRAM-SHA-256"), ("scram-sha-512", "SCRAM-SHA-512")];
const MAX_SINKS: usize = 100;
