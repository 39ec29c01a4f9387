//! Darter beside the real dynamic security plugin.

use std::net::TcpStream;

use aws_lc_rs::pbkdf2;
use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde_json::json;

use super::*;

/// The plugin has a topic count as readable if any subscription brings it. Darter may read less only where a rule
/// denies subscriptions, since the plugin then lets a wider one through.
#[test]
fn random_rules_give_the_same_decisions_and_never_more() {
    let (mut allowed, mut denied) = (0, 0);
    for seed in 0..30 {
        let (mut random, denies_subscriptions) = (Rng::with_seed(seed), seed % 3 == 0);
        let (file, filters) = random_file(&mut random, denies_subscriptions);
        let mosquitto = with_plugin(&file);
        let (darter, _) = imported(&mosquitto.folder().join("mosquitto.conf"));
        let topics = Vec::from_iter((0..40).map(|_| levels(&mut random, &["a", "b", "c"])));
        for user in [None, Some("u0"), Some("u1"), Some("u2")] {
            let connect =
                user.map_or(Connect::new(V5, "c"), |user| Connect::new(V5, "c").user(user).password("secret"));
            let theirs = decisions(&|connect| mosquitto.connect(connect), &connect, &topics, &filters);
            let ours = decisions(&|connect| darter.connect(connect), &connect, &topics, &filters);
            for ((question, ours), (_, theirs)) in ours.into_iter().zip(theirs) {
                let may_be_less = denies_subscriptions && question.starts_with("read") && !ours;
                assert!(ours == theirs || may_be_less, "seed {seed}: {user:?} may {question}: {ours}\n{file:#}");
                *(if ours { &mut allowed } else { &mut denied }) += 1;
            }
        }
    }
    assert!(allowed > 2000 && denied > 2000, "{allowed} allowed and {denied} denied");
}

#[test]
fn logins_are_refused_alike() {
    let clients = [
        client("ann", json!({})),
        client("off", json!({ "disabled": true })),
        client("tied", json!({ "clientid": "t" })),
        json!({ "username": "bare" }),
    ];
    let mosquitto = with_plugin(&json!({ "clients": clients }));
    let (darter, report) = imported(&mosquitto.folder().join("mosquitto.conf"));
    assert_eq!(report["directory"]["users"], 4);
    let logins = [
        ("ann", "secret", "c"),
        ("ann", "wrong", "c"),
        ("off", "secret", "c"),
        ("tied", "secret", "t"),
        ("tied", "secret", "c"),
        ("bare", "x", "c"),
    ];
    for address in [mosquitto.address, darter.address()] {
        let admitted = logins.map(|(user, password, id)| {
            let socket = TcpStream::connect(address).unwrap();
            Client::over(socket.try_clone().unwrap(), socket, V311)
                .handshake(&Connect::new(V311, id).user(user).password(password))
                == 0
        });
        assert_eq!(admitted, [true, false, false, true, false, false]);
    }
}

#[test]
fn the_import_stops_wherever_darter_would_be_more_open() {
    let role = |acls: Value| json!({ "roles": [{ "rolename": "r", "acls": acls }] });
    let [wide, shared] = [("subscribeLiteral", "#"), ("subscribePattern", "$share/g/a")].map(|(kind, topic)| {
        role(json!([{ "acltype": kind, "topic": topic, "allow": false }, { "acltype": "subscribePattern", "topic": "#", "allow": true }]))
    });
    let cases = [
        (wide, "", "refuses just the filter \"#\""),
        (shared, "", "Shared Subscription cannot be denied"),
        (json!({ "roles": [{ "rolename": "r", "allowwildcardsubs": false }] }), "", "forbids wildcards"),
        (json!({ "clients": [client("a", json!({ "clientid": "a*" }))] }), "", "taken for a pattern"),
        (json!({}), "acl_file /dev/null", "use one of them"),
    ];
    let broker = Broker::prepare("");
    for (file, more, cause) in cases {
        broker.write("dynamic-security.json", file.to_string());
        broker.write("mosquitto.conf", format!("{}\n{more}", plugin_lines()));
        assert_holds(&broker.complaint(&["import", "mosquitto", "mosquitto.conf", "--out", "out"], 1), &[cause]);
    }
}

#[test]
fn placeholders_are_replaced_only_for_a_release_that_has_them() {
    let role =
        json!({ "rolename": "own", "acls": [{ "acltype": "publishClientSend", "topic": "d/%u", "allow": true }] });
    let file = json!({ "clients": [client("ann", json!({ "roles": [{ "rolename": "own" }] }))], "roles": [role] });
    let broker = Broker::prepare("");
    broker.write("dynamic-security.json", file.to_string());
    broker.write("mosquitto.conf", plugin_lines());
    for (release, is_allowed) in [("2.0", false), ("2.1", true)] {
        broker.command(&["import", "mosquitto", "mosquitto.conf", "--out", release, "--from", release]);
        let question = ["-c", &format!("{release}/darter.toml"), "acl", "--user", "ann", "publish", "d/ann"];
        let answer = std::process::Command::new(darter()).args(question).current_dir(broker.folder()).output().unwrap();
        assert_eq!(answer.status.code(), Some(i32::from(!is_allowed)), "{answer:?}");
    }
}

fn with_plugin(file: &Value) -> Mosquitto {
    Mosquitto::with_files(&plugin_lines(), &[("dynamic-security.json", &file.to_string())])
}

fn plugin_lines() -> String {
    let plugin = Server::path("mosquitto_dynamic_security.so");
    format!("set_tcp_nodelay true\nplugin {plugin}\nplugin_opt_config_file dynamic-security.json")
}

fn decisions(
    open: &dyn Fn(&Connect) -> Client,
    connect: &Connect,
    topics: &[String],
    filters: &[String],
) -> Vec<(String, bool)> {
    let (mut client, mut source) = (open(connect), open(&Connect::new(V5, "source").user("source").password("secret")));
    let write = |topic: &String| (format!("write {topic}"), client.try_publish(Publish::new(topic, "", 1)) < 0x80);
    let writes = Vec::from_iter(topics.iter().map(write));
    client.subscribe_with(&Vec::from_iter(topics.iter().chain(filters).map(|filter| (&**filter, 0))), &[]);
    source.publish_all(topics.iter().map(|topic| Publish::new(topic, "", 1)));
    let seen = delivered(&mut client);
    writes.into_iter().chain(topics.iter().map(|topic| (format!("read {topic}"), seen.contains(topic)))).collect()
}

/// Also gives every filter that it names.
fn random_file(random: &mut Rng, denies_subscriptions: bool) -> (Value, Vec<String>) {
    let mut filters = vec!["#".to_owned()];
    let mut roles = vec![
        json!({ "rolename": "source", "acls": [{ "acltype": "publishClientSend", "topic": "#", "allow": true }] }),
    ];
    for role in 0..4 {
        let acls = Vec::from_iter((0..random.usize(2..9)).map(|_| {
            let kind = ["publishClientSend", "publishClientReceive", "subscribePattern", "subscribeLiteral"][random.usize(..4)];
            let topic = levels(random, &["a", "b", "c", "+", "+"]) + ["", "/#"][random.usize(..2)];
            let may_deny = kind.starts_with("publish") || (denies_subscriptions && (kind == "subscribePattern" || !topic.contains(['+', '#'])));
            filters.push(topic.clone());
            json!({ "acltype": kind, "topic": topic, "allow": !may_deny || random.bool(), "priority": random.i8(-1..2) })
        }));
        roles.push(json!({ "rolename": format!("r{role}"), "acls": acls }));
    }
    let mut some = |key: &str, prefix: &str, count: usize| {
        let chosen = Vec::from_iter((0..count).rev().filter(|_| random.bool()));
        Value::from_iter(chosen.into_iter().map(|number| match random.i8(-1..3) {
            2 => json!({ key: format!("{prefix}{number}") }),
            priority => json!({ key: format!("{prefix}{number}"), "priority": priority }),
        }))
    };
    let groups = [2, 0, 1].map(|n| json!({ "groupname": format!("g{n}"), "roles": some("rolename", "r", 4), "clients": some("username", "u", 3) }));
    let mut clients =
        Vec::from_iter((0..3).map(|n| client(&format!("u{n}"), json!({ "roles": some("rolename", "r", 4) }))));
    clients.push(client("source", json!({ "roles": [{ "rolename": "source" }] })));
    let defaults = json!({ "publishClientSend": random.bool(), "publishClientReceive": random.u8(..4) > 0, "subscribe": random.bool() });
    let file = json!({ "defaultACLAccess": defaults, "clients": clients, "groups": groups, "roles": roles, "anonymousGroup": "g1" });
    (file, filters)
}

/// Its password is `secret`.
fn client(name: &str, mut fields: Value) -> Value {
    let (salt, mut digest) = ([7; 12], [0; 64]);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, 101.try_into().unwrap(), &salt, b"secret", &mut digest);
    (fields["username"], fields["iterations"]) = (name.into(), 101.into());
    (fields["salt"], fields["password"]) = (BASE64_STANDARD.encode(salt).into(), BASE64_STANDARD.encode(digest).into());
    fields
}

fn levels(random: &mut Rng, choices: &[&str]) -> String {
    Vec::from_iter((0..random.usize(1..4)).map(|_| choices[random.usize(..choices.len())])).join("/")
}
