// The harness takes two liberties with its working directory, which here is the project: it keeps
// its own state there, and without `workDir` it starts the agent in a new, empty subfolder.

import { posix } from "node:path";

import type { Inside } from "./inside.js";
import { PROJECT } from "./layout.js";

const MAKE_WORK_DIR = 'mkdir -p "$WORK_DIR"';
/** What the harness calls a session that was given no id. */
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

  /** If `command` is the one that makes the agent's folder, sees that the agent will find the project. */
  async observe(inside: Inside, command: string, env: Record<string, string> = {}): Promise<void> {
    const folder = env.WORK_DIR;
    if (command !== MAKE_WORK_DIR || folder === undefined || this.#targets.has(folder)) return;
    if (posix.dirname(folder) === PROJECT && this.#isDefault(folder)) {
      this.#targets.set(folder, PROJECT);
      return;
    }
    const { exitCode } = await inside.run(`[ ! -e "$WORK_DIR" ] && [ -n "$(ls -A ${PROJECT})" ]`, {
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
