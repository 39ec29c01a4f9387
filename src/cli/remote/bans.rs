//! `darter bans`.

use hyper::Method;
use serde_json::json;

use super::client::ApiClient;
use super::format::{Outcome, Output};
use crate::admin::api::BanInfo;
use crate::cli::table::{TextTable, or_dash};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Disconnect at once, and refuse from now on
    Add {
        #[command(flatten)]
        target: Target,
        /// How long, such as 24h, or until when. For ever by default
        #[arg(long = "for", value_name = "DURATION")]
        end: Option<String>,
        /// What `darter why` and the log will say
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// List the bans that are in force
    List,
    /// Lift a ban
    Delete {
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// An IP address, or a range such as 203.0.113.0/24
    #[arg(long, value_name = "CIDR")]
    address: Option<String>,
    /// A user name
    #[arg(long)]
    user: Option<String>,
    /// A client id
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
}

pub(super) fn bans(api: &ApiClient, Options { action, output }: &Options) -> Outcome {
    match action {
        Action::Add { target: Target { address, user, client_id }, end, reason } => {
            let fields =
                json!({ "address": address, "user": user, "client_id": client_id, "for": end, "reason": reason });
            let mut given = fields.as_object().cloned().unwrap_or_default();
            given.retain(|_, value| !value.is_null());
            let ban: BanInfo = api.send(Method::POST, &["bans"], &[], &given.into())?;
            let ((kind, name), until) = (target(&ban), ban.until.as_deref().unwrap_or("the ban is lifted"));
            output.report(&ban, format_args!("banned the {kind} {name} until {until}"))
        }
        Action::List => output.show(&api.list("bans", &[])?, |bans| table(bans)),
        Action::Delete { target: Target { address, user, client_id } } => {
            let query =
                [("address", address.as_deref()), ("user", user.as_deref()), ("client_id", client_id.as_deref())];
            api.open(Method::DELETE, &["bans"], &query)?;
            output.report(&json!({ "lifted": true }), "lifted the ban")
        }
    }
}

fn table(bans: &[BanInfo]) -> String {
    let mut table = TextTable::headed("KIND BANNED UNTIL BY REASON");
    for ban in bans {
        let ((kind, name), by) = (target(ban), ban.by.as_deref().unwrap_or("(automatic)"));
        table.row(&[&kind, &name, &or_dash(ban.until.as_ref()), &by, &or_dash(ban.reason.as_ref())]);
    }
    table.finish()
}

fn target(ban: &BanInfo) -> (&'static str, &str) {
    let kinds = [("address", &ban.address), ("user", &ban.user), ("client id", &ban.client_id)];
    kinds.into_iter().find_map(|(kind, name)| Some((kind, name.as_deref()?))).unwrap_or_default()
}
