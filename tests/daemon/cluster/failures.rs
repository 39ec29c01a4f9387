//! Nodes and NATS servers that die, freeze or are cut off, under numbered load.

use super::traffic::under_load;
use super::*;

#[test]
fn nothing_is_lost_or_repeated_when_a_node_is_killed_frozen_or_restarted() {
    let mut cluster = Cluster::with(IMPATIENT);
    under_load(&mut cluster.nodes, |nodes, traffic| {
        nodes[0].stop(Signal::KILL);
        nodes[1].log.wait_for_cause("a node has left the cluster", "silent");
        traffic.goes_on();
        nodes[0].run();
        traffic.spread_over(&*nodes);

        nodes[1].signal(Signal::STOP);
        traffic.spread_over([&nodes[0], &nodes[2]]);
        nodes[0].log.wait(|line| line.is("a node has left the cluster") && line.field("node") == "n1");
        nodes[1].signal(Signal::CONT);
        nodes[1].log.wait_for_cause("disconnecting all clients, to join the cluster again", "have taken its sessions");
        nodes[1].wait_until_ready_again();
        traffic.spread_over(&*nodes);

        nodes[2].stop(Signal::KILL);
        nodes[2].run();
        // On a busy machine, reading the log can take the new process longer than the others wait for the old one.
        nodes[0].log.wait(|line| line.is("a node has left the cluster") && line.field("node") == "n2");
        traffic.spread_over(&*nodes);
    });
}

#[test]
fn a_rolling_restart_loses_nothing() {
    let mut cluster = Cluster::with("");
    under_load(&mut cluster.nodes, |nodes, traffic| {
        for index in 0..3 {
            assert!(nodes[index].stop(Signal::TERM).success());
            traffic.goes_on();
            nodes[index].run();
            traffic.spread_over(&*nodes);
        }
    });
}

#[test]
fn nothing_is_lost_or_repeated_when_a_stream_leader_is_killed_or_frozen() {
    let engine = Engine::start();
    let mut nodes = nodes(&engine, "darter", "");
    under_load(&mut nodes, |_, traffic| {
        let leader = engine.leader("darter-log");
        engine.signal(leader, Signal::KILL);
        traffic.goes_on();
        engine.run(leader);
        traffic.goes_on();

        let leader = engine.leader("darter-shard-4");
        engine.signal(leader, Signal::STOP);
        traffic.goes_on();
        traffic.keeps_up();
        engine.signal(leader, Signal::CONT);
    });
}

#[test]
fn nothing_is_lost_or_repeated_when_a_node_is_cut_off() {
    let (mut cluster, link) = (Cluster::with(IMPATIENT), Link::new());
    cluster.nodes[2] = behind(&link, &cluster.tenancy.0, "patience = '8s'");
    under_load(&mut cluster.nodes, |nodes, traffic| {
        link.cut();
        nodes[2].log.wait(|line| line.field("message").ends_with("disconnecting all clients"));
        traffic.goes_on();
        link.lead_to(Engine::shared().addresses[0]);
        nodes[2].wait_until_ready_again();
        traffic.spread_over(&*nodes);
    });
}

#[test]
fn a_node_that_is_cut_off_holds_acknowledgements_then_fails_readiness_and_then_sheds_its_clients() {
    let (tenancy, link) = (Tenancy::new(), Link::new());
    let node = behind(&link, &tenancy.0, &format!("patience = '6s'\n{ADMIN}"));
    let will = Connect::new(V5, "idle").will(Publish::new("will", "gone", 1).retained());
    let (mut idle, mut publisher) = (node.connect(&will), node.client(V5, "publisher"));
    assert_eq!(node.http_without_token("readyz", &[]).0, 200);

    link.cut();
    publisher.send(&Publish::new("nobody/subscribes", "", 1).id(1));
    node.log.wait(|line| line.field("message").ends_with("admitting no clients"));
    let (status, body) = node.http_without_token("readyz", &[]);
    assert!(status == 503 && body.contains("cut off"), "{status} {body}");
    assert_eq!(node.json(&["status"])["store"]["health"], "cut off");
    assert_eq!(node.refusal(&Connect::new(V5, "late")), 0x88);
    [&mut publisher, &mut idle].into_iter().for_each(|client| client.expect_disconnect(0x9C));
    assert_holds(&node.command(&["why", "client", "idle"]), &["this node has lost the rest of its cluster"]);

    // No other node has given it up, so it carries on.
    link.lead_to(Engine::shared().addresses[0]);
    node.log.wait(|line| line.is("in touch with the engine again"));
    node.subscriber(V5, "watcher", "will", 1).expect("will", "gone", 1);
}

#[test]
fn the_wills_of_a_dead_node_are_published_once_and_its_unacknowledged_jobs_go_to_another_member() {
    let mut cluster = Cluster::with(IMPATIENT);
    let mut watcher = cluster[1].subscriber(V5, "watcher", "wills/#", 2);
    let with_will = |connect: Connect, delay| {
        let will = Publish::new(&format!("wills/{}", connect.id), "", 2).with(WillDelay(delay));
        cluster[0].connect(&connect.will(will))
    };
    let _clients = [with_will(Connect::new(V311, "clean"), 0), with_will(Connect::persistent(V5, "patient"), 600)];
    let mut worker = with_will(Connect::persistent(V5, "worker"), 0);
    worker.subscribe("$share/g/jobs", 1);
    watcher.publish(Publish::new("jobs", "open", 1));
    worker.next_publish();
    let mut other = cluster[2].subscriber(V5, "other", "$share/g/jobs", 1);

    cluster.nodes[0].stop(Signal::KILL);
    let mut impatient = cluster[1].open(V5);
    impatient.introduce(&Connect::persistent(V5, "worker").will(Publish::new("wills/never-accepted", "", 2)));
    impatient.hang_up();
    let mut eager = cluster[2].open(V5);
    eager.introduce(&Connect::persistent(V5, "patient"));
    cluster[1].log.wait_for("connection refused", "worker");
    eager.write(&[0xC0, 0]);
    let mut topics = [(); 2].map(|()| watcher.receive().topic);
    topics.sort();
    assert_eq!(topics, ["wills/clean", "wills/worker"]);
    other.expect("jobs", "open", 1);
    assert_eq!(
        (eager.expect_connack(), eager.connack.session_present, eager.next_packet()),
        (0, true, Packet::PingResp)
    );
    watcher.expect_no_more();
    assert_holds(&cluster[1].command(&["why", "client", "clean"]), &["its node, n0, left the cluster"]);
}
