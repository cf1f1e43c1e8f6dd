// A model call's side of the story: its reasoning, its answer, and the tools it chose among.

import { code, facts, asText, prose } from "./content.js";
import { disclosure, fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { badge, notice, section } from "./states.js";
import { figure } from "./words.js";

const SOURCES = { provider: "from the provider", answer: "as written in its answer" };
const TOOL_STATES = { added: ["new", "good"], changed: ["changed", "warn"], dropped: ["no longer offered", "bad"] };
const LONGEST = 6000;

export const sourceNote = (thinking) => h("span.source", SOURCES[thinking.source]);

function toolCall(call, linkTo) {
  const label = call.failed ? "Failed" : "Result";
  return h(".card.call",
    h("header", icon("tool"), h("b.mono", call.name), call.hosted && badge("run by the provider")),
    h(".field", h("span.label", "Arguments"), h("", code(call.arguments))),
    call.result !== null && h(`.field${call.failed ? ".failed" : ""}`,
      h("span.label", call.result_step ? h("a", { href: linkTo(call.result_step), title: `Sent to the model at step ${call.result_step}` }, label) : label),
      h("", code(call.result, 700))));
}

function offer(tool) {
  const summary = [
    h("span.tick", tool.chosen && icon("check")),
    h("b.mono", tool.name),
    tool.chosen && badge("chosen", "accent"),
    tool.state !== "kept" && badge(...TOOL_STATES[tool.state]),
    h("span.about", tool.description.slice(0, 300)),
  ];
  return disclosure(`.offer${tool.chosen ? ".chosen" : ""}`, summary,
    () => [tool.description.length > 120 && prose(tool.description), tool.parameters ? code(tool.parameters) : h("p.faint", "No parameters")]);
}

export function settings({ provider, api, model, parameters, stop_reason, usage }) {
  const tokens = Object.entries(usage ?? {}).map(([name, value]) => [name.replace("_", " "), value && figure(value)]);
  return facts([["model", model], ["format", `${provider} ${api}`], ["stop reason", stop_reason], ...tokens,
    ...Object.entries(parameters).map(([name, value]) => [name, asText(value)])]);
}

/** `showUntil(time)` cuts a streamed answer back to what had arrived by then; null shows all. */
export function answerView(context, linkTo) {
  const { thinking, text, tools, tool_calls: calls } = context;
  const isAllThought = thinking?.source === "answer" && thinking.text === text.trim();
  const [thought, said] = [h(".thought"), h(".said")];
  const unoffered = calls.filter((call) => !call.hosted && tools.length && !tools.some((tool) => tool.name === call.name));
  const outcome = h(".parts",
    calls.length > 0 && section(calls.length > 1 ? "Tools called" : "Tool called", calls.map((call) => toolCall(call, linkTo))),
    unoffered.map((call) => notice("warn", `${call.name} is not among the tools on offer.`)));
  let shownPieces;

  function showUntil(time) {
    const arrived = time === null ? context.pieces : context.pieces.filter(([at]) => at <= time);
    if (shownPieces === arrived.length) return;
    shownPieces = arrived.length;
    const isWhole = arrived.length === context.pieces.length;
    const soFar = (kind) => arrived.filter((piece) => piece[1] === kind).map((piece) => piece[2]).join("");
    const partThought = () => (thinking?.source === "provider" ? soFar("reasoning") : isAllThought ? soFar("text") : "");
    fill(thought, prose(isWhole ? thinking?.text : partThought(), LONGEST));
    fill(said, prose(isWhole ? text : soFar("text"), LONGEST));
    outcome.hidden = !isWhole;
  }

  showUntil(null);
  const ranked = tools.toSorted((a, b) => b.chosen - a.chosen);
  const parts = (effects) => [
    context.error && notice("bad", context.error),
    context.refused && notice("warn", "The model refused."),
    context.filtered && notice("warn", "The provider's filter stopped this answer."),
    thinking && section(["Reasoning", sourceNote(thinking)], thought),
    text && !isAllThought && section("Answer", said),
    !thinking && calls.length > 0 && h("p.faint", "The model gave no reasoning for this choice."),
    outcome,
    effects,
    tools.length > 0 && section(["Tools on offer", h("span.source", tools.filter((tool) => tool.state !== "dropped").length)],
      h(".card.offers", ranked.map(offer))),
    disclosure(".fold", "Model, parameters and tokens", () => settings(context)),
  ];
  return { parts, showUntil };
}
