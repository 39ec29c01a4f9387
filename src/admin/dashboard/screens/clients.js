// The list of sessions.

import { option } from "../address.js";
import { count, span } from "../format.js";
import { optionControl, pagedList, searchBox, searchText } from "../lists.js";
import { badge, card, clientLink, heading, hint, name, table, toolbar } from "../parts.js";

/** @import { Session } from "../answers.js" */

export function clients() {
  return [heading("Clients"), card(null,
    toolbar(searchBox("Id, user or address"), optionControl("online", { label: "Online only", type: "checkbox" })),
    pagedList(option("online") ? "clients" : "sessions", { subscriptions: /[+#/]/.test(searchText()) || null }, (/** @type {Session[]} */ sessions) => [
      table(sessions, (session) => session.client_id, {
        Client: (session) => clientLink(session.client_id),
        State: sessionState,
        User: ({ user }) => (user === null ? "–" : name(user)),
        Address: (session) => name(session.address),
        Node: sessions.some(({ node }) => node) && ((session) => session.node),
        Subscriptions: (session) => count(session.subscription_count),
        Waiting: ({ waiting }) => count(waiting.messages),
        Oldest: ({ waiting }) => span(waiting.oldest_seconds),
      }, "No session is found."),
      sessions.length === 0 && searchText() && hint("A client without a session may still have a history: ", clientLink(searchText())),
    ]))];
}

/** @param {Session} session */
export function sessionState({ online, since_seconds }) {
  return badge(`${online ? "online" : "offline"} ${span(since_seconds)}`, online ? "good" : "plain");
}
