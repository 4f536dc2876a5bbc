// Lets Claude Code, driven by the AI SDK's harness, work on a folder from inside a sandbox.
// usage: ANTHROPIC_API_KEY=... node harness.mjs FOLDER TASK

import { createClaudeCode } from "@ai-sdk/harness-claude-code";
import { HarnessAgent } from "@ai-sdk/harness/agent";
import { createStowboxSandboxSession } from "stowbox/harness";

const [workingDirectory, prompt] = process.argv.slice(2);

const sandboxSession = await createStowboxSandboxSession({ workingDirectory });
try {
  const agent = new HarnessAgent({ harness: createClaudeCode() });
  const session = await agent.createSession({ sandboxSession });
  const { text } = await agent.generate({ session, prompt });
  console.log(text);
  await session.destroy();
} finally {
  await sandboxSession.destroy();
}
