// What the operator may use.

import { ask } from "./live.js";

/** @import { Caller, Role } from "./answers.js" */

/** @type {Role[]} */
export const ROLES = ["viewer", "operator", "admin"];

/** Asking for it each second also shows whether the broker answers. @returns {import("./live.js").Answer<Caller>} */
export function askCaller() {
  return ask("caller");
}

/** @param {Role} role */
export function may(role) {
  return ROLES.indexOf(askCaller().value?.role ?? "viewer") >= ROLES.indexOf(role);
}

/** @param {string} feature */
export function has(feature) {
  return askCaller().value?.features.includes(feature) ?? false;
}
