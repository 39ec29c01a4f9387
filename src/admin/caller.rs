//! Who is behind a request.

use std::net::SocketAddr;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};
use tokio::net::unix::UCred;

use crate::auth::directory::OperatorRole;

/// Each request that has passed the guard with a token, or through the control socket, has one among its extensions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub who: String,
    pub from: String,
    pub role: OperatorRole,
}

/// Where a request comes from. The listeners put one among its extensions.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    ControlSocket(UCred),
    Port(SocketAddr),
}

impl Caller {
    /// Whoever may open the control socket may do everything.
    pub(super) fn local(credentials: UCred) -> Self {
        // The kernel remembers who has logged in, through sudo and su too.
        let login = credentials.pid().and_then(|pid| fs::read_to_string(format!("/proc/{pid}/loginuid")).ok());
        let login = login.and_then(|text| text.parse().ok()).filter(|uid| ![credentials.uid(), u32::MAX].contains(uid));
        let mut who = format!("user {}", user_name(credentials.uid()));
        who.extend(login.map(|uid| format!(" (logged in as {})", user_name(uid))));
        Self { who, from: "control socket".into(), role: OperatorRole::Admin }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} from {}", self.who, self.from)
    }
}

fn user_name(uid: u32) -> String {
    uzers::get_user_by_uid(uid).map_or(uid.to_string(), |user| user.name().display().to_string())
}
