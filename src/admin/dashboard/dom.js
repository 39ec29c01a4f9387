// Describing a page, and changing the document to match. A string only ever becomes a text node, so nothing that a client
// chose is markup.
//
// An element that stays is changed in place, so it keeps its focus, its scroll position and the selection in it.

/**
 * Attributes, apart from these: `key` tells the items of a list apart, `on…` are handlers, `value` and `checked` are a
 * control's state, `--…` are CSS variables, and `created` is called once the element is in the document.
 * @typedef {{[handler: `on${string}`]: (event: any) => unknown} & Record<string, unknown>} Properties
 * @typedef {{tag: string, properties: Properties, children: Content[]}} Description
 * @typedef {Description | string | number | null | undefined | false} Part
 * @typedef {Part | {[index: number]: Content, flat: unknown}} Content Lists may be nested.
 */

/** @type {WeakMap<Node, {key: string, properties: Properties}>} */
const drawn = new WeakMap();

/** @param {string} tag @param {Properties} properties @param {Content[]} children @returns {Description} */
export function element(tag, properties = {}, ...children) {
  return { tag, properties, children };
}

/** Makes the children of `parent` what `content` describes. @param {Element} parent @param {Content} content */
export function update(parent, content) {
  /** @type {Map<string, Description | string>} */
  const wanted = new Map();
  collect(content, "", wanted);
  /** @type {Map<string, ChildNode>} */
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = drawn.get(node)?.key ?? "";
    if (wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  /** @type {?ChildNode} */
  let place = parent.firstChild;
  for (const [key, part] of wanted) {
    const node = kept.get(key) ?? create(part, parent);
    // Moving a node would take its focus or selection, so those before it move instead.
    if (node === place || (kept.has(key) && isInUse(node))) place = node.nextSibling;
    else parent.insertBefore(node, place);
    if (typeof part !== "string") updateElement(/** @type {HTMLElement} */ (node), part);
    else if (node.nodeValue !== part) node.nodeValue = part;
    drawn.set(node, { key, properties: typeof part === "string" ? {} : part.properties });
  }
}

/**
 * A part without a key is known by its place, and one that is left out still has a place.
 * @param {Content} content @param {string} place @param {Map<string, Description | string>} parts
 */
function collect(content, place, parts) {
  if (Array.isArray(content)) {
    content.forEach((child, index) => collect(child, child?.properties?.key === undefined ? `${place}.${index}` : place, parts));
  } else if (typeof content === "string" || typeof content === "number") {
    parts.set(`${place} text`, `${content}`);
  } else if (content) {
    const part = /** @type {Description} */ (content);
    const key = `${place} ${part.tag} ${part.properties.key}`;
    let repeats = 0;
    while (parts.has(`${repeats} ${key}`)) repeats += 1;
    parts.set(`${repeats} ${key}`, part);
  }
}

/** @param {Description | string} part @param {Element} parent */
function create(part, parent) {
  if (typeof part === "string") return document.createTextNode(part);
  return document.createElementNS(part.tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI, part.tag);
}

/** @param {Node} node */
function isInUse(node) {
  return node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);
}

/** @param {HTMLElement} node @param {Description} description */
function updateElement(node, { properties, children }) {
  const before = drawn.get(node)?.properties;
  // A list has its options before one is chosen.
  update(node, children);
  for (const name of Object.keys({ ...before, ...properties })) {
    const value = properties[name];
    if (name === "value" || name === "checked" || name.startsWith("on")) {
      if (Reflect.get(node, name) !== value) Reflect.set(node, name, value);
    } else if (name === "key" || name === "created" || value === before?.[name]) {
      continue;
    } else if (name.startsWith("--")) {
      node.style.setProperty(name, `${value}`);
    } else if (value === false || value === null || value === undefined) {
      node.removeAttribute(name);
    } else {
      node.setAttribute(name, value === true ? "" : `${value}`);
    }
  }
  if (!before && typeof properties.created === "function") properties.created(node);
}
