// The parts that pages are made of: a heading, tabs, cards and lists.

/** @import { Child } from "./dom.js" */
/** @import { Query } from "../api/client.js" */
/** @import { View } from "../router.js" */
/**
 * @typedef {object} Tab
 * @property {string} name Its segment of the address. The first tab needs none.
 * @property {string} label
 * @property {(view: View) => Child | Promise<Child>} build
 * @property {boolean} [keep] Keeps the tab's content while another tab is shown.
 */

import { api } from "../api/client.js";
import { oneAtATime, poll } from "../api/live.js";
import { button } from "./buttons.js";
import { fill, h, redraw } from "./dom.js";
import { icon } from "./icons.js";
import { load } from "./notices.js";
import { inline } from "./prose.js";

const PAGE_SIZE = 50;
const REFRESH_MS = 3000;

/**
 * The top of a page. It names the browser's tab too.
 * @param {{ title: string, parent?: [label: string, href: string], detail?: Child }} heading
 * @param {Child[]} actions
 */
export function pageHeader({ title, parent, detail }, ...actions) {
  document.title = `${title} · stowbox`;
  return h(
    "header",
    "page-header",
    parent && h("a", { class: "parent", href: parent[1] }, icon("back"), parent[0]),
    h(
      "div",
      "page-title",
      h("div", "grow", h("h1", "", title), detail && h("div", "page-detail", detail)),
      h("div", "actions", ...actions),
    ),
  );
}

/**
 * Shows the tab that the address names after `base`.
 * @param {View} view @param {string} base @param {Tab[]} all
 */
export function tabs(view, base, all) {
  const links = all.map(({ name, label }, index) =>
    h("a", { href: index ? `${base}/${name}` : base }, label),
  );
  const panels = all.map(() => h("div", "tab-panel"));
  const depth = base.split("/").length - 1;
  let visit = new AbortController();
  view.signal.addEventListener("abort", () => visit.abort());

  /** @param {View["route"]} route */
  function show(route) {
    const named = all.findIndex(({ name }) => name === route.segments[depth]);
    const current = Math.max(0, named);
    visit.abort();
    visit = new AbortController();
    all.forEach(({ keep }, index) => {
      links[index].ariaCurrent = index === current ? "page" : null;
      panels[index].hidden = index !== current;
      if (!keep) fill(panels[index]);
    });
    const { keep, build } = all[current];
    const signal = keep ? view.signal : visit.signal;
    if (panels[current].hasChildNodes()) return;
    load(panels[current], signal, () => build({ ...view, route, signal }));
  }

  show(view.route);
  view.stayWithin(base, show);
  return h("div", "", h("nav", { class: "tabs", "aria-label": "Sections" }, links), panels);
}

/** @param {{ title: string, text?: string, action?: Child }} heading @param {Child[]} content */
export function card({ title, text, action }, ...content) {
  const words = h("div", "grow", h("h2", "", title), text && h("p", "muted", inline(text)));
  return h("section", "card", h("header", "", words, action), ...content);
}

/** @param {Child[]} rows */
export function list(...rows) {
  return h("ul", "list", ...rows);
}

/**
 * A row of a list. With `href`, all of it leads there.
 * @param {{ symbol?: Child, title: Child, href?: string, detail?: Child }} main
 * @param {Child[]} trailing
 */
export function row({ symbol, title, href, detail }, ...trailing) {
  return h(
    "li",
    "row",
    symbol,
    h(
      "div",
      "grow",
      h(href ? "a" : "div", { class: "row-title", href }, title),
      detail && h("div", "row-detail", detail),
    ),
    h("div", "row-end", ...trailing),
  );
}

/** Shows short facts side by side, skipping empty ones. @param {Child[]} all */
export function facts(...all) {
  return all.filter(Boolean).map((fact) => h("span", "fact", fact));
}

/**
 * Shows the result of `read`, and polls for changes.
 * @template Data
 * @param {AbortSignal} signal @param {() => Promise<Data>} read
 * @param {(data: Data, refresh: () => Promise<void>) => Child} build
 */
export async function live(signal, read, build) {
  const element = h("div", "stack");
  /** @type {() => Promise<void>} */
  const refresh = oneAtATime(async () => {
    const data = await read();
    redraw(element, data, () => build(data, refresh));
  });
  await refresh();
  poll(signal, REFRESH_MS, refresh);
  return { element, refresh };
}

/**
 * Shows a paged list from the API, and polls for changes. Later pages load on request, but all
 * items that match the query `pinned` load at once, and come first.
 * @param {string} address
 * @param {{ signal: AbortSignal, query?: Query, pinned?: Query }} options
 * @param {(items: any[], refresh: () => Promise<void>) => Child} build
 */
export function liveList(address, { signal, query, pinned }, build) {
  let wanted = PAGE_SIZE;
  async function read() {
    const first = pinned ? await api.all(address, { query: { ...query, ...pinned }, signal }) : [];
    const options = { query: { ...query, limit: PAGE_SIZE }, signal };
    const { items, next } = await api.pages(address, options, (all) => all.length >= wanted);
    const rest = items.filter((item) => !first.some(({ id }) => id === item.id));
    return { items: [...first, ...rest], hasMore: Boolean(next) };
  }
  return live(signal, read, ({ items, hasMore }, refresh) => {
    const showMore = () => {
      wanted += PAGE_SIZE;
      return refresh();
    };
    return h("div", "stack", build(items, refresh), hasMore && button("Show more", {}, showMore));
  });
}

/** Shows names and values, skipping empty ones. @param {[string, Child][]} all */
export function properties(...all) {
  const pair = (/** @type {[string, Child]} */ [name, value]) =>
    value ? [h("dt", "", name), h("dd", "", value)] : null;
  return h("dl", "properties", all.map(pair));
}
