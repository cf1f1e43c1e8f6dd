// The JSON API of `replay ui`.

import { sleep } from "./dom.js";
import { parseJson } from "./json.js";
import { query } from "./links.js";

const withToken = (init = {}) => ({
  ...init,
  headers: { ...init.headers, Authorization: `Bearer ${localStorage.getItem("token")}` },
});

/** A read is tried again: Chromium drops even loopback requests when Docker adds an interface. */
async function fetchText(url, init, tries = init.method ? 1 : 3) {
  try {
    const response = await fetch(url, withToken(init));
    return [response.ok, await response.text()];
  } catch {
    if (tries > 1) return sleep(100).then(() => fetchText(url, init, tries - 1));
    throw new Error("The player has stopped. Run `replay ui` again, and open the URL that it prints.");
  }
}

export async function ask(path, fields = {}, init = {}) {
  const [isOk, text] = await fetchText(`api/${path}${query(fields)}`, init);
  if (!isOk) throw new Error(parseJson(text).error);
  return parseJson(text);
}

/** Saves an answer as a file. A plain link could not send the token. */
export async function download(path, name) {
  const [isOk, text] = await fetchText(`api/${path}`, {});
  if (!isOk) throw new Error(parseJson(text).error);
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const episodePath = (id) => `episodes/${encodeURIComponent(id)}`;
export const comparison = (first, second) => ask(`${episodePath(first)}/compare/${encodeURIComponent(second)}`);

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
    outline: async () => (await get("outline")).rows,
    flags: async () => (await get("flags")).flags,
    overview: () => get("overview"),
    terminal: async () => (await get("terminal")).terminal,
    step: (step) => get(`steps/${step}`),
    context: async (step) => (await get("context", { step })).context,
    search: (q) => get("search", { q }),
  };
}
