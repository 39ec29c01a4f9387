//! The users of the directory.

use super::*;
use crate::access::scram;

#[test]
fn a_password_serves_plain_and_scram_logins_and_is_shown_once() {
    let broker = fleet("");
    let generated = run(&broker, "users add aa:bb/7 --role meter --generate");
    broker.connect(&Connect::new(V311, "c").user("aa:bb/7").password(generated.trim()));
    let mut client = scram::open(&broker, "m1");
    scram::prove(&mut client, "m1", &password("m1"));
    assert_eq!(client.expect_connack(), 0);

    assert_eq!(broker.refusal(&own("m1").password("wrong")), 0x86);
    assert_eq!(broker.refusal(&own("m9")), 0x86);
    assert_holds(&run(&broker, "why client m9"), &["not in the directory"]);
    assert_holds(&broker.complaint(&["users", "add", "m1", "--generate"], 1), &["already"]);
    assert_holds(
        &broker.complaint(&["users", "add", "m3", "--role", "metre", "--generate"], 1),
        &["no role \"metre\""],
    );
    let shown = run(&broker, "users list --json") + &run(&broker, "users show aa:bb/7") + &run(&broker, "audit");
    assert!(shown.contains("aa:bb/7") && !shown.contains(generated.trim()) && !shown.contains("$scram"), "{shown}");
}

#[test]
fn a_change_disconnects_just_whom_it_concerns() {
    let broker = fleet("");
    let mut bystander = user(&broker, V5, "m2");
    let changes = [
        (json!({ "disabled": true }), json!({ "disabled": false }), 0x87, "is disabled"),
        (json!({ "expires": "1s" }), json!({ "expires": null }), 0x87, "expired at"),
        (json!({ "password": "new" }), json!({ "password": password("m1") }), 0x86, "password was changed"),
        (json!({ "client_id": "other" }), json!({ "client_id": null }), 0x85, "does not belong to the user"),
    ];
    for (change, undo, code, cause) in changes {
        let mut client = user(&broker, V5, "m1");
        assert_eq!(call(&broker, "PUT", "users/m1", json!({ "password": password("m1"), "roles": ["meter"] })).0, 200);
        client.ping();
        assert_eq!(call(&broker, "PATCH", "users/m1", change).0, 200);
        client.expect_disconnect(0x87);
        broker.log.wait_for_cause("disconnected", cause);
        assert_eq!(broker.refusal(&own("m1")), code, "{cause}");
        assert_eq!(call(&broker, "PATCH", "users/m1", undo).0, 200);
    }
    bystander.ping();
}

#[test]
fn a_deleted_users_session_queues_until_it_is_ended() {
    let (mut broker, connect) = (fleet(""), login(Connect::persistent(V5, "m1"), "m1"));
    let mut meter = broker.connect(&connect);
    meter.subscribe("down/#", 1);
    assert_eq!(broker.json(&["users", "delete", "m1"])["sessions_kept"], 1);
    meter.expect_disconnect(0x87);
    for queued in 1..=2 {
        user(&broker, V5, "backend").publish(Publish::new("down/m1/a", "", 1));
        assert_eq!(broker.json(&["sessions", "m1"])["waiting"]["messages"], queued);
        broker.crash();
        assert_eq!(broker.refusal(&connect), 0x86);
    }
    assert_eq!(broker.json(&["users", "delete", "m1", "--end-sessions"])["sessions_ended"], 1);
    assert_holds(&broker.complaint(&["sessions", "m1"], 1), &["no session"]);
    assert_holds(&run(&broker, "why client m1"), &["Its session was deleted", "control socket"]);
    assert_holds(&broker.complaint(&["users", "delete", "m1", "--end-sessions"], 1), &["no user \"m1\""]);
}

#[test]
fn a_deleted_users_session_has_just_its_former_roles_as_they_are_now() {
    let mut broker = fleet("");
    let will = Publish::new("up/m1/state", "gone", 1).retained();
    let connect = login(Connect::persistent(V5, "m1"), "m1").will(will.with(Property::WillDelay(3600)));
    let mut meter = broker.connect(&connect);
    meter.subscribe("#", 1);
    run(&broker, "users delete m1");
    broker.crash();
    let queue_both = |broker: &Broker| {
        user(broker, V5, "backend").publish_all(["down/m2/a", "down/m1/a"].map(|topic| Publish::new(topic, "", 1)));
        broker.json(&["sessions", "m1"])["waiting"]["messages"].clone()
    };
    assert_eq!(queue_both(&broker), 1);
    run(&broker, "roles delete meter");
    assert_eq!(queue_both(&broker), 1);
    run(&broker, "sessions delete m1");
    broker.log.wait_for("Will refused", "m1");
}

#[test]
fn whoever_gets_a_deleted_users_name_is_sent_only_what_its_own_roles_allow() {
    let (mut broker, connect) = (fleet(""), login(Connect::persistent(V5, "m1"), "m1"));
    let mut meter = broker.connect(&connect);
    meter.subscribe("down/#", 1);
    run(&broker, "users delete m1");
    broker.crash();
    user(&broker, V5, "backend").publish_all(["down/m2/a", "down/m1/a"].map(|topic| Publish::new(topic, "", 1)));
    call(&broker, "PUT", "users/m1", json!({ "password": password("m1"), "roles": ["meter"] }));
    broker.resume(&connect).expect("down/m1/a", "", 1);
}

/// 5.0: MQTT-3.2.2-16
#[test]
fn client_id_keeps_a_misflashed_device_from_locking_another_out() {
    let mut broker = fleet("");
    let mut misflashed = broker.connect(&login(Connect::persistent(V5, "m2"), "m1"));
    assert_eq!(broker.refusal(&own("m2")), 0x87);
    broker.configure(&format!("{DIRECTORY}client_id = '%u'"));
    broker.reload();
    misflashed.expect_disconnect(0x87);
    let mut real = broker.connect(&login(Connect::persistent(V5, "m2"), "m2"));
    assert!(!real.connack.session_present);
    for (version, id, code) in [(V5, "m2", 0x85), (V311, "m2", 2), (V5, "", 0x85), (V5, "m1-a", 0x85)] {
        assert_eq!(broker.refusal(&login(Connect::new(version, id), "m1")), code);
    }
    real.ping();

    run(&broker, "users set backend --client-id %u-*");
    broker.connect(&login(Connect::new(V5, "backend-1"), "backend"));
    let assigned = broker.connect(&login(Connect::new(V5, ""), "backend"));
    let is_own = |property: &Property| matches!(property, AssignedClientId(id) if id.starts_with("backend-"));
    assert!(assigned.connack.properties.iter().any(is_own));
}

#[test]
fn the_files_work_beside_the_directory_which_comes_first() {
    let mut broker = Broker::prepare(&format!("{DIRECTORY}password_file = 'passwd'\nacl_file = 'acl'"));
    broker.write("passwd", password_file(&["old", "m1"]));
    broker.write("acl", "pattern write files/%u");
    broker.run();
    populate(&broker);
    let mut old = user(&broker, V5, "old");
    assert_eq!(["files/old", "up/old"].map(|topic| old.try_publish(Publish::new(topic, "", 1))), [0x10, 0x87]);

    run(&broker, "users import passwd --role meter");
    old.publish_all(["files/old", "up/old"].map(|topic| Publish::new(topic, "", 1)));
    call(&broker, "PATCH", "users/old", json!({ "password": "new" }));
    old.expect_disconnect(0x87);
    assert_eq!(broker.refusal(&own("old")), 0x86);
    call(&broker, "PATCH", "users/old", json!({ "password": null }));
    assert_eq!(broker.refusal(&own("old")), 0x86);
    assert_eq!(broker.json(&["users", "delete", "old"])["in_password_file"], true);
    broker.write("users.csv", "name\nold\nnew\n");
    assert_eq!(broker.json(&["users", "import", "users.csv", "--generate"])["replacing_password_file"], json!(["old"]));
}

#[test]
fn without_the_setting_there_are_no_users_and_no_files() {
    let broker = Broker::start();
    assert_holds(&broker.complaint(&["users", "list"], 1), &["directory = true"]);
    assert!(["directory", "audit"].iter().all(|name| !broker.folder().join("data").join(name).exists()));
}
