// The timeline as a slider. Its keys are the run's own: see keys.js.

import { TRACKS, evenAxis, makeAxis } from "./axis.js";
import { drawChart } from "./chart.js";
import { fill, h } from "./dom.js";
import { clock, compact, count, flagName } from "./words.js";

export function scrubber(session, playback, settings) {
  const [canvas, cursor, peak] = [h("canvas"), h(".cursor"), h("small")];
  const tip = h(".tip", { hidden: true });
  const slider = h(".slider", { role: "slider", tabindex: 0, "aria-label": "Timeline", "aria-valuemin": 1 },
    canvas, cursor, tip);
  let axis;

  function moveCursor() {
    const [row, steps] = [session.row(session.step), session.numbers.at(-1)];
    if (!session.step) return;
    cursor.style.left = `${100 * axis.span(session.index)[0]}%`;
    slider.setAttribute("aria-valuemax", steps);
    slider.setAttribute("aria-valuenow", session.step);
    slider.setAttribute("aria-valuetext", `Step ${session.step} of ${steps}${row ? `: ${row.title}` : ""}`);
  }

  function draw() {
    const { outline, about } = session;
    axis = outline.length ? makeAxis(outline, settings.size, playback.skipIdle) : evenAxis(about.steps);
    const largest = drawChart(canvas, session, axis);
    fill(peak, largest ? `peak ${compact(largest)}` : "");
    moveCursor();
  }

  function pointed(event) {
    const { left, width } = slider.getBoundingClientRect();
    const share = Math.min(0.999999, Math.max(0, (event.clientX - left) / width));
    return { share, step: session.numbers[axis.indexAt(share)] };
  }

  function showTip({ share, step }) {
    const row = session.row(step);
    tip.hidden = !row;
    if (!row) return;
    const size = row.context_tokens && `${row.estimated ? "about " : ""}${count(row.context_tokens, "token")} in context`;
    const notes = [clock(row.at), size, ...session.flagsAt(step).map((flag) => flagName(flag.kind))];
    fill(tip, h("b", `${step} · ${row.title}`), h("span", notes.filter(Boolean).join(" · ")));
    Object.assign(tip.style, { left: `${100 * share}%`, translate: `${-100 * share}% 0` });
  }

  slider.addEventListener("pointerdown", (event) => {
    slider.setPointerCapture(event.pointerId);
    session.go(pointed(event).step);
  });
  slider.addEventListener("pointermove", (event) => {
    if (slider.hasPointerCapture(event.pointerId)) session.go(pointed(event).step);
    showTip(pointed(event));
  });
  slider.addEventListener("pointerleave", () => (tip.hidden = true));

  const resized = new ResizeObserver(draw);
  resized.observe(slider);
  session.signal.addEventListener("abort", () => resized.disconnect());
  addEventListener("themechange", draw, { signal: session.signal });
  playback.addEventListener("change", draw);
  session.on("marks", draw);
  session.on("step rows", moveCursor);
  draw();
  const labels = h(".labels", { "aria-hidden": "true" },
    h("span"), TRACKS.map((name) => h("span", name)), h("span", "Context", peak));
  return { element: h(".scrubber", labels, slider), draw };
}
