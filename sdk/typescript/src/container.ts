import { Files } from "./files.js";
import { Forward, join } from "./forward.js";
import { Process, type SpawnOptions } from "./process.js";
import { Run } from "./run.js";
import type { Completion, ExecRequest, RunEvent, RunOptions, RunRecord } from "./schema.js";
import { drain, parseEvents } from "./sse.js";
import { type Abortable, type Transport, route } from "./transport.js";
import type { Workspace } from "./workspace.js";

type JobKey = "command" | "agent" | "model" | "resume" | "check" | "check_retries" | "max_tokens";

/** The options of a sandbox. `workspace` may be the id of an earlier container, to replace it. */
export type ContainerOptions = Omit<RunOptions, JobKey | "continue">;

/** The options of a job in a sandbox that is running. */
export type JobOptions = Pick<RunOptions, JobKey | "task">;

/** A shell command, or a program and its arguments. */
export type Command = string | string[];

export type ExecOptions = Omit<ExecRequest, "command"> & Abortable;

export interface TaskOptions extends JobOptions, Abortable {
  onEvent?: (event: RunEvent) => void | Promise<void>;
}

/** A sandbox that lasts until it is stopped or its deadline passes. `await using` stops it. */
export class Container extends Files implements AsyncDisposable {
  readonly id: string;
  /** The container's files and checkpoints, which outlive it. */
  readonly workspace: Workspace;
  readonly #transport: Transport;
  readonly #base: string;
  readonly #run: Run;

  constructor(transport: Transport, record: RunRecord) {
    super(transport, record.id);
    this.id = record.id;
    this.#transport = transport;
    this.#base = route`/sandboxes/${record.id}`;
    this.#run = new Run(transport, record);
    this.workspace = this.#run.workspace;
  }

  /** The record as it was last fetched. */
  get record(): RunRecord {
    return this.#run.record;
  }

  refresh(): Promise<RunRecord> {
    return this.#run.refresh();
  }

  /** Runs a command to its end. A failed command does not throw: see `exit_code`. */
  exec(command: Command, { signal, ...options }: ExecOptions = {}): Promise<Completion> {
    const json = { command: toArguments(command), ...options };
    return this.#transport.json("POST", `${this.#base}/exec`, { json, signal });
  }

  /** Starts a command, and returns at once with its output as streams. */
  spawn(command: Command, options: SpawnOptions = {}): Promise<Process> {
    return Process.start(this.#transport, this.id, toArguments(command), options);
  }

  /** Runs an agent's task here and delivers its work. The container lives on. */
  async runTask({ onEvent, signal, ...json }: TaskOptions): Promise<RunRecord> {
    const body = await this.#transport.stream("POST", `${this.#base}/tasks`, { json, signal });
    return drain(parseEvents<RunRecord>(body), ({ data }) => onEvent?.(JSON.parse(data)));
  }

  /** Forwards a local loopback port to a port in the container, while this process lives. */
  forward(port: number): Promise<Forward> {
    const path = `${this.#base}/ports/${port}`;
    return Forward.open(async (socket) => join(socket, await this.#transport.tunnel(path)));
  }

  /** Moves the deadline later, by a duration such as `"30m"`. */
  extend(duration: string): Promise<RunRecord> {
    return this.#change("extend", { duration });
  }

  /** Allows connections to `HOST[:PORT]`, `*.DOMAIN` or `public`. */
  allow(host: string): Promise<RunRecord> {
    return this.#change("allow", { host });
  }

  /**
   * Stops the container, and waits for its work to be delivered. Its files stay. This is
   * idempotent.
   */
  stop(): Promise<RunRecord> {
    return this.#run.stop();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#run[Symbol.asyncDispose]();
  }

  async #change(action: string, json: object): Promise<RunRecord> {
    return (this.#run.record = await this.#transport.json("POST", `${this.#base}/${action}`, {
      json,
    }));
  }
}

/** Starts a sandbox, and returns when it is up. */
export async function createContainer(
  transport: Transport,
  options: ContainerOptions,
  idempotencyKey?: string,
): Promise<Container> {
  return new Container(transport, await transport.create("/containers", options, idempotencyKey));
}

function toArguments(command: Command): string[] {
  return typeof command === "string" ? ["sh", "-c", command] : command;
}
