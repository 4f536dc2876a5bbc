import { isMainThread } from "node:worker_threads";

// The terminal interface runs plugins in a worker.
const headless = isMainThread && !process.stdout.isTTY;

export const Stowbox = async ({ client }) => {
  // It was set only to keep OpenCode's start-up off the network.
  delete process.env.npm_config_offline;
  // The calls of each session that have begun and not ended. Those that run together share a hook.
  const running = new Map();
  const runningIn = (session) =>
    running.get(session) ?? running.set(session, new Set()).get(session);
  return {
    "tool.execute.before": async ({ sessionID, callID }) => void runningIn(sessionID).add(callID),
    "tool.execute.after": async ({ tool, sessionID, callID, args }) => {
      runningIn(sessionID).delete(callID);
      if (runningIn(sessionID).size > 0) return;
      const session = await client.session.get({ path: { id: sessionID } }).catch(() => ({}));
      const parent = session.data?.parentID;
      await runHook({
        session_id: parent ?? sessionID,
        agent_id: parent && sessionID,
        tool_use_id: callID,
        tool_name: tool,
        tool_input: args,
      });
    },
    // OpenCode has no setting that bounds its retries.
    event: async ({ event }) => {
      const { sessionID, status, part } = event.properties ?? {};
      // A tool that throws gets no `tool.execute.after`.
      if (part?.state?.status === "error") runningIn(part.sessionID).delete(part.callID);
      if (status?.type !== "retry" || status.attempt <= settings.retries || !headless) return;
      const error = { data: { message: status.message } };
      process.stdout.write(`${JSON.stringify({ type: "error", sessionID, error })}\n`);
      await client.session.abort({ path: { id: sessionID } });
    },
  };
};
