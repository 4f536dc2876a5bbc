//! Reads how a repository describes changes, and what the run's branch says of its own.

use std::io::{self, Read};

use stowbox_util::text::decode_lossy;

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

    /// Returns the subjects of the commits that `tip` adds to the base, oldest first.
    pub fn subjects_up_to(&self, tip: &Oid) -> Result<Vec<String>> {
        let refs = self.refs()?;
        let range = self.base_tip(&refs).map_or(tip.to_string(), |base| format!("{base}..{tip}"));
        self.subjects(&["--reverse", &range])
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
        let shorten = |line| printable(line).chars().take(MAX_SUBJECT_CHARS).collect();
        Ok(String::from_utf8_lossy(&subjects).lines().map(shorten).collect())
    }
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
