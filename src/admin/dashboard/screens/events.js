// What has happened to all clients.

import { option } from "../address.js";
import { words } from "../format.js";
import { latestLines, optionControl, searchBox, searchText, timeRange } from "../lists.js";
import { card, clientLink, heading, name, prose, table, time, toolbar } from "../parts.js";

/** @import { EventLine } from "../answers.js" */

export function events() {
  const { controls, query } = timeRange("1h");
  const kinds = { "": "All", ...Object.fromEntries(KINDS.map((kind) => [kind, words(kind)])) };
  return [heading("Events"), card(null,
    toolbar(searchBox("Client, user, address or text"), optionControl("kind", { label: "Kind", type: "one", choices: kinds }), controls),
    latestLines("events", { ...query, kind: option("kind"), search: searchText() }, (/** @type {EventLine[]} */ lines) =>
      table(lines.toSorted((a, b) => b.at.localeCompare(a.at)), ({ at, client_id, kind, node }) => [at, client_id, kind, node], {
        Time: ({ at }) => time(at),
        ...(lines.some(({ node }) => node) && { Node: (/** @type {EventLine} */ { node }) => name(node ?? "–") }),
        Client: ({ client_id }) => clientLink(client_id),
        Event: ({ text }) => prose(text),
      }, "No event is found in that time.")))];
}

const KINDS = [
  "connected", "connection_refused", "disconnected", "disconnected_together", "displaced", "publish_refused", "subscription_refused",
  "discarded", "will_published", "session_ended", "kicked", "bridge_trouble", "rule_failed", "schema_failed",
];
