//! One bridge's life: connect, serve, pause, and connect again.

use std::sync::Arc;
use std::time::Duration;

use hyper::Uri;
use tokio::sync::oneshot;

use super::connect::{Accepted, ConnectError, connect};
use super::monitor::{BridgeMonitor, display_url};
use super::retry::RetryState;
use super::setup::BridgeSetup;
use crate::auth::Principal;
use crate::broker::cluster::Contact;
use crate::broker::connection::{BridgeEvent, BridgeSettings, Close, Connection};
use crate::broker::manager::{Attach, Attached, Command, Unavailable};
use crate::broker::publish::{Origin, publish_one};
use crate::broker::session::{BridgeOutput, LinkSettings, Session};
use crate::mqtt::codec::{Property, PublishHeader, RetainHandling, Subscribe, Subscription, Unsubscribe};
use crate::mqtt::{
    BridgeRule, DeliveryOptions, MessageRef, PacketId, QoS, SubscriptionOptions, TopicFilter, TopicMapping,
};
use crate::net::{ConnectionTask, Network};
use crate::observe::Discard;

pub struct BridgeTask {
    pub monitor: Arc<BridgeMonitor>,
    setup: Arc<BridgeSetup>,
    network: Arc<Network>,
    /// Both mappings have the rules that have been retired, behind those in force.
    outward: TopicMapping,
    inward: TopicMapping,
    /// Filters of retired rules, which the remote session may still hold.
    stale_filters: Vec<String>,
    retry: RetryState,
    has_connected: bool,
    has_notified_up: bool,
    /// The session's count at the last connection.
    discarded_over_quota: u64,
    /// The addresses that have accepted Mosquitto's bridge flag.
    flag_accepted_by: Vec<Uri>,
}

impl BridgeTask {
    pub fn new(setup: Arc<BridgeSetup>, retired: &[BridgeRule], network: Arc<Network>) -> Self {
        let rules = &setup.settings.rules;
        let monitor = Arc::new(BridgeMonitor::new(&setup, network.clock.now()));
        let (all, current) = ([rules, retired].concat(), TopicMapping::inward(rules));
        let (outward, inward) = (TopicMapping::outward(&all), TopicMapping::inward(&all));
        let stale_filters = inward.filters().skip(current.filters().count()).map(|(filter, _)| filter.into()).collect();
        Self {
            monitor,
            setup,
            network,
            outward,
            inward,
            stale_filters,
            retry: RetryState::default(),
            has_connected: false,
            has_notified_up: false,
            discarded_over_quota: 0,
            flag_accepted_by: Vec::new(),
        }
    }

    pub async fn run(mut self, stopped: oneshot::Receiver<()>) {
        self.notify("0").await;
        tokio::select! {
            biased;
            _ = stopped => {}
            _ = self.keep_connecting() => {}
        }
        if self.has_notified_up {
            self.notify("0").await;
        }
    }

    async fn keep_connecting(&mut self) {
        let setup = self.setup.clone();
        loop {
            while !self.is_ours().await {
                tokio::time::sleep(STANDBY_INTERVAL).await;
            }
            let (limits, mut errors) = (self.network.broker.env.settings.limits.load_full(), Vec::new());
            for url in &setup.settings.urls {
                match connect(&setup, url, self.flag_accepted_by.contains(url), &limits).await {
                    Ok(accepted) => {
                        let cause = self.serve(accepted, url).await;
                        errors = vec![format!("lost {}: {}", display_url(url), cause.for_bridge())];
                        break;
                    }
                    Err(error) => {
                        let error = match error {
                            ConnectError::ClosedOn5(closed) if self.has_connected => *closed,
                            error => error,
                        };
                        errors.push(format!("cannot connect to {}: {error}", display_url(url)));
                    }
                }
            }
            self.monitor.report(BridgeEvent::Trouble(errors.join("; ")), &self.network);
            self.monitor.set_connected(false, &self.network);
            if std::mem::take(&mut self.has_notified_up) {
                self.notify("0").await;
            }
            tokio::time::sleep(self.retry.backoff(setup.settings.max_backoff, fastrand::f64())).await;
        }
    }

    /// In a cluster, only the node that holds the bridge's session connects.
    async fn is_ours(&self) -> bool {
        let (broker, client_id) = (&self.network.broker, self.monitor.client_id.clone());
        let held = broker.inspect(move |manager| manager.session_info(&client_id).is_some()).await;
        held == Ok(true) && broker.env.contact() == Contact::Good
    }

    async fn serve(&mut self, accepted: Accepted, url: &Uri) -> Close {
        let (link, bridge_output, negotiated) = self.negotiate(&accepted);
        let retains = bridge_output.retain_available;
        let attached = match self.attach(link, bridge_output, negotiated.keep_alive).await {
            Ok(attached) => attached,
            Err(cause) => return cause,
        };
        let session = attached.attachment.session.clone();
        self.has_connected = true;
        if retains {
            self.resend_retained_if_lost(&session, accepted.session_present);
        }
        let Network { broker, clock, .. } = &*self.network;
        if accepted.level.has_bridge_flag && !self.flag_accepted_by.contains(url) {
            self.flag_accepted_by.push(url.clone());
        }
        if self.setup.settings.clean_start || accepted.has_lost_session() {
            session.lock().forget_inbound(&mut broker.turn(clock.now()));
        }
        self.monitor.state.lock().url = display_url(url);
        self.publish_notification(&session, "1");
        self.has_notified_up = true;
        let limits = broker.env.settings.limits.load_full();
        let connection = Connection::for_bridge(attached, negotiated, accepted.framer, &limits, clock.now());
        let mut task = ConnectionTask::new(accepted.stream, connection, self.network.clone());
        let cause = task.serve().await;
        if let Some(outcome) = task.connection().bridge_outcome()
            && self.retry.record_close(&outcome, &cause, self.setup.settings.max_refusals, clock.now())
        {
            session.lock().discard_unanswered(&mut broker.turn(clock.now()));
        }
        task.close(&cause);
        cause
    }

    /// A remote end that has lost its session may have lost its retained messages too. So may a queue that has been
    /// full, which after a restart only its length shows.
    fn resend_retained_if_lost(&mut self, session: &Arc<Session>, session_present: bool) {
        let (broker, (_, subscriptions)) = (&self.network.broker, self.setup.subscriptions());
        let discarded = session.lock().discarded(Discard::OverQuota);
        let has_been_full = std::mem::replace(&mut self.discarded_over_quota, discarded) != discarded
            || session.lock().backlog().queued.bytes > broker.env.settings.storage.session_quota / 4;
        for (filter, options) in subscriptions.into_iter().filter(|_| has_been_full || !session_present) {
            let version = broker.router.retained_for(TopicFilter::from_validated(&filter)).read().version();
            // On a topic that crosses both ways, what once came from the remote end returns if that lacks it.
            let no_local = session_present || !BridgeRule::any_two_way(&self.setup.settings.rules);
            if version > 0 {
                session.lock().start_retained(
                    &filter,
                    SubscriptionOptions { no_local, ..options },
                    Vec::new(),
                    version,
                );
            }
        }
    }

    /// Lowers the bridge's settings to what CONNACK allows (section 3.2.2.3).
    fn negotiate(&self, accepted: &Accepted) -> (LinkSettings, BridgeOutput, BridgeSettings) {
        let Accepted { level, properties, .. } = accepted;
        let (settings, version) = (&self.setup.settings, level.version);
        let stated = |property| properties.properties().number(property);
        // A remote end that forgets its session forgets a message between PUBREC and PUBREL too. QoS 1 is safe there.
        let forgets = settings.clean_start
            || stated(Property::SessionExpiryInterval) == Some(0)
            || (self.has_connected && accepted.has_lost_session());
        let stated_qos = stated(Property::MaximumQoS).and_then(|bits| QoS::from_bits(bits as u8));
        let inward_qos = stated_qos.unwrap_or(QoS::ExactlyOnce).min(self.setup.max_qos());
        let max_qos = if forgets { inward_qos.min(QoS::AtLeastOnce) } else { inward_qos };
        let retains = settings.retain && stated(Property::RetainAvailable) != Some(0);
        let max_packet_size = stated(Property::MaximumPacketSize).unwrap_or(u32::MAX).min(settings.max_packet_size);
        let assumed = match self.outward.filters().map(|(_, qos)| qos.min(max_qos)).max() {
            _ if version.is_v5() => self.network.broker.env.settings.limits.load().send_maximum,
            Some(QoS::ExactlyOnce) => UNSTATED_QOS_2_WINDOW,
            _ => UNSTATED_WINDOW,
        };
        let receive_maximum = stated(Property::ReceiveMaximum).map_or(u16::MAX, |most| most as u16);
        let window = settings.max_in_flight.unwrap_or(assumed).min(receive_maximum);
        let keep_alive = stated(Property::ServerKeepAlive)
            .filter(|&seconds| seconds > 0)
            .map_or(settings.keep_alive, |seconds| seconds as u16);
        let echoed = (settings.echo_filter || !(version.is_v5() || level.has_bridge_flag)).then(|| self.inward.clone());
        let (monitor, network) = (self.monitor.clone(), self.network.clone());
        let mut negotiated = BridgeSettings {
            version,
            keep_alive,
            window,
            max_packet_size,
            max_rate: settings.max_rate,
            inward: self.inward.clone(),
            two_way: (retains && BridgeRule::any_two_way(&settings.rules)).then(|| self.outward.clone()),
            opening: Vec::new(),
            subscribed: Vec::new(),
            starts_slowly: self.retry.starts_slowly,
            watcher: Arc::new(move |event| monitor.report(event, &network)),
        };
        self.encode_first_packets(&mut negotiated, inward_qos, retains);
        let link = LinkSettings { version, window: 0, max_packet_size, aliases: 0 };
        (link, BridgeOutput::new(self.outward.clone(), max_qos, retains, echoed), negotiated)
    }

    /// Encodes what follows CONNACK: UNSUBSCRIBE for stale filters, SUBSCRIBE, and the notification.
    fn encode_first_packets(
        &self,
        BridgeSettings { version, opening, subscribed, .. }: &mut BridgeSettings,
        max_qos: QoS,
        retain: bool,
    ) {
        let (settings, version) = (&self.setup.settings, *version);
        // Packet Identifiers from the top, since messages in flight from an earlier connection mostly have low ones.
        let mut ids = (1..=u16::MAX).rev().filter_map(PacketId::new);
        let wanted = TopicMapping::inward(&settings.rules);
        for (filters, id) in self.stale_filters.chunks(FILTERS_PER_PACKET).zip(&mut ids) {
            let filters = filters.iter().map(|filter| TopicFilter::from_validated(filter)).collect();
            Unsubscribe { id, filters }.encode(opening, version);
        }
        for (filters, id) in Vec::from_iter(wanted.filters()).chunks(FILTERS_PER_PACKET).zip(ids) {
            let subscriptions = filters.iter().map(|&(filter, qos)| {
                let filter = TopicFilter::from_validated(filter);
                let no_local = !settings.echo_filter && !filter.is_shared(); // [MQTT-3.8.3-4]
                let options = SubscriptionOptions { no_local, ..SubscriptionOptions::bridging(qos.min(max_qos)) };
                // The remote end has not queued a value that was retained at QoS 0 while the link was down.
                Subscription { filter, options, retain_handling: RetainHandling::Always }
            });
            Subscribe { id, subscriptions: subscriptions.collect() }.encode(opening, version);
            subscribed.push(filters.iter().map(|&(filter, _)| filter.into()).collect());
        }
        if let Some(message) = self.notification("1").filter(|_| settings.notify_remote) {
            let options = DeliveryOptions { retain, ..DeliveryOptions::default() };
            PublishHeader::of(&message, &options, version, message.received).encode(opening);
            opening.extend(message.payload);
        }
    }

    async fn attach(
        &self,
        link: LinkSettings,
        bridge_output: BridgeOutput,
        keep_alive: u16,
    ) -> Result<Attached, Close> {
        let ((reply, answer), commands) = (oneshot::channel(), &self.network.broker.commands);
        let attach = Attach {
            client_id: self.monitor.client_id.clone(),
            principal: Principal::internal("bridge"),
            clean_start: false,
            keep_alive,
            expiry: u32::MAX,
            will: None,
            link,
            bridge_output: Some(Box::new(bridge_output)),
            reply,
            commands: commands.clone(),
        };
        drop(commands.send(Command::Attach(Box::new(attach))));
        Ok(answer.await.map_err(|_| Unavailable::ShuttingDown)??)
    }

    async fn notify(&self, payload: &str) {
        let client_id = self.monitor.client_id.clone();
        let found = self.network.broker.inspect(move |manager| manager.session_info(&client_id)).await;
        if let Ok(Some(session_info)) = found {
            self.publish_notification(&session_info.session, payload);
        }
    }

    /// A notification is the bridge's own message, so it does not cross the bridge.
    fn publish_notification(&self, session: &Arc<Session>, payload: &str) {
        let (Some(message), broker) = (self.notification(payload), &self.network.broker) else { return };
        // No stage of the pipeline refuses a notification.
        publish_one(&broker.router, session, &message, (Origin::BridgeState, None), &mut broker.turn(message.received))
            .ok();
    }

    fn notification<'a>(&'a self, payload: &'a str) -> Option<MessageRef<'a>> {
        let (topic, received) = (self.setup.settings.notification_topic.as_ref()?.as_bytes(), self.network.clock.now());
        Some(MessageRef {
            qos: QoS::AtLeastOnce,
            retain: true,
            received,
            expiry: None,
            topic,
            properties: &[],
            payload: payload.as_bytes(),
        })
    }
}

/// Before 5.0 a broker cannot state its window. Cloud brokers take 100, and Mosquitto drops a 21st message at QoS 2.
const UNSTATED_WINDOW: u16 = 100;
const UNSTATED_QOS_2_WINDOW: u16 = 20;

/// How often a node looks whether it has been given a bridge's session.
const STANDBY_INTERVAL: Duration = Duration::from_millis(200);

/// The most filters that AWS IoT Core takes in one SUBSCRIBE.
const FILTERS_PER_PACKET: usize = 8;
