export default (pi) => {
  const { provider, apiKey, baseUrl, mcp } = settings;
  pi.registerProvider(provider, baseUrl ? { apiKey, baseUrl } : { apiKey });
  for (const [name, server] of Object.entries(mcp)) {
    pi.registerMcpServer(name, { ...server, exposure: "direct" });
  }
  pi.on("tool_result", async (event, context) => {
    // A script's own call ends after the calls that it makes, and only it is in the conversation.
    await runHook({
      session_id: context.sessionManager.getSessionId(),
      agent_id: event.parentToolCallId,
      tool_use_id: event.toolCallId,
      tool_name: event.toolName,
      tool_input: event.input,
    });
  });
};
