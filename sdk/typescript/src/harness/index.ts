// A sandbox for `@ai-sdk/harness`.

import { createHash } from "node:crypto";

import { HarnessSandboxAuthenticationError, type HarnessV1SandboxProvider } from "@ai-sdk/harness";

import { StowboxError } from "../error.js";
import { type OpenRequest, open } from "./open.js";
import type { StowboxSandboxOptions, StowboxSessionOptions } from "./options.js";
import type { StowboxSandboxSession } from "./session.js";

export type { StowboxSandboxOptions, StowboxSandboxSession, StowboxSessionOptions };

const PROVIDER_ID = "stowbox";

/**
 * Starts a sandbox for `agent.createSession({ sandboxSession })`. The caller stops or destroys it.
 */
export function createStowboxSandboxSession({
  abortSignal,
  sessionId,
  ...options
}: StowboxSessionOptions = {}): Promise<StowboxSandboxSession> {
  return openOrExplain(options, { abortSignal, sessionId });
}

/** Returns a provider for `new HarnessAgent({ sandbox })`, which gives each session a sandbox. */
export function createStowboxSandboxProvider(
  options: StowboxSandboxOptions = {},
): Required<HarnessV1SandboxProvider> {
  return {
    specificationVersion: "harness-sandbox-v1",
    providerId: PROVIDER_ID,
    async createSession({ sessionId, abortSignal, onFirstCreate } = {}) {
      const workspace = sessionId && workspaceOf(sessionId);
      const session = await openOrExplain(options, { sessionId, workspace, abortSignal });
      try {
        // Every sandbox is new, so this always runs. The slow part, the harness's install, is
        // shared.
        await onFirstCreate?.(session.restricted(), { abortSignal });
      } catch (error) {
        await session.destroy().catch(() => {});
        throw error;
      }
      return session;
    },
    resumeSession: ({ sessionId, abortSignal }) =>
      openOrExplain(options, {
        sessionId,
        workspace: workspaceOf(sessionId),
        abortSignal,
        resumes: true,
      }),
  };
}

function workspaceOf(sessionId: string): string {
  return `harness-${createHash("sha256").update(sessionId).digest("hex").slice(0, 16)}`;
}

async function openOrExplain(
  options: StowboxSandboxOptions,
  request: OpenRequest,
): Promise<StowboxSandboxSession> {
  try {
    return await open(options, request);
  } catch (cause) {
    if (!(cause instanceof StowboxError) || cause.status !== 401) throw cause;
    throw new HarnessSandboxAuthenticationError({
      message: cause.message,
      sandboxProviderId: PROVIDER_ID,
      cause,
    });
  }
}
