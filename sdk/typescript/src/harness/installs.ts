// The harness installs its agent's CLI by looking for a marker file, running a recipe if that is
// missing, and writing the marker. Here the recipe runs once, in an installer's sandbox that has
// neither the project nor a key, into a workspace that every session sees read-only. So no session
// needs a registry, and none can change the CLI that another runs.

import { createHash } from "node:crypto";
import { posix } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { type ContainerOptions, createContainer } from "../container.js";
import { nullIf } from "../error.js";
import type { Me } from "../schema.js";
import type { Transport } from "../transport.js";
import { SandboxApi, hostOf } from "./sandbox-api.js";
import { SET_UP_HOME, INSTALLS, NODE, TOOLS } from "./layout.js";

const MARKER = /^(\/tmp\/harness|.*\/\.harness-bootstrap)\/(?<folder>[^/]+)\/\.bootstrap-\w+\.ok$/;
/** The installer's deadline, so that one whose client died does not block the others for long. */
const TIME_LIMIT = "10m";
const RETRY_MS = 500;

const PREPARE = `${SET_UP_HOME}
command -v node >/dev/null || { echo "the sandbox's image has no node" >&2; exit 1; }
# Another release's marker must not outlive its files.
rm -f ${INSTALLS}/"$FOLDER"/.bootstrap-*.ok
npm=${NODE}/lib/node_modules/npm/bin/npm-cli.js
[ ! -e $npm ] || npm() { node $npm "$@"; }
command -v pnpm >/dev/null || npm install --global --prefix ${TOOLS} --no-audit --no-fund pnpm@10`;

export function isMarker(path: string): boolean {
  return MARKER.test(path);
}

export class Installs {
  /** The mount that gives a session the installs, read-only. */
  readonly mount: string;
  readonly #transport: Transport;
  readonly #options: ContainerOptions;

  /** Creates the installs' workspace if it is missing. There is one for each project and image. */
  static async open(
    transport: Transport,
    { project: named, image, mounts = [] }: ContainerOptions,
    registry = process.env.npm_config_registry || "https://registry.npmjs.org/",
  ): Promise<Installs> {
    const project = named ?? (await transport.json<Me>("GET", "/me")).project;
    const key = createHash("sha256")
      .update(JSON.stringify([project, image]))
      .digest("hex");
    const workspace = `harness-installs-${key.slice(0, 8)}`;
    await transport
      .json("POST", "/workspaces", { json: { name: workspace, project } })
      .catch(nullIf("conflict"));
    return new Installs(transport, {
      bare: true,
      workspace,
      project,
      image,
      mounts: [...mounts, `@${workspace}:${INSTALLS}:rw`],
      allow: [hostOf(registry)],
      env: {
        CI: "true",
        npm_config_registry: registry,
        pnpm_config_registry: registry,
        // The CLIs unpack their programs in install scripts.
        npm_config_dangerously_allow_all_builds: "true",
        pnpm_config_dangerously_allow_all_builds: "true",
      },
      timeout: TIME_LIMIT,
    });
  }

  private constructor(transport: Transport, options: ContainerOptions) {
    this.mount = `@${options.workspace}:${INSTALLS}`;
    this.#transport = transport;
    this.#options = options;
  }

  /** Returns an installer to run the recipe in, or `null` once `session` can see the marker. */
  async installerFor(
    session: SandboxApi,
    marker: string,
    signal?: AbortSignal,
  ): Promise<Installer | null> {
    const isThere = async () =>
      (await session.run('[ -e "$MARKER" ]', { env: { MARKER: marker }, signal })).exitCode === 0;
    while (!(await isThere())) {
      // A workspace has one sandbox at a time, which makes it a lock across processes and machines.
      const container = await createContainer(this.#transport, this.#options).catch(
        nullIf("conflict"),
      );
      if (!container) {
        await sleep(RETRY_MS, undefined, { signal });
        continue;
      }
      const installer = new Installer(this.#transport, container);
      try {
        if (await isThere()) {
          await container.stop();
          break;
        }
        await installer.prepare(marker, signal);
        return installer;
      } catch (error) {
        await container.stop();
        throw error;
      }
    }
    return null;
  }
}

export class Installer extends SandboxApi {
  /** The install's folder: its path in the session, and its path in the installer. */
  #folders: [string, string] = ["", ""];

  async prepare(marker: string, signal?: AbortSignal): Promise<void> {
    const FOLDER = MARKER.exec(marker)!.groups!.folder!;
    this.#folders = [posix.dirname(marker), `${INSTALLS}/${FOLDER}`];
    await this.runOrThrow("prepare the harness's install", PREPARE, { env: { FOLDER }, signal });
  }

  /** Says whether a path or a command belongs to the recipe. */
  owns(text: string): boolean {
    return text.includes(this.#folders[0]);
  }

  /** Rewrites the session's install path, since its HOME may not exist in the installer. */
  translate(text: string): string {
    return text.replaceAll(...this.#folders);
  }
}
