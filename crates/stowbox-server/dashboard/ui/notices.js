// Status displays: loading, empty, error and success.

/** @import { Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {{ message: string, hint?: string | null }} Notice */
/** @typedef {"neutral" | "info" | "good" | "warning" | "bad"} Tone */

import { fill, h } from "./dom.js";
import { capitalized } from "./format.js";
import { icon } from "./icons.js";
import { inline } from "./prose.js";

const TOAST_MS = 6000;

/** @param {Tone} tone @param {Child[]} content */
export function badge(tone, ...content) {
  return h("span", `badge ${tone}`, ...content);
}

/** @param {Tone} tone @param {Notice} notice @param {Child} [action] */
export function callout(tone, { message, hint }, action) {
  return h(
    "div",
    { class: `callout ${tone}`, role: tone === "bad" ? "alert" : "status" },
    icon(tone === "good" ? "done" : tone === "info" ? "clock" : "alert"),
    h(
      "div",
      "grow",
      h("p", "", inline(capitalized(message))),
      hint && h("p", "muted", inline(hint)),
    ),
    action,
  );
}

/** @param {unknown} error @param {Child} [action] */
export function failure(error, action) {
  return callout("bad", error instanceof Error ? error : { message: String(error) }, action);
}

/** @param {IconName} symbol @param {string} title @param {string} advice @param {Child[]} actions */
export function empty(symbol, title, advice, ...actions) {
  return h(
    "div",
    "empty",
    h("div", "empty-icon", icon(symbol)),
    h("h2", "", title),
    h("p", "muted", inline(advice)),
    actions.length > 0 && h("div", "actions", ...actions),
  );
}

/**
 * Shows a placeholder in `element` and then what `build` gives, or its error with a way to try again.
 * @param {HTMLElement} element @param {AbortSignal} signal @param {() => Child | Promise<Child>} build
 */
export async function load(element, signal, build) {
  const bars = [h("div"), h("div"), h("div")];
  fill(element, h("div", { class: "skeleton", role: "status", "aria-label": "Loading" }, bars));
  const onclick = () => load(element, signal, build);
  let content;
  try {
    content = await build();
  } catch (error) {
    content = failure(error, h("button", { class: "button small", onclick }, "Try again"));
  }
  if (!signal.aborted) fill(element, content);
}

/** @param {HTMLElement} notice */
function showBriefly(notice) {
  document.getElementById("toasts")?.append(notice);
  const expire = () => (notice.matches(":hover") ? setTimeout(expire, 1000) : notice.remove());
  setTimeout(expire, TOAST_MS);
}

/** @param {string} message */
export function toast(message) {
  document.querySelector("#toasts .good")?.remove();
  showBriefly(callout("good", { message }));
}

/** @param {unknown} error */
export function toastError(error) {
  showBriefly(failure(error));
}

// Each server warning is shown once, since a page that polls receives it again and again.
const warned = new Set();
addEventListener("serverwarning", (event) => {
  const message = /** @type {CustomEvent<string>} */ (event).detail;
  if (!warned.has(message)) showBriefly(callout("warning", { message }));
  warned.add(message);
});
