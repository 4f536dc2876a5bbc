// Runs one turn, detaches, and prints what another process needs in order to go on.

import { createClaudeCode } from "@ai-sdk/harness-claude-code";
import { HarnessAgent } from "@ai-sdk/harness/agent";
import { createStowboxSandboxProvider } from "stowbox/harness";

const [options, sessionId] = process.argv.slice(2);
const sandbox = createStowboxSandboxProvider(JSON.parse(options));
const agent = new HarnessAgent({ harness: createClaudeCode(), sandbox });
const session = await agent.createSession({ sessionId });
await agent.generate({ session, prompt: "Edit it" });
console.log(JSON.stringify(await session.detach()));
