// Showing a payload as JSON, as text or in hexadecimal.

import { showDialog } from "./dialog.js";
import { element } from "./dom.js";
import { count, counted, size, words } from "./format.js";
import { draft, setDraft } from "./forms.js";
import { indented } from "./json.js";
import { facts, hint, name, notice, table, toolbar } from "./parts.js";

/** @import { Payload } from "./answers.js" */

/** A page is described several times for each answer. @type {WeakMap<Payload, Record<string, ?string>>} */
const formatted = new WeakMap();

/** The start of it, for a row of a list. @param {Payload} message */
export function preview(message) {
  const text = message.payload ?? null;
  if (!text) return element("span", { class: "hint" }, text === null ? `${size(lengthOf(message))} of binary data` : "(empty)");
  return element("code", { dir: "ltr", class: "preview" }, text.slice(0, MAX_PREVIEW) + (message.truncated || text.length > MAX_PREVIEW ? "…" : ""));
}

/** The start of it, as a button that shows the whole. @param {Payload} message */
export function previewButton(message) {
  const onclick = () => showDialog("Message", () => payloadView("message", message));
  return element("button", { class: "quiet", "aria-haspopup": "dialog", onclick }, preview(message));
}

/** With its properties. @param {string} id Under which the choice of a format is remembered. @param {Payload} message */
export function payloadView(id, message) {
  const properties = Object.entries(message.properties ?? {}).flatMap(([key, value]) => (Array.isArray(value) ? value : [[words(key), `${value}`]]));
  const cells = { Property: (/** @type {string[]} */ [key]) => name(key), Value: (/** @type {string[]} */ [, value]) => name(value) };
  return [contents(id, message), properties.length > 0 && table(properties.slice(0, MAX_PROPERTIES), ([key]) => key, cells, ""),
    properties.length > MAX_PROPERTIES && hint(`Only ${MAX_PROPERTIES} of its ${count(properties.length)} properties are shown.`)];
}

/** @param {string} id @param {Payload} message */
function contents(id, message) {
  const length = lengthOf(message);
  if (length === 0) return hint("The payload is empty.");
  const formats = Object.keys(FORMATS).filter((format) => format === "Hex" || textIn(format, message) !== null);
  const chosen = formats.find((format) => format === draft(`format ${id}`)) ?? formats[0];
  const tab = (/** @type {string} */ format) =>
    element("button", { key: format, "aria-pressed": `${format === chosen}`, onclick: () => setDraft(`format ${id}`, format) }, format);
  return [
    toolbar(element("span", { class: "tabs" }, formats.map(tab)), facts(counted(length, "byte")), !message.truncated && saveButton("Save", "payload", () => bytesOf(message))),
    element("pre", { tabindex: 0, role: "group", "aria-label": "Payload", dir: "ltr", class: chosen === "Hex" && "hex" }, textIn(chosen, message)),
    message.truncated && notice("warning", "Only the start of this payload was kept."),
    chosen === "Hex" && length > MAX_HEX && hint(`This is the first ${size(MAX_HEX)}. Save the payload for the rest.`),
  ];
}

/** @param {string} label @param {string} file @param {() => BlobPart} content */
export function saveButton(label, file, content) {
  const onclick = () => {
    const href = URL.createObjectURL(new Blob([content()], { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href, download: file }).click();
    URL.revokeObjectURL(href);
  };
  return element("button", { onclick }, label);
}

/** Null if it cannot be shown so. @param {string} format @param {Payload} message */
function textIn(format, message) {
  const known = formatted.get(message) ?? {};
  formatted.set(message, known);
  return format in known ? known[format] : (known[format] = FORMATS[format](message));
}

/** @type {Record<string, (message: Payload) => ?string>} */
const FORMATS = {
  JSON: ({ payload, truncated }) => (payload && !truncated ? indented(payload) : null),
  Text: ({ payload }) => payload ?? null,
  Hex: (message) => {
    const bytes = bytesOf(message).subarray(0, MAX_HEX);
    return Array.from({ length: Math.ceil(bytes.length / 16) }, (_, row) => {
      const piece = [...bytes.subarray(row * 16, row * 16 + 16)];
      const digits = piece.map((byte) => byte.toString(16).padStart(2, "0")).join(" ").padEnd(47);
      return `${(row * 16).toString(16).padStart(6, "0")}  ${digits}  ${String.fromCharCode(...piece).replace(/[^ -~]/g, ".")}`;
    }).join("\n");
  },
};

/** @param {Payload} message */
function lengthOf(message) {
  return (message.payload_bytes ??= bytesOf(message).length);
}

/** @param {Payload} message */
function bytesOf({ payload, payload_base64 }) {
  return payload_base64 ? Uint8Array.from(atob(payload_base64), (byte) => byte.charCodeAt(0)) : new TextEncoder().encode(payload ?? "");
}

const MAX_PROPERTIES = 100;
/** In characters. */
const MAX_PREVIEW = 256;
/** In bytes. A browser takes seconds to lay out more. */
const MAX_HEX = 1024 * 1024;
