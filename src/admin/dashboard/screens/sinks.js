// The sinks, and how far behind they are.

import { confirm, done } from "../actions.js";
import { addressOf } from "../address.js";
import { call, routeOf } from "../api.js";
import { has, may } from "../caller.js";
import { count, counted, size, span } from "../format.js";
import { choicesOf, form } from "../forms.js";
import { matchesSearch, searchBox } from "../lists.js";
import { ask } from "../live.js";
import { badge, card, heading, hint, link, name, prose, table, time, toolbar, whenAnswered } from "../parts.js";

/** @import { Sink, Stream } from "../answers.js" */

export function sinks() {
  /** @type {Stream[]} */
  const streams = ask("streams", {}, { seconds: 10 }).value ?? [];
  const matches = (/** @type {Sink} */ sink) =>
    matchesSearch(sink.name, sink.stream, sink.destination, ...(streams.find((stream) => stream.name === sink.stream)?.filters ?? []));
  return [heading("Sinks"), whenAnswered(ask("sinks"), (/** @type {Sink[]} */ all) => [
    card(null, toolbar(searchBox("Name, stream or destination")), table(all.filter(matches), (sink) => sink.name, {
      Sink: (sink) => [name(sink.name), hint(name(sink.destination))],
      Stream: ({ stream }) => link(addressOf("streams", stream), name(stream)),
      State: ({ state }) => badge(state, state === "running" ? "good" : state === "stopped" ? "bad" : "warning"),
      Lag: (sink) => (sink.lag_messages ? [counted(sink.lag_messages, "message"), hint(`${span(sink.lag_seconds)}, ${size(sink.lag_bytes)}`)] : "none"),
      Written: ({ written }) => count(written),
      Rejected: (sink) => (sink.rejected && has("dead_letters") ? link(addressOf("dead-letters", "", { search: `$sink/${sink.name}` }), count(sink.rejected)) : count(sink.rejected)),
      Missed: ({ missed }) => count(missed),
      "Last error": ({ last_error, last_error_at }) => (last_error_at ? [prose(last_error ?? ""), hint(time(last_error_at))] : "–"),
    }, "No sink is found."), hint("The counts are since the broker started.")),
    may("admin") && card("Rewind a sink", form({ id: "rewind", button: "Rewind" }, {
      sink: { label: "Sink", type: "one", choices: choicesOf(all.map((sink) => sink.name)) },
      to: { label: "Go on from", type: "datetime-local", required: true },
    }, rewind)),
  ])];
}

/** @param {{sink: string, to: string}} values */
async function rewind({ sink, to }) {
  const consequences = "What it has written stays, so messages since then are written twice. Earlier ones that it has not got to are skipped.";
  if (!(await confirm("Rewind", "Have ", name(sink), " go on from ", time(to), `? ${consequences}`))) return null;
  const moved = await call("POST", `${routeOf("sinks", sink)}/rewind`, { to: new Date(to).toISOString() });
  return done(name(sink), moved.to > moved.from ? ` skips ${counted(moved.to - moved.from, "message")}.` : ` reads ${counted(moved.from - moved.to, "message")} again.`);
}
