// What all screens are made of.

import { addressOf } from "./address.js";
import { element } from "./dom.js";
import { localTime, sentence, withLocalTimes } from "./format.js";

/** @import { Finding } from "./answers.js" */
/** @import { Content } from "./dom.js" */
/** @import { Answer } from "./live.js" */

/** @typedef {"good" | "bad" | "warning" | "plain"} Tone */

/** @param {Content} title @param {Content[]} tools */
export function heading(title, ...tools) {
  return toolbar(element("h1", { tabindex: -1 }, title), ...tools);
}

/** @param {Content[]} children */
export function toolbar(...children) {
  return element("div", { class: "tools" }, ...children);
}

/** @param {?string} title @param {Content[]} children */
export function card(title, ...children) {
  return element("section", { class: "card", "aria-label": title }, title && element("h2", {}, title), ...children);
}

/** Side by side, if there is room. @param {Content[]} cards */
export function columns(...cards) {
  return element("div", { class: "columns" }, ...cards);
}

/** @param {Content[]} children */
export function hint(...children) {
  return element("p", { class: "hint" }, ...children);
}

/** @param {Tone} tone @param {Content[]} children */
export function notice(tone, ...children) {
  return element("div", { class: `notice ${tone}` }, ...children);
}

/** @param {string} text @param {Tone} tone */
export function badge(text, tone) {
  return element("span", { class: `badge ${tone}` }, text);
}

/** Short statements in a row. A line breaks only between them. @param {Content[]} items */
export function facts(...items) {
  return element("p", { class: "hint facts" }, items.map((item) => item && [element("span", {}, item), " "]));
}

/** A sentence of the broker's. No line breaks at a hyphen of a name or a date. @param {string} text */
export function prose(text) {
  const pieces = withLocalTimes(text).split(/(?<!\S)(?=\S{0,23}-)(\S{3,24})(?!\S)/);
  return element("span", { class: "prose" }, pieces.map((piece, index) => (index % 2 ? element("span", { class: "word" }, piece) : piece)));
}

/** @param {?string} at @param {string} otherwise */
export function time(at, otherwise = "–") {
  return at === null ? otherwise : element("time", { datetime: at }, localTime(at));
}

/** An id, a topic or the like, with its unusual spaces and its invisible characters shown. @param {string} text */
export function name(text) {
  const show = (/** @type {string} */ piece) => piece.startsWith(" ")
    ? element("span", { class: "spaces" }, piece)
    : element("span", { class: "invisible" }, `U+${piece.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`);
  const pieces = text.split(/(^ +| +$| {2,}|[^\S ]|[\p{Cc}\p{Default_Ignorable_Code_Point}])/u);
  const isLong = text.length > 24;
  const levels = (/** @type {string} */ piece) => (isLong ? piece.split(/(?<=\/)/).map((level, index) => [index > 0 && element("wbr"), level]) : piece);
  return element("code", { dir: "ltr", class: isLong ? "name long" : "name" }, pieces.map((piece, index) => piece && (index % 2 ? show : levels)(piece)));
}

/** @param {string} href @param {Content[]} children */
export function link(href, ...children) {
  return element("a", { href }, ...children);
}

/** @param {?string} id */
export function clientLink(id) {
  return id ? link(addressOf("clients", id), name(id)) : "–";
}

/** To a client, or to the group or the sink that stands in for one. @param {string} id */
export function recipientLink(id) {
  if (id.startsWith("$sink/")) return link(addressOf("sinks", "", { search: id.slice("$sink/".length) }), name(id));
  return link(addressOf(id.startsWith("$share/") ? "groups" : "clients", id), name(id));
}

/** To a topic, or to the topics that a filter matches. @param {string} filter */
export function topicLink(filter) {
  const pattern = filter.replace(/^\$share\/[^/]+\/|^\$replay\/[^/]+\/[^/]+\//, "");
  return link(/[+#]/.test(pattern) ? addressOf("topics", "", { search: pattern }) : addressOf("topics", pattern), name(filter));
}

/** @param {Content[]} items */
export function several(items) {
  return items.length ? element("span", { class: "several" }, items.map((item) => [item, " "])) : "–";
}

/** @param {Finding[]} findings */
export function diagnosis(findings) {
  const items = findings.map(({ kind, text }) => element("li", { key: kind }, prose(text)));
  return card("Diagnosis", items.length ? element("ul", { class: "findings" }, items) : hint("Nothing looks wrong."));
}

/**
 * A refusal takes the place of what was shown before.
 * @template Value
 * @param {Answer<Value>} answer
 * @param {(value: Value) => Content} show
 */
export function whenAnswered({ value, refusal }, show) {
  if (refusal) return element("div", { role: "alert" }, notice("bad", sentence(refusal.message)));
  return value === undefined ? hint("Waiting for the broker…") : show(value);
}

/**
 * Rows are updated in place, by their keys. The column `Actions` has no visible heading.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => unknown} key
 * @param {Record<string, false | ((row: Row) => Content)>} cells By heading.
 * @param {Content} otherwise What to say if there are no rows.
 */
export function table(rows, key, cells, otherwise) {
  if (rows.length === 0) return hint(otherwise);
  const shown = Object.entries(cells).flatMap(([title, cell]) => (cell ? [{ title, cell }] : []));
  const head = shown.map(({ title }) => element("th", { key: title }, element("span", { class: title === "Actions" && "unseen" }, title)));
  const body = rows.map((row) =>
    element("tr", { key: JSON.stringify(key(row)) }, shown.map(({ title, cell }) => element("td", { key: title, "data-title": title }, cell(row)))));
  return element("table", {}, element("thead", {}, element("tr", {}, head)), element("tbody", {}, body));
}
