//! The `[bans]` table: when the broker bans by itself.

use std::time::Duration;

use ipnet::IpNet;

use super::table::Table;
use super::value::{TIMEOUTS, address_range, count, duration, list};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bans {
    /// So many from one address within a period ban the address.
    pub failed_logins: Option<u32>,
    /// So many connections that one client ends within a period ban the client.
    pub reconnects: Option<u32>,
    pub period: Duration,
    pub duration: Duration,
    pub exempt: Vec<IpNet>,
}

impl Bans {
    pub(super) fn read(table: &mut Table) -> Self {
        table.require_any(&["failed_logins", "reconnects"]);
        Self {
            failed_logins: table.get("failed_logins", count(1..=1_000_000)),
            reconnects: table.get("reconnects", count(1..=1_000_000)),
            period: table.get("period", duration(TIMEOUTS)).unwrap_or(Duration::from_mins(1)),
            duration: table.get("duration", duration(TIMEOUTS)).unwrap_or(Duration::from_mins(10)),
            exempt: table.get("exempt", list(address_range)).unwrap_or_default(),
        }
    }
}
