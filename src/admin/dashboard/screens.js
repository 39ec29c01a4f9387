// Every screen, in the order of the menu.

import { auditTrail } from "./screens/audit.js";
import { bans } from "./screens/bans.js";
import { certificates } from "./screens/certificates.js";
import { client } from "./screens/client.js";
import { clients } from "./screens/clients.js";
import { deadLetters } from "./screens/dead-letters.js";
import { delayed } from "./screens/delayed.js";
import { events } from "./screens/events.js";
import { overview } from "./screens/overview.js";
import { publish } from "./screens/publish.js";
import { group } from "./screens/queue.js";
import { retained } from "./screens/retained.js";
import { role, roles } from "./screens/roles.js";
import { rules } from "./screens/rules.js";
import { sinks } from "./screens/sinks.js";
import { stream, streams } from "./screens/streams.js";
import { tokens } from "./screens/tokens.js";
import { topic } from "./screens/topic.js";
import { topics } from "./screens/topics.js";
import { user, users } from "./screens/users.js";

/** @import { Content } from "./dom.js" */

/**
 * The menu has those that are in a group, if the operator has the role and the feature is on.
 * @typedef {object} Screen
 * @property {string} title
 * @property {string} [group]
 * @property {() => Content} list
 * @property {(subject: string) => Content} [one] It shows each role what that may see.
 * @property {import("./answers.js").Role} [role]
 * @property {{name: string, needs: string}} [feature]
 */

const directory = { name: "directory", needs: "directory = true in [auth]" };
const history = { name: "history", needs: "a store, and [history] not turned off" };

/** @type {Record<string, Screen>} */
const all = {
  overview: { title: "Overview", group: "traffic", list: overview },
  clients: { title: "Clients", group: "traffic", list: clients, one: client },
  groups: { title: "Shared Subscription", list: clients, one: group },
  topics: { title: "Topics", group: "traffic", list: topics, one: topic, role: "operator" },
  retained: { title: "Retained", group: "traffic", list: retained, role: "operator" },
  publish: { title: "Publish", group: "traffic", list: publish, role: "operator" },
  streams: { title: "Streams", group: "data", list: streams, one: stream, feature: { name: "streams", needs: "a [[stream]] table" } },
  sinks: { title: "Sinks", group: "data", list: sinks, feature: { name: "sinks", needs: "a [[sink]] table" } },
  rules: { title: "Rules", group: "data", list: rules, feature: { name: "rules", needs: "a [[rule]] or a [[schema]] table" } },
  "dead-letters": {
    title: "Dead letters", group: "data", list: deadLetters, role: "operator", feature: { name: "dead_letters", needs: "a [dead_letters] table" },
  },
  delayed: { title: "Delayed", group: "data", list: delayed, role: "operator", feature: { name: "delayed", needs: "a [delayed] table" } },
  users: { title: "Users", group: "access", list: users, one: user, feature: directory },
  roles: { title: "Roles", group: "access", list: roles, one: role, feature: directory },
  bans: { title: "Bans", group: "access", list: bans },
  certificates: { title: "Certificates", group: "access", list: certificates, feature: { name: "certificates", needs: "a listener with TLS" } },
  tokens: { title: "Tokens", group: "access", list: tokens, role: "admin" },
  events: { title: "Events", group: "history", list: events, feature: history },
  audit: { title: "Audit", group: "history", list: auditTrail, role: "admin", feature: history },
};

export const SCREENS = new Map(Object.entries(all));
