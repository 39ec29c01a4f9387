// The schemas and rules, and what they would make of a message.

import { call } from "../api.js";
import { may } from "../caller.js";
import { element } from "../dom.js";
import { count } from "../format.js";
import { form } from "../forms.js";
import { matchesSearch, searchBox } from "../lists.js";
import { ask } from "../live.js";
import { badge, card, heading, hint, name, prose, several, table, time, toolbar, topicLink, whenAnswered } from "../parts.js";
import { previewButton } from "../payload.js";

/** @import { Rule, Trial } from "../answers.js" */

export function rules() {
  return [
    heading("Schemas and rules"),
    card(null, toolbar(searchBox("Part of a name")), whenAnswered(ask("rules"), (/** @type {Rule[]} */ all) =>
      table(all.filter((rule) => matchesSearch(rule.name, ...[...rule.filters, rule.topic ?? ""].map(asFilter))), (rule) => [rule.kind, rule.name], {
        Name: (rule) => [name(rule.name), hint(rule.kind)],
        Filters: ({ filters }) => several(filters.map((filter) => topicLink(asFilter(filter)))),
        Does: purpose,
        Matched: ({ matched }) => count(matched),
        Published: ({ kind, published }) => (kind === "rule" ? count(published) : "–"),
        Failed: ({ failed }) => count(failed),
        "Last failure": ({ last_failure, last_failure_at }) => (last_failure_at ? [prose(last_failure ?? ""), hint(time(last_failure_at))] : "–"),
      }, "None is found.")), hint("The counts are since the broker started.")),
    may("operator") && card("Try a message", hint("This only shows what would happen. The message goes to nobody."), form({ id: "try", button: "Try", keeps: true }, {
      topic: { label: "Topic", required: true },
      payload: { label: "Payload", type: "lines" },
    }, async (body) => ({ tone: "plain", content: trial(await call("POST", "rules/try", {}, { body })) }))),
  ];
}

/** A level that is named matches like `+`. @param {string} pattern */
function asFilter(pattern) {
  return pattern.replace(/[^/]*\{[^/]*/g, "+");
}

/** @param {Rule} rule */
function purpose({ mode, when, topic }) {
  if (topic === null) return mode === "enforce" ? "Refuses bad payloads" : "Reports bad payloads";
  return ["Publishes to ", name(topic), when && [" when ", element("code", { class: "prose" }, when)]];
}

/** @param {Trial} trial */
function trial({ messages }) {
  const tone = (/** @type {string} */ outcome) => (["refuses", "reports", "fails"].includes(outcome) ? "bad" : outcome === "skips" ? "plain" : "good");
  return messages.map((message) => element("div", { class: "trial" },
    element("h3", {}, message.rule === null ? "Your message" : ["The rule ", name(message.rule), " publishes"], " on ", name(message.topic), !message.accepted && " is refused"),
    message.rule !== null && previewButton(message),
    table(message.steps, (step) => [step.kind, step.name], {
      Step: (step) => [`${step.kind} `, name(step.name)],
      Outcome: ({ outcome }) => badge(outcome, tone(outcome)),
      Detail: ({ detail }) => element("span", { class: "prose" }, detail ?? "–"),
    }, "No schema, rule, stream or sink concerns it.")));
}
