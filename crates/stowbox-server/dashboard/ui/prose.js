// Renders a small subset of Markdown. Everything else, HTML included, stays as typed.

import { h } from "./dom.js";

/** A longer text is shown unformatted, which keeps it fast. */
const MAX_FORMATTED = 50_000;
const SPAN = /(`[^`\n]+`|\*\*[^*\n]+\*\*|https?:\/\/[^\s<>"`)\]]*[^\s<>"`)\].,;:!?'*])/;
const BULLET = /^ {0,8}[-*] +/;

/** Renders `code`, **bold** and URLs. A link's text is always its URL. @param {string} text */
export function inline(text) {
  return text.split(SPAN).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part.startsWith("`")) return h("code", "", part.slice(1, -1));
    if (part.startsWith("*")) return h("strong", "", part.slice(2, -2));
    return h("a", { class: "link", href: part, target: "_blank", rel: "noreferrer" }, part);
  });
}

/** @param {string} text */
export function prose(text) {
  const root = h("div", "prose");
  if (text.length > MAX_FORMATTED) {
    root.append(h("p", "", text));
    return root;
  }
  // The block that the next line may join.
  let open = /** @type {HTMLElement | null} */ (null);
  for (const line of text.split(/\r?\n/)) {
    if (line.trimStart().startsWith("```")) {
      open = open?.localName === "pre" ? null : root.appendChild(h("pre"));
    } else if (open?.localName === "pre") {
      open.append(`${line}\n`);
    } else if (BULLET.test(line)) {
      if (open?.localName !== "ul") open = root.appendChild(h("ul"));
      open.append(h("li", "", inline(line.replace(BULLET, ""))));
    } else if (/^#{1,6} /.test(line)) {
      root.append(h("p", "", h("strong", "", inline(line.replace(/^#+ /, "")))));
      open = null;
    } else if (!line.trim()) {
      open = null;
    } else if (open?.localName === "p") {
      open.append("\n", ...inline(line));
    } else {
      open = root.appendChild(h("p", "", inline(line)));
    }
  }
  return root;
}
