//! `stowbox workspace sync`.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use clap::Args;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use stowbox_engine::workspaces::{Action, Backend, Side, SyncReport};
use stowbox_engine::{Cannot, Result, WorkspaceName};

use super::ProgressUi;
use crate::ui::columns;

#[derive(Args)]
#[command(after_help = "Example:\n  stowbox workspace sync shop ./shop --watch")]
pub(crate) struct Sync {
    /// The workspace
    name: WorkspaceName,
    /// The other side
    #[arg(value_name = "DIR|s3://…|gs://…", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    place: String,
    /// Go on until Ctrl-C; with --json, print a line for each round that has news
    #[arg(long)]
    watch: bool,
    /// Save and upload what the host folder's git ignores, too
    #[arg(long)]
    upload_ignored: bool,
}

impl Sync {
    pub(super) fn run(self, workspaces: &dyn Backend, screen: &ProgressUi) -> Result<()> {
        let show = |report: &SyncReport| self.show(screen, report);
        match self.watch {
            true => workspaces.watch(
                &self.name,
                &self.place,
                self.upload_ignored,
                &interruption()?,
                &show,
            ),
            false => show(&workspaces.sync(&self.name, &self.place, self.upload_ignored)?),
        }
    }

    fn show(&self, screen: &ProgressUi, report: &SyncReport) -> Result<()> {
        let name_of = |side| if side == Side::Project { self.name.as_str() } else { &self.place };
        let rows = report.carried.iter().map(|carried| {
            let action =
                if carried.action == Action::Written { "written to" } else { "removed from" };
            [format!("{action} {}", name_of(carried.to)), carried.path.display().to_string()]
        });
        screen.finish().result(report, || columns(rows))?;
        for conflict in &report.conflicts {
            screen.warn(&format!(
                "conflict: both sides changed {}; the version from {} is now {}",
                conflict.path.display(),
                name_of(conflict.copy_from),
                conflict.copy.display()
            ));
        }
        for skipped in &report.skipped {
            screen.warn(&format!("not synced: {} ({})", skipped.path.display(), skipped.reason));
        }
        for path in &report.unsettled {
            screen.warn(&format!("{} kept changing, and waits for the next sync", path.display()));
        }
        Ok(())
    }
}

/// Returns a channel that closes on Ctrl-C. A second one ends the process, which loses nothing.
fn interruption() -> Result<Receiver<()>> {
    let mut signals = Signals::new([SIGINT, SIGTERM]).cannot("listen for signals")?;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        drop(sender);
        signals.next().inspect(|signal| std::process::exit(128 + signal));
    });
    Ok(receiver)
}
