// A run's conversations as a tree of subagents, each with its tokens and cost.

import { dialog, h } from "./dom.js";
import { icon } from "./icons.js";
import { badge } from "./states.js";
import { cost, count, figure, usageNote } from "./words.js";

const MOST_SHOWN = 500;

function* inTreeOrder(children, parent = null, depth = 0) {
  for (const agent of children.get(parent) ?? []) {
    yield [agent, depth];
    yield* inTreeOrder(children, agent.step, depth + 1);
  }
}

function figures(usage) {
  const tokens = (number) => (usage.guessed ? "~" : "") + figure(number);
  return [figure(usage.calls), tokens(usage.input_tokens), tokens(usage.output_tokens), cost(usage) ?? "–"]
    .map((text) => h("td.figure", text));
}

function agentRow([agent, depth], session, linkTo) {
  const { started_by: asked } = agent;
  const name = h(".agent", { "data-depth": depth },
    h(".line", h("a.cover", { href: linkTo(agent.step), title: agent.task }, agent.task || `Step ${agent.step}`), depth > 0 && badge("subagent", "accent")),
    h(".detail", [...agent.models, `from step ${agent.step}`].join(" · "),
      asked && [" · ", h("a.over", { href: linkTo(asked.step) }, `started by ${asked.name} at step ${asked.step}`)]),
    agent.answer && h(".detail", { title: agent.answer }, `Last said: ${agent.answer}`));
  name.style.marginLeft = `${Math.max(0, Math.min(depth, 8) * 22 - 16)}px`;
  return h("tr", { "aria-current": agent.steps.includes(session.step) && "true" }, h("td.name", name), figures(agent.usage));
}

function show(session, linkTo) {
  const { agents, usage } = session.overview;
  const tree = [...inTreeOrder(Map.groupBy(agents, (agent) => agent.parent))];
  const heads = ["Calls", "Tokens in", "Tokens out", "Cost"];
  dialog(tree.length > 1 ? "Agents, tokens and cost" : "Tokens and cost", h(".parts",
    h("table.list.agents", h("thead", h("tr", h("th", "Conversation"), heads.map((name) => h("th.figure", name)))),
      h("tbody", tree.slice(0, MOST_SHOWN).map((entry) => agentRow(entry, session, linkTo))),
      tree.length > 1 && h("tfoot", h("tr", h("td", "The whole run"), figures(usage)))),
    tree.length > MOST_SHOWN && h("p.faint", `${count(tree.length - MOST_SHOWN, "more conversation")} are in the total.`),
    h("p.faint", usageNote(usage)))).classList.add("wide", "wider");
}

export function agentsButton(session, linkTo) {
  const { length } = session.overview?.agents ?? [];
  return length > 0 && h("button", { onclick: () => show(session, linkTo) }, icon("llm"),
    length > 1 ? ["Agents", h("span.faint", figure(length))] : "Tokens");
}
