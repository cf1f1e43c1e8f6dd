// A unified diff, with line numbers and with the changed part of each edited line marked.

import { fill, h } from "./dom.js";
import { count } from "./words.js";

const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const SIGNS = { "+": "added", "-": "removed", " ": "same" };

function parse(diff) {
  let [old, now] = [0, 0];
  return diff.split("\n").slice(0, -1).map((line) => {
    const [hunk, kind] = [HUNK.exec(line), SIGNS[line[0]]];
    if (hunk) [old, now] = [Number(hunk[1]), Number(hunk[2])];
    if (!kind) return { kind: hunk ? "hunk" : "remark", text: line };
    return { kind, sign: line[0], text: line.slice(1), old: kind !== "added" && old++, now: kind !== "removed" && now++ };
  });
}

/** Where as many lines came as went, each is taken for an edit of the one in its place. */
function pairEdits(lines) {
  const kinds = lines.map((line) => line.sign ?? " ").join("");
  for (const { index, 1: gone, 2: come } of kinds.matchAll(/(-+)(\+*)/g)) {
    for (let at = index; gone.length === come.length && at < index + gone.length; at++) {
      const [one, other] = [lines[at], lines[at + gone.length]];
      [one.partner, other.partner] = [other.text, one.text];
    }
  }
  return lines;
}

function marked({ kind, text, partner }) {
  if (partner === undefined) return text;
  const [own, other] = [[...text], [...partner]];
  const most = Math.min(own.length, other.length);
  let [start, end] = [0, 0];
  while (start < most && own[start] === other[start]) start++;
  while (start + end < most && own.at(-1 - end) === other.at(-1 - end)) end++;
  const piece = (from, to) => own.slice(from, to).join("");
  return [piece(0, start), h(kind === "added" ? "ins" : "del", piece(start, own.length - end)), piece(own.length - end)];
}

function row(line) {
  return h(`.${line.kind}`, h("span.gutter", line.old), h("span.gutter", line.now), h("span.text", line.sign, marked(line)));
}

export function diffView(diff, most = 80) {
  const [lines, element] = [pairEdits(parse(diff)), h(".patch.mono")];
  const show = (limit) => fill(element, lines.slice(0, limit).map(row), lines.length > limit &&
    h("button.more", { onclick: () => show(limit + 2000) }, `Show ${count(Math.min(2000, lines.length - limit), "more line")}`));
  return show(most);
}

export function diffSize(diff) {
  const [added, removed] = [/^\+/gm, /^-/gm].map((sign) => diff.match(sign)?.length ?? 0);
  return h("span.size", h("span.good", `+${added}`), " ", h("span.bad", `−${removed}`));
}

/** A changed path with its diff, or with why it has none. */
export function fileCard({ path, change, type, diff }, href) {
  return h(".card.changed-file",
    h("header", h(href ? "a.mono" : "span.mono", { href }, path), h("span.faint", type === "link" ? `link ${change}` : change), diff && diffSize(diff)),
    diff ? diffView(diff) : type !== "link" && h("p.faint", diff === "" ? "No line changed." : "The trace has no text to compare."));
}
