// Makes a sweep's replays the new baselines, once the user has confirmed it.

import { ask } from "./api.js";
import { dialog, fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { runLink } from "./links.js";
import { errorNotice, notice, withCode } from "./states.js";
import { count, figure, sentence } from "./words.js";

function outcome({ accepted, left }) {
  const files = accepted.filter((each) => each.file).length;
  return [
    accepted.length > 0 && [
      h("p", { role: "status" }, withCode(`Accepted ${count(accepted.length, "replay")}. \`replay accept --undo\` takes that back.`)),
      h(".chips", accepted.map(({ id }) => h("a", { href: runLink(id) }, id))),
    ],
    files > 0 && notice("plain", withCode(`Wrote ${count(files, "baseline")} in \`replays/\` again. Commit the changes.`)),
    left.map(({ id, reason }) => notice("warn", h("b", `${id} stays:`), " ", withCode(reason), ". ",
      withCode(`\`replay accept ${id}\` says what to do.`))),
  ];
}

function confirm(sweep, group, traces, onAccepted) {
  const content = h(".parts");
  const element = dialog(`Accept ${count(traces.length, "replay")}?`, content);
  const button = h("button.primary", { onclick: send }, "Accept");

  async function send() {
    button.disabled = true;
    try {
      const done = await ask(`sweeps/${encodeURIComponent(sweep.id)}/accept`, {}, { method: "POST", body: JSON.stringify({ traces }) });
      fill(element.querySelector("h2"), done.accepted.length ? "New baselines" : "Nothing was accepted");
      fill(content, outcome(done));
      onAccepted();
    } catch (error) {
      fill(content, errorNotice(error));
    }
  }

  const writes = group.causes.filter((cause) => cause.is_write);
  const shown = writes.length ? writes : [group];
  const others = new Set(group.causes.filter((each) => !shown.some(({ cause, detail }) => cause === each.cause && detail === each.detail))
    .map(({ cause }) => cause));
  fill(content,
    h("p", `${traces.length > 1 ? "Each" : "It"} takes the place of its baseline, so later sweeps expect what it did. The old baseline stays in the store.`),
    shown.map(({ cause, detail }) =>
      notice(group.behaviour === "same" ? "plain" : "warn", h("b", sentence(cause)), detail && h(".mono", detail))),
    others.size > 0 && h("p", `This also accepts: ${[...others].join(", ")}.`),
    h(".actions", h("button", { onclick: () => element.close() }, "Cancel"), button));
}

export function acceptButton(sweep, group, onAccepted) {
  const acceptable = new Set(sweep.acceptable);
  const traces = group.accept ? group.trace_ids.filter((id) => acceptable.has(id)) : [];
  return traces.length > 0 &&
    h("button", { onclick: () => confirm(sweep, group, traces, onAccepted) }, icon("check"), `Accept ${figure(traces.length)}`);
}
