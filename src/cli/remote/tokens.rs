//! `darter tokens`.

use hyper::Method;
use serde_json::json;

use super::client::ApiClient;
use super::format::{Outcome, Output};
use crate::admin::api::TokenInfo;
use crate::auth::directory::OperatorRole;
use crate::cli::table::TextTable;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token, and print it alone on standard output, once
    Add {
        /// What the audit trail will call its holder
        name: String,
        /// What its holder may do
        #[arg(long)]
        role: OperatorRole,
        /// When it ends: a date, a time such as 2030-01-31T12:00:00Z, or a length of time such as 90d
        #[arg(long, value_name = "TIME")]
        expires: Option<String>,
    },
    /// List the tokens by name
    List,
    /// Delete a token
    Delete { name: String },
}

pub(super) fn tokens(api: &ApiClient, Options { action, output }: &Options) -> Outcome {
    match action {
        Action::Add { name, role, expires } => {
            let fields = json!({ "name": name, "role": role, "expires": expires });
            let token: TokenInfo = api.send(Method::POST, &["tokens"], &[], &fields)?;
            let done = format_args!("added the token {name}, with the role {role}; it is shown only here");
            output.show_secret(&token, token.token.as_deref().unwrap_or_default(), done)
        }
        Action::List => output.show(&api.get::<Vec<TokenInfo>>(&["tokens"], &[])?, |tokens| table(tokens)),
        Action::Delete { name } => {
            api.open(Method::DELETE, &["tokens", name], &[])?;
            output.report(&json!({ "deleted": name }), format_args!("deleted the token {name}"))
        }
    }
}

fn table(tokens: &[TokenInfo]) -> String {
    let mut table = TextTable::headed("TOKEN ROLE CREATED EXPIRES");
    for TokenInfo { name, role, created, expires, expired, .. } in tokens {
        let state = if *expired { " (expired)" } else { "" };
        table.row(&[name, role, created, &format_args!("{}{state}", expires.as_deref().unwrap_or("never"))]);
    }
    table.finish()
}
