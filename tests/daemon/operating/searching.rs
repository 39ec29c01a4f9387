//! Finding things through the API: the tree of topics, searches and excerpts, and what became of a published message.

use serde_json::{Value, json};

use crate::fleet::call;
use crate::support::*;

#[test]
fn a_branch_has_retained_and_live_topics_once_each_and_a_search_reaches_those_under_a_dollar() {
    let broker = Broker::with(ADMIN);
    let (get, mut device) = (|route: &str| call(&broker, "GET", route, Value::Null), broker.client(V5, "device"));
    assert_eq!(get("topics/tree").1["topics"], 0);
    for topic in ["a", "a/1", "a/2/x", "a.b", "$own/a"] {
        device.publish(Publish::new(topic, "kept", 1).retained());
    }
    for topic in ["a/1", "a/3", "/"] {
        device.publish(Publish::new(topic, "live", 1));
    }
    let listed = |route: &str| {
        let (branch, item) = (get(route).1, |item: &Value| json!([item["topic"], item["topics"]]));
        json!([Vec::from_iter(branch["items"].as_array().unwrap().iter().map(item)), branch["topics"], branch["next"]])
    };
    assert_eq!(listed("topics/tree"), json!([[["", 1], ["$own", 1], ["a", 3], ["a.b", 0]], 7, null]));
    assert_eq!(listed("topics/tree?prefix=a/&limit=2"), json!([[["a/1", 0], ["a/2", 1]], 3, "a/2"]));
    assert_eq!(listed("topics/tree?prefix=a/&after=a/2"), json!([[["a/3", 0]], 3, null]));
    assert_eq!(listed("topics/tree?search=%20a/%2B%20"), json!([[["a/1", 0], ["a/3", 0]], 2, null]));
    assert_eq!(["topics/tree?prefix=a", "topics/tree?search=a%23"].map(|route| get(route).0), [400, 400]);
    let latest = get("topics/latest?topic=a/1").1;
    assert_eq!([&latest["live"]["payload"], &latest["retained"]["payload"]], ["live", "kept"]);

    assert_eq!(call(&broker, "DELETE", "retained?search=%20", Value::Null).0, 400);
    let deleted = call(&broker, "DELETE", "retained?search=OWN", Value::Null).1;
    assert_eq!((&deleted["topics"], &get("topics/tree").1["topics"]), (&json!(["$own/a"]), &json!(6)));
}

#[test]
fn an_excerpt_of_a_stream_says_how_many_messages_there_are() {
    let broker = Broker::with(&format!("{ADMIN}[[stream]]\nname = 'all'\nfilter = '#'"));
    broker.client(V5, "meter").publish_all(Publish::numbered("readings", 100, 1));
    let offsets = |options: &str| {
        let (_, text) = broker.http(&format!("api/v1/streams/all/messages?{options}"), &["--include"]);
        assert_holds(&text, &["x-total-count: 100"]);
        Vec::from_iter(text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()?["offset"].as_u64()))
    };
    assert_eq!([offsets("last=2&search=READ"), offsets("sample=4")], [vec![98, 99], vec![0, 32, 64, 96]]);
    for options in ["last=1&sample=1", "last=1&follow=true", "last=1&format=csv"] {
        assert_eq!(broker.http(&format!("api/v1/streams/all/messages?{options}"), &[]).0, 400, "{options}");
    }
}

#[test]
fn a_publish_counts_each_session_and_group_by_what_becomes_of_the_message() {
    let mut broker = Broker::prepare(&format!("{ADMIN}[auth]\nacl_file = 'acl'"));
    broker.write("acl", "topic readwrite #\ntopic readwrite $end/#\nuser guest\ntopic read #\ntopic deny jobs\n");
    broker.run();
    let _online = ["jobs", "$share/workers/jobs", "$share/workers/jobs"]
        .into_iter()
        .enumerate()
        .map(|(number, filter)| broker.subscriber(V5, &format!("online-{number}"), filter, 1))
        .collect::<Vec<_>>();
    let mut guest = broker.connect(&Connect::persistent(V5, "guest").user("guest"));
    guest.subscribe("#", 1);
    for (id, qos) in [("archive", 1), ("display", 0)] {
        let mut client = broker.connect(&Connect::persistent(V5, id));
        client.subscribe("jobs", qos);
        client.disconnect();
    }
    let recipients =
        |qos| call(&broker, "POST", "publish", json!({ "topic": "jobs", "qos": qos })).1["recipients"].take();
    assert_eq!(recipients(1), json!({ "online": 2, "offline": 1, "discarded": { "denied": 1, "offline": 1 } }));
    assert_eq!(recipients(0), json!({ "online": 2, "offline": 0, "discarded": { "denied": 1, "offline": 2 } }));
    assert_holds(&broker.command(&["publish", "jobs", "x"]), &["discarded for 2 recipients (offline)"]);
}
