import { CloudAgent, type CloudAgentOptions } from "./agent.js";
import { type ConnectionOptions, connect } from "./connection.js";
import { Container, type ContainerOptions, createContainer } from "./container.js";
import { type DeleteOptions, Files, type ReadOptions, type UploadOptions } from "./files.js";
import { Run } from "./run.js";
import type { FileList, RunOptions, RunRecord, State, StoredFile } from "./schema.js";
import { type Content, type Transport, route } from "./transport.js";
import { Workspace } from "./workspace.js";

export interface CreateOptions {
  /**
   * A second call with this key returns the first call's result. By default, only retries share a
   * key.
   */
  idempotencyKey?: string;
}

export interface RunFilter {
  states?: State[];
  project?: string;
  workspace?: string;
}

/** A stowbox server, or this machine. */
export class Stowbox {
  readonly #transport: Transport;

  constructor(options: ConnectionOptions = {}) {
    this.#transport = connect(options);
  }

  /** Starts a sandbox, and returns when it is up. */
  async createContainer(
    options: ContainerOptions = {},
    how: CreateOptions = {},
  ): Promise<Container> {
    return createContainer(this.#transport, options, how.idempotencyKey);
  }

  /** Finds a container, running or stopped. */
  async getContainer(id: string): Promise<Container> {
    return new Container(this.#transport, await this.#transport.json("GET", route`/runs/${id}`));
  }

  /** Puts an agent in `container`, or in a new one. */
  async createCloudAgent(options: CloudAgentOptions = {}): Promise<CloudAgent> {
    const { container, agent, model, resume, check, check_retries, max_tokens, ...rest } = options;
    const settings = { agent, model, resume, check, check_retries, max_tokens };
    return new CloudAgent(container ?? (await this.createContainer(rest)), settings, !container);
  }

  /** Starts an agent's task or a command in a sandbox of its own, or queues it. */
  async startRun(options: RunOptions, how: CreateOptions = {}): Promise<Run> {
    return new Run(
      this.#transport,
      await this.#transport.create("/runs", options, how.idempotencyKey),
    );
  }

  async getRun(id: string): Promise<Run> {
    return new Run(this.#transport, await this.#transport.json("GET", route`/runs/${id}`));
  }

  /** Yields runs and containers, newest first. */
  listRuns({ states, ...rest }: RunFilter = {}): AsyncGenerator<RunRecord, void> {
    return this.#transport.items("/runs", { query: { state: states?.join(), ...rest } });
  }

  /** Returns a handle on a workspace, without checking that it exists. */
  workspace(name: string): Workspace {
    return new Workspace(this.#transport, name);
  }

  /** Lists one level of a folder. Here and below, `id` is a container's id or a workspace's name. */
  async listFiles(id: string, path?: string, options?: ReadOptions): Promise<FileList> {
    return this.#files(id).listFiles(path, options);
  }

  async uploadFile(
    id: string,
    path: string,
    content: Content,
    options?: UploadOptions,
  ): Promise<StoredFile> {
    return this.#files(id).uploadFile(path, content, options);
  }

  async downloadFile(id: string, path: string, options?: ReadOptions): Promise<Buffer> {
    return this.#files(id).downloadFile(path, options);
  }

  async deleteFile(id: string, path: string, options?: DeleteOptions): Promise<void> {
    return this.#files(id).deleteFile(path, options);
  }

  #files(id: string): Files {
    return new Files(this.#transport, id);
  }
}
