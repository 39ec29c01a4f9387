// The messages that wait until they are due.

import { actionButton, confirm, done } from "../actions.js";
import { call } from "../api.js";
import { pagedList, searchBox } from "../lists.js";
import { card, clientLink, heading, name, table, time, toolbar, topicLink } from "../parts.js";
import { previewButton } from "../payload.js";

/** @import { Delayed } from "../answers.js" */

export function delayed() {
  return [heading("Delayed messages"), card(null, toolbar(searchBox("Topic or publisher")), pagedList("delayed", {}, (/** @type {Delayed[]} */ messages) =>
    table(messages, ({ id }) => id, {
      Due: ({ due }) => time(due),
      Topic: ({ topic }) => topicLink(topic),
      Payload: previewButton,
      Publisher: ({ client }) => clientLink(client),
      Actions: (message) => actionButton("Discard", `message ${message.id}`, () => discard(message), "danger"),
    }, "No message is found.")))];
}

/** @param {Delayed} message */
async function discard({ id, topic, due }) {
  if (!(await confirm("Discard", "Discard the message on ", name(topic), " that is due at ", time(due), "?"))) return null;
  await call("DELETE", `delayed/${id}`);
  return done("The message on ", name(topic), " will not be published.");
}
