// Starts a session's sandbox, or finds the one that it has.

import path from "node:path";

import { connect, isLocal } from "../connection.js";
import { Container, type ContainerOptions, createContainer } from "../container.js";
import { StowboxError, nullIf } from "../error.js";
import type { RunRecord } from "../schema.js";
import { type Transport, route } from "../transport.js";
import { homeMounts, nodeMounts } from "./host.js";
import { SandboxApi } from "./sandbox-api.js";
import { Installs } from "./installs.js";
import { SET_UP_HOME } from "./layout.js";
import { ModelKeys } from "./model-keys.js";
import type { StowboxSandboxOptions } from "./options.js";
import { Redirects } from "./redirects.js";
import { type StowboxSandboxSession, newSession } from "./session.js";

export interface OpenRequest {
  sessionId?: string;
  /** The workspace, unless the options name one. */
  workspace?: string;
  resumes?: boolean;
  abortSignal?: AbortSignal;
}

export async function open(
  options: StowboxSandboxOptions,
  request: OpenRequest,
): Promise<StowboxSandboxSession> {
  request.abortSignal?.throwIfAborted();
  const { url, token, program, registry, ...rest } = options;
  const transport = connect({ url, token, program });
  const isHere = isLocal(options);
  const own = toContainerOptions(rest, isHere);
  const workspace = own.workspace ?? request.workspace;
  const tools = isHere && !own.image ? nodeMounts() : [];
  const installs = await Installs.open(
    transport,
    { project: own.project, image: own.image, mounts: tools },
    registry,
  );

  const mounts = [...(own.mounts ?? []), ...tools, installs.mount];
  const earlier = workspace && request.resumes ? await runsOn(transport, workspace, request) : [];
  const found = earlier.find((record) => record.state === "running" && record.keeper_pid);
  const branch = own.branch ?? earlier.find((record) => record.branch)?.branch;
  const container = found
    ? new Container(transport, found)
    : await createContainer(transport, { ...own, workspace, branch, mounts });
  const sandbox = new SandboxApi(transport, container);
  const keys = new ModelKeys(sandbox, own);
  const session = newSession(
    { sandbox, installs, keys, redirects: new Redirects(request.sessionId) },
    !own.workspace,
  );
  try {
    await sandbox.runOrThrow("make HOME", SET_UP_HOME);
    request.abortSignal?.throwIfAborted();
  } catch (error) {
    if (!found) await (request.resumes ? session.stop() : session.destroy()).catch(() => {});
    throw error;
  }
  return session;
}

function toContainerOptions(
  { workingDirectory, homeDirectory, env: given = {}, ...options }: StowboxSandboxOptions,
  isHere: boolean,
): ContainerOptions {
  const onHost = (folder?: string) => (folder && isHere ? path.resolve(folder) : folder);
  const env = Object.fromEntries(
    Object.entries(given).filter((entry): entry is [string, string] => entry[1] !== undefined),
  );
  const dir = onHost(workingDirectory);
  if (!env.HOME) return { ...options, dir, env, home: onHost(homeDirectory) };
  const HOME = onHost(env.HOME)!;
  const mounts = [...(options.mounts ?? []), ...(isHere ? homeMounts(HOME) : [])];
  return { ...options, dir, env: { ...env, HOME }, mounts };
}

/** Returns the sandboxes that a session has had, newest first. */
async function runsOn(
  transport: Transport,
  workspace: string,
  { sessionId }: OpenRequest,
): Promise<RunRecord[]> {
  if (!(await transport.json("GET", route`/workspaces/${workspace}`).catch(nullIf("not_found")))) {
    throw new StowboxError("not_found", `the session ${sessionId} was destroyed, or never made`);
  }
  return Array.fromAsync(transport.items<RunRecord>("/runs", { query: { workspace } }));
}
