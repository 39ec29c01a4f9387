//! `darter store verify`, `repair`, `migrate` and `restore`.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::output::{Exit, fail, misconfigured, print_error, print_labelled, print_result};
use crate::config::Config;
use crate::daemon::setup::Setup;
use crate::storage::cluster::{self, BACKUP_FILE, ClusterError, ClusterSetup, Migrated};
use crate::storage::local::{self, Repair, StoreError, Summary};

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(subcommand)]
    action: Action,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Check every file of the store, and change nothing
    Verify,
    /// Save what can be saved of a damaged store, keep the original files, and say what was lost
    Repair,
    /// Copy the store into the cluster that the configuration names
    Migrate,
    /// Fill the empty cluster that the configuration names from a backup of a cluster
    Restore {
        /// The folder that `darter backup` has written
        dir: PathBuf,
    },
}

pub(super) fn store(config: &Config, options: &Options) -> Exit {
    let dir = &config.storage.dir;
    let outcome = match &options.action {
        Action::Verify => local::verify(dir).map(|store| (json!({ "store": store }), describe_store(&store))),
        Action::Repair => local::repair(dir).map(|repair| (json!(repair), describe_repair(&repair))),
        Action::Migrate => return in_cluster(config, options, |plan| migrate(plan, config)),
        Action::Restore { dir } => {
            return in_cluster(config, options, |plan| restore(plan, config, &dir.join(BACKUP_FILE)));
        }
    };
    match outcome {
        Ok((mut object, _)) if options.json => {
            object["sound"] = true.into();
            print_result(object, Exit::Success)
        }
        Ok((_, text)) => print_result(format_args!("{}: {text}", dir.display()), Exit::Success),
        Err(error) if options.json => {
            print_result(json!({ "sound": false, "error": error.to_string() }), Exit::Failure)
        }
        Err(error @ (StoreError::NoStore { .. } | StoreError::InUse { .. })) if config.cluster.is_some() => {
            fail(format!("{error}; a cluster keeps its data in JetStream, where this command does not apply"))
        }
        Err(error) => fail(error),
    }
}

/// `action` gives its result as JSON, and as text.
fn in_cluster(
    config: &Config,
    options: &Options,
    action: impl FnOnce(&ClusterSetup) -> Result<(Value, String), ClusterError>,
) -> Exit {
    let plan = match Setup::of(config.clone()) {
        Ok(setup) => setup.cluster,
        Err(error) => return misconfigured(error),
    };
    let Some(plan) = plan else {
        print_error("the configuration has no [cluster] table, so there is no cluster to copy into");
        return Exit::Misconfigured;
    };
    match action(&plan) {
        Ok((object, _)) if options.json => print_result(object, Exit::Success),
        Ok((_, text)) => print_result(text, Exit::Success),
        Err(error) if options.json => print_result(json!({ "error": error.to_string() }), Exit::Failure),
        Err(error) => fail(error),
    }
}

fn migrate(plan: &ClusterSetup, config: &Config) -> Result<(Value, String), ClusterError> {
    let on_delay = || {
        print_labelled("warning", "the copy is complete; waiting for the nodes to open it, whose logs name any failure")
    };
    let counts @ Migrated { sessions, queued, retained, users, delayed, streams_left } =
        &cluster::migrate(plan, &config.storage, on_delay)?;
    let mut text = format!("copied into the cluster {}; the store itself is as it was\n", plan.settings.name);
    text += &format!("sessions: {sessions}, queued messages: {queued}, retained messages: {retained}");
    text.extend(delayed.map(|delayed| format!(", delayed messages: {delayed}")));
    text.extend(users.map(|users| format!(", users: {users}")));
    if !streams_left.is_empty() {
        text += &format!("\nthese streams stay behind, with their readers: {}", streams_left.join(", "));
    }
    Ok((json!(counts), text))
}

fn restore(plan: &ClusterSetup, config: &Config, file: &Path) -> Result<(Value, String), ClusterError> {
    let backup = File::open(file).map_err(|cause| ClusterError::File(file.into(), cause))?;
    let sessions = cluster::restore(plan, &config.storage, backup)?;
    Ok((
        json!({ "sessions": sessions }),
        format!("restored into the cluster {}; start its nodes\nsessions: {sessions}", plan.settings.name),
    ))
}

fn describe_store(
    &Summary { files, bytes, sessions, queued, retained, streamed, users, torn_bytes, .. }: &Summary,
) -> String {
    let mut text = format!(
        "the store is sound\nfiles: {files}, bytes: {bytes}, sessions: {sessions}, queued messages: {queued}, \
         retained messages: {retained}"
    );
    if streamed > 0 {
        text += &format!(", messages in streams: {streamed}");
    }
    if users > 0 {
        text += &format!(", users: {users}");
    }
    if torn_bytes > 0 {
        text += &format!("\nthe next start will cut off an unfinished write of {torn_bytes} bytes");
    }
    text
}

fn describe_repair(Repair { originals, losses, store }: &Repair) -> String {
    let Some(originals) = originals else { return format!("nothing to repair; {}", describe_store(store)) };
    let losses: String = losses.iter().map(|loss| format!("  {loss}\n")).collect();
    format!("repaired\n{losses}the original files are in {originals}\n{}", describe_store(store))
}
