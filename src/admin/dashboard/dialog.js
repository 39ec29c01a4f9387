// The one modal dialog.

import { element } from "./dom.js";
import { redraw } from "./live.js";
import { toolbar } from "./parts.js";

/** @import { Content } from "./dom.js" */

/** @type {?{key: number, title: string, content: () => Content, action?: string, close: (isConfirmed: boolean) => void}} */
let open = null;
let opened = 0;

/**
 * Resolves once it is closed, and says whether that was by the button for its `action`.
 * One that comes while another is open counts as cancelled, so that a question never changes under the pointer.
 * @param {string} title @param {() => Content} content @param {string} [action]
 * @returns {Promise<boolean>}
 */
export function showDialog(title, content, action) {
  if (open !== null) return Promise.resolve(false);
  redraw();
  return new Promise((close) => (open = { key: (opened += 1), title, content, action, close }));
}

export function closeDialog(isConfirmed = false) {
  const closing = open;
  open = null;
  // The browser gives the focus back to where it was.
  document.querySelector("dialog")?.close();
  closing?.close(isConfirmed);
  redraw();
}

export function dialog() {
  if (open === null) return null;
  const { key, title, content, action } = open;
  // The second click of a double click was meant for what lay here before.
  const closer = (/** @type {boolean} */ isConfirmed) => (/** @type {MouseEvent} */ event) => event.detail > 1 || closeDialog(isConfirmed);
  const buttons = toolbar(
    element("button", { onclick: closer(false), autofocus: true }, action ? "Cancel" : "Close"),
    action && element("button", { class: "danger", onclick: closer(true) }, action));
  const created = (/** @type {HTMLDialogElement} */ node) => node.showModal();
  return element("dialog", { key, "aria-label": title, class: !action && "wide", created, oncancel: () => closeDialog() },
    element("h2", {}, title), content(), buttons);
}
