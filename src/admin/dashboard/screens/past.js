// A topic's past in a stream: its messages, a plot of one field, and what differs between two messages.

import { option, optionList, setOptions } from "../address.js";
import { routeOf } from "../api.js";
import { chart } from "../chart.js";
import { element } from "../dom.js";
import { count, localTime } from "../format.js";
import { choicesOf, control } from "../forms.js";
import { fieldsOf } from "../json.js";
import { latestLines, optionControl, timeRange } from "../lists.js";
import { ask } from "../live.js";
import { card, clientLink, hint, name, table, time, toolbar, whenAnswered } from "../parts.js";
import { preview, previewButton } from "../payload.js";

/** @import { Lines, MessageLine } from "../answers.js" */

/** A page is described several times for each answer. @type {WeakMap<MessageLine, Map<string, string>>} */
const parsed = new WeakMap();

/** @param {string} topic @param {string[]} streams Those that keep it. */
export function past(topic, streams) {
  const stream = streams.find((one) => one === option("stream")) ?? streams[0];
  const [route, range] = [`${routeOf("streams", stream)}/messages`, timeRange("24h")];
  const sample = ask(route, { topic, ...range.query, sample: 1000 }, { seconds: 3 });
  return card("Past",
    toolbar(range.controls, streams.length > 1 && optionControl("stream", { label: "Stream", type: "one", choices: choicesOf(streams), initial: stream })),
    sample.value && plot(sample.value),
    latestLines(route, { topic, ...range.query }, (/** @type {MessageLine[]} */ lines) => {
      const [messages, picked] = [lines.filter((line) => line.topic), optionList("compare")];
      return [
        comparison(route, picked, messages),
        table(messages, ({ offset }) => offset, {
          Received: ({ received }) => time(received),
          Payload: previewButton,
          Publisher: ({ client }) => clientLink(client),
          Message: ({ offset }) => offset,
          Compare: ({ offset }) => {
            const others = picked.filter((other) => other !== `${offset}`);
            const oninput = () => setOptions({ compare: others.length < picked.length ? others : [...others.slice(-1), `${offset}`] });
            return element("input", { type: "checkbox", "aria-label": `Compare message ${offset}`, checked: others.length < picked.length, oninput });
          },
        }, `The stream ${stream} has no message on it from that time.`),
      ];
    }, 10));
}

/** @param {Lines<MessageLine>} sample */
function plot({ lines, total }) {
  const numberIn = (/** @type {MessageLine} */ line, /** @type {string} */ field) => Number(fields(line).get(field)?.replace(/^"(-?[\d.]+)"$/, "$1"));
  const numeric = new Set(lines.flatMap((line) => [...fields(line).keys()].filter((field) => Number.isFinite(numberIn(line, field)))));
  const choices = [...numeric].slice(0, MAX_FIELDS);
  const field = choices.find((one) => one === option("field")) ?? choices[0];
  if (field === undefined) return lines.length > 0 && hint("These payloads have no number to plot.");
  const points = lines.map((line) => /** @type {[number, number]} */ ([Date.parse(line.received), numberIn(line, field)])).filter(([, value]) => Number.isFinite(value));
  const [from, to] = [points[0][0], points[points.length - 1][0]];
  return [
    toolbar(control({ label: "Plot", type: "one", choices: choicesOf(choices) }, field, (field) => setOptions({ field }))),
    chart([{ name: field, points }], { from, to, labels: [localTime(from), localTime(to)] }),
    lines.length < total && hint(`The plot shows ${count(lines.length)} of the ${count(total)} messages, evenly spaced, so it may miss a peak.`),
  ];
}

/** Of the two messages that are picked, or else of the last two. @param {string} route @param {string[]} picked @param {MessageLine[]} latest */
function comparison(route, picked, latest) {
  if (picked.length < 2) return latest.length > 1 && [changes(latest[1], latest[0], false), hint("Those are the last two. Tick any two to compare them.")];
  const [earlier, later] = picked.map(Number).sort((a, b) => a - b)
    .map((offset) => ask(route, { since: `@${offset}`, until: `@${offset + 1}` }, { seconds: 60 }));
  return whenAnswered(earlier, ({ lines: [before] }) => whenAnswered(later, ({ lines: [after] }) =>
    (before?.topic && after?.topic ? changes(before, after, true) : hint("One of the two messages has left the stream."))));
}

/** @param {MessageLine} before @param {MessageLine} after @param {boolean} arePicked */
function changes(before, after, arePicked) {
  const differing = [...new Set([...fields(before).keys(), ...fields(after).keys()])].filter((path) => fields(before).get(path) !== fields(after).get(path));
  const value = (/** @type {MessageLine} */ line) => (/** @type {string} */ path) => (fields(line).has(path) ? preview({ payload: fields(line).get(path) }) : "–");
  const created = (/** @type {HTMLElement} */ node) => arePicked && node.scrollIntoView({ block: "nearest" });
  return element("section", { key: arePicked && `${before.offset} ${after.offset}`, "aria-label": "Changes", class: "changes", created },
    element("h3", {}, `What changed from message ${before.offset} at `, time(before.received), ` to ${after.offset} at `, time(after.received)),
    table(differing.slice(0, MAX_FIELDS), (path) => path, { Field: name, Before: value(before), After: value(after) },
      before.payload === after.payload ? "Nothing." : "No field that can be listed differs, but the text does."),
    differing.length > MAX_FIELDS && hint(`${count(differing.length - MAX_FIELDS)} more fields differ.`));
}

/** What is no JSON object or list is one field. @param {MessageLine} line */
function fields(line) {
  if (!parsed.has(line)) {
    const all = (line.payload && fieldsOf(line.payload)) || new Map([["", line.payload ?? line.payload_base64 ?? ""]]);
    parsed.set(line, new Map([...all].filter(([path, text]) => path || text.trim()).map(([path, text]) => [path || "payload", text])));
  }
  return parsed.get(line) ?? new Map();
}

const MAX_FIELDS = 500;
