// "Fork from here": edits the answer that a step got, and runs the agent on from it.

import { ask, episodePath } from "./api.js";
import { dialog, fill, h, select } from "./dom.js";
import { icon } from "./icons.js";
import { followJob } from "./job.js";
import { compareLink } from "./links.js";
import { errorNotice, loading, notice } from "./states.js";
import { hasCode, sentence } from "./words.js";

const FORKABLE = ["llm", "http", "mcp", "tool", "approval", "sql", "redis", "grpc", "mail"];
const FAULTS = {
  429: ["Rate limit", "Status 429, with Retry-After"],
  500: ["Server error", "Status 500"],
  timeout: ["Timeout", "No answer comes"],
  cut: ["Cut stream", "Half of the body, then a dropped connection"],
  malformed: ["Malformed JSON", "The document stops in the middle"],
  error: ["Tool error", "The tool fails"],
};

const field = (label, control) => h("label.labelled", h("span", label), control);

function textArea(text, least, attributes = {}) {
  const lines = text.split("\n").reduce((sum, line) => sum + Math.ceil((line.length + 1) / 80), 0);
  const element = h("textarea", { rows: Math.max(least, Math.min(12, lines)), spellcheck: "false", ...attributes });
  element.value = text; // as it is, since it is sent back
  return element;
}

// Each editor gives its `parts`, and a `read` that returns its share of the request.

function choices(name, options, chosen) {
  const parts = h(".options", { role: "radiogroup", "aria-label": sentence(name) }, options.map(([value, label, about]) =>
    h("label.check", h("input", { type: "radio", name, value, checked: value === chosen }), h("b", label), about)));
  return { parts, read: () => ({ [name]: parts.querySelector(":checked").value }) };
}

function answerEditor({ answer, tool_calls: calls, tools }) {
  const [text, list] = [textArea(answer, 2), h(".parts.calls")];
  function add({ name, arguments: given }) {
    const card = h(".card.call",
      h(".line", h("input", { value: name, list: "offered-tools", placeholder: "Tool", "aria-label": "Tool", required: true }),
        h("button.quiet", { type: "button", onclick: () => card.remove() }, "Remove")),
      textArea(given, 2, { "aria-label": "Arguments" }));
    list.append(card);
  }
  calls.forEach(add);
  return {
    parts: [field("Text", text), list, h("datalist", { id: "offered-tools" }, tools.map((value) => h("option", { value }))),
      h("", h("button", { type: "button", onclick: () => add({ name: "", arguments: "{}" }) }, "Add a tool call"))],
    read: () => ({
      answer: text.value,
      tool_calls: [...list.children].map((card) =>
        ({ name: card.querySelector("input").value, arguments: card.querySelector("textarea").value })),
    }),
  };
}

function resultEditor({ kind, result, status }) {
  const text = textArea(result ?? "", 5, { placeholder: result === null && "The recorded body is not text. Leave this empty to keep it." });
  const code = kind === "http" && h("input", { type: "number", min: 200, max: 599, value: status ?? 200, required: true });
  const recorded = text.value;
  return {
    parts: [code && field("Status", code), field(code ? "Body" : "Result, as JSON or text", text)],
    // A body that was left alone is not sent, so that it keeps its bytes and headers.
    read: () => ({ ...(code && { status: code.valueAsNumber }), ...(!(code && text.value === recorded) && { result: text.value }) }),
  };
}

function approvalEditor({ approval }) {
  const option = (value) => [value, sentence(value), value === approval && "as recorded"];
  return choices("approval", ["granted", "denied"].map(option), approval);
}

function editorsOf(draft) {
  const own = draft.kind === "model" ? { Answer: answerEditor(draft) }
    : draft.kind === "approval" ? { Approval: approvalEditor(draft) } : { Result: resultEditor(draft) };
  const faults = draft.faults.map((fault) => [fault, ...FAULTS[fault]]);
  return faults.length ? { ...own, Fault: choices("fault", faults, draft.faults[0]) } : own;
}

function editForm(draft, run, submit) {
  const [editors, pane] = [editorsOf(draft), h(".parts.editor")];
  const tabs = Object.keys(editors).map((name) => h("button", { type: "button", onclick: () => show(name) }, name));
  const codes = [["recorded", "Recorded code"], ["current", "Current code"]].slice(hasCode(run) ? 0 : 1);
  const code = select("Code", codes, codes[0][0], () => {});
  let shown;
  function show(name) {
    shown = editors[name];
    for (const tab of tabs) tab.setAttribute("aria-pressed", tab.textContent === name);
    fill(pane, shown.parts);
  }
  show(Object.keys(editors)[0]);
  const onsubmit = (event) => (event.preventDefault(), submit({ at: draft.at, call: draft.call, code: code.value, ...shown.read() }));
  return h("form.parts", { onsubmit }, tabs.length > 1 && h(".segments", tabs), pane,
    h("footer", h("span.faint", "Offline: no model is called, and no write is sent."), code, h("button.primary", icon("fork"), "Run the fork")));
}

async function forkDialog({ id, run }, { step, row }, call) {
  const [content, problem] = [h(".parts", loading("Reading the step…")), h(".notices", { role: "alert" })];
  const element = dialog(`Fork at step ${step}: ${call ? `model call ${call}` : row.title}`, h(".parts", problem, content));
  element.classList.add("wide");
  let form;

  async function start(edit) {
    fill(problem);
    try {
      const report = await followJob(`${episodePath(id)}/fork`, edit, content);
      if (!report) return fill(content, form);
      const href = compareLink(id, report.replay_id);
      if (!report.notes.length) return element.open && (location.hash = href);
      fill(problem, report.notes.map((note) => notice("warn", sentence(note), ". ", h("a", { href }, "Compare the runs"))));
    } catch (error) {
      fill(problem, errorNotice(error));
    }
    fill(content, form);
  }

  try {
    form = editForm(await ask(`${episodePath(id)}/steps/${step}/draft${call ? `?call=${call}` : ""}`), run, start);
  } catch (error) {
    fill(problem, errorNotice(error));
  }
  fill(content, form);
}

/** Each model call of a WebSocket session has a button of its own, and `call` is its number. */
export function forkButton({ about, source }, event, call) {
  const isRunnable = source.isServed && !about.open && !about.run.lacks.includes("content");
  return isRunnable && FORKABLE.includes(event.kind) && !event.made_by && !event.setup && Boolean(call || !event.llm_calls) &&
    h("button", { onclick: () => forkDialog(about, event, call) }, icon("fork"), "Fork from here");
}
