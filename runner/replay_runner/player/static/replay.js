// Starts a replay from the page, and follows it to its verdict.

import { episodePath } from "./api.js";
import { dialog, fill, h } from "./dom.js";
import { followJob } from "./job.js";
import { compareLink } from "./links.js";
import { errorNotice } from "./states.js";
import { hasCode, kindOfRun } from "./words.js";

const CODES = [
  ["recorded", "Recorded code", "The files as they were. Does the run reproduce?"],
  ["current", "Current code", "Your working tree. What does your change do?"],
];

export function replayDialog({ id, run }) {
  const target = kindOfRun(run) === "replay" ? run.parent : id;
  const content = h(".parts");
  const element = dialog(`Replay ${target}`, content);

  function offer(error) {
    fill(content,
      error ? errorNotice(error) : h("p.faint", "The agent runs in a sandbox with no network, and the recording answers it."),
      CODES.filter(([code]) => hasCode(run) || code === "current").map(([code, name, about]) =>
        h("button.option", { onclick: () => follow(code).catch(offer) }, h("b", name), h("span.faint", about))));
  }

  async function follow(code) {
    const report = await followJob(`${episodePath(target)}/replay`, { code }, content);
    if (!report) return offer();
    if (element.open) location.hash = compareLink(target, report.replay_id);
  }

  offer();
}
