// The roles, which say what users may publish and subscribe to.

import { actionButton, confirm, done } from "../actions.js";
import { addressOf, leaveFor } from "../address.js";
import { Refusal, call, routeOf } from "../api.js";
import { may } from "../caller.js";
import { count, counted } from "../format.js";
import { form, linesOf } from "../forms.js";
import { pagedList, searchBox } from "../lists.js";
import { ask } from "../live.js";
import { card, heading, hint, link, name, several, table, toolbar, whenAnswered } from "../parts.js";

/** @import { FilterList, UserRole } from "../answers.js" */
/** @import { Field } from "../forms.js" */

export function roles() {
  return [
    heading("Roles"),
    card(null, toolbar(searchBox("Part of a name")), pagedList("roles", {}, list)),
    may("admin") && card("Add a role", editor(null)),
  ];
}

/** @param {string} id */
export function role(id) {
  /** @type {import("../live.js").Answer<UserRole>} */
  const answer = ask(routeOf("roles", id));
  const role = answer.value;
  return [
    heading(name(id), role && may("admin") && actionButton("Delete", id, () => remove(role), "danger")),
    whenAnswered(answer, (role) => [card(null, list([role])), may("admin") && card("Change it", editor(role))]),
  ];
}

/** @param {UserRole[]} all */
function list(all) {
  const cell = (/** @type {FilterList} */ key) => all.some((role) => role[key].length) && ((/** @type {UserRole} */ role) => several(role[key].map(name)));
  return table(all, (role) => role.name, {
    Role: (role) => link(addressOf("roles", role.name), name(role.name)),
    ...Object.fromEntries(LISTS.map(([key, title]) => [title, cell(key)])),
    Priority: ({ priority }) => priority,
    Users: (role) => link(addressOf("users", "", { role: role.name }), count(role.users)),
  }, "No role is found.");
}

/** @param {?UserRole} role */
function editor(role) {
  /** @type {Record<string, Field | false>} */
  const fields = {
    name: role === null && { label: "Name", required: true },
    ...Object.fromEntries(LISTS.map(([key, label]) => [key, { label, type: "lines", initial: role?.[key].join("\n") }])),
    priority: { label: "Priority", type: "number", initial: `${role?.priority ?? 0}` },
  };
  return [
    hint("One filter to a line. %u stands for the user's name, and %c for the client id. The highest priority decides, and there a deny wins."),
    form({ id: `role ${role?.name ?? ""}`, button: role ? "Save" : "Add", edits: role !== null }, fields, (values) => save(role, values)),
  ];
}

/** @param {?UserRole} earlier @param {Record<string, string>} values */
async function save(earlier, values) {
  const id = earlier?.name ?? values.name.trim();
  const exists = () => call("GET", routeOf("roles", id)).then(() => true, (error) => (error.status === 404 ? false : Promise.reject(error)));
  if (earlier === null && (await exists())) throw new Refusal(409, "there is a role of that name already; open it to change it");
  const body = { priority: Number(values.priority), ...Object.fromEntries(LISTS.map(([key]) => [key, linesOf(values[key])])) };
  /** @type {UserRole} */
  const { users } = await call("PUT", routeOf("roles", id), {}, { body });
  return done("Saved the role ", name(id), users ? `, which now holds for ${counted(users, "user")}.` : ".");
}

/** @param {UserRole} role */
async function remove({ name: id, users }) {
  if (!(await confirm("Delete", "Delete the role ", name(id), `? What it grants and denies ends at once for ${counted(users, "user")}.`))) return null;
  await call("DELETE", routeOf("roles", id));
  await leaveFor("roles");
  return done("Deleted the role ", name(id), ".");
}

/** @type {[FilterList, string][]} */
const LISTS = [["publish", "May publish"], ["subscribe", "May subscribe"], ["deny", "Denied"], ["deny_publish", "May not publish"], ["deny_subscribe", "May not subscribe"]];
