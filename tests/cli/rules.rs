//! Schemas, rules and sinks, without a broker.

use crate::{Finished, Folder, LISTENER};

const CONFIG: &str = r#"
[[schema]]
filter = "meters/+/power"
file = "power.json"

[[rule]]
name = "overload"
filter = "meters/{meter}/power"
when = "payload.watts > 5000"
topic = "alarms/{meter}"
payload = '{"meter": meter, "by": user, "unit": properties.unit}'

[[stream]]
name = "meters"
filter = "meters/#"

[[sink]]
name = "warehouse"
stream = "meters"
url_env = "NOT_NEEDED_TO_TRY"
columns = { watts = "payload.watts", volts = "payload.volts" }
"#;

#[test]
fn a_message_is_tried_on_the_file() {
    let folder = Folder::with_config(&format!("{LISTENER}{CONFIG}"));
    folder.write("power.json", r#"{"required": ["watts"]}"#);
    let try_with =
        |more: &[&str]| folder.run(&[&["-c", "darter.toml", "rules", "try", "meters/7/power"], more].concat());
    let Finished { status, stdout, .. } = try_with(&[r#"{"watts":6000.5}"#, "--user", "44", "--property", "unit=W"]);
    let expected = r#"meters/7/power {"watts":6000.5} (QoS 1)
  schema meters/+/power passes
  rule overload publishes: alarms/7
  stream meters keeps
  sink warehouse writes: {"watts":6000.5,"volts":null}
alarms/7 {"by":"44","meter":"7","unit":"W"} (QoS 1, from the rule overload)
"#;
    assert_eq!((status, &*stdout), (0, expected));
    let Finished { status, stdout, .. } = try_with(&["{}"]);
    let expected =
        "meters/7/power {} (QoS 1)\n  schema meters/+/power refuses: at the top level, missing properties 'watts'\n";
    assert_eq!((status, &*stdout), (1, expected));
}

#[test]
fn each_fault_is_reported_with_its_line() {
    let cases = [
        ("payload.watts > 5000", "payload.watts >", "darter.toml:12: rule.when is not valid CEL, at column 16"),
        ("alarms/{meter}", "alarms/{metre}", "darter.toml:13: rule.topic uses the unknown name metre"),
        ("alarms/{meter}", "$SYS/{meter}", "darter.toml:13: rule.topic may not be under $SYS"),
        (
            "{meter}/power\"\nwhen",
            "m{meter}/power\"\nwhen",
            "darter.toml:11: rule.filter gives \"meters/m{meter}/power\"",
        ),
        ("\"payload.volts\"", "\"volts\"", "darter.toml:24: sink.columns.volts uses the unknown name volts"),
        ("stream = \"meters\"", "stream = \"metres\"", "darter.toml:22: sink.stream must be the name of a [[stream]]"),
        ("url_env = \"", "url = \"mysql://me:secret@", "darter.toml:23: sink.url must start with postgres://"),
        ("url_env = \"", "table = \"t\"\nurl = \"http://", "darter.toml:23: table needs a postgres:// URL"),
        ("power.json", "broken.json", "broken.json:2: not valid JSON"),
        ("power.json", "remote.json", "nothing is fetched from the network"),
    ];
    for (good, bad, message) in cases {
        let folder = Folder::with_config(&format!("{LISTENER}{}", CONFIG.replace(good, bad)));
        folder.write("power.json", "{}");
        folder.write("broken.json", "{\n,}");
        folder.write("remote.json", r#"{"$ref": "https://127.0.0.1:1/schema"}"#);
        let Finished { status, stderr, .. } = folder.run(&["-c", "darter.toml", "check"]);
        assert!(status == 2 && stderr.contains(message) && !stderr.contains("secret"), "{bad}: {stderr}");
    }
}
