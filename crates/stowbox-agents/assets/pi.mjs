// Pi would read `$NAME` as a variable, and a leading `!` as a command.
const literal = (table = {}) =>
  Object.fromEntries(
    Object.entries(table).map(([name, value]) => [name, value.replace(/\$|^!/g, "$$$&")]),
  );

export default (pi) => {
  const { provider, apiKey, urls, mcp } = settings;
  pi.registerProvider(provider, { apiKey, ...(urls && { baseUrl: urls.base }) });
  // One provider's models may speak different APIs, and Anthropic's client adds `/v1` itself.
  const pointAtEndpoint = (_, { model }) => {
    const baseUrl = model?.api === "anthropic-messages" ? urls?.root : urls?.base;
    if (baseUrl) pi.registerProvider(provider, { apiKey, baseUrl });
  };
  pi.on("session_start", pointAtEndpoint);
  pi.on("model_select", pointAtEndpoint);

  for (const [name, server] of Object.entries(mcp)) {
    const values = server.url ? { headers: literal(server.headers) } : { env: literal(server.env) };
    pi.registerMcpServer(name, { ...server, ...values, exposure: "direct" });
  }

  pi.on("tool_result", async (event, context) => {
    await runHook({
      session_id: context.sessionManager.getSessionId(),
      // Of a script and the calls that it makes, only the script is in the conversation.
      agent_id: event.parentToolCallId,
      tool_use_id: event.toolCallId,
      tool_name: event.toolName,
      tool_input: event.input,
    });
  });
};
