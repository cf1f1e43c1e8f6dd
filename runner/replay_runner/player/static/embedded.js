// The run inside an exported file, behind the interface of `servedRun`.

import { parseJson } from "./json.js";

const AROUND = 60;
const MOST_MATCHES = 500;

export function embeddedRun(element) {
  const data = JSON.parse(element.textContent);
  const rebuilt = (runs) =>
    parseJson(runs.map(([start, end]) => data.pieces.slice(start, end).join("")).join(""));
  return {
    isServed: false,
    about: async () => data.about,
    rows: async (offset, limit) => data.rows.slice(offset, offset + limit),
    flags: async () => data.flags,
    overview: async () => data.overview,
    terminal: async () => data.terminal,
    step: async (step) => rebuilt(data.steps[step]),
    context: async (step) => rebuilt(data.contexts[step]),
    async search(text) {
      const pattern = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
      const matches = data.words.flatMap((words, index) => {
        const found = pattern.exec(words);
        if (!found) return [];
        const end = found.index + found[0].length;
        const before = words.slice(Math.max(0, found.index - AROUND), found.index);
        return { step: data.rows[index].step, before, match: found[0], after: words.slice(end, end + AROUND) };
      });
      return { matches: matches.slice(0, MOST_MATCHES), total: matches.length };
    },
  };
}
