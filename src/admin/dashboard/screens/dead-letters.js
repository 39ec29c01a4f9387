// The messages that were discarded, and queueing them again.

import { actionButton, confirm } from "../actions.js";
import { call } from "../api.js";
import { may } from "../caller.js";
import { count, counted, words } from "../format.js";
import { latestLines, searchBox, searchText, timeRange } from "../lists.js";
import { card, clientLink, heading, hint, name, prose, recipientLink, table, time, toolbar, topicLink } from "../parts.js";
import { previewButton } from "../payload.js";

/** @import { Outcome } from "../actions.js" */
/** @import { MessageLine } from "../answers.js" */
/** @import { Query } from "../api.js" */

export function deadLetters() {
  const range = timeRange("earliest");
  const query = { ...range.query, search: searchText() };
  return [heading("Dead letters"), card(null,
    toolbar(searchBox("Topic, client or reason"), range.controls),
    latestLines("dead-letters", query, (/** @type {MessageLine[]} */ lines, total) => {
      const letters = lines.filter((line) => line.topic);
      return [
        may("admin") && letters.length > 1 && actionButton("Requeue all", "that are found", () => requeueAll(query, total, letters[0])),
        table(letters, ({ offset }) => offset, {
          Discarded: ({ discarded }) => time(discarded ?? null),
          Reason: ({ reason, detail }) => [words(reason ?? ""), detail && hint(prose(detail))],
          Recipient: ({ recipient, client }) => (recipient ? recipientLink(recipient) : hint("none; from ", clientLink(client))),
          Topic: ({ topic }) => topicLink(topic),
          Payload: previewButton,
          Actions: may("admin") && ((letter) => actionButton("Requeue", `letter ${letter.offset}`, () => requeueOne(letter))),
        }, "No dead letter is found."),
      ];
    }))];
}

/** @param {MessageLine} letter */
async function requeueOne({ offset, reason, recipient, topic }) {
  const question = recipient ? ["Give the message on ", name(topic), " to ", name(recipient), " again?"] : ["Publish the message on ", name(topic), " again?"];
  return (await confirm("Requeue", question)) ? requeue({ since: `@${offset}`, until: `@${offset + 1}`, reason }) : null;
}

/** Letters that come while the operator decides stay. @param {Query} query @param {number} total @param {MessageLine} latest */
async function requeueAll(query, total, latest) {
  const question = `Requeue ${counted(total, "dead letter")}? Each goes to its recipient, and one that has none is published again.`;
  return (await confirm("Requeue", question)) ? requeue({ ...query, until: `@${latest.offset + 1}` }) : null;
}

/** @param {Query} query @returns {Promise<Outcome>} */
async function requeue(query) {
  /** @type {{requeued: number, left: Record<string, number>}} */
  const { requeued, left } = await call("POST", "dead-letters/requeue", query);
  const causes = Object.entries(left).map(([cause, number]) => ` ${count(number)} left: ${cause}.`);
  return { tone: causes.length || requeued === 0 ? "warning" : "good", content: [`Requeued ${counted(requeued, "dead letter")}.`, causes.map(prose)] };
}
