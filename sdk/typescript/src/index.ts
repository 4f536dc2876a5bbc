/// <reference lib="esnext.disposable" preserve="true" />

export { Stowbox, type CreateOptions, type RunFilter } from "./client.js";
export { StowboxError } from "./error.js";
export type { AgentSettings, CloudAgent, CloudAgentOptions } from "./agent.js";
export type { ConnectionOptions } from "./connection.js";
export type {
  Command,
  Container,
  ContainerOptions,
  ExecOptions,
  JobOptions,
  TaskOptions,
} from "./container.js";
export type { DeleteOptions, Files, ReadOptions, UploadOptions } from "./files.js";
export type { Forward } from "./forward.js";
export type { Process, SpawnOptions } from "./process.js";
export type { Run } from "./run.js";
export type * from "./schema.js";
export type { Content } from "./transport.js";
export type { Workspace } from "./workspace.js";
