// The named tokens of operators.

import { actionButton, confirm, done } from "../actions.js";
import { call, routeOf } from "../api.js";
import { ROLES, askCaller } from "../caller.js";
import { choicesOf, form } from "../forms.js";
import { matchesSearch, searchBox } from "../lists.js";
import { ask } from "../live.js";
import { badge, card, heading, hint, name, table, time, toolbar, whenAnswered } from "../parts.js";

/** @import { Token } from "../answers.js" */

export function tokens() {
  return [
    heading("Tokens"),
    card("Add a token",
      hint("A viewer sees no payloads and changes nothing. An operator also reads messages, publishes, disconnects and bans. An admin may do everything."),
      form({ id: "token", button: "Add" }, {
        owner: { label: "Name", required: true },
        role: { label: "Role", type: "one", choices: choicesOf(ROLES) },
        expires: { label: "Expires after", placeholder: "Such as 90d; never if empty" },
      }, add)),
    card(null, toolbar(searchBox("Name or role")), whenAnswered(ask("tokens"), (/** @type {Token[]} */ all) =>
      table(all.filter((token) => matchesSearch(token.name, token.role)), (token) => token.name, {
        Token: (token) => [name(token.name), token.expired && [" ", badge("expired", "bad")]],
        Role: ({ role }) => role,
        Created: ({ created }) => time(created),
        Expires: ({ expires }) => time(expires, "never"),
        Actions: (token) => actionButton("Delete", token.name, () => remove(token.name), "danger"),
      }, "No named token is found."))),
  ];
}

/** @param {Record<"owner" | "role" | "expires", string>} values */
async function add({ owner, role, expires }) {
  /** @type {Token} */
  const added = await call("POST", "tokens", {}, { body: { name: owner.trim(), role, expires: expires.trim() || null } });
  return done("The token of ", name(added.name), " is shown only now: ", name(added.token ?? ""));
}

/** @param {string} id */
async function remove(id) {
  const whom = askCaller().value?.who === id ? "You are logged in with it, and will be logged out." : "Whoever uses it is logged out.";
  if (!(await confirm("Delete", "Delete the token ", name(id), `? ${whom}`))) return null;
  await call("DELETE", routeOf("tokens", id));
  return done("Deleted the token ", name(id), ".");
}
