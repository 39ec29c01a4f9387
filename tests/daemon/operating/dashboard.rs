//! The dashboard in Chromium. The scripts are in `tests/node/dashboard`.

use crate::support::*;

#[test]
fn a_list_changes_in_place_and_the_address_remembers_where_one_was() {
    Broker::with(ADMIN).browse("lists", &[]);
}

#[test]
fn the_tree_has_every_topic_and_a_topic_has_its_whole_messages() {
    Broker::with(ADMIN).browse("topics", &[]);
}

#[test]
fn an_action_says_what_it_will_do_and_what_it_has_done() {
    Broker::with(&format!("{ADMIN}[[dedup]]\nfilter = 'jobs/once'\njson_pointer = '/id'")).browse("actions", &[]);
}

#[test]
fn each_role_is_offered_its_own_and_a_silent_broker_is_noticed() {
    Broker::with(ADMIN).browse("login", &[]);
}

#[test]
fn a_device_that_is_added_over_tls_connects_with_the_line_that_is_shown() {
    let mut broker = Broker::prepare(
        r#"
        [[listener]]
        allow_anonymous = false
        tls = { cert = "pki/server.pem", key = "pki/server.key" }
        [[listener]]
        bind = "127.0.0.1:0"
        tls = { cert = "pki/server.pem", key = "pki/server.key", client_ca = "pki/ca.pem", identity = "cn" }
        [auth]
        directory = true
        password_file = "pki/passwd"
        client_id = "%u-*"
        [admin]
        bind = "127.0.0.1:0"
        ca_dir = "pki"
        tls = { cert = "pki/server.pem", key = "pki/server.key" }
        "#,
    );
    broker.command(&["init", "pki"]);
    broker.run();
    broker.browse("access", &[]);
}

#[test]
fn streams_sinks_rules_and_dead_letters_have_their_screens() {
    let away = Link::new();
    let config = format!(
        r#"{ADMIN}
        [dead_letters]
        [delayed]
        [[stream]]
        name = "meters"
        filter = "meters/#"
        [[schema]]
        filter = "meters/+/power"
        [[rule]]
        name = "overload"
        filter = "meters/{{meter}}/power"
        when = "payload.watts > 5000"
        topic = "alarms/{{meter}}"
        [[sink]]
        name = "warehouse"
        stream = "meters"
        url = "http://{}/"
        "#,
        away.address
    );
    Broker::with(&config).browse("data", &[]);
}

#[test]
fn a_bridge_that_is_down_and_a_full_store_are_shown() {
    let away = Link::new();
    let bridge =
        format!("[[bridge]]\nname = 'cloud'\nurl = 'mqtt://{}'\ntopic = [{{ filter = 'alarms/#' }}]", away.address);
    Broker::with(&format!("storage.max_size = '1MiB'\n{ADMIN}{bridge}")).browse("troubles", &[]);
}
