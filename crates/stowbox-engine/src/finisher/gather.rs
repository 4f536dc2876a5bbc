//! The finisher's steps that need the workspace. After them, delivery works from the run's own
//! repository, and another sandbox may have the workspace.

use stowbox_git::{HostGit, InPlace, Rescue, RescueRequest, RunRepo};

use super::Notes;
use crate::enclosure::Enclosure;
use crate::error::Result;
use crate::injection;
use crate::record::Record;
use crate::run::Run;

pub(super) fn gather(run: &Run, notes: Notes) -> Result<()> {
    let progress = run.read(|entry| entry.progress.clone());
    if progress.is_gathered {
        return Ok(());
    }
    injection::withdraw(run)?;
    if progress.has_run {
        if let Some(origin) = run.origin()? {
            notes("Saving the work");
            rescue(run, &origin.git())?;
        } else if let Some(dir) = &run.request.dir {
            collect_in_place(run)?;
            let warnings = progress.survey.map(|survey| survey.warnings(dir)).transpose()?;
            run.amend(|entry| {
                warnings.into_iter().flatten().for_each(|warning| entry.record.warn(warning))
            });
        }
    }

    let has_commits =
        run.read(|entry| entry.progress.rescue.as_ref().is_some_and(Rescue::has_commits));
    let is_untouched = !progress.has_run
        || (progress.made_workspace
            && !has_commits
            && run.workspace.is_untouched(progress.cloned_at));
    run.amend(|entry| {
        (entry.progress.is_gathered, entry.progress.is_untouched) = (true, is_untouched);
        entry.record.branch.take_if(|_| entry.record.commit.is_none());
    });
    // With no git there is nothing to deliver, so the run's last commit can carry this.
    if run.request.has_git() { run.update(|_| {}) } else { Ok(()) }
}

fn rescue(run: &Run, git: &HostGit) -> Result<()> {
    let Some(repo) = RunRepo::open(git, &run.git_folder())? else { return Ok(()) };
    let request = RescueRequest { policy: &run.policy()?, message: &run.task(), leave_out: &[] };
    let rescue = repo.rescue(&Enclosure::start(run, &[])?, request)?;
    run.amend(|entry| {
        note_rescue(&mut entry.record, &rescue);
        entry.progress.rescue = Some(rescue);
    });
    Ok(())
}

/// Brings the commits of a run in the user's own folder into its repository, as a branch.
fn collect_in_place(run: &Run) -> Result<()> {
    let Some(in_place) = InPlace::open(&run.local_git(), &run.git_folder())? else { return Ok(()) };
    let (rescue, delivery) =
        in_place.collect(&Enclosure::start(run, in_place.mounts())?, &run.policy()?)?;
    run.amend(|entry| {
        note_rescue(&mut entry.record, &rescue);
        super::deliver::note_delivery(&mut entry.record, &delivery);
    });
    Ok(())
}

fn note_rescue(record: &mut Record, rescue: &Rescue) {
    record.commit.clone_from(&rescue.commit);
    record.changes = rescue.commit.is_some().then_some(rescue.size);
    if let Some(unfinished) = &rescue.unfinished {
        record.warn(format_args!("the work is unfinished: {unfinished}"));
    }
    for withheld in &rescue.withheld {
        record.warn(format_args!("kept out of the branch: {withheld}"));
    }
    for path in &rescue.flattened {
        record.warn(format_args!(
            "{path} was a repository of its own; its files were committed as plain files"
        ));
    }
}
