import { isMainThread } from "node:worker_threads";

// The terminal interface runs plugins in a worker.
const headless = isMainThread && !process.stdout.isTTY;

export const Stowbox = async ({ client }) => {
  // It was set only to keep OpenCode's start-up off the network.
  delete process.env.npm_config_offline;
  return {
    "tool.execute.after": async ({ tool, sessionID, callID, args }) => {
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
      const { sessionID, status } = event.properties ?? {};
      if (status?.type !== "retry" || status.attempt <= settings.retries || !headless) return;
      const error = { data: { message: status.message } };
      process.stdout.write(`${JSON.stringify({ type: "error", sessionID, error })}\n`);
      await client.session.abort({ path: { id: sessionID } });
    },
  };
};
