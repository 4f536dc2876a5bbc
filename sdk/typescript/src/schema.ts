// Generated from docs/openapi.json by `npm run types`. Do not edit.

/**
 * Something that an agent did.
 */
export type AgentEvent =
  /**
   * The turn began. There is no session if the agent failed before it opened one.
   */
  | {
      agent: AgentKind;
      agent_session: string | null;
      type: "start";
    }
  /**
   * The model called a tool.
   */
  | {
      id: string;
      input: unknown;
      name: string;
      summary: string;
      type: "tool_call";
    }
  /**
   * A tool call ended.
   */
  | {
      id: string;
      is_error: boolean;
      output: string;
      type: "tool_result";
    }
  /**
   * The model said something to the user.
   */
  | {
      text: string;
      type: "text";
    }
  /**
   * The turn ended.
   */
  | {
      error: string | null;
      success: boolean;
      type: "end";
      usage: TurnUsage;
    };

/**
 * A coding agent.
 */
export type AgentKind = "claude" | "codex" | "opencode" | "pi";

/**
 * One line of `agent ls`.
 */
export interface AgentListing {
  /**
   * The versions that are installed.
   */
  installed: string[];
  /**
   * The agent.
   */
  name: AgentKind;
  /**
   * Its npm package.
   */
  package: string;
  /**
   * The version that runs unless settings name another.
   */
  pinned: string;
}

/**
 * Which version of an agent to install.
 */
export interface AgentVersion {
  /**
   * The default is the version that a run would use.
   */
  version?: string | null;
}

export interface AttemptsResult {
  /**
   * Every attempt, in order.
   */
  attempts: RunRecord[];
  /**
   * The attempt that was delivered, or the shared setup run if that failed.
   */
  chosen: RunRecord;
}

/**
 * Changes that are saved as one checkpoint. Relative paths start at the query's `path`.
 */
export interface Batch {
  /**
   * The paths to remove, before any file is written.
   */
  delete?: string[];
  /**
   * The files to write, in order.
   */
  put?: NewFile[];
  /**
   * Remove folders with all that they hold.
   */
  recursive?: boolean;
}

/**
 * The result of a batch.
 */
export interface BatchResult {
  /**
   * The paths that were removed, or were missing.
   */
  deleted: string[];
  /**
   * The files that were written.
   */
  files: StoredFile[];
}

/**
 * Any bytes.
 */
export type Binary = string;

/**
 * A branch and its commit.
 */
export interface Branch {
  /**
   * The tip.
   */
  commit: string;
  /**
   * The name on the remote.
   */
  name: string;
}

/**
 * An image to build. With no `dockerfile`, `standard` has a recipe of its own, and any other
 * starts from `from`, or else follows the context's `Dockerfile`.
 */
export interface BuildRequest {
  /**
   * The private hosts that its commands may reach, beside every public one.
   */
  allow?: string[];
  /**
   * Values for the Dockerfile's `ARG`s.
   */
  build_args?: {
    [k: string]: string;
  };
  /**
   * The host folder that `COPY` reads.
   */
  context?: string | null;
  /**
   * The text of a Dockerfile.
   */
  dockerfile?: string | null;
  /**
   * The base, in place of a Dockerfile's first `FROM`.
   */
  from?: string | null;
  /**
   * Its name.
   */
  name?: string;
  /**
   * Run every step again.
   */
  no_cache?: boolean;
  /**
   * Shell commands to run as root, after any Dockerfile.
   */
  run?: string[];
  /**
   * How long its commands may take in all, such as `1h`.
   */
  timeout?: string | null;
}

/**
 * One change to one side.
 */
export interface Carried {
  /**
   * What was done there.
   */
  action: SyncAction;
  /**
   * The file or link.
   */
  path: string;
  /**
   * The side that was changed.
   */
  to: SyncSide;
}

/**
 * A path that differs between two snapshots.
 */
export interface Change {
  /**
   * What it is, or was if it is deleted.
   */
  kind: ChangeKind;
  /**
   * The path, starting with its root's name.
   */
  path: string;
  /**
   * What happened to it.
   */
  status: ChangeStatus;
}

/**
 * What an entry is.
 */
export type ChangeKind = "file" | "directory" | "symlink";

/**
 * The size of a change.
 */
export interface ChangeSize {
  /**
   * Lines removed.
   */
  deletions: number;
  /**
   * Files added, changed or removed.
   */
  files: number;
  /**
   * Lines added.
   */
  insertions: number;
}

/**
 * What happened to a path. One that changed its kind is deleted and then added.
 */
export type ChangeStatus = "added" | "modified" | "deleted";

/**
 * One need.
 */
export interface Check {
  /**
   * What was found.
   */
  detail: string;
  /**
   * What to do about it.
   */
  fix: string | null;
  /**
   * What is needed.
   */
  name: string;
  /**
   * Whether it is met.
   */
  verdict: Verdict;
}

/**
 * What a run's check found.
 */
export interface CheckOutcome {
  /**
   * The shell command.
   */
  command: string;
  /**
   * Its exit code.
   */
  exit_code: number;
  /**
   * The end of its output.
   */
  output: string;
  /**
   * Whether it succeeded.
   */
  passed: boolean;
  /**
   * How many times it ran.
   */
  runs: number;
}

/**
 * The state of a workspace's folders at one instant.
 */
export interface Checkpoint {
  /**
   * The size of its files, before compression.
   */
  bytes: number;
  /**
   * How many files and links it holds.
   */
  files: number;
  /**
   * Twelve hexadecimal digits.
   */
  id: string;
  /**
   * Whatever else the caller recorded.
   */
  labels: {
    [k: string]: string;
  };
  /**
   * What it is for.
   */
  message: string;
  /**
   * When it was taken.
   */
  time: string;
}

/**
 * A command to run to its end.
 */
export interface ExecRequest {
  /**
   * The program and its arguments.
   *
   * @minItems 1
   */
  command: string[];
  /**
   * Variables on top of the sandbox's.
   */
  env?: {
    [k: string]: string;
  };
  /**
   * The command's standard input.
   */
  stdin?: string | null;
  /**
   * After this long, such as `5m`, the command and its children are killed.
   */
  timeout?: string | null;
  user?: User | null;
  /**
   * The subfolder of the project to start in.
   */
  workdir?: string | null;
}

/**
 * How a command ended, and what it wrote.
 */
export type Completion = ExecResult & {
  /**
   * Standard error.
   */
  stderr: string;
  /**
   * Standard output. Invalid UTF-8 is replaced.
   */
  stdout: string;
  /**
   * Whether `stdout` or `stderr` was cut at 8 MiB.
   */
  truncated: boolean;
};

/**
 * One line of `sessions`.
 */
export interface Conversation {
  /**
   * The agent that had it.
   */
  agent: string;
  /**
   * The agent's own id for it.
   */
  agent_session: string;
  /**
   * The start of its first task.
   */
  first_words: string;
  /**
   * Four characters that name it for `--resume`.
   */
  hash: string;
  /**
   * The name of its file.
   */
  id: string;
  /**
   * When it was last written to.
   */
  time: string;
}

/**
 * The thing that was deleted.
 */
export interface Deleted {
  /**
   * Its name.
   */
  name: string;
}

/**
 * How a file's bytes stand in a JSON string.
 */
export type Encoding = "utf8" | "base64";

/**
 * Why a run ended.
 */
export type Ending =
  | "exited"
  | "start_failed"
  | "interrupted"
  | "stopped"
  | "deadline"
  | "client_died"
  | "keeper_died"
  | "limit"
  | "budget"
  | "sandbox_died";

/**
 * The type of an [`Entry`].
 */
export type EntryKind = "file" | "directory" | "symlink" | "fifo" | "socket" | "device";

/**
 * What failed, on which input, and what to do next.
 */
export interface RunError {
  /**
   * The next step for the user, if there is one.
   */
  hint: string | null;
  /**
   * The sort of failure, from which a front end picks an exit code or a status.
   */
  kind: ErrorKind;
  /**
   * What happened, followed by its causes.
   */
  message: string;
}

/**
 * The sorts of failure that callers treat differently.
 */
export type ErrorKind =
  | "invalid"
  | "unauthorized"
  | "forbidden"
  | "full"
  | "not_found"
  | "conflict"
  | "unsuitable"
  | "too_large"
  | "stale"
  | "temporary"
  | "command_not_found"
  | "not_executable"
  | "failed";

/**
 * How a command that was run in a running sandbox ended.
 */
export interface ExecResult {
  /**
   * Its own code, 128 plus its signal, or 124 if it timed out.
   */
  exit_code: number;
  /**
   * The signal that ended it.
   */
  signal: string | null;
  /**
   * Whether it was ended because its time was up.
   */
  timed_out: boolean;
}

/**
 * More time for a sandbox.
 */
export interface Extension {
  /**
   * How much to add, such as `30m`.
   */
  duration: string;
}

/**
 * One entry of a folder.
 */
export interface FileEntry {
  kind: EntryKind;
  /**
   * The permission bits.
   */
  mode: number;
  modified: string;
  /**
   * The last component of its path.
   */
  name: string;
  /**
   * The length of a regular file, and 0 for anything else.
   */
  size: number;
  /**
   * The text of a link.
   */
  target: string | null;
  type: FileType;
}

/**
 * One level of a folder.
 */
export interface FileList {
  /**
   * The folder's entries, sorted by name.
   */
  files: FileEntry[];
  /**
   * The `cursor` of the next page, if there is one.
   */
  next: string | null;
  /**
   * The folder, as the sandbox sees it.
   */
  path: string;
}

/**
 * Whether an entry is a directory. `kind` gives the exact type.
 */
export type FileType = "file" | "directory";

/**
 * A family of forges with one API.
 */
export type ForgeKind = "github" | "gitlab" | "gitea";

/**
 * A fork to make.
 */
export interface ForkRequest {
  /**
   * The checkpoint to start from, in place of the present.
   */
  checkpoint?: string | null;
  name: WorkspaceName;
}

/**
 * An image that is stored here.
 */
export interface ImageInfo {
  /**
   * When it was pulled or built.
   */
  created_at: string;
  /**
   * A digest that changes with its content.
   */
  id: string;
  /**
   * What `image` calls it: a full reference, an archive's path, or the name of a build.
   */
  name: string;
  /**
   * The bytes in its layers, which other images may share.
   */
  size: number;
}

/**
 * The image to pull.
 */
export interface ImagePull {
  /**
   * An image in a registry, or the path of an archive on the server.
   */
  reference: string;
}

/**
 * A mail that came to an agent. Message ids have their angle brackets.
 */
export interface IncomingMail {
  /**
   * Its files, as they are named in `/inbox/attachments`.
   */
  attachments: MailAttachment[];
  /**
   * How many runs have been started for it.
   */
  attempts: number;
  /**
   * What is new in it, without the quoted history.
   */
  body: string;
  /**
   * Who got a copy.
   */
  cc: string[];
  /**
   * When it was stored.
   */
  created_at: string;
  /**
   * The sender's address, in lower case.
   */
  from: string;
  /**
   * The name that the sender gave.
   */
  from_name: string | null;
  /**
   * Its id here, which is the same each time that it is delivered.
   */
  id: string;
  /**
   * The mail that it answers.
   */
  in_reply_to: string | null;
  /**
   * Its `Message-ID`.
   */
  message_id: string | null;
  /**
   * Why it has no answer, or why its run failed.
   */
  reason: string | null;
  /**
   * The earlier mails of its thread, oldest first.
   */
  references: string[];
  /**
   * Where the sender wants the reply.
   */
  reply_to: string | null;
  run: RunId | null;
  /**
   * What has become of it.
   */
  state: IncomingMailState;
  /**
   * Its subject, on one line.
   */
  subject: string;
  /**
   * Its thread. Mail that is ignored has none.
   */
  thread: string | null;
  /**
   * Its recipients.
   */
  to: string[];
}

/**
 * What has become of a mail that came.
 */
export type IncomingMailState =
  "waiting" | "running" | "answered" | "failed" | "limited" | "too_large" | "ignored";

/**
 * An installed agent.
 */
export interface InstalledAgent {
  /**
   * The agent.
   */
  name: AgentKind;
  /**
   * Its version.
   */
  version: string;
}

/**
 * A fact about a project that is worth telling its later runs.
 */
export interface Learning {
  /**
   * When it was first proposed.
   */
  created_at: string;
  /**
   * Twelve hexadecimal digits, made from the project and the text.
   */
  id: string;
  /**
   * The project whose runs get it. Without one, the runs that have no project do.
   */
  project: string | null;
  /**
   * The run that proposed it, unless a person did.
   */
  run: string | null;
  /**
   * What a person made of it.
   */
  state: Review;
  /**
   * The fact, in Markdown.
   */
  text: string;
}

/**
 * A secret for one sandbox, which is never stored.
 */
export interface Loan {
  /**
   * Whether this is a model's key. Such a key is added only to inference requests, and URLs that
   * those ask the provider to fetch must pass the sandbox's network rules.
   */
  model_key?: boolean;
  /**
   * A URL of the one host that gets the secret. That host becomes reachable.
   */
  url: string;
  /**
   * The secret's value.
   */
  value: string;
}

/**
 * An agent that can be written to. Addresses are in lower case.
 */
export interface MailAgent {
  /**
   * Its own address.
   */
  address: string;
  /**
   * The name on its mail.
   */
  name: string;
  /**
   * The person that it works for.
   */
  owner: string;
  /**
   * The project of its settings.
   */
  project: string | null;
  /**
   * Whom else it may write to, besides those.
   */
  recipients: string[];
  /**
   * Who else may write to it: addresses, and `*@DOMAIN`.
   */
  senders: string[];
  /**
   * The workspace that it lives in, which also names it in the API.
   */
  workspace: string;
}

/**
 * A file that a mail carries.
 */
export interface MailAttachment {
  /**
   * Its media type.
   */
  content_type: string;
  /**
   * Its name, which is never a path.
   */
  filename: string;
  /**
   * Its length in bytes.
   */
  size: number;
}

/**
 * An agent's memory file.
 */
export interface MailMemory {
  /**
   * All of `/data/MEMORY.md`.
   */
  text: string;
}

/**
 * Mails that answer each other, and the conversation that they share.
 */
export interface MailThread {
  /**
   * The branch that its work is on, if the agent has a repository.
   */
  branch: string | null;
  /**
   * The id of the conversation that its next mail continues.
   */
  conversation_id: string | null;
  /**
   * The person who wrote or got that mail.
   */
  correspondent: string;
  /**
   * The id of its first mail.
   */
  id: string;
  /**
   * That mail's subject.
   */
  subject: string;
  /**
   * When it last got a mail.
   */
  updated_at: string;
}

/**
 * The caller's token, and the server's version.
 */
export type Me = Token & {
  /**
   * The version of stowbox.
   */
  version: string;
};

/**
 * Where a sandbox went and tried to go, in the order of first attempts.
 */
export interface NetworkReport {
  /**
   * The first 256 destinations that were connected to.
   */
  reached: Reached[];
  /**
   * The first 256 destinations that no rule admitted.
   */
  refused: Refused[];
  /**
   * Connections and refusals that found their list full.
   */
  unlisted: number;
}

export interface NewAttempts {
  /**
   * The agents, taken in turn.
   */
  agents?: AgentKind[];
  /**
   * The number of attempts. The default is enough to use every agent and model.
   */
  attempts?: number | null;
  /**
   * The models, taken in turn.
   */
  models?: string[];
  /**
   * The run that each attempt makes. It needs a repository, and names no workspace.
   */
  run: RunOptions;
}

/**
 * A checkpoint to take.
 */
export interface NewCheckpoint {
  /**
   * A label for the checkpoint. A prune keeps checkpoints that have one.
   */
  message?: string | null;
}

/**
 * A file to write.
 */
export interface NewFile {
  /**
   * The file's content.
   */
  content: string;
  encoding?: Encoding;
  /**
   * A path as the sandbox sees it. A relative one is under `/workspace`.
   */
  path: string;
}

/**
 * A learning to propose.
 */
export interface NewLearning {
  /**
   * The project whose runs it is for. By default, the token's.
   */
  project?: string | null;
  /**
   * The fact, in Markdown.
   */
  text: string;
}

/**
 * The hosts that a sandbox may reach, besides those of its secrets.
 */
export interface NewNetwork {
  /**
   * Each is `HOST[:PORT]`, `*.DOMAIN` or `public`.
   */
  allow: string[];
}

/**
 * A process to start. Its stdin is empty.
 */
export interface NewProcess {
  /**
   * The program and its arguments.
   *
   * @minItems 1
   */
  command: string[];
  /**
   * Variables on top of the sandbox's.
   */
  env?: {
    [k: string]: string;
  };
  /**
   * After this long, such as `5m`, the process and its children are killed.
   */
  timeout?: string | null;
  user?: User | null;
  /**
   * Any folder to start in. A relative one is under `/workspace`, which is the default.
   */
  workdir?: string;
}

/**
 * A secret to store. It has `hosts`, or else is `exposed`.
 */
export interface NewSecret {
  /**
   * Put the value itself in the sandbox.
   */
  exposed?: boolean;
  /**
   * The hosts that the proxy gives it to, each as `HOST[:PORT]` or `*.DOMAIN`.
   */
  hosts?: string[];
  /**
   * The one project that may use it. By default the token's, or else every project may.
   */
  project?: string | null;
  value: string;
}

/**
 * A token with its value, which is never shown again.
 */
export type NewToken = Token & {
  /**
   * The value.
   */
  token: string;
};

/**
 * A workspace to make.
 */
export interface NewWorkspace {
  /**
   * A folder or an archive on the server to copy in. It must be under `server.allow_paths`.
   */
  from?: string | null;
  name: WorkspaceName;
  /**
   * The project that it belongs to.
   */
  project?: string | null;
  /**
   * Save and upload what the host folder's git ignores, too.
   */
  upload_ignored?: boolean;
}

/**
 * A host to add to a sandbox's allow list.
 */
export interface Opening {
  /**
   * `HOST[:PORT]`, `*.DOMAIN` or `public`.
   */
  host: string;
}

/**
 * A mail that an agent wrote, or that stowbox wrote for it.
 */
export interface OutgoingMail {
  /**
   * Its files.
   */
  attachments: MailAttachment[];
  /**
   * How often it has been offered to a server.
   */
  attempts: number;
  /**
   * Its text, or the start of a long one.
   */
  body: string;
  /**
   * It is sound enough to be offered to a server.
   */
  can_retry: boolean;
  /**
   * The id of the incoming mail in whose turn it was written.
   */
  cause: string | null;
  /**
   * Who gets a copy.
   */
  cc: string[];
  /**
   * When it was put on record.
   */
  created_at: string;
  /**
   * When it was sent, or given up.
   */
  ended_at: string | null;
  /**
   * Why it has not been sent.
   */
  error: string | null;
  /**
   * Its name in `/data/outbox/email`, if the agent wrote it.
   */
  file: string | null;
  /**
   * Its id here, which a rewind or a fork of its file does not change.
   */
  id: string;
  /**
   * The mail that it answers.
   */
  in_reply_to: string | null;
  /**
   * Its `Message-ID`, which every attempt carries.
   */
  message_id: string;
  /**
   * When it is next offered.
   */
  next_attempt_at: string | null;
  /**
   * The earlier mails of its thread, oldest first.
   */
  references: string[];
  /**
   * Resend's id for it.
   */
  resend_id: string | null;
  /**
   * What has become of it.
   */
  state: OutgoingMailState;
  /**
   * Its subject, on one line.
   */
  subject: string;
  /**
   * Its thread.
   */
  thread: string | null;
  /**
   * Its recipients.
   */
  to: string[];
  /**
   * When that file was written.
   */
  written_at: string | null;
}

/**
 * What has become of a mail that is to go out.
 */
export type OutgoingMailState = "waiting" | "sent" | "failed";

/**
 * Output of a run's job.
 */
export type OutputEvent =
  /**
   * Standard output.
   */
  | {
      text: string;
      type: "stdout";
    }
  /**
   * Standard error.
   */
  | {
      text: string;
      type: "stderr";
    }
  /**
   * This many bytes were dropped, because the log was full.
   */
  | {
      bytes: number;
      type: "cut";
    };

/**
 * A link to a port inside a sandbox.
 */
export interface Preview {
  /**
   * When the token stops working.
   */
  expires_at: string;
  /**
   * The port inside.
   */
  port: number;
  /**
   * It opens this port and nothing else. A program sends it in the header `Stowbox-Preview`.
   */
  token: string;
  /**
   * What to open in a browser. It holds the token.
   */
  url: string;
}

/**
 * Which port to show, and for how long.
 */
export interface PreviewRequest {
  /**
   * How long the link works, such as `2h`. The default is a day.
   */
  expires_in?: string | null;
  /**
   * The port inside.
   */
  port: number;
}

/**
 * Why a request failed.
 */
export interface Problem {
  /**
   * The same as `kind`, under the name that clients of the Files API read.
   */
  error: ErrorKind;
  /**
   * What to do next.
   */
  hint: string | null;
  /**
   * The kind of failure.
   */
  kind: ErrorKind;
  /**
   * What failed, and on which input.
   */
  message: string;
  /**
   * The HTTP status.
   */
  status: number;
  /**
   * The name of that status.
   */
  title: string;
}

/**
 * A stored project.
 */
export type Project = ProjectDefinition & {
  /**
   * Its name, which also scopes its secrets, learnings, workspaces and tokens.
   */
  name: string;
  /**
   * When it last changed.
   */
  updated_at: string;
};

/**
 * A project's settings, and the content of the files that they would name.
 */
export interface ProjectDefinition {
  /**
   * The slash commands, by name.
   */
  commands: {
    [k: string]: SlashCommand;
  };
  /**
   * What serves as `CLAUDE.md` or its equal.
   */
  instructions: string | null;
  /**
   * The programs to put on `PATH`, by name.
   */
  scripts: {
    [k: string]: Script;
  };
  settings: Settings;
  /**
   * The skills, by name.
   */
  skills: {
    [k: string]: Skill;
  };
  /**
   * What is added to the system prompt, in place of stowbox's own text.
   */
  system_prompt: string | null;
}

/**
 * A project in a listing.
 */
export interface ProjectSummary {
  /**
   * The agent for a task that names none.
   */
  agent: string | null;
  /**
   * How many of its commands are.
   */
  commands: number;
  /**
   * Its name.
   */
  name: string;
  /**
   * Its repository.
   */
  repo: string | null;
  /**
   * How many of its scripts are.
   */
  scripts: number;
  /**
   * How many of its skills are switched on.
   */
  skills: number;
  /**
   * When it last changed.
   */
  updated_at: string;
}

/**
 * The options of a prune.
 */
export interface PruneRequest {
  /**
   * Keep only so many of the newest checkpoints, in place of the default retention.
   */
  keep_last?: number | null;
}

/**
 * The outcome of a prune.
 */
export interface Pruned {
  /**
   * How many bytes were freed on this machine.
   */
  bytes: number;
  /**
   * How many checkpoints were dropped.
   */
  checkpoints: number;
  /**
   * How many packs were deleted from the bucket.
   */
  remote_packs_deleted: number;
  /**
   * How many unneeded packs wait in the bucket for a later prune.
   */
  remote_packs_waiting: number;
}

/**
 * A port inside that answers on the host's loopback.
 */
export interface Published {
  /**
   * Where it answers on the host.
   */
  address: string;
  /**
   * The port inside.
   */
  port: number;
}

/**
 * A destination that was connected to.
 */
export interface Reached {
  /**
   * The number of connections.
   */
  count: number;
  /**
   * The host and port.
   */
  destination: string;
}

/**
 * A sandbox or run, from its admission on. A field that does not apply is `None`.
 */
export interface RunRecord {
  agent: AgentKind | null;
  /**
   * The branch that a pull request targets.
   */
  base: string | null;
  /**
   * Its branch. A run that ended with no changes has none.
   */
  branch: string | null;
  changes: ChangeSize | null;
  check: CheckOutcome | null;
  /**
   * The last checkpoint that it took.
   */
  checkpoint: string | null;
  /**
   * The command, if the job is one.
   */
  command: string[] | null;
  /**
   * How many comments it posted on the pull request, if any.
   */
  comments_posted: number | null;
  /**
   * The commit that holds its work.
   */
  commit: string | null;
  continues: RunId | null;
  /**
   * That conversation's id, which `resume` takes too. Unlike a hash, no two share one.
   */
  conversation_id: string | null;
  /**
   * When it was admitted.
   */
  created_at: string;
  /**
   * Where the agent's credential came from.
   */
  credential: string | null;
  /**
   * When it is ended if it still runs.
   */
  deadline: string;
  delivery_error: RunError | null;
  /**
   * The host folder that it works in.
   */
  dir: string | null;
  /**
   * Whether the pull request is a draft.
   */
  draft: boolean | null;
  /**
   * When its processes ended.
   */
  ended_at: string | null;
  ending: Ending | null;
  error: RunError | null;
  /**
   * The job's own code, or the one that stands for its `ending`.
   */
  exit_code: number | null;
  fork?: WorkspaceName | null;
  /**
   * The fork of `repo` that has its branch, with `--via-fork`.
   */
  head_repo: string | null;
  /**
   * Its id.
   */
  id: RunId;
  /**
   * Its image, unless that is `host`.
   */
  image: string | null;
  /**
   * The id that the image had when it started.
   */
  image_id: string | null;
  /**
   * Its keeper, while that lives.
   */
  keeper_pid: number | null;
  /**
   * Its caller's own notes on it.
   */
  labels: {
    [k: string]: string;
  };
  /**
   * The agent's final message.
   */
  last_words: string | null;
  /**
   * Its limits, and what enforces them.
   */
  limits: {
    [k: string]: unknown;
  } | null;
  /**
   * The model, if one was named.
   */
  model: string | null;
  /**
   * The hosts that it reached and was refused.
   */
  network: NetworkReport;
  /**
   * Why it has no pull request, once it has ended.
   */
  no_pull_request: string | null;
  /**
   * When it was paused, unless it has been resumed.
   */
  paused_at: string | null;
  /**
   * The project that it belongs to.
   */
  project: string | null;
  /**
   * Its ports that answer on the host while it lives.
   */
  published: Published[];
  /**
   * The pull request's web page.
   */
  pull_request: string | null;
  /**
   * Whether the remote was seen to hold `commit`.
   */
  pushed: boolean;
  /**
   * Whether it could only read. Its answer is `last_words`.
   */
  read_only: boolean;
  /**
   * The repository.
   */
  repo: string | null;
  /**
   * The hash of the agent's conversation, for `--resume`.
   */
  session: string | null;
  /**
   * Other work that was pushed: the agent's own branches and stashes.
   */
  side_branches: Branch[];
  /**
   * The signal that ended the job, such as `SIGKILL`.
   */
  signal: string | null;
  /**
   * Where it is in its life.
   */
  state: State;
  /**
   * The task.
   */
  task: string | null;
  /**
   * The same for all runs that continue one another: the id of the first.
   */
  thread: RunId;
  usage: Usage | null;
  /**
   * What the user should know, such as files that stayed behind.
   */
  warnings: string[];
  /**
   * The workspace that it works on.
   */
  workspace: WorkspaceName;
  /**
   * Whether its workspace was kept when it finished.
   */
  workspace_kept: boolean | null;
}

/**
 * A destination that no rule admitted.
 */
export interface Refused {
  /**
   * The value of `--allow` that would admit it.
   */
  allow: string;
  /**
   * The number of attempts.
   */
  count: number;
  /**
   * The host and port.
   */
  destination: string;
}

/**
 * What a person made of a learning.
 */
export type Review = "pending" | "approved" | "rejected";

/**
 * The checkpoint to rewind to.
 */
export interface RewindRequest {
  /**
   * The checkpoint's id, or a unique prefix of that.
   */
  checkpoint: string;
  /**
   * Also rewrite the host folder of a run with `dir`, except its `.git`.
   */
  force?: boolean;
}

/**
 * One event of a run's log: a line of `stowbox logs --json`.
 */
export type RunEvent = RunEventContent & {
  /**
   * When it was logged.
   */
  time: string;
};

/**
 * An agent's step, or a program's output.
 */
export type RunEventContent = AgentEvent | OutputEvent;

/**
 * The id of a sandbox or run: twelve hexadecimal digits.
 */
export type RunId = string;

/**
 * The flags of `run` and `create`. What is left out comes from the project and the settings.
 */
export interface RunOptions {
  agent?: AgentKind | null;
  /**
   * What may be reached: `HOST[:PORT]`, `*.DOMAIN`, `public` or `registries`.
   */
  allow?: string[];
  /**
   * Changes to CI definitions may reach the remote.
   */
  allow_ci_changes?: boolean;
  /**
   * `branch` may be the remote's default branch.
   */
  allow_default_branch?: boolean;
  /**
   * These paths may reach the remote although they look as if they held a secret.
   */
  allow_secrets_in?: string[];
  /**
   * Host files and folders to show in `/inbox/attachments`.
   */
  attach?: string[];
  /**
   * Files to show there, sent with the request.
   */
  attachments?: Upload[];
  /**
   * Take only the store, the limits and the image from the settings: no repository, setup, secret
   * or variable.
   */
  bare?: boolean;
  /**
   * The branch, tag or commit to start from.
   */
  base?: string | null;
  /**
   * The branch for the work. One that exists is continued.
   */
  branch?: string | null;
  /**
   * A shell command that must pass when the job has ended. An empty one turns the project's off.
   */
  check?: string | null;
  /**
   * How many more turns the agent gets to pass it.
   */
  check_retries?: number | null;
  /**
   * The person who asked, as `NAME <EMAIL>`, for `Co-authored-by` in each commit; or `none`.
   */
  co_author?: string | null;
  /**
   * The program to run and its arguments, in place of an agent.
   */
  command?: string[];
  /**
   * The ended run to take up, with its workspace, branch and conversation; or a pull request's URL.
   */
  continue?: string | null;
  /**
   * How many processors it may use.
   */
  cpus?: number | null;
  /**
   * How many commits of history the project gets.
   */
  depth?: number | null;
  /**
   * A host folder to work in.
   */
  dir?: string | null;
  /**
   * The most room for the files that it makes or changes.
   */
  disk?: string | null;
  /**
   * Open the pull request as a draft.
   */
  draft?: boolean;
  /**
   * Variables for every process.
   */
  env?: {
    [k: string]: string;
  };
  forge?: ForgeKind | null;
  /**
   * A host folder to use as `HOME`.
   */
  home?: string | null;
  /**
   * How long it may live with nothing running in it.
   */
  idle_timeout?: string | null;
  /**
   * The image, in place of `host`: a name, a reference, an archive or `devcontainer`.
   */
  image?: string | null;
  /**
   * Your own notes on the run, which its record carries.
   */
  labels?: {
    [k: string]: string;
  };
  /**
   * How much output its log keeps.
   */
  max_log?: string | null;
  /**
   * The most tokens that may be spent.
   */
  max_tokens?: number | null;
  /**
   * The most memory, such as `4G`.
   */
  memory?: string | null;
  /**
   * Its model.
   */
  model?: string | null;
  /**
   * Host files and folders to show, each as `SRC:DST[:rw]`. `@NAME:DST` shows a workspace's project.
   */
  mounts?: string[];
  /**
   * Mark the pull request as ready, although that run had `draft`.
   */
  no_draft?: boolean;
  /**
   * Push, but open no pull request.
   */
  no_pr?: boolean;
  /**
   * Commit, but push nothing.
   */
  no_push?: boolean;
  /**
   * Only these paths reach the branch.
   */
  only?: string[];
  /**
   * The most processes and threads at once.
   */
  pids?: number | null;
  /**
   * Open a pull request, although that run had `no_pr`.
   */
  pr?: boolean;
  /**
   * The project.
   */
  project?: string | null;
  /**
   * Ports inside to open on the host's loopback, each as `[HOSTPORT:]PORT`. A server refuses
   * them: ask it for a preview.
   */
  publish?: string[];
  /**
   * Push, although the run that is continued had `no_push`.
   */
  push?: boolean;
  /**
   * Answer, plan or review: nothing is pushed or posted, and edits to the project are undone.
   */
  read_only?: boolean;
  /**
   * The repository to clone.
   */
  repo?: string | null;
  /**
   * The conversation to continue: its hash, its id or `latest`.
   */
  resume?: string | null;
  /**
   * Delete the unnamed workspace as soon as its work is delivered.
   */
  rm?: boolean;
  /**
   * The stored secrets to give the sandbox.
   */
  secrets?: string[];
  /**
   * What the agent is to do, which is not published. With a command, it names the branch, the
   * commit and the pull request.
   */
  task?: string | null;
  /**
   * How long the sandbox may live, such as `1h`.
   */
  timeout?: string | null;
  /**
   * What git ignores in that folder is uploaded too.
   */
  upload_ignored?: boolean;
  user?: User | null;
  /**
   * Push to the fork of the token's user, and open the pull request from there.
   */
  via_fork?: boolean;
  /**
   * The subfolder of the project to start in.
   */
  workdir?: string | null;
  workspace?: WorkspaceName | null;
}

/**
 * A program on the sandbox's `PATH`.
 */
export interface Script {
  /**
   * What it holds.
   */
  content: string;
  /**
   * Whether runs get it.
   */
  enabled: boolean | null;
  /**
   * How that is written.
   */
  encoding: Encoding;
}

/**
 * All that is known of a secret but its value.
 */
export interface Secret {
  /**
   * Its variable holds the value itself, and not a placeholder.
   */
  exposed: boolean;
  /**
   * The hosts that the proxy gives it to.
   */
  hosts: string[];
  /**
   * The variable that stands for it in a sandbox.
   */
  name: string;
  /**
   * The one project that may use it. Without one, every project may.
   */
  project: string | null;
  /**
   * When it was last set.
   */
  updated_at: string;
}

/**
 * A folder that teaches an agent something.
 */
export interface Skill {
  /**
   * Whether runs get it.
   */
  enabled: boolean | null;
  /**
   * Its files, by their paths in it. One is `SKILL.md`.
   */
  files: {
    [k: string]: SkillFile;
  };
}

/**
 * One file of a skill.
 */
export interface SkillFile {
  /**
   * What it holds.
   */
  content: string;
  /**
   * How that is written.
   */
  encoding: Encoding;
  /**
   * Whether it can be run.
   */
  executable: boolean;
}

/**
 * A slash command.
 */
export interface SlashCommand {
  /**
   * Its Markdown.
   */
  content: string;
  /**
   * Whether runs get it.
   */
  enabled: boolean | null;
}

/**
 * The placeholder that the sandbox uses in place of a secret.
 */
export interface StandIn {
  /**
   * The proxy swaps this for the value in the headers of requests to the secret's host.
   */
  placeholder: string;
}

/**
 * The stages of a run.
 */
export type State = "queued" | "starting" | "running" | "finishing" | "undelivered" | "done";

/**
 * A file or object that is missing or damaged.
 */
export interface StoreFault {
  /**
   * Whether it is missing, and not damaged.
   */
  missing: boolean;
  /**
   * Its path or URL.
   */
  place: string;
  /**
   * Whether it has been replaced by a sound copy from the other side.
   */
  repaired: boolean;
  /**
   * The workspaces that need it.
   */
  workspaces: string[];
}

/**
 * A file that has been written.
 */
export interface StoredFile {
  /**
   * Its tag, for `If-Match`.
   */
  etag: string;
  /**
   * Its path, as the sandbox sees it.
   */
  path: string;
  /**
   * Its length.
   */
  size: number;
}

/**
 * What a sweep did.
 */
export interface Sweep {
  /**
   * What it could not do. One failure does not stop the rest.
   */
  errors: RunError[];
  /**
   * The workspaces that it deleted.
   */
  expired_workspaces: WorkspaceName[];
  /**
   * The runs that it finished or tried to deliver, as they are now.
   */
  runs: RunRecord[];
}

/**
 * What a sync did to a file or link.
 */
export type SyncAction = "written" | "removed";

/**
 * Two versions of one path, both of which are kept on both sides.
 */
export interface SyncConflict {
  /**
   * Where the other version is now.
   */
  copy: string;
  /**
   * The side whose version is at `copy`.
   */
  copy_from: SyncSide;
  /**
   * The path, which one version keeps.
   */
  path: string;
}

/**
 * What a sync did.
 */
export interface SyncReport {
  /**
   * The files and links that were written or removed. Folders are not listed.
   */
  carried: Carried[];
  /**
   * The paths that both sides had changed.
   */
  conflicts: SyncConflict[];
  /**
   * The paths that cannot be synced, and were left as they are on both sides.
   */
  skipped: {
    [k: string]: unknown;
  }[];
  /**
   * The paths that kept changing during the sync, and wait for the next one.
   */
  unsettled: string[];
}

/**
 * The other side of a sync.
 */
export interface SyncRequest {
  /**
   * A folder under `server.allow_paths`, or a bucket prefix under `server.allow_buckets`.
   */
  place: string;
  /**
   * Save and upload what the host folder's git ignores, too.
   */
  upload_ignored?: boolean;
}

/**
 * One side of a sync.
 */
export type SyncSide = "project" | "peer";

/**
 * A link that needs no token.
 */
export interface Ticket {
  /**
   * The path and query to `GET`.
   */
  url: string;
}

/**
 * The request that a ticket is for.
 */
export interface TicketRequest {
  /**
   * A path and its query, encoded as they will be sent.
   */
  path: string;
}

/**
 * All that is known of a token but its value.
 */
export interface Token {
  /**
   * When it was made.
   */
  created_at: string;
  /**
   * Its name.
   */
  name: string;
  /**
   * The one project that it is for. Without one, it is for the whole installation.
   */
  project: string | null;
  /**
   * It can change nothing.
   */
  read_only: boolean;
}

/**
 * A token to make.
 */
export interface TokenRequest {
  /**
   * Give it the form that the E2B SDKs demand.
   */
  e2b?: boolean;
  /**
   * Its name.
   */
  name: string;
  /**
   * The one project that it is for.
   */
  project?: string | null;
  /**
   * It can change nothing.
   */
  read_only?: boolean;
}

/**
 * One line of stowbox's own log.
 */
export interface TraceEntry {
  /**
   * What failed, with its causes.
   */
  error?: string | null;
  /**
   * `ERROR`, `WARN`, `INFO`, `DEBUG` or `TRACE`.
   */
  level: string;
  /**
   * What happened. A step is `started`, and then `finished` or `failed`.
   */
  message: string;
  /**
   * That process's id.
   */
  pid: number;
  /**
   * What logged it: `keeper`, `sweeper`, `server`, `cli` or `pod`.
   */
  process: string;
  /**
   * How long the step or request took.
   */
  seconds?: number | null;
  /**
   * The step that it belongs to, such as `push`.
   */
  step?: string | null;
  /**
   * When it was logged.
   */
  timestamp: string;
}

/**
 * The tokens of one turn. No token is counted in two fields.
 */
export interface TurnUsage {
  /**
   * Input read from the cache.
   */
  cache_read_tokens: number;
  /**
   * Input written to the cache.
   */
  cache_write_tokens: number;
  /**
   * Input that was neither read from the provider's cache nor written to it.
   */
  input_tokens: number;
  /**
   * Output, with reasoning.
   */
  output_tokens: number;
}

/**
 * A file to show in `/inbox/attachments`.
 */
export interface Upload {
  /**
   * Its content, in base64.
   */
  content: string;
  /**
   * Its name, with no folder.
   */
  filename: string;
}

/**
 * Tokens spent. No token is in two of the counts.
 */
export interface Usage {
  /**
   * Input read from the cache.
   */
  cache_read_tokens: number;
  /**
   * Input written to the cache.
   */
  cache_write_tokens: number;
  /**
   * Those of them whose response broke off or reported no usage, so that it was estimated.
   */
  estimated_requests: number;
  /**
   * Input that was neither read from the provider's cache nor written to it.
   */
  input_tokens: number;
  /**
   * Output, with reasoning.
   */
  output_tokens: number;
  /**
   * Requests that were counted.
   */
  requests: number;
}

/**
 * Who a command is inside. On the host, both are the same user.
 */
export type User = "user" | "root";

/**
 * How well a need is met.
 */
export type Verdict = "ok" | "warning" | "missing";

/**
 * The outcome of a check.
 */
export interface Verified {
  /**
   * What is wrong. All is well if this is empty.
   */
  faults: StoreFault[];
  /**
   * How many packs were read, here and in the bucket.
   */
  packs: number;
}

/**
 * The options of a verification.
 */
export interface VerifyRequest {
  /**
   * Replace a damaged pack with the intact copy from the store or this machine.
   */
  repair?: boolean;
}

/**
 * A thread with its mail, oldest first.
 */
export type WholeMailThread = MailThread & {
  /**
   * The received mail.
   */
  incoming: IncomingMail[];
  /**
   * The sent and queued mail.
   */
  outgoing: OutgoingMail[];
};

/**
 * A workspace in a listing.
 */
export interface WorkspaceSummary {
  /**
   * Their size.
   */
  bytes: number;
  /**
   * Its newest checkpoint.
   */
  checkpoint: string | null;
  /**
   * When it is deleted, if it has no name of the user's.
   */
  expires_at: string | null;
  /**
   * How many files its newest checkpoint holds or, before the first, its folders.
   */
  files: number;
  /**
   * Its name.
   */
  name: string;
  /**
   * The project that it belongs to.
   */
  project: string | null;
  /**
   * The sandbox on it.
   */
  sandbox: string | null;
  /**
   * When that was taken.
   */
  saved_at: string | null;
  /**
   * Where it is.
   */
  state: WorkspaceState;
  /**
   * Whether it holds work that its repository lacks.
   */
  unpushed_work: boolean;
  /**
   * Whether it has checkpoints that the configured store lacks.
   */
  upload_pending: boolean;
}

/**
 * The name of a workspace. One that was given no name has its first run's id.
 */
export type WorkspaceName = string;

/**
 * Where a workspace is.
 */
export type WorkspaceState = "running" | "stopped" | "remote";

/**
 * One page of a list.
 */
export interface Page<T> {
  /**
   * The items of this page.
   */
  items: T[];
  /**
   * The `cursor` of the next page, if there is one.
   */
  next: string | null;
}

/**
 * Two states of a workspace to compare.
 */
export interface Span {
  /**
   * The earlier checkpoint. By default, the one before `to`; before the first there was nothing.
   */
  from?: string;
  /**
   * The later checkpoint. By default, the workspace as it is now.
   */
  to?: string;
  /**
   * Only this path and what is below it, such as `project` or `project/src`.
   */
  path?: string;
  /**
   * Not this path, nor what is below it, such as `project/.git`.
   */
  exclude?: string;
}

export interface Settings {
  /**
   * The project, which scopes secrets, learnings and the package cache
   */
  name?: string;
  /**
   * The repository to clone: a URL or a path
   */
  repo?: string;
  /**
   * The branch, tag or commit to start from, in place of the remote's default branch
   */
  base?: string;
  /**
   * The kind of forge, where the host's name does not tell
   */
  forge?: "github" | "gitlab" | "gitea";
  /**
   * The forge's site, where the repository's address does not tell, as in `https://example.com/gitlab`
   */
  forge_url?: string;
  /**
   * How many commits of history the project gets, in place of all
   */
  depth?: number;
  /**
   * The image, in place of `host`: a name, a reference, an archive or `devcontainer`
   */
  image?: string;
  /**
   * The toolchains in your home that the `host` image has too: `rustup`, `nvm` or `pyenv`
   */
  home_tools?: string[];
  /**
   * How long a sandbox may live
   */
  timeout?: string | number;
  /**
   * The most memory of a sandbox, such as `4G`, in place of half of the machine's
   */
  memory?: string;
  /**
   * How many processors a sandbox may use, in place of a fair share of all
   */
  cpus?: number;
  /**
   * The most processes and threads in a sandbox, in place of 4096
   */
  pids?: number;
  /**
   * The most room for the files that a run makes or changes, in place of `20G`
   */
  disk?: string;
  /**
   * How long a sandbox may live with nothing running in it
   */
  idle_timeout?: string | number;
  /**
   * How much output a run's log keeps, in place of `64M`
   */
  max_log?: string;
  /**
   * The free space that a new run needs, in place of `1G` or a twentieth of a small disk
   */
  min_free?: string;
  /**
   * How long an unnamed workspace and a run's log are kept
   */
  keep?: string | number;
  /**
   * Where checkpoints are uploaded: `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` or a folder
   */
  store?: string;
  /**
   * The bucket prefix that the project's files are kept in step with
   */
  sync?: string;
  /**
   * What a sandbox may reach: `HOST[:PORT]`, `*.DOMAIN`, `public` or `registries`
   */
  allow?: string[];
  /**
   * The stored secrets that every sandbox gets
   */
  secrets?: string[];
  /**
   * What installs dependencies: `auto` goes by the lock files, and a list gives shell commands
   */
  setup?: "auto" | "none" | string[];
  /**
   * The stored secrets that setup gets; it gets no other
   */
  setup_secrets?: string[];
  /**
   * A shell command that must pass, in the sandbox, when the job has ended
   */
  check?: string;
  /**
   * How many more turns an agent gets to make the check pass
   */
  check_retries?: number;
  /**
   * The most tokens that a run may spend on the model
   */
  max_tokens?: number;
  /**
   * A shell command to run on the host, with the finished run's record on its stdin
   */
  on_finish?: string;
  /**
   * Variables for every process: strings, numbers or booleans
   */
  env?: {
    [k: string]: string | number | boolean;
  };
  git?: {
    /**
     * The name in commits, in place of `stowbox`
     */
    name?: string;
    /**
     * The address in commits, in place of `agent@stowbox.invalid`
     */
    email?: string;
    /**
     * Whom `Co-authored-by` names, as `NAME <EMAIL>`, in place of your git identity; or `none`
     */
    co_author?: string;
    /**
     * Whether each commit gets `Signed-off-by`
     */
    signoff?: boolean;
    /**
     * The key that signs commits, outside the sandbox: an SSH key's path or a GPG key's id
     */
    signing_key?: string;
    /**
     * Only these paths, from the project's root, reach the branch
     */
    only?: string[];
    /**
     * The paths that may reach the remote although they seem to hold a key, as a test's do
     */
    allow_secrets_in?: string[];
    /**
     * The hosts that a repository may name for submodules and LFS, and have your credentials used: `HOST[:PORT]` or `*.DOMAIN`
     */
    submodule_hosts?: string[];
  };
  pr?: {
    /**
     * The labels that a pull request is opened with
     */
    labels?: string[];
    /**
     * The users and teams that are asked to review a new pull request: `NAME` or `ORG/TEAM`
     */
    reviewers?: string[];
    /**
     * The accounts whose comments reach the agent although they cannot push, such as review bots
     */
    trusted?: string[];
  };
  agent?: {
    /**
     * The agent for a task that names none
     */
    name?: "claude" | "codex" | "opencode" | "pi";
    /**
     * Its version, in place of the pinned one
     */
    version?: string;
    /**
     * Its model
     */
    model?: string;
    /**
     * With `project`, the agent's files are written into the project too
     */
    scope?: "home" | "project";
    /**
     * A file to add to the system prompt, in place of stowbox's own
     */
    system_prompt?: string;
    /**
     * A file to serve as `CLAUDE.md` or its equal
     */
    instructions?: string;
    /**
     * Folders that each hold a `SKILL.md`
     */
    skills?: string[];
    /**
     * Markdown files that become slash commands
     */
    commands?: string[];
    /**
     * Programs to put on `PATH`
     */
    scripts?: string[];
    /**
     * Keys to merge into the agent's own settings
     */
    settings?: {
      [k: string]: unknown;
    };
    /**
     * MCP servers by name, each with `command` (and `args`, `env`) or `url` (and `headers`)
     */
    mcp?: {
      [k: string]:
        | {
            command: string;
            args?: string[];
            env?: {
              [k: string]: string | number | boolean;
            };
          }
        | {
            url: string;
            headers?: {
              [k: string]: string | number | boolean;
            };
          };
    };
  };
  github_app?: {
    /**
     * The id or client id of the GitHub App to act as
     */
    id?: string;
    /**
     * The file with its private key
     */
    key?: string;
    /**
     * The site on which it is registered, in place of `https://github.com`
     */
    url?: string;
  };
  mail?: {
    /**
     * The address of the agent that can be written to
     */
    address?: string;
    /**
     * The name on its mail, in place of what precedes the `@`
     */
    name?: string;
    /**
     * The workspace that it lives in, in place of what precedes the `@`
     */
    workspace?: string;
    /**
     * The address of the person that it works for
     */
    owner?: string;
    /**
     * Who else may write to it: addresses, or `*@DOMAIN`
     */
    senders?: string[];
    /**
     * Whom it may write to, besides the owner and the senders
     */
    recipients?: string[];
    /**
     * Where its mail is fetched: `imaps://USER@HOST[/FOLDER]`, with the password in `IMAP_PASSWORD`
     */
    imap?: string;
    /**
     * Where its mail is handed in, in place of Resend: `smtps://USER@HOST`, with the password in `SMTP_PASSWORD`
     */
    smtp?: string;
    /**
     * The receiving server whose `Authentication-Results` vouch for a sender, such as `mx.google.com`
     */
    receiver?: string;
    /**
     * DKIM's TXT records, each as `SELECTOR._domainkey.DOMAIN TEXT`, in place of asking DNS
     */
    dkim?: string[];
    /**
     * The largest mail that it reads or writes, up to `64M`
     */
    max_size?: string;
    /**
     * How many mails of one sender it answers in an hour
     */
    max_per_hour?: number;
    /**
     * How many mails of one thread it answers in a day
     */
    max_per_thread?: number;
    /**
     * How often a mail is offered to a server that is down or busy
     */
    max_attempts?: number;
    /**
     * How long originals, attachments and the files of `sent` and `failed` are kept
     */
    keep?: string | number;
  };
  server?: {
    /**
     * The address and port that `serve` listens on
     */
    listen?: string;
    /**
     * The names by which callers know the server, beside `localhost` and its addresses
     */
    hosts?: string[];
    /**
     * The site under which previews are served, as in `https://preview.example.com`
     */
    preview_url?: string;
    /**
     * How many sandboxes may live at once; further runs queue
     */
    max_sandboxes?: number;
    /**
     * The folders in which callers may name paths and local repositories
     */
    allow_paths?: string[];
    /**
     * The built or private images that every project may use
     */
    allow_images?: string[];
    /**
     * The bucket prefixes that callers may sync a workspace with, as in `s3://BUCKET/PREFIX`
     */
    allow_buckets?: string[];
    /**
     * The private hosts that callers may name: `HOST[:PORT]` or `*.DOMAIN`
     */
    allow_private?: string[];
    /**
     * The self-hosted forges that get the server's tokens, as in `gitea=https://git.example.com`
     */
    forges?: string[];
    /**
     * The URL that is told when a run ends
     */
    webhook?: string;
  };
}
