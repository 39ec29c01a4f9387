//! The dashboard's files. They hold no data, so they need no token.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;

pub(super) fn router() -> Router {
    FILES.iter().chain(SCRIPTS).fold(Router::new(), |router, &(path, kind, text)| {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}

/// With Trusted Types and no policy for them, the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/style.css", "text/css; charset=utf-8", include_str!("style.css")),
];

macro_rules! scripts {
    ($($name:literal)*) => {
        &[$((concat!("/", $name, ".js"), "text/javascript; charset=utf-8", include_str!(concat!($name, ".js")))),*]
    };
}

const SCRIPTS: &[(&str, &str, &str)] = scripts!(
    "actions" "address" "api" "app" "caller" "chart" "connecting" "dialog" "dom" "format" "forms" "json" "lists" "live"
    "parts" "payload" "screens" "screens/audit" "screens/bans" "screens/certificates" "screens/client" "screens/clients"
    "screens/dead-letters" "screens/delayed" "screens/events" "screens/overview" "screens/past" "screens/publish"
    "screens/queue" "screens/retained" "screens/roles" "screens/rules" "screens/sinks" "screens/streams"
    "screens/tokens" "screens/topic" "screens/topics" "screens/users"
);
