//! A group whose queue the back end manages. Only QoS 0 is handed out here. For the rest, the back end is told who may
//! read each message, as it knows neither topics nor rights.

use super::group::LockedGroup;
use crate::broker::journal::{Readers, SessionId};
use crate::broker::queue::QuotaExceeded;
use crate::broker::turn::Turn;
use crate::mqtt::{DeliveryOptions, QoS, RoutedMessage, TopicName};
use crate::observe::Discard;

impl LockedGroup<'_> {
    /// Takes a message. If the back end is to hand it out, returns who may read it. That is so above QoS 0, and for a
    /// message that `must_wait` for its commit.
    pub fn share(
        &mut self,
        routed: &mut RoutedMessage<'_>,
        options: &DeliveryOptions,
        must_wait: bool,
        turn: &mut Turn<'_>,
    ) -> Option<Readers> {
        let is_above_qos_0 = options.qos != QoS::AtMostOnce && self.state.members.above_qos_0 > 0;
        if !must_wait && !is_above_qos_0 && routed.message.topic().is_system() {
            // A node's own figures are for its own clients.
            self.hand_out_at_qos_0(routed, options, turn);
        } else if !must_wait && !is_above_qos_0 {
            self.send_to_next_reader(routed, options, turn);
        } else if !is_above_qos_0 && !QuotaExceeded::fits_in_backend(&self.group.filter, &routed.message, turn) {
            self.discard().count_on(Discard::OverQuota, routed.message.topic, turn);
        } else {
            let readers = self.readers(routed.message.topic(), turn);
            if readers.reader.is_some() {
                return Some(readers);
            }
            self.discard().count_on(Discard::Denied, routed.message.topic, turn);
        }
        None
    }

    /// Who may read `topic`. Members that are offline are looked at only if none that is online may.
    fn readers(&self, topic: TopicName<'_>, turn: &mut Turn<'_>) -> Readers {
        let (members, mut readers) = (&self.state.members, Readers::default());
        let offline = turn.is_format_1().then(|| members.offline()).into_iter().flatten();
        for member in members.online.iter().chain(offline) {
            turn.work += 1;
            if member.session.may_read(topic) {
                readers.reader.get_or_insert(member.id);
            } else {
                readers.denied.push(member.id);
            }
        }
        Readers { reader: readers.reader.or_else(|| members.offline_reader(topic, turn)), ..readers }
    }

    /// A member that may read `topic`. Only its own node knows what the hook says of a member, so one that has been found
    /// `denied` is named only if there is no other.
    pub fn other_reader(&self, topic: TopicName<'_>, denied: &[SessionId], turn: &mut Turn<'_>) -> Option<SessionId> {
        let members = self.state.members.iter().inspect(|_| turn.work += 1);
        let mut readers = members.filter(|member| member.session.may_read(topic)).map(|member| member.id).peekable();
        let first = readers.peek().copied();
        readers.find(|reader| denied.binary_search(reader).is_err()).or(first)
    }
}
