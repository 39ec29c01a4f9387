//! The state as bytes.

use std::convert::Infallible;

use super::State;
use crate::cluster::Result;
use crate::cluster::format::take;
use crate::journal::record::encode;
use crate::journal::{Lsn, Record};
use crate::retained::Retained;

impl State {
    /// Appends the state's own fields, and then records that restore the ledger and `retained`, to the end.
    pub fn write(&self, retained: &Retained, out: &mut Vec<u8>) {
        let Self {
            position,
            members,
            claims,
            ledger,
            queues,
            groups,
            backed_up,
            last_node,
            last_lsn,
            queued,
            released,
        } = self;
        encode(&(position, members, claims, queues, groups, backed_up, last_node, last_lsn, queued, released), out);
        let mut write = |record: Record<'_>| {
            encode(&record, out);
            Ok::<_, Infallible>(())
        };
        for (&session, account) in &ledger.sessions {
            _ = write(Record::Session { session, description: account.description() });
            _ = account.parts(session, &mut write);
        }
        ledger.requests.iter().for_each(|request| _ = write(Record::Request(request)));
        for entry in retained.starting_at(b"") {
            _ = write(Record::Retain { publisher: &entry.publisher, message: entry.message.view() });
        }
    }

    pub fn read(mut bytes: &[u8], retained: &mut Retained) -> Result<Self> {
        let (position, members, claims, queues, groups, backed_up, last_node, last_lsn, queued, released) =
            take(&mut bytes)?;
        let mut ledger = Self::default().ledger;
        while !bytes.is_empty() {
            match take(&mut bytes)? {
                Record::Retain { publisher, message } => _ = retained.store(&message, &publisher.into()),
                record => ledger.apply(Lsn(0), &record),
            }
        }
        Ok(Self { position, members, claims, ledger, queues, groups, backed_up, last_node, last_lsn, queued, released })
    }
}
