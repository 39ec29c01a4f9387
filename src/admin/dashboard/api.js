// Requests to the broker.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query Empty values are left out. */

/** The broker has answered, and says no. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** All tabs share it, until somebody logs out. */
export function savedToken() {
  return localStorage.getItem("token");
}

/** @param {?string} token */
export function saveToken(token) {
  if (token === null) localStorage.removeItem("token");
  else localStorage.setItem("token", token);
}

/** A route about one thing. A browser would drop `.` and `..` from a path. @param {string} list @param {string} name */
export function routeOf(list, name) {
  return `${list}/${name === "." || name === ".." ? "%FF" : ""}${encodeURIComponent(name)}`;
}

/**
 * An answer in lines comes as `{lines, total}`. Any error but a `Refusal` means that no whole answer has come.
 * @param {"GET" | "POST" | "PUT" | "PATCH" | "DELETE"} method
 * @param {string} route
 * @param {Query} query
 * @param {{body?: object, signal?: AbortSignal, token?: ?string}} request
 * @returns {Promise<any>}
 */
export async function call(method, route, query = {}, { body, signal, token = savedToken() } = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, `${value}`]));
  const response = await fetch(`api/v1/${route}?${search}`, {
    method,
    headers: { authorization: `Bearer ${token?.replace(/[^!-~]/g, "")}`, "content-type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.any([AbortSignal.timeout(method === "GET" ? QUESTION_TIMEOUT : CHANGE_TIMEOUT), ...(signal ? [signal] : [])]),
  });
  const [text, type] = [await response.text(), response.headers.get("content-type")];
  if (response.ok && type === "application/x-ndjson") {
    const lines = text.split("\n").filter(Boolean).map((line) => JSON.parse(line));
    return { lines, total: Number(response.headers.get("x-total-count") ?? lines.length) };
  } else if (response.ok) {
    return text ? JSON.parse(text) : null;
  } else if (response.status === 414 || response.status === 431) {
    throw new Refusal(response.status, "the name or the search is too long for a request");
  }
  // What is not the broker's own refusal is that of a proxy which cannot reach it.
  throw type === "application/json" ? new Refusal(response.status, JSON.parse(text).error) : new Error(response.statusText);
}

const QUESTION_TIMEOUT = 60_000;
const CHANGE_TIMEOUT = 600_000;
