// Publishing a message, and saying what has become of it.

import { call } from "../api.js";
import { has } from "../caller.js";
import { element } from "../dom.js";
import { counted, span, words } from "../format.js";
import { form } from "../forms.js";
import { card, heading, link, name, topicLink } from "../parts.js";

/** @import { Outcome } from "../actions.js" */
/** @import { Published } from "../answers.js" */

export function publish() {
  return [heading("Publish a message"), card(null, publishForm(null))];
}

/** @param {?string} fixedTopic */
export function publishForm(fixedTopic) {
  return form({ id: `publish ${fixedTopic ?? ""}`, button: "Publish", keeps: true }, {
    topic: fixedTopic === null && { label: "Topic", required: true, placeholder: "devices/42/commands/open" },
    payload: { label: "Payload", type: "lines" },
    qos: { label: "QoS", type: "one", choices: { 0: "0, at most once", 1: "1, at least once", 2: "2, exactly once" } },
    delay: has("delayed") && { label: "Delay in seconds", type: "number", placeholder: "None" },
    retain: { label: "Retain", type: "checkbox" },
  }, async (values) => {
    const [topic, delay_seconds] = [fixedTopic ?? values.topic, values.delay ? Number(values.delay) : undefined];
    const body = { topic, payload: values.payload, qos: Number(values.qos), retain: values.retain !== "", delay_seconds };
    return outcome(await call("POST", "publish", {}, { body }), body);
  });
}

/** @param {Published} published @param {{topic: string, retain: boolean, delay_seconds?: number}} sent @returns {Outcome} */
function outcome({ matched, duplicate, delayed_id, recipients, streams, retained }, { topic, retain, delay_seconds }) {
  if (duplicate) return { tone: "warning", content: "Nobody got it: it repeats a request id, and was discarded as a duplicate." };
  if (delayed_id !== undefined) return { tone: "plain", content: [link("#delayed", "It waits"), delay_seconds ? ` for ${span(delay_seconds)}.` : " until it is due."] };
  const discards = Object.entries(recipients.discarded);
  const isTaken = recipients.online + recipients.offline + streams.length > 0;
  const statements = [
    recipients.online > 0 && `Sent to ${counted(recipients.online, "subscriber")}.`,
    recipients.offline > 0 && `Queued for ${counted(recipients.offline, "offline subscriber")}.`,
    ...discards.map(([reason, number]) => `Discarded for ${counted(number, "subscriber")}: ${REASONS[reason] ?? words(reason)}.`),
    recipients.online + recipients.offline + discards.length === 0 && (matched && !isTaken ? "Nobody subscribes to it, but a rule took it." : "Nobody subscribes to it."),
    streams.length > 0 && ["Kept in ", name(streams.join(", ")), "."],
    retained ? RETENTION[retained] : retain && "There was no retained message to erase.",
  ];
  const isAsExpected = (isTaken || matched || retained) && discards.length === 0 && retained !== "removed";
  return { tone: isAsExpected ? "good" : "warning", content: [statements.map((one) => one && [element("span", {}, one), " "]), "See ", topicLink(topic), "."] };
}

/** @type {Record<string, string>} */
const REASONS = {
  offline: "QoS 0 is not kept while a client is offline",
  denied: "no right to read the topic",
  slow: "too far behind for QoS 0",
  too_large: "over the Maximum Packet Size",
};

const RETENTION = { stored: "Retained.", replaced: "Retained, in place of the earlier message.", removed: "The empty payload erased the retained message." };
