// Chooses the run to compare another with.

import { ask } from "./api.js";
import { debounced, dialog, fill, h } from "./dom.js";
import { compareLink } from "./links.js";
import { empty, failure, loading } from "./states.js";
import { date, relation } from "./words.js";

export function chooseComparison({ id, run }) {
  const list = h(".choices", loading("Loading runs…"));
  const search = h("input", { type: "search", placeholder: "Search runs", "aria-label": "Search runs" });

  function choice(other) {
    const href = other.id === run.parent ? compareLink(other.id, id) : compareLink(id, other.id);
    const about = other.parent ? `${relation(other)} ${other.parent}` : other.task || other.command;
    return h("a.hit", { href }, h("b", other.id, h("span.faint", date(other.created))), h("span", about));
  }

  async function load() {
    const q = search.value;
    const lists = await Promise.all([{ parent: id }, run.parent && { q: run.parent }, {}].filter(Boolean)
      .map((filter) => ask("episodes", { ...filter, ...(q && { q }), patience: 0.3, limit: 30 })));
    const all = new Map(lists.flatMap((found) => found.episodes).map((other) => [other.id, other]));
    const others = [...all.values()].filter((other) => other.id !== id && !other.problem)
      .sort((a, b) => (b.id === run.parent) - (a.id === run.parent));
    if (q !== search.value) return;
    fill(list, others.length ? others.map(choice) : empty("No other run", "Replay this one, and compare it with the result."));
  }

  const show = () => load().catch((error) => fill(list, failure(error)));
  search.addEventListener("input", debounced(show, 200));
  dialog(`Compare ${id} with`, search, list);
  search.focus();
  show();
}
