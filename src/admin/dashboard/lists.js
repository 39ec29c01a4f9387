// Searching lists, and stepping through them.

import { addressWith, option, optionList, setOptions } from "./address.js";
import { element } from "./dom.js";
import { count, localTime } from "./format.js";
import { control } from "./forms.js";
import { ask, pauseWhileTyping } from "./live.js";
import { badge, hint, toolbar, whenAnswered } from "./parts.js";

/** @import { Lines, Page } from "./answers.js" */
/** @import { Query } from "./api.js" */
/** @import { Content } from "./dom.js" */

export function searchText() {
  return option("search").trim();
}

/** @param {string} placeholder What is searched, beside what a filter matches. */
export function searchBox(placeholder) {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    pauseWhileTyping();
    setOptions({ search: target.value, after: "", more: "" });
  };
  const properties = { type: "search", value: option("search"), spellcheck: "false", autocapitalize: "off", oninput };
  return element("input", { ...properties, "aria-label": "Search", placeholder: `${placeholder}, or a filter` });
}

/** For a list that is short enough to come whole. It matches as the broker does. @param {(?string)[]} names */
export function matchesSearch(...names) {
  const search = searchText();
  const matches = (/** @type {string} */ name) => name.toLowerCase().includes(search.toLowerCase()) || (/[+#/]/.test(search) && overlap(search, name));
  return names.some((name) => name !== null && matches(name));
}

/** A control for an option in the address. @param {string} name @param {import("./forms.js").Field} field */
export function optionControl(name, field) {
  return control(field, option(name) || (field.initial ?? ""), (value) => setOptions({ [name]: value, after: "" }));
}

/**
 * The address has the start of each page so far.
 * @template Item
 * @param {string} route @param {Query} query @param {(items: Item[], page: Page<Item>) => Content} show
 */
export function pagedList(route, query, show) {
  const starts = optionList("after");
  const step = (/** @type {string} */ label, /** @type {?string[]} */ after) =>
    element("button", { "aria-disabled": !after && "true", onclick: () => after && location.assign(addressWith({ after })) }, label);
  return whenAnswered(ask(route, { ...query, search: searchText(), after: starts.at(-1) }), (/** @type {Page<Item>} */ page) => [
    show(page.items, page),
    (starts.length > 0 || page.next !== null) && toolbar(
      step("Previous", starts.length ? starts.slice(0, -1) : null), step("Next", page.next === null ? null : [...starts, page.next]), hint(`Page ${starts.length + 1}`)),
  ]);
}

/**
 * The end of a list in lines, the latest first.
 * @template Line
 * @param {string} route @param {Query} query @param {(lines: Line[], total: number) => Content} show
 */
export function latestLines(route, query, show, atFirst = 100) {
  const last = Number.parseInt(option("last")) || atFirst;
  return whenAnswered(ask(route, { ...query, last }, { seconds: 2 }), (/** @type {Lines<Line>} */ { lines, total }) => [
    show(lines.toReversed(), total),
    total > lines.length && toolbar(
      lines.length === last && last < MAX_LINES && element("button", { onclick: () => setOptions({ last: `${Math.min(last * 4, MAX_LINES)}` }) }, "Show more"),
      hint(`The latest ${count(lines.length)} of ${count(total)}. Choose another time for earlier ones.`)),
  ]);
}

/**
 * The controls for a time, and the query that they stand for.
 * @param {string} initial One of `PERIODS`, or `latest` for a route that chooses the time itself.
 */
export function timeRange(initial) {
  const choices = { ...(initial === "latest" && { latest: "Latest" }), ...PERIODS };
  const period = option("period") || initial;
  const bound = (/** @type {string} */ name) => (Date.parse(option(name)) ? new Date(option(name)).toISOString() : "");
  const choose = (/** @type {string} */ period) => setOptions({ period, from: period === "between" ? localTime(Date.now() - 3_600_000).slice(0, 16).replace(" ", "T") : "", to: "" });
  const controls = [
    control({ label: "Time", type: "one", choices }, period, choose),
    period === "between" && [optionControl("from", { label: "From", type: "datetime-local" }), optionControl("to", { label: "To", type: "datetime-local" })],
    bound("to") && bound("from") > bound("to") && badge("From is after To", "bad"),
  ];
  const query = period === "between" ? { since: bound("from") || "earliest", until: bound("to") } : { since: period === "latest" ? "" : period };
  return { controls, query };
}

/** Whether some topic matches both filters. @param {string} a @param {string} b */
function overlap(a, b) {
  const [ours, theirs] = [a.split("/"), b.split("/")];
  const differ = Array.from({ length: Math.max(ours.length, theirs.length) }, (_, level) => [ours[level], theirs[level]])
    .find((pair) => pair.includes("#") || !(pair[0] === pair[1] || (pair.includes("+") && pair.every((level) => level !== undefined))));
  return differ === undefined || differ.includes("#");
}

const PERIODS = { "15m": "Last 15 minutes", "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", earliest: "All that is kept", between: "Between…" };
const MAX_LINES = 10_000;
