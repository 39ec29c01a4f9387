//! Which topics one client may read and write.

use std::cmp::Reverse;
use std::sync::Arc;

use super::acl::Acl;
use super::decision::Decision;
use super::denial::Denial;
use super::directory::Role;
use super::hook::{Hook, TopicQuestion};
use super::hook_decisions::HookDecisions;
use super::identity::Identity;
use super::rules::{Access, Effect, Names, Rules};
use crate::mqtt::{ReplayFilter, TopicFilter, TopicName};

/// One pointer wide. The rules are shared, and a client that may do everything needs no allocation.
///
/// A publish needs both [`Self::allows`] and the hook's answer, through [`Self::cached`] or else [`Self::ask`]. A
/// subscription needs the hook's answer on its filter, and then each message needs only [`Self::allows`].
#[derive(Clone, Debug)]
pub(crate) struct Rights(Option<Arc<Restricted>>);

#[derive(Clone, Debug)]
struct Restricted {
    /// The highest priority first. They come before the `grants`.
    roles: Box<[Arc<Role>]>,
    grants: Grants,
    hook: Option<Arc<Hook>>,
    decisions: Option<Arc<HookDecisions>>,
    identity: Identity,
    client_id: Box<str>,
}

#[derive(Clone, Debug)]
pub(super) enum Grants {
    Everything,
    Nothing,
    /// Nothing, and the roles count for nothing either, since a name of the client would slip past a deny of this one.
    Evaded(Arc<Role>),
    Acl {
        acl: Arc<Acl>,
        own: Option<Arc<Rules>>,
        patterns_apply: bool,
    },
    Token(Arc<Rules>),
}

impl Grants {
    pub fn of(acl: &Arc<Acl>, user: Option<&str>, client_id: &str) -> Self {
        let user = user.unwrap_or_default();
        let patterns_apply = acl.patterns_apply_to(Names { user, client_id });
        Self::Acl { acl: Arc::clone(acl), own: acl.own(user), patterns_apply }
    }
}

impl Rights {
    pub const EVERYTHING: Self = Self(None);

    /// Whoever is granted everything has no `roles`.
    pub(super) fn new(
        (mut roles, mut grants): (Vec<Arc<Role>>, Grants),
        hook: Option<&Arc<Hook>>,
        identity: &Identity,
        client_id: &str,
    ) -> Self {
        if matches!(grants, Grants::Everything) && hook.is_none() {
            return Self::EVERYTHING;
        }
        let names = Names { user: identity.user().unwrap_or_default(), client_id };
        if let Some(role) = roles.iter().find(|role| role.is_evaded_by(names)) {
            (grants, roles) = (Grants::Evaded(role.clone()), Vec::new());
        }
        roles.sort_by_key(|role| Reverse(role.definition.priority));
        let (hook, identity, client_id) = (hook.cloned(), identity.clone(), client_id.into());
        Self(Some(Arc::new(Restricted { roles: roles.into(), grants, hook, decisions: None, identity, client_id })))
    }

    /// Without a hook, its `decisions` do not apply.
    pub(super) fn with_decisions(&self, decisions: Option<Arc<HookDecisions>>) -> Self {
        let Some(restricted) = self.0.as_deref().filter(|restricted| restricted.hook.is_some()) else {
            return self.clone();
        };
        Self(Some(Arc::new(Restricted { decisions, ..restricted.clone() })))
    }

    #[inline]
    pub(super) fn decisions(&self) -> Option<&Arc<HookDecisions>> {
        self.0.as_ref()?.decisions.as_ref()
    }

    pub(super) fn role_names(&self) -> Box<[String]> {
        let Some(Restricted { roles, grants, .. }) = self.0.as_deref() else { return Box::default() };
        let evaded = if let Grants::Evaded(role) = grants { Some(role) } else { None };
        roles.iter().chain(evaded).map(|role| role.name.to_string()).collect()
    }

    pub fn are_restricted(&self) -> bool {
        self.0.is_some()
    }

    /// Whether the roles, the ACL or the token allow a Topic Name. It takes no lock and allocates nothing.
    #[inline]
    pub fn allows(&self, access: Access, topic: &[u8]) -> bool {
        self.explain(access, topic).is_allowed()
    }

    #[inline]
    pub fn explain(&self, access: Access, topic: &[u8]) -> Decision<'_> {
        if access == Access::Write
            && (topic.starts_with(b"$SYS") || topic.starts_with(b"$share"))
            && !TopicName::from_validated(topic).is_bridge_state()
        {
            return Decision::Reserved;
        } else if access == Access::Read && self.decisions().is_some_and(|decisions| decisions.withholds(topic)) {
            return Decision::Hook;
        }
        self.0.as_ref().map_or(Decision::Unrestricted, |restricted| restricted.decide(access, topic))
    }

    /// The decision on some readable topic that matches a valid filter, shared or not, or else on an unreadable one.
    pub fn explain_subscription(&self, filter: &str) -> Decision<'_> {
        let filter = TopicFilter::from_validated(filter);
        self.0.as_ref().map_or(Decision::Unrestricted, |restricted| restricted.decide_filter(filter))
    }

    /// Whether a subscription can bring anything. If it `may_be_replay` and is one, that takes the right to read its stream too.
    pub fn check_subscription(&self, filter: &str, may_be_replay: bool) -> Result<(), Denial> {
        ReplayFilter::rights_needed(filter, may_be_replay).try_for_each(|needed| {
            let decision = self.explain_subscription(needed);
            let explained = |_| Denial::Rule(format!("reading {needed} is {decision}"));
            if needed == filter { decision.check() } else { decision.check().map_err(explained) }
        })
    }

    /// The filters under which `new` denies some topic that these rights allow.
    pub fn losses(&self, new: &Self) -> Vec<(Access, String)> {
        let mut named =
            Vec::from_iter([self, new].into_iter().flat_map(Self::filters).chain(["#".into(), "$SYS/#".into()]));
        named.sort();
        named.dedup();
        let depth = named.iter().map(|filter| filter.split('/').count()).max().unwrap_or(0);
        let mut losses: Vec<(Access, String)> = Vec::new();
        for access in [Access::Read, Access::Write] {
            let is_lost =
                |topic: &String| self.allows(access, topic.as_bytes()) && !new.allows(access, topic.as_bytes());
            // Where a filter loses nothing on its own, its overlap with another may.
            let alone =
                Vec::from_iter(named.iter().filter(|filter| samples(filter, filter, depth).iter().any(is_lost)));
            let overlap_loses =
                |filter: &&String| named.iter().any(|other| samples(filter, other, depth).iter().any(is_lost));
            let lost = if alone.is_empty() && named.len() <= MAX_PAIRED {
                named.iter().filter(overlap_loses).collect()
            } else {
                alone
            };
            losses.extend(lost.into_iter().map(|filter| (access, filter.clone())));
        }
        losses
    }

    /// Some topic that the client may publish to, as it would name that under a `mount_point`.
    pub fn writable_topic(&self, mount_point: &str) -> Option<String> {
        let named = self.filters().map(|filter| filter.replace(['+', '#'], "hello"));
        let topics = [format!("{mount_point}hello")].into_iter().chain(named);
        let mut allowed = topics.filter(|topic| self.allows(Access::Write, topic.as_bytes()));
        allowed.find_map(|topic| topic.strip_prefix(mount_point).filter(|rest| !rest.is_empty()).map(Into::into))
    }

    fn filters(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|own| own.rules().flat_map(Rules::list).map(|rule| rule.filter_for(own.names())))
    }

    /// The hook's answer on writing a Topic Name or reading a valid filter, if it is at hand. With no hook it is yes.
    #[inline]
    pub fn cached(&self, access: Access, topic: &[u8]) -> Option<bool> {
        self.question(access, topic).map_or(Some(true), |(hook, question)| hook.cached(&question))
    }

    /// [`Self::cached`], with a no as a denial.
    pub fn cached_answer(&self, access: Access, topic: &[u8]) -> Option<Result<(), Denial>> {
        self.cached(access, topic).map(|is_allowed| if is_allowed { Ok(()) } else { Err(Denial::HookRefusedTopic) })
    }

    /// One answer for each topic. A hook that has failed is not waited for again.
    pub async fn ask_each(self, access: Access, topics: Vec<Box<[u8]>>) -> Vec<Result<(), Denial>> {
        let mut answers = Vec::<Result<(), Denial>>::new();
        for topic in &topics {
            let has_failed = answers.last().is_some_and(|last| last.as_ref().is_err_and(Denial::is_transient));
            answers.push(if has_failed { Err(Denial::HookSkipped) } else { self.ask(access, topic).await });
        }
        answers
    }

    /// Asks the hook what [`Self::cached`] did not know. Act on this result: the cache may not keep it.
    pub async fn ask(&self, access: Access, topic: &[u8]) -> Result<(), Denial> {
        match self.question(access, topic) {
            Some((hook, question)) => hook.ask(&question).await,
            None => Ok(()),
        }
    }

    #[inline]
    fn question<'a>(&'a self, access: Access, topic: &'a [u8]) -> Option<(&'a Hook, TopicQuestion<'a>)> {
        let Restricted { hook, identity, client_id, .. } = self.0.as_deref()?;
        let hook = hook.as_deref()?;
        let topic = match access {
            Access::Read => {
                str::from_utf8(topic).map_or(topic, |text| TopicFilter::from_validated(text).pattern().as_bytes())
            }
            Access::Write => topic,
        };
        // The service cannot tell a stated name from a proven one, so it is told only the latter.
        Some((hook, TopicQuestion { user: identity.owner(), client_id, access, topic }))
    }
}

impl Restricted {
    fn decide(&self, access: Access, topic: &[u8]) -> Decision<'_> {
        if self.roles.is_empty() {
            return self.decide_by_grants(access, topic);
        }
        self.decide_by_roles(access, topic).unwrap_or_else(|| match self.decide_by_grants(access, topic) {
            Decision::Acl(acl, None) => Decision::NoRole(&self.roles, Some(acl)),
            decision => decision,
        })
    }

    /// Of the roles that name the topic, those of the highest priority decide, and among them a deny wins.
    #[inline]
    fn decide_by_roles(&self, access: Access, topic: &[u8]) -> Option<Decision<'_>> {
        let (names, mut grant) = (self.names(), None);
        for role in &self.roles {
            if matches!(grant, Some(Decision::Role(by, ..)) if by.definition.priority > role.definition.priority) {
                break;
            }
            match role.rules(access).decide(access, topic, names) {
                Some(rule) if rule.effect == Effect::Deny => return Some(Decision::Role(role, rule)),
                rule => grant = grant.or(rule.map(|rule| Decision::Role(role, rule))),
            }
        }
        grant
    }

    /// A user's own rules come before all patterns, and within each a deny comes before a grant.
    #[inline]
    fn decide_by_grants(&self, access: Access, topic: &[u8]) -> Decision<'_> {
        let own = |rules| Rules::decide(rules, access, topic, Names::default());
        match &self.grants {
            Grants::Everything => Decision::Unrestricted,
            Grants::Nothing => Decision::NoRole(&self.roles, None),
            Grants::Evaded(role) => Decision::Evaded(role),
            Grants::Token(rules) => Decision::Token(own(rules)),
            Grants::Acl { acl, own: rules, patterns_apply } => match rules.as_deref().and_then(own) {
                Some(rule) => Decision::Acl(acl, Some(rule)),
                None if *patterns_apply => Decision::Acl(acl, acl.patterns.decide(access, topic, self.names())),
                None => Decision::UnsafeName(acl),
            },
        }
    }

    /// If any topic under both the filter and a grant is readable, then so is one whose free levels no rule names.
    /// Trying those few topics therefore gives the exact answer.
    fn decide_filter(&self, filter: TopicFilter) -> Decision<'_> {
        if !filter.has_wildcard() || matches!(self.grants, Grants::Everything) {
            return self.decide(Access::Read, filter.pattern().as_bytes());
        }
        let sets = self.rules();
        let depth = sets.clone().map(Rules::depth).max().unwrap_or(0);
        let grants = sets.flat_map(Rules::list).filter(|rule| matches!(rule.effect, Effect::Read | Effect::ReadWrite));
        let mut samples = grants.flat_map(|rule| samples(filter.pattern(), &rule.filter_for(self.names()), depth));
        let readable = samples.find(|topic| self.decide(Access::Read, topic.as_bytes()).is_allowed());
        let topic = readable.unwrap_or_else(|| filter.pattern().replace(['+', '#'], UNNAMED));
        self.decide(Access::Read, topic.as_bytes())
    }

    fn rules(&self) -> impl Iterator<Item = &Rules> + Clone {
        let sets = match &self.grants {
            Grants::Everything | Grants::Nothing | Grants::Evaded(_) => [None, None],
            Grants::Token(rules) => [Some(&**rules), None],
            Grants::Acl { acl, own, patterns_apply } => [own.as_deref(), patterns_apply.then_some(&acl.patterns)],
        };
        let of_roles =
            self.roles.iter().flat_map(|role| [Access::Read, Access::Write].map(|access| role.rules(access)));
        of_roles.chain(sets.into_iter().flatten())
    }

    #[inline]
    fn names(&self) -> Names<'_> {
        Names { user: self.identity.user().unwrap_or_default(), client_id: &self.client_id }
    }
}

/// The most general topics that match both filters: one for each length, until no rule tells lengths apart.
fn samples(filter: &str, grant: &str, depth: usize) -> Vec<String> {
    if filter.starts_with(['+', '#']) && grant.starts_with('$') {
        return Vec::new(); // [MQTT-4.7.2-1]
    }
    let (mut ours, mut theirs) = (filter.split('/').peekable(), grant.split('/').peekable());
    let mut levels = Vec::new();
    let open_ended = loop {
        let level = match (ours.peek().copied(), theirs.peek().copied()) {
            (Some("#"), Some("#")) => break true,
            (None | Some("#"), None | Some("#")) => break false,
            (Some("+" | "#"), Some(level)) | (Some(level), Some("+" | "#")) => level,
            (Some(level), Some(other)) if level == other => level,
            _ => return Vec::new(),
        };
        levels.push(if matches!(level, "+" | "#") { UNNAMED } else { level });
        ours.next_if(|&level| level != "#");
        theirs.next_if(|&level| level != "#");
    };
    let shortest = levels.len();
    if open_ended {
        levels.resize(shortest.max(depth) + 1, UNNAMED);
    }
    (shortest..=levels.len()).map(|length| levels[..length].join("/")).filter(|topic| !topic.is_empty()).collect()
}

/// A level that no rule or name can hold.
const UNNAMED: &str = "\0";

/// With more rules than this for one client, pairs of them are not tried.
const MAX_PAIRED: usize = 100;
