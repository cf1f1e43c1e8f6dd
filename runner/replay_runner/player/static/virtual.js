// A list of equal rows, of which only those in view exist.

import { fill, h } from "./dom.js";

const SPARE_ROWS = 6;

export function virtualList({ rowHeight, length, render, onRange, signal }) {
  const shown = h("");
  const sheet = h(".sheet", shown);
  const element = h(".virtual", { onscroll: () => draw(false) }, sheet);
  let [range, wanted] = ["", null];

  function draw(always = true) {
    sheet.style.height = `${length() * rowHeight}px`;
    const { clientHeight } = element;
    if (wanted !== null && clientHeight) {
      const top = wanted * rowHeight;
      const [least, most] = [top + 2 * rowHeight - clientHeight, top - rowHeight];
      const near = Math.min(Math.max(element.scrollTop, least), most);
      element.scrollTop = Math.abs(near - element.scrollTop) > 2 * rowHeight ? (least + most) / 2 : near;
      wanted = null;
    }
    const first = Math.max(0, Math.floor(element.scrollTop / rowHeight) - SPARE_ROWS);
    const end = Math.min(length(), Math.ceil((element.scrollTop + clientHeight) / rowHeight) + SPARE_ROWS);
    if (!always && range === `${first} ${end}`) return;
    range = `${first} ${end}`;
    shown.style.translate = `0 ${first * rowHeight}px`;
    fill(shown, Array.from({ length: end - first }, (_, index) => render(first + index)));
    onRange?.(first, end);
  }

  const resized = new ResizeObserver(() => draw());
  resized.observe(element);
  signal.addEventListener("abort", () => resized.disconnect());
  return {
    element,
    draw: () => draw(),
    reveal(index) {
      wanted = index;
      draw();
    },
  };
}
