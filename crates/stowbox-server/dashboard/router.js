// Pages live in the address's fragment, as `#/runs/ID/files?at=…`, so the server has one page to serve.

/** @import { Child } from "./ui/dom.js" */
/** @typedef {{ segments: string[], query: URLSearchParams }} Route */
/**
 * The argument of a page builder.
 * @typedef {object} View
 * @property {Route} route
 * @property {AbortSignal} signal Aborts when the page is left.
 * @property {(base: string, show: (route: Route) => void) => void} stayWithin
 *   Keeps the page for addresses below `base`, and passes those to `show`.
 */
/** @typedef {(view: View) => Child | Promise<Child>} PageBuilder */

import { load } from "./ui/notices.js";

/** @param {string} href */
export function go(href) {
  location.hash = href;
}

/** @returns {Route} */
function currentRoute() {
  const [address, ...search] = location.hash.replace(/^#\/?/, "").split("?");
  const segments = address.split("/").filter(Boolean).map(decoded);
  return { segments, query: new URLSearchParams(search.join("?")) };
}

/** @param {string} segment */
function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/**
 * Shows the page for each address in `outlet`.
 * @param {HTMLElement} outlet @param {PageBuilder} build
 */
export function startRouter(outlet, build) {
  let visit = new AbortController();
  /** @type {{ base: string, show: (route: Route) => void } | null} */
  let nested = null;

  function navigate() {
    const route = currentRoute();
    if (nested && `${location.hash.split("?")[0]}/`.startsWith(`${nested.base}/`)) {
      return nested.show(route);
    }
    visit.abort();
    [visit, nested] = [new AbortController(), null];
    const { signal } = visit;
    /** @type {View["stayWithin"]} */
    const stayWithin = (base, show) => {
      if (!signal.aborted) nested = { base, show };
    };
    scrollTo(0, 0);
    load(outlet, signal, () => build({ route, signal, stayWithin })).then(() => {
      const start = outlet.querySelector("[autofocus]") ?? outlet;
      if (!signal.aborted && start instanceof HTMLElement) start.focus({ preventScroll: true });
    });
  }

  addEventListener("hashchange", navigate);
  navigate();
}
