//! Who would receive a message on a topic, and who would not.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::{Exclusion, Recipient};
use crate::admin::capacity::ListSpace;
use crate::admin::error::ApiError;
use crate::admin::state::AdminState;
use crate::admin::subscribers::{Subscriber, streams, subscribers};
use crate::auth::Access;
use crate::config;
use crate::mqtt::{QoS, TopicName, topic};
use crate::sink::{self, Sink};

/// The fields are those of a [`TopicReport`](super::TopicReport).
#[derive(Default, Serialize, Deserialize)]
pub struct Subscribers {
    pub recipients: Vec<Recipient>,
    pub excluded: Vec<Exclusion>,
    pub unlisted: usize,
    /// The name of each, alone and with its state unless it is running.
    pub sinks: Vec<(String, String)>,
}

impl Subscribers {
    pub async fn of(admin: &AdminState, topic: TopicName<'_>) -> Result<Self, ApiError> {
        let (mut all, mut space, subscribers) =
            (Self::default(), admin.capacity.list_space(), subscribers(admin, topic));
        let subscribed: HashSet<_> =
            subscribers.iter().map(|subscriber| subscriber.session.client_id.clone()).collect();
        for subscriber in subscribers {
            all.add((topic, subscriber), &mut space, admin).await?;
        }
        let refused = admin.broker().env.observers.recorder.refused_subscriptions(topic).into_iter();
        let refused = refused.filter(|(id, ..)| !subscribed.contains(id));
        let refused = refused.take(MAX_LISTED - all.excluded.len()).map(|(id, filter, cause)| Exclusion {
            client_id: id.to_string(),
            filter: filter.into(),
            reason: format!("its subscription was refused: {cause}"),
        });
        all.excluded.extend(refused.take_while(|exclusion| space.take(exclusion)));

        let streams = streams(admin, topic);
        let takes_it = |sink: &config::Sink| streams.contains(&sink.stream) && sink.selector.matches(&topic.text());
        for Sink { cursor, progress, .. } in
            admin.handles.sinks.all().iter().filter(|sink| takes_it(&sink.setup.settings))
        {
            let described = match progress.lock().state {
                sink::State::Running => cursor.name.to_string(),
                state => format!("{} (which is {}; see `darter sinks`)", cursor.name, state.name()),
            };
            all.sinks.push((cursor.name.to_string(), described));
        }
        Ok(all)
    }

    /// Adds those of another partition of a cluster.
    pub fn extend(&mut self, other: Self) {
        self.recipients.extend(other.recipients);
        self.recipients
            .sort_by_cached_key(|it| (!it.shared, it.shared.then(|| it.filter.clone()), it.client_id.clone()));
        // The partitions of one node know of the same refusals.
        self.excluded.extend(other.excluded);
        self.excluded.sort_by(|a, b| (&a.client_id, &a.filter).cmp(&(&b.client_id, &b.filter)));
        self.excluded.dedup_by(|a, b| (&a.client_id, &a.filter) == (&b.client_id, &b.filter));
        let count = self.recipients.len() + self.excluded.len();
        self.recipients = ListSpace::WHOLE.fill(self.recipients.drain(..).take(MAX_LISTED));
        self.excluded = ListSpace::WHOLE.fill(self.excluded.drain(..).take(MAX_LISTED));
        self.unlisted += other.unlisted + count - self.recipients.len() - self.excluded.len();
        self.sinks.extend(other.sinks);
    }

    async fn add(
        &mut self,
        (topic, subscriber): (TopicName<'_>, Subscriber),
        space: &mut ListSpace,
        admin: &AdminState,
    ) -> Result<(), ApiError> {
        let (qos, Subscriber { session, group, .. }) = (subscriber.qos_for(QoS::ExactlyOnce, false), subscriber);
        let (principal, online) = (session.principal(), session.lock().is_present());
        let decision = principal.rights.explain(Access::Read, topic.as_bytes());
        let role = decision.role().map(String::from);
        let reason = match decision.check() {
            Err(denial) => Some(denial.to_string()),
            Ok(()) if !online && qos == QoS::AtMostOnce => Some("it is offline, and subscribed at QoS 0".into()),
            Ok(()) => None,
        };
        if reason.as_ref().map_or(self.recipients.len(), |_| self.excluded.len()) == MAX_LISTED || space.is_spent() {
            self.unlisted += 1;
            return Ok(());
        }
        let (client_id, shared) = (session.client_id.to_string(), group.is_some());
        let filter = match group {
            Some(group) => group.filter.to_string(),
            None => {
                let filters =
                    admin.inspect(move |manager| manager.subscriptions(&session.client_id, MAX_SEARCHED)).await?;
                let matching = filters.iter().filter(|(filter, _)| topic::overlap(filter.as_bytes(), topic.as_bytes()));
                matching.max_by_key(|(filter, options)| (options.qos, filter)).map_or("…", |(filter, _)| filter).into()
            }
        };
        space.take(&(&client_id, &filter, &reason));
        match reason {
            Some(reason) => self.excluded.push(Exclusion { client_id, filter, reason }),
            None => self.recipients.push(Recipient { client_id, filter, shared, qos: qos as u8, online, role }),
        }
        Ok(())
    }
}

const MAX_LISTED: usize = 200;

/// How many of a session's subscriptions are searched for the name of the one that matches.
const MAX_SEARCHED: usize = 10_000;
