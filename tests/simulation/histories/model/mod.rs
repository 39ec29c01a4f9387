//! What the specification and the manual promise, worked out from what the clients do and see.
//!
//! A message becomes a debt to each recipient when the broker reads it, and binds once the broker has acknowledged it.

mod deliveries;
mod excuses;
mod space;

use std::collections::{BTreeMap, BTreeSet};

use super::debts::{Books, Debt, SESSION_ENDED, Terms};
use super::plan::{Acl, Backing, Draft, GROUP, Login, NAMES, Settings};
use crate::wire::packet::{NO_LOCAL, RETAIN_AS_PUBLISHED, RETAINED_IF_NEW, RETAINED_NEVER};

pub struct Model {
    settings: Settings,
    pub now: u64,
    pub acl: Acl,
    /// A payload starts with its message's index here.
    messages: Vec<Message>,
    sessions: BTreeMap<usize, Session>,
    group: Vec<Debt>,
    /// For each topic, the messages of which one is retained.
    retained: BTreeMap<&'static str, Vec<usize>>,
    /// Messages that bind without an acknowledgement, once the broker has had the time to write them.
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
    /// It is a Will that a crash may have lost.
    may_be_lost: bool,
}

#[derive(Default)]
struct Session {
    expiry: u32,
    /// It began with an expiry above 0.
    is_persistent: bool,
    /// The rights of its latest login, if they are not the ACL's.
    token: Option<Acl>,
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
    latest: BTreeMap<(usize, bool, bool), usize>,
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
        self.messages.push(Message {
            publisher,
            draft,
            published,
            is_allowed: no,
            is_promised: no,
            is_resent: no,
            may_be_lost: no,
        });
        self.messages.len() - 1
    }

    pub fn draft(&self, serial: usize) -> Draft {
        self.messages[serial].draft
    }

    pub fn is_promised(&self, serial: usize) -> bool {
        self.messages[serial].is_promised
    }

    /// What decides about a client's reading and writing.
    pub fn rights(&self, client: usize) -> Acl {
        let token = self.sessions.get(&client).and_then(|session| session.token);
        // The Will of a session that has ended is published by the rights that the session had.
        token.unwrap_or(if self.settings.has_tokens { Acl::Token("") } else { self.acl })
    }

    /// Whether the login would go on with a session that outlasts its connections.
    pub fn resumes(&self, client: usize, login: Login) -> bool {
        !login.clean_start && self.sessions.get(&client).is_some_and(|session| session.expiry > 0)
    }

    /// Returns Session Present.
    pub fn connect(&mut self, client: usize, id: u64, login: Login, will: Option<usize>) -> bool {
        if login.clean_start {
            self.end(client).into_iter().for_each(|will| self.publish_will(will));
        }
        let is_present = self.sessions.contains_key(&client);
        let session = self.sessions.entry(client).or_default();
        session.is_persistent |= !is_present && login.expiry > 0;
        session.token = self.settings.has_tokens.then_some(Acl::Token(login.jobs));
        session.link = Some(Link { id, login, acls: vec![session.token.unwrap_or(self.acl)], flushed_at: self.now });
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
        let (is_cluster, now, session) = (self.settings.is_cluster(), self.now, self.session(client));
        (session.link, session.offline_since) = (None, now);
        // In a cluster, it may still be on its way.
        session.debts.iter_mut().for_each(|debt| debt.is_optional |= is_cluster && debt.terms.qos == 0);
        session.debts.retain(|debt| debt.terms.qos > 0 || debt.is_vague || is_cluster);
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
                    // A full store does not retain what it cannot refuse.
                    && !(self.settings.is_short_of_space() && (draft.qos == 0 || self.messages[serial].is_will()))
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
        let (is_allowed, message) = (self.may_write(serial), &mut self.messages[serial]);
        (message.published, message.is_allowed) = (self.now, is_allowed);
        self.unwritten.extend((message.draft.qos == 0 && !message.is_will()).then_some(serial));
        self.route(serial);
    }

    /// The message has reached the broker before a takeover. It must be routed, even if its answer is never sent.
    pub fn expect_routed(&mut self, serial: usize) {
        self.unwritten.extend((self.draft(serial).qos > 0 && !self.settings.may_refuse()).then_some(serial));
    }

    fn may_write(&self, serial: usize) -> bool {
        let Message { publisher, draft, .. } = self.messages[serial];
        self.rights(publisher).may_write(publisher, draft.topic)
    }

    /// A QoS 2 message comes again. Either this time or the last counts, so it binds only towards who was there for both.
    pub fn resend(&mut self, serial: usize) {
        let (is_allowed, message) = (self.may_write(serial), &mut self.messages[serial]);
        (message.is_resent, message.is_allowed) = (true, is_allowed);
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
            let is_online = owner.is_some_and(|client| self.sessions[&client].link.is_some());
            let debts = if let Some(client) = owner { &mut self.session(client).debts } else { &mut self.group };
            match debts.iter_mut().find(|debt| debt.serial == serial) {
                Some(debt) => {
                    debt.may_repeat |= debt.terms.qos.min(terms.qos) < 2 || (owner.is_none() && debt.excuses != 0)
                }
                None => {
                    let is_optional = is_resent || (!is_online && terms.qos == 0);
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
        let (mut recipients, may_be_late) = (BTreeMap::<_, Terms>::new(), self.settings.is_cluster() && draft.qos > 0);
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
        recipients.retain(|owner, terms| {
            terms.qos > 0 || may_be_late || owner.is_none_or(|client| self.sessions[&client].link.is_some())
        });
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
            assert!(code == 0x87 || self.settings.may_refuse(), "message {serial} was refused");
            if !message.is_resent {
                self.retained.values_mut().for_each(|serials| serials.retain(|&other| other != serial));
                for debts in self.sessions.values_mut().map(|session| &mut session.debts).chain([&mut self.group]) {
                    let mut refused = debts.extract_if(.., |debt| debt.serial == serial);
                    assert!(refused.all(|debt| debt.sent_on.is_empty()), "message {serial} was refused and delivered");
                }
            }
        }
    }

    /// The broker has sent all that it had written for the client.
    pub fn flush(&mut self, client: usize) {
        let (acl, now) = (self.rights(client), self.now);
        if let Some(link) = self.sessions.get_mut(&client).and_then(|session| session.link.as_mut()) {
            (link.acls, link.flushed_at) = (vec![acl], now);
        }
    }

    pub fn reload(&mut self, acl: Acl) {
        self.acl = acl;
        for Session { link, token, .. } in self.sessions.values_mut() {
            link.iter_mut().for_each(|link| link.acls.push(token.unwrap_or(acl)));
        }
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

    /// A node has ended. Its `clients` count as having lost their connections when it is back, or is given up.
    pub fn restart(&mut self, clients: &[usize], downtime: u64) {
        self.unwritten.clear();
        self.restarts += 1;
        self.now += downtime;
        clients.iter().for_each(|&client| self.go_offline(client));
        if self.settings.backing == Backing::Memory {
            (self.sessions, self.group, self.retained) = Default::default();
        }
        for debt in self.group.iter_mut().filter(|_| !self.settings.is_cluster()) {
            debt.is_optional |= debt.is_fragile;
            debt.may_repeat |= debt.is_fragile || debt.is_restricted;
        }
        for session in self.sessions.values_mut().filter(|session| session.expiry == 0 && session.link.is_none()) {
            session.debts.clear();
        }
        self.doubt_large_wills();
        self.pass(0);
    }

    /// Every connected client has handled everything, and the broker has nothing left to do. Retained messages may
    /// still wait, unless the store `has_room`.
    pub fn settle(&mut self, has_room: bool) {
        for serial in std::mem::take(&mut self.unwritten) {
            self.answer(serial, 0);
        }
        let links = BTreeSet::from_iter(self.sessions.values().flat_map(|session| &session.link).map(|link| link.id));
        let is_everyone_here = links.len() == self.sessions.len();
        let has_worker = self.members().any(|(_, session)| session.link.is_some());
        let members = Vec::from_iter(self.members().map(|(&client, _)| (client, self.rights(client))));
        let is_over = |debt: &mut Debt| {
            let topic = self.messages[debt.serial].draft.topic;
            // One that no member may read any longer is discarded only when it is next judged.
            let is_unreadable =
                !members.is_empty() && members.iter().all(|(client, acl)| !acl.may_read(*client, topic));
            // A QoS 2 message stays with its member, and one that not every member can take may wait for one that can.
            let is_for_anyone = debt.terms.qos == 1 && debt.excuses == 0 && !debt.is_restricted;
            (is_everyone_here && !is_unreadable) || (has_worker && is_for_anyone)
        };
        for debt in self.group.extract_if(.., is_over) {
            self.books.close(GROUP, &debt, self.messages[debt.serial].is_promised);
        }
        for (&client, session) in self.sessions.iter_mut().filter(|(_, session)| session.link.is_some()) {
            for debt in session.debts.drain(..) {
                self.books.close(NAMES[client], &debt, self.messages[debt.serial].is_promised);
            }
            if !has_room && session.is_persistent {
                continue;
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
        let mut session = self.sessions.remove(&client)?;
        // In a cluster, the client's last messages may be on their way, and then find no session.
        for debt in session.debts.iter_mut().chain(&mut self.group).filter(|_| self.settings.is_cluster()) {
            let is_last_member = !self.sessions.values().any(|other| other.subscriptions.contains_key(GROUP));
            let is_job = self.messages[debt.serial].draft.topic.starts_with("jobs/");
            debt.is_optional |= self.messages[debt.serial].publisher == client && (!is_job || is_last_member);
        }
        for debt in session.debts {
            let debt = Debt { excuses: debt.excuses | SESSION_ENDED, ..debt };
            self.books.close(NAMES[client], &debt, self.messages[debt.serial].is_promised);
        }
        for debt in self.group.iter_mut().filter(|debt| debt.terms.qos == 2 || debt.is_restricted) {
            debt.excuses |= SESSION_ENDED;
        }
        self.take_stock();
        session.will.map(|(will, _)| will)
    }

    fn publish_will(&mut self, serial: usize) {
        self.publish(serial);
        if !self.messages[serial].may_be_lost {
            self.answer(serial, 0);
        }
    }

    fn members(&self) -> impl Iterator<Item = (&usize, &Session)> {
        self.sessions.iter().filter(|(_, session)| session.subscriptions.contains_key(GROUP))
    }

    fn session(&mut self, client: usize) -> &mut Session {
        self.sessions.get_mut(&client).unwrap()
    }
}

impl Message {
    fn is_will(&self) -> bool {
        self.draft.topic.starts_with("will/")
    }

    /// With what the broker keeps beside the payload, and a little more.
    fn size(&self) -> usize {
        self.draft.size + 48
    }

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
