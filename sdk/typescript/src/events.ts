import type { AgentKind } from "./schema.js";

/** One thing that a job said or did, as `stowbox logs --json` prints it. */
export type RunEvent = { time: string } & (
  | { type: "stdout" | "stderr"; text: string }
  | { type: "start"; agent: AgentKind; agent_session: string | null }
  | { type: "tool_call"; id: string; name: string; input: unknown; summary: string }
  | { type: "tool_result"; id: string; output: string; is_error: boolean }
  | { type: "text"; text: string }
  | { type: "end"; success: boolean; error: string | null; usage: TurnUsage }
  | { type: "cut"; bytes: number }
);

export interface TurnUsage {
  input_tokens: number;
  output_tokens: number;
  cache_read_tokens: number;
  cache_write_tokens: number;
}
