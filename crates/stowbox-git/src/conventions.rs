//! Reads how a repository describes changes, and what the run's branch says of its own.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, Read};

use stowbox_util::text::decode_lossy;

use crate::follow::Graph;
use crate::objects::read_objects;
use crate::process::Runnable;
use crate::text::printable;
use crate::tree::{self, Entries, Entry};
use crate::{BranchName, Error, Oid, Result, RunRepo};

/// Where forges look for the one template, in order.
const FOLDERS: [&str; 5] = [".forgejo/", ".gitea/", ".github/", "", "docs/"];
/// Where they keep several, of which a person chooses one.
const COLLECTIONS: [&str; 2] =
    [".gitlab/merge_request_templates/", ".github/PULL_REQUEST_TEMPLATE/"];
const MAX_TEMPLATE_BYTES: u64 = 16 << 10;
const MAX_SUBJECT_CHARS: usize = 120;
/// How the subjects of stowbox's commits that undo others start.
const TAKE_BACK: [&str; 2] = ["Take back all changes", "Take back commits that"];

impl RunRepo {
    /// Returns the base's template for pull requests. The job's own edits to it do not count.
    pub fn pull_request_template(&self) -> Result<Option<String>> {
        let Some(base) = &self.source().base_commit else { return Ok(None) };
        let folders = FOLDERS.into_iter().chain(COLLECTIONS).map(|it| format!("./{it}"));
        let listing = self.git(&["ls-tree", "-z", base.as_str(), "--"]).args(folders).run()?;
        let entries = tree::parse(&listing).ok_or_else(|| Error::bad_output("git ls-tree"))?;
        let Some(entry) = find_template(&entries) else { return Ok(None) };
        let mut bytes = Vec::new();
        read_objects(self, std::slice::from_ref(&entry.oid), |object| {
            object.content.take(MAX_TEMPLATE_BYTES).read_to_end(&mut bytes).map(drop)
        })?;
        let text = decode_lossy(&bytes).replace("\r\n", "\n").replace('\0', "");
        // Gitea's templates may start with settings.
        let after_settings = text.strip_prefix("---\n").and_then(|it| it.split_once("\n---\n"));
        let text = after_settings.map_or(&*text, |(_, rest)| rest).trim();
        Ok((!text.is_empty()).then(|| text.to_owned()))
    }

    /// Returns the subjects of the base's latest commits, which show the repository's style.
    pub fn recent_subjects(&self) -> Result<Vec<String>> {
        let Some(base) = &self.source().base_commit else { return Ok(Vec::new()) };
        self.subjects(&["--max-count=10", base.as_str()])
    }

    /// Returns the subjects of the thread's own work that `tip` adds to the base, oldest first.
    /// Other people's commits are left out, as are those behind a commit that takes work back.
    pub fn subjects_up_to(&self, tip: &Oid) -> Result<Vec<String>> {
        let history = self.branch_history();
        let is_theirs = |oid: &Oid| history.seen.contains(oid) && !history.pushed.contains(oid);
        let refs = self.refs()?;
        let base = self.base_tip(&refs);
        let commits = self.commits(tip, base)?;
        // The job may have rebased their commits.
        let found = self.source().continued_from.as_ref().filter(|found| *found != tip);
        let found = found.map(|found| self.commits(found, base)).transpose()?.unwrap_or_default();
        let theirs = commits.iter().chain(&found).filter(|commit| is_theirs(&commit.oid));
        let theirs: HashSet<_> = theirs.map(|commit| &commit.fingerprint).collect();

        let (mut standing, mut subjects) = (BTreeSet::from([tip]), Vec::new());
        for commit in commits.iter().rev() {
            let subject = commit.fingerprint.splitn(3, ' ').nth(2).unwrap_or_default();
            if standing.contains(&commit.oid) && !TAKE_BACK.iter().any(|it| subject.starts_with(it))
            {
                standing.extend(&commit.parents);
                if !commit.is_merge() && !theirs.contains(&commit.fingerprint) {
                    subjects.push(shortened(subject));
                }
            }
        }
        subjects.reverse();
        Ok(subjects)
    }

    /// Returns the commit that the remote's `branch` was last seen at, and that commit's tree.
    pub fn pushed_tip(&self, branch: &BranchName) -> Result<Option<(Oid, Oid)>> {
        let tip = self.refs()?.branch(branch).cloned();
        tip.map(|commit| self.tree_of(&commit).map(|tree| (commit, tree))).transpose()
    }

    pub(crate) fn tree_of(&self, commit: &Oid) -> Result<Oid> {
        self.git(&["rev-parse", &format!("{commit}^{{tree}}")]).oid(io::empty())
    }

    fn subjects(&self, selection: &[&str]) -> Result<Vec<String>> {
        let list = self.git(&["rev-list", "--no-merges", "--no-commit-header", "--format=%s"]);
        let subjects = list.args(selection).arg("--").run()?;
        Ok(String::from_utf8_lossy(&subjects).lines().map(shortened).collect())
    }
}

fn shortened(subject: &str) -> String {
    printable(subject).chars().take(MAX_SUBJECT_CHARS).collect()
}

fn find_template(entries: &Entries) -> Option<&Entry> {
    let files = entries.iter().filter(|(_, entry)| entry.mode.starts_with("100"));
    let named = |wanted: String| {
        files.clone().find(|(path, _)| path.eq_ignore_ascii_case(wanted.as_bytes()))
    };
    let single = FOLDERS.iter().find_map(|folder| {
        let with = |extension| named(format!("{folder}pull_request_template{extension}"));
        [".md", ".txt", ""].into_iter().find_map(with)
    });
    let of_collection = |folder: &&str| {
        let mut all = files.clone().filter(|(path, _)| path.starts_with(folder.as_bytes()));
        named(format!("{folder}default.md")).or(all.next().filter(|_| all.next().is_none()))
    };
    single.or_else(|| COLLECTIONS.iter().find_map(of_collection)).map(|(_, entry)| entry)
}
