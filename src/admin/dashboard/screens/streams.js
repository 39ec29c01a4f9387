// The streams, and the messages and readers of one.

import { actionButton, confirm, done } from "../actions.js";
import { addressOf } from "../address.js";
import { call, routeOf } from "../api.js";
import { may } from "../caller.js";
import { count, counted, size, span } from "../format.js";
import { latestLines, matchesSearch, searchBox, searchText, timeRange } from "../lists.js";
import { ask } from "../live.js";
import { badge, card, clientLink, facts, heading, hint, link, name, several, table, time, toolbar, topicLink, whenAnswered } from "../parts.js";
import { previewButton } from "../payload.js";

/** @import { MessageLine, Stream } from "../answers.js" */

export function streams() {
  return [heading("Streams"), card(null, toolbar(searchBox("Part of a name")), whenAnswered(ask("streams"), (/** @type {Stream[]} */ all) =>
    table(all.filter((stream) => matchesSearch(stream.name, ...stream.filters)), (stream) => stream.name, {
      Stream: (stream) => [link(addressOf("streams", stream.name), name(stream.name)), !stream.configured && [" ", badge("not configured", "warning")]],
      Filters: ({ filters }) => several(filters.map(topicLink)),
      Messages: (stream) => [count(stream.messages), stream.name === "dead-letters" && hint("requeued ones too")],
      Size: usage,
      Keeps: ({ keep_seconds }) => span(keep_seconds),
      Oldest: ({ oldest }) => time(oldest),
      Readers: ({ reader_count }) => count(reader_count),
    }, "No stream is found.")))];
}

/** @param {string} id */
export function stream(id) {
  /** @type {import("../live.js").Answer<Stream[]>} */
  const answer = ask("streams");
  const stream = answer.value?.find((one) => one.name === id);
  return [
    heading(name(id), stream && may("admin") && actionButton("Delete all messages", id, () => deleteMessages(stream), "danger")),
    whenAnswered(answer, () => (!stream ? hint("There is no such stream.") : [
      facts(counted(stream.messages, "message"), usage(stream), stream.oldest && ["from ", time(stream.oldest)], stream.newest && ["to ", time(stream.newest)]),
      card("Readers", table(stream.readers, ({ client_id, filter }) => [client_id, filter], {
        Reader: ({ client_id }) => clientLink(client_id),
        Filter: ({ filter }) => topicLink(filter),
        State: ({ online }) => (online ? badge("online", "good") : badge("offline", "plain")),
        Behind: ({ behind }) => (behind === null ? "–" : counted(behind, "message")),
      }, "Nobody is reading it."), stream.readers.length < stream.reader_count && hint(`Only ${stream.readers.length} of its ${count(stream.reader_count)} readers are shown.`)),
      may("operator") && messages(id),
    ])),
  ];
}

/** @param {string} id */
function messages(id) {
  const { controls, query } = timeRange("15m");
  return card("Messages", toolbar(searchBox("Topic or publisher"), controls),
    latestLines(`${routeOf("streams", id)}/messages`, { ...query, search: searchText() }, (/** @type {MessageLine[]} */ lines) =>
      table(lines.filter((line) => line.topic), ({ offset }) => offset, {
        Received: ({ received }) => time(received),
        Topic: ({ topic }) => topicLink(topic),
        Payload: previewButton,
        Publisher: ({ client }) => clientLink(client),
        Offset: ({ offset }) => offset,
      }, "No message is found in that time."), 25));
}

/** @param {Stream} stream */
function usage({ size_bytes, max_size_bytes }) {
  return size(size_bytes) + (max_size_bytes === null ? "" : ` of ${size(max_size_bytes)}`);
}

/** @param {Stream} stream */
async function deleteMessages({ name: id, messages }) {
  const question = [`Delete all ${counted(messages, "message")} of the stream `, name(id), "? Readers and sinks miss those that they have not got to."];
  if (!(await confirm("Delete", question))) return null;
  await call("DELETE", routeOf("streams", id));
  return done("Deleted the messages of ", name(id), ".");
}
