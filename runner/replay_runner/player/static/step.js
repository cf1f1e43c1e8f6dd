// The middle pane of a run: the step that is shown.

import { answerView, sourceNote } from "./answer.js";
import { asText, body, prose } from "./content.js";
import { disclosure, fill, h } from "./dom.js";
import { ledTo } from "./effects.js";
import { eventView, rawExchange } from "./event.js";
import { forkButton } from "./fork.js";
import { socketView } from "./socket.js";
import { icon } from "./icons.js";
import { compareLink } from "./links.js";
import { kindIcon } from "./row.js";
import { sourceView } from "./source.js";
import { copyButton, empty, notice, section } from "./states.js";
import { terminalView } from "./terminal.js";
import { count, dollars, duration, flagName, kindName, originOf, sentence } from "./words.js";

const ENDINGS = {
  cancelled: "The agent hung up before the answer had ended.",
  dropped: "The server dropped the connection.",
  open: "The run ended while this was still open.",
};

function heading(session, event, linkTo) {
  const [{ step }, { lacks }] = [event, session.about.run];
  const row = session.isLoaded && session.row(step)?.step === step ? session.row(step) : event.row;
  const isTimed = row.end > row.at && !lacks.includes("timing");
  const notes = [`Step ${step}`, row.model || kindName(row.kind), row.tokens && !row.estimated && count(row.tokens, "token"),
    row.dollars && dollars(row.dollars), isTimed && duration(row.end - row.at), event.where].filter(Boolean).join(" · ");
  return [
    kindIcon(row),
    h(".words", h("h2", row.title), h("span.faint", { title: notes }, notes)),
    h(".actions", forkButton(session, event), copyButton("Copy a link to this step", () => new URL(linkTo(step), location.href).href)),
  ];
}

function marks(session, event, linkTo) {
  const stepLink = (step) => h("a", { href: linkTo(step) }, `step ${step}`);
  const origin = originOf(session.row(event.step) ?? event.row);
  const forks = session.family.filter((fork) => fork.depth && fork.parent === session.about.id && fork.fork_at === event.step);
  const { led_by: cause, subagent } = session.row(event.step) ?? {};
  return [
    session.divergencesAt(event.step).map((divergence) => h(".notice.divergence", icon("divergence"), h("",
      h("b", "Divergence:"), " ", divergence.cause, ". ",
      h("a", { href: compareLink(session.report.trace_id, session.report.replay_id) }, "Compare the runs")))),
    session.flagsAt(event.step).map((flag) => notice("warn", h("b", flagName(flag.kind), ":"), " ",
      flag.message, flag.earlier_step && h("span.also", "See ", stepLink(flag.earlier_step)))),
    subagent && notice("plain", `Part of a subagent, which ${subagent.started_by.name} started at `, stepLink(subagent.started_by.step), "."),
    cause && notice("plain", cause.name ? `During the model's ${cause.name} call at ` : "After the model's answer at ", stepLink(cause.step), "."),
    event.attempt > 1 && notice("plain", `Attempt ${event.attempt} of the call at `, stepLink(event.call), "."),
    event.made_by && notice("plain", `Made by the MCP server ${event.made_by}, not by the agent.`),
    origin && notice("warn", h("b", sentence(origin[0]), ":"), " ", origin[1]),
    forks.length > 0 && notice("plain", "Forked here: ", forks.map((fork, index) =>
      [index > 0 && " · ", h("a", { href: compareLink(fork.parent, fork.id) }, fork.variation.slice(0, 80))])),
    ENDINGS[event.ending] && notice("plain", ENDINGS[event.ending], " ", event.error),
  ];
}

function lastThought(context, linkTo) {
  const { thinking, text, tool_calls: calls, step } = context;
  const link = h("a.end", { href: linkTo(step) }, `step ${step}`);
  return section([thinking ? "Last reasoning before this" : "Last answer before this", thinking && sourceNote(thinking), link],
    h(".thought", prose(thinking?.text ?? (text || context.error), 900),
      calls.map((call) => h("p.mono.then", icon("tool"), `${call.name}(${asText(call.arguments).slice(0, 200)})`))));
}

function filesWritten(session, event, linkTo) {
  const isShownElsewhere = (row) => row?.isFolded || row?.led_by?.step === event.step;
  const files = event.files_written.filter((file) => !isShownElsewhere(session.row(file.step)));
  return files.length > 0 && section("Files changed after this step", h("ul.plain", files.slice(0, 200).map((file) =>
    h("li", h("a.mono", { href: linkTo(file.step) }, file.path), h("span.faint", ` ${file.change}`)))));
}

function ownView(session, event, linkTo) {
  const stream = session.about.terminal_stream;
  if (stream && event.kind === "stdin") {
    return [section("Input", body(event.text ? { text: event.text.replace(/\r(?!\n)/g, "↵\n") } : event)),
      section("The screen at that moment", terminalView(session, event.at))];
  }
  if (event.llm_calls) return [socketView(session, event), disclosure(".fold", "As it was sent", () => eventView(event, linkTo))];
  if (event.kind !== stream || !event.text?.includes("\x1b")) return eventView({ ...event, asked_as: session.row(event.step)?.asked_as }, linkTo);
  return [terminalView(session, event.at), disclosure(".fold", "As it was written", () => eventView(event, linkTo))];
}

export function stepPane(session, playback, linkTo) {
  const [head, content, notices] = [h("header"), h(".scroll.parts"), h(".notices")];
  const [effects, written] = [h(".parts"), h(".parts")];
  const element = h("section.pane.step", { "aria-label": "This step" }, head, content);
  const { lacks } = session.about.run;
  let [answer, isRawOpen] = [null, false];

  function rawFold(event) {
    const fold = disclosure(".fold", lacks.includes("wire") ? "Exchange, as rebuilt by the import" : "Raw exchange", () => rawExchange(event), isRawOpen);
    fold.addEventListener("toggle", () => (isRawOpen = fold.open));
    return fold;
  }

  function draw() {
    if (!session.moment) return fill(content, empty("No steps yet", "A step appears here as soon as it has ended."));
    const { event, context } = session.moment;
    answer = event.kind === "llm" ? answerView(context, linkTo) : null;
    answer?.showUntil(playback.time);
    const [own, thought] = answer ? [] : [ownView(session, event, linkTo), context && lastThought(context, linkTo)];
    fill(head, heading(session, event, linkTo));
    fill(content,
      fill(notices, marks(session, event, linkTo)),
      answer ? answer.parts(fill(effects, ledTo(session, event.step, linkTo))) : event.kind === "exit" ? [thought, own] : [own, thought],
      sourceView(event),
      fill(written, filesWritten(session, event, linkTo)),
      event.request && rawFold(event));
    if (element.dataset.step !== String(event.step)) content.scrollTop = 0;
    element.dataset.step = event.step;
  }

  session.on("moment", draw);
  session.on("loaded", () => {
    const event = session.moment?.event;
    if (!event) return;
    if (event.kind === "command") return draw(); // the model's wording of it is known now
    fill(head, heading(session, event, linkTo));
    fill(effects, ledTo(session, event.step, linkTo));
    fill(written, filesWritten(session, event, linkTo));
  });
  session.on("marks", () => session.moment && fill(notices, marks(session, session.moment.event, linkTo)));
  playback.addEventListener("tick", () => answer?.showUntil(playback.time));
  draw();
  return element;
}
