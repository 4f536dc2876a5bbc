// The REST calls that act on one running sandbox.

import type { Duplex } from "node:stream";
import { text } from "node:stream/consumers";

import type { Container } from "../container.js";
import { StowboxError, nullIf } from "../error.js";
import type { Process, SpawnOptions } from "../process.js";
import type { StandIn } from "../schema.js";
import { type Content, type Transport, route } from "../transport.js";
import { shell } from "./layout.js";

export interface CommandResult {
  exitCode: number;
  stdout: string;
  stderr: string;
}

export class SandboxApi {
  readonly container: Container;
  readonly #transport: Transport;
  readonly #base: string;

  constructor(transport: Transport, container: Container) {
    this.container = container;
    this.#transport = transport;
    this.#base = route`/sandboxes/${container.id}`;
  }

  /** Returns `null` if there is no such file. */
  read(path: string, signal?: AbortSignal): Promise<AsyncIterable<Buffer> | null> {
    const call = { query: { path }, signal };
    return this.#transport.stream("GET", `${this.#base}/files`, call).catch(nullIf("not_found"));
  }

  async write(path: string, content: Content, signal?: AbortSignal): Promise<void> {
    await this.#transport.bytes("PUT", `${this.#base}/files`, { query: { path }, content, signal });
  }

  spawn(command: string, options?: SpawnOptions): Promise<Process> {
    return this.container.spawn(shell(command), options);
  }

  async run(command: string, options?: SpawnOptions): Promise<CommandResult> {
    const process = await this.spawn(command, options);
    const [end, stdout, stderr] = await Promise.all([
      process.wait(),
      text(process.stdout),
      text(process.stderr),
    ]);
    return { exitCode: end.exit_code, stdout, stderr };
  }

  /** Runs a command, and throws "cannot ACTION" if it fails. */
  async runOrThrow(action: string, command: string, options?: SpawnOptions): Promise<void> {
    const { exitCode, stdout, stderr } = await this.run(command, options);
    if (exitCode !== 0)
      throw new StowboxError("failed", `cannot ${action}: ${(stderr || stdout).trim()}`);
  }

  /** Has the proxy add a model's key to requests for inference at `url`, and returns its placeholder. */
  async addModelKey(name: string, value: string, url: string): Promise<string> {
    const path = this.#base + route`/secrets/${name}`;
    const json = { value, url, model_key: true };
    return (await this.#transport.json<StandIn>("PUT", path, { json })).placeholder;
  }

  dial(port: number): Promise<Duplex> {
    return this.#transport.tunnel(`${this.#base}/ports/${port}`);
  }

  /** Replaces the hosts that may be reached. */
  async allowOnly(allow: readonly string[]): Promise<void> {
    await this.#transport.bytes("PUT", `${this.#base}/network`, { json: { allow } });
  }
}

/** Returns the `HOST:PORT` of a URL, as `allow` takes it. */
export function hostOf(url: string): string {
  const { hostname, port, protocol } = new URL(url);
  return `${hostname}:${port || (protocol === "http:" ? 80 : 443)}`;
}
