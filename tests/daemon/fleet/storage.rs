//! Where the directory is kept.

use std::fs;

use super::*;

#[test]
fn it_outlasts_a_crash_with_any_durability_and_is_in_a_backup() {
    for durability in ["memory", "fsync"] {
        let mut broker = fleet(&format!("[storage]\ndurability = '{durability}'"));
        run(&broker, "users delete m2");
        broker.crash();
        user(&broker, V5, "m1").publish(Publish::new("up/m1", "", 1));
        assert_eq!(broker.refusal(&own("m2")), 0x86);
    }
    let broker = fleet("");
    let token = add_token(&broker, "ops", "viewer");
    assert_eq!(broker.json(&["backup", "copy"])["users"], 3);
    let restored = Broker::with(&format!("{DIRECTORY}[storage]\ndir = '{}/copy'", broker.folder().display()));
    user(&restored, V5, "m1").publish(Publish::new("up/m1", "", 1));
    assert_eq!(call_as(&restored, &token, "GET", "roles", Value::Null).0, 200);
}

#[test]
fn damage_stops_the_broker_until_it_is_repaired() {
    let mut broker = fleet("");
    broker.stop(Signal::KILL);
    let file = broker.folder().join("data/directory/changes");
    let mut bytes = fs::read(&file).unwrap();
    let place = memchr::memmem::find(&bytes, b"\x02m2").unwrap();
    bytes[place] ^= 1;
    fs::write(&file, bytes).unwrap();
    for command in [&[][..], &["store", "verify"]] {
        assert_holds(&broker.complaint(command, 1), &["directory/changes is damaged", "darter store repair"]);
    }
    assert_holds(&run(&broker, "store repair"), &["some changes to users", "users: 2"]);
    broker.run();
    user(&broker, V5, "backend");
}
