// The addresses, users and client ids that are shut out.

import { actionButton, confirm, done } from "../actions.js";
import { call } from "../api.js";
import { may } from "../caller.js";
import { form } from "../forms.js";
import { pagedList, searchBox } from "../lists.js";
import { card, clientLink, heading, name, prose, table, time, toolbar } from "../parts.js";

/** @import { Ban } from "../answers.js" */

export function bans() {
  return [
    heading("Bans"),
    may("operator") && card("Add a ban", form({ id: "ban", button: "Ban" }, {
      kind: { label: "Kind", type: "one", choices: KINDS },
      target: { label: "Whom", required: true, placeholder: "An id, a user, or 203.0.113.0/24" },
      length: { label: "For", placeholder: "Such as 24h; for ever if empty" },
      reason: { label: "Reason" },
    }, add)),
    card(null, toolbar(searchBox("Name, address or reason")), pagedList("bans", {}, (/** @type {Ban[]} */ all) => table(all, targetOf, {
      Banned: (ban) => (ban.client_id === null ? name(targetOf(ban)[1]) : clientLink(ban.client_id)),
      Kind: (ban) => KINDS[targetOf(ban)[0]],
      Reason: ({ reason }) => prose(reason ?? "–"),
      By: ({ by }) => by ?? "automatic",
      Since: ({ since }) => time(since),
      Until: ({ until }) => time(until, "for ever"),
      Actions: may("operator") && ((ban) => actionButton("Lift", targetOf(ban).join(" "), () => lift(...targetOf(ban)))),
    }, "No ban is found."))),
  ];
}

/** @param {Ban} ban @returns {[string, string]} */
function targetOf({ address, user, client_id }) {
  return address !== null ? ["address", address] : user !== null ? ["user", user] : ["client_id", client_id ?? ""];
}

/** @param {Record<"kind" | "target" | "length" | "reason", string>} values */
async function add({ kind, target, length, reason }) {
  const whom = [`the ${KINDS[kind]} `, name(target)];
  if (!(await confirm("Ban", "Ban ", whom, length ? ` for ${length}?` : " for ever?", " Whoever that concerns is disconnected."))) return null;
  /** @type {Ban} */
  const { until } = await call("POST", "bans", {}, { body: { [kind]: target, for: length.trim() || null, reason: reason || null } });
  return done("Banned ", whom, until && [" until ", time(until)], ".");
}

/** @param {string} kind @param {string} target */
async function lift(kind, target) {
  if (!(await confirm("Lift", `Lift the ban of the ${KINDS[kind]} `, name(target), "?"))) return null;
  await call("DELETE", "bans", { [kind]: target });
  return done("Lifted the ban of ", name(target), ".");
}

/** @type {Record<string, string>} */
const KINDS = { client_id: "client id", user: "user", address: "address" };
