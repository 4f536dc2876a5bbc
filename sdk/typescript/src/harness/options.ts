import type { ConnectionOptions } from "../connection.js";
import type { ContainerOptions } from "../container.js";

/** Besides these, any option of a container: `repo`, `allow`, `secrets`, `image`, `timeout` and so on. */
export interface StowboxSandboxOptions
  extends ConnectionOptions, Omit<ContainerOptions, "dir" | "home" | "env" | "workdir"> {
  /** A host folder to show as `/workspace`, made if missing. By default, the workspace's own. */
  workingDirectory?: string;
  /** A host folder to use as `HOME`, made if missing. By default, the workspace's own. */
  homeDirectory?: string;
  /** Variables for every process; none of the host's gets in otherwise. `HOME` beats `homeDirectory`. */
  env?: Record<string, string | undefined>;
  /** The npm registry for the harness's install. By default, `npm_config_registry` or npm's own. */
  registry?: string;
}

export interface StowboxSessionOptions extends StowboxSandboxOptions {
  /** The id that you give the harness's session, if you give it one. */
  sessionId?: string;
  abortSignal?: AbortSignal;
}
