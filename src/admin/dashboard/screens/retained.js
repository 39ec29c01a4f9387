// The retained messages.

import { actionButton, confirm, done } from "../actions.js";
import { call } from "../api.js";
import { may } from "../caller.js";
import { counted, span } from "../format.js";
import { pagedList, searchBox, searchText } from "../lists.js";
import { card, clientLink, heading, name, several, table, toolbar, topicLink } from "../parts.js";
import { preview } from "../payload.js";

/** @import { Message } from "../answers.js" */

export function retained() {
  const search = searchText();
  const mayDelete = may("admin") && !search.startsWith("$SYS");
  return [heading("Retained messages"), card(null,
    toolbar(searchBox("Part of a topic")),
    pagedList("retained", {}, (/** @type {Message[]} */ messages) => [
      mayDelete && search && messages.length > 0 && actionButton("Delete all that match", search, () => deleteMatching(search), "danger"),
      table(messages, ({ topic }) => topic, {
        Topic: ({ topic }) => topicLink(topic),
        Payload: preview,
        Publisher: ({ publisher }) => clientLink(publisher),
        Age: ({ age_seconds }) => span(age_seconds),
        Actions: mayDelete && (({ topic }) => actionButton("Delete", topic, () => deleteRetained(topic), "danger")),
      }, "No retained message matches."),
    ]))];
}

/** @param {string} topic */
export async function deleteRetained(topic) {
  if (!(await confirm("Delete", "Delete the retained message on ", name(topic), "? Subscribers are not told."))) return null;
  const { deleted } = await call("DELETE", "retained", { filter: topic });
  return deleted ? done("Deleted the retained message on ", name(topic), ".") : UNCHANGED;
}

/** @param {string} search */
async function deleteMatching(search) {
  /** @type {{deleted: number, topics: string[]}} */
  const found = await call("DELETE", "retained", { search, dry_run: true });
  if (found.deleted === 0) return UNCHANGED;
  const examples = [several(found.topics.slice(0, 5).map(name)), found.deleted > 5 && "…"];
  if (!(await confirm("Delete", `Delete ${counted(found.deleted, "retained message")} matching `, name(search), "? Subscribers are not told. ", examples))) return null;
  const { deleted } = await call("DELETE", "retained", { search });
  return done(`Deleted ${counted(deleted, "retained message")}.`);
}

/** @type {import("../actions.js").Outcome} */
const UNCHANGED = { tone: "warning", content: "Nothing was deleted: it had gone already." };
