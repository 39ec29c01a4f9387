//! Every directive of Mosquitto 1.6 to 2.1, and what becomes of it. `docs/mosquitto.md` repeats this table.

use self::AppliesTo::{Bridge, Global, Listener, Plugin, Security};
use self::Handling::{Converted, Unnecessary, Unsafe, Unsupported};

pub struct Directive {
    /// Its names, separated by spaces. One that ends in `*` is a prefix.
    names: &'static str,
    pub applies_to: AppliesTo,
    pub handling: Handling,
    /// The setting that it becomes, or the reason why it does not.
    pub text: &'static str,
}

/// What a directive applies to.
#[derive(Clone, Copy, PartialEq)]
pub enum AppliesTo {
    Global,
    Listener,
    /// The listener with `per_listener_settings`, and otherwise all.
    Security,
    Bridge,
    Plugin,
}

/// What an import does with a directive. The values, separated by spaces, ask for what Darter does anyway.
#[derive(Clone, Copy, PartialEq)]
pub enum Handling {
    Converted,
    Unnecessary,
    Unsupported(&'static str),
    Unsafe(&'static str),
}

pub fn find(name: &str) -> Option<&'static Directive> {
    let is_named = |known: &str| known.strip_suffix('*').map_or(known == name, |prefix| name.starts_with(prefix));
    DIRECTIVES.iter().find(|directive| directive.names.split(' ').any(is_named))
}

/// The current name of a directive that has an older spelling.
pub fn modern(name: &str) -> &str {
    SPELLINGS.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new)
}

const SPELLINGS: [(&str, &str); 6] = [
    ("addresses", "address"),
    ("auth_plugin", "plugin"),
    ("clientid", "remote_clientid"),
    ("password", "remote_password"),
    ("retained_persistence", "persistence"),
    ("username", "remote_username"),
];

macro_rules! directives {
    ($($names:literal $applies_to:ident $handling:expr => $text:literal,)*) => {
        const DIRECTIVES: &[Directive] = &[$(Directive { names: $names, applies_to: $applies_to, handling: $handling, text: $text }),*];
    };
}

directives! {
    "include_dir per_listener_settings" Global Converted => "Followed as Mosquitto does",
    "listener port bind_address socket_domain" Listener Converted => "`listener.bind`",
    "protocol" Listener Converted => "`listener.websocket`. A listener for `http_api` or `mqttsn` is left out.",
    "websockets_origin" Listener Converted => "`listener.allowed_origins`",
    "enable_proxy_protocol" Listener Converted => "`listener.proxy_protocol`",
    "max_connections" Listener Converted => "`listener.max_connections`",
    "certfile keyfile cafile capath crlfile require_certificate use_identity_as_username" Listener Converted => "`[listener.tls]`, which names the files where they are",
    "ciphers" Listener Converted => "`listener.tls.legacy`, if it lists RSA key exchange or CBC",
    "psk_hint" Listener Converted => "Turns on `listener.tls.psk_file`",
    "psk_file" Security Converted => "`listener.tls.psk_file`",
    "mount_point use_username_as_clientid" Listener Converted => "The `[[listener]]` keys of the same names",
    "allow_anonymous" Security Converted => "`listener.allow_anonymous`",
    "listener_allow_anonymous" Listener Converted => "`listener.allow_anonymous`",
    "password_file acl_file" Security Converted => "`[auth]`, with a copy of each file",
    "plugin auth_plugin global_plugin plugin_load plugin_use plugin_opt_* auth_opt_*" Plugin Converted => "`[auth]`, for the password file, ACL file and dynamic security plugins. Any other that may decide on access stops the import.",
    "max_topic_alias" Listener Converted => "`limits.topic_alias_maximum`, the largest of all listeners",
    "max_topic_alias_broker" Listener Converted => "`limits.outbound_topic_aliases`, the smallest of all listeners",
    "global_max_connections" Global Converted => "`limits.max_connections`",
    "max_inflight_messages" Global Converted => "`limits.send_maximum`",
    "max_keepalive" Global Converted => "`limits.max_keep_alive`, which binds only MQTT 5 clients",
    "max_packet_size message_size_limit" Global Converted => "`limits.max_packet_size`, with 1 KiB added to a limit on payloads",
    "memory_limit" Global Converted => "`limits.memory`",
    "max_queued_bytes" Global Converted => "`storage.session_quota`",
    "persistence retained_persistence persistence_file persistence_location" Global Converted => "Where to find the database. Darter's store is always on.",
    "log_type" Global Converted => "`log.level`",
    "connection address addresses remote_clientid clientid remote_username username remote_password password" Bridge Converted => "`[[bridge]]`",
    "bridge_protocol_version cleansession keepalive_interval restart_timeout try_private" Bridge Converted => "`protocol`, `clean_start`, `keep_alive`, `max_backoff` and `bridge_flag`",
    "bridge_max_packet_size bridge_outgoing_retain" Bridge Converted => "`max_packet_size` and `retain`",
    "notifications notifications_local_only notification_topic" Bridge Converted => "`notification_topic` and `notify_remote`",
    "bridge_cafile bridge_capath bridge_certfile bridge_keyfile bridge_insecure bridge_alpn bridge_tls_use_os_certs" Bridge Converted => "`[bridge.tls]`",
    "topic" Bridge Converted => "`[[bridge.topic]]`",
    "local_clientid" Bridge Converted => "Which session in the database holds the bridge's backlog",

    "autosave_interval autosave_on_changes store_clean_interval" Global Unnecessary => "each change is saved as it happens",
    "max_queued_messages" Global Unnecessary => "queues are on disk, and `storage.session_quota` bounds them by size",
    "max_inflight_bytes" Global Unnecessary => "`limits.memory` bounds what is in flight",
    "retain_expiry_interval" Global Unnecessary => "expired messages are cleared each second",
    "log_dest log_facility log_timestamp log_timestamp_format" Global Unnecessary => "the log goes to standard error, with RFC 3339 times",
    "connection_messages" Global Unnecessary => "connections are logged at the level info",
    "websockets_log_level websockets_headers_size packet_buffer_size" Global Unnecessary => "WebSocket needs no tuning, and takes 32 KiB of headers",
    "pid_file user" Global Unnecessary => "the service manager tracks the process and sets its user",
    "set_tcp_nodelay" Global Unnecessary => "it is always on",
    "sys_interval" Global Unnecessary => "`$SYS` is updated every ten seconds, once somebody subscribes",
    "allow_duplicate_messages" Global Unnecessary => "overlapping subscriptions get one copy",
    "retry_interval ffdc_output max_log_entries trace_level trace_output" Global Unnecessary => "Mosquitto ignores it too",
    "auth_plugin_deny_special_chars" Global Unnecessary => "a name with a wildcard or a slash gets nothing from patterns",
    "ciphers_tls1.3 bridge_ciphers_tls1.3" Global Unnecessary => "TLS 1.3 has AES-GCM and ChaCha20-Poly1305",
    "dhparamfile" Global Unnecessary => "keys are exchanged by ECDHE, not DHE",
    "local_cleansession" Bridge Unnecessary => "a bridge's queue is always kept",
    "local_username local_password" Bridge Unnecessary => "a bridge does not log in to its own broker",
    "bridge_attempt_unsubscribe bridge_reload_type" Bridge Unnecessary => "a reload applies at once, and withdraws old subscriptions",
    "bridge_tcp_keepalive bridge_tcp_user_timeout" Bridge Unnecessary => "`keep_alive` detects a dead link",
    "bridge_max_topic_alias bridge_receive_maximum" Bridge Unnecessary => "a bridge uses no Topic Aliases, and states `limits.receive_maximum`",
    "idle_timeout threshold" Bridge Unnecessary => "a bridge stays connected",

    "persistent_client_expiration" Global Unsupported("") => "a session lasts as long as its client asks; `darter sessions delete` ends one",
    "global_max_clients" Global Unsupported("-1") => "sessions are limited by their size, in `limits.max_sessions_size`",
    "queue_qos0_messages" Global Unsupported("false 0") => "QoS 0 is not queued for a client that is offline",
    "upgrade_outgoing_qos" Global Unsupported("false 0") => "no message is delivered above the QoS that it was published at",
    "retain_available" Global Unsupported("true 1") => "retained messages are always available",
    "enable_control_api" Global Unsupported("false 0") => "there are no `$CONTROL` topics; use the REST API",
    "max_qos maximum_qos" Listener Unsupported("2") => "every QoS is available",
    "auto_id_prefix listener_auto_id_prefix" Global Unsupported("auto-") => "assigned client ids start with auto-",
    "http_dir" Listener Unsupported("") => "no files are served",
    "disable_client_cert_date_checks" Listener Unsupported("false 0") => "an expired certificate is refused",
    "start_type" Bridge Unsupported("automatic") => "a bridge always connects, and connects again",
    "round_robin" Bridge Unsupported("false 0") => "addresses are tried in order",
    "bridge_bind_address" Bridge Unsupported("") => "the system picks the source address",
    "bridge_session_expiry_interval" Bridge Unsupported("4294967295") => "the remote session is asked to last for ever",
    "bridge_ciphers" Bridge Unsupported("") => "a bridge offers only ECDHE with AES-GCM or ChaCha20-Poly1305",
    "bridge_tls_version" Bridge Unsupported("tlsv1.2") => "TLS 1.2 and 1.3 are both offered",

    "bridge_identity bridge_psk" Global Unsafe("") => "a bridge has no pre-shared keys; use a certificate or a password",
    "tls_version" Listener Unsafe("tlsv1 tlsv1.1 tlsv1.2") => "TLS 1.2 and 1.3 are both accepted",
    "tls_engine tls_engine_kpass_sha1 tls_keyform" Listener Unsafe("pem") => "keys must be PEM files",
    "use_subject_as_username" Listener Unsafe("false 0") => "only a certificate's common or alternative name can be the user name",
    "proxy_protocol_v2_require_tls" Listener Unsafe("false 0") => "what a PROXY header says of TLS is ignored",
    "bind_interface" Listener Unsafe("") => "a listener is bound to an address; give the interface's",
    "accept_protocol_versions" Listener Unsafe("3,4,5") => "every version is accepted",
    "clientid_prefixes" Global Unsafe("") => "any client id is accepted",
    "allow_zero_length_clientid" Global Unsafe("true 1") => "a client without an id is given one",
    "check_retain_source" Global Unsafe("false 0") => "a retained message outlives its publisher's rights",
    "bridge_require_ocsp" Bridge Unsafe("false 0") => "OCSP is not checked",
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_every_directive_with_its_handling() {
        let row = |Directive { names, handling, text, .. }: &Directive| {
            let unless = |values: &str| {
                if values.is_empty() { String::new() } else { format!(", unless `{}`", values.replace(' ', "` or `")) }
            };
            let handling = match handling {
                Converted => String::new(),
                Unnecessary => "Unnecessary: ".into(),
                Unsupported(values) => format!("Unsupported{}: ", unless(values)),
                Unsafe(values) => format!("**Stops the import**{}: ", unless(values)),
            };
            format!("| `{}` | {handling}{text} |\n", names.replace(' ', "`, `"))
        };
        let table = String::from_iter(DIRECTIVES.iter().map(row));
        assert!(include_str!("../../docs/mosquitto.md").contains(&table), "docs/mosquitto.md should say:\n{table}");
    }
}
