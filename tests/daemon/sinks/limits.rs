//! What a stream keeps for a sink that is behind.

use super::http::Web;
use super::*;

/// The sink's server is behind a link, which starts out cut.
fn start(storage: &str, limit: &str) -> (Broker, Web, Link) {
    let (web, link) = (Web::start(), Link::new());
    let config = sink(&format!("http://{}", link.address), "format = 'ndjson'\ncolumns.n = 'offset'");
    let broker =
        Broker::with(&format!("{storage}\n{ADMIN}{}", config.replace("'meters/#'", &format!("'meters/#'\n{limit}"))));
    (broker, web, link)
}

/// Mends the link, and gives the offsets that arrive up to `end`.
fn drain(web: &Web, link: &Link, end: u64) -> Vec<u64> {
    link.lead_to(web.url.split('/').nth(2).unwrap().parse().unwrap());
    let mut offsets = Vec::new();
    while offsets.last() != Some(&(end - 1)) {
        offsets.extend(web.next().answer("200 OK").iter().map(|line| line["n"].as_u64().unwrap()));
    }
    offsets
}

/// It does not compress.
fn noise(number: u64) -> Publish {
    let mut rng = fastrand::Rng::with_seed(number);
    Publish::new("meters/7", Vec::from_iter((0..1000).map(|_| rng.u8(..))), 1)
}

#[test]
fn a_stream_keeps_what_is_unwritten_beyond_its_keep_and_through_a_crash() {
    let (mut broker, web, link) = start("", "keep = '1s'");
    broker.client(V5, "c").publish_all(readings(0..100));
    broker.crash();
    broker.json_when(&["sinks"], |all| all[0]["lag_seconds"].as_u64() >= Some(4));
    assert_holds(&broker.http("metrics", &[]).1, &["sink_lag_messages{sink=\"out\"} 100", "sink_up{sink=\"out\"} 0"]);
    assert_eq!(drain(&web, &link, 100), Vec::from_iter(0..100));
    broker.json_when(&["streams"], |all| all[1]["messages"] == 0);
}

#[test]
fn at_max_size_the_oldest_go_and_are_counted_after_a_warning() {
    let (broker, web, link) = start("", "max_size = '128KiB'");
    let mut client = broker.client(V5, "c");
    client.publish_all((0..80).map(noise));
    assert_holds(&broker.command(&["status"]), &["the sink out has yet to write", "the oldest are lost"]);
    client.publish_all((80..400).map(noise));
    let first =
        broker.json_when(&["streams"], |all| all[1]["size_bytes"].as_u64() <= Some(128 << 10))[1]["first_offset"]
            .as_u64();
    broker.json_when(&["sinks"], |all| all[0]["missed"].as_u64() == first);
    assert_eq!(drain(&web, &link, 400), Vec::from_iter(first.unwrap()..400));
    assert_eq!(caught_up(&broker)["missed"].as_u64(), first);
    broker.log.wait_for_discards("$sink/out", "overtaken", first.unwrap());
}

#[test]
fn or_else_publishers_are_refused_until_the_sink_has_caught_up() {
    let (mut broker, web, link) = start("storage.overflow = 'refuse'", "max_size = '128KiB'");
    let mut client = broker.client(V5, "c");
    let accepted = (0..1000).take_while(|&number| client.try_publish(noise(number)) == 0).count() as u64;
    assert!((100..140).contains(&accepted), "{accepted}");
    broker.crash();
    let mut client = broker.client(V5, "c");
    assert_eq!([noise(0), Publish::new("elsewhere", "", 1)].map(|it| client.try_publish(it)), [0x97, 0x10]);
    client.publish(Publish::new("meters/7", "", 0));
    broker.log.wait_for_discards("$replay/meters", "over_quota", 1);
    assert_eq!(drain(&web, &link, accepted), Vec::from_iter(0..accepted));
    broker.json_when(&["status"], |_| broker.client(V5, "again").try_publish(noise(0)) == 0);
}
