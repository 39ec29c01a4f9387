//! What a client is told while some of its answers wait for a node or for the engine.

use super::*;

#[test]
fn a_silent_node_holds_up_no_suback_and_misses_no_subscription_when_it_wakes() {
    let cluster = Cluster::with("node_timeout = '1h'\n");
    let (mut client, mut publisher) = (cluster[0].client(V5, "c"), cluster[2].client(V5, "publisher"));
    publisher.publish(Publish::new("a", "kept", 1).retained());
    cluster[2].signal(Signal::STOP);
    client.write(&spell(V5, "82 0001 () 'a' 01"));
    client.write(&spell(V5, "82 0002 () 'b' 01"));
    client.ping();
    assert_eq!([client.next_reply(), client.next_reply()], [1, 2].map(|id| Packet::SubAck(id, vec![1])));
    client.expect("a", "kept", 1);
    cluster[1].resume(&offline_session(&cluster[0], "mover"));
    publisher.send(&Publish::new("b", "at once", 1).id(9));
    cluster[2].signal(Signal::CONT);
    client.expect("b", "at once", 1);
}

#[test]
fn pingresp_passes_an_acknowledgement_that_waits_for_the_engine() {
    let (tenancy, link) = (Tenancy::new(), Link::new());
    let node = behind(&link, &tenancy.0, "");
    let mut client = node.client(V5, "c");
    link.cut();
    client.send(&Publish::new("t", "", 1).id(1));
    client.ping();
    link.lead_to(Engine::shared().addresses[0]);
    assert_eq!(client.expect_ack(PubAck, 1), 0x10);
}
