const SVG = "http://www.w3.org/2000/svg";
const ring = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18z";
const PATHS = {
  play: "M8 5v14l11-7z",
  pause: "M7 5h3v14H7zM14 5h3v14h-3z",
  back: "M14 6l-6 6l6 6",
  forward: "M10 6l6 6l-6 6",
  llm: "M12 3l2.3 6.7L21 12l-6.7 2.3L12 21l-2.3-6.7L3 12l6.7-2.3z",
  tool: "M13 3L5 14h6l-1 7l8-11h-6z",
  http: "M4 8h15M15 4l4 4l-4 4M20 16H5M9 12l-4 4l4 4",
  inbound: "M3 12h12M11 8l4 4l-4 4M14 4h6v16h-6",
  output: "M5 7l5 5l-5 5M13 17h6",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  approval: "M12 3l8 3v6c0 4-3 7.5-8 9c-5-1.5-8-5-8-9V6zM9 12l2 2l4-4",
  note: "M7 4h10v17l-5-4l-5 4z",
  exit: "M12 3v9M7 6a8 8 0 1 0 10 0",
  error: `${ring}M9 9l6 6M15 9l-6 6`,
  flag: "M6 21V4h12l-3 4.5l3 4.5H6",
  divergence: "M12 21v-8L6 6M12 13l6-7M5 10V5h5M19 10V5h-5",
  fork: "M7 3v18M7 15c0-5 11-2 11-9M15 8l3-3l3 3",
  check: "M5 12.5l5 5L19 7",
  link: "M10 14l4-4M9 11l-3 3a3 3 0 0 0 4 4l3-3M15 13l3-3a3 3 0 0 0-4-4l-3 3",
  replay: "M4 12a8 8 0 1 0 3-6.2L4 9M4 4v5h5",
  compare: "M4 5h6v14H4zM14 5h6v14h-6z",
  download: "M12 4v11M7 11l5 5l5-5M5 20h14",
  theme: `${ring}M12 3v18M12 8l5-3M12 13l8-5M12 18l9-5`,
  keys: "M3 6h18v12H3zM7 10h.1M12 10h.1M17 10h.1M8 14h8",
  info: `${ring}M12 11v5M12 8h.01`,
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  const path = document.createElementNS(SVG, "path");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
