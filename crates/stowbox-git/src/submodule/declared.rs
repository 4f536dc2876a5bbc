//! Reads a repository's submodules from `.gitmodules`, which is untrusted.

use std::collections::BTreeMap;
use std::io;

use crate::process::Runnable;
use crate::repo_path::is_within;
use crate::state_file::SubmoduleEntry;
use crate::text::records;
use crate::{Oid, RepoPath, Result, RunRepo};

/// A submodule in the run's start commit.
pub(super) struct Declared {
    pub(super) path: String,
    pub(super) commit: Oid,
    /// The submodule's entry in the base, or why that is unusable.
    pub(super) entry: Result<SubmoduleEntry, String>,
}

/// The settings of each submodule, by name.
type Sections = BTreeMap<String, BTreeMap<String, String>>;

pub(super) fn read(repo: &RunRepo) -> Result<Vec<Declared>> {
    let source = repo.source();
    let (Some(start), Some(base)) = (source.start(), &source.base_commit) else {
        return Ok(Vec::new());
    };
    let at_start = sections(repo, start)?;
    if at_start.is_empty() {
        return Ok(Vec::new());
    }
    let trusted = if start == base { at_start.clone() } else { sections(repo, base)? };
    let tree = repo.git(&["ls-tree", "-r", "-d", "-z", start.as_str()]).run()?;
    let declared = |line| {
        let line = str::from_utf8(line).ok()?.strip_prefix("160000 commit ")?;
        let (commit, path) = line.split_once('\t')?;
        let (name, settings) = at_start
            .iter()
            .find(|(_, settings)| settings.get("path").is_some_and(|p| p == path))?;
        let is_wanted = settings.get("update").is_none_or(|update| update != "none");
        let url = trusted.get(name).and_then(|settings| settings.get("url"));
        let entry = match url {
            _ if !is_safe(name, &at_start) || path.contains(char::is_control) => {
                Err("its name or path is not safe for a folder".to_owned())
            }
            Some(url) => Ok(SubmoduleEntry {
                name: name.clone(),
                path: path.to_owned(),
                url: url.clone(),
                is_untrusted: false,
            }),
            None => Err("the base's .gitmodules gives no URL for it".to_owned()),
        };
        is_wanted.then_some(Declared { path: path.to_owned(), commit: Oid::parse(commit)?, entry })
    };
    Ok(records(&tree).filter_map(declared).collect())
}

/// Returns whether the `.gitmodules` of `commit` gives `entry` the same address.
pub(super) fn is_in(repo: &RunRepo, commit: &Oid, entry: &SubmoduleEntry) -> Result<bool> {
    Ok(sections(repo, commit)?.values().any(|settings| settings.get("url") == Some(&entry.url)))
}

fn sections(repo: &RunRepo, commit: &Oid) -> Result<Sections> {
    let blob = format!("{commit}:.gitmodules");
    let ask = repo.git(&["config", "-z", "--no-includes", "--list", "--blob", &blob]);
    let output = ask.output(io::empty())?;
    let mut sections = Sections::new();
    if output.stderr.contains("unable to resolve config blob") {
        return Ok(sections);
    }
    for record in records(&output.success()?).filter_map(|record| str::from_utf8(record).ok()) {
        if let Some((key, value)) = record.split_once('\n')
            && let Some((name, key)) =
                key.strip_prefix("submodule.").and_then(|k| k.rsplit_once('.'))
        {
            sections.entry(name.to_owned()).or_default().insert(key.to_owned(), value.to_owned());
        }
    }
    Ok(sections)
}

/// The name becomes a git directory's path, which must not leave `modules` or lie in another's.
fn is_safe(name: &str, all: &Sections) -> bool {
    RepoPath::new(name).is_ok_and(|path| path.as_str() == name && name != ".")
        && !name.contains(char::is_control)
        && name.split('/').all(|part| part.len() <= 255)
        && !all.keys().any(|other| other != name && is_within(name.as_bytes(), other.as_bytes()))
}
