//! What the broker may send to a client.

use super::super::debts::Terms;
use super::super::plan::{NAMES, QUOTA};
use super::Model;
use crate::wire::packet::Property::{MessageExpiry, SubscriptionId};
use crate::wire::packet::Publish;

impl Model {
    /// Checks a PUBLISH as the broker sends it.
    pub fn observe(&mut self, client: usize, publish: &Publish) {
        let (name, serial) = (NAMES[client], serial_of(publish));
        let (message, session) = (&self.messages[serial], self.sessions.get_mut(&client).unwrap());
        let link = session.link.as_ref().unwrap();
        assert_eq!((&*publish.topic, publish.payload.len()), (message.draft.topic, message.draft.size));
        assert!(link.acls.iter().any(|acl| acl.may_read(client, &publish.topic)), "{name} may not read {publish:?}");
        let mut terms = Terms { qos: publish.qos, retain: publish.retain, subscription_ids: Vec::new() };
        for property in &publish.properties {
            match *property {
                SubscriptionId(id) => terms.subscription_ids.push(id),
                MessageExpiry(left) if !message.is_resent => {
                    let waited = link.flushed_at.saturating_sub(message.published) / 1000;
                    assert!(
                        left <= message.draft.expiry.unwrap().saturating_sub(waited as u32),
                        "{name} got {publish:?}"
                    );
                }
                _ => {}
            }
        }
        terms.subscription_ids.dedup();
        let has_expiry = publish.properties.iter().any(|property| matches!(property, MessageExpiry(_)));
        let should_have = link.login.version.pick(false, message.draft.expiry.is_some());
        assert!(has_expiry == should_have || message.is_resent, "{name} got {publish:?}");
        if publish.retain && session.replayable.contains(&serial) {
            return;
        }
        let is_job = publish.topic.starts_with("jobs/");
        let debts = if is_job { &mut self.group } else { &mut session.debts };
        let debt = debts.iter_mut().find(|debt| debt.serial == serial);
        let debt = debt.unwrap_or_else(|| panic!("{name} is not owed {publish:?}"));
        assert!(debt.claimants.contains(&client), "{name} had no claim to {publish:?} before it expired");
        // A discard that a crash has undone comes back in its old place.
        let is_first = debt.sent_on.is_empty() && (debt.excuses == 0 || self.restarts == 0);
        assert!(debt.sent_on.insert(link.id) || debt.may_repeat, "{name} got {publish:?} twice on one connection");
        debt.may_repeat |= is_job && publish.qos == 1 && debt.terms.qos == 2;
        if !is_job && !debt.is_vague {
            let subscription_ids = link.login.version.pick(Vec::new(), debt.terms.subscription_ids.clone());
            assert_eq!(terms, Terms { subscription_ids, ..debt.terms }, "{name} got {publish:?}");
            // After a crash, the broker may not know that it had sent a QoS 1 message.
            let earlier = debt.sent_as.replace((publish.id, self.restarts));
            if let Some((id, _)) = earlier.filter(|&(_, restarts)| publish.qos == 2 || restarts == self.restarts) {
                assert!(publish.dup && publish.id == id, "{name} got {publish:?}, which was sent as {id} before");
            }
            // A Will has its number from the time of its CONNECT.
            if is_first && !message.is_will() {
                // In a cluster, what was published at QoS 0 takes a shorter way.
                let is_apart = self.settings.is_cluster() && publish.qos == 0 && message.draft.qos > 0;
                let latest = session.latest.insert((message.publisher, publish.qos > 0, is_apart), serial);
                assert!(latest < Some(serial), "{name} got {publish:?} after message {latest:?}");
            }
        }
    }

    /// The client hands a message to its application.
    pub fn receive(&mut self, client: usize, publish: &Publish) {
        let (serial, session) = (serial_of(publish), self.sessions.get_mut(&client).unwrap());
        let may_be_replay = publish.retain && session.replayable.contains(&serial);
        session.replays_due.retain(|(_, debt)| !may_be_replay || debt.serial != serial);
        let debts = if publish.topic.starts_with("jobs/") { &mut self.group } else { &mut session.debts };
        if let Some(debt) = debts.iter_mut().find(|debt| debt.serial == serial) {
            if may_be_replay {
                debt.is_optional |= debt.terms.retain || debt.is_vague;
            } else {
                let is_repeat = debt.paid_on.replace(session.link.as_ref().unwrap().id).is_some();
                assert!(!is_repeat || publish.qos == 1 || debt.may_repeat, "{} got {publish:?} again", NAMES[client]);
            }
        }
        self.deliveries += 1;
    }

    /// What a persistent session has not acknowledged is held for it, and so counts against its quota. `unanswered`
    /// gives the bytes that were sent before `publish`.
    pub fn check_unanswered(&self, client: usize, publish: &Publish, unanswered: impl FnOnce() -> usize) {
        let session = &self.sessions[&client];
        // What a cluster's group gives a member has a limit of its own.
        let has_jobs = self.settings.is_cluster() && self.messages.iter().any(|it| it.draft.topic.starts_with("jobs/"));
        if self.settings.overflow.is_some() && !has_jobs && session.is_persistent && publish.qos > 0 && !publish.dup {
            let (name, bytes) = (NAMES[client], unanswered());
            assert!(bytes <= QUOTA, "{name} is past its quota with {bytes} unacknowledged bytes, and got {publish:?}");
        }
    }
}

fn serial_of(publish: &Publish) -> usize {
    str::from_utf8(&publish.payload[..8]).unwrap().trim_end().parse().unwrap()
}
