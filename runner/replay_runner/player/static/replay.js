// Starts a replay from the page, and follows it to its verdict.

import { ask, episodePath } from "./api.js";
import { dialog, fill, h, sleep } from "./dom.js";
import { compareLink } from "./links.js";
import { notice, withCode } from "./states.js";
import { figure, sentence } from "./words.js";

const POLL_DELAY = 250;
const CODES = [
  ["recorded", "Recorded code", "The files as they were. Does the run reproduce?"],
  ["current", "Current code", "Your working tree. What does your change do?"],
];

export function replayDialog({ id, run }) {
  const target = run.role === "replay" ? run.parent : id;
  const content = h(".parts");
  const element = dialog(`Replay ${target}`, content);

  function offer(problem) {
    fill(content,
      problem ? notice("bad", withCode(sentence(problem)))
        : h("p.faint", "The agent runs in a sandbox with no network, and the recording answers it."),
      CODES.filter(([code]) => !run.source || code === "current").map(([code, name, about]) =>
        h("button.option", { onclick: () => follow(code).catch((error) => offer(error.message)) }, h("b", name), h("span.faint", about))));
  }

  async function follow(code) {
    const [bar, status, log] = [h("progress", { "aria-label": "Steps replayed" }), h("p", { role: "status" }), h(".text.faint")];
    fill(content, fill(status, "Starting the sandbox…"), bar, log);
    let job = await ask(`${episodePath(target)}/replay`, {}, { method: "POST", body: JSON.stringify({ code }) });
    const cancel = () => ask(`jobs/${job.id}`, {}, { method: "DELETE" });
    content.append(h("", h("button", { onclick: cancel }, "Stop")));
    while (job.state === "running") {
      await sleep(POLL_DELAY);
      job = await ask(`jobs/${job.id}`);
      fill(log, job.log);
      if (!job.steps_done) continue;
      Object.assign(bar, { max: job.steps, value: job.steps_done });
      fill(status, job.steps_done < job.steps ? `Step ${figure(job.steps_done)} of ${figure(job.steps)}` : "Comparing…");
    }
    if (job.state === "cancelled") return offer();
    if (job.report.verdict === "error") return offer(job.report.error);
    if (element.open) location.hash = compareLink(target, job.report.replay_id);
  }

  offer();
}
