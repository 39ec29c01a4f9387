// Changes that an operator makes: each runs once at a time, and ends with word of what has happened.

import { Refusal } from "./api.js";
import { showDialog } from "./dialog.js";
import { element } from "./dom.js";
import { sentence } from "./format.js";
import { askAgain, redraw } from "./live.js";
import { notice } from "./parts.js";

/** @import { Content } from "./dom.js" */

/**
 * An action gives null if the operator has cancelled it.
 * @typedef {{tone: import("./parts.js").Tone, content: Content}} Outcome
 * @typedef {() => Promise<?Outcome>} Action
 */

/** The keys of the actions that are under way. @type {Set<string>} */
const running = new Set();
/** By the place where each is shown. @type {Map<string, Outcome>} */
const outcomes = new Map();
let visit = 0;

/** @param {Content[]} content @returns {Outcome} */
export function done(...content) {
  return { tone: "good", content };
}

/** Asks first. @param {string} verb What the button says. @param {Content[]} question */
export function confirm(verb, ...question) {
  return showDialog("Are you sure?", () => element("p", {}, question), verb);
}

/** @param {string} label @param {string} subject What it acts on. @param {Action} action @param {string} [style] */
export function actionButton(label, subject, action, style) {
  const key = `${label} ${subject}`;
  const properties = { key, class: style, "aria-label": key, "aria-disabled": isRunning(key), onclick: () => run(key, action, PAGE) };
  return element("button", properties, label);
}

/** As the value of `aria-disabled`, which unlike `disabled` leaves a button its focus. @param {string} key */
export function isRunning(key) {
  return running.has(key) && "true";
}

/** @param {string} key @param {Action} action @param {string} place */
export async function run(key, action, place) {
  if (running.has(key)) return;
  running.add(key);
  outcomes.delete(place);
  redraw();
  const [startedIn, doubleClick] = [visit, new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK))];
  const outcome = await action().catch(failure);
  if (outcome) outcomes.set(visit === startedIn ? place : PAGE, outcome);
  askAgain();
  redraw();
  if (outcome) await doubleClick;
  running.delete(key);
  redraw();
}

/** @param {string} place */
export function outcomeAt(place) {
  const outcome = outcomes.get(place);
  const dismiss = () => outcomes.delete(place) && redraw();
  return element("div", { role: "status", class: place === PAGE ? "outcome floating" : "outcome" },
    outcome && notice(outcome.tone, element("div", {}, outcome.content), place === PAGE && element("button", { onclick: dismiss }, "Dismiss")));
}

/** For when another screen is opened. */
export function forgetOutcomes() {
  outcomes.clear();
  visit += 1;
}

/** @param {unknown} error @returns {Outcome} */
function failure(error) {
  const unknown = "The broker did not answer, so it is not known whether this was done. Check before you try again.";
  return { tone: "bad", content: error instanceof Refusal ? sentence(error.message) : unknown };
}

/** The place for the outcomes of all but forms. */
export const PAGE = "";
/** In milliseconds. An action is not repeated sooner, however quickly it ends. */
const DOUBLE_CLICK = 600;
