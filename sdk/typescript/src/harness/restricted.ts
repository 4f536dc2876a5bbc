// Files and processes: the part of a session that adapters and tools are given.

import { posix } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";

import type { HarnessV1NetworkSandboxSession } from "@ai-sdk/harness";

import type { Process, SpawnOptions } from "../process.js";
import type { Content } from "../transport.js";
import type { SandboxApi } from "./sandbox-api.js";
import { type Installer, type Installs, isMarker } from "./installs.js";
import { PROJECT } from "./layout.js";
import type { ModelKeys } from "./model-keys.js";
import type { Redirects } from "./redirects.js";

export type RestrictedSession = ReturnType<HarnessV1NetworkSandboxSession["restricted"]>;
type FileCall = { path: string; abortSignal?: AbortSignal };
type ProcessCall = Parameters<RestrictedSession["run"]>[0];

export interface SessionParts {
  sandbox: SandboxApi;
  installs: Installs;
  keys: ModelKeys;
  redirects: Redirects;
}

/** Sends each call to the session's sandbox or, during an install, to the installer's. */
export class CallRouter {
  readonly #parts: SessionParts;
  /** The adapters' bridges that this process started. */
  readonly #bridges: Process[] = [];
  #hasForeignBridge = false;
  #installer: Installer | null = null;

  constructor(parts: SessionParts) {
    this.#parts = parts;
  }

  /** Returns the restricted session, from which the rest of the session cannot be reached. */
  view(): RestrictedSession {
    const readBinaryFile = async (call: FileCall) => {
      const content = await this.#read(call);
      return content && buffer(content);
    };
    return {
      description: `An isolated Linux sandbox. The project is in ${PROJECT}. Only allowed hosts can be reached.`,
      readBinaryFile,
      readFile: async (call) => {
        const content = await this.#read(call);
        return content && toWeb(Readable.from(content, { objectMode: false }));
      },
      readTextFile: async ({ encoding, startLine, endLine, ...call }) => {
        const bytes = await readBinaryFile(call);
        return bytes && lines(bytes.toString(encoding as BufferEncoding), startLine, endLine);
      },
      writeFile: (call) => this.#write(call, call.content),
      writeBinaryFile: (call) => this.#write(call, call.content),
      writeTextFile: async (call) =>
        this.#write(call, Buffer.from(call.content, call.encoding as BufferEncoding)),
      run: (call) => this.#run(call),
      spawn: (call) => this.#spawn(call),
    };
  }

  /** Notes that an adapter connects to its bridge, which may be one that another process started. */
  noteConnection(): void {
    this.#hasForeignBridge ||= this.#bridges.length === 0;
    // A session may now be detached, after which this program must be free to exit.
    for (const bridge of this.#bridges) bridge.unref();
  }

  async endInstall(): Promise<void> {
    const installer = this.#installer;
    this.#installer = null;
    await installer?.container.stop();
  }

  async #read({ path, abortSignal }: FileCall): Promise<AsyncIterable<Buffer> | null> {
    const { sandbox, installs, redirects } = this.#parts;
    path = redirects.apply(posix.resolve(PROJECT, path));
    // While an agent is at work, a call may be a tool's, with a path of the model's choosing.
    const hasAgent = this.#hasForeignBridge || this.#bridges.some((bridge) => !bridge.hasEnded);
    if (isMarker(path) && !hasAgent) {
      await this.endInstall();
      this.#installer = await installs.installerFor(sandbox, path, abortSignal);
    }
    return sandbox.read(path, abortSignal);
  }

  async #write({ path, abortSignal }: FileCall, content: Content): Promise<void> {
    const { sandbox, redirects } = this.#parts;
    const installer = this.#installer;
    path = redirects.apply(posix.resolve(PROJECT, path));
    if (!installer?.owns(path)) return sandbox.write(path, content, abortSignal);
    let isUnfinished = false;
    try {
      await installer.write(installer.translate(path), content, abortSignal);
      isUnfinished = !isMarker(path);
    } finally {
      if (!isUnfinished) await this.endInstall();
    }
  }

  async #run(call: ProcessCall) {
    const { sandbox, redirects } = this.#parts;
    const installer = this.#installer;
    if (!installer?.owns(JSON.stringify(call))) {
      await redirects.observe(sandbox, call.command, call.env);
      return sandbox.run(...rewritten(call, (text) => redirects.apply(text)));
    }
    let isUnfinished = false;
    try {
      const finished = await installer.run(...rewritten(call, (text) => installer.translate(text)));
      isUnfinished = finished.exitCode === 0;
      return finished;
    } finally {
      if (!isUnfinished) await this.endInstall();
    }
  }

  async #spawn(call: ProcessCall) {
    const { sandbox, keys, redirects } = this.#parts;
    const isBridge = call.env?.BRIDGE_CHANNEL_TOKEN !== undefined;
    const env = isBridge ? await keys.withPlaceholders(call.env!) : call.env;
    const process = await sandbox.spawn(
      ...rewritten({ ...call, env }, (text) => redirects.apply(text)),
    );
    if (isBridge) this.#bridges.push(process);
    return {
      pid: process.pid,
      stdout: toWeb(process.stdout),
      stderr: toWeb(process.stderr),
      wait: async () => ({ exitCode: (await process.wait()).exit_code }),
      kill: () => process.kill(),
    };
  }
}

function rewritten(call: ProcessCall, rewrite: (text: string) => string): [string, SpawnOptions] {
  const env = Object.entries(call.env ?? {}).filter(([, value]) => value !== undefined);
  const options = {
    workdir: rewrite(posix.resolve(PROJECT, call.workingDirectory ?? ".")),
    env: Object.fromEntries(env.map(([name, value]) => [name, rewrite(value)])),
    signal: call.abortSignal,
  };
  return [rewrite(call.command), options];
}

function toWeb(stream: Readable): ReadableStream<Uint8Array> {
  return Readable.toWeb(stream) as ReadableStream<Uint8Array>;
}

/** Returns the lines from `first` to `last`, counted from 1, without the last one's ending. */
function lines(text: string, first?: number, last?: number): string {
  if (first === undefined && last === undefined) return text;
  const ending = text.includes("\r\n") ? "\r\n" : "\n";
  return text
    .split(ending)
    .slice(Math.max(first ?? 1, 1) - 1, last)
    .join(ending);
}
