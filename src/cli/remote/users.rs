//! `darter users`.

use std::num::NonZeroU32;

use hyper::Method;
use serde_json::{Value, json};

use super::client::{ApiClient, CommandError, flag};
use super::format::{Outcome, Output};
use super::{certificates, user_import};
use crate::admin::api::{DeletedUser, UserInfo};
use crate::auth::{DEFAULT_ROUNDS, new_hash};
use crate::cli::output::print_labelled;
use crate::cli::password_input::{read_password, rounds};
use crate::cli::table::{TextTable, or_dash};
use crate::config::Config;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a user
    Add {
        name: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        password: Password,
    },
    /// List the users
    List {
        /// Only those whose name holds this text
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// Only those with this role
        #[arg(long)]
        role: Option<String>,
    },
    /// Show one user
    Show { name: String },
    /// Change a user's roles, expiry or client id. What is not given stays
    Set {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a user's password, which disconnects the clients that gave the old one
    Passwd {
        name: String,
        #[command(flatten)]
        password: Password,
    },
    /// Disconnect a user, and refuse it until it is enabled. Its sessions go on queueing
    Disable { name: String },
    /// Admit a disabled user again
    Enable { name: String },
    /// Delete a user, disconnect it, and revoke its certificates
    Delete {
        name: String,
        /// Also end its sessions, which otherwise go on queueing
        #[arg(long)]
        end_sessions: bool,
    },
    /// Add and change users from CSV or a Mosquitto password file, all or none
    Import(user_import::Options),
    /// Print all users with their hashes, as CSV that can be imported again
    Export,
}

#[derive(clap::Args)]
struct Settings {
    /// One of its roles. Repeat it for each; '' stands for none
    #[arg(long)]
    role: Vec<String>,
    /// When it ends: a date, a time such as 2030-01-31T12:00:00Z, a length of time such as 90d, or never
    #[arg(long, value_name = "TIME")]
    expires: Option<String>,
    /// The client ids that it may have, in place of auth.client_id: such as '%u-*', or '*' for any; '' undoes this
    #[arg(long, value_name = "PATTERN")]
    client_id: Option<String>,
}

#[derive(clap::Args)]
struct Password {
    /// Take the password from the first line of standard input, instead of asking for it
    #[arg(long, conflicts_with_all = ["generate", "no_password"])]
    stdin: bool,
    /// Make a password up, and print it alone on standard output, once
    #[arg(long, conflicts_with_all = ["no_password", "rounds"])]
    generate: bool,
    /// Give it no password, since it logs in with a certificate or a token
    #[arg(long, conflicts_with = "rounds")]
    no_password: bool,
    /// PBKDF2 rounds, 10,000 by default. More make a stolen hash harder to crack, and logins slower
    #[arg(long, value_parser = rounds())]
    rounds: Option<NonZeroU32>,
}

impl Options {
    pub(super) fn is_import(&self) -> bool {
        matches!(self.action, Action::Import(_))
    }
}

pub(super) fn users(api: &ApiClient, config: &Config, &Options { ref action, output }: &Options) -> Outcome {
    let save = |method: Method, name: &str, fields: Value, done: &str| {
        let user: UserInfo =
            api.send(method.clone(), &["users", name], &[("new", flag(method == Method::PUT))], &fields)?;
        if user.replaces_password_file {
            user_import::warn_of_password_file(name);
        }
        match &user.password {
            Some(password) => {
                output.show_secret(&user, password, format_args!("{done} {name}; the password is shown only here"))
            }
            None => output.report(&user, format_args!("{done} {name}")),
        }
    };
    match action {
        Action::Add { name, settings, password } => {
            save(Method::PUT, name, settings.add_to(password.fields()?), "added")
        }
        Action::Set { name, settings } => save(Method::PATCH, name, settings.add_to(json!({})), "changed"),
        Action::Passwd { name, password } => save(Method::PATCH, name, password.fields()?, "changed the password of"),
        Action::Disable { name } => save(Method::PATCH, name, json!({ "disabled": true }), "disabled"),
        Action::Enable { name } => save(Method::PATCH, name, json!({ "disabled": false }), "enabled"),
        Action::List { search, role } => {
            let filters = [("search", search.as_deref()), ("role", role.as_deref())];
            output.show(&api.list("users", &filters)?, |users| table(users))
        }
        Action::Show { name } => output.show(&api.get(&["users", name], &[])?, detail),
        Action::Delete { name, end_sessions } => {
            certificates::record_waiting(api, config)?;
            delete(api, name, *end_sessions, output)
        }
        Action::Import(options) => user_import::import(api, config, options, output),
        Action::Export => user_import::export(api),
    }
}

fn delete(api: &ApiClient, name: &str, end_sessions: bool, output: Output) -> Outcome {
    let deleted: DeletedUser = api.call(Method::DELETE, &["users", name], &[("end_sessions", flag(end_sessions))])?;
    if deleted.in_password_file {
        print_labelled(
            "warning",
            "the password file has this name too, and still admits it; see `darter passwd --delete`",
        );
    }
    if deleted.sessions_kept > 0 {
        let kept = deleted.sessions_kept;
        print_labelled(
            "note",
            format!("sessions that go on queueing: {kept}; to end them, run this again with --end-sessions"),
        );
    }
    let counts = [("sessions ended", deleted.sessions_ended), ("certificates revoked", deleted.certificates_revoked)];
    let counts = counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("; {what}: {count}"));
    output.report(&deleted, format_args!("deleted {name}{}", String::from_iter(counts)))
}

impl Settings {
    fn add_to(&self, mut fields: Value) -> Value {
        if !self.role.is_empty() {
            fields["roles"] = self.role.iter().filter(|role| !role.is_empty()).cloned().collect();
        }
        if let Some(expires) = &self.expires {
            fields["expires"] = json!(Some(expires).filter(|&text| text != "never"));
        }
        if let Some(pattern) = &self.client_id {
            fields["client_id"] = json!(Some(pattern).filter(|text| !text.is_empty()));
        }
        fields
    }
}

impl Password {
    fn fields(&self) -> Result<Value, CommandError> {
        if self.generate {
            return Ok(json!({ "generate": true }));
        } else if self.no_password {
            return Ok(json!({ "password": null }));
        }
        let password = read_password(self.stdin)?;
        Ok(match (str::from_utf8(&password), self.rounds) {
            (Ok(text), None) => json!({ "password": text }),
            (_, rounds) => json!({ "hash": new_hash(&password, rounds.unwrap_or(DEFAULT_ROUNDS)) }),
        })
    }
}

fn table(users: &[UserInfo]) -> String {
    let mut table = TextTable::headed("USER STATE PASSWORD EXPIRES ROLES");
    for user in users {
        let has_password = if user.has_password { "yes" } else { "no" };
        table.row(&[&user.name, &state(user), &has_password, &or_dash(user.expires.as_ref()), &roles(user)]);
    }
    table.finish()
}

fn detail(user: &UserInfo) -> String {
    let mut table = TextTable::default();
    table.field("User", &user.name);
    table.field("State", state(user));
    table.field(
        "Password",
        match (user.has_password, user.serves_scram) {
            (true, true) => "for plain and SCRAM logins",
            (true, false) => "for plain logins; set it again for SCRAM",
            (false, _) => "none",
        },
    );
    table.field("Roles", roles(user));
    table.field("Expires", user.expires.as_deref().unwrap_or("never"));
    table.field("Client id", user.client_id.as_deref().unwrap_or("as the listener allows"));
    table.finish()
}

fn state(user: &UserInfo) -> &'static str {
    match (user.disabled, user.expired) {
        (true, _) => "disabled",
        (_, true) => "expired",
        _ => "enabled",
    }
}

fn roles(user: &UserInfo) -> String {
    or_dash((!user.roles.is_empty()).then(|| user.roles.join(" ")))
}
