// Forms, whose contents outlast a visit to another screen.

import { isRunning, outcomeAt, run } from "./actions.js";
import { element } from "./dom.js";
import { redraw } from "./live.js";
import { badge, toolbar } from "./parts.js";

/** @import { Outcome } from "./actions.js" */
/** @import { Content } from "./dom.js" */

/**
 * Every value is text: `on` or nothing for a checkbox, and one choice to a line for `several`.
 * @typedef {object} Field
 * @property {string} label
 * @property {"text" | "password" | "datetime-local" | "number" | "lines" | "checkbox" | "one" | "several"} [type]
 * @property {Record<string, string>} [choices] What each value is called.
 * @property {string} [initial]
 * @property {string} [placeholder]
 * @property {boolean} [required]
 * @property {boolean} [focused]
 */

/** What has been typed, by form and field. The tab's storage has it too, passwords apart. @type {Map<string, string>} */
const drafts = new Map();

/** @param {string} key */
export function draft(key) {
  return drafts.get(key) ?? sessionStorage.getItem(key);
}

/** @param {string} key @param {?string} text */
export function setDraft(key, text, isSecret = false) {
  if (text === null) drafts.delete(key);
  else drafts.set(key, text);
  if (text === null || isSecret || text.length > MAX_STORED) sessionStorage.removeItem(key);
  else sessionStorage.setItem(key, text);
  redraw();
}

export function forgetDrafts() {
  drafts.clear();
  sessionStorage.clear();
}

/**
 * The fields are emptied after a success, unless the form `keeps` them. One that `edits` something says when it differs from that.
 * @template {string} Name
 * @param {{id: string, button: string, keeps?: boolean, edits?: boolean}} settings
 * @param {Record<Name, Field | false>} fields
 * @param {(values: Record<Name, string>) => Promise<?Outcome>} action
 */
export function form({ id, button, keeps, edits }, fields, action) {
  const all = /** @type {[Name, Field | false][]} */ (Object.entries(fields)).map(([name, field]) => ({ name, field, key: `${id} ${name}` }));
  const clear = () => all.forEach(({ key }) => setDraft(key, null));
  const isUnsaved = edits && all.some(({ field, key }) => field && valueOf(key, field) !== (field.initial ?? ""));
  const submit = async () => {
    const values = all.map(({ name, field, key }) => [name, field ? valueOf(key, field) : ""]);
    const outcome = await action(Object.fromEntries(values));
    if (outcome && !keeps) clear();
    return outcome;
  };
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    run(id, submit, id);
  };
  return element("form", { key: id, onsubmit },
    all.map(({ field, key }) => field && control(field, valueOf(key, field), (text) => setDraft(key, text, field.type === "password"))),
    toolbar(element("button", { class: "primary", "aria-disabled": isRunning(id) }, button),
      isUnsaved && [badge("not saved", "warning"), element("button", { type: "button", onclick: clear }, "Undo")]),
    outcomeAt(id));
}

/** @param {Field} field @param {string} value @param {(text: string) => void} set @returns {Content} */
export function control({ label, type = "text", choices = {}, placeholder, required, focused }, value, set) {
  if (type === "checkbox") {
    const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => set(target.checked ? "on" : "");
    return element("label", { key: label, class: "check" }, element("input", { type, checked: value !== "", oninput }), label);
  } else if (type === "several") {
    const box = (/** @type {string} */ choice) => control({ label: choices[choice], type: "checkbox" }, linesOf(value).includes(choice) ? "on" : "",
      (isOn) => set([...linesOf(value).filter((other) => other !== choice), ...(isOn ? [choice] : [])].join("\n")));
    return element("fieldset", { key: label }, element("legend", {}, label), Object.keys(choices).map(box));
  }
  const shared = {
    value, placeholder, required, spellcheck: "false", autocapitalize: "off",
    oninput: (/** @type {{target: HTMLInputElement}} */ { target }) => set(target.value),
    created: (/** @type {HTMLElement} */ node) => focused && node.focus(),
  };
  const options = Object.entries(choices).map(([value, text]) => element("option", { key: value, value }, text));
  const input = type === "one" ? element("select", { ...shared, "aria-label": label }, options)
    : type === "lines" ? element("textarea", { rows: 3, ...shared })
    : element("input", { type, autocomplete: type === "password" ? "new-password" : "off", ...shared });
  return element("label", { key: label, class: type }, element("span", {}, label), input);
}

/** @param {string} text */
export function linesOf(text) {
  return text.split("\n").map((line) => line.trim()).filter(Boolean);
}

/** For choices that are called what they are. @param {string[]} values */
export function choicesOf(values) {
  return Object.fromEntries(values.map((value) => [value, value]));
}

/** @param {string} key @param {Field} field */
function valueOf(key, { type, choices = {}, initial }) {
  return draft(key) ?? initial ?? (type === "one" ? Object.keys(choices)[0] : "");
}

/** In characters. A browser stores only a few megabytes. */
const MAX_STORED = 100_000;
