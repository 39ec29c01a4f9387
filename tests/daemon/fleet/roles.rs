//! What roles grant, and how they meet the other sources of rights.

use super::*;
use crate::access::tokens;

fn may_publish(client: &mut Client, topic: &str) -> bool {
    client.try_publish(Publish::new(topic, "", 1)) < 0x80
}

#[test]
fn roles_come_before_the_acl_and_the_deciding_one_is_named() {
    let mut broker = Broker::prepare(&format!("{DIRECTORY}acl_file = 'acl'"));
    broker.write("acl", "pattern write file/#\npattern deny up/#");
    broker.run();
    populate(&broker);
    run(&broker, "roles set limits --deny up/+/secret/# --deny-publish file/closed");
    run(&broker, "roles set service --publish up/%u/secret/log --priority 1");
    run(&broker, "users set m1 --role meter --role limits --role service");
    let mut client = user(&broker, V5, "m1");
    let decisions = [
        ("up/m1/power", "allowed by the role meter: publish up/%u/#"),
        ("up/m1/secret/key", "denied by the role limits: deny up/+/secret/#"),
        ("up/m1/secret/log", "allowed by the role service"),
        ("up/m2/power", "acl:2: pattern deny up/#"),
        ("file/open", "allowed by "),
        ("file/closed", "denied by the role limits"),
        ("elsewhere", "none of its roles (service, limits, meter) grants it, nor any rule in"),
    ];
    for (topic, reason) in decisions {
        assert_eq!(may_publish(&mut client, topic), reason.starts_with("allowed"), "{topic}");
    }
    assert_holds(&run(&broker, "why client m1"), &["denied by the role limits"]);
    for _ in 0..2 {
        for (topic, reason) in decisions {
            let output = broker.try_command(&["acl", "--user", "m1", "publish", topic]);
            assert_eq!(output.status.success(), reason.starts_with("allowed"), "{topic}");
            assert_holds(&String::from_utf8_lossy(&output.stdout), &[reason]);
        }
        // The second round reads the store.
        if broker.try_command(&["health"]).status.success() {
            broker.stop(Signal::TERM);
        }
    }
}

#[test]
fn a_change_to_a_role_reaches_open_connections_and_queues() {
    let broker = fleet("");
    let (mut meter, away) = (user(&broker, V5, "m1"), login(Connect::persistent(V5, "away"), "backend"));
    let (mut backend, mut offline) = (user(&broker, V5, "backend"), broker.connect(&away));
    [&mut backend, &mut offline].into_iter().for_each(|client| client.subscribe("up/#", 1));
    offline.disconnect();
    meter.publish(Publish::new("up/m1/a", "queued", 1));
    backend.expect("up/m1/a", "queued", 1);
    assert_holds(&run(&broker, "why topic up/m1/a"), &["by the role backend"]);

    run(&broker, "roles set backend --subscribe up/# --deny up/m1/a --subscribe $end/# --publish $end/#");
    meter.publish_all(["up/m1/a", "up/m1/b"].map(|topic| Publish::new(topic, "", 1)));
    backend.expect("up/m1/b", "", 1);
    broker.resume(&away).expect("up/m1/b", "", 1);
    assert_holds(&run(&broker, "why topic up/m1/a"), &["denied by the role backend: deny up/m1/a"]);

    assert_eq!(broker.json(&["roles", "delete", "meter"])["users"], 2);
    assert!(!may_publish(&mut meter, "up/m1/b"));
    run(&broker, "roles set meter --publish up/%u/b");
    assert!(may_publish(&mut meter, "up/m1/b"));
    broker.command(&["users", "set", "m1", "--role", ""]);
    assert!(!may_publish(&mut meter, "up/m1/b"));
}

#[test]
fn a_groups_message_waits_until_a_member_gets_the_role() {
    let broker = fleet("");
    let connect = login(Connect::persistent(V5, "worker"), "backend");
    let mut worker = broker.connect(&connect);
    worker.subscribe("$share/g/up/#", 1);
    worker.disconnect();
    run(&broker, "roles set own --subscribe up/%u/#");
    run(&broker, "users set m2 --role meter --role own");
    let mut other = user(&broker, V5, "m2");
    other.subscribe("$share/g/up/#", 1);
    user(&broker, V5, "m1").publish(Publish::new("up/m1/job", "", 1));
    other.expect_no_more();
    run(&broker, "users set m2 --role backend");
    other.expect("up/m1/job", "", 1);
}

#[test]
fn a_name_with_a_slash_neither_widens_a_grant_nor_slips_past_a_deny() {
    let broker = fleet("");
    let mut wide = broker.connect(&login(Connect::new(V5, "+"), "m1"));
    wide.subscribe_with(&[("down/#", 1)], &[]);
    user(&broker, V5, "backend").publish(Publish::new("down/m2/a", "", 1));
    wide.expect_no_more();
    run(&broker, "roles set meter --publish # --deny own/%c");
    assert!(!may_publish(&mut broker.connect(&login(Connect::new(V5, "a/b"), "m1")), "own/a/b"));
}

#[test]
fn a_token_names_its_roles_and_they_outlast_a_restart() {
    let jwt = "[auth.jwt]\nsecret_file = 'key'\naudience = 'darter'\nroles_claim = '/realm/roles'";
    let mut broker = Broker::prepare(&format!("{DIRECTORY}{jwt}"));
    broker.write("key", tokens::SECRET);
    broker.run();
    populate(&broker);
    let with = |id, claims| tokens::connect(id, tokens::SECRET, claims);
    assert!(!may_publish(&mut broker.connect(&with("a", json!({ "sub": "nobody" }))), "up/nobody"));
    assert_eq!(broker.refusal(&with("a", json!({ "sub": "x", "realm": { "roles": [1] } }))), 0x86);
    let mut listed = broker.connect(&with("b", json!({ "sub": "m1" })));
    assert!(may_publish(&mut listed, "up/m1"));
    run(&broker, "users disable m1");
    listed.expect_disconnect(0x87);

    let connect =
        with("app", json!({ "sub": "app", "realm": { "roles": ["other", "meter"] } })).with(SessionExpiry(600));
    let mut app = broker.connect(&connect);
    app.subscribe("down/#", 1);
    app.disconnect();
    broker.crash();
    user(&broker, V5, "backend").publish_all(["down/m1/a", "down/app/a"].map(|topic| Publish::new(topic, "", 1)));
    assert_eq!(broker.json(&["sessions", "app"])["waiting"]["messages"], 1);
}

#[test]
fn anonymous_clients_can_have_roles() {
    let open = DIRECTORY.replace("false", "true");
    assert_holds(&Broker::prepare(&open).complaint(&["check"], 0), &["anonymous clients", "may use every topic"]);
    let broker = Broker::with(&format!("{open}anonymous_roles = ['guest']"));
    let mut guest = broker.client(V5, "g");
    assert!(!may_publish(&mut guest, "lobby/g"));
    run(&broker, "roles set guest --publish lobby/%c");
    assert!(may_publish(&mut guest, "lobby/g") && !may_publish(&mut guest, "lobby/h"));
}
