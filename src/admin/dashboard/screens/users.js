// The users of the directory, and adding a device.

import { actionButton, confirm, done } from "../actions.js";
import { addressOf, leaveFor, option } from "../address.js";
import { call, routeOf } from "../api.js";
import { may } from "../caller.js";
import { connectionLines } from "../connecting.js";
import { counted } from "../format.js";
import { choicesOf, form, linesOf } from "../forms.js";
import { pagedList, searchBox } from "../lists.js";
import { ask } from "../live.js";
import { badge, card, facts, heading, hint, link, name, several, table, time, toolbar, whenAnswered } from "../parts.js";

/** @import { DeletedUser, Listener, User, UserRole } from "../answers.js" */
/** @import { Field } from "../forms.js" */

export function users() {
  const role = option("role");
  return [
    heading("Users"),
    may("admin") && card("Add a device", form({ id: "add user", button: "Add" }, {
      user: { label: "Name", required: true, placeholder: "meter-042" },
      password: { label: "Password", type: "password", placeholder: "Made up if left empty" },
      roles: roleField([]),
    }, add)),
    card(null,
      toolbar(searchBox("Part of a name"), role && hint("Only those with the role ", name(role), ". ", link("#users", "Show all"))),
      pagedList("users", { role }, (/** @type {User[]} */ all) => table(all, (user) => user.name, {
        User: (user) => link(addressOf("users", user.name), name(user.name)),
        State: state,
        Roles: roleLinks,
        Expires: ({ expires }) => time(expires, "never"),
      }, "No user is found. Those of a password file are not listed."))),
  ];
}

/** @param {string} id */
export function user(id) {
  /** @type {import("../live.js").Answer<User>} */
  const answer = ask(routeOf("users", id));
  const listeners = ask("listeners", { user: id }, { seconds: 5 });
  return [
    heading(name(id), answer.value && may("admin") && [
      answer.value.disabled ? actionButton("Enable", id, () => change(id, { disabled: false }, "Enabled ")) : actionButton("Disable", id, () => disable(id)),
      actionButton("Delete", id, () => remove(id), "danger"),
    ]),
    whenAnswered(answer, (user) => [
      facts(state(user), user.roles.length ? ["roles ", roleLinks(user)] : "no role", user.expires && ["expires ", time(user.expires)], !user.has_password && "no password",
        user.client_id && ["client ids ", name(user.client_id)], link(addressOf("clients", "", { search: id }), "Its clients")),
      may("admin") && roleField(user.roles) && card("Rights", form({ id: `roles of ${id}`, button: "Save", edits: true }, { roles: roleField(user.roles) },
        ({ roles }) => change(id, { roles: linesOf(roles) }, "Saved the roles of "))),
      card("Connecting", whenAnswered(listeners, (all) => connectionLines(all, { user: id }))),
      may("admin") && card("New password", form({ id: `password of ${id}`, button: "Set password" }, {
        password: { label: "Password", type: "password", placeholder: "Made up if left empty" },
      }, ({ password }) => setPassword(id, password))),
    ]),
  ];
}

/** @param {User} user */
function state({ disabled, expired }) {
  return disabled || expired ? badge(disabled ? "disabled" : "expired", "bad") : badge("active", "good");
}

/** @param {User} user */
function roleLinks({ roles }) {
  return several(roles.map((role) => link(addressOf("roles", role), name(role))));
}

/** @param {string[]} own @returns {Field | false} */
function roleField(own) {
  /** @type {UserRole[]} */
  const all = ask("roles", { limit: 1000 }, { seconds: 5 }).value?.items ?? [];
  const names = [...all.map((role) => role.name), ...own];
  return names.length > 0 && { label: "Roles", type: "several", choices: choicesOf(names), initial: own.join("\n") };
}

/** @param {{user: string, password: string, roles: string}} values */
async function add({ user, password, roles }) {
  /** @type {Listener[]} */
  const listeners = await call("GET", "listeners", { user: user.trim() });
  const question = ["The password file has ", name(user.trim()), " too. Its password there will no longer work. Add the user all the same?"];
  if (listeners.some(({ directory, in_password_file }) => directory && in_password_file) && !(await confirm("Add", question))) return null;
  /** @type {User} */
  const added = await call("PUT", routeOf("users", user.trim()), { new: true }, { body: { roles: linesOf(roles), ...passwordFields(password) } });
  return done("Added ", name(added.name), ".", await login(added, password));
}

/** @param {string} id @param {string} password */
async function setPassword(id, password) {
  if (!(await confirm("Set password", "Give ", name(id), " a new password? Its clients are disconnected, and need the new one."))) return null;
  return done(name(id), " has a new password.", await login(await call("PATCH", routeOf("users", id), {}, { body: passwordFields(password) }), password));
}

/** @param {string} password */
function passwordFields(password) {
  return password ? { password } : { generate: true };
}

/** The password must be shown even if the listeners cannot be had. @param {User} user @param {string} typed */
async function login({ name: user, password }, typed) {
  /** @type {Listener[]} */
  const listeners = await call("GET", "listeners", { user }).catch(() => []);
  return [password && [" Its password is shown only now: ", name(password)], connectionLines(listeners, { user, password: password ?? typed })];
}

/** @param {string} id */
async function disable(id) {
  const question = ["Disable ", name(id), "? Its clients are disconnected and cannot log in. Their sessions stay."];
  return (await confirm("Disable", question)) ? change(id, { disabled: true }, "Disabled ") : null;
}

/** @param {string} id @param {object} body @param {string} outcome */
async function change(id, body, outcome) {
  await call("PATCH", routeOf("users", id), {}, { body });
  return done(outcome, name(id), ".");
}

/** @param {string} id */
async function remove(id) {
  if (!(await confirm("Delete", "Delete the user ", name(id), "? Its clients are disconnected, and its certificates are revoked."))) return null;
  /** @type {DeletedUser} */
  const { sessions_kept, certificates_revoked, in_password_file } = await call("DELETE", routeOf("users", id));
  await leaveFor("users");
  return done("Deleted ", name(id), ".", certificates_revoked > 0 && ` Revoked ${counted(certificates_revoked, "certificate")}.`,
    sessions_kept > 0 && [" Messages are still queued for ", link(addressOf("clients", "", { search: id }), counted(sessions_kept, "session")), "."],
    in_password_file && " The password file has the name too, and goes on admitting it.");
}
