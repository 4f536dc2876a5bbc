// Polling and log streaming. A hidden tab makes no requests and holds no connection, since a
// browser allows only six for each server.

/** @import { RunEvent } from "./types.js" */

import { ApiError, markOffline, path, send } from "./client.js";

const RECONNECT_MS = 1000;

/** Waits this long, and then until the tab is shown. @param {number} milliseconds */
async function waitUntilVisible(milliseconds) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  while (document.hidden) {
    await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Whether the error is a 4xx, which a retry cannot fix. @param {unknown} error */
function isClientError(error) {
  return error instanceof ApiError && error.status >= 400 && error.status < 500;
}

/**
 * Calls `update` at each interval until `signal` aborts. Failures show as the offline notice.
 * @param {AbortSignal} signal @param {number} milliseconds @param {() => Promise<unknown>} update
 */
export async function poll(signal, milliseconds, update) {
  for (
    await waitUntilVisible(milliseconds);
    !signal.aborted;
    await waitUntilVisible(milliseconds)
  ) {
    await update().catch((error) => signal.aborted || markOffline(!isClientError(error)));
  }
}

/**
 * Wraps `work` so that it never overlaps itself. Calls made while it runs share one more run.
 * @param {() => Promise<void>} work
 */
export function oneAtATime(work) {
  let running = Promise.resolve();
  /** @type {Promise<void> | null} */
  let waiting = null;
  const start = () => {
    waiting = null;
    return (running = work());
  };
  return () => (waiting ??= running.then(start, start));
}

/**
 * Passes on each line of a run's log once, across dropped connections, until the run has ended.
 * @param {string} id @param {AbortSignal} signal @param {(line: RunEvent) => void} onLine
 */
export async function followLog(id, signal, onLine) {
  /** @type {string | undefined} */
  let after;
  for (; !signal.aborted; await waitUntilVisible(RECONNECT_MS)) {
    const connection = new AbortController();
    const close = () => connection.abort();
    signal.addEventListener("abort", close, { signal: connection.signal });
    addEventListener("visibilitychange", close, { signal: connection.signal });
    try {
      const options = { query: { after }, signal: connection.signal };
      for await (const event of serverEvents(
        await send("GET", path`/runs/${id}/events`, options),
      )) {
        if (event.event === "end") return;
        after = event.id ?? after;
        if (event.data && !event.event) onLine(JSON.parse(event.data));
      }
    } catch (error) {
      if (isClientError(error)) throw error;
    } finally {
      close();
    }
  }
}

/**
 * Reads server-sent events, each as its fields. `EventSource` cannot send a token.
 * @param {Response} response
 */
async function* serverEvents(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  /** @type {Record<string, string | undefined>} */
  let fields = {};
  let partial = "";
  for (let chunk; (chunk = (await reader?.read())?.value) !== undefined;) {
    const lines = chunk.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop() ?? "";
    for (const line of lines) {
      if (line) {
        const colon = line.indexOf(":");
        fields[line.slice(0, colon)] = line.slice(colon + 1).trimStart();
      } else {
        yield fields;
        fields = {};
      }
    }
  }
}
