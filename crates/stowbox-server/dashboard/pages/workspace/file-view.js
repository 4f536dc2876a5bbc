// Shows one file. Formats that can hold a script, such as HTML and SVG, are shown as source.

/** @import { FileContext } from "./files.js" */

import { readStart } from "../../api/client.js";
import { source } from "../../ui/code.js";
import { h } from "../../ui/dom.js";
import { size } from "../../ui/format.js";
import { callout, empty } from "../../ui/notices.js";

const MAX_TEXT = 512 << 10;
const MAX_PICTURE = 16 << 20;

/** @param {FileContext} context */
export async function fileView({ files, path, at, signal }) {
  const format = /\.(png|jpe?g|gif|webp|avif)$/i
    .exec(path)?.[1]
    .toLowerCase()
    .replace("jpg", "jpeg");
  const limit = format ? MAX_PICTURE : MAX_TEXT;
  const { content, isWhole } = await readStart(`${files}/download`, limit, {
    query: { path, at },
    signal,
  });
  if (content.size === 0) return empty("file", "This file is empty", "It has no bytes.");
  if (format && isWhole) {
    // The Blob's type is forced to an image, so that it never renders as a page, even in its own
    // tab.
    const src = URL.createObjectURL(new Blob([content], { type: `image/${format}` }));
    signal.addEventListener("abort", () => URL.revokeObjectURL(src));
    return h("div", "picture", h("img", { src, alt: path }));
  }
  const text = format ? "\0" : await content.text();
  if (text.includes("\0")) return empty("file", "This file is not text", "Download it to open it.");
  const message = `This is the first ${size(limit)}. Download the file for the rest.`;
  return [!isWhole && callout("warning", { message }), source(text)];
}
