// Keeping the page current. While a screen is described, it asks for the answers that it needs. Just those are then
// fetched again and again, and each time the page is described anew.

import { Refusal, call } from "./api.js";
import { update } from "./dom.js";

/** @import { Query } from "./api.js" */
/** @import { Content } from "./dom.js" */

/**
 * It has neither until the broker has answered.
 * @template Value
 * @typedef {{value?: Value, refusal?: Refusal}} Answer
 */

/**
 * @typedef {{seconds?: number, whileHidden?: boolean}} Repetition
 * @typedef {object} Question
 * @property {string} route
 * @property {Query} query
 * @property {Repetition} repetition
 * @property {Answer<any>} answer
 * @property {number} due
 * @property {boolean} hasFailed The last request got no answer.
 * @property {?{started: number, controller: AbortController}} request
 */

/** @type {Map<string, Question>} */
const questions = new Map();
/** @type {Set<Question>} */
const needed = new Set();

/** @type {() => Content} */
let describe;
/** @type {(isComplete: boolean) => void} */
let onDrawn;
let [isDrawDue, lastAnswered, pausedUntil] = [false, 0, 0];
/** Since when the page has been left as it was, for first answers to come. @type {?number} */
let waitingSince = null;

/** @param {typeof describe} page @param {typeof onDrawn} afterDrawing */
export function start(page, afterDrawing) {
  [describe, onDrawn] = [page, afterDrawing];
  setInterval(sendDue, 100);
  setInterval(() => document.hidden || redraw(), 500);
  redraw();
}

/** @param {string} route @param {Query} query @param {Repetition} repetition @returns {Answer<any>} */
export function ask(route, query = {}, repetition = {}) {
  const key = JSON.stringify([route, query]);
  const question = questions.get(key) ?? { route, query, repetition, answer: {}, due: 0, hasFailed: false, request: null };
  questions.set(key, question);
  needed.add(question);
  return question.answer;
}

/** Whether the broker cannot be reached, or has said nothing for too long. */
export function isSilent() {
  const { hasFailed, request } = [...questions.values()].find(({ route }) => route === "caller") ?? {};
  return hasFailed || (!!request && performance.now() - Math.max(request.started, lastAnswered) > PATIENCE);
}

/** Whether some answer on the page is out of date, because its last request got none. */
export function isOutOfDate() {
  return [...questions.values()].some(({ hasFailed }) => hasFailed);
}

/** For after a change: an answer that is on its way may be from before it. */
export function askAgain() {
  questions.forEach(cancel);
  sendDue();
}

/** For when the token changes. */
export function forgetAnswers() {
  questions.forEach(cancel);
  questions.clear();
  redraw();
}

/** So that a search is not sent for each letter. */
export function pauseWhileTyping() {
  pausedUntil = performance.now() + 150;
}

export function redraw() {
  if (!isDrawDue) setTimeout(draw);
  isDrawDue = true;
}

function draw() {
  isDrawDue = false;
  needed.clear();
  const content = describe();
  for (const [key, question] of questions) {
    if (!needed.has(question) && questions.delete(key)) cancel(question);
  }
  sendDue();
  const isComplete = [...needed].every(({ answer, hasFailed }) => "value" in answer || answer.refusal || hasFailed);
  waitingSince = isComplete ? null : (waitingSince ?? performance.now());
  if (waitingSince === null || performance.now() - waitingSince > LONGEST_WAIT) {
    update(document.body, content);
    onDrawn(isComplete);
  }
}

function sendDue() {
  const now = performance.now();
  for (const question of questions.values()) {
    const isWanted = !document.hidden || (question.repetition.whileHidden && now > question.due + HIDDEN_DELAY) || question.due === 0;
    if (isWanted && question.request === null && now >= Math.max(question.due, pausedUntil)) send(question);
  }
}

/** @param {Question} question */
async function send(question) {
  const request = { started: performance.now(), controller: new AbortController() };
  question.request = request;
  const answer = await call("GET", question.route, question.query, { signal: request.controller.signal }).then(
    (value) => ({ value }),
    (error) => (error instanceof Refusal ? { refusal: error } : null),
  );
  if (question.request !== request) return;
  const now = performance.now();
  if (answer) [question.answer, lastAnswered] = [answer, now];
  // A question that takes long is asked less often, so that an open page never keeps the broker busy.
  const rest = answer && question.route !== "caller" ? Math.min(4 * (now - request.started), 30_000) : 0;
  question.due = now + Math.max(1000 * (question.repetition.seconds ?? 1), rest);
  [question.request, question.hasFailed] = [null, answer === null];
  redraw();
}

/** @param {Question} question */
function cancel(question) {
  question.request?.controller.abort();
  [question.request, question.due] = [null, 0];
}

/** All in milliseconds. */
const PATIENCE = 2000;
const LONGEST_WAIT = 400;
const HIDDEN_DELAY = 20_000;
