// One client: its session, its queue and its history.

import { actionButton, confirm, done } from "../actions.js";
import { call, routeOf } from "../api.js";
import { may } from "../caller.js";
import { count, counted, span } from "../format.js";
import { timeRange } from "../lists.js";
import { ask } from "../live.js";
import {
  badge, card, columns, diagnosis, facts, heading, hint, name, prose, table, time, toolbar, topicLink, whenAnswered,
} from "../parts.js";
import { sessionState } from "./clients.js";
import { queue } from "./queue.js";

/** @import { ClientStory, SessionDetail } from "../answers.js" */

/** @param {string} id */
export function client(id) {
  const { controls, query } = timeRange("latest");
  /** @type {import("../live.js").Answer<ClientStory>} */
  const now = ask("why/client", { id });
  const [chosen, session] = [query.since ? ask("why/client", { id, ...query }, { seconds: 2 }) : now, now.value?.session];
  return [
    heading(name(id),
      session?.online && may("operator") && actionButton("Disconnect", id, () => disconnect(id)),
      session && may("admin") && actionButton("Delete session", id, () => deleteSession(id), "danger")),
    whenAnswered(now, () => (session ? details(session) : facts(badge("no session", "plain")))),
    chosen.value && diagnosis(chosen.value.diagnosis),
    columns(card("History", toolbar(controls), whenAnswered(chosen, history)), card("Subscriptions", session ? subscriptions(session) : hint("None."))),
    session && may("operator") && queue(id, session.waiting.messages),
  ];
}

/** @param {SessionDetail} session */
function details(session) {
  const { user, address, version, node, queued_messages, waiting, will } = session;
  return facts(
    sessionState(session), user === null ? "anonymous" : ["user ", name(user)], address !== "unknown" && name(address), version && `MQTT ${version}`, node && `on ${node}`,
    `${count(queued_messages)} queued`, `${count(waiting.unacknowledged_messages)} unacknowledged`,
    waiting.oldest_seconds !== null && `the oldest for ${span(waiting.oldest_seconds)}`, will && ["Will on ", topicLink(will.topic)]);
}

/** @param {ClientStory} story */
function history({ timeline, omitted }) {
  return [
    table(timeline.toReversed(), ({ at, kind }) => [at, kind], {
      Time: ({ at }) => time(at),
      Event: ({ text, times }) => [prose(text), times > 1 && ` (${count(times)} times)`],
    }, "Nothing is recorded."),
    omitted > 0 && hint(`${counted(omitted, "earlier event")} left out. Choose a shorter time.`),
  ];
}

/** @param {SessionDetail} session */
function subscriptions({ subscriptions, subscription_count }) {
  return [
    subscriptions.length < subscription_count && hint(`Only ${count(subscriptions.length)} of its ${count(subscription_count)} subscriptions are shown.`),
    table(subscriptions, ({ filter }) => filter, {
      Filter: ({ filter, denial }) => [topicLink(filter), denial && hint(prose(`Brings nothing: ${denial}`))],
      QoS: ({ qos }) => qos,
    }, "None."),
  ];
}

/** @param {string} id */
async function disconnect(id) {
  /** @type {SessionDetail} */
  const session = await call("GET", routeOf("clients", id));
  const ends = session.expiry_seconds === 0;
  const rest = ends ? ["Its session ends.", discards(session)] : "Its session stays.";
  if (!(await confirm("Disconnect", "Disconnect ", name(id), "? ", rest, will(session, ends), " It may connect again."))) return null;
  await call("DELETE", routeOf("clients", id));
  return done("Disconnected ", name(id), ".");
}

/** @param {string} id */
async function deleteSession(id) {
  /** @type {SessionDetail} */
  const session = await call("GET", routeOf("sessions", id));
  const consequences = [discards(session), session.online && " The client is disconnected.", will(session, true)];
  if (!(await confirm("Delete session", "Delete the session of ", name(id), `, with ${counted(session.subscription_count, "subscription")}?`, consequences))) return null;
  await call("DELETE", routeOf("sessions", id));
  return done("Deleted the session of ", name(id), ".");
}

/** @param {SessionDetail} session */
function discards({ waiting }) {
  return waiting.messages ? ` ${counted(waiting.messages, "message")} will be discarded.` : " No message waits for it.";
}

/** @param {SessionDetail} session @param {boolean} sessionEnds Which publishes a Will at once. */
function will({ will, expiry_seconds }, sessionEnds) {
  const delay = sessionEnds ? 0 : Math.min(will?.delay_seconds ?? 0, expiry_seconds ?? Infinity);
  return will && [" Its Will is published on ", name(will.topic), delay ? ` unless it returns within ${span(delay)}.` : "."];
}
