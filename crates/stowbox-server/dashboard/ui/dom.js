// Builds elements. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Child[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * Makes an element. An attribute named `on…` is a listener, and one that is null or false is left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Attributes} attributes A string is the class.
 * @param {Child[]} children
 */
export function h(tag, attributes = "", ...children) {
  const element = document.createElement(tag);
  const given = typeof attributes === "string" ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(given)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value == null || value === false || name.startsWith("on")) continue;
    else if (name === "href" && !isSafeLink(String(value))) continue;
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  fill(element, children);
  return element;
}

/** Allows only dashboard and http(s) links, and so never `javascript:`. @param {string} url */
function isSafeLink(url) {
  return /^(#\/|https?:\/\/)/i.test(url);
}

/** Replaces an element's children. @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  const add = (/** @type {Child} */ child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child instanceof Node) fragment.append(child);
    else if (child || child === 0) fragment.append(String(child));
  };
  add(children);
  element.replaceChildren(fragment);
}

/** @type {WeakMap<Element, string>} */
const drawn = new WeakMap();

/**
 * Rebuilds an element if `data` has changed since the last call, and keeps the keyboard focus.
 * @param {HTMLElement} element @param {unknown} data @param {() => Child} build
 */
export function redraw(element, data, build) {
  const signature = JSON.stringify([data]);
  if (drawn.get(element) === signature) return;
  drawn.set(element, signature);

  const controls = () => [...element.querySelectorAll("a[href], button, input, summary")];
  const place = controls().findIndex((control) => control === document.activeElement);
  const link = document.activeElement?.getAttribute("href");
  fill(element, build());
  if (place < 0) return;
  const all = controls();
  const same = link && all.find((control) => control.getAttribute("href") === link);
  const next = same || (all[place] ?? all.at(-1));
  if (next instanceof HTMLElement) next.focus({ preventScroll: true });
}

/** Calls `show` once, when an element first comes near the screen. @param {Element} element @param {() => void} show */
export function whenNear(element, show) {
  const observer = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      show();
    },
    { rootMargin: "400px" },
  );
  observer.observe(element);
}
