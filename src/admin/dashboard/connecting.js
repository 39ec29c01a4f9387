// The command lines with which a client connects.

import { element } from "./dom.js";
import { hint, name, notice } from "./parts.js";

/** @import { Listener } from "./answers.js" */

/** @typedef {{user?: string, password?: string, certificate?: string}} Login `certificate` is the name of its files. */

/** A line for each listener that takes this login. @param {Listener[]} listeners @param {Login} login */
export function connectionLines(listeners, login) {
  const usable = listeners.filter((listener) => takes(listener, login) && /^mqtts?:/.test(listener.url) && !listener.proxy_protocol);
  const urls = listeners.filter((listener) => takes(listener, login)).map(({ url }) => [" ", name(url)]);
  if (usable.length === 0) return hint(urls.length ? ["Connect through WebSocket or your proxy to", urls, "."] : "No listener takes this kind of login.");
  return usable.map((listener) => [
    command("mosquitto_pub", ...connectionArguments(listener, login), "-t", listener.topic ?? "hello", "-m", "hello", "-q", "1"),
    listener.topic === null && notice("warning", "It can log in, but no role or ACL lets it publish to any topic yet."),
    listener.ca_file && hint("On another machine, give it a copy of ", name(listener.ca_file), "."),
  ]);
}

/** @param {string[]} words */
export function command(...words) {
  const quoted = words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`));
  return element("pre", { class: "command" }, quoted.map((word, index) => [index > 0 && " ", element("span", {}, word)]));
}

/** @param {Listener} listener @param {Login} login */
function takes({ login, directory }, { user, certificate }) {
  if (certificate) return login === "certificate";
  return user ? directory && (login === "password" || login === "nothing") : login === "nothing";
}

/** @param {Listener} listener @param {Login} login */
function connectionArguments({ url, host, ca_file, client_id }, { user, password, certificate }) {
  const [, scheme, address, port] = /^(\w+):\/\/(?:unix:)?(.*?)(?::(\d+))?$/.exec(url) ?? [];
  const bound = address === "0.0.0.0" || address === "[::]" ? location.hostname : address;
  return [
    ...(url.includes("://unix:") ? ["--unix", address] : ["-h", host ?? bound.replace(/^\[|\]$/g, ""), "-p", port]),
    ...(scheme === "mqtt" ? [] : ca_file ? ["--cafile", ca_file] : ["--capath", "/etc/ssl/certs"]),
    ...(client_id ? ["-i", client_id] : []),
    ...(user ? ["-u", user, "-P", password ?? "PASSWORD"] : []),
    ...(certificate ? ["--cert", `${certificate}.pem`, "--key", `${certificate}.key`] : []),
  ];
}
