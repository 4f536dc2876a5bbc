import {
  HarnessCapabilityUnsupportedError,
  type HarnessV1NetworkPolicy,
  type HarnessV1NetworkSandboxSession,
} from "@ai-sdk/harness";

import type { Container } from "../container.js";
import { nullIf } from "../error.js";
import type { Forward } from "../forward.js";
import { openBridgePort } from "./bridge-port.js";
import { PROJECT } from "./layout.js";
import { type SessionParts, type RestrictedSession, CallRouter } from "./restricted.js";

/** Each sandbox has its own network namespace, so all can use the same port. */
const BRIDGE_PORT = 61090;

export interface StowboxSandboxSession extends HarnessV1NetworkSandboxSession, AsyncDisposable {
  /** The sandbox, for its record, its checkpoints and the rest of the SDK. */
  readonly container: Container;
  readonly setNetworkPolicy: (policy: HarnessV1NetworkPolicy) => Promise<void>;
  readonly setPorts: (ports: readonly number[]) => Promise<void>;
  readonly stop: () => Promise<void>;
  readonly destroy: () => Promise<void>;
}

/** `destroy` deletes the workspace only if it is the session's own. */
export function newSession(parts: SessionParts, ownsWorkspace: boolean): StowboxSandboxSession {
  const { container } = parts.sandbox;
  const router = new CallRouter(parts);
  const restricted: RestrictedSession = router.view();
  const forwards = new Map<number, Promise<Pick<Forward, "port" | "close">>>();
  let ports: readonly number[] = [BRIDGE_PORT];

  const setPorts = async (wanted: readonly number[]) => {
    ports = [...wanted];
    for (const [port, forward] of forwards) {
      if (!ports.includes(port) && forwards.delete(port)) (await forward).close();
    }
  };

  const getPortUrl: StowboxSandboxSession["getPortUrl"] = async ({ port, protocol = "http" }) => {
    if (protocol === "ws") router.noteConnection();
    const forward =
      forwards.get(port) ??
      (protocol === "ws"
        ? openBridgePort(() => parts.sandbox.dial(port))
        : container.forward(port));
    forwards.set(port, forward);
    return `${protocol}://127.0.0.1:${(await forward).port}`;
  };

  const stop = async () => {
    await setPorts([]);
    await Promise.all([router.endInstall(), container.stop()]);
  };

  return {
    ...restricted,
    id: container.id,
    container,
    defaultWorkingDirectory: PROJECT,
    get ports() {
      return ports;
    },
    restricted: () => restricted,
    setPorts,
    getPortUrl,
    getPortEndpoint: async (options) => ({ url: await getPortUrl(options) }),
    setNetworkPolicy: async (policy) => parts.sandbox.allowOnly(allowedBy(policy)),
    stop,
    async destroy() {
      await stop();
      // The server refuses to delete work that its repository lacks.
      if (ownsWorkspace) await container.workspace.delete().catch(nullIf("not_found"));
    },
    [Symbol.asyncDispose]: stop,
  };
}

function allowedBy(policy: HarnessV1NetworkPolicy): readonly string[] {
  if (policy.mode !== "custom") return policy.mode === "allow-all" ? ["public"] : [];
  if (policy.allowedCIDRs?.length || policy.deniedCIDRs?.length) {
    const message =
      "stowbox does not support allowedCIDRs or deniedCIDRs here. Name the hosts in allowedHosts.";
    throw new HarnessCapabilityUnsupportedError({ message });
  }
  return policy.allowedHosts ?? [];
}
