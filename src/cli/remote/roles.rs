//! `darter roles`.

use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::client::{ApiClient, CommandError};
use super::format::{Outcome, Output};
use crate::admin::api::{RoleInfo, UserInfo};
use crate::auth::directory::{Change, Contents, Role, RoleDefinition, User};
use crate::cli::table::TextTable;
use crate::config::{Config, Diagnostic};
use crate::storage::local::DirectoryFile;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a role, or replace all of one. In a filter, %u is the user name and %c the client id
    Set {
        name: String,
        /// Topics that it may publish to. Repeat this and the next options for each filter
        #[arg(long, value_name = "FILTER")]
        publish: Vec<String>,
        /// Topics that it may receive
        #[arg(long, value_name = "FILTER")]
        subscribe: Vec<String>,
        /// Topics that it may not use at all, whatever else grants them
        #[arg(long, value_name = "FILTER")]
        deny: Vec<String>,
        /// Topics that it may not publish to
        #[arg(long, value_name = "FILTER")]
        deny_publish: Vec<String>,
        /// Topics that it may not receive
        #[arg(long, value_name = "FILTER")]
        deny_subscribe: Vec<String>,
        /// Of a client's roles that name a topic, those with the highest priority decide
        #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
        priority: i32,
    },
    /// List the roles with their filters
    List,
    /// Show one role
    Show { name: String },
    /// Delete a role. Its users lose what it granted and denied
    Delete { name: String },
}

pub(super) fn roles(api: &ApiClient, Options { action, output }: Options) -> Outcome {
    match action {
        Action::Set { name, publish, subscribe, deny, deny_publish, deny_subscribe, priority } => {
            let definition = RoleDefinition { publish, subscribe, deny, deny_publish, deny_subscribe, priority };
            let role: RoleInfo = api.send(Method::PUT, &["roles", &name], &[], &json!(definition))?;
            output.report(&role, format_args!("set the role {name}; users who have it: {}", role.users))
        }
        Action::List => output.show(&api.list("roles", &[])?, |roles| table(roles)),
        Action::Show { name } => {
            output.show(&api.get(&["roles", &name], &[])?, |role| table(std::slice::from_ref(role)))
        }
        Action::Delete { name } => {
            let role: RoleInfo = api.call(Method::DELETE, &["roles", &name], &[])?;
            output.report(&role, format_args!("deleted the role {name}; users who had it: {}", role.users))
        }
    }
}

/// As much of the directory as decides on the rights of a user, or of anonymous clients. It comes from the running
/// broker, or else from its store.
pub(in crate::cli) fn directory_for(
    config: &Config,
    user: Option<&str>,
    timeout: Option<Duration>,
) -> Result<Contents, Diagnostic> {
    match ask_for_directory(&ApiClient::of(config, timeout)?, config, user) {
        Err(error)
            if config.cluster.is_none() && matches!(error.downcast_ref(), Some(CommandError::NotRunning { .. })) =>
        {
            Ok(DirectoryFile::read(&config.storage.dir)?)
        }
        outcome => outcome,
    }
}

fn ask_for_directory(api: &ApiClient, config: &Config, user: Option<&str>) -> Result<Contents, Diagnostic> {
    let mut contents = Contents::default();
    let mut names = Vec::from_iter(config.listeners.iter().flat_map(|listener| listener.auth.anonymous_roles.clone()));
    if let Some(UserInfo { name, roles, disabled, expired, .. }) =
        user.map(|user| find(api, "users", user)).transpose()?.flatten()
    {
        names.extend(roles.clone());
        contents
            .apply(Change::User(User { name, roles, is_disabled: disabled || expired, ..User::default() }.encode()?));
    }
    for name in names {
        if let Some(role) = find::<RoleInfo>(api, "roles", &name)? {
            contents.apply(Change::Role(Arc::new(Role::new(&name, role.into_definition())?)));
        }
    }
    Ok(contents)
}

fn find<T: DeserializeOwned>(api: &ApiClient, list: &str, name: &str) -> Result<Option<T>, CommandError> {
    match api.get(&[list, name], &[]) {
        Err(CommandError::Refused(StatusCode::NOT_FOUND, _)) => Ok(None),
        found => found.map(Some),
    }
}

/// A row for each filter.
fn table(roles: &[RoleInfo]) -> String {
    let mut table = TextTable::headed("ROLE USERS PRIORITY RULE FILTER");
    for RoleInfo { name, publish, subscribe, deny, deny_publish, deny_subscribe, priority, users } in roles {
        let lists = [
            ("publish", publish),
            ("subscribe", subscribe),
            ("deny", deny),
            ("deny-publish", deny_publish),
            ("deny-subscribe", deny_subscribe),
        ];
        let mut rules =
            lists.into_iter().flat_map(|(rule, filters)| filters.iter().map(move |filter| (rule, &**filter)));
        let (rule, filter) = rules.next().unwrap_or(("-", "-"));
        table.row(&[name, users, priority, &rule, &filter]);
        rules.for_each(|(rule, filter)| table.row(&[&"", &"", &"", &rule, &filter]));
    }
    table.finish()
}
