//! Finds the agent's work in submodules. That work is reported and stays in the workspace, since a
//! run pushes to one remote.

use std::io;

use crate::git_sandbox::{SandboxCommand, SubProject};
use crate::process::Runnable;
use crate::submodule::Submodule;
use crate::text::printable;
use crate::{GitSandbox, Oid, Result};

pub(super) struct Inspection {
    /// What the submodule has checked out.
    pub(super) head: Option<Oid>,
    /// The submodules, this one included, that hold something that their remotes lack.
    pub(super) with_work: Vec<String>,
}

pub(super) fn inspect(parent: &dyn GitSandbox, submodule: &Submodule) -> Result<Inspection> {
    let path = &submodule.entry.path;
    let within = SubProject::new(parent, path);
    let script =
        SandboxCommand::script(&within, "examining a submodule", include_str!("submodule.sh"));
    let output = script.output(io::empty())?;
    let mut parts = output.stdout.split(|byte| *byte == 0);
    let state = parts.next().unwrap_or_default().trim_ascii();
    let lines: Vec<_> = state.split(|byte| *byte == b'\n').map(Oid::parse).collect();
    let is_clean = output.code == 0
        && lines.iter().all(Option::is_some)
        && submodule.has_published(lines.iter().flatten());

    let mut with_work = Vec::from_iter((!is_clean).then(|| path.clone()));
    let fetched = submodule.repo.submodules()?;
    for filled in parts.filter(|part| !part.is_empty()) {
        let found = match fetched.iter().find(|nested| nested.entry.path.as_bytes() == filled) {
            Some(nested) => inspect(&within, nested)?.with_work,
            None => vec![printable(filled)],
        };
        with_work.extend(found.iter().map(|nested| format!("{path}/{nested}")));
    }
    Ok(Inspection { head: lines.into_iter().next().flatten(), with_work })
}
