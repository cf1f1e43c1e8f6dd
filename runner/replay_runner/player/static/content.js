// Recorded content: text, JSON, images and differences. It is never markup, and never a link.

import { fill, h } from "./dom.js";
import { count, figure } from "./words.js";

const IMAGE_TYPES = { iVBORw0KGgo: "png", "/9j/": "jpeg", R0lGOD: "gif", UklGR: "webp" };
const INLINE_IMAGE = /((?:iVBORw0KGgo|\/9j\/|R0lGOD|UklGR)[A-Za-z0-9+/_-]{64,}={0,2})/;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{[]\s*[}\]]|[{}[\],:]|[^\s"{}[\],:]+/g;
const LARGEST_PRETTY = 1 << 21;
const AROUND_A_CHANGE = 120;

/** Null unless the bytes are one of the formats that cannot hold a script. */
export function image(base64) {
  const start = Object.keys(IMAGE_TYPES).find((signature) => base64.startsWith(signature));
  if (!start) return null;
  const src = `data:image/${IMAGE_TYPES[start]};base64,${base64.replaceAll("-", "+").replaceAll("_", "/")}`;
  const element = h("img.picture", { src, alt: "A recorded image" });
  element.addEventListener("click", () => element.classList.toggle("whole"));
  element.addEventListener("error", () => element.replaceWith(clamped("", base64, 80)));
  return element;
}

function clamped(selector, text, most) {
  const element = h(`.text${selector}`);
  if (text.length <= most * 1.2) return fill(element, text);
  const more = h("button.more", { onclick: () => fill(element, text) },
    `Show all ${figure(text.length)} characters`);
  return fill(element, text.slice(0, most), "… ", more);
}

function withImages(selector, text, most) {
  const parts = text.split(INLINE_IMAGE);
  const rest = parts.map((part, index) => (index % 2 ? "(image below)" : part)).join("");
  return [clamped(selector, rest, most), parts.filter((_, index) => index % 2).map(image)];
}

/** By tokens, because parsing would round large numbers and merge repeated keys. */
function indented(text) {
  if (text.length > LARGEST_PRETTY || !/^\s*[{[]/.test(text)) return text;
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 40))}`;
  return text.match(JSON_TOKEN).map((token) => {
    if (token === "{" || token === "[") return depth++, token + line();
    if (token === "}" || token === "]") return depth--, line() + token;
    return token === "," ? `,${line()}` : token === ":" ? ": " : token;
  }).join("");
}

export const prose = (text, most = 1500) => text && withImages("", text, most);
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));

export function code(value, most = 1500) {
  const text = asText(value);
  return withImages(".code", text.length > 60 ? indented(text) : text, most);
}

/** A body from the API, which has `text` or `base64`. */
export function body(part, most = 4000) {
  if (part.base64) {
    const size = Math.floor((part.base64.replace(/=+$/, "").length * 3) / 4);
    return image(part.base64) ?? h("p.faint", `${count(size, "byte")}, not text`);
  }
  return part.text ? code(part.text, most) : h("p.faint", "Empty");
}

function unchanged(text, isFirst, isLast) {
  const head = isFirst ? "" : text.slice(0, AROUND_A_CHANGE);
  const tail = isLast ? "" : text.slice(-AROUND_A_CHANGE);
  if (text.length < head.length + tail.length + 2 * AROUND_A_CHANGE) return text;
  const element = h("span");
  const more = h("button.more", { onclick: () => fill(element, text) },
    `… ${figure(text.length - head.length - tail.length)} unchanged characters …`);
  return fill(element, head, more, tail);
}

/** `side` is "old", "new", or left out for both in one text. */
export function wordDiff(segments, side) {
  return h(".text.diff", segments.map(([old, now], index) => {
    if (old === now) return unchanged(old, index === 0, index === segments.length - 1);
    return [side !== "new" && old && h("del", old), side !== "old" && now && h("ins", now)];
  }));
}

export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h("dl.facts", given.map(([name, value]) => [h("dt", name), h("dd", value)]));
}
