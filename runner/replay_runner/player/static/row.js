// A step in one line, for the list of steps and for a comparison.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { badge } from "./states.js";
import { groupOf, kindName, originOf } from "./words.js";

export function kindIcon(row) {
  const group = groupOf(row.kind);
  return h(`span.kind.${row.error ? "error" : group}`, { title: kindName(row.kind) }, icon(group));
}

export function rowContent(row) {
  return [
    h("span.number", row.step),
    kindIcon(row),
    h("span.words", h("span.title", row.title), h("span.detail", row.detail)),
    originOf(row) && badge(originOf(row)[0], "warn"),
  ];
}
