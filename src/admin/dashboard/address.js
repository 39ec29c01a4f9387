// The address, `#screen/subject?options`, which holds all that says what a screen shows.

/** @typedef {Record<string, string | string[] | undefined>} Options An empty value is left out. */

export function currentAddress() {
  const [, screen, subject, options] = /^#?([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/s.exec(location.hash) ?? [];
  return { screen: screen || "overview", subject: decode(subject ?? ""), options: new URLSearchParams(options) };
}

/** Empty if it is not set. @param {string} name */
export function option(name) {
  return currentAddress().options.get(name) ?? "";
}

/** For an option that may be repeated. @param {string} name */
export function optionList(name) {
  return currentAddress().options.getAll(name);
}

/** @param {string} screen @param {string} subject @param {Options} options */
export function addressOf(screen, subject = "", options = {}) {
  return join(screen, subject, apply(options, new URLSearchParams()));
}

/** The present address with other options. @param {Options} changes */
export function addressWith(changes) {
  const { screen, subject, options } = currentAddress();
  return join(screen, subject, apply(changes, options));
}

/** Changes the address without a step for Back to undo. @param {Options} changes */
export function setOptions(changes) {
  history.replaceState(history.state, "", addressWith(changes));
  dispatchEvent(new Event("optionschange"));
}

/** Opens a screen in place of this one, whose subject has gone. @param {string} screen */
export async function leaveFor(screen) {
  if (location.hash === addressOf(screen)) return;
  location.replace(addressOf(screen));
  await new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
}

/** @param {Options} changes @param {URLSearchParams} options */
function apply(changes, options) {
  for (const [name, values] of Object.entries(changes)) {
    options.delete(name);
    (Array.isArray(values) ? values : values ? [values] : []).forEach((value) => options.append(name, value));
  }
  return options;
}

/** @param {string} screen @param {string} subject @param {URLSearchParams} options */
function join(screen, subject, options) {
  const path = subject && `/${encodeURIComponent(subject.toWellFormed()).replaceAll("%2F", "/")}`;
  return `#${screen}${path}${options.size ? `?${options}` : ""}`;
}

/** Unlike `decodeURIComponent`, it takes a `%` that a person has typed for what it is. @param {string} text */
export function decode(text) {
  return new URLSearchParams(`text=${text.replace(/[+&]/g, encodeURIComponent)}`).get("text") ?? "";
}
