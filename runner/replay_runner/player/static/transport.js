// The controls under a run: play, step, speed, jumps, and the scrubber.

import { fill, h, select } from "./dom.js";
import { icon } from "./icons.js";
import { scrubber } from "./scrubber.js";
import { iconButton } from "./states.js";
import { clock, figure, sentence } from "./words.js";

export const SPEEDS = [0.5, 1, 2, 5];
export const JUMPS = { e: "error", f: "flag", d: "divergence", a: "approval" };

function jumpButtons(session, playback) {
  return Object.entries(JUMPS).map(([key, mark]) => {
    const total = h("span.faint");
    const onclick = (event) => (playback.pause(), session.jump(mark, event.shiftKey));
    const title = `Next ${mark} (${key.toUpperCase()})`;
    const button = h("button.quiet.jump", { "aria-label": `Next ${mark}`, title, disabled: true, onclick },
      h(`span.shape.${mark}`), h("span.name", sentence(mark)), total);
    session.on("marks", () => {
      const { length } = session.isLoaded ? session.marked(mark) : [];
      button.disabled = !length;
      fill(total, length ? figure(length) : "");
    });
    return button;
  });
}

export function transport(session, playback) {
  const settings = { size: session.about.run.lacks.includes("timing") ? "steps" : "duration" };
  const timeline = scrubber(session, playback, settings);
  const stepper = (label, name, by) => iconButton(label, name, () => {
    playback.pause();
    session.moveTo(session.indexAfter(by));
  });
  const play = h("button.primary.round", { onclick: () => playback.toggle() });
  const [place, time] = [h("b"), h("span.faint")];
  const speed = select("Speed", SPEEDS.map((value) => [value, `${value}×`]), 1,
    (value) => playback.set({ speed: Number(value) }));
  const skip = h("input", { type: "checkbox", checked: true, onchange: () => playback.set({ skipIdle: skip.checked }) });
  const sizes = ["duration", "tokens", "steps"].map((name) => [name, `Size by ${name}`]);
  const size = select("Size steps by", sizes, settings.size, (value) => {
    settings.size = value;
    timeline.draw();
  });

  function showSettings() {
    fill(play, icon(playback.isPlaying ? "pause" : "play"));
    play.setAttribute("aria-label", playback.isPlaying ? "Pause" : "Play");
    speed.value = playback.speed;
  }
  function showPosition() {
    const { about, step } = session;
    fill(place, step > 0 && `Step ${step}`);
    fill(time, !about.run.lacks.includes("timing") && `${clock(playback.time ?? session.row(step)?.at ?? 0)} of ${clock(about.duration)}`);
  }
  playback.addEventListener("change", showSettings);
  playback.addEventListener("tick", showPosition);
  session.on("step rows about", showPosition);
  showSettings();
  showPosition();
  return h("footer.transport",
    h(".controls",
      h(".group", stepper("Previous step", "back", -1), play, stepper("Next step", "forward", 1)),
      h(".position", place, time),
      h(".group", speed, h("label.check", skip, "Skip idle")),
      h(".group.jumps", jumpButtons(session, playback)),
      size),
    timeline.element);
}
