// Files, patches and programs' output.

/** @typedef {{ sign: string, before?: number, after?: number, text: string }} PatchLine */
/** @typedef {{ path: string, note: string, lines: PatchLine[] }} FilePatch */

import { fill, h } from "./dom.js";
import { icon } from "./icons.js";

/** Past these limits, a patch's files start collapsed, and are drawn only when opened. */
const OPEN_FILES = 5;
const OPEN_LINES = 120;
/** @type {Record<string, string>} */
const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };
const NOTES = [
  ["new file", "added"],
  ["deleted file", "deleted"],
  ["new mode", "mode changed"],
  ["Binary files", "binary or large"],
];
// eslint-disable-next-line no-control-regex -- They are what it finds.
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))/g;

/** Strips escape codes, and applies carriage returns as a terminal would. @param {string} text */
export function plain(text) {
  const lastPass = (/** @type {string} */ line) => line.split("\r").findLast(Boolean) ?? "";
  return text.replace(ESCAPES, "").split("\n").map(lastPass).join("\n");
}

/** @param {string} text */
export function output(text) {
  return h("pre", { class: "output", tabindex: 0 }, plain(text).trimEnd());
}

/** A text with its lines' numbers. @param {string} text */
export function source(text) {
  const lines = text.replace(/\r?\n$/, "").split(/\r?\n/);
  const numbers = lines.map((_, index) => index + 1).join("\n");
  return h(
    "div",
    { class: "source", tabindex: 0 },
    h("pre", { class: "numbers", "aria-hidden": "true" }, numbers),
    h("pre", "", lines.join("\n")),
  );
}

/** @param {number} added @param {number} removed */
export function lineCounts(added, removed) {
  return h("span", "line-counts", h("ins", "", `+${added}`), h("del", "", `−${removed}`));
}

/** Shows a patch in git's form, with `root` left off its paths. @param {string} text @param {string} root */
export function patch(text, root) {
  return parsePatch(text).map(({ path, note, lines }, index) => {
    const signed = (/** @type {string} */ sign) =>
      lines.filter((line) => line.sign === sign).length;
    const body = h("div", { class: "patch-lines", tabindex: 0 });
    const draw = () => body.hasChildNodes() || fill(body, h("div", "", lines.map(patchLine)));
    const open = index < OPEN_FILES && lines.length > 0 && lines.length <= OPEN_LINES;
    if (open) draw();
    const summary = h(
      "summary",
      "",
      icon(lines.length ? "chevron" : "file"),
      h("span", "grow", path.slice(root.length)),
      note && h("span", "muted", note),
      lines.length > 0 && lineCounts(signed("+"), signed("-")),
    );
    return h(
      "details",
      { class: "patch", open, ontoggle: draw },
      summary,
      lines.length > 0 && body,
    );
  });
}

/** @param {PatchLine} line */
function patchLine({ sign, before, after, text }) {
  const kind = LINE_KINDS[sign] ?? "";
  const cells = [before, after, kind !== "hunk" && sign, text];
  return h(
    "div",
    `patch-line ${kind}`,
    cells.map((cell) => h("span", "", cell)),
  );
}

/** @param {string} text */
function parsePatch(text) {
  /** @type {FilePatch[]} */
  const files = [];
  let [before, after] = [0, 0];
  for (const line of text.split("\n")) {
    const file = files.at(-1);
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (line.startsWith("diff --git ")) {
      files.push({ path: pathIn(line.slice("diff --git ".length)), note: "", lines: [] });
    } else if (!file || !line) {
      continue;
    } else if (hunk) {
      [before, after] = [Number(hunk[1]), Number(hunk[2])];
      file.lines.push({ sign: "@", text: line });
    } else if (file.lines.length === 0) {
      file.note = NOTES.find(([start]) => line.startsWith(start))?.[1] ?? file.note;
    } else {
      const sign = line[0];
      file.lines.push({
        sign,
        before: " -".includes(sign) ? before++ : undefined,
        after: " +".includes(sign) ? after++ : undefined,
        text: line.slice(1),
      });
    }
  }
  return files;
}

/**
 * Parses `a/PATH b/PATH`, where both paths are equal. Unusual bytes stay as git escapes them.
 * @param {string} pair
 */
function pathIn(pair) {
  const first = pair.slice(0, Math.floor(pair.length / 2));
  return first.startsWith('"') ? first.slice(3, -1) : first.slice(2);
}
