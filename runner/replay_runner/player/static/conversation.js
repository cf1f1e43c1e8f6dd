// The right pane of a run: the conversation as the model last saw it, and how it had changed.

import { asText, code, image, prose, wordDiff } from "./content.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { badge, empty, notice } from "./states.js";
import { count, sentence } from "./words.js";

const STATES = {
  added: ["added", "good"],
  dropped: ["dropped", "bad"],
  shortened: ["cut short", "warn"],
  changed: ["changed", "warn"],
};
const LONGEST = 500;
/** Of a long stretch of messages in one state, this many show at its start and at its end. */
const EDGES = { kept: [2, 1], added: [6, 6], dropped: [2, 1] };

function attachment({ kind, media_type: type, reference }) {
  return h("p.faint", icon("file"), " ", [kind, type, reference].filter(Boolean).join(" · ").slice(0, 300));
}

function message(item, isMarked) {
  const { role, state, diff, tool_calls: calls = [], tool_results: results = [], attachments = [], images = [] } = item;
  const names = results.map((result) => result.name).filter(Boolean).join(", ");
  return h(`article.message.${isMarked ? state : "kept"}`,
    h("header", h("b", role === "tool" ? "Tool result" : sentence(role)), names && h("span.mono.faint", names),
      item.stored && h("span.faint", "kept by the provider"),
      results.some((result) => result.is_error) && badge("error", "bad"),
      isMarked && state !== "kept" && badge(...STATES[state])),
    item.reasoning && h(".thought", prose(item.reasoning, LONGEST)),
    diff ? wordDiff(diff) : [prose(item.text, LONGEST), results.map((result) => code(result.content ?? "", LONGEST))],
    calls.map((call) => h(".asked", icon("tool"), h(".mono", prose(`${call.name}(${asText(call.arguments ?? {})})`, 240)))),
    attachments.filter((each) => each.reference || each.kind !== "image" || !images.length).map(attachment),
    images.map(image));
}

function stretches(messages) {
  const found = [];
  for (const item of messages) {
    if (found.at(-1)?.[0].state === item.state) found.at(-1).push(item);
    else found.push([item]);
  }
  return found;
}

function stretch(items, isMarked) {
  const [{ state }] = items;
  const [head, tail] = EDGES[state] ?? [items.length, 0];
  const draw = (some) => some.map((item) => message(item, isMarked));
  if (items.length <= head + tail + 1) return draw(items);
  const hidden = items.slice(head, -tail);
  const more = h("button.gap", { onclick: () => more.replaceWith(...draw(hidden)) },
    `Show ${count(hidden.length, `more ${state === "kept" ? "unchanged " : isMarked ? `${state} ` : ""}message`)}`);
  return [draw(items.slice(0, head)), more, draw(items.slice(-tail))];
}

function heading(context, linkTo) {
  const totals = Map.groupBy(context.messages, (item) => item.state);
  const seen = context.messages.length - (totals.get("dropped")?.length ?? 0);
  const tokens = context.usage?.input_tokens;
  const since = context.previous_step;
  return [
    h(".words", h("h2", `What the model saw at step ${context.step}`),
      h("span.faint", count(seen, "message"), tokens > 0 && ` · ${count(tokens, "token")}`, " · ",
        since ? ["since ", h("a", { href: linkTo(since) }, `step ${since}`)] : "a new conversation")),
    since && h(".actions", Object.entries(STATES).map(([state, [name, tone]]) =>
      totals.has(state) && badge(`${totals.get(state).length} ${name}`, tone))),
  ];
}

export function conversationPane(session, linkTo) {
  const [head, content] = [h("header"), h(".scroll.messages")];
  let shown;

  function draw() {
    const context = session.moment?.context ?? null;
    if (context === shown) return;
    shown = context;
    if (!context) {
      fill(head, h("h2", "What the model saw"));
      return fill(content, empty("No model call yet", "From the first one on, its conversation shows here."));
    }
    fill(head, heading(context, linkTo));
    fill(content,
      context.unseen_history && notice("plain", "The provider holds an earlier part of this conversation, which the trace does not have."),
      stretches(context.messages).map((items) => stretch(items, Boolean(context.previous_step))));
    showFirstChange();
  }

  /** A loss matters more than an addition, so it is what comes into view. */
  function showFirstChange() {
    const added = [...content.querySelectorAll(".added")];
    const loss = content.querySelector(".dropped, .shortened");
    const [first, last] = loss ? [loss, loss] : [added[0], added.at(-1)];
    const enough = last ? last.offsetTop + last.offsetHeight + 16 - content.clientHeight : 0;
    content.scrollTop = Math.min(enough, (first?.offsetTop ?? 0) - 16);
  }

  session.on("moment", draw);
  draw();
  requestAnimationFrame(showFirstChange);
  return h("section.pane.conversation", { "aria-label": "Context" }, head, content);
}
