// The left pane of a run: its steps, its flags, and a search through it.

import { debounced, fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { rowContent } from "./row.js";
import { empty, failure, loading } from "./states.js";
import { virtualList } from "./virtual.js";
import { count, figure, flagName } from "./words.js";

const ROW_HEIGHT = 44;
const MOST_FLAGS = 500;

function stepList(session, linkTo) {
  /** The indices of the steps that are listed, or null for all. A folded step is listed while it is shown. */
  let listed = null;
  function render(place) {
    const index = listed?.[place] ?? place;
    const [step, row] = [session.numbers[index], session.rows[index]];
    return h(`a.row${row?.subagent ? ".nested" : ""}${row?.isFolded ? ".folded" : ""}`,
      { href: linkTo(step), tabindex: -1, "aria-current": step === session.step && "step" },
      row ? rowContent(row) : [h("span.number", step), h("span.skeleton")],
      session.divergencesAt(step).length > 0 && h("span.mark.divergence", { title: "Divergence" }, icon("divergence")),
      session.flagsAt(step).length > 0 && h("span.mark.flag", { title: "Flagged" }, icon("flag")));
  }
  const list = virtualList({
    rowHeight: ROW_HEIGHT, length: () => listed?.length ?? session.about.steps, render, signal: session.signal,
    onRange: (first, end) => session.needRows(first, end).catch((error) => session.fail(error)),
  });
  const note = h("p.aside.folding", { hidden: true });
  let folded = 0;
  const reveal = () => list.reveal(listed ? listed.indexOf(session.index) : session.index);
  function relist() {
    const before = listed?.length;
    listed = folded ? [...session.numbers.keys()].filter((index) => index === session.index || !session.isHidden(index)) : null;
    list.redraw();
    return before !== listed?.length;
  }
  session.on("rows marks", () => {
    folded = session.rows.filter((row) => row.isFolded).length;
    note.hidden = !folded;
    fill(note, `${count(folded, "minor step")} ${session.hidesFolded ? "hidden" : "shown"}`,
      h("button.more", { onclick: () => session.toggleFolded() }, session.hidesFolded ? "Show" : "Hide"));
    if (relist()) reveal();
  });
  session.on("step", () => (folded && relist(), reveal()));
  return { element: h(".steps", note, list.element), reveal };
}

function flagList(session, linkTo) {
  if (!session.hasFlags) return loading("Looking for trouble…");
  if (!session.flags.length) {
    return empty("No flags", "No repeated call, tool error, cut-off answer, dropped task or duplicated write.");
  }
  const more = session.flags.length - MOST_FLAGS;
  return [
    session.flags.slice(0, MOST_FLAGS).map((flag) => h("a.hit", { href: linkTo(flag.step) },
      h("b", h("span.mark.flag", icon("flag")), flagName(flag.kind), h("span.faint", `step ${flag.step}`)),
      h("span", flag.message))),
    more > 0 && h("p.aside", `${figure(more)} more. Press F to go through them all.`),
  ];
}

function matchList({ matches, total }, session, linkTo) {
  if (!total) return empty("No match", "The search reads prompts, answers, reasoning, bodies, output and files.");
  return [
    h("p.aside", { role: "status" }, count(total, "step"), total > matches.length && `, the first ${matches.length} shown`),
    matches.map((found) => h("a.hit", { href: linkTo(found.step) },
      h("b", session.row(found.step)?.title ?? "", h("span.faint", `step ${found.step}`)),
      h("span", found.before.replace(/^(?=.{60})\S*\s/s, "… "), h("mark", found.match),
        found.after.length < 60 ? found.after : found.after.replace(/\s\S*$/, " …")))),
  ];
}

export function sidebar(session, linkTo) {
  const [steps, other, flagCount] = [stepList(session, linkTo), h(".scroll"), h("span.faint")];
  const search = h("input", { type: "search", placeholder: "Search", "aria-label": "Search this run" });
  const tab = (name, ...label) => h("button", { onclick: () => ((search.value = ""), show(name)) }, label);
  const tabs = { steps: tab("steps", "Steps"), flags: tab("flags", "Flags", flagCount) };
  let shown;

  function show(name) {
    shown = name;
    for (const [key, button] of Object.entries(tabs)) button.setAttribute("aria-pressed", key === name);
    steps.element.hidden = name !== "steps";
    other.hidden = name === "steps";
    if (name === "steps") steps.reveal();
    if (name === "flags") fill(other, flagList(session, linkTo));
  }

  async function find() {
    const text = search.value;
    if (!text) return shown === "search" && show("steps");
    show("search");
    fill(other, loading("Searching…"));
    const result = await session.source.search(text).then((found) => matchList(found, session, linkTo), failure);
    if (search.value === text) fill(other, result);
  }

  search.addEventListener("input", debounced(find, 200));
  search.addEventListener("keydown", ({ key }) => {
    if (key === "Escape") search.blur();
    if (key === "Enter") other.querySelector("a.hit")?.focus(), other.querySelector("a.hit")?.click();
  });
  session.on("marks", () => {
    fill(flagCount, session.hasFlags && figure(session.flags.length));
    if (shown === "flags") show("flags");
  });
  show("steps");
  const element = h("nav.pane.sidebar", { "aria-label": "Steps" },
    h("header", h(".segments", Object.values(tabs)), search), steps.element, other);
  return { element, focusSearch: () => search.focus() };
}
