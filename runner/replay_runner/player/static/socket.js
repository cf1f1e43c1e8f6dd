// The model calls of a WebSocket session, which is one step.

import { settings } from "./answer.js";
import { code, prose } from "./content.js";
import { disclosure, h } from "./dom.js";
import { forkButton } from "./fork.js";
import { icon } from "./icons.js";
import { badge, notice, section } from "./states.js";

const LONGEST = 6000;
const MOST_OPEN = 20;

const field = (label, content) => h(".field", h("span.label", label), h("", content));

function toolCall(call, result) {
  return h(".card.call",
    h("header", icon("tool"), h("b.mono", call.name), call.hosted && badge("run by the provider")),
    field("Arguments", code(call.arguments)),
    result && field(result.is_error ? "Failed" : "Result", code(result.content, 700)));
}

function message({ role, text, tool_calls: calls, tool_results: results }) {
  return field(role, [prose(text, LONGEST), calls.map((call) => toolCall(call)), results.map((result) => code(result.content, 700))]);
}

function callParts(call, results) {
  return [
    disclosure(".fold", `Sent: ${call.messages.map(({ role }) => role).join(", ").slice(0, 100) || "no message"}`, () => h(".card.call", call.messages.map(message))),
    call.error && notice("bad", call.error),
    call.refused && notice("warn", "The model refused."),
    call.cut_off && notice("warn", "The answer was cut off."),
    call.reasoning && h(".thought", prose(call.reasoning, LONGEST)),
    call.text && h(".said", prose(call.text, LONGEST)),
    call.tool_calls.map((made) => toolCall(made, results.get(made.id))),
    disclosure(".fold", "Model, parameters and tokens", () => settings(call)),
  ];
}

export function socketView(session, event) {
  const sent = event.llm_calls.flatMap((call) => [...call.hosted_results, ...call.messages.flatMap((each) => each.tool_results)]);
  const results = new Map(sent.map((result) => [result.call_id, result]));
  return event.llm_calls.map((call, index) => {
    const parts = () => h(".parts", callParts(call, results), h("", forkButton(session, event, index + 1)));
    const title = `Model call ${index + 1}`;
    return index < MOST_OPEN ? section(title, parts()) : disclosure(".fold", title, parts);
  });
}
