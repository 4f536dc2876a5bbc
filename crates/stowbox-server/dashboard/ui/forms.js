// Fields, forms and dialogs.

/** @import { Attributes, Child } from "./dom.js" */
/** @typedef {Record<string, string>} Values What a form holds, by each control's name. */

import { api } from "../api/client.js";
import { session } from "../api/session.js";
import { button, submitButton, whileBusy } from "./buttons.js";
import { fill, h } from "./dom.js";
import { failure } from "./notices.js";
import { inline } from "./prose.js";

const LITERAL = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
let lastId = 0;

/** @param {string} label @param {HTMLElement} control @param {string} [help] */
export function field(label, control, help) {
  control.id = `field-${++lastId}`;
  if (help) control.setAttribute("aria-describedby", `${control.id}-help`);
  return h(
    "div",
    "field",
    h("label", { for: control.id }, label),
    control,
    help && h("p", { class: "help", id: `${control.id}-help` }, inline(help)),
  );
}

/** @param {string} name @param {string | number | null} [value] @param {Attributes} [attributes] */
export function input(name, value, attributes) {
  return h("input", { name, value, ...LITERAL, ...attributes });
}

/** @param {string} name @param {string | null} [value] @param {Attributes} [attributes] */
export function textarea(name, value, attributes) {
  return h("textarea", { name, rows: 4, class: "mono", ...LITERAL, ...attributes }, value);
}

/**
 * @param {string} name
 * @param {string[][]} options Each is a value, and its label if that differs.
 * @param {string | null} [chosen]
 */
export function select(name, options, chosen) {
  const option = (/** @type {string[]} */ [value, label = value]) =>
    h("option", { value, selected: value === chosen }, label);
  return h("select", { name }, options.map(option));
}

/** @param {string} name @param {string} label @param {boolean} [checked] */
export function checkbox(name, label, checked) {
  return h("label", "checkbox", h("input", { type: "checkbox", name, checked }), label);
}

/**
 * A form that shows the error of `submit` above its buttons, and keeps what was typed.
 * @param {Child} fields @param {Child} buttons @param {(values: Values) => unknown} submit
 */
export function form(fields, buttons, submit) {
  const error = h("div", "form-error");
  const element = h("form", "form", fields, error, h("div", "form-buttons", buttons));
  const submitter = element.querySelector("button[type=submit]");
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!(submitter instanceof HTMLButtonElement) || submitter.disabled) return;
    const entries = [...new FormData(element)].map(([name, value]) => [name, String(value)]);
    fill(error);
    whileBusy(
      submitter,
      () => submit(Object.fromEntries(entries)),
      (cause) => fill(error, failure(cause)),
    );
  });
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  });
  return element;
}

/**
 * Opens a modal dialog, which Escape or going to another page closes.
 * @param {string} title @param {(close: () => void) => Child} build
 */
export function modal(title, build) {
  const element = h("dialog", { "aria-label": title });
  const close = () => element.close();
  fill(element, h("h2", "", title), build(close));
  addEventListener("hashchange", close);
  element.addEventListener("close", () => {
    removeEventListener("hashchange", close);
    element.remove();
  });
  document.body.appendChild(element).showModal();
}

/**
 * Asks before doing something. The dialog stays open until `submit` has succeeded.
 * @param {{ title: string, text?: string, fields?: Child, action: string, danger?: boolean }} question
 * @param {(values: Values) => unknown} submit
 */
export function ask({ title, text, fields, action, danger }, submit) {
  modal(title, (close) => [
    text && h("p", "muted", text),
    form(
      fields,
      [button("Cancel", {}, close), submitButton(action, { kind: danger ? "danger" : "primary" })],
      async (values) => {
        await submit(values);
        close();
      },
    ),
  ]);
}

/** Sets fields side by side where there is room. @param {Child[]} fields */
export function columns(...fields) {
  return h("div", "columns", fields);
}

/**
 * Returns the projects for a {@link select}. A token with no project also gets the choice `none`.
 * @param {string} none
 */
export async function projectChoices(none) {
  const own = session.me?.project;
  if (own) return [[own]];
  return [["", none], ...(await api.all("/projects")).map(({ name }) => [name])];
}
