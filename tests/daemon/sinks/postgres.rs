//! What goes into PostgreSQL, and what is done about rows and tables that do not fit.

use super::*;
use crate::transports::authority::Authority;

const COLUMNS: &str = "table = 'readings'\nfilter = 'meters/{meter}/power'\n\
                       columns = { meter = 'meter', watts = 'payload.watts', at = 'received' }";
const TABLE: &str = "CREATE TABLE readings (id serial, meter text, watts integer CHECK (watts >= 0), at timestamptz)";
const WATTS: &str = "SELECT watts FROM readings ORDER BY id";

fn start(table: &str, more: &str) -> (Postgres, Broker) {
    let database = Postgres::start();
    database.query(table);
    let broker = Broker::with(&sink(&database_url(database.address), more));
    (database, broker)
}

#[test]
fn without_columns_it_makes_a_table_that_takes_any_message() {
    let (database, broker) = start("", "filter = 'meters/{meter}/{topic}'");
    let payloads: [&[u8]; 7] =
        [b"{\"a\":\n\t\"\\\\.\\n\xc3\xa9\"}", b"12.50", b"on\\.\n", b"\xff\0", b"", br#""\u0000""#, b"1e999"];
    let mut client = broker.client(V5, "x'); DROP TABLE out; --\t\\N");
    client.publish_all(payloads.map(|payload| Publish::new("meters/\\N/power", payload, 0)));
    client.publish(Publish::new("meters/unselected", "", 1));
    assert_eq!(caught_up(&broker)["written"], 7);
    assert_eq!(
        database.query("SELECT stream_offset, payload, encode(raw_payload, 'hex') FROM out"),
        "0|{\"a\": \"\\\\.\\né\"}|\n1|12.50|\n2||6f6e5c2e0a\n3||ff00\n4||\n5||225c753030303022\n6||3165393939"
    );
    assert_eq!(
        database.query("SELECT DISTINCT topic, client, meter, topic_level, now() - received < '1 min' FROM out"),
        "meters/\\N/power|x'); DROP TABLE out; --\t\\N|\\N|power|t"
    );
    assert_eq!(broker.json(&["why", "topic", "meters/1/power"])["sinks"][0], "out");
}

#[test]
fn values_take_the_types_of_their_columns_and_names_are_quoted() {
    let table = r#"CREATE SCHEMA "My plant"; CREATE TABLE "My plant"."a""b" ("Select" bigint, f float8, n numeric, b bool,
        j jsonb, s json, x bytea, l text[], m int[], t timestamptz, u uuid, missing int, d interval)"#;
    let columns = r#"table = 'My plant.a"b'
        when = 'has(payload.n)'
        [sink.columns]
        Select = 'payload.n * 2'
        f = 'payload.n'
        n = 'payload.big'
        b = 'payload.n > 1'
        j = 'payload.o'
        s = 'topic'
        x = 'payload.u.substring(0, 2)'
        l = 'payload.l'
        m = '[[1, 2], [3, 4]]'
        t = 'timestampMillis(payload.ms)'
        u = 'payload.u'
        missing = 'payload.nothing.here'
        d = 'duration("90s")'"#;
    let (database, broker) = start(table, columns);
    let payload = r#"{"n": 12.5, "big": 18446744073709551615, "o": {"k": ["\t"]}, "l": ["a,\"b\\", null, "NULL"],
        "ms": 1000000000250, "u": "00000000-0000-0000-0000-000000000001"}"#;
    broker.client(V5, "c").publish_all([reading("{}"), reading(payload)]);
    assert_eq!(caught_up(&broker)["last_error"], Value::Null);
    assert_eq!(
        database.query(r#"SELECT * FROM "My plant"."a""b""#),
        r#"25|12.5|18446744073709551615|t|{"k": ["\t"]}|"meters/7/power"|\x3030|{"a,\"b\\",NULL,"NULL"}|{{1,2},{3,4}}|"#
            .to_owned() + "2001-09-09 01:46:40.25+00|00000000-0000-0000-0000-000000000001||00:01:30"
    );
}

#[test]
fn a_rejected_row_is_a_dead_letter_that_can_be_requeued_and_the_rest_go_on_in_order() {
    let (database, mut broker) = start(TABLE, COLUMNS);
    let bad = ["{\"watts\": \"high\"}", "{\"watts\": -1}", "not JSON"].map(reading);
    let messages = readings(0..300).chain(bad).chain(readings(300..600));
    broker.client(V5, "c").publish_all(messages);
    let status = caught_up(&broker);
    assert_eq!([&status["written"], &status["rejected"], &status["errors"]], [600, 3, 0]);
    assert_eq!(database.query(WATTS), listed(0..600));
    let mut details = letter_details(&broker);
    details.sort();
    assert_holds(&details[0], &["@300: invalid input syntax for type integer: \"high\" (SQLSTATE 22P02)"]);
    assert_holds(&details[1], &["@301: ", "violates check constraint"]);
    assert_holds(&details[2], &["@302: in watts, the payload is not JSON"]);
    assert!(!broker.command(&["status"]).contains("high"), "a viewer may ask for the status");

    broker.crash();
    database.query("ALTER TABLE readings DROP CONSTRAINT readings_watts_check");
    for expected in ["1 requeued", "0 requeued"] {
        let output = broker.try_command(&["dead-letters", "--requeue"]);
        assert_holds(&String::from_utf8(output.stdout).unwrap(), &[expected, "1 left: the sink out does not take it"]);
    }
    assert_eq!(database.query("SELECT count(*), min(watts), max(at) - min(at) < '1 min' FROM readings"), "601|-1|t");
}

#[test]
fn a_fault_of_the_table_stops_the_sink_and_discards_nothing() {
    let (database, broker) = start("", COLUMNS);
    let mut client = broker.client(V5, "c");
    troubled(&broker, "stopped", "there is no table \"readings\"");
    database.query("CREATE TABLE readings (id serial, meters text, watts integer, at integer, site text NOT NULL)");
    let error = troubled(&broker, "stopped", "does not fit")["last_error"].to_string().replace("\\\"", "");
    assert_holds(
        &error,
        &["no column meter;", "at has the type integer, and the sink gives it a time", "site is NOT NULL"],
    );
    database.query(&format!("DROP TABLE readings; {TABLE}"));

    let faults = [
        ("ALTER TABLE readings DROP meter", "no column \"meter\"", "ALTER TABLE readings ADD meter text"),
        (
            "ALTER TABLE readings ADD site text NOT NULL DEFAULT ''; ALTER TABLE readings ALTER site DROP DEFAULT",
            "\"site\" is NOT NULL",
            "ALTER TABLE readings DROP site",
        ),
        ("REVOKE INSERT ON readings FROM darter", "permission denied", "GRANT INSERT ON readings TO darter"),
    ];
    for (number, (damage, cause, repair)) in faults.into_iter().enumerate() {
        caught_up(&broker);
        database.query(damage);
        client.publish_all(readings(10 * number..10 * number + 10));
        assert_eq!(troubled(&broker, "stopped", cause)["lag_messages"], 10);
        assert_holds(&broker.command(&["status"]), &["the sink out has stopped"]);
        database.query(repair);
    }
    assert_eq!(caught_up(&broker)["rejected"], 0);
    assert_eq!(database.query(WATTS), listed(0..30));
}

#[test]
fn a_rewind_writes_again_and_a_reload_adds_changes_and_removes_sinks() {
    let (database, mut broker) = start(TABLE, COLUMNS);
    let (mut client, url) = (broker.client(V5, "c"), database_url(database.address));
    client.publish_all(readings(0..10));
    caught_up(&broker);
    assert_holds(
        &broker.command(&["sinks", "rewind", "out", "--to", "@7"]),
        &["goes on from @7", "reads 3 messages again"],
    );
    database.wait_for(WATTS, &listed((0..10).chain(7..10)));
    assert_holds(&broker.complaint(&["sinks", "rewind", "out", "--to", "@11"], 2), &["beyond the stream's end"]);
    assert_holds(&broker.complaint(&["sinks", "rewind", "other", "--to", "now"], 1), &["no sink \"other\""]);

    broker.configure("[[stream]]\nname = 'meters'\nfilter = 'meters/#'");
    assert_holds(&broker.command(&["reload"]), &["reloaded"]);
    assert_eq!(broker.json(&["sinks"]), serde_json::json!([]));
    client.publish_all(readings(10..20));
    broker.crash();
    let second = format!("[[sink]]\nname = 'second'\nstream = 'meters'\nurl = '{url}'");
    broker.configure(&sink(&url, &format!("when = 'payload.watts % 2 == 0'\n{COLUMNS}\n{second}")));
    broker.reload();
    broker.json_when(&["sinks"], |all| all[0]["written"] == 5 && all[1]["written"] == 20);
    assert_eq!(database.query(WATTS), listed((0..10).chain(7..10).chain((10..20).step_by(2))));
}

#[test]
fn tls_is_verified_and_secrets_stay_out_of_sight() {
    let (mut database, mut broker) = (Postgres::start(), Broker::prepare(""));
    let url = format!("postgres://darter@{}/plant", database.address);
    let authority = Authority::new("ours");
    authority.issue(&broker, "server", 1);
    broker.write("ours.pem", authority.pem());
    broker.write("other.pem", Authority::new("other").pem());
    broker.write("password", "wrong\n");
    let config = |ca: &str| sink(&url, &format!("password_file = 'password'\ntls.ca_file = '{ca}.pem'"));
    broker.configure(&config("other"));
    broker.run();
    troubled(&broker, "stopped", "does not support TLS");

    database.crash();
    ["server.pem", "server.key"].into_iter().for_each(|file| database.add_file(&broker.folder().join(file)));
    database.run("-c ssl=on -c ssl_cert_file=server.pem -c ssl_key_file=server.key");
    troubled(&broker, "stopped", "the server's certificate");
    broker.configure(&config("ours"));
    broker.reload();
    troubled(&broker, "stopped", "password authentication failed");

    let ca_file = broker.folder().join("ours.pem");
    broker.write(
        "url",
        format!("{}?sslmode=verify-full&sslrootcert={}\n", database_url(database.address), ca_file.display()),
    );
    broker.configure(&sink("", "").replace("url = ''", "url_file = 'url'"));
    broker.reload();
    broker.client(V5, "c").publish_all(readings(0..1));
    assert_eq!(caught_up(&broker)["destination"], format!("postgres://{}/plant", database.address));
    let encrypted =
        "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'darter out'";
    assert_eq!(database.query(encrypted), "t");
    assert!(
        broker.log.lines().iter().all(|line| !line.text.contains("p%40ss") && !line.text.contains(Postgres::PASSWORD))
    );
}
