// The parts of the REST API's bodies that the dashboard reads. /openapi.json has them whole.

export interface Page<T> {
  items: T[];
  next: string | null;
}

export interface Fault {
  message: string;
  hint?: string | null;
}

export interface Me {
  name: string;
  project: string | null;
  read_only: boolean;
  version: string;
}

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  cache_read_tokens: number;
  cache_write_tokens: number;
}

export interface Run {
  id: string;
  workspace: string;
  project: string | null;
  state: "queued" | "starting" | "running" | "finishing" | "undelivered" | "done";
  exit_code: number | null;
  ending: string | null;
  error: Fault | null;
  delivery_error: Fault | null;
  created_at: string;
  deadline: string;
  ended_at: string | null;
  task: string | null;
  command: string[] | null;
  agent: string | null;
  model: string | null;
  image?: string | null;
  check: { command: string; passed: boolean; output: string } | null;
  continues: string | null;
  usage: Usage | null;
  dir: string | null;
  repo: string | null;
  branch: string | null;
  changes: { files: number; insertions: number; deletions: number } | null;
  pull_request: string | null;
  draft: boolean | null;
  checkpoint: string | null;
  workspace_kept: boolean | null;
  network: {
    reached: { destination: string; count: number }[];
    refused: { destination: string; count: number; allow: string }[];
    unlisted: number;
  };
  warnings: string[];
}

export interface ToolCall {
  type: "tool_call";
  time: string;
  id: string;
  name: string;
  input: unknown;
  summary: string;
}

export interface ToolResult {
  type: "tool_result";
  time: string;
  id: string;
  output: string;
  is_error: boolean;
}

export type LogLine =
  | ToolCall
  | ToolResult
  | { type: "start"; time: string; agent: string }
  | { type: "text" | "stdout" | "stderr"; time: string; text: string }
  | { type: "end"; time: string; success: boolean; error: string | null }
  | { type: "cut"; time: string; bytes: number };

export interface Workspace {
  name: string;
  project: string | null;
  state: "running" | "stopped" | "remote";
  sandbox: string | null;
  files: number | null;
  bytes: number | null;
  saved_at: string | null;
  expires_at: string | null;
  unpushed_work: boolean;
}

export interface Checkpoint {
  id: string;
  time: string;
  message: string;
  labels: { run?: string; tool_call?: string };
}

export interface FileEntry {
  name: string;
  type: "file" | "directory";
  kind: string;
  size: number;
  modified: string | null;
  target: string | null;
}

export interface Secret {
  name: string;
  project: string | null;
  hosts: string[];
  exposed: boolean;
  updated_at: string;
}

export interface Learning {
  id: string;
  project: string | null;
  state: "pending" | "approved" | "rejected";
  text: string;
  run: string | null;
  created_at: string;
}

export interface ProjectSummary {
  name: string;
  repo: string | null;
  agent: string | null;
  skills: number;
  commands: number;
  scripts: number;
  updated_at: string;
}

export interface ProjectFile {
  content?: string;
  encoding?: string;
}

/** A skill has `files`. A command or script is one file. */
export interface ProjectPart extends ProjectFile {
  enabled: boolean;
  files?: Record<string, ProjectFile>;
}

export interface Project {
  name: string;
  settings: {
    repo?: string;
    base?: string;
    forge?: string;
    image?: string;
    check?: string;
    timeout?: string | number;
    setup?: string | string[];
    allow?: string[];
    secrets?: string[];
    env?: Record<string, string | number | boolean>;
    git?: { name?: string; email?: string };
    agent?: { name?: string; model?: string };
  };
  system_prompt: string | null;
  instructions: string | null;
  skills: Record<string, ProjectPart>;
  commands: Record<string, ProjectPart>;
  scripts: Record<string, ProjectPart>;
}

export interface MailAgent {
  workspace: string;
  name: string;
  address: string;
  owner: string;
}

export interface Thread {
  id: string;
  subject: string;
  correspondent: string;
  updated_at: string;
}

export interface Mail {
  id: string;
  thread: string | null;
  to: string[];
  cc: string[];
  subject: string;
  body: string;
  attachments: { filename: string; size: number }[];
  created_at: string;
}

export interface Incoming extends Mail {
  state: "waiting" | "running" | "answered" | "failed" | "limited" | "too_large" | "ignored";
  from: string;
  from_name: string | null;
  reason: string | null;
  run: string | null;
}

export interface Outgoing extends Mail {
  state: "waiting" | "sent" | "failed";
  attempts: number;
  can_retry: boolean;
  error: string | null;
  next_attempt_at: string | null;
}
