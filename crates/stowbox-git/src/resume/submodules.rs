//! Updates a used project's submodules to the commits that it now records.

use std::io;

use super::resumer::{InitialState, Resumer};
use crate::git_sandbox::{SandboxCommand, SubProject};
use crate::process::Runnable;
use crate::submodule::Submodule;
use crate::{Error, GitSandbox, Oid, Result, RunRepo};

/// Prints a submodule's state in the format of `repair.sh`.
const STATE: &str = r#"set -e
if head=$(git rev-parse --quiet --verify HEAD); then echo "head $head"; fi
[ -f "$(git rev-parse --git-path index)" ] || echo 'empty'
shallow=$(git rev-parse --git-path shallow)
if [ -f "$shallow" ]; then sed 's/^/shallow /' "$shallow"; fi
git for-each-ref --format='%(objectname) %(refname)'"#;

/// Updates the submodules of `repo`, whose `HEAD` was `before`, and returns warnings.
pub(super) fn update(
    repo: &RunRepo,
    sandbox: &dyn GitSandbox,
    before: Option<&Oid>,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for submodule in repo.submodules()? {
        let path = &submodule.entry.path;
        match update_one(&submodule, sandbox, before) {
            Ok(more) => warnings.extend(more.iter().map(|more| format!("in {path}, {more}"))),
            Err(Error::Failed { detail, .. }) => {
                warnings.push(format!("the submodule {path} was not updated: {detail}"));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(warnings)
}

fn update_one(
    submodule: &Submodule,
    parent: &dyn GitSandbox,
    before: Option<&Oid>,
) -> Result<Vec<String>> {
    let Submodule { entry, repo } = submodule;
    let commits =
        SandboxCommand::script(parent, "opening a submodule", include_str!("submodule.sh"))
            .args([&entry.name, &entry.path])
            .args([before.map_or("HEAD", Oid::as_str), repo.spec.format.name()])
            .args([repo.origin_config(), submodule.registration()])
            .output(io::empty())?
            .success()?;
    let mut commits = commits.split(|byte| *byte == b'\n').filter_map(Oid::parse);
    let (Some(recorded), Some(start)) = (commits.next(), repo.source().start()) else {
        return Ok(Vec::new());
    };

    let sandbox = &SubProject::new(parent, &entry.path);
    let initial =
        InitialState::parse(&SandboxCommand::script(sandbox, "opening a submodule", STATE).run()?);
    let resumer = Resumer { repo, sandbox, start, initial };
    let project_refs =
        repo.project_refs(repo.refs()?, !resumer.initial.shallow.is_empty()).as_cloned();
    resumer.send_objects(&project_refs)?;
    resumer.update_remote_refs(&project_refs)?;

    // A submodule that the agent moved stays where it is.
    let head = resumer.initial.head.as_ref();
    if resumer.initial.empty || (head != Some(&recorded) && head == commits.next().as_ref()) {
        let checkout = ["checkout", "--quiet", "--detach", "--no-overwrite-ignore"];
        resumer.git(&checkout).args([&recorded]).run()?;
    }
    let mut warnings = update(repo, sandbox, head)?;
    warnings.extend(repo.resume_lfs_files(sandbox)?);
    Ok(warnings)
}
