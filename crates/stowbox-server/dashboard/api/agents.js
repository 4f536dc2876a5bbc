// Generated from docs/openapi.json by `npm run types`. Do not edit.

/** Each agent's display name. @type {Record<string, string>} */
export const AGENTS = { claude: "Claude Code", codex: "Codex", opencode: "OpenCode", pi: "Pi" };
