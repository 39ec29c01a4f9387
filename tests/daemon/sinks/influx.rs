//! The line protocol, against a real InfluxDB.

use std::process::Command;

use serde_json::json;

use super::*;

#[test]
fn points_arrive_whole_once_and_whatever_their_numbers_look_like() {
    let (mut broker, [port, control]) = (Broker::prepare(""), [free_port(), free_port()]);
    let config = format!(
        "reporting-enabled = false\nreporting-disabled = true\nbind-address = '127.0.0.1:{control}'\n[meta]\ndir = 'meta'\n\
         [data]\ndir = 'points'\nwal-dir = 'wal'\n[monitor]\nstore-enabled = false\n[http]\nbind-address = '127.0.0.1:{port}'"
    );
    broker.write("influx.conf", config);
    let server = Server::start("influxd", "-config influx.conf", &[], broker.folder());
    server.log.wait(|line| line.text.contains("Listening on HTTP"));
    let query = |text: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-q", "-sS", "--noproxy", "*", "-m", "20", "--data-urlencode", &format!("q={text}")]);
        let output = curl.arg(format!("http://127.0.0.1:{port}/query?db=plant&epoch=ms")).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["results"][0]["series"][0].clone()
    };
    let url = format!("http://127.0.0.1:{port}/write?db=plant");
    let misconfigured = Broker::with(&sink(&url.replace("db=", "database="), "format = 'influx'"));
    misconfigured.client(V5, "device").publish_all(readings(0..5));
    assert_eq!(troubled(&misconfigured, "stopped", "database is required")["rejected"], 0);
    let second = format!(
        "[[sink]]\nname = 'second'\nstream = 'meters'\nurl = '{url}'\nformat = 'influx'\nmeasurement = 'my kw'\n\
         when = 'has(payload.ms)'\ntags.by = 'client'\ncolumns = {{ kw = 'payload.watts / 1000', time = 'timestampMillis(payload.ms)' }}"
    );
    broker.configure(&sink(&url, &format!("format = 'influx'\nfilter = 'meters/{{meter}}/#'\n{second}")));
    broker.run();

    let odd = r#"{"watts": 12.5, "a b,c=d": {"on": true}, "note": "x\"\\ y=1\nevil z=1", "time": 5, "ms": 1000}"#;
    let mut client = broker.client(V5, "device");
    client.publish_all(readings(0..500));
    client.publish_all([
        Publish::new("meters/a b,c=d/x", odd, 1),
        reading(r#"{"watts": "high"}"#),
        reading("{}"),
        reading("21.5"),
    ]);
    troubled(&broker, "stopped", "database not found");
    query("CREATE DATABASE plant");
    assert_eq!(caught_up(&broker)["rejected"], 2);
    assert_holds(
        &letter_details(&broker).join("\n"),
        &["@501: the server answered 400", "field type conflict", "@502: it has no value"],
    );
    broker.command(&["sinks", "rewind", "out", "--to", "earliest"]);
    broker.json_when(&["sinks"], |all| all[0]["written"] == 1004 && all[1]["written"] == 1);
    caught_up(&broker);
    assert_eq!(letter_details(&broker).len(), 2, "the letters from before the rewind count as requeued");

    assert_eq!(query("SELECT count(watts), sum(value) FROM out")["values"], json!([[0, 501, 21.5]]));
    let point = query(r#"SELECT meter, watts, "a b,c=d_on", note, time_ FROM out WHERE meter != '7'"#);
    assert_eq!(
        point["values"][0].as_array().unwrap()[1..],
        [json!("a b,c=d"), json!(12.5), json!(true), json!("x\"\\ y=1\\nevil z=1"), json!(5)]
    );
    assert_eq!(query(r#"SELECT "by", kw FROM "my kw""#)["values"], json!([[1000, "device", 0.0125]]));
    assert_eq!(query("SHOW MEASUREMENTS")["values"], json!([["my kw"], ["out"]]));
}
