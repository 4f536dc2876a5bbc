// Buttons and links.

/** @import { Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/**
 * @typedef {object} Look
 * @property {IconName} [icon]
 * @property {string} [kind] Any of `primary`, `danger`, `ghost` and `small`.
 * @property {boolean} [iconOnly] The label is then for screen readers and the tooltip.
 * @property {boolean} [writes] A read-only token cannot use it.
 */

import { isReadOnly } from "../api/session.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { toastError } from "./notices.js";

/** @param {string} label @param {Look} look */
function attributesOf(label, { kind = "", iconOnly, writes }) {
  const disabled = writes && isReadOnly();
  return {
    class: `button ${kind} ${iconOnly ? "icon-only" : ""}`,
    disabled,
    title: disabled ? "This token is read-only" : iconOnly && label,
    "aria-label": iconOnly && label,
  };
}

/** @param {string} label @param {Look} look */
function contentOf(label, look) {
  return [look.icon && icon(look.icon), !look.iconOnly && label];
}

/**
 * Marks a control as busy while `action` runs, and ignores it meanwhile. It keeps the focus.
 * @param {HTMLElement} control @param {() => unknown} action @param {(error: unknown) => void} report
 */
export async function whileBusy(control, action, report) {
  if (control.hasAttribute("aria-busy")) return;
  control.setAttribute("aria-busy", "true");
  try {
    await action();
  } catch (error) {
    report(error);
  } finally {
    control.removeAttribute("aria-busy");
  }
}

/** @param {string} label @param {Look} look @param {() => unknown} action */
export function button(label, look, action) {
  const attributes = { ...attributesOf(label, look), type: "button" };
  const element = h("button", attributes, contentOf(label, look));
  element.addEventListener("click", () => whileBusy(element, action, toastError));
  return element;
}

/** @param {string} label @param {Look} [look] */
export function submitButton(label, look) {
  const whole = { kind: "primary", writes: true, ...look };
  return h("button", { ...attributesOf(label, whole), type: "submit" }, contentOf(label, whole));
}

/** A link that looks like a button. @param {string} label @param {Look} look @param {string} href */
export function linkButton(label, look, href) {
  const attributes = attributesOf(label, look);
  if (attributes.disabled) return button(label, look, () => {});
  return h("a", { ...attributes, href, ...leaving(href) }, contentOf(label, look));
}

/** @param {string} href @param {Child[]} content */
export function link(href, ...content) {
  return h("a", { class: "link", href, ...leaving(href) }, ...content);
}

/** Another site gets a tab of its own, and no handle on ours. @param {string} href */
function leaving(href) {
  return href.startsWith("#") ? {} : { target: "_blank", rel: "noreferrer" };
}

/**
 * A switch that moves once `change` has succeeded.
 * @param {string} label @param {boolean} isOn @param {(isOn: boolean) => Promise<unknown>} change
 */
export function toggle(label, isOn, change) {
  const element = h("button", {
    class: "switch",
    type: "button",
    role: "switch",
    title: label,
    "aria-label": label,
    "aria-checked": String(isOn),
    disabled: isReadOnly(),
  });
  const flip = async () => {
    await change(!isOn);
    isOn = !isOn;
    element.setAttribute("aria-checked", String(isOn));
  };
  element.addEventListener("click", () => whileBusy(element, flip, toastError));
  return element;
}
