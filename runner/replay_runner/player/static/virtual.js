// A list of equal rows, of which only those in view exist.

import { fill, h } from "./dom.js";

const SPARE_ROWS = 6;

export function virtualList({ rowHeight, length, render, onRange, signal }) {
  const sheet = h(".sheet");
  const element = h(".virtual", { onscroll: draw }, sheet);
  const rows = new Map();
  let [current, wanted] = [null, null];

  function draw() {
    sheet.style.height = `${length() * rowHeight}px`;
    const { clientHeight } = element;
    if (!clientHeight) return; // not on the page yet; it is drawn when it gets its size
    if (wanted !== null) {
      const top = wanted * rowHeight;
      const [least, most] = [top + 2 * rowHeight - clientHeight, top - rowHeight];
      const near = Math.min(Math.max(element.scrollTop, least), most);
      element.scrollTop = Math.abs(near - element.scrollTop) > 2 * rowHeight ? (least + most) / 2 : near;
      wanted = null;
    }
    const first = Math.max(0, Math.floor(element.scrollTop / rowHeight) - SPARE_ROWS);
    const end = Math.min(length(), Math.ceil((element.scrollTop + clientHeight) / rowHeight) + SPARE_ROWS);
    for (const [index, row] of rows) {
      if (index < first || index >= end) row.remove(), rows.delete(index);
    }
    for (let index = end - 1; index >= first; index--) {
      if (rows.has(index)) continue;
      rows.set(index, sheet.insertBefore(render(index), rows.get(index + 1) ?? null));
      rows.get(index).style.top = `${index * rowHeight}px`;
    }
    onRange?.(first, end);
  }

  const resized = new ResizeObserver(() => draw());
  resized.observe(element);
  signal.addEventListener("abort", () => resized.disconnect());
  return {
    element,
    redraw() {
      fill(sheet);
      rows.clear();
      draw();
    },
    /** Makes it the current row. Only that and the one before are built again. */
    reveal(index) {
      for (const changed of [current, index]) rows.get(changed)?.remove(), rows.delete(changed);
      wanted = current = index;
      draw();
    },
  };
}
