import type { Container, ContainerOptions, JobOptions, TaskOptions } from "./container.js";
import type { RunRecord } from "./schema.js";

export type AgentSettings = Omit<JobOptions, "task" | "command">;

/** An agent, and either the container that it works in or the options for a new one. */
export type CloudAgentOptions = AgentSettings &
  ({ container: Container } | (ContainerOptions & { container?: undefined }));

/** An agent in a container. Each task continues the conversation of the one before. */
export class CloudAgent implements AsyncDisposable {
  readonly container: Container;
  readonly #settings: AgentSettings;
  readonly #ownsContainer: boolean;

  constructor(container: Container, settings: AgentSettings, ownsContainer: boolean) {
    this.container = container;
    this.#settings = { ...settings };
    this.#ownsContainer = ownsContainer;
  }

  /** Runs a task to its end. A failed task does not throw: see `exit_code` and `error`. */
  async run(task: string, options: Omit<TaskOptions, "task" | "command"> = {}): Promise<RunRecord> {
    const record = await this.container.runTask({ ...this.#settings, ...options, task });
    this.#settings.resume = record.conversation_id ?? this.#settings.resume;
    return record;
  }

  /** Stops the container, unless the caller supplied it. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#ownsContainer) await this.container[Symbol.asyncDispose]();
  }
}
