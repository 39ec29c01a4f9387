//! `darter store verify`, `repair` and `migrate`.

use serde_json::json;

use super::output::{Exit, fail, misconfigured, print_error, print_result};
use crate::config::Config;
use crate::daemon::setup::Setup;
use crate::storage::cluster::{self, Migrated};
use crate::storage::local::{self, Repair, Summary};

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
}

pub(super) fn store(config: &Config, options: &Options) -> Exit {
    let dir = &config.storage.dir;
    let outcome = match options.action {
        Action::Verify => local::verify(dir).map(|store| (json!({ "store": store }), describe_store(&store))),
        Action::Repair => local::repair(dir).map(|repair| (json!(repair), describe_repair(&repair))),
        Action::Migrate => return migrate(config, options),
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
        Err(error) => fail(error),
    }
}

fn migrate(config: &Config, options: &Options) -> Exit {
    let plan = match Setup::of(config.clone()) {
        Ok(setup) => setup.cluster,
        Err(error) => return misconfigured(error),
    };
    let Some(plan) = plan else {
        print_error("the configuration has no [cluster] table, so there is no cluster to copy the store into");
        return Exit::Misconfigured;
    };
    match cluster::migrate(&plan, &config.storage) {
        Ok(counts) if options.json => print_result(json!(counts), Exit::Success),
        Ok(Migrated { sessions, queued, retained, users, streams_left, delayed_left }) => {
            let name = &plan.settings.name;
            let counts = format!("sessions: {sessions}, queued messages: {queued}, retained messages: {retained}");
            let mut text = format!("copied into the cluster {name}; the store itself is as it was\n{counts}");
            text.extend(users.map(|users| format!(", users: {users}")));
            if !streams_left.is_empty() {
                text += &format!(
                    "\na cluster keeps no streams, so these and their readers stay behind: {}",
                    streams_left.join(", ")
                );
            }
            text.extend(delayed_left.map(|count| format!("\na cluster delays no messages, so {count} stay behind")));
            print_result(text, Exit::Success)
        }
        Err(error) if options.json => print_result(json!({ "error": error.to_string() }), Exit::Failure),
        Err(error) => fail(error),
    }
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
