//! `learnings ls`, `add`, `approve` and `reject`.

use clap::Subcommand;
use serde_json::json;
use stowbox_engine::Result;
use stowbox_engine::learnings::{Learning, Review};

use super::{ProjectChoice, query_for};
use crate::context::Context;
use crate::stdin::text_or_stdin;
use crate::ui::printable;

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum LearningCommand {
    /// List the project's learnings in full, oldest first
    #[command(after_help = "Example:\n  stowbox learnings ls --all")]
    Ls {
        /// List those of all projects
        #[arg(short, long, conflicts_with_all = ["project", "global"])]
        all: bool,
        #[command(flatten)]
        project: ProjectChoice,
    },
    /// Propose a learning of your own, and print its id
    #[command(
        after_help = "Example:\n  stowbox learnings add --approve \"Run 'make db' before the tests.\""
    )]
    Add {
        /// The fact; `-` reads it from stdin
        #[arg(default_value = "-")]
        text: String,
        /// Approve it too
        #[arg(long)]
        approve: bool,
        #[command(flatten)]
        project: ProjectChoice,
    },
    /// Give a learning to the project's later runs
    #[command(after_help = "Example:\n  stowbox learnings approve 3f2a")]
    Approve {
        /// Its id, or the start of it
        id: String,
    },
    /// Keep a learning from later runs, even one that was approved
    #[command(after_help = "Example:\n  stowbox learnings reject 3f2a")]
    Reject {
        /// Its id, or the start of it
        id: String,
    },
}

impl LearningCommand {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let ui = &context.ui;
        let show = |learning: Learning| ui.result(&learning, || describe(&learning));
        match self {
            Self::Ls { all, project } => {
                let learnings = if all {
                    context.dispatch(
                        |engine| engine.learnings().list_all(),
                        |server| server.list(&["learnings"], &()),
                    )?
                } else {
                    let project = project.resolve(context)?;
                    context.dispatch(
                        |engine| engine.learnings().list(project.as_deref()),
                        |server| server.list(&["learnings"], &query_for(project.as_deref())),
                    )?
                };
                if learnings.is_empty() && !all {
                    ui.note("No learnings here. `--all` lists those of every project.");
                }
                ui.result(&learnings, || learnings.iter().map(describe).collect())
            }
            Self::Add { text, approve, project } => {
                let (project, text) = (project.resolve(context)?, text_or_stdin("learning", text)?);
                let mut learning = context.dispatch(
                    |engine| engine.learnings().add(project.as_deref(), &text),
                    |server| {
                        server.post(&["learnings"], &json!({"text": text, "project": project}))
                    },
                )?;
                if approve {
                    learning = review(context, &learning.id, Review::Approved)?;
                }
                let Learning { id, state, .. } = &learning;
                if *state != Review::Approved {
                    ui.note(&format!(
                        "It is {state}. Approve it with `stowbox learnings approve {id}`."
                    ));
                }
                ui.result(&learning, || format!("{id}\n"))
            }
            Self::Approve { id } => show(review(context, &id, Review::Approved)?),
            Self::Reject { id } => show(review(context, &id, Review::Rejected)?),
        }
    }
}

fn review(context: &Context, id: &str, state: Review) -> Result<Learning> {
    let verb = if state == Review::Approved { "approve" } else { "reject" };
    context.dispatch(
        |engine| engine.learnings().review(id, state),
        |server| server.post(&["learnings", id, verb], &()),
    )
}

/// The text is never truncated, since a person approves it. It is indented, so that it cannot pose
/// as another entry.
fn describe(Learning { id, project, state, text, run, created_at }: &Learning) -> String {
    let project = project.as_ref().map(|name| format!("  project {name}")).unwrap_or_default();
    let run = run.as_ref().map(|run| format!("  from run {run}")).unwrap_or_default();
    let (day, text) = (created_at.strftime("%F"), printable(text).replace('\n', "\n    "));
    format!("{id}  {state:8}  {day}{project}{run}\n    {text}\n")
}
