// Written by scripts/write-schema.mjs from the server's OpenAPI document. Do not edit.

/** The flags of `run` and `create`. What is left out comes from the project and the settings. */
export interface RunOptions {
  /** The agent. */
  agent?: AgentKind | null;
  /** What may be reached: `HOST[:PORT]`, `*.DOMAIN`, `public` or `registries`. */
  allow?: string[];
  /** Changes to CI definitions may reach the remote. */
  allow_ci_changes?: boolean;
  /** `branch` may be the remote's default branch. */
  allow_default_branch?: boolean;
  /** These paths may reach the remote although they look as if they held a secret. */
  allow_secrets_in?: string[];
  /** Host files and folders to show in `/inbox/attachments`. */
  attach?: string[];
  /** Files to show there, sent with the request. */
  attachments?: Upload[];
  /** Take only the store, the limits and the image from the settings: no repository, setup, secret or variable. */
  bare?: boolean;
  /** The branch, tag or commit to start from. */
  base?: string | null;
  /** The branch for the work. One that exists is continued. */
  branch?: string | null;
  /** A shell command that must pass when the job has ended. An empty one turns the project's off. */
  check?: string | null;
  /** How many more turns the agent gets to pass it. */
  check_retries?: number | null;
  /** The program to run and its arguments, in place of an agent. */
  command?: string[];
  /** The ended run to take up, with its workspace, branch and conversation. */
  continue?: string | null;
  /** How many processors it may use. */
  cpus?: number | null;
  /** How many commits of history the project gets. */
  depth?: number | null;
  /** A host folder to work in. */
  dir?: string | null;
  /** The most room for the files that it makes or changes. */
  disk?: string | null;
  /** Open the pull request as a draft. */
  draft?: boolean;
  /** Variables for every process. */
  env?: Record<string, string>;
  /** The kind of forge, where the host's name does not tell. */
  forge?: ForgeKind | null;
  /** A host folder to use as `HOME`. */
  home?: string | null;
  /** How long it may live with nothing running in it. */
  idle_timeout?: string | null;
  /** The image, in place of `host`: a name, a reference, an archive or `devcontainer`. */
  image?: string | null;
  /** Your own notes on the run, which its record carries. */
  labels?: Record<string, string>;
  /** How much output its log keeps. */
  max_log?: string | null;
  /** The most tokens that may be spent. */
  max_tokens?: number | null;
  /** The most memory, such as `4G`. */
  memory?: string | null;
  /** Its model. */
  model?: string | null;
  /** Host files and folders to show, each as `SRC:DST[:rw]`. `@NAME:DST` shows a workspace's project. */
  mounts?: string[];
  /** Push, but open no pull request. */
  no_pr?: boolean;
  /** Commit, but push nothing. */
  no_push?: boolean;
  /** Only these paths reach the branch. */
  only?: string[];
  /** The most processes and threads at once. */
  pids?: number | null;
  /** The project. */
  project?: string | null;
  /** Ports inside to open on the host's loopback, each as `[HOSTPORT:]PORT`. A server refuses them: ask it for a preview. */
  publish?: string[];
  /** The repository to clone. */
  repo?: string | null;
  /** The conversation to continue: its hash, its id or `latest`. */
  resume?: string | null;
  /** Delete the unnamed workspace as soon as its work is delivered. */
  rm?: boolean;
  /** The stored secrets to give the sandbox. */
  secrets?: string[];
  /** What the agent is to do. It names the branch, the commit and the pull request. */
  task?: string | null;
  /** How long the sandbox may live, such as `1h`. */
  timeout?: string | null;
  /** What git ignores in that folder is uploaded too. */
  upload_ignored?: boolean;
  /** Who its commands run as. */
  user?: User | null;
  /** The subfolder of the project to start in. */
  workdir?: string | null;
  /** The workspace to use or make. */
  workspace?: WorkspaceName | null;
}

/** A sandbox or run, from its admission on. A field that does not apply is `None`. */
export interface RunRecord {
  /** The agent, if the job is an agent's. */
  agent: AgentKind | null;
  /** The branch that a pull request targets. */
  base: string | null;
  /** Its branch. A run that ended with no changes has none. */
  branch: string | null;
  /** The difference between the base and `commit`. */
  changes: ChangeSize | null;
  /** What the check found when it last ran. */
  check: CheckOutcome | null;
  /** The last checkpoint that it took. */
  checkpoint: string | null;
  /** The command, if the job is one. */
  command: string[] | null;
  /** The commit that holds its work. */
  commit: string | null;
  /** The run that this one took up. */
  continues: RunId | null;
  /** That conversation's id, which `resume` takes too. Unlike a hash, no two share one. */
  conversation_id: string | null;
  /** When it was admitted. */
  created_at: string;
  /** Where the agent's credential came from. */
  credential: string | null;
  /** When it is ended if it still runs. */
  deadline: string;
  /** Why it is `undelivered`, or could not be removed. */
  delivery_error: RunError | null;
  /** The host folder that it works in. */
  dir: string | null;
  /** Whether the pull request is a draft. */
  draft: boolean | null;
  /** When its processes ended. */
  ended_at: string | null;
  /** Why it ended. */
  ending: Ending | null;
  /** Why it could not start, why its agent or check failed, or which limit it passed. */
  error: RunError | null;
  /** The job's own code, or the one that stands for its `ending`. */
  exit_code: number | null;
  /** The workspace that has its work, if another machine wrote `workspace` first. */
  fork: WorkspaceName | null;
  /** Its id. */
  id: RunId;
  /** Its image, unless that is `host`. */
  image: string | null;
  /** The id that the image had when it started. */
  image_id: string | null;
  /** Its keeper, while that lives. */
  keeper_pid: number | null;
  /** Its caller's own notes on it. */
  labels: Record<string, string>;
  /** The agent's final message. */
  last_words: string | null;
  /** Its limits, and what enforces them. */
  limits: Record<string, unknown> | null;
  /** The model, if one was named. */
  model: string | null;
  /** The hosts that it reached and was refused. */
  network: NetworkReport;
  /** When it was paused, unless it has been resumed. */
  paused_at: string | null;
  /** The project that it belongs to. */
  project: string | null;
  /** Its ports that answer on the host while it lives. */
  published: Published[];
  /** The pull request's web page. */
  pull_request: string | null;
  /** Whether the remote was seen to hold `commit`. */
  pushed: boolean;
  /** The repository. */
  repo: string | null;
  /** The hash of the agent's conversation, for `--resume`. */
  session: string | null;
  /** Other work that was pushed: the agent's own branches and stashes. */
  side_branches: Branch[];
  /** The signal that ended the job, such as `SIGKILL`. */
  signal: string | null;
  /** Where it is in its life. */
  state: State;
  /** The task. */
  task: string | null;
  /** The tokens that the proxy counted. */
  usage: Usage | null;
  /** What the user should know, such as files that stayed behind. */
  warnings: string[];
  /** The workspace that it works on. */
  workspace: WorkspaceName;
  /** Whether its workspace was kept when it finished. */
  workspace_kept: boolean | null;
}

/** How a command ended, and what it wrote. */
export type Completion = ExecResult & {
  /** Its standard error. */
  stderr: string;
  /** Its standard output. What is not UTF-8 is replaced. */
  stdout: string;
  /** One of them was cut at 8 MiB. */
  truncated: boolean;
};

/** How a command that was run in a living sandbox ended. */
export interface ExecResult {
  /** Its own code, 128 plus its signal, or 124 if it timed out. */
  exit_code: number;
  /** The signal that ended it. */
  signal: string | null;
  /** Whether it was ended because its time was up. */
  timed_out: boolean;
}

/** One level of a folder. */
export interface FileList {
  /** What it holds, by name. */
  files: FileEntry[];
  /** The `cursor` of the next page, if there is one. */
  next: string | null;
  /** The folder, as the sandbox sees it. */
  path: string;
}

/** A file that has been written. */
export interface StoredFile {
  /** Its tag, for `If-Match`. */
  etag: string;
  /** Its path, as the sandbox sees it. */
  path: string;
  /** Its length. */
  size: number;
}

/** The state of a workspace's folders at one instant. */
export interface Checkpoint {
  /** The size of its files, before compression. */
  bytes: number;
  /** How many files and links it holds. */
  files: number;
  /** Twelve hexadecimal digits. */
  id: string;
  /** Whatever else the caller recorded. */
  labels: Record<string, string>;
  /** What it is for. */
  message: string;
  /** When it was taken. */
  time: string;
}

/** A path that differs between two snapshots. */
export interface Change {
  /** What it is, or was if it is deleted. */
  kind: ChangeKind;
  /** The path, starting with its root's name. */
  path: string;
  /** What happened to it. */
  status: ChangeStatus;
}

/** A coding agent. */
export type AgentKind = "claude" | "codex" | "opencode" | "pi";

/** A file to show in `/inbox/attachments`. */
export interface Upload {
  /** Its content, in base64. */
  content: string;
  /** Its name, with no folder. */
  filename: string;
}

/** A family of forges with one API. */
export type ForgeKind = "github" | "gitlab" | "gitea";

/** Who a command is inside. On the host, both are the same user. */
export type User = "user" | "root";

/** The name of a workspace. One that was given no name has its first run's id. */
export type WorkspaceName = string;

/** The size of a change. */
export interface ChangeSize {
  /** Lines removed. */
  deletions: number;
  /** Files added, changed or removed. */
  files: number;
  /** Lines added. */
  insertions: number;
}

/** What a run's check found. */
export interface CheckOutcome {
  /** The shell command. */
  command: string;
  /** Its exit code. */
  exit_code: number;
  /** The end of its output. */
  output: string;
  /** Whether it succeeded. */
  passed: boolean;
  /** How many times it ran. */
  runs: number;
}

/** The id of a sandbox or run: twelve hexadecimal digits. */
export type RunId = string;

/** What failed, on which input, and what to do next. */
export interface RunError {
  /** The next step for the user, if there is one. */
  hint: string | null;
  /** The sort of failure, from which a front end picks an exit code or a status. */
  kind: ErrorKind;
  /** What happened, followed by its causes. */
  message: string;
}

/** Why a run ended. */
export type Ending = "exited" | "start_failed" | "interrupted" | "stopped" | "deadline" | "client_died" | "keeper_died" | "limit" | "budget" | "sandbox_died";

/** Where a sandbox went and tried to go, in the order of first attempts. */
export interface NetworkReport {
  /** The first 256 destinations that were connected to. */
  reached: Reached[];
  /** The first 256 destinations that no rule admitted. */
  refused: Refused[];
  /** Connections and refusals that found their list full. */
  unlisted: number;
}

/** A port inside that answers on the host's loopback. */
export interface Published {
  /** Where it answers on the host. */
  address: string;
  /** The port inside. */
  port: number;
}

/** A branch and its commit. */
export interface Branch {
  /** The tip. */
  commit: string;
  /** The name on the remote. */
  name: string;
}

/** The stages of a run. */
export type State = "queued" | "starting" | "running" | "finishing" | "undelivered" | "done";

/** Tokens spent. No token is in two of the counts. */
export interface Usage {
  /** Input read from the cache. */
  cache_read_tokens: number;
  /** Input written to the cache. */
  cache_write_tokens: number;
  /** Those of them whose response broke off or reported no usage, so that it was estimated. */
  estimated_requests: number;
  /** Input that was neither read from the provider's cache nor written to it. */
  input_tokens: number;
  /** Output, with reasoning. */
  output_tokens: number;
  /** Requests that were counted. */
  requests: number;
}

/** One name in a folder. */
export interface FileEntry {
  kind: EntryKind;
  /** The permission bits. */
  mode: number;
  modified: string;
  /** The last component of its path. */
  name: string;
  /** The length of a regular file, and 0 for anything else. */
  size: number;
  /** The text of a link. */
  target: string | null;
  type: FileType;
}

/** What an entry is. */
export type ChangeKind = "file" | "directory" | "symlink";

/** What happened to a path. One that changed its kind is deleted and then added. */
export type ChangeStatus = "added" | "modified" | "deleted";

/** The sorts of failure that callers treat differently. */
export type ErrorKind = "invalid" | "unauthorized" | "forbidden" | "full" | "not_found" | "conflict" | "unsuitable" | "too_large" | "stale" | "temporary" | "command_not_found" | "not_executable" | "failed";

/** A destination that was connected to. */
export interface Reached {
  /** The number of connections. */
  count: number;
  /** The host and port. */
  destination: string;
}

/** A destination that no rule admitted. */
export interface Refused {
  /** The value of `--allow` that would admit it. */
  allow: string;
  /** The number of attempts. */
  count: number;
  /** The host and port. */
  destination: string;
}

/** The type of an [`Entry`]. */
export type EntryKind = "file" | "directory" | "symlink" | "fifo" | "socket" | "device";

/** Whether an entry can be listed in turn. Its `kind` says more. */
export type FileType = "file" | "directory";
