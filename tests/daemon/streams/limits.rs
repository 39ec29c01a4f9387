//! A stream's limits, the store's, and changes to the configuration.

use super::*;

fn incompressible(count: usize, qos: u8) -> impl Iterator<Item = Publish> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..count).map(move |_| Publish::new("meters/1", Vec::from_iter((0..1000).map(|_| rng.u8(..))), qos))
}

#[test]
fn a_reader_that_is_overtaken_is_told_and_the_gap_is_counted() {
    each(["@0", "earliest", "1h"], overtake_reader);
}

fn overtake_reader(from: &str) {
    let broker = Broker::with(&format!("{METERS}max_size = '64KiB'"));
    let connect = sleeper(&broker, "slow", &format!("$replay/meters/{from}/#"));
    broker.json_when(&["streams"], |all| all[0]["readers"][0]["offset"] == 0);
    broker.client(V5, "publisher").publish_all(incompressible(500, 1));
    let stream = broker.json_when(&["streams"], |all| all[0]["size_bytes"].as_u64() <= Some(64 << 10))[0].clone();
    let first = stream["first_offset"].as_u64().unwrap();
    assert!((400..470).contains(&first) && stream["readers"][0]["behind"] == 500, "{stream:#}");

    let mut reader = broker.resume(&connect);
    let notice = reader.receive();
    let expected = serde_json::json!({ "gap": first, "from": 0, "next": first, "reason": "overtaken" });
    assert_eq!((&*notice.topic, serde_json::from_slice(&notice.payload).ok()), ("$replay/meters", Some(expected)));
    reader.expect_all(incompressible(500, 1).skip(first as usize));
    broker.log.wait_for_discards("slow", "overtaken", first);
    assert_eq!(broker.json_lines(&["replay", "meters", "--since", "@0"])[0]["missed"], first);
    let unmatched = ["replay", "meters", "--since", "@0", "--topic", "other"];
    assert_eq!(broker.json_lines(&unmatched), [serde_json::json!({ "offset": 500, "missed": first })]);
    assert!(broker.command(&[&unmatched[..], &["--csv"]].concat()).ends_with(&format!(",\"{first}\"\n")));
}

#[test]
fn readers_of_large_messages_take_turns_within_the_memory_limit() {
    let broker = Broker::with(&format!("limits.memory = '8MiB'\n{METERS}"));
    let mut reader = broker.client(V5, "reader");
    (1..=100).for_each(|hours| reader.subscribe(&format!("$replay/meters/{hours}h/#"), 1));
    let message = Publish::new("meters/1", vec![b'x'; 1 << 20], 1);
    broker.client(V5, "publisher").publish(message.clone());
    for _ in 0..10 {
        assert!(broker.json(&["status"])["memory"]["used_bytes"].as_u64() < Some(12 << 20));
        reader.expect_all(vec![message.clone(); 10]);
    }
    reader.expect_no_more();
}

#[test]
fn a_file_that_cannot_be_read_holds_up_only_those_who_need_it() {
    let mut broker = Broker::with(&format!("storage.max_size = '2MiB'\n{METERS}"));
    let folder = broker.folder().join("data");
    let first_file = || {
        let names = std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
        names.filter(|name| name.extension().is_some_and(|it| it == "blocks")).min()
    };
    broker.client(V5, "publisher").publish_all(incompressible(500, 1));
    broker.json_when(&["streams"], |_| first_file().is_some());
    let (path, aside) = (first_file().unwrap(), broker.folder().join("aside"));
    std::fs::rename(&path, &aside).and_then(|()| std::fs::create_dir(&path)).unwrap();
    broker.configure(&format!("storage.max_size = '2MiB'\n{METERS}keep = '8d'"));
    broker.reload();
    broker.log.wait(|line| line.is("a stream cannot be read, so only its size limits it"));

    let mut held_up = broker.subscriber(V5, "held up", "$replay/meters/@0/#", 1);
    broker.log.wait(|line| line.is("cannot read a stream; trying again"));
    broker.subscriber(V5, "other", "$replay/meters/@499/#", 1).expect_all(incompressible(500, 1).skip(499));
    std::fs::rename(&path, broker.folder().join("folder")).and_then(|()| std::fs::rename(&aside, &path)).unwrap();
    held_up.expect_all(incompressible(500, 1));
}

#[test]
fn messages_go_once_they_are_older_than_keep() {
    let broker = Broker::with(&format!("{METERS}keep = '1s'"));
    broker.client(V5, "publisher").publish_all(readings(0..10, 1));
    broker.json_when(&["streams"], |all| all[0]["first_offset"] == 10 && all[0]["size_bytes"] == 0);
    broker.subscriber(V5, "reader", "$replay/meters/earliest/#", 1).expect_no_more();
}

#[test]
fn a_stream_holds_more_than_the_store_may_and_a_backup_has_all_of_it() {
    let mut broker = Broker::with(&format!("storage.max_size = '2MiB'\n{METERS}"));
    let mut publisher = broker.client(V5, "publisher");
    for batch in Vec::from_iter(incompressible(6000, 1)).chunks(200) {
        broker.json_when(&["status"], |status| status["store"]["size_bytes"].as_u64() < Some(1 << 20));
        publisher.publish_all(batch.to_vec());
    }
    assert_holds(&broker.command(&["backup", "copy"]), &["messages in streams: 6000"]);
    broker.stop(Signal::KILL);
    broker.configure(&format!("storage.dir = 'copy'\n{METERS}"));
    assert_eq!(broker.json(&["store", "verify"])["store"]["streamed"], 6000);
    broker.run();
    broker.subscriber(V5, "reader", "$replay/meters/earliest/#", 1).expect_all(incompressible(6000, 1));
}

#[test]
fn a_full_store_refuses_what_a_stream_cannot_keep_and_counts_the_rest() {
    let broker = Broker::with(&format!("storage.max_size = '256KiB'\n{METERS}"));
    sleeper(&broker, "hoarder", "meters/1");
    let (mut publisher, mut live) = (broker.client(V5, "publisher"), broker.subscriber(V5, "live", "meters/2", 0));
    let accepted = incompressible(1000, 1).take_while(|message| publisher.try_publish(message.clone()) == 0).count();
    let mut tries = 0;
    // The store has a little room again after each checkpoint.
    while broker.json(&["status"])["discarded"]["over_quota"] == 0 {
        incompressible(100, 1).take_while(|message| publisher.try_publish(message.clone()) == 0).for_each(drop);
        publisher.publish(Publish::new("meters/2", "live", 0));
        live.expect("meters/2", "live", 0);
        tries += 1;
        assert!(tries < 100);
    }
    broker.log.wait_for_discards("$replay/meters", "over_quota", 1);
    assert!(accepted < 1000 && broker.json(&["streams"])[0]["messages"].as_u64() >= Some(accepted as u64));
}

#[test]
fn a_reload_adds_changes_and_removes_streams_and_a_typo_deletes_nothing() {
    let mut broker = Broker::start();
    let mut publisher = broker.client(V5, "publisher");
    let mut reload_and_publish = |broker: &mut Broker, config: &str, number| {
        broker.configure(config);
        let report = broker.command(&["reload"]);
        publisher.publish_all(readings([number], 1));
        report
    };
    reload_and_publish(&mut broker, METERS, 0);
    let report = reload_and_publish(&mut broker, &METERS.replace("'meters/#'", "['meters/2/#', '+/2/power']"), 1);
    assert_holds(&report, &["the stream meters no longer has the filter meters/#"]);
    let report = reload_and_publish(&mut broker, &METERS.replace("'meters'", "'metres'"), 2);
    assert_holds(&report, &["the stream meters is removed", "darter streams delete"]);
    assert_holds(&broker.command(&["streams"]), &["not configured"]);
    assert_eq!(broker.client(V5, "c").subscribe_with(&[("$replay/meters/1h/#", 0)], &[]), [0x8F]);
    reload_and_publish(&mut broker, METERS, 3);
    assert_holds(&reload_and_publish(&mut broker, &format!("{METERS}keep = '1s'"), 4), &["has a lower limit"]);
    broker.json_when(&["streams"], |all| all[0]["messages"] == 0);

    broker.configure(METERS);
    broker.crash();
    broker.json_when(&["streams"], |all| all[0]["messages"] == 3);
    assert_eq!(column(&broker.json_lines(&["replay", "meters"]), "payload"), numbers([0, 3, 4]));
    assert_eq!(column(&broker.json_lines(&["replay", "metres"]), "payload"), numbers([2]));
    broker.command(&["streams", "delete", "metres"]);
    assert_holds(&broker.complaint(&["replay", "metres"], 1), &["there is no stream named"]);
}

#[test]
fn check_refuses_streams_that_cannot_work() {
    let broker = Broker::prepare("");
    for (config, cause) in [
        (format!("storage.durability = 'memory'\n{METERS}"), "stream needs a disk"),
        (METERS.repeat(2), "a name that no other stream has"),
        (METERS.replace("'meters'", "'dead-letters'"), "not dead-letters"),
        (METERS.replace("meters/#", "$SYS/#"), "not under $SYS"),
        (METERS.replace("meters/#", "a/#/b"), "# must come last"),
        (format!("{METERS}keep = 7"), "a duration with its unit"),
    ] {
        broker.configure(&config);
        assert_holds(&broker.complaint(&["check"], 2), &["darter.toml:", cause]);
    }
}
