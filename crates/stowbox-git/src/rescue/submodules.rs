//! Finds the agent's work in submodules. It is named and kept, since a run pushes to one remote.

use std::io;

use crate::enclosure::{Inside, Within};
use crate::process::Job;
use crate::submodule::Submodule;
use crate::{Enclosure, Oid, Result};

/// Prints `HEAD`, every other tip, and then a line for each change.
const INSPECT: &str = "set -e
git rev-parse HEAD --all
git status --porcelain --untracked-files=normal --ignore-submodules=dirty";

#[derive(Default)]
pub(super) struct Inspection {
    /// What the submodule has checked out.
    pub(super) head: Option<Oid>,
    /// The submodules, this one included, that hold something that their remotes lack.
    pub(super) with_work: Vec<String>,
}

pub(super) fn inspect(parent: &dyn Enclosure, submodule: &Submodule) -> Result<Inspection> {
    let path = &submodule.place.path;
    let within = Within::new(parent, path);
    let output = Inside::script(&within, "examining a submodule", INSPECT).attempt(io::empty())?;
    let lines = output.stdout.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    let tips: Option<Vec<_>> = lines.clone().map(Oid::parse).collect();
    let is_clean = output.code == 0 && tips.is_some_and(|tips| submodule.has_published(&tips));
    let mut inspection = Inspection {
        head: lines.take(1).find_map(Oid::parse),
        with_work: Vec::from_iter((!is_clean).then(|| path.clone())),
    };
    for nested in submodule.repo.submodules()? {
        let has_files = r#"[ -n "$(ls -A "./$1" 2>/dev/null)" ]"#;
        let ask = Inside::script(&within, "examining a submodule", has_files);
        if ask.args([&nested.place.path]).attempt(io::empty())?.code == 0 {
            let found = inspect(&within, &nested)?.with_work;
            inspection.with_work.extend(found.iter().map(|nested| format!("{path}/{nested}")));
        }
    }
    Ok(inspection)
}
