//! The MCP tools. Each is a struct of its arguments, whose doc comments the model reads.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{JsonObject, ToolAnnotations};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use stowbox_engine::sandbox::{FileKind, Files, in_project};
use stowbox_engine::workspaces::{DiffRange, Workspaces};
use stowbox_engine::{Error, ExecRequest, Result, SessionControl, Update};

use super::sandboxes::{Sandbox, Sandboxes};
use super::truncated::{LIMIT_BYTES, Truncated};

const DEFAULT_TIMEOUT_SECONDS: u32 = 120;
/// Runs the script in `$1` with bash, or with sh in an image that has no bash.
const SHELL: &str = r#"exec "$(command -v bash || echo sh)" -c "$1""#;

pub(super) const TOOLS: [ToolEntry; 8] = [
    ToolEntry::of::<Create>(),
    ToolEntry::of::<Exec>(),
    ToolEntry::of::<Read>(),
    ToolEntry::of::<Write>(),
    ToolEntry::of::<Checkpoint>(),
    ToolEntry::of::<Diff>(),
    ToolEntry::of::<Rewind>(),
    ToolEntry::of::<Stop>(),
];

pub(super) struct ToolEntry {
    pub(super) name: &'static str,
    pub(super) describe: fn() -> rmcp::model::Tool,
    pub(super) run: fn(&Call, JsonObject) -> Result<String>,
}

impl ToolEntry {
    const fn of<T: Tool>() -> Self {
        Self {
            name: T::NAME,
            describe: || {
                rmcp::model::Tool::new(T::NAME, T::DESCRIPTION, JsonObject::new())
                    .with_input_schema::<T>()
                    .annotate(ToolAnnotations::new().read_only(T::ONLY_READS))
            },
            run: |call, arguments| {
                serde_json::from_value::<T>(arguments.into()).map_err(Error::invalid)?.run(call)
            },
        }
    }
}

trait Tool: DeserializeOwned + JsonSchema + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const ONLY_READS: bool = false;

    fn run(self, call: &Call) -> Result<String>;
}

/// The context of one tool call.
pub(super) struct Call {
    pub(super) sandboxes: Arc<Sandboxes>,
    /// Ends the call's command if the client cancels it.
    pub(super) control: SessionControl,
}

impl Call {
    fn find(&self, sandbox: &Option<String>) -> Result<Sandbox> {
        self.sandboxes.find(sandbox.as_deref())
    }

    fn files(&self, sandbox: &Option<String>) -> Result<Files> {
        Ok(self.sandboxes.engine.sandboxes().open(self.find(sandbox)?.id())?.files(None)?)
    }

    fn workspaces(&self) -> Workspaces<'_> {
        self.sandboxes.engine.workspaces()
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Create {
    /// What it is for, in a few words. With a repository, this names the branch and the pull request.
    task: Option<String>,
    /// The id of an ended sandbox of yours, whose files the new one gets.
    replaces: Option<String>,
}

impl Tool for Create {
    const NAME: &str = "create";
    const DESCRIPTION: &str = "Start a Linux sandbox. It lasts until `stop` or its deadline.";

    fn run(self, call: &Call) -> Result<String> {
        let Sandbox { record, first_checkpoint } =
            call.sandboxes.create(self.task, self.replaces.as_deref())?;
        let summary = json!({
            "sandbox": record.id,
            "checkpoint": first_checkpoint,
            "branch": record.branch,
            "deadline": record.deadline,
        });
        Ok(summary.to_string())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Exec {
    /// The shell command. It starts in /workspace, with an empty stdin.
    command: String,
    /// After this, the command and all that it started are ended. By default, 120.
    timeout_seconds: Option<u32>,
    /// The sandbox's id. By default, the latest.
    sandbox: Option<String>,
}

impl Tool for Exec {
    const NAME: &str = "exec";
    const DESCRIPTION: &str = "Run a shell command, and return its stdout and stderr together, and \
        its exit code. End it with `&` to leave a server running.";

    fn run(self, call: &Call) -> Result<String> {
        let seconds = self.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        let request = ExecRequest {
            command: ["sh", "-c", SHELL, "sh", &self.command].map(String::from).into(),
            timeout: Some(Duration::from_secs(seconds.into())),
            ..ExecRequest::default()
        };
        let session =
            call.sandboxes.engine.sandboxes().exec(call.find(&self.sandbox)?.id(), request)?;
        let mut output = Truncated::default();
        let result = session.controlled_by(&call.control).wait(|update| {
            if let Update::Output(_, bytes) = update {
                output.push(&bytes);
            }
        })?;
        let output = output.to_string();
        let gap = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
        Ok(match result.timed_out {
            true => format!("{output}{gap}[timed out after {seconds} s]"),
            false => format!("{output}{gap}[exit code {}]", result.exit_code),
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Read {
    /// A file or a folder. A relative path is under /workspace.
    path: String,
    /// How many bytes of the file to skip. By default, none.
    offset: Option<usize>,
    /// The sandbox's id. By default, the latest.
    sandbox: Option<String>,
}

impl Tool for Read {
    const NAME: &str = "read";
    const DESCRIPTION: &str = "Read a text file, or list a folder.";
    const ONLY_READS: bool = true;

    fn run(self, call: &Call) -> Result<String> {
        let (mut files, path) = (call.files(&self.sandbox)?, in_project(&self.path));
        let found = files.describe(path.clone())?;
        if found.kind == FileKind::Folder {
            let mut listing = Truncated::default();
            for entry in files.list(path, 1)? {
                let name = entry.path.rsplit('/').next().unwrap_or_default();
                let slash = if entry.kind == FileKind::Folder { "/" } else { "" };
                listing.push(format!("{name}{slash}\n").as_bytes());
            }
            return Ok(listing.to_string());
        }

        let offset = self.offset.unwrap_or(0);
        let (mut to_skip, mut bytes) = (offset, Vec::new());
        for chunk in files.read(path.clone())? {
            let chunk = chunk?;
            bytes.extend(chunk.iter().skip(to_skip));
            to_skip = to_skip.saturating_sub(chunk.len());
            if bytes.len() > LIMIT_BYTES {
                break;
            }
        }
        if bytes.contains(&0) {
            let message = format_args!("{path} is not text; it has {} bytes", found.size);
            return Err(Error::invalid(message));
        }
        if bytes.len() <= LIMIT_BYTES {
            return Ok(String::from_utf8_lossy(&bytes).into_owned());
        }
        let starts_a_character = |at: &usize| bytes[*at] & 0xc0 != 0x80;
        let end = (LIMIT_BYTES - 3..=LIMIT_BYTES).rfind(starts_a_character).unwrap_or(LIMIT_BYTES);
        let (text, next) = (String::from_utf8_lossy(&bytes[..end]), offset + end);
        Ok(format!("{text}\n[the file has {} bytes: go on with offset {next}]", found.size))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Write {
    /// The file. A relative path is under /workspace.
    path: String,
    /// All of its text.
    content: String,
    /// The sandbox's id. By default, the latest.
    sandbox: Option<String>,
}

impl Tool for Write {
    const NAME: &str = "write";
    const DESCRIPTION: &str = "Make or replace a text file, and the folders that lead to it.";

    fn run(self, call: &Call) -> Result<String> {
        let (path, content) = (in_project(&self.path), self.content.as_bytes());
        let file = call.files(&self.sandbox)?.write(path, Default::default(), content)?;
        Ok(format!("Wrote {} bytes to {}", file.size, file.path))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Checkpoint {
    /// What it is for.
    message: Option<String>,
    /// The sandbox's id. By default, the latest.
    sandbox: Option<String>,
}

impl Tool for Checkpoint {
    const NAME: &str = "checkpoint";
    const DESCRIPTION: &str = "Save /workspace, /home/user and /data as they are now.";

    fn run(self, call: &Call) -> Result<String> {
        let workspace = call.find(&self.sandbox)?.record.workspace;
        let taken = call.workspaces().checkpoint(&workspace, self.message.as_deref())?;
        Ok(json!({"checkpoint": taken.id}).to_string())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Diff {
    /// The earlier checkpoint. By default, the sandbox's start.
    from: Option<String>,
    /// The later checkpoint. By default, the present.
    to: Option<String>,
    /// Only this file or folder, relative to /workspace.
    path: Option<String>,
    /// The sandbox's id. By default, the latest.
    sandbox: Option<String>,
}

impl Tool for Diff {
    const NAME: &str = "diff";
    const DESCRIPTION: &str = "Show what changed in /workspace, as a patch.";
    const ONLY_READS: bool = true;

    fn run(self, call: &Call) -> Result<String> {
        let sandbox = call.find(&self.sandbox)?;
        let path = in_project(&self.path.unwrap_or_default());
        let below = Path::new(&path).strip_prefix("/workspace");
        let below =
            below.map_err(|_| Error::invalid(format_args!("{path} is not in /workspace")))?;
        let span = DiffRange {
            from: self.from.or(Some(sandbox.first_checkpoint)),
            to: self.to,
            path: Some(Path::new("project").join(below).display().to_string()),
            exclude: Some("project/.git".into()),
        };
        let mut patch = Truncated::default();
        call.workspaces().compare(&sandbox.record.workspace, &span)?.patch(&mut patch)?;
        Ok(Some(patch.to_string()).filter(|patch| !patch.is_empty()).unwrap_or("No changes".into()))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rewind {
    /// The checkpoint to go back to.
    checkpoint: String,
    /// Needed where /workspace is the user's own folder, since it undoes their changes too.
    #[serde(default)]
    force: bool,
    /// The sandbox's id. By default, the latest.
    sandbox: Option<String>,
}

impl Tool for Rewind {
    const NAME: &str = "rewind";
    const DESCRIPTION: &str = "Take the files back to a checkpoint. Returns a checkpoint of what \
        they were before, with which to undo this.";

    fn run(self, call: &Call) -> Result<String> {
        let (workspace, workspaces) =
            (call.find(&self.sandbox)?.record.workspace, call.workspaces());
        let before = workspaces.checkpoint(&workspace, None)?;
        workspaces.rewind(&workspace, &self.checkpoint, self.force)?;
        Ok(json!({"undo": before.id}).to_string())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Stop {
    /// The sandbox's id. By default, the latest.
    sandbox: Option<String>,
}

impl Tool for Stop {
    const NAME: &str = "stop";
    const DESCRIPTION: &str = "End a sandbox. Its files are kept; with a repository, its work is \
        committed and delivered.";

    fn run(self, call: &Call) -> Result<String> {
        let record = call.sandboxes.engine.runs().stop(call.find(&self.sandbox)?.id(), &|_| {})?;
        let summary = json!({
            "state": record.state,
            "workspace": record.workspace_kept.unwrap_or(true).then_some(&record.workspace),
            "branch": record.branch,
            "pushed": record.pushed,
            "pull_request": record.pull_request,
            "delivery_error": record.delivery_error.map(|error| error.message),
            "warnings": record.warnings,
        });
        Ok(summary.to_string())
    }
}
