// Where each step lies along the timeline, and in which lane.

import { groupOf } from "./words.js";

const IDLE_KEPT = 0.2;
const OVERLAP_IGNORED = 0.002;
const MOST_LANES = 6;
export const TRACKS = ["Model", "Tools", "Output"];
const TRACK_OF = { llm: 0, tool: 1, http: 1, approval: 1 };

/** A server or a launcher that stays up, or a person who has not answered yet, is not work. */
const isWork = (row) => !["approval", "inbound", "command"].includes(row.kind) && row.title !== "(launch)";

/** Each step's start, and the seconds from it to the next. */
export function pacing(rows, skipIdle) {
  let latest = 0;
  let busyUntil = 0;
  const starts = rows.map((row) => (latest = Math.max(latest, row.at)));
  const lengths = rows.map((row, index) => {
    if (isWork(row)) busyUntil = Math.max(busyUntil, row.end);
    const gap = (starts[index + 1] ?? Math.max(busyUntil, starts[index])) - starts[index];
    return skipIdle ? Math.min(gap, Math.max(0, busyUntil - starts[index]) + IDLE_KEPT) : gap;
  });
  return { starts, lengths };
}

export function lastAtMost(sorted, value, length = sorted.length) {
  let [low, high] = [0, length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (sorted[middle] <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}

export function evenAxis(steps) {
  return {
    span: (index) => [index / steps, (index + 1) / steps],
    indexAt: (share) => Math.floor(share * steps),
  };
}

/** Positions are shares of the width. `size` is "steps", "duration" or "tokens". */
export function makeAxis(rows, size, skipIdle) {
  const { starts, lengths } = pacing(rows, skipIdle);
  const weights = size === "duration" ? lengths : rows.map((row) => row.tokens ?? 0);
  const sum = weights.reduce((a, b) => a + b, 0);
  if (size === "steps" || !sum) return evenAxis(rows.length);
  const least = (0.15 * sum) / rows.length; // so that an instant can still be seen and clicked
  const edges = [0];
  for (const weight of weights) edges.push(edges.at(-1) + weight + least);
  const total = edges.at(-1);
  function end(index) {
    if (size === "tokens") return edges[index + 1];
    const { at, end: ended } = rows[index];
    const last = ended > at ? Math.max(index, lastAtMost(starts, ended - 1e-9)) : index;
    return edges[last] + least + Math.min(Math.max(0, ended - starts[last]), lengths[last]);
  }
  return {
    span: (index) => [edges[index] / total, end(index) / total],
    indexAt: (share) => lastAtMost(edges, share * total, rows.length),
  };
}

/** Steps that overlap in time form a group, and share their track's height in lanes. */
export function assignLanes(rows) {
  const groups = TRACKS.map(() => []);
  return rows.map((row) => {
    const track = TRACK_OF[groupOf(row.kind)] ?? 2;
    const isOver = (end) => end <= row.at + OVERLAP_IGNORED;
    if (groups[track].every(isOver)) groups[track] = [];
    const lanes = groups[track];
    const free = lanes.findIndex(isOver);
    const lane = free >= 0 ? free : Math.min(lanes.length, MOST_LANES - 1);
    lanes[lane] = track === 2 ? 0 : Math.max(lanes[lane] ?? 0, row.end);
    return { track, lane, lanes };
  });
}
