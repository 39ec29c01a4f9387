// The messages that wait for a client or for a Shared Subscription.

import { actionButton, confirm, done } from "../actions.js";
import { option, setOptions } from "../address.js";
import { call, routeOf } from "../api.js";
import { has, may } from "../caller.js";
import { element } from "../dom.js";
import { count, counted } from "../format.js";
import { searchBox, searchText } from "../lists.js";
import { ask } from "../live.js";
import { badge, card, facts, heading, hint, name, table, time, toolbar, topicLink, whenAnswered } from "../parts.js";
import { previewButton } from "../payload.js";

/** @import { Lines, MessageLine } from "../answers.js" */

/** @param {string} filter */
export function group(filter) {
  return [
    heading(name(filter)), facts("A Shared Subscription to", topicLink(filter)),
    may("operator") ? queue(filter, null) : hint("Its queue needs a token with the role operator."),
  ];
}

/** @param {string} id @param {?number} waiting How many messages it has, if that is known. */
export function queue(id, waiting) {
  if (waiting === 0) return card("Queue", hint("No message is waiting."));
  const limit = Number.parseInt(option("first")) || 25;
  const answer = ask(routeOf("queues", id), { search: searchText(), limit: limit + 1 }, { seconds: 2 });
  return card("Queue",
    toolbar(searchBox("Part of a topic"), may("admin") && answer.value && !searchText() && actionButton("Discard all", id, () => discard(id, waiting), "danger")),
    whenAnswered(answer, (/** @type {Lines<MessageLine>} */ { lines }) => [
      table(lines.slice(0, limit), ({ received, topic, payload }) => [received, topic, payload?.slice(0, 100)], {
        Place: (message) => count(message.offset),
        Received: (message) => time(message.received),
        Topic: (message) => topicLink(message.topic),
        Payload: previewButton,
        State: ({ in_flight }) => badge(in_flight ? "unacknowledged" : "queued", "plain"),
      }, "No message is found."),
      lines.length > limit && toolbar(
        limit < MAX_SHOWN && element("button", { onclick: () => setOptions({ first: `${limit * 4}` }) }, "Show more"),
        hint(`The oldest ${count(limit)}${waiting === null || searchText() ? "" : ` of ${count(waiting)}`}.`)),
    ]));
}

/** Messages that come while the operator decides are spared. @param {string} id @param {?number} waiting */
async function discard(id, waiting) {
  const fate = has("dead_letters") ? "They become dead letters." : "They cannot be brought back.";
  if (!(await confirm("Discard", `Discard ${waiting === null ? "all messages" : `all ${counted(waiting, "message")}`} in the queue of `, name(id), `? ${fate}`))) return null;
  const { dropped } = await call("DELETE", routeOf("queues", id), { count: waiting ?? "all" });
  return done(`Discarded ${counted(dropped, "message")} of `, name(id), ".");
}

const MAX_SHOWN = 1600;
