// One topic: its last messages, its past, and who would receive a message on it.

import { actionButton } from "../actions.js";
import { may } from "../caller.js";
import { element } from "../dom.js";
import { count, counted, span } from "../format.js";
import { ask } from "../live.js";
import { badge, card, clientLink, columns, diagnosis, facts, heading, hint, name, prose, table, time, topicLink, whenAnswered } from "../parts.js";
import { payloadView } from "../payload.js";
import { past } from "./past.js";
import { publishForm } from "./publish.js";
import { deleteRetained } from "./retained.js";
import { silence } from "./topics.js";

/** @import { Latest, LatestOfTopic, Message, TopicStory } from "../answers.js" */

/** @param {string} topic */
export function topic(topic) {
  const latest = may("operator") && ask("topics/latest", { topic }, { whileHidden: true });
  return [heading(name(topic)), whenAnswered(ask("why/topic", { topic }), (/** @type {TopicStory} */ story) => [
    latest ? whenAnswered(latest, (/** @type {LatestOfTopic} */ last) => [silence(last.silent_nodes), lastMessages(topic, last, story)])
      : hint("Its messages need a token with the role operator."),
    may("operator") && story.streams.length > 0 && past(topic, story.streams),
    diagnosis(story.diagnosis),
    columns(
      card("Would receive", table(story.recipients, ({ client_id, filter }) => [client_id, filter], {
        Client: ({ client_id }) => clientLink(client_id),
        Filter: ({ filter }) => topicLink(filter),
        QoS: ({ qos }) => qos,
        State: ({ online }) => (online ? badge("online", "good") : badge("offline", "plain")),
      }, "Nobody."), story.unlisted > 0 && hint(`${count(story.unlisted)} more subscribers are in neither list.`)),
      card("Would not", table(story.excluded, ({ client_id, filter }) => [client_id, filter], {
        Client: ({ client_id }) => clientLink(client_id),
        Why: ({ reason }) => prose(reason),
      }, "No subscriber is left out."))),
    may("operator") && !topic.startsWith("$SYS") && card("Publish to it", publishForm(topic)),
  ])];
}

/** @param {string} topic @param {Latest} latest @param {TopicStory} story */
function lastMessages(topic, { live, retained }, story) {
  const isChecked = story.diagnosis.some(({ kind }) => kind === "schema" || kind === "deduplicated");
  const origin = (/** @type {Message} */ { publisher, qos, published, age_seconds }) =>
    [["from ", clientLink(publisher)], `QoS ${qos}`, time(published), `${span(age_seconds)} ago`];
  return element("div", { class: live && retained ? "columns even" : "screen" },
    card("Latest", live ? [
      payloadView("live", live), live.truncated && hint("While this page is open, the next one is kept whole if there is room."),
      facts(...origin(live), `${counted(live.messages, "message")} seen`),
      isChecked && hint("This is what was sent, whether the schema or the check for duplicates let it pass or not."),
    ] : hint("Nothing has been published to it since the dashboard began to follow topics.")),
    card("Retained", retained ? [
      payloadView("retained", retained), facts(...origin(retained)),
      may("admin") && !topic.startsWith("$SYS") && actionButton("Delete", topic, () => deleteRetained(topic), "danger"),
    ] : hint("No message is retained.")));
}
