// The JSON API of `replay ui`.

import { parseJson } from "./json.js";
import { query } from "./links.js";

export async function ask(path, fields = {}, init = {}) {
  let response;
  try {
    response = await fetch(`api/${path}${query(fields)}`, init);
  } catch {
    throw new Error("The player has stopped. Run `replay ui` again, and open the URL that it prints.");
  }
  const document = parseJson(await response.text());
  if (!response.ok) throw new Error(document.error);
  return document;
}

export const episodePath = (id) => `episodes/${encodeURIComponent(id)}`;

/** One run. `embedded.js` offers the same from an exported file. */
export function servedRun(id) {
  let head = "";
  const get = (path, fields) => ask(`${episodePath(id)}/${path}`, { ...fields, head });
  return {
    isServed: true,
    async about() {
      const about = await ask(episodePath(id));
      ({ id, head } = about);
      return about;
    },
    rows: async (offset, limit) => (await get("timeline", { offset, limit })).rows,
    flags: async () => (await get("flags")).flags,
    step: (step) => get(`steps/${step}`),
    context: async (step) => (await get("context", { step })).context,
    search: (q) => get("search", { q }),
  };
}
