// The frame around every page: the navigation, the account and the keyboard shortcuts.

/** @import { IconName } from "./ui/icons.js" */

import { isReadOnly, session, signOut } from "./api/session.js";
import { watchPendingLearnings } from "./pages/learnings.js";
import { go } from "./router.js";
import { button, linkButton } from "./ui/buttons.js";
import { fill, h } from "./ui/dom.js";
import { modal } from "./ui/forms.js";
import { icon } from "./ui/icons.js";
import { toggleTheme } from "./ui/theme.js";

/** The first letter of each is its shortcut, after `g`. @type {[string, IconName][]} */
const SECTIONS = [
  ["Runs", "play"],
  ["Workspaces", "box"],
  ["Projects", "layers"],
  ["Secrets", "key"],
  ["Learnings", "book"],
  ["Mail", "mail"],
];

/** @param {string} label */
const addressOf = (label) => `#/${label.toLowerCase()}`;

/** @param {HTMLElement} outlet */
export function shell(outlet) {
  listenForShortcuts(outlet);
  const logo = h("img", { src: "/assets/logo.svg", alt: "" });
  const offline = [icon("alert"), "The server is not answering. This page will catch up."];
  const readOnly = [icon("lock"), "This token is read-only: you can look, but change nothing."];
  return h(
    "div",
    "shell",
    button("Skip to the page", { kind: "skip" }, () => outlet.focus()),
    h(
      "div",
      "sidebar",
      h("a", { class: "brand", href: "#/runs" }, logo, "stowbox"),
      linkButton("New run", { icon: "plus", kind: "new-run", writes: true }, "#/new"),
      navigation(),
      account(),
    ),
    h(
      "div",
      "content",
      h("p", { class: "banner offline-notice", role: "status" }, offline),
      isReadOnly() && h("p", "banner", readOnly),
      outlet,
    ),
  );
}

function navigation() {
  const pending = h("span", { class: "count", title: "Learnings to review" });
  watchPendingLearnings((count) => fill(pending, count));
  const links = SECTIONS.map(([label, symbol]) =>
    h("a", { href: addressOf(label) }, icon(symbol), label, label === "Learnings" && pending),
  );
  const markCurrent = () => {
    const address = location.hash.length > 2 ? location.hash : "#/runs";
    links.forEach((link) => (link.ariaCurrent = address.startsWith(link.hash) ? "page" : null));
  };
  addEventListener("hashchange", markCurrent);
  markCurrent();
  return h("nav", { class: "sections", "aria-label": "Main" }, links);
}

function account() {
  const { name, project, version } = session.me ?? {};
  const style = { kind: "ghost", iconOnly: true };
  const theme = button("Switch between light and dark", { ...style, icon: "moon" }, toggleTheme);
  theme.append(icon("sun"));
  return h(
    "div",
    "account",
    h("div", "grow", h("div", "", name), h("div", "muted", project ?? `Version ${version}`)),
    theme,
    button("Sign out", { ...style, icon: "signOut" }, signOut),
  );
}

/** @param {HTMLElement} outlet */
function listenForShortcuts(outlet) {
  let previous = "";
  addEventListener("keydown", (event) => {
    const isTyping = document.activeElement?.closest("input, textarea, select, dialog");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const { key } = event;
    const section = previous === "g" && SECTIONS.find(([label]) => addressOf(label)[2] === key);
    previous = key;
    if (section) go(addressOf(section[0]));
    else if (key === "n" && !isReadOnly()) go("#/new");
    else if (key === "j" || key === "k") moveFocus(outlet, key === "j" ? 1 : -1);
    else if (key === "?") showShortcuts();
    else return;
    event.preventDefault();
  });
}

/** @param {HTMLElement} outlet @param {number} step */
function moveFocus(outlet, step) {
  const stops = [...outlet.querySelectorAll("a.row-title, .step-title")].filter(
    (stop) => !stop.closest("[hidden]"),
  );
  const next = stops[stops.findIndex((stop) => stop === document.activeElement) + step];
  if (next instanceof HTMLElement) next.focus();
}

function showShortcuts() {
  const shortcuts = [
    ["Start a run", "n"],
    ["Next or previous row", "j k"],
    ["Submit a form", "Ctrl Enter"],
    ["Leave the terminal", "Shift Esc"],
    ...SECTIONS.map(([label]) => [`Go to ${label}`, `g ${addressOf(label)[2]}`]),
  ];
  const keys = (/** @type {string} */ all) => all.split(" ").map((key) => h("kbd", "", key));
  const lines = shortcuts.map(([what, all]) => [h("dt", "", what), h("dd", "", keys(all))]);
  modal("Keyboard shortcuts", (close) => [
    h("dl", "shortcuts", lines),
    h("div", "form-buttons", button("Close", {}, close)),
  ]);
}
