//! Bans, by an operator and by the broker itself.

use std::io::Read;

use super::*;
use crate::transports::authority::secured;

#[test]
fn a_ban_disconnects_at_once_outlasts_a_crash_and_is_explained() {
    for target in ["--address 127.0.0.2/31", "--user m1", "--client-id m1"] {
        let mut broker = fleet("");
        let ((mut banned, _), mut bystander) = (connect_from(&broker, 3, &own("m1")), user(&broker, V5, "m2"));
        run(&broker, &format!("bans add {target} --for 24h --reason tampered"));
        banned.expect_disconnect(0x87);
        bystander.ping();
        broker.crash();
        assert_eq!(connect_from(&broker, 3, &own("m1")).1, 0x8A, "{target}");
        assert_eq!(connect_from(&broker, 3, &login(Connect::new(V311, "m1"), "m1")).1, 5);
        assert_holds(&run(&broker, "why client m1"), &["is banned by user", "tampered", "darter bans delete"]);
        assert_holds(&run(&broker, "bans list"), &["tampered"]);
        run(&broker, &format!("bans delete {target}"));
        assert_eq!(connect_from(&broker, 3, &own("m1")).1, 0);
    }
}

#[test]
fn a_ban_needs_no_directory_and_ends_by_itself() {
    let broker = Broker::start();
    let mut client = broker.connect(&Connect::new(V5, "c").user("stated"));
    run(&broker, "bans add --user stated --for 2s");
    client.expect_disconnect(0x87);
    broker.json_when(&["bans", "list"], |bans| *bans == json!([]));
    broker.connect(&Connect::new(V5, "c").user("stated"));
    assert_holds(&broker.complaint(&["bans", "delete", "--user", "stated"], 1), &["no ban"]);
    assert_holds(&broker.complaint(&["bans", "add", "--address", "10.0.0.0/33"], 2), &["203.0.113.0/24"]);
}

#[test]
fn a_banned_address_gets_no_tls_and_no_hash() {
    let (broker, _) = secured("", "");
    run(&broker, "bans add --address ::ffff:127.0.0.2");
    assert_eq!(dial_from(&broker, 2).read_to_end(&mut Vec::new()).unwrap(), 0);
    broker.log.wait_for_cause("connection refused", "the address 127.0.0.2 is banned");
    assert_holds(&run(&broker, "why client 127.0.0.2"), &["--address 127.0.0.2/32"]);

    let broker = fleet("");
    run(&broker, "bans add --address 127.0.0.2");
    assert_eq!(connect_from(&broker, 2, &own("m1").password("wrong")).1, 0x8A);
}

#[test]
fn failed_logins_ban_the_stranger_and_never_the_user() {
    let mut broker = fleet("[bans]\nfailed_logins = 3\nperiod = '1h'\nexempt = ['127.0.0.4']");
    let mut neighbour = connect_from(&broker, 3, &own("m2")).0;
    for host in [2, 3, 4] {
        let codes = [(); 4].map(|()| connect_from(&broker, host, &own("m1").password("guess")).1);
        assert_eq!(codes, [0x86, 0x86, 0x86, if host == 4 { 0x86 } else { 0x8A }]);
    }
    assert_eq!(connect_from(&broker, 2, &own("m1")).1, 0x8A);
    user(&broker, V5, "m1");
    neighbour.ping();
    assert_eq!(connect_from(&broker, 3, &own("m2")).1, 0);
    assert_holds(&run(&broker, "bans list"), &["127.0.0.2/32", "(automatic)", "3 logins failed"]);
    run(&broker, "bans delete --address 127.0.0.2");
    assert_eq!(connect_from(&broker, 2, &own("m1")).1, 0);

    broker.stop(Signal::TERM);
    broker.run();
    let codes = [(); 4].map(|()| connect_from(&broker, 3, &own("m1").password("guess")).1);
    assert_eq!((codes[3], connect_from(&broker, 3, &own("m2")).1), (0x8A, 0));
}

#[test]
fn a_reconnect_loop_bans_only_the_client_that_loops() {
    let broker = Broker::with(&(DIRECTORY.replace("false", "true") + "[bans]\nreconnects = 3\nperiod = '1h'"));
    populate(&broker);
    for connect in [Connect::new(V5, "m1"), login(Connect::new(V5, "m1"), "m2")] {
        (0..3).for_each(|_| connect_from(&broker, 2, &connect).0.disconnect());
        broker.log.wait_for_cause("banned", "ended 3 connections");
        assert_eq!(connect_from(&broker, 2, &connect).1, 0x8A);
    }
    user(&broker, V5, "m1");
    // Being displaced is not the client's doing.
    for host in 3..7 {
        let mut victim = broker.client(V5, "open");
        let _stranger = connect_from(&broker, host, &Connect::new(V5, "open"));
        victim.expect_disconnect(0x8E);
    }
    broker.client(V5, "open");
}
