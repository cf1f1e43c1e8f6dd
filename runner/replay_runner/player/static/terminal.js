// Plays a terminal session back, from the screens that the server worked out.

import { lastAtMost } from "./axis.js";
import { dialog, fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { errorNotice, loading, notice } from "./states.js";
import { clock } from "./words.js";

const LONGEST_WAIT = 1; // seconds
const COLOURS = {
  black: "#3b4252", red: "#f7768e", green: "#9ece6a", brown: "#e0af68", blue: "#7aa2f7", magenta: "#bb9af7",
  cyan: "#7dcfff", white: "#d5d8e2",
};
const [INK, PAPER] = ["#d5d8e2", "#14161c"];

const colour = (name) => (/^[0-9a-f]{6}$/.test(name) ? `#${name}` : COLOURS[name.replace(/^b[rf]ight/, "")]);

/** A character from another font has a width of its own, and would push the rest of its row aside. */
const cells = (text) => text.split(/([\u2190-\u24ff\u25a0-\u2bff])/).map((part, index) => (index % 2 ? h("i", part) : part));

function span([text, ink, paper, marks]) {
  const element = h("span", cells(text));
  const pair = marks.includes("r") ? [colour(paper) ?? PAPER, colour(ink) ?? INK] : [colour(ink), colour(paper)];
  Object.assign(element.style, {
    color: pair[0] ?? "", background: pair[1] ?? "", fontWeight: marks.includes("b") ? "700" : "",
    fontStyle: marks.includes("i") ? "italic" : "", textDecoration: marks.includes("u") ? "underline" : "",
  });
  return element;
}

/** Gives the screen's element, and a function that draws a frame on it. */
function screen({ rows, columns, frames, lines }) {
  const elements = Array.from({ length: rows }, () => h(""));
  const element = h(".screen", { role: "group", "aria-label": "Screen" }, elements);
  element.style.setProperty("--columns", columns);
  element.style.setProperty("--rows", rows);
  let drawn = [];
  return [element, (index) => {
    const wanted = frames[index].rows;
    elements.forEach((row, y) => wanted[y] !== drawn[y] && fill(row, lines[wanted[y] ?? 0].map(span)));
    drawn = wanted;
  }];
}

function player(terminal, start) {
  const times = terminal.frames.map((frame) => frame.at);
  const [[element, draw], end] = [screen(terminal), times.at(-1)];
  const [play, place] = [h("button.primary.round", { onclick: toggle }), h("span.faint")];
  const slider = h("input", { type: "range", "aria-label": "Time", min: 0, max: end, step: "any",
    oninput: () => (pause(), show(slider.valueAsNumber)) });
  let [time, request] = [0, null];

  function show(wanted) {
    slider.value = time = Math.min(wanted, end);
    draw(lastAtMost(times, time + 1e-6));
    fill(place, `${clock(time)} of ${clock(end)}`);
  }
  function label(name) {
    fill(play, icon(name.toLowerCase())).setAttribute("aria-label", name);
  }
  function pause() {
    cancelAnimationFrame(request);
    request = null;
    label("Play");
  }
  function toggle() {
    if (request !== null) return pause();
    if (time >= end) show(0);
    label("Pause");
    let last = performance.now();
    const tick = () => {
      const [now, next] = [performance.now(), times.find((at) => at > time) ?? end];
      show(Math.max(time + Math.min(0.25, (now - last) / 1000), next - LONGEST_WAIT));
      last = now;
      if (time < end && element.isConnected) request = requestAnimationFrame(tick);
      else pause();
    };
    request = requestAnimationFrame(tick);
  }

  pause();
  show(start);
  return [h(".terminal", element), h("footer.playing", play, slider, place),
    terminal.is_cut && notice("plain", "Only the first 2 MB of the output are played.")];
}

/** The session, stopped at `start` seconds. */
export function terminalView(session, start) {
  const element = h(".parts", loading("Drawing the screens…"));
  session.terminal().then(
    (terminal) => fill(element, terminal.frames.length ? player(terminal, start) : h("p.faint", "The terminal showed nothing.")),
    (error) => fill(element, errorNotice(error)),
  ).then(() => element.closest("dialog")?.querySelector(".playing button")?.focus());
  return element;
}

export function terminalButton(session) {
  const show = () => dialog("Terminal", terminalView(session, session.row(session.step)?.at ?? 0)).classList.add("wide", "wider");
  return session.about.terminal_stream && h("button", { onclick: show }, icon("output"), "Terminal");
}
