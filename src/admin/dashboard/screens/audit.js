// Who has changed what.

import { localTime } from "../format.js";
import { latestLines, searchBox, searchText, timeRange } from "../lists.js";
import { badge, card, heading, hint, name, prose, several, table, time, toolbar } from "../parts.js";

/** @import { AuditEntry } from "../answers.js" */

export function auditTrail() {
  const { controls, query } = timeRange("7d");
  const detail = (/** @type {[string, unknown]} */ [key, value]) =>
    (typeof value === "string" ? name(`${key}=${/^\d{4}-.*Z$/.test(value) && Date.parse(value) ? localTime(value) : value}`) : name(`${key}=${JSON.stringify(value)}`));
  return [heading("Audit trail"), card(null,
    toolbar(searchBox("Who, action or detail"), controls),
    latestLines("audit", { ...query, search: searchText() }, (/** @type {AuditEntry[]} */ entries) =>
      table(entries, ({ at, who, action }) => [at, who, action], {
        Time: ({ at }) => time(at),
        Who: ({ who, from }) => [prose(who), hint(name(from))],
        Action: ({ action }) => name(action),
        Details: ({ details }) => several(Object.entries(details).filter(([, value]) => value !== null).map(detail)),
        Outcome: ({ outcome, error }) => [badge(outcome, outcome === "done" ? "good" : "bad"), error && hint(prose(error))],
      }, "Nothing is recorded in that time.")))];
}
