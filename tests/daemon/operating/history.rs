//! What `why` and `events` know after a restart.

use std::fs;

use serde_json::Value;

use super::why::finding;
use crate::support::*;

fn kinds(lines: &[Value]) -> Vec<&str> {
    lines.iter().map(|line| line["kind"].as_str().unwrap()).collect()
}

#[test]
fn why_explains_last_night_after_a_restart_with_the_address_the_will_and_the_discards() {
    each([Signal::TERM, Signal::KILL], |signal| {
        let mut broker = Broker::with("storage.session_quota = 500");
        let mut meter = broker.connect(&Connect::persistent(V5, "meter").will(Publish::new("state/meter", "gone", 1)));
        let address = meter.socket.local_addr().unwrap().to_string();
        meter.subscribe("commands/#", 1);
        meter.hang_up();
        let mut publisher = broker.client(V5, "publisher");
        publisher.publish_all(Publish::numbered("commands/now", 3, 0).chain(Publish::numbered(
            "commands/later",
            50,
            1,
        )));
        let wanted = ["why", "client", "meter", "--since", "1h"];
        let before = broker.json_when(&wanted, |story| story["discarded"]["over_quota"] == 40);
        broker.stop(signal);
        broker.run();

        let story = broker.json(&wanted);
        assert_eq!((&story["last_address"], &story["discarded"]), (&address.into(), &before["discarded"]));
        let absence = if signal == Signal::TERM { "the broker was stopped" } else { "ended without warning" };
        let texts = [
            "Will published to state/meter",
            "3 discarded as offline",
            "commands/now",
            "Discarded: 3 offline, 40 over_quota",
        ];
        assert_holds(&broker.command(&wanted), &[&texts[..], &[absence]].concat());
        assert_holds(&broker.command(&wanted[..3]), &texts);
        assert!(!broker.command(&["why", "client", "meter", "--since", "now"]).contains("Will"));
    });
}

#[test]
fn the_topic_of_what_is_discarded_from_the_disk_is_found_out() {
    let broker = Broker::with("storage.session_quota = 100");
    broker.connect(&Connect::persistent(V5, "meter")).subscribe("#", 1);
    broker.json_when(&["sessions", "meter"], |session| session["online"] == false);
    // Reading it takes a moment, in which a report may have been made.
    let start = std::time::Instant::now();
    while !broker.command(&["why", "client", "meter"]).contains("Their topics include commands/open") {
        broker.client(V5, "publisher").publish_all(Publish::numbered("commands/open", 5, 1));
        assert!(start.elapsed() < PATIENCE);
    }
}

#[test]
fn a_time_without_history_gets_no_all_clear() {
    for (config, cause) in [("", "does not go back so far"), ("history.enabled = false", "keeps no history")] {
        let mut broker = Broker::with(config);
        broker.connect(&Connect::persistent(V5, "meter")).subscribe("t", 1);
        broker.crash();
        let text = broker.command(&["why", "client", "meter", "--since", "2020-01-01", "--until", "2020-01-02"]);
        assert_holds(&text, &["There is no history before", cause]);
        assert_holds(&finding(&broker, "meter", "no_history"), &["There is no history"]);
    }
}

#[test]
fn events_keeps_all_of_a_crowd_that_drops_and_says_what_it_has_in_common() {
    let mut broker = Broker::start();
    let crowd = Vec::from_iter((0..800).map(|number| broker.client(V311, &format!("hall-b-{number:03}"))));
    drop(crowd);
    broker.json_when(&["status"], |status| status["connections"] == 0);
    broker.command(&["events"]);
    broker.crash();
    let lines = broker.json_lines(&["events", "--since", "1h", "--kind", "disconnected"]);
    assert_eq!(kinds(&lines).into_iter().filter(|&kind| kind == "disconnected").count(), 800);
    let common = [
        "800 clients disconnected together",
        "all came from 127.0.0.1",
        "all client ids start with \"hall-b-\"",
        "all had the cause",
    ];
    assert_holds(&broker.command(&["events"]), &common);
}

#[test]
fn the_history_keeps_to_its_size_and_a_torn_line_or_a_damaged_file_costs_only_itself() {
    let mut broker = Broker::with("history.max_size = '32KiB'");
    (0..1500).for_each(|number| broker.client(V5, &format!("device-{number}")).disconnect());
    broker.stop(Signal::TERM);
    let mut files =
        Vec::from_iter(fs::read_dir(broker.folder().join("data/history")).unwrap().map(|file| file.unwrap().path()));
    files.sort();
    assert!(files.iter().map(|file| fs::metadata(file).unwrap().len()).sum::<u64>() <= 32 << 10);
    let open = files.last().unwrap();
    fs::write(open, [fs::read(open).unwrap(), b"{\"at\":17".to_vec()].concat()).unwrap();
    broker.run();
    broker.client(V5, "after").disconnect();
    for (id, count) in [("device-0", 0), ("device-1450", 2), ("after", 2)] {
        let events = broker.json_lines(&["events", "--since", "earliest", "--client", id]);
        assert_eq!(events.iter().filter(|line| line["client_id"] == id).count(), count, "{id}");
    }
    fs::write(&files[files.len() - 2], "").unwrap();
    for command in [&["events"][..], &["why", "client", "after", "--since", "1h"]] {
        assert_holds(&broker.command(command), &["its file cannot be read", "connected"]);
    }
}

#[test]
fn a_start_on_a_full_disk_gives_no_all_clear_for_the_time_before_it() {
    let mut broker = Broker::prepare("history.keep = '100years'");
    let (folder, name) = (broker.folder().join("data/history"), "0000000001-1772352000000-1772352008000.jsonl.zst");
    fs::create_dir_all(&folder).unwrap();
    fs::copy(format!("{}/tests/fixtures/history-v1/{name}", env!("CARGO_MANIFEST_DIR")), folder.join(name)).unwrap();
    std::os::unix::fs::symlink("/dev/full", folder.join("0000000002.jsonl")).unwrap();
    broker.run();
    let text = broker.command(&["events", "--since", "2026-04-01", "--until", "2026-04-02"]);
    assert_holds(&text, &["There is no history from 2026-03-01T08:00:08.000Z", "the disk was full"]);
}

/// The files in `tests/fixtures/history-v1` must be read for ever.
#[test]
fn the_first_format_of_the_history_is_read() {
    let mut broker = Broker::prepare("history.keep = '100years'");
    let folder = broker.folder().join("data/history");
    fs::create_dir_all(&folder).unwrap();
    let mut stored = 0;
    for file in
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/history-v1")).unwrap().map(Result::unwrap)
    {
        stored += fs::copy(file.path(), folder.join(file.file_name())).map(|_| 1).unwrap();
    }
    broker.run();
    let lines = broker.json_lines(&["events", "--since", "earliest", "--client", "meter"]);
    let expected = [
        "connected",
        "displaced",
        "resent",
        "sent_retained",
        "publish_refused",
        "discarded",
        "overtaken",
        "disconnected",
        "will_published",
        "session_ended",
        "connection_refused",
        "adopted",
        "bridge_up",
        "bridge_trouble",
    ];
    assert_eq!(
        (stored, Vec::from_iter(kinds(&lines).into_iter().filter(|&kind| kind != "no_history"))),
        (2, expected.to_vec())
    );
    assert_holds(
        &broker.command(&["events", "--since", "earliest"]),
        &["2026-03-01T08:00:01.000Z  meter  connected from 192.0.2.7:50000", "could not be written: 7"],
    );
}

#[test]
fn a_user_who_awaits_a_reload_is_not_called_unknown() {
    let mut broker = Broker::prepare("auth.password_file = 'passwd'");
    broker.write("passwd", "");
    broker.run();
    broker.write("passwd", include_str!("../../fixtures/mosquitto/home-hub/passwd"));
    let user = include_str!("../../fixtures/mosquitto/home-hub/passwd")
        .lines()
        .find_map(|line| line.split_once(":$"))
        .unwrap()
        .0;
    assert_eq!(broker.refusal(&Connect::new(V5, "new").user(user).password("any")), 0x86);
    assert_holds(&finding(&broker, "new", "password_file_changed"), &["darter reload"]);
    assert!(!broker.command(&["why", "client", "new"]).contains("not in the password file"));
    broker.reload();
    assert_holds(&finding(&broker, "new", "password_file_changed"), &["has been loaded since"]);

    broker.refusal(&Connect::new(V5, "stranger").user("stranger").password("any"));
    assert_holds(&finding(&broker, "stranger", "connection_refused"), &["not in the password file"]);
}

#[test]
fn a_client_that_only_publishes_is_not_told_to_subscribe_again() {
    let broker = Broker::start();
    let mut bridge = broker.connect(&Connect::persistent(V311, "edge.bridge"));
    assert_holds(&finding(&broker, "edge.bridge", "not_resubscribed"), &["It asked to resume a session"]);
    bridge.publish(Publish::new("up/1", "", 1));
    assert_holds(&broker.command(&["why", "client", "edge.bridge"]), &["Nothing looks wrong."]);
}
