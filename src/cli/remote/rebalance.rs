//! `darter rebalance`.

use std::num::NonZeroU32;

use hyper::Method;

use super::client::ApiClient;
use super::format::{Outcome, Output};
use crate::admin::api::Rebalanced;
use crate::cli::table::escaped;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// How many clients each node disconnects in a second; 500 by default
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    #[command(flatten)]
    output: Output,
}

pub(super) fn rebalance(api: &ApiClient, &Options { rate, output }: &Options) -> Outcome {
    let rate = rate.map(|rate| rate.to_string());
    let nodes: Vec<Rebalanced> = api.call(Method::POST, &["rebalance"], &[("rate", rate.as_deref())])?;
    output.show(&nodes, |nodes| {
        let line = |Rebalanced { node, clients, moving }: &_| {
            escaped(format_args!("{node}: moving {moving} of {clients} clients"))
        };
        match nodes.iter().any(|node| node.moving > 0) {
            true => {
                Vec::from_iter(nodes.iter().map(line)).join("\n")
                    + "\nthe load balancer decides where they return; `darter status` shows that"
            }
            false => "the nodes have about as many clients each".into(),
        }
    })
}
