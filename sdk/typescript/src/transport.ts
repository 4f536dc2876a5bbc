// Requests to /api/v1. They use node:http, because `fetch` gives up on an answer after five minutes
// and a command or a push may take longer.

import { randomUUID } from "node:crypto";
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import type { Duplex } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";

import { StowboxError, fromProblem, hasKind } from "./error.js";
import type { Page } from "./schema.js";

export interface Endpoint {
  url: string;
  token: string | undefined;
}

/** Text, bytes, a `Blob`, or a stream of Node's or the web's. Streams are never held in memory. */
export type Content = string | Uint8Array | Blob | AsyncIterable<Uint8Array | string>;

export interface Abortable {
  signal?: AbortSignal;
}

export interface Call extends Abortable {
  query?: Record<string, string | number | boolean | undefined>;
  headers?: Record<string, string | undefined>;
  json?: unknown;
  content?: Content;
}

type Method = "GET" | "POST" | "PUT" | "DELETE";

/** How long a call that is safe to repeat is retried while the server does not answer. */
const BRIEF_OUTAGE_MS = 1000;

/** A template tag for URL paths, which encodes each value as one segment. */
export function route(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  const segments = values.map((value) => {
    if (/^\.{0,2}$/.test(String(value))) {
      throw new StowboxError("invalid", `${JSON.stringify(value)} is not an id or a name`);
    }
    return encodeURIComponent(value);
  });
  return String.raw(parts, ...segments);
}

/** Exponential backoff for an unreachable server, up to a time limit. */
export class Backoff {
  readonly #limitMs: number;
  #waitedMs = 0;

  constructor(limitMs: number) {
    this.#limitMs = limitMs;
  }

  /** Returns when it is time to try again, or throws `error`. */
  async wait(error: unknown, signal: AbortSignal | undefined): Promise<void> {
    if (!hasKind(error, "unreachable") || this.#waitedMs >= this.#limitMs) throw error;
    const delay = Math.min(100 + this.#waitedMs, 2000);
    this.#waitedMs += delay;
    await sleep(delay, undefined, { signal });
  }

  reset(): void {
    this.#waitedMs = 0;
  }
}

export class Transport {
  readonly endpoint: () => Promise<Endpoint>;

  constructor(endpoint: () => Promise<Endpoint>) {
    this.endpoint = endpoint;
  }

  /** Returns a successful response, whose body the caller must read or destroy. */
  async send(method: Method, path: string, call: Call = {}): Promise<IncomingMessage> {
    const mayRepeat = method === "GET" || call.headers?.["Idempotency-Key"] !== undefined;
    const backoff = new Backoff(mayRepeat ? BRIEF_OUTAGE_MS : 0);
    for (;;) {
      try {
        const response = await request(await this.endpoint(), method, path, call);
        if (response.statusCode! < 300) return response;
        throw fromProblem(await text(chunks(response, call.signal)), response.statusCode);
      } catch (error) {
        await backoff.wait(error, call.signal);
      }
    }
  }

  async stream(method: Method, path: string, call: Call = {}): Promise<AsyncIterable<Buffer>> {
    return chunks(await this.send(method, path, call), call.signal);
  }

  async bytes(method: Method, path: string, call: Call = {}): Promise<Buffer> {
    return buffer(await this.stream(method, path, call));
  }

  async json<T>(method: Method, path: string, call: Call = {}): Promise<T> {
    return JSON.parse((await this.bytes(method, path, call)).toString());
  }

  /** Sends a `POST` with an idempotency key, so that retries create nothing twice. */
  create<T>(path: string, json: unknown, key: string = randomUUID()): Promise<T> {
    return this.json("POST", path, { json, headers: { "Idempotency-Key": key } });
  }

  /** Yields the items of every page of a list. */
  async *items<T>(path: string, call: Call = {}): AsyncGenerator<T, void> {
    let cursor: string | undefined;
    do {
      const query = { ...call.query, cursor };
      const page = await this.json<Page<T>>("GET", path, {
        ...call,
        query,
      });
      yield* page.items;
      cursor = page.next ?? undefined;
    } while (cursor !== undefined);
  }

  /** Turns a request's connection into a plain stream of bytes. */
  async tunnel(path: string): Promise<Duplex> {
    const headers = { Connection: "Upgrade", Upgrade: "tcp" };
    return (await this.send("GET", path, { headers })).socket;
  }
}

function request(
  endpoint: Endpoint,
  method: Method,
  path: string,
  call: Call,
): Promise<IncomingMessage> {
  const url = new URL(`${endpoint.url.replace(/\/+$/, "")}/api/v1${path}`);
  for (const [name, value] of present(call.query)) url.searchParams.set(name, String(value));
  const isJson = call.json !== undefined;
  const content = isJson ? JSON.stringify(call.json) : call.content;
  const headers = Object.fromEntries(
    present({
      Authorization: endpoint.token && `Bearer ${endpoint.token}`,
      "Content-Type": isJson
        ? "application/json"
        : content === undefined
          ? undefined
          : "application/octet-stream",
      ...call.headers,
    }),
  );

  return new Promise((resolve, reject) => {
    const client = url.protocol === "https:" ? https : http;
    const outgoing = client.request(url, { method, headers, signal: call.signal }, resolve);
    outgoing.on("upgrade", (response, socket, head) => {
      socket.unshift(head);
      resolve(response);
    });
    outgoing.on("error", (error) => reject(lost(`cannot reach ${url.origin}`, error, call.signal)));
    if (content === undefined || typeof content === "string" || content instanceof Uint8Array) {
      outgoing.end(content);
      return;
    }
    const source = async function* () {
      try {
        yield* content instanceof Blob ? content.stream() : content;
      } catch (error) {
        // This rejects before the request's own error, which would blame the server.
        reject(error);
        throw error;
      }
    };
    pipeline(source, outgoing).catch(() => {});
  });
}

/** Yields a response's body. */
export async function* chunks(
  response: IncomingMessage,
  signal?: AbortSignal,
): AsyncGenerator<Buffer> {
  try {
    yield* response;
  } catch (error) {
    throw lost("the connection to the server broke", error, signal);
  }
}

function lost(what: string, cause: unknown, signal?: AbortSignal): unknown {
  if (signal?.aborted) return signal.reason;
  const { message, code } = cause as NodeJS.ErrnoException;
  return new StowboxError("unreachable", `${what}: ${message || code}`, { cause });
}

function present<T>(values: Record<string, T | undefined> = {}): [string, T][] {
  return Object.entries(values).filter((entry): entry is [string, T] => entry[1] !== undefined);
}
