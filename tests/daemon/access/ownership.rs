//! A session belongs to the user who opened it.

use super::*;

#[test]
fn another_user_can_neither_displace_nor_resume_nor_end_a_session() {
    each(VERSIONS, |version| {
        let mut broker = guarded(FLEET);
        let own = login(Connect::persistent(version, "meter"), "43");
        let try_to_take = |broker: &Broker| {
            for connect in [Connect::persistent(version, "meter"), Connect::new(version, "meter")] {
                assert_eq!(broker.refusal(&login(connect, "42")), version.pick(5, 0x87));
                broker.log.wait_for_cause("connection refused", "belongs to the user \"43\"; to release it");
            }
        };
        let mut owner = broker.connect(&own);
        owner.subscribe("devices/43/commands/#", 1);
        try_to_take(&broker);
        owner.ping();
        owner.disconnect();
        user(&broker, V5, "backend").publish(Publish::new("devices/43/commands/go", "private", 1));
        try_to_take(&broker);
        broker.stop(Signal::KILL);
        broker.run();
        try_to_take(&broker);
        broker.resume(&own).expect("devices/43/commands/go", "private", 1);

        broker.connect(&login(Connect::new(version, "meter"), "43")).disconnect();
        broker.json_when(&["status"], |status| status["sessions"] == 0);
        broker.connect(&login(Connect::new(version, "meter"), "42"));
    });
}

#[test]
fn with_any_owner_the_session_passes_on_but_not_what_its_new_user_may_not_read() {
    let broker = guarded_with(FLEET, "session_owner = 'any'");
    let mut first = broker.connect(&login(Connect::persistent(V5, "meter"), "43"));
    first.subscribe("#", 1);
    let mut backend = user(&broker, V5, "backend");
    backend.publish(Publish::new("devices/43/commands/go", "in flight", 1));
    first.next_publish();
    first.disconnect();
    backend.publish(Publish::new("devices/43/commands/go", "queued", 1));

    let mut second = broker.resume(&login(Connect::persistent(V5, "meter"), "42"));
    backend.publish(Publish::new("devices/42/commands/go", "its own", 1));
    second.expect("devices/42/commands/go", "its own", 1);
    second.expect_no_more();
    broker.log.wait_for_discards("meter", "denied", 2);
}
