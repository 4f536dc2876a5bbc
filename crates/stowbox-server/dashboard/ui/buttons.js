// Buttons and links.

/** @import { Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/**
 * @typedef {object} ButtonOptions
 * @property {IconName} [icon]
 * @property {string} [kind] Any of `primary`, `danger`, `ghost` and `small`.
 * @property {boolean} [iconOnly] The label is then for screen readers and the tooltip.
 * @property {boolean} [writes] Disables the button for a read-only token.
 */

import { isReadOnly } from "../api/session.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { toastError } from "./notices.js";

/** @param {string} label @param {ButtonOptions} style */
function attributesOf(label, { kind = "", iconOnly, writes }) {
  const disabled = writes && isReadOnly();
  return {
    class: `button ${kind} ${iconOnly ? "icon-only" : ""}`,
    disabled,
    title: disabled ? "This token is read-only" : iconOnly && label,
    "aria-label": iconOnly && label,
  };
}

/** @param {string} label @param {ButtonOptions} style */
function contentOf(label, style) {
  return [style.icon && icon(style.icon), !style.iconOnly && label];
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

/** @param {string} label @param {ButtonOptions} style @param {() => unknown} action */
export function button(label, style, action) {
  const attributes = { ...attributesOf(label, style), type: "button" };
  const element = h("button", attributes, contentOf(label, style));
  element.addEventListener("click", () => whileBusy(element, action, toastError));
  return element;
}

/** @param {string} label @param {ButtonOptions} [style] */
export function submitButton(label, style) {
  const whole = { kind: "primary", writes: true, ...style };
  return h("button", { ...attributesOf(label, whole), type: "submit" }, contentOf(label, whole));
}

/** A link that looks like a button. @param {string} label @param {ButtonOptions} style @param {string} href */
export function linkButton(label, style, href) {
  const attributes = attributesOf(label, style);
  if (attributes.disabled) return button(label, style, () => {});
  return h("a", { ...attributes, href, ...externalAttributes(href) }, contentOf(label, style));
}

/** @param {string} href @param {Child[]} content */
export function link(href, ...content) {
  return h("a", { class: "link", href, ...externalAttributes(href) }, ...content);
}

/** An external link opens in a new tab, with no `window.opener`. @param {string} href */
function externalAttributes(href) {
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
