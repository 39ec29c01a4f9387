// A line chart over time.

import { element } from "./dom.js";
import { rounded } from "./format.js";

/**
 * A point is a time and a value. The scale of `counts` starts at 0.
 * @param {{name: string, points: [number, number][]}[]} series
 * @param {{from: number, to: number, labels: string[], counts?: boolean}} axis
 */
export function chart(series, { from, to, labels, counts }) {
  const values = series.flatMap(({ points }) => points.map(([, value]) => value));
  const [bottom, top] = counts ? scale(0, Math.max(2, ...values)) : scale(Math.min(...values), Math.max(...values));
  const x = (/** @type {number} */ at) => (((at - from) / (to - from || 1)) * 1000).toFixed(1);
  const y = (/** @type {number} */ value) => (((top - value) / (top - bottom)) * 100).toFixed(1);
  const text = counts ? rounded : (/** @type {number} */ value) => `${Number(value.toPrecision(10))}`;
  const lines = series.map(({ points }, index) => {
    const path = points.map(([at, value]) => `${x(at)},${y(value)}`);
    const area = points.length > 0 && `${x(points[0][0])},100 ${path.join(" ")} ${x(points[points.length - 1][0])},100`;
    // The first point is there twice, so that a single one shows as a dot.
    return [element("polygon", { class: `series-${index}`, points: area }), element("polyline", { class: `series-${index}`, points: [path[0], ...path].join(" ") })];
  });
  const keys = series.map(({ name, points }, index) =>
    element("span", { class: `series-${index}` }, `${name} `, element("b", {}, text(points.at(-1)?.[1] ?? 0))));
  const texts = (/** @type {string} */ style, /** @type {string[]} */ all) => element("div", { class: style }, all.map((one) => element("span", {}, one)));
  return element("figure", {},
    element("figcaption", {}, keys),
    texts("scale", [top, (top + bottom) / 2, bottom].map(text)),
    element("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      element("path", { class: "grid", d: "M0 0H1000M0 50H1000M0 100H1000" }), lines),
    texts("times", labels));
}

/** Round numbers around the values, whose middle is round too. @param {number} least @param {number} most */
function scale(least, most) {
  const step = 10 ** Math.floor(Math.log10(most - least || Math.abs(most) || 1));
  const bottom = Math.floor(least / step) * step;
  return [bottom, bottom + Math.max(1, Math.ceil((most - bottom) / step / 2)) * 2 * step];
}
