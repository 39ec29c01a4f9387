//! What the specification and the manual promise, worked out from what the clients do and see.
//!
//! A message becomes a debt to each recipient when the broker reads it, and binds once the broker has acknowledged it.

use std::collections::{BTreeMap, BTreeSet};

use super::debts::{Books, DENIED, Debt, EXPIRED, OVER_QUOTA, SESSION_ENDED, SLOW, TOO_LARGE, Terms};
use super::plan::{Acl, Draft, GROUP, Login, NAMES, QUOTA, Settings};
use crate::wire::packet::Property::{MessageExpiry, SubscriptionId};
use crate::wire::packet::{NO_LOCAL, Publish, RETAIN_AS_PUBLISHED, RETAINED_IF_NEW, RETAINED_NEVER};

pub struct Model {
    settings: Settings,
    pub now: u64,
    pub acl: Acl,
    /// A payload is its message's index here.
    messages: Vec<Message>,
    sessions: BTreeMap<usize, Session>,
    group: Vec<Debt>,
    /// For each topic, the messages of which one is retained.
    retained: BTreeMap<&'static str, Vec<usize>>,
    /// QoS 0 messages, which bind once the broker has had the time to write them.
    unwritten: Vec<usize>,
    restarts: u64,
    pub books: Books,
    pub deliveries: u64,
}

struct Message {
    publisher: usize,
    draft: Draft,
    /// When it was first published.
    published: u64,
    is_allowed: bool,
    is_promised: bool,
    is_resent: bool,
}

#[derive(Default)]
struct Session {
    expiry: u32,
    link: Option<Link>,
    offline_since: u64,
    /// Its number and its delay.
    will: Option<(usize, u32)>,
    /// Their options and identifiers.
    subscriptions: BTreeMap<&'static str, (u8, u32)>,
    debts: Vec<Debt>,
    /// Filters whose retained messages may be on their way, what those may be, and those that must come.
    replaying: BTreeSet<&'static str>,
    replayable: BTreeSet<usize>,
    replays_due: Vec<(&'static str, Debt)>,
    /// The last message that it has been sent, for each publisher, at QoS 0 and above.
    latest: BTreeMap<(usize, bool), usize>,
}

struct Link {
    id: u64,
    login: Login,
    /// What the broker may have gone by when it wrote what it has not sent yet.
    acls: Vec<Acl>,
    flushed_at: u64,
}

impl Model {
    pub fn new(settings: Settings, now: u64) -> Self {
        let (messages, sessions, group, retained, unwritten, books) = Default::default();
        Self {
            settings,
            now,
            acl: Acl::Open,
            messages,
            sessions,
            group,
            retained,
            unwritten,
            restarts: 0,
            books,
            deliveries: 0,
        }
    }

    pub fn compose(&mut self, publisher: usize, draft: Draft) -> usize {
        let (published, no) = (self.now, false);
        self.messages.push(Message { publisher, draft, published, is_allowed: no, is_promised: no, is_resent: no });
        self.messages.len() - 1
    }

    pub fn draft(&self, serial: usize) -> Draft {
        self.messages[serial].draft
    }

    pub fn is_promised(&self, serial: usize) -> bool {
        self.messages[serial].is_promised
    }

    /// Returns Session Present.
    pub fn connect(&mut self, client: usize, id: u64, login: Login, will: Option<usize>) -> bool {
        if login.clean_start {
            self.end(client).into_iter().for_each(|will| self.publish_will(will));
        }
        let is_present = self.sessions.contains_key(&client);
        let session = self.sessions.entry(client).or_default();
        session.link = Some(Link { id, login, acls: vec![self.acl], flushed_at: self.now });
        (session.expiry, session.will) = (login.expiry, will.zip(login.will.map(|(_, delay)| delay)));
        self.take_stock();
        is_present
    }

    /// What a DISCONNECT changes, before the connection ends.
    pub fn say_farewell(&mut self, client: usize, keeps_will: bool, expiry: Option<u32>) {
        let session = self.session(client);
        session.expiry = expiry.unwrap_or(session.expiry);
        session.will = session.will.filter(|_| keeps_will);
    }

    pub fn disconnect(&mut self, client: usize) {
        self.go_offline(client);
        self.pass(0);
    }

    fn go_offline(&mut self, client: usize) {
        let (now, session) = (self.now, self.session(client));
        (session.link, session.offline_since) = (None, now);
        session.debts.retain(|debt| debt.terms.qos > 0 || debt.is_vague);
        session.replays_due.retain(|(_, debt)| debt.terms.qos > 0);
    }

    pub fn subscribe(&mut self, client: usize, filter: &'static str, options: u8, id: u32) {
        let existed = self.session(client).subscriptions.insert(filter, (options, id)).is_some();
        self.session(client).replays_due.retain(|(of, _)| *of != filter);
        if filter != GROUP && options & RETAINED_NEVER == 0 && !(existed && options & RETAINED_IF_NEW != 0) {
            let session = self.sessions.get_mut(&client).unwrap();
            session.replaying.insert(filter);
            for (_, serials) in self.retained.iter().filter(|(topic, _)| matches(filter, topic)) {
                session
                    .replayable
                    .extend(serials.iter().filter(|&&serial| !self.messages[serial].has_expired(self.now)));
                if let [serial] = serials[..]
                    && let Message { publisher, draft, is_promised: true, is_resent: false, .. } = self.messages[serial]
                    && !(options & NO_LOCAL != 0 && publisher == client)
                {
                    let terms = Terms { qos: draft.qos.min(options & 3), ..Terms::default() };
                    session.replays_due.push((filter, Debt { serial, terms, ..Debt::default() }));
                }
            }
        }
        self.take_stock();
    }

    pub fn unsubscribe(&mut self, client: usize, filter: &'static str) {
        self.session(client).subscriptions.remove(filter);
        self.session(client).replays_due.retain(|(of, _)| *of != filter);
        self.take_stock();
    }

    pub fn publish(&mut self, serial: usize) {
        let message = &mut self.messages[serial];
        (message.published, message.is_allowed) =
            (self.now, self.acl.may_write(message.publisher, message.draft.topic));
        self.unwritten.extend((message.draft.qos == 0).then_some(serial));
        self.route(serial);
    }

    /// A QoS 2 message comes again. Either this time or the last counts, so it binds only towards who was there for both.
    pub fn resend(&mut self, serial: usize) {
        let message = &mut self.messages[serial];
        message.is_resent = true;
        message.is_allowed = self.acl.may_write(message.publisher, message.draft.topic);
        let recipients = self.recipients(serial);
        let owners = self.sessions.iter_mut().map(|(client, session)| (Some(*client), &mut session.debts));
        for (owner, debts) in owners.chain([(None, &mut self.group)]) {
            for debt in debts.iter_mut().filter(|debt| debt.serial == serial) {
                debt.is_vague = true;
                debt.is_optional |= recipients.get(&owner).is_none_or(|terms| terms.qos == 0 || debt.terms.qos == 0);
            }
        }
        self.route(serial);
    }

    fn route(&mut self, serial: usize) {
        let Message { draft, is_allowed, is_resent, .. } = self.messages[serial];
        for (owner, terms) in self.recipients(serial) {
            let debts = if let Some(client) = owner { &mut self.session(client).debts } else { &mut self.group };
            match debts.iter_mut().find(|debt| debt.serial == serial) {
                Some(debt) => {
                    debt.may_repeat |= debt.terms.qos.min(terms.qos) < 2 || (owner.is_none() && debt.excuses != 0)
                }
                None => {
                    let is_optional = is_resent || (owner.is_none() && terms.qos == 0);
                    debts.push(Debt { serial, terms, is_optional, is_vague: is_resent, ..Debt::default() });
                }
            }
        }
        if draft.retain && is_allowed {
            self.retained.entry(draft.topic).or_default().push(serial);
            for session in self.sessions.values_mut() {
                session.replays_due.retain(|(_, debt)| self.messages[debt.serial].draft.topic != draft.topic);
                session
                    .replayable
                    .extend(session.replaying.iter().any(|of| matches(of, draft.topic)).then_some(serial));
            }
        }
        self.take_stock();
    }

    /// `None` is the group.
    fn recipients(&self, serial: usize) -> BTreeMap<Option<usize>, Terms> {
        let Message { publisher, draft, is_allowed, .. } = self.messages[serial];
        let mut recipients = BTreeMap::<_, Terms>::new();
        for (&client, session) in self.sessions.iter().filter(|_| is_allowed) {
            for (&filter, &(options, id)) in &session.subscriptions {
                if filter == GROUP && draft.topic.starts_with("jobs/") {
                    recipients.insert(None, Terms { qos: draft.qos, ..Terms::default() });
                } else if matches(filter, draft.topic) && !(options & NO_LOCAL != 0 && client == publisher) {
                    let terms = recipients.entry(Some(client)).or_default();
                    terms.qos = terms.qos.max(draft.qos.min(options & 3));
                    terms.retain |= draft.retain && options & RETAIN_AS_PUBLISHED != 0;
                    terms.subscription_ids.extend((id > 0).then_some(id));
                    terms.subscription_ids.sort_unstable();
                    terms.subscription_ids.dedup();
                }
            }
        }
        recipients
            .retain(|owner, terms| terms.qos > 0 || owner.is_none_or(|client| self.sessions[&client].link.is_some()));
        recipients
    }

    /// The broker has answered a PUBLISH. Before 5.0, one that is denied is acknowledged like any other.
    pub fn answer(&mut self, serial: usize, code: u8) {
        let message = &mut self.messages[serial];
        if code < 0x80 {
            message.is_promised |= message.is_allowed;
            let replaces = message.is_promised && !message.is_resent;
            if let Some(serials) = self.retained.get_mut(message.draft.topic).filter(|_| replaces) {
                serials.drain(..serials.iter().position(|&other| other == serial).unwrap_or(0));
            }
        } else if !message.is_promised {
            assert_eq!(code, if message.is_allowed { 0x97 } else { 0x87 }, "the answer to message {serial}");
            assert!(code == 0x87 || self.settings.overflow == Some("refuse"), "message {serial} was refused");
            if !message.is_resent {
                self.retained.values_mut().for_each(|serials| serials.retain(|&other| other != serial));
                for debts in self.sessions.values_mut().map(|session| &mut session.debts).chain([&mut self.group]) {
                    let mut refused = debts.extract_if(.., |debt| debt.serial == serial);
                    assert!(refused.all(|debt| debt.sent_on.is_empty()), "message {serial} was refused and delivered");
                }
            }
        }
    }

    /// Checks a PUBLISH as the broker sends it.
    pub fn observe(&mut self, client: usize, publish: &Publish) {
        let (name, serial) = (NAMES[client], publish.text().parse::<usize>().unwrap());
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
            if is_first && !publish.topic.starts_with("will/") {
                let latest = session.latest.insert((message.publisher, publish.qos > 0), serial);
                assert!(latest < Some(serial), "{name} got {publish:?} after message {latest:?}");
            }
        }
    }

    /// The client hands a message to its application.
    pub fn receive(&mut self, client: usize, publish: &Publish) {
        let (serial, session) = (publish.text().parse::<usize>().unwrap(), self.sessions.get_mut(&client).unwrap());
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

    /// The broker has sent all that it had written for the client.
    pub fn flush(&mut self, client: usize) {
        let (acl, now) = (self.acl, self.now);
        if let Some(link) = self.sessions.get_mut(&client).and_then(|session| session.link.as_mut()) {
            (link.acls, link.flushed_at) = (vec![acl], now);
        }
    }

    pub fn reload(&mut self, acl: Acl) {
        self.acl = acl;
        self.sessions.values_mut().flat_map(|session| &mut session.link).for_each(|link| link.acls.push(acl));
        self.take_stock();
    }

    /// Sessions that end at the same instant as a Will is published are promised nothing.
    pub fn pass(&mut self, milliseconds: u64) {
        self.now += milliseconds;
        self.take_stock();
        let mut wills = Vec::new();
        for client in Vec::from_iter(self.sessions.keys().copied()) {
            let (now, session) = (self.now, self.session(client));
            let is_over = |seconds| session.link.is_none() && now >= session.offline_since + u64::from(seconds) * 1000;
            if is_over(session.expiry) {
                wills.extend(self.end(client));
            } else if session.will.is_some_and(|(_, delay)| is_over(delay)) {
                wills.extend(session.will.take().map(|(will, _)| will));
            }
        }
        wills.into_iter().for_each(|will| self.publish_will(will));
    }

    /// Whoever was connected counts as having lost the connection at the start.
    pub fn restart(&mut self, downtime: u64) {
        self.unwritten.clear();
        self.restarts += 1;
        self.now += downtime;
        if !self.settings.has_disk {
            (self.sessions, self.group, self.retained) = Default::default();
        }
        for debt in &mut self.group {
            debt.is_optional |= debt.is_fragile;
            debt.may_repeat |= debt.is_fragile || debt.excuses & DENIED != 0;
        }
        for client in self.online() {
            self.go_offline(client);
        }
        for session in self.sessions.values_mut().filter(|session| session.expiry == 0) {
            session.debts.clear();
        }
        self.pass(0);
    }

    /// Every connected client has handled everything, and the broker has nothing left to do.
    pub fn settle(&mut self) {
        for serial in std::mem::take(&mut self.unwritten) {
            self.answer(serial, 0);
        }
        let links = BTreeSet::from_iter(self.sessions.values().flat_map(|session| &session.link).map(|link| link.id));
        let is_everyone_here = links.len() == self.sessions.len();
        let has_worker = self.members().any(|(_, session)| session.link.is_some());
        // A QoS 2 message stays with its member, and so may one that not every member can take.
        let is_over = |debt: &mut Debt| is_everyone_here || (has_worker && debt.terms.qos == 1 && debt.excuses == 0);
        for debt in self.group.extract_if(.., is_over) {
            self.books.close(GROUP, &debt, self.messages[debt.serial].is_promised);
        }
        for (&client, session) in self.sessions.iter_mut().filter(|(_, session)| session.link.is_some()) {
            for debt in session.debts.drain(..) {
                self.books.close(NAMES[client], &debt, self.messages[debt.serial].is_promised);
            }
            for (filter, debt) in session.replays_due.drain(..) {
                assert_ne!(
                    debt.excuses, 0,
                    "{} did not get retained message {} for {filter}",
                    NAMES[client], debt.serial
                );
            }
            (session.replaying, session.replayable) = Default::default();
        }
    }

    /// Returns its Will, which is due.
    fn end(&mut self, client: usize) -> Option<usize> {
        let session = self.sessions.remove(&client)?;
        for debt in session.debts {
            let debt = Debt { excuses: debt.excuses | SESSION_ENDED, ..debt };
            self.books.close(NAMES[client], &debt, self.messages[debt.serial].is_promised);
        }
        for debt in self.group.iter_mut().filter(|debt| debt.terms.qos == 2 || debt.excuses & DENIED != 0) {
            debt.excuses |= SESSION_ENDED;
        }
        self.take_stock();
        session.will.map(|(will, _)| will)
    }

    fn publish_will(&mut self, serial: usize) {
        self.publish(serial);
        self.answer(serial, 0);
    }

    /// Notes on each debt what the present state means for it.
    fn take_stock(&mut self) {
        let (settings, now, acl, messages) = (self.settings, self.now, self.acl, &self.messages);
        let judge = |debt: &mut Debt, client: usize, link: Option<&Link>| {
            let message = &messages[debt.serial];
            let is_too_large =
                |link: &Link| link.login.max_packet_size.is_some_and(|most| message.draft.size > most as usize);
            let excuses = [
                (EXPIRED, message.may_have_expired(now)),
                (TOO_LARGE, link.is_some_and(is_too_large)),
                (DENIED, !acl.may_read(client, message.draft.topic)),
                (OVER_QUOTA, settings.is_short_of_memory && !settings.has_disk),
                (SLOW, debt.terms.qos == 0 && settings.is_short_of_memory),
            ];
            debt.excuses |= excuses.iter().filter(|(_, applies)| *applies).map(|(excuse, _)| excuse).sum::<u8>();
            debt.claimants.extend(link.filter(|_| !message.has_expired(now)).map(|_| client));
        };
        let is_member = |session: &Session| session.subscriptions.contains_key(GROUP);
        let members = Vec::from_iter(self.members().map(|(&client, member)| (client, member.expiry > 0)));
        for (&client, session) in &mut self.sessions {
            let is_member = is_member(session);
            let shared = self.group.iter_mut().filter(|debt| is_member || debt.claimants.contains(&client));
            let debts = session.debts.iter_mut().chain(session.replays_due.iter_mut().map(|(_, debt)| debt));
            debts.chain(shared).for_each(|debt| judge(debt, client, session.link.as_ref()));
        }
        if settings.overflow == Some("drop-oldest") {
            self.weigh_queues();
        }
        let (messages, acl) = (&self.messages, self.acl);
        for debt in &mut self.group {
            let may_read = |client| acl.may_read(client, messages[debt.serial].draft.topic);
            debt.excuses |= if members.is_empty() { SESSION_ENDED } else { 0 };
            debt.is_fragile |= !members.iter().any(|&(client, lasts)| lasts && may_read(client))
                || (debt.terms.qos == 2 && members.iter().any(|(_, lasts)| !lasts));
        }
    }

    /// A message can be the oldest past the quota only with a quota's worth of itself and later ones in its queue.
    /// A job that not every member may read can be in any member's queue, and jobs can change their order.
    fn weigh_queues(&mut self) {
        let size = |debt: &Debt| self.messages[debt.serial].draft.size + 48;
        let strays: usize = self.group.iter().filter(|debt| debt.excuses & DENIED != 0).map(size).sum();
        let mut most = 0;
        for debts in self.sessions.values_mut().map(|session| &mut session.debts) {
            let (mut bytes, total) = (0, debts.iter().map(size).sum());
            let is_ordered = debts.iter().all(|debt| !debt.is_vague);
            for debt in debts.iter_mut().rev() {
                bytes += size(debt);
                debt.excuses |= if strays + (if is_ordered { bytes } else { total }) > QUOTA { OVER_QUOTA } else { 0 };
            }
            most = most.max(if strays > 0 { total } else { 0 });
        }
        if most + self.group.iter().map(size).sum::<usize>() > QUOTA {
            self.group.iter_mut().for_each(|debt| debt.excuses |= OVER_QUOTA);
        }
    }

    fn members(&self) -> impl Iterator<Item = (&usize, &Session)> {
        self.sessions.iter().filter(|(_, session)| session.subscriptions.contains_key(GROUP))
    }

    fn online(&self) -> Vec<usize> {
        self.sessions.iter().filter(|(_, session)| session.link.is_some()).map(|(client, _)| *client).collect()
    }

    fn session(&mut self, client: usize) -> &mut Session {
        self.sessions.get_mut(&client).unwrap()
    }
}

impl Message {
    fn may_have_expired(&self, now: u64) -> bool {
        self.draft.expiry.is_some_and(|seconds| now > self.published + u64::from(seconds) * 1000)
    }

    fn has_expired(&self, now: u64) -> bool {
        self.may_have_expired(now) && !self.is_resent
    }
}

fn matches(filter: &str, topic: &str) -> bool {
    let mut levels = topic.split('/');
    for part in filter.split('/') {
        if part == "#" {
            return true;
        } else if levels.next().is_none_or(|level| part != "+" && part != level) {
            return false;
        }
    }
    levels.next().is_none()
}
