// Two runs side by side, opened at the first divergence.

import { comparison } from "./api.js";
import { wordDiff } from "./content.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { isTyping } from "./keys.js";
import { ledger } from "./ledger.js";
import { runLink } from "./links.js";
import { rowContent } from "./row.js";
import { badge, iconButton } from "./states.js";
import { virtualList } from "./virtual.js";
import { count, kindOfRun, sentence } from "./words.js";

const ROW_HEIGHT = 44;

function rowFinder(rows) {
  const index = (side) => new Map(rows.map((row, number) => [row[side]?.step, number]));
  const [recorded, replayed] = [index("recorded"), index("replayed")];
  return (place) => (place.replay_step && place.kind !== "order" ? replayed.get(place.replay_step) : recorded.get(place.step)) ?? 0;
}

function sides({ kind }, segments) {
  const side = (label, name, absent) => h("", h("span.label", label),
    h(".code", absent ? h("span.faint", absent) : wordDiff(segments, name)));
  return h(".sides",
    side("Recorded", "old", !segments.some(([old]) => old) && (kind === "changed" ? "Nothing" : "Not in the recording")),
    side("Replayed", "new", !segments.some(([, now]) => now) && (kind === "changed" ? "Nothing" : "Did not happen")));
}

function divergenceCard(report, divergence, segments, noun) {
  const { step, replay_step: replayStep, echoes, nearest } = divergence;
  return [
    h("h2", `Step ${step}: ${divergence.cause}`),
    h("p.mono.faint", [divergence.subject, divergence.path, divergence.where].filter(Boolean).join(" · ")),
    sides(divergence, segments),
    divergence.detail && h("p", sentence(divergence.detail), "."),
    nearest && h("p.faint", `The nearest recorded request is step ${nearest.step}, ${nearest.subject}.`),
    echoes.length > 0 && h("p.faint", `The same change shows again in ${count(echoes.length, "later place")}.`),
    h(".actions",
      h("a.button", { href: runLink(report.trace_id, step, report.replay_id) }, "Play the recording here"),
      replayStep && h("a.button", { href: runLink(report.replay_id, replayStep) }, `Play the ${noun} here`)),
  ];
}

function heading(report, kind, variation) {
  const { verdict, divergences } = report;
  const name = (id, against) => h("a", { href: runLink(id, null, against) }, id);
  return h("header.summary", h(".line",
    h("h1", name(report.trace_id, report.replay_id), h("span.faint", " → "), name(report.replay_id)),
    verdict === "diverged" ? badge("Diverged", "divergence") : badge(`Reproduced (${verdict})`, "good"),
    h("span.faint", [verdict === "diverged" && count(divergences.length, "divergence"),
      count(report.exchanges, "exchange"), report.outcome].filter(Boolean).join(" · "))),
    kind === "minimized" && h("p.task", "The differences are what was cut from the original."),
    kind === "fork" && h("p.task", icon("fork"), ` Forked at step ${variation.at}: ${variation.description}`));
}

export async function compareView({ names: [first, second] }, signal) {
  const { report, diffs, rows, relation } = await comparison(first, second);
  const { divergences } = report;
  const kind = relation && kindOfRun(relation);
  const rowOf = rowFinder(rows);
  const marked = new Map();
  divergences.forEach((divergence, number) => {
    for (const echo of divergence.echoes) if (!marked.has(rowOf(echo))) marked.set(rowOf(echo), { number, isEcho: true });
    if (marked.get(rowOf(divergence))?.isEcho !== false) marked.set(rowOf(divergence), { number, isEcho: false });
  });
  const [card, position] = [h(".parts.finding"), h("span.faint")];
  let current = 0;

  function render(index) {
    const mark = marked.get(index);
    const cell = (row, id, against) => (row ? h("a.row", {
      href: runLink(id, row.step, against),
      onclick: (event) => mark?.isEcho === false && mark.number !== current && (event.preventDefault(), show(mark.number)),
    }, rowContent(row)) : h(".row.absent"));
    const isCurrent = divergences.length > 0 && rowOf(divergences[current]) === index;
    return h(`.pair${mark ? (mark.isEcho ? ".echo" : ".diverged") : ""}`, { "aria-current": isCurrent && "true" },
      cell(rows[index].recorded, report.trace_id, report.replay_id),
      h("span.between", { title: mark && (mark.isEcho ? "The same change again" : "Divergence") }, mark && (mark.isEcho ? "·" : "≠")),
      cell(rows[index].replayed, report.replay_id));
  }
  const list = virtualList({ rowHeight: ROW_HEIGHT, length: () => rows.length, render, signal });

  function show(number) {
    current = (number + divergences.length) % divergences.length;
    fill(position, `${current + 1} of ${divergences.length}`);
    fill(card, divergenceCard(report, divergences[current], diffs[current], kind === "fork" ? kind : "replay"));
    list.reveal(rowOf(divergences[current]));
  }

  const stepper = (label, name, by) => iconButton(label, name, () => show(current + by), divergences.length < 2);
  if (divergences.length) {
    show(0);
    addEventListener("keydown", (event) => {
      const by = { ArrowRight: 1, d: 1, ArrowLeft: -1, D: -1 }[event.key];
      if (by && !isTyping(event)) show(current + by);
    }, { signal });
  } else {
    fill(card, h(".notice.good", icon("check"), h("", "Every recorded step happened again, and nothing else did.")));
  }
  const element = h("main.compare", heading(report, kind, relation?.variation), h(".panes",
    h("section.pane", { "aria-label": "Aligned steps" }, h("header.columns", h("h2", "Recorded"), h("h2", { fork: "Fork", minimized: "Minimized" }[kind] ?? "Replayed")), list.element),
    h("section.pane", { "aria-label": "Report" },
      h("header", h("h2", divergences.length ? "Divergence" : "Report"), position, divergences.length > 0 &&
        h(".actions", stepper("Previous divergence", "back", -1), stepper("Next divergence", "forward", 1))),
      h(".scroll.parts", card, ledger(report)))));
  return { element, title: `${report.trace_id} → ${report.replay_id}` };
}
