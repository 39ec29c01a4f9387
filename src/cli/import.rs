//! `darter import mosquitto`.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde_json::json;

use super::output::{Exit, print_error, print_result, progress};
use super::table::{TextTable, escaped};
use crate::import::{self, DatabaseCounts, ImportError, ImportedListener, Release, Report, Severity};

#[derive(clap::Subcommand)]
pub(super) enum Source {
    /// Convert the configuration, passwords, ACLs, dynamic security and database. Stop Mosquitto first, so that the database is current
    Mosquitto {
        /// Its mosquitto.conf
        conf: PathBuf,
        /// A new or empty folder for darter.toml and all that belongs to it
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// The release that is being replaced. By default 2.0, or 2.1 if a directive shows it
        #[arg(long, value_name = "RELEASE")]
        from: Option<Release>,
        /// Where mosquitto.db is, if not where CONF says, as with a container's volume
        #[arg(long, value_name = "FILE")]
        database: Option<PathBuf>,
        /// Print the result as one JSON object
        #[arg(long)]
        json: bool,
    },
}

pub(super) fn import(Source::Mosquitto { conf, out, from, database, json }: &Source) -> Exit {
    let bar = progress(0);
    let outcome = import::mosquitto(conf, out, *from, database.as_deref(), &bar);
    bar.finish_and_clear();
    let error = match outcome {
        Ok(report) if *json => return print_result(json!({ "imported": true, "report": report }), Exit::Success),
        Ok(report) => return print_result(describe(&report, out), Exit::Success),
        Err(error) => error,
    };
    let report = if let ImportError::Stopped(report) = &error { Some(report) } else { None };
    let exit =
        if report.is_some_and(|report| report.has(Severity::Faulty)) { Exit::Misconfigured } else { Exit::Failure };
    if *json {
        return print_result(json!({ "imported": false, "error": error.to_string(), "report": report }), exit);
    }
    for finding in report.iter().flat_map(|report| &report.findings) {
        if let Some(text) = escaped(finding).strip_prefix("error: ") {
            print_error(text);
        }
    }
    error.to_string().lines().for_each(|line| print_error(escaped(line)));
    exit
}

fn describe(report: &Report, out: &Path) -> String {
    let release = report.release.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    let warnings = report.warnings.iter().map(|warning| format!("warning: {warning}"));
    let lines = report.findings.iter().map(ToString::to_string).chain(warnings);
    let findings = String::from_iter(lines.map(|line| escaped(line) + "\n"));
    let mut table = TextTable::headed("LISTENER TRANSPORT ADMITS TOPICS");
    for listener in &report.listeners {
        let transport = match (listener.websocket, &listener.tls) {
            (false, None) => "TCP",
            (false, Some(_)) => "TLS",
            (true, None) => "WebSocket",
            (true, Some(_)) => "WebSocket with TLS",
        };
        let without_acl = if listener.anonymous_roles.is_some() { "as the roles say" } else { "all" };
        let topics = listener.acl_file.as_ref().map_or(without_acl.into(), |file| format!("as {file} says"));
        table.row(&[&listener.bind, &transport, &describe_logins(listener), &topics]);
    }
    let mut stored = report.database.as_ref().map(describe_database).unwrap_or_default();
    stored
        .extend(report.directory.as_ref().map(|counts| format!("users: {}, roles: {}\n", counts.users, counts.roles)));
    let (table, config) = (table.finish(), out.join("darter.toml"));
    format!(
        "Read as Mosquitto {release} would.\n{findings}\n{table}\n{stored}Run it with: darter -c {}",
        config.display()
    )
}

fn describe_logins(
    ImportedListener { tls, allow_anonymous, password_file, anonymous_roles, .. }: &ImportedListener,
) -> String {
    let users = password_file.as_deref().or(anonymous_roles.as_ref().map(|_| "the directory"));
    let by_login = match (users, allow_anonymous) {
        _ if tls.as_ref().is_some_and(|tls| tls.identity && tls.psk_file.is_some()) => {
            return "holders of a pre-shared key, under its identity".into();
        }
        _ if tls.as_ref().is_some_and(|tls| tls.identity) => {
            return "holders of a certificate, under its common name".into();
        }
        (Some(file), true) => format!("the users in {file}, and anonymous clients"),
        (Some(file), false) => format!("the users in {file}"),
        (None, true) => "anyone".into(),
        (None, false) => "nobody".into(),
    };
    by_login
        + match tls {
            Some(tls) if tls.cert.is_none() => ", with a pre-shared key",
            Some(tls) if tls.client_ca.is_some() && tls.psk_file.is_some() => {
                ", with a certificate or a pre-shared key"
            }
            Some(tls) if tls.client_ca.is_some() => ", with a certificate",
            _ => "",
        }
}

fn describe_database(
    &DatabaseCounts { retained, sessions, subscriptions, queued, in_flight, expired, broken, unreferenced, .. }: &DatabaseCounts,
) -> String {
    let mut text = format!(
        "retained messages: {retained}, sessions: {sessions}, subscriptions: {subscriptions}, queued messages: {queued}, \
         in flight: {in_flight}\n"
    );
    let left_out = [
        (expired, "sessions and messages that had expired"),
        (broken, "records that name a missing message or a filter that is not valid"),
        (
            unreferenced,
            "messages that no session or topic holds; they were for clean sessions, or the file is cut short",
        ),
    ];
    let left_out = left_out.iter().filter(|(count, _)| *count > 0);
    text.extend(left_out.map(|(count, what)| format!("left out: {count} {what}\n")));
    text
}
