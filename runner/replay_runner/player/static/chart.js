// Draws the timeline: markers, lanes and the size of the context, over one axis.

import { assignLanes } from "./axis.js";
import { groupOf } from "./words.js";

/** Each band's top and height, in the order of the labels in transport.css. */
const MARKS = [0, 16];
const TRACK_BANDS = [[18, 18], [39, 18], [60, 10]];
const PLOT = [75, 33];

function palette(canvas) {
  const known = {};
  return (name) => {
    if (!known[name]) {
      canvas.style.color = `var(--${name})`;
      known[name] = getComputedStyle(canvas).color;
    }
    return known[name];
  };
}

const SHAPES = {
  approval: (pen, x, y) => pen.rect(x - 3.5, y - 3.5, 7, 7),
  flag: (pen, x, y) => (pen.moveTo(x, y - 5), pen.lineTo(x + 5, y + 4), pen.lineTo(x - 5, y + 4)),
  error: (pen, x, y) => pen.arc(x, y, 4, 0, 2 * Math.PI),
  divergence: (pen, x, y) => {
    pen.moveTo(x, y - 6), pen.lineTo(x + 5, y), pen.lineTo(x, y + 6), pen.lineTo(x - 5, y);
  },
};

function drawLanes(pen, colour, rows, place) {
  const places = assignLanes(rows);
  const drawnUntil = new Map();
  rows.forEach((row, index) => {
    const { track, lane, lanes } = places[index];
    const [exact, right] = place(row.step);
    const left = Math.floor(exact);
    const name = row.error ? "error" : groupOf(row.kind);
    const key = `${track} ${lane} ${name}`;
    if (right <= (drawnUntil.get(key) ?? -1)) return; // a long run has many steps to a pixel
    const width = right - left > 3 ? right - left - 1 : Math.max(2, right - left);
    const [top, height] = TRACK_BANDS[track];
    const pitch = (height + 1) / lanes.length;
    drawnUntil.set(key, left + width);
    pen.fillStyle = colour(name);
    pen.beginPath();
    pen.roundRect(left, top + lane * pitch, width, pitch - 1, width > 4 ? 2 : 0);
    pen.fill();
  });
}

function drawContextSize(pen, colour, calls, peak, place, width) {
  const [top, height] = PLOT;
  const y = (row) => top + height - (row.context_tokens / (peak || 1)) * (height - 2);
  const line = new Path2D();
  calls.forEach((row, index) => {
    line.lineTo(place(row.step)[0], y(row));
    line.lineTo(index + 1 < calls.length ? place(calls[index + 1].step)[0] : width, y(row));
  });
  Object.assign(pen, { strokeStyle: colour("llm"), fillStyle: colour("llm"), lineWidth: 1.25 });
  pen.stroke(line);
  line.lineTo(width, top + height);
  line.lineTo(place(calls[0].step)[0], top + height);
  pen.globalAlpha = 0.14;
  pen.fill(line);
  pen.globalAlpha = 1;
}

/** Returns the largest context, in tokens. */
export function drawChart(canvas, session, axis) {
  const { width, height } = canvas.getBoundingClientRect();
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const [pen, colour] = [canvas.getContext("2d"), palette(canvas)];
  const place = (step) => axis.span(session.indexOf(step)).map((share) => share * width);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.fillStyle = colour("sunken");
  for (const [top, size] of [...TRACK_BANDS, PLOT]) pen.fillRect(0, top, width, size);
  drawLanes(pen, colour, session.outline, place);
  if (!session.isLoaded) return 0;
  const calls = session.rows.filter((row) => row.kind === "llm");
  const peak = calls.reduce((most, row) => Math.max(most, row.context_tokens), 0);
  if (calls.length) drawContextSize(pen, colour, calls, peak, place, width);
  for (const [mark, shape] of Object.entries(SHAPES)) {
    pen.fillStyle = colour(mark);
    for (const step of session.marked(mark)) {
      if (mark === "flag" && session.row(step).error) continue; // its dot would cover the flag
      pen.beginPath();
      shape(pen, Math.min(width - 5, Math.max(5, place(step)[0] + 1)), MARKS[0] + MARKS[1] / 2);
      pen.fill();
    }
  }
  return peak;
}
