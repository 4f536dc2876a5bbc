// Outline icons on a 16 by 16 grid.

const SVG = "http://www.w3.org/2000/svg";
const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";
const SHEET =
  "M9 1.75H4.5a1.25 1.25 0 0 0-1.25 1.25v10a1.25 1.25 0 0 0 1.25 1.25h7A1.25 1.25 0 0 0 12.75 13V5.5z";
const FRAME =
  "M3.25 2.75h9.5a1.5 1.5 0 0 1 1.5 1.5v7.5a1.5 1.5 0 0 1-1.5 1.5h-9.5a1.5 1.5 0 0 1-1.5-1.5v-7.5a1.5 1.5 0 0 1 1.5-1.5z";
const TRAY = "M2.5 10.5V12A1.5 1.5 0 0 0 4 13.5h8a1.5 1.5 0 0 0 1.5-1.5v-1.5";

/** @param {number} x @param {number} y */
const dot = (x, y, radius = 1.75) =>
  `M${x - radius} ${y}a${radius} ${radius} 0 1 0 ${2 * radius} 0a${radius} ${radius} 0 1 0 ${-2 * radius} 0`;

const PATHS = {
  agent:
    "M8 1.75C8.6 5.6 10.4 7.4 14.25 8 10.4 8.6 8.6 10.4 8 14.25 7.4 10.4 5.6 8.6 1.75 8 5.6 7.4 7.4 5.6 8 1.75z",
  alert: "M8 2.25l6.25 11H1.75zM8 6.75v2.5M8 11.25v.01",
  back: "M13 8H3M7 4L3 8l4 4",
  book: "M8 4.25C6.5 3 4.5 2.75 1.75 3v9.25C4.5 12 6.5 12.25 8 13.5c1.5-1.25 3.5-1.5 6.25-1.25V3C11.5 2.75 9.5 3 8 4.25zv9.25",
  box: "M8 1.75l5.5 3v6.5l-5.5 3-5.5-3v-6.5zM2.75 5L8 8l5.25-3M8 8v6",
  branch: `${dot(4.5, 12.25)}${dot(11.5, 4.25)}M4.5 2v8.5M11.5 6c0 2.5-2 3.25-7 3.25`,
  check: "M3 8.5l3.25 3.25L13 4.5",
  chevron: "M6 3.75L10.25 8 6 12.25",
  clock: `${RING}M8 4.75V8l2.25 1.5`,
  close: "M4 4l8 8M12 4l-8 8",
  diff: `${SHEET}M8 5.25v3.5M6.25 7h3.5M6.25 11.25h3.5`,
  done: `${RING}M5.5 8.25l1.75 1.75 3.25-3.75`,
  download: `${TRAY}M8 2.5V10M5 7l3 3 3-3`,
  edit: "M2.5 13.5l.75-3.25 7.5-7.5a1.77 1.77 0 0 1 2.5 2.5l-7.5 7.5zM9.5 4L12 6.5",
  external: "M5 11l6.5-6.5M5.75 4.5h5.75v5.75",
  failed: `${RING}M6 6l4 4M10 6l-4 4`,
  file: `${SHEET}M9 2v3.5h3.5`,
  folder:
    "M1.75 4.25A1.25 1.25 0 0 1 3 3h3l1.5 1.75H13A1.25 1.25 0 0 1 14.25 6v5.75A1.25 1.25 0 0 1 13 13H3a1.25 1.25 0 0 1-1.25-1.25z",
  fork: `${dot(4, 3.5)}${dot(12, 3.5)}${dot(8, 12.5)}M4 5.25v1A1.75 1.75 0 0 0 5.75 8h4.5A1.75 1.75 0 0 0 12 6.25v-1M8 8v2.75`,
  globe: `${RING}M2 8h12M8 1.75c-3.25 3.5-3.25 9 0 12.5 3.25-3.5 3.25-9 0-12.5z`,
  key: `${dot(5, 11, 2.75)}M7 9l6.25-6.25M11.25 4.75l2 2`,
  layers: "M8 2l6.25 3.25L8 8.5 1.75 5.25zM1.75 8.25L8 11.5l6.25-3.25M1.75 11L8 14.25 14.25 11",
  link: "M3 3v4a3 3 0 0 0 3 3h7M10 7l3 3-3 3",
  lock: "M4.25 7h7.5a1 1 0 0 1 1 1v4.75a1 1 0 0 1-1 1h-7.5a1 1 0 0 1-1-1V8a1 1 0 0 1 1-1zM5.25 7V5a2.75 2.75 0 0 1 5.5 0v2",
  mail: `${FRAME}M2 5l6 4 6-4`,
  moon: "M13.5 9.5a5.75 5.75 0 1 1-7-7 5 5 0 0 0 7 7z",
  play: `${RING}M6.75 5.75v4.5L10.25 8z`,
  plus: "M8 3v10M3 8h10",
  pull: `${dot(4, 3.75)}${dot(4, 12.25)}${dot(12, 12.25)}M4 5.5v5M12 10.5V5.75a2 2 0 0 0-2-2H8.25`,
  refused: `${RING}M3.75 3.75l8.5 8.5`,
  retry: "M13.25 2.5V6h-3.5M13 6a5.4 5.4 0 1 0 .1 3.75",
  rewind: "M2.75 2.5V6h3.5M3 6a5.4 5.4 0 1 1-.1 3.75",
  search: `${dot(7, 7, 4.5)}M10.25 10.25l3.5 3.5`,
  send: "M8 13V3M4 7l4-4 4 4",
  signOut:
    "M6 2.75H4a1.25 1.25 0 0 0-1.25 1.25v8A1.25 1.25 0 0 0 4 13.25h2M7 8h6.5M10.75 5l3 3-3 3",
  spinner: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  stop: `${RING}M6.25 6.25h3.5v3.5h-3.5z`,
  sun: `${dot(8, 8, 2.75)}M8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7`,
  terminal: `${FRAME}M4.75 6l2 2-2 2M8.5 10.25h2.75`,
  trash:
    "M2.5 4.25h11M6 4V2.5h4V4M3.75 4.25l.6 8.1a1.25 1.25 0 0 0 1.25 1.15h4.8a1.25 1.25 0 0 0 1.25-1.15l.6-8.1",
  upload: `${TRAY}M8 10V2.5M5 5.5l3-3 3 3`,
  user: `${dot(8, 5.25, 2.75)}M2.75 13.75c.5-2.25 2.5-3.25 5.25-3.25s4.75 1 5.25 3.25`,
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
