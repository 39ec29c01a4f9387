//! Telling a bad row from a bad table, and both from a database that is away.

use std::error::Error as _;
use std::io;

use tokio_postgres::Error;

use crate::base::tls_error;
use crate::observe::clip;
use crate::sink::failure::Failure;

/// The classes of codes are those of the manual's appendix, "PostgreSQL Error Codes".
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let Some(answer) = error.as_db_error() else { return of_connection(&error) };
        let (code, detail) = (answer.code().code(), answer.detail().map(|it| format!(": {it}")).unwrap_or_default());
        let cause = |detail: &str| String::from(clip(format_args!("{} (SQLSTATE {code}){detail}", answer.message())));
        match code.get(..2) {
            // A sequence that has run out, or a partition that nobody has made yet, would have every row discarded.
            _ if code == "2200H" || answer.routine() == Some("ExecFindPartition") => Self::Fault(cause("")),
            Some("22" | "23" | "44" | "54" | "P0") => Self::Refused(cause(&detail)),
            Some("08" | "25" | "40" | "53" | "55" | "57" | "58" | "XX") => Self::outage(cause("")),
            _ => Self::Fault(cause("")),
        }
    }
}

fn of_connection(error: &Error) -> Failure {
    match (tls_error::find(error), error.source()) {
        (Some(cause), _) => Failure::Fault(tls_error::describe(cause, "the server")),
        (None, Some(cause)) if cause.is::<io::Error>() => Failure::outage(format!("{error}: {cause}")),
        (None, Some(cause)) => Failure::Fault(format!("{error}: {cause}")),
        (None, None) => Failure::outage(error),
    }
}
