//! Reads and makes commits, without a working tree.

use std::io;

use crate::process::{Output, Runnable};
use crate::text::{printable, records, revisions};
use crate::{Error, Oid, Result, RunRepo};

/// How many of the base's commits are tried as the one that merged a branch.
const MAX_MERGE_CANDIDATES: usize = 30;
const MAX_PATHS: usize = 100;

pub(crate) struct Commit {
    pub(crate) oid: Oid,
    pub(crate) parents: Vec<Oid>,
    /// The author, the author's date and the subject, which a rebase keeps.
    pub(crate) fingerprint: String,
}

impl Commit {
    pub(crate) fn is_merge(&self) -> bool {
        self.parents.len() > 1
    }

    pub(super) fn subject(&self) -> &str {
        self.fingerprint.splitn(3, ' ').nth(2).unwrap_or_default()
    }

    fn parse(line: &str) -> Option<Self> {
        let (ids, fingerprint) = line.split_once('\t')?;
        let mut ids = ids.split(' ').filter_map(Oid::parse);
        Some(Self { oid: ids.next()?, parents: ids.collect(), fingerprint: fingerprint.to_owned() })
    }
}

/// A repository's commits: the run's own, or the project's in a git sandbox.
pub(crate) trait Graph {
    /// Runs git as the run's identity, unless `env` names another.
    fn call(&self, args: &[&str], env: &[(&str, &str)], input: &[u8]) -> Result<Output>;

    /// Returns the commits that `tip` reaches and `known` do not, parents first.
    fn commits<'a>(
        &self,
        tip: &'a Oid,
        known: impl IntoIterator<Item = &'a Oid>,
    ) -> Result<Vec<Commit>> {
        let format = "--format=%H %P%x09%at %ae %s";
        let order = ["--topo-order", "--reverse", "--no-commit-header", format];
        let args = [&["rev-list", "--ignore-missing", "--stdin"], &order[..]].concat();
        let listing = self.call(&args, &[], revisions([tip], known).get_ref().as_bytes())?;
        Ok(String::from_utf8_lossy(&listing.success()?).lines().filter_map(Commit::parse).collect())
    }

    fn tree_of(&self, commit: &Oid) -> Result<Oid> {
        oid(self.call(&["rev-parse", &format!("{commit}^{{tree}}")], &[], &[])?)
    }

    fn merge_bases(&self, a: &Oid, b: &Oid) -> Result<Vec<Oid>> {
        let listing = self.call(&["merge-base", "--all", a.as_str(), b.as_str()], &[], &[])?;
        Ok(listing.stdout.split(|byte| *byte == b'\n').filter_map(Oid::parse).collect())
    }

    /// Returns the tree of a merge. Gives `None` for a conflict, and with a git older than 2.38.
    fn merge_tree(&self, a: &Oid, b: &Oid) -> Result<Option<Oid>> {
        let merged =
            self.call(&["merge-tree", "--write-tree", a.as_str(), b.as_str()], &[], &[])?;
        Ok(Oid::parse(&merged.stdout).filter(|_| merged.code == 0))
    }

    /// Returns the paths at which a merge would conflict. A git older than 2.38 gives none.
    fn conflicts(&self, a: &Oid, b: &Oid) -> Result<Vec<String>> {
        let merge = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"];
        let merged = self.call(&[&merge[..], &[a.as_str(), b.as_str()]].concat(), &[], &[])?;
        // The merged tree comes first, and then each path that conflicts.
        let mut fields = records(&merged.stdout);
        let has_conflicts = merged.code == 1 && fields.next().and_then(Oid::parse).is_some();
        Ok(fields.filter(|_| has_conflicts).map(printable).collect())
    }

    /// Returns what an equal copy of `commit` shares with it: the author, the author's date, the
    /// message, and the lines that it adds and removes in each file.
    fn content(&self, commit: &Oid) -> Result<Vec<u8>> {
        let format = "--format=author %an %ae %at%n%w(0,1,1)%B";
        let show = ["diff-tree", "--always", "--root", "--binary", "-U0", format, commit.as_str()];
        let shown = self.call(&show, &[], &[])?.success()?;
        let is_position = |line: &[u8]| line.starts_with(b"@@ ") || line.starts_with(b"index ");
        let lines = shown.split_inclusive(|byte| *byte == b'\n');
        Ok(lines.filter(|line| !is_position(line)).flatten().copied().collect())
    }

    /// Makes a commit that only serves as one side of a merge.
    fn scratch_commit(&self, tree: &Oid, parents: &[&Oid]) -> Result<Oid> {
        oid(self.call(&commit_tree(tree, parents), &[], &[])?)
    }

    /// Makes a commit with the date of its newest parent, so a repeat gives the same id.
    fn commit(&self, tree: &Oid, parents: &[&Oid], message: &str) -> Result<Oid> {
        let list = ["rev-list", "--stdin", "-1", "--no-commit-header", "--format=%cI"];
        let input = revisions(parents.iter().copied(), []).into_inner();
        let date = self.call(&list, &[], input.as_bytes())?.success()?;
        let date = String::from_utf8_lossy(&date);
        let env = ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, date.trim()));
        oid(self.call(&commit_tree(tree, parents), &env, format!("{message}\n").as_bytes())?)
    }

    /// Makes a commit with the message, author and dates of `original`, so a repeat gives the same id.
    fn copy(&self, original: &Oid, tree: &Oid, parents: &[&Oid]) -> Result<Oid> {
        const FIELDS: [&str; 4] =
            ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"];
        let format = "--format=%an%x00%ae%x00%aI%x00%cI%x00%B";
        let show = ["rev-list", "-1", "--no-commit-header", format, original.as_str(), "--"];
        let shown = self.call(&show, &[], &[])?.success()?;
        let shown = String::from_utf8_lossy(&shown);
        let mut values = shown.splitn(FIELDS.len() + 1, '\0');
        let env: Vec<_> = FIELDS.into_iter().zip(values.by_ref()).collect();
        let message = format!("{}\n", values.next().unwrap_or_default().trim_end());
        oid(self.call(&commit_tree(tree, parents), &env, message.as_bytes())?)
    }

    /// Says whether `base` has taken in all of `tip`, by a merge, a squash or a rebase.
    ///
    /// The base may have changed the same lines since, so its earlier commits are tried too.
    fn has_merged(&self, base: &Oid, tip: &Oid) -> Result<bool> {
        let Some(fork) = self.merge_bases(base, tip)?.pop() else { return Ok(false) };
        if fork == *tip || fork == *base {
            return Ok(fork == *tip);
        }
        let diff = ["diff-tree", "-r", "-z", "--name-only", fork.as_str(), tip.as_str()];
        let changed = self.call(&diff, &[], &[])?.success()?;
        let paths = records(&changed).filter_map(|path| str::from_utf8(path).ok());
        let paths: Vec<_> = paths.take(MAX_PATHS).collect();
        if paths.is_empty() {
            return Ok(false);
        }
        let range = format!("{fork}..{base}");
        let list =
            [&["rev-list", "--first-parent", "--reverse", &range, "--"], &paths[..]].concat();
        let listing = self.call(&list, &[("GIT_LITERAL_PATHSPECS", "1")], &[])?.success()?;
        let mut candidates = listing.split(|byte| *byte == b'\n').filter_map(Oid::parse);
        let first: Vec<_> = candidates.by_ref().take(MAX_MERGE_CANDIDATES).collect();
        for candidate in first.into_iter().chain(candidates.next_back()) {
            if self.merge_tree(&candidate, tip)? == Some(self.tree_of(&candidate)?) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn commit_tree<'a>(tree: &'a Oid, parents: &[&'a Oid]) -> Vec<&'a str> {
    let parents = parents.iter().flat_map(|parent| ["-p", parent.as_str()]);
    ["commit-tree", tree.as_str()].into_iter().chain(parents).collect()
}

fn oid(output: Output) -> Result<Oid> {
    Oid::parse(output.success()?).ok_or_else(|| Error::bad_output("git"))
}

impl Graph for RunRepo {
    fn call(&self, args: &[&str], env: &[(&str, &str)], input: &[u8]) -> Result<Output> {
        let env = self.spec.identity.variables().into_iter().chain(env.iter().copied());
        let command = env.fold(self.git(args), |command, (name, value)| command.env(name, value));
        command.output(io::Cursor::new(input))
    }
}
