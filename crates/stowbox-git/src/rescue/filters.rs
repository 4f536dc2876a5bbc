//! Git's conversions between a file and its blob: line endings, encodings and filters.
//!
//! A filter such as git-crypt's keeps secrets out of commits. So a path that has one is committed
//! through it, with the project's own settings, or not at all.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::project::Project;
use crate::git_sandbox::SandboxCommand;
use crate::process::Runnable;
use crate::text::{records, terminated};
use crate::tree::{self, Entry};
use crate::validate::{ContentSource, Plaintext};
use crate::{GitSandbox, Oid, Result};

const CONVERSIONS: [&str; 5] = ["filter", "text", "eol", "ident", "working-tree-encoding"];
/// Prints the paths whose files are exactly as a checkout writes them.
const LIST_UNCHANGED: &str = r#"copy=$GIT_DIR/checkout; rm -rf "$copy"; cat >"$copy.list"
git checkout-index --prefix="$copy/" -z --stdin <"$copy.list"
xargs -0 sh -c 'for path; do
    if [ -x "$path" ]; then [ -x "$0/$path" ]; else [ ! -x "$0/$path" ]; fi &&
        cmp -s -- "$path" "$0/$path" && printf "%s\0" "$path"
done' "$copy" <"$copy.list"
rm -rf "$copy""#;

/// The conversions that apply to some files.
#[derive(Default)]
pub(super) struct Conversions {
    /// The tracked files that only seem changed, because converting them back gives another blob.
    pub(super) unchanged: BTreeSet<Vec<u8>>,
    /// The other files that have a filter, each with its cleaned blob if the filter succeeded.
    pub(super) filtered: BTreeMap<Vec<u8>, Option<Entry>>,
}

impl Project<'_> {
    /// Finds the conversions of the regular `files`. The scratch index must be at `HEAD`.
    pub(super) fn conversions(
        &self,
        files: &BTreeSet<Vec<u8>>,
        is_tracked: impl Fn(&[u8]) -> bool,
    ) -> Result<Conversions> {
        if files.is_empty() {
            return Ok(Conversions::default());
        }
        let ask = self.git(&["check-attr", "--stdin", "-z"]).args(CONVERSIONS);
        let answer = ask.run_with(terminated(files))?;
        // The built-in LFS filter already recognises an unchanged file.
        let converted = tree::attributes(&answer).into_iter().filter(|[.., it]| *it != b"lfs");
        let converted: BTreeSet<_> =
            converted.map(|[path, ..]| path).filter(|path| is_tracked(path)).collect();
        let mut unchanged = BTreeSet::new();
        if !converted.is_empty() {
            let script = self.script("comparing files with their checkout", LIST_UNCHANGED);
            unchanged.extend(records(&script.run_with(terminated(converted))?).map(<[u8]>::to_vec));
        }

        let mut filters = tree::filters(&answer);
        filters.retain(|path, _| !unchanged.contains(path));
        let cleaned =
            self.filters().apply(filters.iter().map(|(path, name)| [name, path, &b"-"[..]]))?;
        Ok(Conversions { unchanged, filtered: filters.into_keys().zip(cleaned).collect() })
    }

    pub(super) fn filters(&self) -> ProjectFilters<'_> {
        let git_dir = self.admin_dir.clone();
        ProjectFilters { sandbox: self.sandbox, git_dir, cleaned: Rc::clone(&self.cleaned) }
    }
}

/// The filters that the agent's git directory defines. Running them changes no ref, index or file.
pub(crate) struct ProjectFilters<'a> {
    sandbox: &'a dyn GitSandbox,
    /// The agent's git directory, unless it is unusable.
    git_dir: Option<String>,
    cleaned: Rc<RefCell<BTreeSet<Oid>>>,
}

impl<'a> ProjectFilters<'a> {
    /// Opens the filters of a project in which a job may still be running.
    pub(crate) fn of(sandbox: &'a dyn GitSandbox) -> Self {
        let git_dir = Some(format!("{}/.git", sandbox.project().display()));
        Self { sandbox, git_dir, cleaned: Rc::default() }
    }

    fn apply<'t>(
        &self,
        tasks: impl ExactSizeIterator<Item = [&'t [u8]; 3]>,
    ) -> Result<Vec<Option<Entry>>> {
        let count = tasks.len();
        let Some(git_dir) = self.git_dir.as_ref().filter(|_| count > 0) else {
            return Ok(vec![None; count]);
        };
        let run = r#"xargs -0 -x -n 30 sh -c "$1" sh; exit 0"#;
        let output = SandboxCommand::script(self.sandbox, "applying the project's filters", run)
            .args([include_str!("filter.sh")])
            .envs([("GIT_DIR", git_dir.as_str())])
            .run_with(terminated(tasks.flatten()))?;
        let entry = |line: &str| {
            let (mode, oid) = line.split_once(' ')?;
            Some(Entry { mode: mode.to_owned(), oid: Oid::parse(oid)? })
        };
        let mut entries: Vec<_> = String::from_utf8_lossy(&output).lines().map(entry).collect();
        entries.resize(count, None);
        self.cleaned.borrow_mut().extend(entries.iter().flatten().map(|it| it.oid.clone()));
        Ok(entries)
    }
}

impl ContentSource for ProjectFilters<'_> {
    fn files(&self) -> Result<Vec<Vec<u8>>> {
        // An empty git directory lists tracked files too, whatever state the agent's is in.
        let list = r#"export GIT_DIR="$HOME/stowbox-listing"
            git init -q --template= && git ls-files -z --others --exclude-standard"#;
        let listing =
            SandboxCommand::script(self.sandbox, "listing the project's files", list).run()?;
        Ok(records(&listing).map(<[u8]>::to_vec).collect())
    }

    fn are_filtered(&self, blobs: &[(&[u8], &[u8], &Oid)]) -> Result<Vec<bool>> {
        let tasks = blobs.iter().map(|(name, path, blob)| [*name, *path, blob.as_str().as_bytes()]);
        let is_own = |blob: &Oid| self.cleaned.borrow().contains(blob);
        let answers = self.apply(tasks)?.into_iter().zip(blobs);
        Ok(answers.map(|(answer, (.., blob))| answer.is_some() || is_own(blob)).collect())
    }

    fn plaintexts(
        &self,
        wanted: &[(&[u8], &[u8], Option<&Oid>)],
        limit: usize,
    ) -> Result<Vec<Plaintext>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let tasks = (wanted.iter()).flat_map(|(name, path, blob)| {
            [*name, *path, blob.map_or("-", Oid::as_str).as_bytes()]
        });
        let run = r#"xargs -0 -x -n 30 sh -c "$1" sh "$2""#;
        let output =
            SandboxCommand::script(self.sandbox, "reading the project's filtered files", run)
                .args([include_str!("plaintext.sh"), &limit.to_string()])
                .envs([("GIT_DIR", self.git_dir.as_deref().unwrap_or("/dev/null"))])
                .run_with(terminated(tasks))?;
        Ok(Plaintext::parse(&output))
    }
}
