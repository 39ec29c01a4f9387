// The broker at a glance.

import { has, may } from "../caller.js";
import { chart } from "../chart.js";
import { command, connectionLines } from "../connecting.js";
import { element } from "../dom.js";
import { count, counted, rounded, sentence, size, span, words } from "../format.js";
import { ask } from "../live.js";
import { badge, card, clientLink, columns, facts, heading, hint, link, name, notice, prose, recipientLink, table, whenAnswered } from "../parts.js";

/** @import { Bridge, Listener, Node, Problem, Second, Status } from "../answers.js" */

export function overview() {
  const [history, problems] = [ask("history", { seconds: SECONDS }), ask("problems")];
  return [heading("Overview"), whenAnswered(ask("status"), (/** @type {Status} */ status) => [
    facts(`Version ${status.version}`, `up ${span(status.uptime_seconds)}`, ...status.listeners.map(name)),
    status.store.health !== "ready" && notice("bad", STORE_TROUBLES[status.store.health]),
    status.warnings.map((warning) => notice("warning", sentence(warning))),
    status.sessions <= status.bridges.length && card("Connect a client", whenAnswered(ask("listeners", {}, { seconds: 10 }), firstSteps)),
    element("div", { class: "tiles" }, figures(status)),
    columns(
      card("Messages a second", whenAnswered(history, (seconds) => recent(seconds, { Received: "messages_received", Sent: "messages_sent" }))),
      card("Connections", whenAnswered(history, (seconds) => recent(seconds, { Connected: "connections" })))),
    status.cluster && nodes(status.cluster.nodes),
    status.bridges.length > 0 && bridges(status.bridges),
    columns(
      card("Problems", whenAnswered(problems, (/** @type {Problem[]} */ all) => table(all, (problem) => problem.client_id, {
        Client: (problem) => clientLink(problem.client_id),
        "What happened": (problem) => prose(problem.text),
        Ago: (problem) => span(problem.age_seconds),
      }, `Nothing has gone wrong ${status.uptime_seconds < 900 ? `since the start, ${span(status.uptime_seconds)} ago` : "in the last 15 minutes"}.`))),
      card("Longest queues", table(status.most_waiting, (queue) => queue.name, {
        Queue: (queue) => recipientLink(queue.name),
        Messages: (queue) => count(queue.messages),
        Oldest: (queue) => span(queue.oldest_seconds),
      }, "No message is waiting."))),
  ])];
}

/** @param {Listener[]} listeners */
function firstSteps(listeners) {
  if (listeners.some(({ login }) => login === "nothing")) {
    return [hint("Nobody is connected. This publishes a message, which ", link("#topics", "Topics"), " shows while it is open:"), connectionLines(listeners, {})];
  } else if (has("directory") && listeners.some(({ login, directory }) => login === "password" && directory)) {
    return may("admin") ? hint("Nobody is connected, and each client needs a login. ", link("#users", "Add a device"), " to get a line that connects.")
      : [hint("Nobody is connected, and each client needs a login. An admin adds one with:"), command("darter", "users", "add", "DEVICE", "--generate")];
  }
  const withPassword = listeners.map((listener) => ({ ...listener, directory: true, topic: listener.topic ?? "hello" }));
  const login = listeners.some(({ login }) => login === "password") ? { user: "USER" } : { certificate: "DEVICE" };
  return [hint("Nobody is connected, and each client needs a login. Put yours in this line:"), connectionLines(withPassword, login)];
}

/** @param {Status} status */
function figures({ connections, sessions, subscriptions, waiting, retained, discarded, memory, store }) {
  const reasons = Object.entries(discarded).filter(([, messages]) => messages > 0).sort((a, b) => b[1] - a[1]);
  const age = waiting.oldest_seconds === null ? "of unknown age" : `the oldest for ${span(waiting.oldest_seconds)}`;
  return [
    ["Clients", rounded(connections), `of ${counted(sessions, "session")}`],
    ["Subscriptions", rounded(subscriptions), counted(retained.messages, "retained topic")],
    ["Waiting", rounded(waiting.messages), waiting.messages ? age : "nothing waits"],
    ["Discarded", rounded(reasons.reduce((sum, [, messages]) => sum + messages, 0)), reasons.length ? `mostly ${words(reasons[0][0])}` : "since the start"],
    ["Store", size(store.size_bytes), `of ${size(store.limit_bytes)}, ${store.durability}`],
    ["Memory", size(memory.resident_bytes), "resident"],
  ].map(([title, value, note]) => card(title, element("strong", {}, value), hint(note)));
}

/** @param {Second[]} seconds @param {Record<string, Exclude<keyof Second, "at">>} fields By the name of each line. */
function recent(seconds, fields) {
  const series = Object.entries(fields).map(([name, field]) =>
    ({ name, points: seconds.map((second, index) => /** @type {[number, number]} */ ([index + 1 - seconds.length, second[field]])) }));
  return chart(series, { from: -SECONDS, to: 0, labels: ["5 min ago", "now"], counts: true });
}

/** @param {Node[]} all */
function nodes(all) {
  /** @param {"connections" | "sessions"} field */
  const share = (field) => (/** @type {Node} */ node) => {
    const [own, total] = [node[field], all.reduce((sum, other) => sum + (other[field] ?? 0), 0)];
    return own === null ? "–" : `${count(own)} (${Math.round((100 * own) / Math.max(total, 1))}%)`;
  };
  return card("Nodes", table(all, (node) => node.name, {
    Node: (node) => name(node.name),
    State: ({ uptime_seconds, draining }) => (uptime_seconds === null ? badge("does not answer", "bad")
      : badge(draining ? "draining" : `up ${span(uptime_seconds)}`, draining ? "bad" : "good")),
    Version: (node) => node.version ?? "–",
    Clients: share("connections"),
    Sessions: share("sessions"),
    Waiting: ({ waiting_messages }) => (waiting_messages === null ? "–" : count(waiting_messages)),
    Memory: ({ resident_bytes }) => (resident_bytes === null ? "–" : size(resident_bytes)),
  }, ""));
}

/** @param {Bridge[]} all */
function bridges(all) {
  return card("Bridges", table(all, (bridge) => bridge.client_id, {
    Bridge: (bridge) => clientLink(bridge.client_id),
    State: ({ state, since_seconds }) => badge(`${state} ${span(since_seconds)}`, state === "connected" ? "good" : "bad"),
    "Remote end": (bridge) => name(bridge.url),
    Queued: (bridge) => count(bridge.queued_messages),
    Oldest: (bridge) => span(bridge.queued_messages ? bridge.oldest_queued_seconds : null),
    "Last error": (bridge) => prose(bridge.last_error ?? "–"),
  }, ""));
}

const SECONDS = 300;

/** @type {Record<string, string>} */
const STORE_TROUBLES = {
  full: "The store is full, so messages that must be kept are refused. Let subscribers take their queues, drop one, or give the store more room.",
  stalled: "The store cannot write, so nothing that must be kept is acknowledged. Free some space on its disk.",
  "cut off": "This node is cut off from the cluster's engine, and serves no clients.",
};
