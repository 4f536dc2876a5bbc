//! Brings a used project's submodules up to the commits that it now records.

use std::io;

use super::{Found, Resumer};
use crate::enclosure::{Inside, Within};
use crate::process::Job;
use crate::submodule::Submodule;
use crate::{Enclosure, Error, Oid, Result, RunRepo};

/// Prints a submodule's state in the words of `mend.sh`.
const STATE: &str = r#"set -e
if head=$(git rev-parse --quiet --verify HEAD); then echo "head $head"; fi
[ -f "$(git rev-parse --git-path index)" ] || echo 'empty'
shallow=$(git rev-parse --git-path shallow)
if [ -f "$shallow" ]; then sed 's/^/shallow /' "$shallow"; fi
git for-each-ref --format='%(objectname) %(refname)'"#;

/// Updates the submodules of `repo`, whose `HEAD` was `before`, and returns warnings.
pub(super) fn update(
    repo: &RunRepo,
    enclosure: &dyn Enclosure,
    before: Option<&Oid>,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for submodule in repo.submodules()? {
        let path = &submodule.place.path;
        match update_one(&submodule, enclosure, before) {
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
    parent: &dyn Enclosure,
    before: Option<&Oid>,
) -> Result<Vec<String>> {
    let Submodule { place, repo } = submodule;
    let commits = Inside::script(parent, "opening a submodule", include_str!("submodule.sh"))
        .args([&place.name, &place.path])
        .args([before.map_or("HEAD", Oid::as_str), repo.setup.format.name()])
        .args([repo.origin_config(), submodule.registration()])
        .attempt(io::empty())?
        .success()?;
    let mut commits = commits.split(|byte| *byte == b'\n').filter_map(Oid::parse);
    let (Some(recorded), Some(start)) = (commits.next(), repo.source().start()) else {
        return Ok(Vec::new());
    };

    let enclosure = &Within::new(parent, &place.path);
    let found = Found::parse(&Inside::script(enclosure, "opening a submodule", STATE).run()?);
    let resumer = Resumer { repo, enclosure, start, found };
    let offered = repo.offered(repo.refs()?, !resumer.found.shallow.is_empty()).as_cloned();
    resumer.send_objects(&offered)?;
    resumer.update_remote_refs(&offered)?;

    // A submodule that the agent moved stays where it is.
    let head = resumer.found.head.as_ref();
    if resumer.found.empty || (head != Some(&recorded) && head == commits.next().as_ref()) {
        let checkout = ["checkout", "--quiet", "--detach", "--no-overwrite-ignore"];
        resumer.git(&checkout).args([&recorded]).run()?;
    }
    let mut warnings = update(repo, enclosure, head)?;
    warnings.extend(repo.fill_resumed(enclosure)?);
    Ok(warnings)
}
