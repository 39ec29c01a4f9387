//! What happened to a client, and what would happen to a message.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::admin::caller::Caller;
use crate::admin::diagnosis::{ClientFacts, silent_node};
use crate::admin::error::{Answer, ApiError, Failure};
use crate::admin::report::{
    ClientReport, Problem, RetainedMessage, SessionDetail, Subscribers, TimelineEntry, TopicReport,
};
use crate::admin::state::{Admin, AdminState, blocking};
use crate::admin::subscribers::streams;
use crate::admin::timeline::{Question, Timeline};
use crate::admin::{nodes, topic_diagnosis};
use crate::auth::directory::{Ban, BanTarget, OperatorRole};
use crate::auth::{Address, Denial, ListenerPolicies};
use crate::base::Timestamp;
use crate::broker::cluster::Role;
use crate::broker::manager::Manager;
use crate::broker::session::PeerKind;
use crate::config::dedup::DedupRule;
use crate::mqtt::{DelayedTopic, TopicFilter, TopicName};
use crate::observe::{Entry, Event, UserAndAddress, clip};
use crate::storage::history::Span;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct AboutClient {
    /// A client id, or the IP address of a client that never stated one.
    id: String,
    /// `earliest`, an age such as `12h`, or a time in RFC 3339. With neither this nor `until`, the latest events are given.
    since: Option<String>,
    until: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct AboutTopic {
    topic: String,
}

/// A client's events, and what they mean.
#[utoipa::path(get, path = "/why/client", security(("token" = ["viewer"])), params(AboutClient), responses((status = OK, body = ClientReport)))]
pub async fn why_client(State(admin): Admin, Query(about): Query<AboutClient>) -> Answer<ClientReport> {
    let (AboutClient { id, since, until }, broker, clock) = (about, admin.broker(), admin.wall_clock());
    let [since, until] = [since, until].map(|bound| bound.map(|bound| clock.resolve(bound.parse()?)).transpose());
    let (since, until) = (since?, until?);
    let span =
        since.or(until).map(|_| Span { since: since.unwrap_or_default(), until: until.unwrap_or(Timestamp::NEVER) });
    // The session of a node that has gone is on another now, which tells of it.
    let (is_here, mut found) = (admin.departed.is_none(), None);
    for partition in admin.of_each_partition().iter().filter(|_| is_here) {
        match SessionDetail::find(partition, &id).await {
            Err(ApiError::Moved) => {}
            outcome => found = found.or(outcome?),
        }
    }
    let (session, live) = found.unzip();
    let mut groups = Vec::from_iter(admin.inspect(Manager::groups).await?.iter().map(|group| group.filter.clone()));
    admin
        .handles
        .cluster
        .iter()
        .for_each(|node| groups.extend(node.cluster.state().summary.groups.values().map(|it| it.filter.clone())));
    broker.report_discards(clock.now);

    let client = live.as_ref().filter(|live| live.kind == PeerKind::Client);
    let current = client.and_then(|live| Some((UserAndAddress::of(&live.principal()), live.lock().connection_info()?)));
    let question = Question {
        recent: if is_here { broker.env.observers.recorder.timeline(&id, current) } else { Vec::new() },
        client: id.clone(),
        span,
        started: admin.handles.network.clock.start(),
        is_restored: client.is_some_and(|live| live.principal().peer.address == Address::Unknown),
    };
    let (history, policies) = (admin.history_view().await?, broker.env.settings.listener_policies.load_full());
    let read = move || {
        let mut timeline = Timeline::read(question, history)?;
        let login = explain_login(&mut timeline.entries, &policies);
        Ok::<_, ApiError>((timeline, login))
    };
    let (Timeline { entries, omitted, last_address, mut discarded }, login) = blocking(read).await??;

    // The recorder may have forgotten some, and the session knows only its own.
    for (reason, &count) in session.iter().filter(|_| span.is_none()).flat_map(|session| &session.discarded) {
        discarded.entry(reason.clone()).and_modify(|sum| *sum = count.max(*sum)).or_insert(count);
    }
    let facts = ClientFacts {
        entries: &entries,
        // What is so now says nothing about a time that is over.
        session: session.as_ref().filter(|_| until.is_none_or(|until| until > clock.now)),
        discarded: &discarded,
        groups: &groups,
        streams: &broker.router.streams,
        is_bridge: admin.handles.bridges.lock().iter().any(|bridge| *bridge.client_id == *id),
        is_publisher: live.is_some_and(|live| live.lock().is_publisher()),
        is_of_span: span.is_some(),
        login,
        ban: current_ban(&admin, &id, &entries),
        clock,
    };
    let (diagnosis, last_address) = (facts.findings(), last_address.map(|address| address.to_string()));
    let timeline = entries.iter().map(|entry| TimelineEntry::of(entry, clock)).collect();
    Ok(Json(ClientReport { client_id: id, session, timeline, omitted, last_address, discarded, diagnosis }))
}

/// The last problem of each client that had one in the last 15 minutes, the latest first.
#[utoipa::path(get, path = "/problems", security(("token" = ["viewer"])), responses((status = OK, body = [Problem])))]
pub async fn problems(State(admin): Admin) -> Json<Vec<Problem>> {
    let (broker, clock) = (admin.broker(), admin.wall_clock());
    broker.report_discards(clock.now);
    let problem =
        |(id, entry): (Arc<str>, _)| Problem { client_id: id.to_string(), entry: TimelineEntry::of(&entry, clock) };
    let problems = broker.env.observers.recorder.problems(clock.now);
    Json(admin.capacity.list_space().fill(problems.into_iter().map(problem)))
}

/// Who would receive a message on a topic, who would not and by which rule, and what is retained.
///
/// A viewer is not shown the retained payload.
#[utoipa::path(get, path = "/why/topic", security(("token" = ["viewer"])), params(AboutTopic), responses((status = OK, body = TopicReport), (status = 400, body = Failure)))]
pub async fn why_topic(
    State(admin): Admin,
    Extension(caller): Extension<Caller>,
    Query(AboutTopic { topic }): Query<AboutTopic>,
) -> Answer<TopicReport> {
    let (broker, clock) = (admin.broker(), admin.wall_clock());
    let topic = DelayedTopic::real_topic(TopicName::new(topic.as_bytes())?, broker.env.settings.delayed().is_some())
        .text()
        .into_owned();
    let name = TopicName::from_validated(topic.as_bytes());
    let retained = broker.router.retained_for(TopicFilter::from_validated(&topic)).read().get(name.as_bytes()).cloned();
    let retained = retained.filter(|entry| !entry.message.view().is_expired(clock.now));
    let (streams, processors) = (streams(&admin, name), broker.router.processors.load_full());
    let (rules, schemas): (Vec<_>, Vec<_>) = processors.matching(&topic).into_iter().partition(|it| it.is_rule());
    let mut all = Subscribers::of(&admin, name).await?;
    let (uri, roles) = (utf8_percent_encode(&topic, NON_ALPHANUMERIC), [Role::Sessions, Role::Groups, Role::Streams]);
    let question = nodes::Question::new(&Method::GET, format!("{SUBSCRIBERS_ROUTE}?topic={uri}"), None);
    let (others, silent) = admin.gather(&admin.other_partitions(&roles), &question).await;
    others.into_iter().for_each(|other| all.extend(other));
    let Subscribers { recipients, excluded, unlisted, sinks } = all;
    let mut report = TopicReport {
        schemas: schemas.iter().map(|schema| schema.name.to_string()).collect(),
        rules: rules.iter().map(|rule| rule.name.to_string()).collect(),
        sinks: sinks.iter().map(|(name, _)| name.clone()).collect(),
        topic: topic.clone(),
        recipients,
        excluded,
        unlisted,
        retained: retained.map(|entry| RetainedMessage::of(&entry, clock)),
        streams,
        diagnosis: Vec::new(),
    };
    if let Some(retained) = report.retained.as_mut().filter(|_| caller.role == OperatorRole::Viewer) {
        retained.payload.hide();
    }
    let dedup = DedupRule::find(&broker.env.settings.dedup.load(), name).cloned();
    let sinks = Vec::from_iter(sinks.into_iter().map(|(_, described)| described));
    report.diagnosis = topic_diagnosis::findings(&report, &[schemas, rules].concat(), &sinks, dedup.as_deref());
    report.diagnosis.extend(silent.iter().map(|name| silent_node(name)));
    Ok(Json(report))
}

/// The route on which a partition of a cluster lists its own subscribers of a topic.
pub(super) const SUBSCRIBERS_ROUTE: &str = "/subscribers";

pub(super) async fn own_subscribers(
    State(admin): Admin,
    Query(AboutTopic { topic }): Query<AboutTopic>,
) -> Answer<Subscribers> {
    Subscribers::of(&admin, TopicName::new(topic.as_bytes())?).await.map(Json)
}

/// Mends the cause of the last refusal for a user or a password, if the password file has that by now. Returns what to do.
fn explain_login(entries: &mut [Entry], policies: &ListenerPolicies) -> Option<String> {
    let last =
        entries.iter_mut().rfind(|entry| matches!(entry.event, Event::ConnectionRefused(..) | Event::Connected(..)))?;
    let Event::ConnectionRefused(UserAndAddress { user: Some(user), .. }, cause) = &mut last.event else { return None };
    let [is_unknown, is_wrong] = [&[Denial::UnknownUser, Denial::NotInEither][..], &[Denial::WrongPassword]]
        .map(|denials| denials.iter().any(|denial| cause.ends_with(&denial.to_string())));
    if policies.0.iter().any(|policy| policy.auth.listed(user).is_some_and(|listed| listed.hash.is_some())) {
        return None;
    }
    let auths = || policies.0.iter().map(|policy| &policy.auth).filter(|_| is_unknown || is_wrong);
    if let Some(file) = auths().find_map(|auth| auth.file_awaiting_reload(user)) {
        let what = if is_unknown { "the user" } else { "the user's new password" };
        *cause = clip(format_args!("{what} is in the password file, which has not been reloaded"));
        Some(format!(
            "{} has changed for {user} since the broker read it. Run `darter reload`, or set auth.watch_files.",
            file.display()
        ))
    } else if is_unknown
        && auths().all(|auth| auth.lists(user) || !auth.has_password_file())
        && auths().any(|auth| auth.lists(user))
    {
        *cause = "the user had not been loaded from the password file yet".into();
        Some(format!("The user {user} has been loaded since, so the client can try again."))
    } else {
        None
    }
}

/// A ban of the client id, or of the user or the address that it last had. `id` may be an address too.
fn current_ban(admin: &AdminState, id: &str, entries: &[Entry]) -> Option<Ban> {
    let party = entries.iter().rev().find_map(|entry| entry.event.party());
    let address = id.parse().ok().or(party.and_then(|party| party.address.ip()));
    let stored =
        admin.directory().read().bans.find(address, party.and_then(|party| party.user.as_deref()), Some(id)).cloned();
    stored.or_else(|| {
        admin.handles.network.automatic_bans.all().into_iter().find(|ban| match &ban.target {
            BanTarget::Address(range) => address.is_some_and(|address| range.contains(&address)),
            BanTarget::ClientId(name) | BanTarget::User(name) => name == id,
        })
    })
}
