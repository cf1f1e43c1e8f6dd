// A sweep's failures by cause, with the trend over earlier sweeps.

import { ask } from "./api.js";
import { disclosure, h } from "./dom.js";
import { compareLink, runLink, sweepLink } from "./links.js";
import { badge, empty, notice, section } from "./states.js";
import { count, date, duration, figure, sentence } from "./words.js";

const TONES = { reproduced: "good", diverged: "divergence", flaky: "warn", error: "bad" };
const totalOf = (sweep) => Object.values(sweep.counts).reduce((a, b) => a + b, 0);
const failuresOf = (sweep) => totalOf(sweep) - (sweep.counts.reproduced ?? 0);

function bar(selector, share) {
  const element = h(selector);
  element.style.height = `${100 * share}%`;
  return element;
}

function trend(sweeps, shown) {
  const most = Math.max(1, ...sweeps.map(failuresOf));
  const day = (sweep) => new Date(sweep.created).toLocaleDateString(undefined, { month: "short", day: "numeric" });
  return h(".card.trend", sweeps.map((sweep) => {
    const label = `${date(sweep.created)}: ${figure(failuresOf(sweep))} of ${figure(totalOf(sweep))} not reproduced`;
    return h("a", { href: sweepLink(sweep.id), title: label, "aria-label": label, "aria-current": sweep.id === shown.id && "true" },
      h(".stack", h("span", figure(failuresOf(sweep))),
        ["error", "flaky", "diverged"].map((status) => bar(`.bar.${TONES[status]}`, (0.8 * (sweep.counts[status] ?? 0)) / most))),
      h("span.day", day(sweep)));
  }));
}

function groupCard(group, sweep, sweeps) {
  const isSame = (other) => ["status", "cause", "detail"].every((name) => other[name] === group[name]);
  const sizes = sweeps.map(({ groups }) => groups.find(isSame)?.trace_ids.length ?? 0);
  const replays = new Map(sweep.results.map((result) => [result.trace_id, result.replay_id]));
  const linkTo = (id) => (replays.get(id) ? compareLink(id, replays.get(id)) : runLink(id));
  const fresh = group.trace_ids.filter((id) => sweep.changes.new.includes(id)).length;
  const command = (label, text) => text && h(".field", h("span.label", label), h(".text.code", text));
  return h("article.card.cause",
    h("header", badge(group.status, TONES[group.status]), h("h2", sentence(group.cause)),
      h("span.faint", count(group.trace_ids.length, "trace"), fresh > 0 && sweep.changes.since && `, ${figure(fresh)} new`),
      h(".spark", { role: "img", "aria-label": `Traces with this cause, sweep by sweep: ${sizes.join(", ")}` },
        sizes.length > 1 && sizes.map((size) => bar(`.bar.${TONES[group.status]}`, size / Math.max(1, ...sizes)))),
      h("a.button", { href: group.replay_id ? compareLink(group.example, group.replay_id) : runLink(group.example) }, "Open the example")),
    group.detail && h(".text.faint", group.detail),
    command("Reproduce", group.reproduce), command("Accept", group.accept),
    disclosure(".fold", "Traces", () => h(".chips", group.trace_ids.map((id) => h("a", { href: linkTo(id) }, id)))));
}

export async function sweepsView({ names: [id] }) {
  const { sweeps } = await ask("sweeps");
  const page = (...children) => ({ title: "Sweeps", element: h("main.page", h(".column", children)) });
  if (!sweeps.length) {
    return page(h("h1", "Sweeps"), empty("No sweeps yet", "`replay sweep` replays every baseline on your current code, and sorts the failures by cause."));
  }
  const sweep = await ask(`sweeps/${encodeURIComponent(id ?? sweeps[0].id)}`);
  const { since, new: fresh, fixed, still_failing: still } = sweep.changes;
  const oldestFirst = sweeps.toReversed();
  const notes = [date(sweep.created), count(totalOf(sweep), "trace"), duration(sweep.seconds),
    sweep.git_commit && `commit ${sweep.git_commit.slice(0, 8)}`, sweep.shard && `shard ${sweep.shard}`];
  return page(
    h(".line", h("h1", "Sweep"), h("span.faint", notes.filter(Boolean).join(" · "))),
    h(".tiles", Object.entries(TONES).map(([status, tone]) =>
      h(`.card.tile.${sweep.counts[status] ? tone : "plain"}`, h("b", figure(sweep.counts[status] ?? 0)), h("span", status))),
      since && h(".card.tile.wide", h("b", `${fresh.length} new · ${fixed.length} fixed`),
        h("span", `${still.length} still failing, against the sweep before`))),
    sweep.notes.map((note) => notice("plain", note)),
    sweeps.length > 1 && section("Not reproduced, sweep by sweep", trend(oldestFirst, sweep)),
    section(count(sweep.groups.length, "cause"), sweep.groups.length
      ? sweep.groups.map((group) => groupCard(group, sweep, oldestFirst))
      : h("p.faint", "No trace failed.")));
}
