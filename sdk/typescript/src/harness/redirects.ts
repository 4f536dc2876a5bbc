// The harness's working directory is the project here, so two of its paths are redirected: the
// state that it keeps there, and the new, empty subfolder in which it starts the agent without
// `workDir`.

import { posix } from "node:path";

import type { SandboxApi } from "./sandbox-api.js";
import { PROJECT } from "./layout.js";

const MAKE_WORK_DIR = 'mkdir -p "$WORK_DIR"';
/** The form of the id that the harness generates for an unnamed session. */
const GENERATED_ID = /-[0-9A-Za-z]{16}$/;

export class Redirects {
  readonly #sessionId: string | undefined;
  readonly #targets = new Map([[`${PROJECT}/.agent-runs`, "/data/.agent-runs"]]);

  constructor(sessionId: string | undefined) {
    this.#sessionId = sessionId;
  }

  /** Rewrites the paths in a path, a command or a variable. */
  apply(text: string): string {
    for (const [from, to] of this.#targets) text = text.replaceAll(from, to);
    return text;
  }

  /** If `command` creates the agent's working folder, redirects that folder to the project. */
  async observe(
    sandbox: SandboxApi,
    command: string,
    env: Record<string, string> = {},
  ): Promise<void> {
    const folder = env.WORK_DIR;
    if (command !== MAKE_WORK_DIR || folder === undefined || this.#targets.has(folder)) return;
    if (posix.dirname(folder) === PROJECT && this.#isDefault(folder)) {
      this.#targets.set(folder, PROJECT);
      return;
    }
    const { exitCode } = await sandbox.run(`[ ! -e "$WORK_DIR" ] && [ -n "$(ls -A ${PROJECT})" ]`, {
      env,
    });
    if (exitCode === 0) {
      process.emitWarning(
        `The agent starts in ${folder}, which is new and empty. The files are in ${PROJECT}.`,
        {
          code: "STOWBOX_EMPTY_WORK_DIR",
          detail:
            "Check sandboxConfig.workDir. If you named the session, give the sandbox that sessionId too.",
        },
      );
    }
  }

  #isDefault(folder: string): boolean {
    return this.#sessionId === undefined
      ? GENERATED_ID.test(folder)
      : folder.endsWith(`-${this.#sessionId}`);
  }
}
