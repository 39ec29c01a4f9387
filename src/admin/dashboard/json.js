// Reading payloads as JSON. Numbers keep the digits that they were sent with, which JavaScript's own would not.

/** Null if it is not JSON. @param {string} text */
export function indented(text) {
  const tokens = tokensOf(text);
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  return tokens && tokens.map((token) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    return /^[{[,]$/.test(token) ? token + newLine() : /^[}\]]$/.test(token) ? newLine() + token : token === ":" ? ": " : token;
  }).join("");
}

/**
 * Each value as it is written, by a path such as `battery.cells[2]`. The path of a bare value is empty. Null if it is not JSON.
 * @param {string} text
 */
export function fieldsOf(text) {
  const tokens = tokensOf(text);
  if (tokens === null) return null;
  /** @type {Map<string, string>} */
  const fields = new Map();
  /** The objects and lists that are open, with the next index of a list. @type {{path: string, index: ?number}[]} */
  const open = [];
  let path = "";
  for (const [place, token] of tokens.entries()) {
    if (token === "{" || token === "[") open.push({ path, index: token === "[" ? 0 : null });
    const parent = open[open.length - 1];
    if (token === "}" || token === "]") {
      open.pop();
    } else if (token === "{" || token === "[" || token === ",") {
      if (parent.index !== null) path = `${parent.path}[${parent.index++}]`;
    } else if (tokens[place + 1] === ":") {
      const key = /[.[]|^""$/.test(token) ? token : JSON.parse(token);
      path = parent.path ? `${parent.path}.${key}` : key;
    } else if (token !== ":" && path.length <= MAX_PATH && fields.size < MAX_FIELDS) {
      fields.set(path, token);
    }
  }
  return fields;
}

/** An empty object or list is one token. @param {string} text @returns {?string[]} */
function tokensOf(text) {
  if (text.length > MAX_LENGTH) return null;
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  return text.match(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g);
}

/** So that deep nesting cannot make a small payload enormous. */
const MAX_INDENT = 20;
/** In characters. Longer JSON counts as plain text, so that it cannot hold up the page. */
const MAX_LENGTH = 2 * 1024 * 1024;
/** Fields past either are left out. */
const MAX_PATH = 512;
const MAX_FIELDS = 10_000;
