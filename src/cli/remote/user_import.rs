//! `darter users import` and `darter users export`.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use hyper::{Method, StatusCode};
use indicatif::{ProgressBar, ProgressStyle};

use super::client::{ApiClient, CommandError, flag};
use super::format::{Outcome, Output};
use super::messages::print_line;
use crate::admin::api::{ImportProgress, Imported};
use crate::base::spreadsheet::add_row;
use crate::cli::output::{Exit, print_labelled};
use crate::cli::table::escaped;
use crate::config::Config;

#[derive(clap::Args)]
pub(super) struct Options {
    /// CSV with the columns name, password or hash, and roles; or a password file. Use /dev/stdin for a pipe
    file: PathBuf,
    /// Check every row, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Make up a password for each new user who would have none, and print those as CSV, once
    #[arg(long)]
    generate: bool,
    /// A role that every user of the file gets. Repeat it for each
    #[arg(long)]
    role: Vec<String>,
}

pub(super) fn import(api: &ApiClient, config: &Config, options: &Options, output: Output) -> Outcome {
    let file = fs::read(&options.file).map_err(|cause| CommandError::File(options.file.clone(), cause))?;
    let roles = Some(options.role.join(",")).filter(|roles| !roles.is_empty());
    let query = [("dry_run", flag(options.dry_run)), ("generate", flag(options.generate)), ("roles", roles.as_deref())];
    let answer = thread::scope(|scope| {
        let (_is_running, has_ended) = mpsc::channel();
        scope.spawn(move || show_progress(config, &has_ended));
        api.upload(Method::POST, &["users"], &query, file.into())
    });
    let imported: Imported = answer.map_err(|error| match error {
        CommandError::Refused(StatusCode::UNPROCESSABLE_ENTITY, text) => CommandError::BadFile(text),
        error => error,
    })?;
    let Imported { added, changed, unchanged, ignored_columns, replacing_password_file, passwords } = &imported;
    if !ignored_columns.is_empty() {
        print_labelled("warning", escaped(format_args!("these columns were ignored: {}", ignored_columns.join(", "))));
    }
    replacing_password_file.iter().for_each(|name| warn_of_password_file(name));
    let counts = format!("added: {added}, changed: {changed}, unchanged: {unchanged}");
    if options.dry_run {
        return output.report(&imported, format_args!("every row is valid, and nothing was changed; to be {counts}"));
    } else if !options.generate {
        return output.report(&imported, format_args!("users {counts}"));
    }
    let mut table = Vec::new();
    add_row(["name", "password"], &mut table);
    passwords.iter().for_each(|row| add_row(row.iter().map(String::as_str), &mut table));
    let done = format_args!("users {counts}; passwords generated, and shown only here: {}", passwords.len());
    output.show_secret(&imported, &String::from_utf8_lossy(&table), done)
}

pub(super) fn warn_of_password_file(name: &str) {
    let effect = "The directory's user takes its place, with the ACL's rights for that name";
    print_labelled("warning", escaped(format_args!("the password file has {name} too. {effect}")));
}

pub(super) fn export(api: &ApiClient) -> Outcome {
    api.lines(&["users-export"], &[], |line| print_line(line.trim_end())).map(|()| Exit::Success)
}

/// On a terminal, and until `has_ended` is disconnected.
fn show_progress(config: &Config, has_ended: &Receiver<()>) {
    let bar = ProgressBar::new_spinner().with_message("checking and storing the users");
    let Some(api) = ApiClient::of(config, None).ok().filter(|_| !bar.is_hidden()) else { return };
    let style = ProgressStyle::with_template("{wide_bar} {pos} of {len} passwords hashed, {eta} left");
    let mut style = Some(style.expect("the template is valid"));
    while has_ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
        if let Ok(ImportProgress { hashed, passwords: count @ 1.., .. }) = api.get(&["users-import"], &[]) {
            style.take().into_iter().for_each(|style| bar.set_style(style));
            bar.set_length(count as u64);
            bar.set_position(hashed as u64);
        }
        bar.tick();
    }
    bar.finish_and_clear();
}
