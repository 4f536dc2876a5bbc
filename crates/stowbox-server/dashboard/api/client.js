// The REST API. Nothing else in the dashboard makes a request.

/** @import { Page } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */
/**
 * @typedef {object} Options
 * @property {Query} [query] Entries that are null or undefined are left out.
 * @property {unknown} [json]
 * @property {Blob} [body]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 * @property {string} [token] Overrides the session's token.
 */

import { session, signOut } from "./session.js";

const BASE = "/api/v1";
/** The status of a request that got no answer. */
const UNREACHABLE = 0;

export class ApiError extends Error {
  /** @param {number} status @param {string} message @param {string | null} [hint] */
  constructor(status, message, hint) {
    super(message);
    this.status = status;
    this.hint = hint;
  }
}

/** @param {unknown} error @param {number[]} statuses */
export function hasStatus(error, ...statuses) {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** Shows or hides the notice that the server is not answering. @param {boolean} isOffline */
export function markOffline(isOffline) {
  document.documentElement.classList.toggle("offline", isOffline);
}

/**
 * A template tag for URL paths, which encodes each value as one segment.
 * @param {TemplateStringsArray} parts @param {string[]} values
 */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** @param {string} address @param {Query} [query] */
export function withQuery(address, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const search = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  return given.length ? `${address}?${search}` : address;
}

/**
 * Makes a request, and throws an {@link ApiError} unless it succeeds.
 * @param {string} method @param {string} address @param {Options} [options]
 */
export async function send(method, address, { query, json, body, headers, signal, token } = {}) {
  const response = await fetch(BASE + withQuery(address, query), {
    method,
    signal,
    cache: "no-store",
    body: json === undefined ? body : JSON.stringify(json),
    headers: {
      Authorization: `Bearer ${token ?? session.token}`,
      ...(json === undefined ? {} : { "Content-Type": "application/json" }),
      ...headers,
    },
  }).catch(() => {
    signal?.throwIfAborted();
    const hint = "Check that `stowbox serve` is running. Sandboxes carry on without it.";
    throw new ApiError(UNREACHABLE, "the server cannot be reached", hint);
  });
  if (response.status < 500) markOffline(false);
  if (response.ok) return response;
  if (response.status === 401 && token === undefined) signOut();
  const problem = await response.json().catch(() => null);
  const message = problem?.message ?? `the server answered with status ${response.status}`;
  throw new ApiError(response.status, message, problem?.hint);
}

/** @param {string} method */
function jsonMethod(method) {
  /** @type {(address: string, options?: Options) => Promise<any>} */
  return async (address, options) => {
    const response = await send(method, address, options);
    for (const warning of response.headers.get("Stowbox-Warning")?.split(", ") ?? []) {
      dispatchEvent(new CustomEvent("serverwarning", { detail: decodeURIComponent(warning) }));
    }
    return response.status === 204 ? null : response.json();
  };
}

export const api = {
  get: jsonMethod("GET"),
  post: jsonMethod("POST"),
  put: jsonMethod("PUT"),
  patch: jsonMethod("PATCH"),
  delete: jsonMethod("DELETE"),

  /**
   * Reads a list page by page, until it ends or `isEnough` returns true.
   * @param {string} address @param {Options} [options]
   * @param {(items: any[]) => boolean} [isEnough]
   * @returns {Promise<Page<any>>}
   */
  async pages(address, options = {}, isEnough = () => false) {
    /** @type {Page<any>} */
    const all = { items: [], next: null };
    do {
      const query = { ...options.query, cursor: all.next };
      const page = await api.get(address, { ...options, query });
      all.items.push(...page.items);
      all.next = page.next;
    } while (all.next && !isEnough(all.items));
    return all;
  },

  /** @param {string} address @param {Options} [options] */
  async all(address, options) {
    return (await api.pages(address, options)).items;
  },
};

/**
 * Reads no more of a body than `limit` bytes, however large it is.
 * @param {string} address @param {number} limit @param {Options} options
 */
export async function readStart(address, limit, options) {
  const reader = (await send("GET", address, options)).body?.getReader();
  const chunks = [];
  let size = 0;
  while (reader && size <= limit) {
    const { value } = await reader.read();
    if (!value) break;
    chunks.push(value);
    size += value.length;
  }
  await reader?.cancel();
  return { content: new Blob(chunks).slice(0, limit), isWhole: size <= limit };
}

/**
 * Has the browser itself stream a download to disk, from a short-lived URL that needs no token.
 * @param {string} address @param {Query} query
 */
export async function download(address, query) {
  const { url } = await api.post("/tickets", { json: { path: BASE + withQuery(address, query) } });
  Object.assign(document.createElement("a"), { href: url, download: "" }).click();
}

/** @param {string} address */
export function openSocket(address) {
  const origin = location.origin.replace(/^http/, "ws");
  return new WebSocket(origin + BASE + address, ["stowbox", `bearer.${session.token}`]);
}
