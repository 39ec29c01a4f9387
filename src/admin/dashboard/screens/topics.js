// The tree of topics, which the broker serves a branch at a time.

import { addressOf, optionList, setOptions } from "../address.js";
import { element } from "../dom.js";
import { count, counted, span } from "../format.js";
import { pagedList, searchBox, searchText } from "../lists.js";
import { ask } from "../live.js";
import { card, facts, heading, hint, link, name, notice, time, toolbar, topicLink, whenAnswered } from "../parts.js";
import { preview } from "../payload.js";

/** @import { Branch, BranchItem } from "../answers.js" */
/** @import { Content } from "../dom.js" */

/** The branches that were shown while the tree was small. They do not close as it grows. @type {Set<string>} */
const startedOpen = new Set();

export function topics() {
  const search = searchText();
  const root = ask(TREE, { prefix: "" }, { whileHidden: true });
  return [heading("Topics"), card(null,
    toolbar(searchBox("Part of a topic")),
    search ? pagedList(TREE, {}, (/** @type {BranchItem[]} */ items, found) => [
      summary(/** @type {Branch} */ (found)),
      element("div", { class: "tree" }, items.map((item) => row(item, topicLink(item.topic), 0))),
      !/[+#]/.test(search) && !items.some(({ topic }) => topic === search) && hint("Open the topic ", topicLink(search), "."),
    ]) : whenAnswered(root, (/** @type {Branch} */ branch) => [
      summary(branch),
      element("div", { class: "tree" }, rows("", 0, branch.topics <= SMALL)),
      branch.topics === 0 && hint("Nothing is retained, and nothing has been published since then."),
    ]))];
}

/** @param {Branch} branch */
function summary({ topics, retained_topics, followed_since, left_out, silent_nodes }) {
  return [
    facts(counted(topics, "topic"), `${count(retained_topics)} retained`, ["live messages since ", time(followed_since)]),
    left_out > 0 && notice("warning", `There are more live topics than the broker follows, so ${counted(left_out, "message")} did not show here. `,
      "Search for a topic's whole name and open it, and it is followed too."),
    silence(silent_nodes),
  ];
}

/** @param {string[]} nodes */
export function silence(nodes) {
  return nodes.length > 0 && notice("warning", `Live messages are missing from ${nodes.join(" and ")}, which did not answer.`);
}

/** The address names a branch once for each further page of it. @param {string} prefix @param {number} depth @param {boolean} isSmall @returns {Content} */
function rows(prefix, depth, isSmall) {
  const more = optionList("more");
  /** @type {import("../live.js").Answer<Branch>[]} */
  const pages = [ask(TREE, { prefix })];
  for (let next; (next = pages[pages.length - 1].value?.next) && pages.length <= more.filter((one) => one === prefix).length;) {
    pages.push(ask(TREE, { prefix, after: next }));
  }
  const [last, items] = [pages[pages.length - 1], pages.flatMap(({ value }) => value?.items ?? [])];
  if (last.value?.next === null) items.sort((a, b) => NATURAL.compare(a.topic, b.topic));
  const showMore = element("button", { class: "quiet", onclick: () => setOptions({ more: [...more, prefix] }) }, "Show more");
  return [
    items.map((item) => element("div", { key: item.topic }, child(item, item.topic.slice(prefix.length), depth, isSmall))),
    last.value?.next !== null && element("div", { class: "row", "--depth": depth }, last.value ? [element("span", { class: "toggle" }), showMore] : whenAnswered(last, () => null)),
  ];
}

/** @param {BranchItem} item @param {string} level @param {number} depth @param {boolean} isSmall */
function child(item, level, depth, isSmall) {
  const prefix = `${item.topic}/`;
  if (isSmall && item.topics > 0 && depth < MAX_STARTING_DEPTH) startedOpen.add(prefix);
  const [opened, closed] = [optionList("open"), optionList("closed")];
  const isOpen = item.topics > 0 && (opened.includes(prefix) || (startedOpen.has(prefix) && !closed.includes(prefix)));
  const others = (/** @type {string[]} */ list) => list.filter((other) => other !== prefix);
  const onclick = () => setOptions(isOpen ? { open: others(opened), closed: [...others(closed), prefix] } : { open: [...opened, prefix], closed: others(closed) });
  const label = level === "" ? element("i", {}, "(empty)") : name(level);
  const title = item.topics > 0 ? element("button", { class: "quiet", "aria-expanded": `${isOpen}`, onclick }, element("span", { class: "toggle" }), label)
    : [element("span", { class: "toggle" }), link(addressOf("topics", item.topic), label)];
  return [row(item, title, depth), isOpen && rows(prefix, depth + 1, isSmall)];
}

/** @param {BranchItem} item @param {Content} title @param {number} depth */
function row({ topic, topics, live, retained }, title, depth) {
  const last = live && !live.retain ? live : retained;
  return element("div", { key: topic, class: "row", "--depth": depth },
    element("span", { class: "level" }, title),
    last && element("a", { class: "value", href: addressOf("topics", topic) }, preview(last)),
    facts(topics > 0 && counted(topics, "topic"), retained && "retained", last && live && `×${count(live.messages)}`, last && `${span(last.age_seconds)} ago`));
}

const TREE = "topics/tree";
const NATURAL = new Intl.Collator("en", { numeric: true });
/** A tree of at most so many topics starts open, to this depth. */
const SMALL = 40;
const MAX_STARTING_DEPTH = 6;
