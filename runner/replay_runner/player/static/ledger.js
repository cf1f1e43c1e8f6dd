// The rest of a report: the effects ledger, and what was tolerated or not compared.

import { asText } from "./content.js";
import { disclosure, h } from "./dom.js";
import { runLink } from "./links.js";
import { badge, section } from "./states.js";
import { count } from "./words.js";

const STATUSES = { new: ["new", "bad"], changed: ["changed", "warn"], missing: ["not made", "warn"], recorded: ["as recorded"] };
const SHOWN = 12;
const short = (value) => asText(value ?? "none").slice(0, 120);

function table(rows) {
  const draw = (some) => h("table.lines", h("tbody", some.map((cells) => h("tr", cells.map((cell) => h("td", cell))))));
  return [draw(rows.slice(0, SHOWN)),
    rows.length > SHOWN && disclosure(".fold", `${count(rows.length - SHOWN, "more row")}`, () => draw(rows.slice(SHOWN)))];
}

export function ledger(report) {
  const { effects, tolerated, contrasts, not_compared: unseen } = report;
  const place = ({ step, replay_step: replayStep }) => (step
    ? h("a", { href: runLink(report.trace_id, step, report.replay_id) }, `step ${step}`)
    : replayStep && h("a", { href: runLink(report.replay_id, replayStep) }, `replay ${replayStep}`));
  const surprisesFirst = effects.toSorted((a, b) => (a.status === "recorded") - (b.status === "recorded"));
  const change = ({ kind, recorded, replayed }) => (recorded === null ? "added" : replayed === null ? "removed"
    : kind === "source file" ? "edited" : `${short(recorded)} → ${short(replayed)}`);
  return [
    contrasts.length > 0 && section("Different in the two runs",
      table(contrasts.map((item) => [item.kind, h("span.mono", item.name), change(item)]))),
    section("Effects that the agent attempted", effects.length
      ? table(surprisesFirst.map((effect) => [badge(...STATUSES[effect.status]), h("span.mono", effect.subject), place(effect)]))
      : h("p.faint", "None were seen.")),
    tolerated.length > 0 && section("Tolerated", table(tolerated.map((item) => [place(item),
      h("span.mono", item.path || item.subject, item.path && `: ${short(item.recorded)} → ${short(item.replayed)}`), item.reason]))),
    unseen.length > 0 && section("Not compared", h("ul", unseen.map((text) => h("li", text)))),
  ];
}
