// The keyboard of the run view.

import { dialog, h } from "./dom.js";
import { JUMPS, SPEEDS } from "./transport.js";

const HELP = [
  [["Space"], "Play or pause"],
  [["←", "→"], "One step back or on"],
  [["Page Up", "Page Down"], "Ten steps"],
  [["Home", "End"], "First or last step"],
  [["[", "]"], "Previous or next model call"],
  [["E", "F", "D", "A"], "Next error, flag, divergence or approval; with Shift, the previous"],
  [["−", "+"], "Slower or faster"],
  [["/"], "Search this run"],
];

export function showKeys() {
  dialog("Keys", h("dl.keys", HELP.map(([keys, job]) => [h("dt", keys.map((key) => h("kbd", key))), h("dd", job)])));
}

export function isTyping({ target, ctrlKey, metaKey, altKey }) {
  return ctrlKey || metaKey || altKey || document.querySelector("dialog[open]") ||
    target.matches("input:not([type=checkbox]), textarea, select");
}

function destination(key, session, isOnSlider) {
  const { numbers, step, rows } = session;
  const up = isOnSlider ? 1 : -1; // a slider's value grows upwards, and a list's downwards
  const by = { ArrowRight: 1, ArrowLeft: -1, ArrowUp: up, ArrowDown: -up, PageUp: 10 * up, PageDown: -10 * up };
  if (key in by) return numbers[session.indexAfter(by[key])];
  if (key === "]") return rows.find((row) => row?.kind === "llm" && row.step > step)?.step;
  if (key === "[") return rows.findLast((row) => row?.kind === "llm" && row.step < step)?.step;
  return { Home: numbers[0], End: numbers.at(-1) }[key];
}

export function listenToKeys(session, playback, focusSearch) {
  // A control that was clicked gives the keys back, so that space plays and does not click it again.
  let usesPointer = false;
  const release = (selector) => ({ target }) => usesPointer && target.closest(selector)?.blur();
  addEventListener("pointerdown", () => (usesPointer = true), { signal: session.signal });
  addEventListener("click", release("button, summary, input[type=checkbox]"), { signal: session.signal });
  addEventListener("change", release("select"), { signal: session.signal });

  addEventListener("keydown", (event) => {
    const { key, target } = event;
    usesPointer = false;
    if (isTyping(event) || (target.matches(".scroll") && /Up|Down/.test(key))) return;
    const step = destination(key, session, target.matches("[role=slider]"));
    const faster = { "+": 1, "=": 1, "-": -1 }[key];
    if (step !== undefined) playback.pause(), session.go(step);
    else if (key.toLowerCase() in JUMPS) playback.pause(), session.jump(JUMPS[key.toLowerCase()], event.shiftKey);
    else if (key === " " && !target.matches("button, summary, input")) playback.toggle();
    else if (faster) playback.set({ speed: SPEEDS[SPEEDS.indexOf(playback.speed) + faster] ?? playback.speed });
    else if (key === "/") focusSearch();
    else if (key === "?") showKeys();
    else return;
    event.preventDefault();
  }, { signal: session.signal });
}
