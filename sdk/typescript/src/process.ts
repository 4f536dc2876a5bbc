import type { Socket } from "node:net";
import { PassThrough, type Readable } from "node:stream";

import { nullIf } from "./error.js";
import type { ExecResult, NewProcess } from "./schema.js";
import { type ServerEvent, drain, parseEvents } from "./sse.js";
import { type Abortable, type Transport, chunks, route } from "./transport.js";

export type SpawnOptions = Omit<NewProcess, "command"> & Abortable;

/** A process that belongs to its sandbox, and goes on if this program ends. Its stdin is empty. */
export class Process implements AsyncDisposable {
  /** The process id inside the sandbox. */
  readonly pid: number;
  /** Output that is not read waits in memory: call `resume()` to drop it. */
  readonly stdout: Readable;
  readonly stderr: Readable;
  readonly #kill: () => Promise<unknown>;
  readonly #socket: Socket;
  readonly #ended: Promise<ExecResult>;
  #hasEnded = false;

  /** Starts a process. Aborting `signal` kills it. */
  static async start(
    transport: Transport,
    sandbox: string,
    command: string[],
    { signal, ...options }: SpawnOptions,
  ): Promise<Process> {
    signal?.throwIfAborted();
    const path = route`/sandboxes/${sandbox}/processes`;
    const response = await transport.send("POST", path, { json: { command, ...options } });
    const { socket } = response;
    const events = parseEvents<ExecResult>(chunks(response));
    const { pid } = JSON.parse(((await events.next()).value as ServerEvent).data);
    return new Process(
      pid,
      () => transport.bytes("DELETE", `${path}/${pid}`),
      socket,
      events,
      signal,
    );
  }

  private constructor(
    pid: number,
    kill: () => Promise<unknown>,
    socket: Socket,
    events: AsyncGenerator<ServerEvent, ExecResult>,
    signal: AbortSignal | undefined,
  ) {
    const [stdout, stderr] = [new PassThrough(), new PassThrough()];
    this.pid = pid;
    this.stdout = stdout;
    this.stderr = stderr;
    this.#kill = kill;
    this.#socket = socket;

    const relay = ({ data }: ServerEvent) => {
      const { type, base64 } = JSON.parse(data);
      const stream = type === "stdout" ? stdout : stderr;
      // There is no backpressure: one unread stream would block the other, and the exit status.
      if (stream.writable) stream.write(Buffer.from(base64, "base64"));
    };
    const abort = () => void this.kill().catch(() => {});
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    this.#ended = drain(events, relay)
      .then((end) => {
        this.#hasEnded = true;
        signal?.throwIfAborted();
        return end;
      })
      .finally(() => {
        signal?.removeEventListener("abort", abort);
        stdout.end();
        stderr.end();
      });
    // This prevents an unhandled rejection. `wait` still throws the error.
    this.#ended.catch(() => {});
  }

  get hasEnded(): boolean {
    return this.#hasEnded;
  }

  /** Waits for the process to exit. A non-zero exit does not throw: see `exit_code`. */
  wait(): Promise<ExecResult> {
    if (!this.#hasEnded) this.#socket.ref();
    return this.#ended;
  }

  /** Lets this program exit while the process runs, until `wait` is called. */
  unref(): void {
    if (!this.#hasEnded) this.#socket.unref();
  }

  /** Kills the process and its process group. This is harmless after it has ended. */
  async kill(): Promise<void> {
    if (this.#hasEnded) return;
    await this.#kill().catch(nullIf("not_found"));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.kill();
  }
}
