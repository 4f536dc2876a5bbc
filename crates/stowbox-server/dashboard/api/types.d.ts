// The REST API's types, which `npm run types` generates, and a few that are derived from them.

import type { RunEvent } from "../../../../sdk/typescript/src/schema.js";

export type * from "../../../../sdk/typescript/src/schema.js";

export type ToolCall = Extract<RunEvent, { type: "tool_call" }>;
export type ToolResult = Extract<RunEvent, { type: "tool_result" }>;
