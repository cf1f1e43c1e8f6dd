// Follows a replay or a fork that the server runs.

import { ask } from "./api.js";
import { fill, h, sleep } from "./dom.js";
import { figure } from "./words.js";

const POLL_DELAY = 250;

/** Shows its progress in `content`. Gives its report, or null if it was stopped. */
export async function followJob(path, request, content) {
  const [bar, status, log] = [h("progress", { "aria-label": "Steps replayed" }), h("p", { role: "status" }), h(".text.faint")];
  fill(content, fill(status, "Starting the sandbox…"), bar, log);
  let job = await ask(path, {}, { method: "POST", body: JSON.stringify(request) });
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
  if (job.state === "cancelled") return null;
  if (job.report.verdict === "error") throw new Error(job.report.error);
  return job.report;
}
