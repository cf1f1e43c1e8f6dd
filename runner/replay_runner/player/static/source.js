// The line of the agent's code that made a step, among its neighbours.

import { h } from "./dom.js";
import { section } from "./states.js";

/** An exported file names the line, and holds no code. */
export function sourceView({ where, source }) {
  if (!source) return where && h("p.faint", "Made by ", h("span.mono", where));
  const rows = source.lines.map((text, index) => {
    const number = source.first_line + index;
    return h("", { "aria-current": number === source.line && "true" }, h("span.gutter", number), h("span", text));
  });
  return section(["Made by", h("span.source.mono", where)], h(".card.listing.mono", rows));
}
