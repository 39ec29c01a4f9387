//! Streams, dead letters, delayed messages, sinks and the history, which one partition keeps for all nodes.

use serde_json::Value;

use super::*;

const METERS: &str = "[[stream]]\nname = 'meters'\nfilter = 'meters/#'\n";

fn readings(numbers: std::ops::Range<usize>) -> impl Iterator<Item = Publish> {
    numbers.map(|number| Publish::new("meters/1", number.to_string(), 1))
}

fn column(lines: &[Value], key: &str) -> Vec<String> {
    lines.iter().map(|line| line[key].as_str().unwrap_or_default().into()).collect()
}

/// The index of the node that has last opened a partition with this role.
fn keeper(cluster: &Cluster, role: &str) -> usize {
    let opened = |node: &Broker| {
        node.log.lines().into_iter().rfind(|line| line.is("opened a partition") && line.field("role") == role)
    };
    (0..3).max_by_key(|&index| opened(&cluster[index]).map(|line| line.field("timestamp").to_owned())).unwrap()
}

#[test]
fn a_stream_is_replayed_on_any_node_and_its_reader_goes_on_after_the_death_of_its_keeper() {
    let mut cluster = Cluster::with(&format!("{IMPATIENT}{METERS}"));
    (0..3).for_each(|node| cluster[node].client(V5, "publisher").publish_all(readings(100 * node..100 * node + 100)));
    let (dead, connect) = (keeper(&cluster, "streams"), Connect::persistent(V5, "reader"));
    let [one, other] = [1, 2].map(|step| (dead + step) % 3);
    let (mut reader, mut follower) =
        (cluster[one].connect(&connect), cluster[other].subscriber(V5, "follower", "$replay/meters/now/#", 1));
    reader.subscribe("$replay/meters/earliest/#", 1);
    reader.expect_all(readings(0..300));
    let mut publisher = cluster[other].client(V5, "publisher");
    publisher.publish_all(readings(300..310));
    [&mut reader, &mut follower].into_iter().for_each(|client| client.expect_all(readings(300..310)));
    reader.disconnect();

    cluster.nodes[dead].stop(Signal::KILL);
    publisher.publish_all(readings(310..320));
    cluster[other].resume(&connect).expect_all(readings(310..320));
    follower.expect_all(readings(310..320));
    for node in [one, other] {
        let stream = &cluster[node].json(&["streams"])[0];
        assert_eq!([&stream["messages"], &stream["reader_count"]], [320, 2]);
        assert_eq!(
            column(&cluster[node].json_lines(&["replay", "meters", "--since", "@318"]), "payload"),
            ["318", "319"]
        );
    }
}

#[test]
fn a_command_that_follows_a_stream_fails_when_that_moves() {
    let cluster = Cluster::with(METERS);
    let (keeper, other) = (keeper(&cluster, "streams"), (keeper(&cluster, "streams") + 1) % 3);
    cluster[other].client(V5, "publisher").publish_all(readings(0..1));
    let mut followers = [keeper, other].map(|node| cluster[node].watch("replay meters --follow"));
    followers.iter_mut().for_each(|follower| assert_holds(&follower.line(), &["@0 "]));
    cluster[keeper].command(&["drain"]);
    for mut follower in followers {
        assert_holds(&follower.line(), &["error: "]);
        follower.fail();
    }
}

#[test]
fn dead_letters_of_all_nodes_are_listed_and_requeued_from_any() {
    let cluster = Cluster::with("[dead_letters]");
    let devices = [0, 1, 2].map(|node| offline_session(&cluster[node], &format!("d{node}")));
    let worker = Connect::persistent(V5, "worker");
    let mut member = cluster[1].connect(&worker);
    member.subscribe("$share/g/jobs", 1);
    member.disconnect();
    cluster[0].client(V5, "publisher").publish_all(["d0", "d1", "d2", "jobs"].map(|topic| Publish::new(topic, "x", 1)));
    for name in ["d0", "d1", "d2", "$share/g/jobs"] {
        assert_eq!(column(&cluster[0].json_lines(&["queue", name]), "payload"), ["x"]);
        assert_eq!(cluster[2].json(&["queue", name, "--drop", "all"])["dropped"], 1);
    }
    cluster[0].json_when(&["status"], |status| {
        status["dead_letters"]["pending"] == 0 && status["streams"][0]["messages"] == 4
    });
    cluster.iter().for_each(|node| assert_eq!(node.json_lines(&["dead-letters"]).len(), 4));
    assert_eq!(cluster[1].json(&["dead-letters", "--requeue"])["requeued"], 4);
    devices.iter().for_each(|device| _ = cluster[1].resume(device).expect(&device.id, "x", 1));
    cluster[2].resume(&worker).expect("jobs", "x", 1);
    assert_eq!(cluster[2].json_lines(&["dead-letters"]).len(), 0);
}

#[test]
fn a_delayed_message_outlasts_its_keeper_and_comes_once() {
    let mut cluster = Cluster::with(&format!("{IMPATIENT}[delayed]"));
    for (node, id) in cluster.iter().zip(1..) {
        assert_eq!(node.json(&["publish", "doors", "cancelled", "--delay", "1h"])["delayed_id"], id);
    }
    assert_eq!(cluster[1].json(&["delayed"])[2]["payload"], "cancelled");
    assert_eq!(cluster[2].json(&["delayed", "cancel", "--topic", "doors"])["cancelled"], 3);
    let dead = keeper(&cluster, "delayed");
    let mut subscriber = cluster[(dead + 1) % 3].subscriber(V5, "subscriber", "doors", 2);
    subscriber.publish(Publish::new("$delayed/2/doors", "close", 2));
    cluster.nodes[dead].stop(Signal::KILL);
    subscriber.expect("doors", "close", 2);
    subscriber.expect_no_more();
    assert_eq!(cluster[(dead + 2) % 3].json(&["status"])["delayed"]["messages"], 0);
}

#[test]
fn a_sink_writes_each_message_once_through_a_death_and_a_node_that_wakes_up() {
    let database = Postgres::start();
    database.query("CREATE TABLE out (id bigserial, topic text, number int)");
    let mut cluster = Cluster::with(&format!(
        "{IMPATIENT}[[stream]]\nname = 'all'\nfilter = '+/+'\n[[sink]]\nname = 'out'\nstream = 'all'\nbatch_size = 40\n\
         url = 'postgres://darter:p%40ss%20word@{}/plant'\ncolumns = {{ topic = 'topic', number = 'text' }}",
        database.address
    ));
    let total = traffic::under_load(&mut cluster.nodes, |nodes, traffic| {
        let runner = |node: &Broker| sink_runner(node, |sink| sink["written"].as_u64() > Some(0));
        for signal in [Signal::STOP, Signal::KILL] {
            let index = runner(&nodes[0]);
            let others = || (1..3).map(|step| &nodes[(index + step) % 3]);
            nodes[index].signal(signal);
            traffic.spread_over(others());
            others().for_each(|node| {
                _ = node
                    .log
                    .wait(|line| line.is("a node has left the cluster") && line.field("node") == format!("n{index}"))
            });
            assert_ne!(runner(&nodes[(index + 1) % 3]), index);
            if signal == Signal::STOP {
                nodes[index].signal(Signal::CONT);
                nodes[index].wait_until_ready_again();
            } else {
                nodes[index].crash();
            }
            traffic.spread_over(&*nodes);
        }
    });
    // A publisher at QoS 1 may have sent a message twice.
    let rows = "SELECT count(*), count(DISTINCT (topic, number)) FROM out WHERE topic LIKE '%2'";
    database.wait_for(rows, &format!("{0}|{0}", 2 * total));
    let stream = cluster[0].json(&["streams"]);
    database.wait_for("SELECT count(*) FROM out", &stream[0]["messages"].to_string());
    let end = stream[0]["next_offset"].as_u64().unwrap();
    cluster.iter().for_each(|node| _ = node.json_when(&["sinks"], |all| all[0]["offset"] == end));
    assert_eq!(cluster[1].json(&["sinks", "rewind", "out", "--to", &format!("@{}", end - 5)])["from"], end);
    database.wait_for("SELECT count(*) FROM out", &(end + 5).to_string());
}

#[test]
fn a_node_that_freezes_before_its_commit_does_not_hold_up_the_next_one_to_run_the_sink() {
    let database = Postgres::start();
    let mut cluster = Cluster::with(&format!(
        "{IMPATIENT}{METERS}[[sink]]\nname = 'out'\nstream = 'meters'\ntimeout = '10m'\n\
         url = 'postgres://darter:p%40ss%20word@{}/plant'",
        database.address
    ));
    let rows = "SELECT count(*), count(DISTINCT payload) FROM out";
    let index = sink_runner(&cluster[0], |sink| sink["state"] == "running");
    // The sink's row stays locked for as long as the table `gate` has a row.
    database.query(
        "CREATE TABLE gate AS SELECT 1;
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN WHILE EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN NULL; END';
        CREATE TRIGGER wait AFTER UPDATE ON darter_offsets FOR EACH ROW
            WHEN (NEW.next_offset > 0) EXECUTE FUNCTION wait()",
    );
    cluster[(index + 1) % 3].client(V5, "c").publish_all(readings(0..10));
    database.wait_for("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'", "1");
    cluster[index].signal(Signal::STOP);
    database.query("DELETE FROM gate");
    database.wait_for(rows, "10|10");

    cluster[index].signal(Signal::CONT);
    cluster.nodes[index].wait_until_ready_again();
    cluster[index].client(V5, "c").publish_all(readings(10..20));
    database.wait_for(rows, "20|20");
}

/// Waits until the first sink is as `wanted`, and gives the number of the node that runs it.
#[track_caller]
fn sink_runner(node: &Broker, wanted: impl Fn(&Value) -> bool) -> usize {
    node.json_when(&["sinks"], |all| wanted(&all[0]))[0]["node"].as_str().unwrap()[1..].parse().unwrap()
}

#[test]
fn events_the_audit_trail_and_traces_cover_all_nodes_and_those_that_have_died() {
    let mut cluster = Cluster::with(IMPATIENT);
    let mut trace = cluster[0].watch("trace --topic t");
    assert_holds(&trace.line(), &["tracing until interrupted"]);
    for (index, node) in cluster.iter().enumerate() {
        let mut client = node.client(V5, &format!("c{index}"));
        client.publish(Publish::new("t", "", 1));
        while !trace.line().contains(&format!("on n{index} c{index}")) {}
        node.command(&["kick", &format!("c{index}")]);
        client.expect_disconnect(0x98);
    }
    let check = |node: &Broker| {
        let mut events = node.json_lines(&["events", "--kind", "kicked"]);
        events.retain(|event| event["kind"] == "kicked");
        assert_eq!([column(&events, "client_id"), column(&events, "node")], [["c0", "c1", "c2"], ["n0", "n1", "n2"]]);
        assert_eq!(column(&node.json_lines(&["audit"]), "node"), ["n0", "n1", "n2"]);
        assert_holds(&node.command(&["why", "client", "c2"]), &["It was kicked"]);
    };
    check(&cluster[1]);
    let request = serde_json::json!({ "subjects_filter": format!("{}.data.history.>", cluster.tenancy.0) }).to_string();
    let copies = || {
        Engine::shared().ask_with(&format!("STREAM.INFO.{}-data", cluster.tenancy.0), &request)["state"]["subjects"]
            .as_object()
            .map_or(0, |all| all.len())
    };
    cluster[0].json_when(&["status"], |_| copies() == 6);
    cluster.nodes[2].stop(Signal::KILL);
    cluster[0].log.wait(|line| line.is("a node has left the cluster"));
    check(&cluster[0]);
}
