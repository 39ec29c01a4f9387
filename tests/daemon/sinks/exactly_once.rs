//! Counting the rows after crashes of both sides, lost connections and restored backups.

use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;

use super::*;
use crate::support::load::{self, Load, Tally};

const ROWS: &str = "SELECT payload->'watts' FROM out";

#[test]
fn both_sides_are_killed_at_random_under_load_and_each_message_is_one_row() {
    let (mut database, link, mut rng, tally) = (Postgres::start(), Link::new(), Rng::with_seed(20), Tally::default());
    database.query("CREATE TABLE out (id bigserial, topic text, number int, place bigint)");
    link.lead_to(database.address);
    let columns = "batch_size = 40\ntimeout = '2s'\ncolumns = { topic = 'topic', number = 'text', place = 'offset' }";
    let config = sink(&database_url(link.address), columns).replace("meters/#", "+/+");
    let mut broker = Broker::with(&format!("storage.max_size = '16MiB'\n{config}"));
    let mut publishers = Load::new(&broker).publishers;
    ["a", "b", "c", "d", "e"].into_iter().for_each(|id| drop(broker.command(&["sessions", "delete", id])));
    for round in 0..=ROUNDS {
        if round == ROUNDS {
            tally.total.store(tally.highest.load(Relaxed) + 1, Relaxed);
        }
        thread::scope(|scope| {
            for publisher in &mut publishers {
                let client = load::connect(TcpStream::connect(broker.address()).unwrap(), &publisher.connect).unwrap();
                scope.spawn(|| publisher.run(client, &tally));
            }
            let total = tally.total.load(Relaxed);
            let goal = if total > 0 { 4 * total } else { tally.acknowledged() + rng.usize(1..1000) };
            let is_reached = tally.wait_until(|counts| counts.acknowledged >= goal);
            thread::sleep(Duration::from_millis(rng.u64(..150)));
            match rng.u8(..3) {
                0 => database.crash(),
                1 => link.cut(),
                _ => {}
            }
            broker.signal(Signal::KILL);
            assert!(is_reached, "the publishers are stuck");
        });
        broker.wait_for_exit();
        database.crash();
        database.run("");
        link.lead_to(database.address);
        broker.run();
    }
    let (end, total) = (caught_up(&broker)["offset"].clone(), tally.total.load(Relaxed));
    let in_order = "SELECT count(*), bool_and(place = rank - 1) FROM (SELECT place, row_number() OVER (ORDER BY id) rank FROM out) _";
    assert_eq!(database.query(in_order), format!("{end}|t"));
    // At QoS 1 a publisher repeats what was not acknowledged.
    let counts =
        "SELECT count(DISTINCT number), count(*) = count(DISTINCT number) OR topic LIKE '%1' FROM out GROUP BY topic";
    assert_eq!(database.query(counts), vec![format!("{total}|t"); 4].join("\n"));
}

#[test]
fn a_connection_that_is_lost_during_commit_neither_loses_nor_repeats() {
    let (database, link) = (Postgres::start(), Link::new());
    link.lead_to(database.address);
    let broker = Broker::with(&sink(&database_url(link.address), ""));
    caught_up(&broker);
    // Each commit waits for as long as the table `gate` has a row.
    database.query(
        "CREATE TABLE gate AS SELECT 1;
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN WHILE EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON out INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait()",
    );
    let mut client = broker.client(V5, "c");
    client.publish_all(readings(0..1));
    database.wait_for("SELECT count(*) FROM pg_stat_activity WHERE query = 'COMMIT' AND state = 'active'", "1");
    link.cut();
    link.lead_to(database.address);
    client.publish_all(readings(1..5));
    database.wait_for("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'", "1");
    database.query("DELETE FROM gate");
    assert_eq!(caught_up(&broker)["written"], 4, "the first commit succeeded unheard");
    assert_eq!(database.query(ROWS), listed(0..5));
}

/// The server is left waiting for the rest of the first 2,000 rows, and has the keys of some.
fn lose_the_connection_during_copy(database: &Postgres, timeout: &str) -> (Broker, Link) {
    database.query("CREATE TABLE out (place bigint PRIMARY KEY, body text)");
    let (link, more) = (Link::new(), format!("timeout = '{timeout}'\ncolumns = {{ place = 'offset', body = 'text' }}"));
    let broker = Broker::with(&sink(&database_url(link.address), &more));
    broker.client(V5, "c").publish_all((0..2000).map(|_| reading(&"x".repeat(900))));
    link.limit(100_000);
    link.lead_to(database.address);
    // It inserts rows whenever it has 64 KiB of them.
    database.wait_for("SELECT count(*) FROM pg_stat_progress_copy WHERE tuples_processed > 100", "1");
    link.freeze();
    link.limit(u32::MAX);
    (broker, link)
}

#[test]
fn a_copy_that_a_power_cut_has_left_open_is_ended() {
    let database = Postgres::start();
    let (mut broker, _link) = lose_the_connection_during_copy(&database, "10m");
    broker.crash();
    database.wait_for("SELECT count(*) FROM out", "2000");
    broker.log.wait(|line| line.is("ended a transaction that the sink had left open") && line.field("sink") == "out");
}

#[test]
fn a_copy_that_a_silent_network_has_left_open_is_ended() {
    let database = Postgres::start();
    let (broker, _link) = lose_the_connection_during_copy(&database, "8s");
    broker.log.wait(|line| line.is("ended a transaction that the sink had left open"));
    database.wait_for("SELECT count(*) FROM out", "2000");
}

#[test]
fn without_the_right_to_end_a_transaction_it_warns_and_writes() {
    let database = Postgres::start();
    database.query_as("admin", "plant", "REVOKE EXECUTE ON FUNCTION pg_terminate_backend FROM PUBLIC");
    let broker = Broker::with(&sink(&database_url(database.address), ""));
    broker.log.wait_for_cause("cannot end transactions that the sink has left open", "pg_terminate_backend");
    broker.client(V5, "c").publish_all(readings(0..5));
    database.wait_for(ROWS, &listed(0..5));
}

#[test]
fn a_database_that_crashes_or_falls_silent_is_caught_up_with() {
    let (mut database, link) = (Postgres::start(), Link::new());
    link.lead_to(database.address);
    let broker = Broker::with(&sink(&database_url(link.address), "timeout = '1s'"));
    let mut client = broker.client(V5, "c");
    caught_up(&broker);
    link.freeze();
    client.publish_all(readings(0..100));
    assert_holds(caught_up(&broker)["last_error"].as_str().unwrap(), &["timeout of 1s"]);
    database.crash();
    client.publish_all(readings(100..200));
    broker.json_when(&["sinks"], |all| {
        all[0]["state"] == "retrying" && all[0]["lag_seconds"] != 0 && all[0]["lag_messages"] == 100
    });
    database.run("");
    caught_up(&broker);
    assert_eq!(database.query(ROWS), listed(0..200));
}

#[test]
fn a_restored_store_skips_no_new_message_and_a_restored_database_gets_what_it_lacks() {
    let database = Postgres::start();
    let config = sink(&database_url(database.address), "");
    let mut broker = Broker::with(&config);
    let publish = |broker: &Broker, numbers| {
        broker.client(V5, "c").publish_all(readings(numbers));
        caught_up(broker);
    };
    publish(&broker, 0..10);
    broker.command(&["backup", "copy"]);
    database.query("CREATE TABLE old_rows AS TABLE out; CREATE TABLE old_offsets AS TABLE darter_offsets");
    publish(&broker, 10..30);

    broker.stop(Signal::TERM);
    fs::rename(broker.folder().join("data"), broker.folder().join("original")).unwrap();
    fs::rename(broker.folder().join("copy"), broker.folder().join("data")).unwrap();
    broker.run();
    publish(&broker, 100..105);
    assert_eq!(database.query(ROWS), listed((0..30).chain(100..105)));

    database.query("BEGIN; TRUNCATE out, darter_offsets; INSERT INTO out TABLE old_rows; INSERT INTO darter_offsets TABLE old_offsets; COMMIT");
    publish(&broker, 105..110);
    assert_eq!(database.query(ROWS), listed((0..10).chain(100..110)));

    database.query("DROP TABLE out, darter_offsets");
    publish(&broker, 110..111);
    assert_eq!(database.query(ROWS), listed((0..10).chain(100..111)));

    // Two brokers with one store's identity must not take the sink from each other in turn.
    let twin = Broker::with(&format!("storage.dir = '{}'\n{config}", broker.folder().join("original").display()));
    caught_up(&twin);
    broker.client(V5, "c").publish_all(readings(111..112));
    troubled(&broker, "stopped", "another broker, which runs on a copy of this store");
}

const ROUNDS: usize = 12;
