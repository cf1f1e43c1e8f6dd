// The top of a run: what it is, what can be done with it, and where to look first.

import { agentsButton } from "./agents.js";
import { download, episodePath } from "./api.js";
import { facts } from "./content.js";
import { dialog, fill, h } from "./dom.js";
import { changesButton } from "./effects.js";
import { icon } from "./icons.js";
import { runLink } from "./links.js";
import { chooseComparison } from "./picker.js";
import { replayDialog } from "./replay.js";
import { badge, errorNotice, iconButton, outcomeBadge, verdictBadge } from "./states.js";
import { terminalButton } from "./terminal.js";
import { treeButton } from "./tree.js";
import { count, date, duration, flagName, kindOfRun, listed, relation, spending } from "./words.js";

function details({ id, run, erasures, head }) {
  dialog("About this run", facts([
    ["id", id], ["recorded", date(run.created)], ["command", run.command.join(" ")],
    ["source", run.source], ["backend", run.backend], ["commit", run.git_commit], ["tags", run.tags.join(", ")],
    ...Object.entries(run.meta), ["erasures", erasures.join("; ")], ["last hash", head],
  ]));
}

function title({ about, source, overview, report }) {
  const { run } = about;
  const parent = source.isServed ? h("a", { href: runLink(run.parent) }, run.parent) : run.parent;
  const notes = [count(about.steps, "step"), !run.lacks.includes("timing") && duration(about.duration),
    overview && spending(overview.usage), !run.lacks.includes("clock") && date(run.created)];
  return [
    h(".line", h("h1", about.id),
      about.open ? h("span.badge.warn.live", "Recording")
        : about.outcome !== "unknown" && outcomeBadge(about.outcome),
      report?.replay_id === about.id && verdictBadge(report.verdict, kindOfRun(run)),
      run.source && badge(`from ${run.source}`), run.tags.map((tag) => badge(tag)),
      h("span.faint", run.parent && [`${relation(run)} `, parent, " · "], notes.filter(Boolean).join(" · "))),
    h("p.task", about.task || run.command.join(" ")),
    kindOfRun(run) === "fork" && h("p.task", icon("fork"), ` At step ${run.variation.at}: ${run.variation.description}`),
  ];
}

const saveAsPage = (id) =>
  download(`${episodePath(id)}/export`, `${id}.html`).catch((error) => dialog("Export", errorNotice(error)));

function actions(session) {
  const { id, run, open } = session.about;
  return [
    iconButton("About this run", "info", () => details(session.about)),
    session.source.isServed && [
      treeButton(session),
      h("button", { onclick: () => saveAsPage(id) }, icon("download"), "Export"),
      h("button", { onclick: () => chooseComparison(session.about) }, icon("compare"), "Compare"),
      run.lacks.includes("content") ? badge("view only") : !open && h("button.primary", { onclick: () => replayDialog(session.about) }, icon("replay"), "Replay"),
    ],
  ];
}

/**
 * The first flag of each kind and the failure, in the order of the run. The first divergence is
 * known later, and goes last so that nothing moves under the pointer.
 */
function leads(session, linkTo) {
  const found = [...Map.groupBy(session.flags, (flag) => flag.kind)].map(([kind, flags]) =>
    ["flag", flagName(kind) + (flags.length > 1 ? ` ×${flags.length}` : ""), flags[0].step]);
  const [divergence] = session.divergences;
  const failed = session.isLoaded && session.rows.findLast((row) => row.kind === "exit" && row.error);
  for (const reason of session.about.failures) {
    found.push(["error", `Failed: ${reason.slice(0, 100)}`, session.marked("error").at(-1) ?? session.numbers.at(-1)]);
  }
  const varied = session.rows.find((row) => row?.answered_by === "variation");
  const isFork = kindOfRun(session.about.run) === "fork";
  if (varied) found.push(["fork", "Forked", varied.step]);
  if (failed) found.push(["error", failed.detail ? `Failed with ${failed.detail}` : failed.title, failed.step]);
  found.sort((a, b) => a[2] - b[2]);
  if (divergence) found.push(["divergence", isFork ? "Parts from the original" : "Replay diverged", divergence.here]);
  return found.map(([mark, text, step]) =>
    h(`a.lead.${mark}`, { href: linkTo(step) }, icon(mark), text, h("span.faint", `step ${step}`)));
}

export function summary(session, linkTo) {
  const [words, buttons, strip, trouble] = [h(".words"), h(".actions"), h(".leads"), h(".notices", { role: "alert" })];
  const { lacks } = session.about;
  const drawAbout = () => (fill(words, title(session)), fill(buttons, actions(session)));
  const views = h(".actions");
  const drawLeads = () => {
    const found = session.hasFlags ? leads(session, linkTo) : [];
    if (found.length && !session.isLoaded) found.push(h("span.faint", "Reading the rest…"));
    fill(strip, found.length ? found : h("span.faint", session.isLoaded ? "Nothing was flagged in this run." : "Looking for trouble…"));
    strip.hidden = !found.length && lacks.length > 0;
  };
  session.on("about", drawAbout);
  session.on("marks", () => (drawLeads(), fill(words, title(session))));
  session.on("loaded", () => fill(views, agentsButton(session, linkTo), changesButton(session, linkTo), terminalButton(session)));
  const drawTrouble = () => session.trouble && fill(trouble, errorNotice(session.trouble));
  session.on("trouble", drawTrouble);
  drawAbout();
  drawLeads();
  drawTrouble();
  return h("header.summary", h(".top", words, buttons), h(".leads-and-views", strip, views),
    lacks.length > 0 && h("p.lacks", icon("info"), ` This trace lacks ${listed(lacks)}.`), trouble);
}
