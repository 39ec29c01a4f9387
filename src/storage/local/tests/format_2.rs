//! What format 2 adds. The files in `tests/fixtures/store-v2` must open for ever.

use super::format::fixture_of;
use super::*;
use crate::auth::StoredLogin;
use crate::broker::journal::{QueueExpiry, RetainedKey, Sweep};
use crate::broker::recovered::{StoredExchange, StoredSession};
use crate::mqtt::{PacketId, WeakMessage};

#[test]
fn version_2_opens_with_all_that_it_holds() {
    for disk in [fixture_of("store-v2"), write_history()] {
        let (mut rig, checkpoint) = (Rig::open(&disk).unwrap(), disk.files().remove("checkpoint"));
        // The sessions are what keeps the superseded messages.
        let _sessions = assert_holds_the_history(&mut rig);
        (0..200).for_each(|number| _ = rig.publish(&[], number));
        rig.wait(15);
        assert!(disk.files().remove("checkpoint") != checkpoint);
        assert_holds_the_history(&mut Rig::open(&rig.close()).unwrap());
    }
}

#[test]
fn a_repair_keeps_what_is_in_flight_from_a_group_and_what_the_group_has_set_aside() {
    let disk = altered(&fixture_of("store-v2"), |files| files.get_mut("checkpoint").unwrap()[0] ^= 1);
    let (report, _) = repair(&disk).unwrap();
    assert_eq!(report.losses.len(), 1, "{:?}", report.losses);
    assert_holds_the_history(&mut Rig::open(&disk).unwrap());
}

fn write_history() -> FakeDisk {
    let mut rig = Rig::open_with(&FakeDisk::default(), &Storage::default(), EPOCH, 8 << 10).unwrap();
    // This ends up in the checkpoint and a segment.
    let _in_flight = write_every_kind(&rig, 10);
    rig.wait(15);
    // And this in a sealed log.
    write_every_kind(&rig, 20);
    rig.commit();
    rig.skip(15);
    rig.close()
}

/// The session `base` and the group `base + 1` each get five messages, of which the fourth expires at once and the fifth later.
fn write_every_kind(rig: &Rig, base: u64) -> WeakMessage {
    let (session, group) = (SessionId(base), SessionId(base + 1));
    rig.create(base);
    rig.append(&Record::Login { session, login: login() });
    rig.append(&Record::Group { group, filter: &format!("$share/{base}/t") });
    let [first, second, third, _, fifth] = [None, None, None, Some(0), Some(600)].map({
        let mut number = 0;
        move |expiry| {
            let (payload, options) =
                (payload(number), DeliveryOptions { qos: QoS::AtLeastOnce, ..DeliveryOptions::default() });
            let recipients = [session, group].map(|session| Recipient { session, options: options.clone() });
            let message = MessageRef { expiry, ..message("t", &payload) };
            number += 1;
            rig.append(&Record::Publish { repeat_guard: None, request: None, recipients: recipients.into(), message })
        }
    });

    let topic = &base.to_string();
    let [old, new] = [b"old", b"new"].map(|payload| MessageRef { retain: true, ..message(topic, payload) });
    rig.append(&Record::Retain { publisher: "p", message: old });
    let in_flight = WeakMessage::of(&rig.retained.read().get(old.topic).unwrap().message);
    let (metadata, id) = (message("t", &payload(0)).metadata(), |id| PacketId::new(id).unwrap());
    let expiry = QueueExpiry { swept: Sweep { at: EPOCH.plus_seconds(1), last: fifth }, next: EPOCH.plus_seconds(600) };
    let amount = |count| Amount { count, bytes: count * SIZE };
    let steps = [
        Step::SentEntry { id: id(1), lsn: Lsn(first.0 - 1), metadata },
        Step::Taken { queue: session, through: Lsn(first.0 - 1), amount: amount(1) },
        Step::SentShared { id: id(2), options: DeliveryOptions::default(), group, lsn: first, metadata },
        Step::SentRetained { id: id(3), options: DeliveryOptions::default(), key: RetainedKey::of(&old) },
        Step::SetAside { group, lsn: second, metadata },
        Step::SetAside { group, lsn: third, metadata },
        Step::Removed { group, lsn: third },
        Step::Taken { queue: group, through: third, amount: amount(3) },
        Step::Expired { queue: session, expiry, amount: amount(1) },
        Step::Expired { queue: group, expiry, amount: amount(1) },
    ];
    rig.progress(base, &steps);
    rig.append(&Record::Retain { publisher: "p", message: new });
    in_flight
}

fn assert_holds_the_history(rig: &mut Rig) -> Vec<StoredSession> {
    let (sessions, groups) = (std::mem::take(&mut rig.sessions), std::mem::take(&mut rig.groups));
    assert_eq!((sessions.len(), groups.len()), (2, 2));
    for (session, group) in sessions.iter().zip(groups) {
        assert_eq!(session.login.as_deref(), Some(&login()));
        let mut queued = |queue, extent: StoredRange, expiry: QueueExpiry| {
            assert!(expiry.next <= EPOCH.plus_seconds(600));
            let fetch = Fetch::new(queue, Wanted::Next { after: extent.after, last: extent.last, bytes: u64::MAX });
            let fetched = rig.archive.serve(Fetch { swept: expiry.swept, ..fetch }, rig.at.now).unwrap();
            assert_eq!(fetched.amount, extent.amount);
            numbers(&fetched)
        };
        assert_eq!(queued(session.id, session.queue, session.queue_expiry), [1, 2, 4]);
        assert_eq!(queued(group.id, group.queue, group.queue_expiry), [4]);

        let [
            (_, StoredExchange::Sent(own, metadata)),
            (_, StoredExchange::Shared(shared)),
            (_, StoredExchange::Retained(retained)),
        ] = &session.inflight[..]
        else {
            panic!("{:?}", session.inflight);
        };
        assert_eq!((metadata.received, u64::from(shared.metadata.size)), (EPOCH, SIZE));
        let mut resent = |queue: SessionId, positions| {
            numbers(&rig.fetch(queue.0, Wanted::Resend { positions, bytes: u64::MAX }).unwrap())
        };
        assert_eq!(resent(session.id, vec![*own]), [0]);
        assert_eq!(resent(shared.group, [shared.lsn].into_iter().chain(group.set_aside.into_keys()).collect()), [0, 1]);
        assert_eq!(retained.message().upgrade().unwrap().view().payload, b"old");
        assert_eq!(rig.retained.read().get(retained.key().topic).unwrap().message.view().payload, b"new");
    }
    sessions
}

fn login() -> StoredLogin {
    postcard::from_bytes(b"\x01\x03ann\x01\x01\x04up/#\x01\x06down/#").unwrap()
}
