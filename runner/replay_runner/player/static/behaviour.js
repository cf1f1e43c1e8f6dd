// What a live sweep adds to a group: final answers side by side, and cost before and after.

import { prose } from "./content.js";
import { fill, h } from "./dom.js";
import { compareLink } from "./links.js";
import { count, spending } from "./words.js";

const [FIRST, MORE] = [2, 20];
const NOTHING = { calls: 0, input_tokens: 0, output_tokens: 0, dollars: 0, unpriced: 0, guessed: 0 };

function sum(results, side) {
  const costs = results.flatMap((result) => result.live?.[side] ?? []);
  return Object.fromEntries(Object.keys(NOTHING).map((name) => [name, costs.reduce((total, cost) => total + cost[name], 0)]));
}

/** Before and after, for one run of each trace. Null if they made no model call. */
export function costs(results) {
  const sides = ["cost_before", "cost_after"].map((side) => spending(sum(results, side)));
  return sides.some(Boolean) ? sides.map((side) => side || "no tokens") : null;
}

export function howOften(results) {
  const times = results.map((result) => result.live?.times).filter((each) => each?.changed);
  const total = (name) => times.reduce((all, each) => all + each[name], 0);
  return times.length > 0 && `In ${total("changed")} of ${total("runs")} runs` +
    (total("control_runs") ? `; with the recorded request, in ${total("control_changed")} of ${total("control_runs")}` : "");
}

function pair({ trace_id: id, replay_id: replay, live }, isAlone) {
  const side = (label, text, cost) => h("", h(".label", label, !isAlone && h("span.end", spending(cost))),
    h(".answer", text ? prose(text, 500) : h("span.faint", "No answer")));
  const name = replay ? h("a", { href: compareLink(id, replay) }, id) : id;
  return h(".sides.answers", side([name, " said before"], live.answer_before, live.cost_before),
    side("It says now", live.answer_after, live.cost_after));
}

export function finalAnswers(results) {
  const differing = results.filter(({ live }) => live && live.answer_before !== live.answer_after);
  const element = h(".parts");
  const show = (most) => fill(element, differing.slice(0, most).map((result) => pair(result, results.length === 1)), differing.length > most &&
    h("button.gap", { onclick: () => show(most + MORE) }, `Show ${count(Math.min(MORE, differing.length - most), "more answer")}`));
  return show(FIRST);
}
