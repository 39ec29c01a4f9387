// Numbers and times in words. Every time is shown in the browser's zone.

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en");
}

/** Such as `1 message` and `2 messages`. @param {number} value @param {string} thing */
export function counted(value, thing) {
  return `${count(value)} ${thing}${value === 1 ? "" : "s"}`;
}

/** For where there is little room. @param {number} value */
export function rounded(value) {
  const notation = value < 100_000 ? "standard" : "compact";
  return value.toLocaleString("en", { notation, maximumFractionDigits: value < 10 || value >= 100_000 ? 1 : 0 });
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${rounded(bytes / 1024 ** power)}\u00a0${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {?number} seconds */
export function span(seconds) {
  if (seconds === null) return "–";
  /** @type {[number, string][]} */
  const units = [[86_400, "d"], [3600, "h"], [60, "min"]];
  const [length, name] = units.find(([length]) => seconds >= length) ?? [1, "s"];
  return `${Math.floor(seconds / length)}\u00a0${name}`;
}

/** Such as `2026-03-01 08:00:00`. @param {string | number} at */
export function localTime(at) {
  const date = new Date(at);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, -5).replace("T", " ");
}

/** A sentence of the broker's, which gives times in UTC. @param {string} text */
export function withLocalTimes(text) {
  return text.replace(/(?<= )\d{4}-\d\d-\d\dT[\d:.]+Z(?=[ .,:;)]|$)/g, (at) => (Date.parse(at) ? localTime(at) : at));
}

/** A refusal of the broker's. @param {string} text */
export function sentence(text) {
  return withLocalTimes(text.charAt(0).toUpperCase() + text.slice(1)).replace(/(?<!\.)$/, ".");
}

/** Such as `over quota` for `over_quota`. @param {string} identifier */
export function words(identifier) {
  return identifier.replaceAll("_", " ");
}
