// A sweep's failures by cause, or a live sweep's by behaviour, with the trend over earlier sweeps.

import { acceptButton } from "./accept.js";
import { ask } from "./api.js";
import { costs, finalAnswers, howOften } from "./behaviour.js";
import { disclosure, fill, h } from "./dom.js";
import { compareLink, runLink, sweepLink } from "./links.js";
import { badge, empty, failure, notice, section, withCode } from "./states.js";
import { count, date, duration, figure, sentence, spending } from "./words.js";

const STATUSES = { reproduced: "good", skipped: "good", diverged: "divergence", flaky: "warn", error: "bad" };
const BEHAVIOURS = { same: "good", changed: "divergence", undecided: "warn", error: "bad" };
const NAMES = { same: "as before" };
const OFFLINE = { same: "The same tools, writes and end, on the recorded answers", undecided: "Undecided, since the recording lacks an answer" };

const isLive = (sweep) => sweep.live.length > 0;
const totalOf = (sweep) => Object.values(sweep.counts).reduce((a, b) => a + b, 0);

/** Each outcome's name, tone and count, the passing one first. A live sweep goes by behaviour. */
function tally(sweep) {
  const counts = isLive(sweep) ? { ...sweep.behaviours, error: sweep.counts.error } : sweep.counts;
  return Object.entries(isLive(sweep) ? BEHAVIOURS : STATUSES).map(([name, tone]) => [NAMES[name] ?? name, tone, counts[name] ?? 0]);
}

const failuresOf = (sweep) => tally(sweep).reduce((sum, [, tone, number]) => sum + (tone === "good" ? 0 : number), 0);

function bar(selector, share) {
  const element = h(selector);
  element.style.height = `${100 * share}%`;
  return element;
}

function trend(sweeps, shown) {
  const most = Math.max(1, ...sweeps.map(failuresOf));
  const day = (sweep) => new Date(sweep.created).toLocaleDateString(undefined, { month: "short", day: "numeric" });
  return h(".card.trend", sweeps.map((sweep) => {
    const label = `${date(sweep.created)}: ${figure(failuresOf(sweep))} of ${figure(totalOf(sweep))} failed`;
    return h("a", { href: sweepLink(sweep.id), title: label, "aria-label": label, "aria-current": sweep.id === shown.id && "true" },
      h(".stack", h("span", figure(failuresOf(sweep))),
        tally(sweep).slice(1).reverse().map(([, tone, number]) => bar(`.bar.${tone}`, (0.8 * number) / most))),
      h("span.day", day(sweep), isLive(sweep) && h("", "live")));
  }));
}

const field = (label, content) => content && h(".field", h("span.label", label), h("", content));

function otherCauses(group) {
  const others = group.causes.filter(({ cause, detail }) => cause !== group.cause || detail !== group.detail);
  return others.length > 0 && h("ul.plain", others.map(({ cause, detail, traces, is_write: isWrite }) =>
    h("li", isWrite && [badge("write", "bad"), " "], sentence(cause), traces < group.trace_ids.length && ` (in ${figure(traces)})`,
      detail && h("span.faint", `: ${detail}`))));
}

function groupCard(group, sweep, sweeps, redraw) {
  const isSame = (other) => ["status", "cause", "detail"].every((name) => other[name] === group[name]);
  const sizes = sweeps.map(({ groups }) => groups.find(isSame)?.trace_ids.length ?? 0);
  const ids = new Set(group.trace_ids);
  const members = sweep.results.filter((result) => ids.has(result.trace_id));
  const replays = new Map(members.map((result) => [result.trace_id, result.replay_id]));
  const linkTo = (id) => (replays.get(id) ? compareLink(id, replays.get(id)) : runLink(id));
  const fresh = sweep.changes.new.filter((id) => ids.has(id)).length;
  const replaced = group.trace_ids.filter((id) => sweep.standings[id] === "superseded").length;
  const command = (text) => text && h(".text.code", text);
  const outcome = (isLive(sweep) && group.status !== "error" && group.behaviour) || group.status;
  const tone = STATUSES[outcome] ?? BEHAVIOURS[outcome];
  return h("article.card.cause",
    h("header", badge(NAMES[outcome] ?? outcome, tone), h("h2", sentence(group.cause)),
      h("span.faint", count(ids.size, "trace"), fresh > 0 && sweep.changes.since && `, ${figure(fresh)} new`),
      replaced > 0 && badge(`${figure(replaced)} superseded since`),
      h(".spark", { role: "img", "aria-label": `Traces with this cause, sweep by sweep: ${sizes.join(", ")}` },
        sizes.length > 1 && sizes.map((size) => bar(`.bar.${tone}`, size / Math.max(1, ...sizes)))),
      h("a.button", { href: group.replay_id ? compareLink(group.example, group.replay_id) : runLink(group.example) }, "Open the example"),
      acceptButton(sweep, group, redraw)),
    group.detail && h(".text.faint", group.detail),
    field("Also", otherCauses(group)),
    field("Behaviour", !isLive(sweep) && OFFLINE[group.behaviour]),
    field("How often", howOften(members)),
    field("Cost", costs(members)?.join(" → ")),
    group.behaviour !== "undecided" && finalAnswers(members),
    disclosure(".fold", "Traces and commands", () => h(".parts",
      h(".chips", group.trace_ids.map((id) => h("a", { href: linkTo(id) }, id))),
      field(group.reproduce.includes(" diff ") ? "Compare" : "Reproduce", command(group.reproduce)), field("Accept", command(group.accept)))));
}

function tiles(sweep) {
  const { since, new: fresh, fixed, still_failing: still } = sweep.changes;
  const [before, after] = costs(sweep.results) ?? [];
  return h(".tiles",
    tally(sweep).map(([name, tone, number]) => h(`.card.tile.${number ? tone : "plain"}`, h("b", figure(number)), h("span", name))),
    since && h(".card.tile.wide", h("b", `${fresh.length} new · ${fixed.length} fixed`),
      h("span", `${still.length} still failing, against the sweep before`)),
    after && h(".card.tile.wide", h("b", after), h("span", `for one run of each; before, ${before}`)));
}

function sweepParts(sweep, oldestFirst, redraw) {
  const notes = [date(sweep.created), count(totalOf(sweep), "trace"), duration(sweep.seconds),
    sweep.git_commit && `commit ${sweep.git_commit.slice(0, 8)}`, sweep.shard && `shard ${sweep.shard}`,
    sweep.spent?.calls && `spent ${spending(sweep.spent)}`];
  return [
    h(".line", h("h1", "Sweep"), isLive(sweep) && badge(`live ${sweep.live.join(", ")}`, "accent"), h("span.faint", notes.filter(Boolean).join(" · "))),
    tiles(sweep),
    sweep.notes.map((note) => notice("plain", note)),
    sweep.stale > 0 && !sweep.live.includes("model") && notice("plain", withCode(
      `The model answers in ${count(sweep.stale, "baseline")} were made for another prompt. \`replay sweep --live model\` asks anew.`)),
    oldestFirst.length > 1 && section("Failures, sweep by sweep", trend(oldestFirst, sweep)),
    section(count(sweep.groups.length, isLive(sweep) ? "group" : "cause"), sweep.groups.length
      ? sweep.groups.map((group) => groupCard(group, sweep, oldestFirst, redraw))
      : h("p.faint", "No trace failed.")),
  ];
}

export async function sweepsView({ names: [id] }) {
  const [{ sweeps }, column] = [await ask("sweeps"), h(".column")];
  const redraw = () => draw().catch((error) => fill(column, failure(error)));
  async function draw() {
    fill(column, sweepParts(await ask(`sweeps/${encodeURIComponent(id ?? sweeps[0].id)}`), sweeps.toReversed(), redraw));
  }
  if (sweeps.length) await draw();
  else fill(column, h("h1", "Sweeps"), empty("No sweeps yet", "`replay sweep` replays every baseline on your current code, and sorts the failures by cause."));
  return { title: "Sweeps", element: h("main.page", column) };
}
