//! Lists of refs, as git prints them and keeps them in `packed-refs`.

use std::collections::BTreeMap;

use crate::{BranchName, Oid};

/// Full ref names and their objects.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Refs(pub(crate) BTreeMap<String, Oid>);

impl Refs {
    /// The `for-each-ref` argument whose output [`Self::parse`] reads.
    pub(crate) const FORMAT: &str = "--format=%(objectname) %(refname)";

    /// Reads `OID NAME` lines, as in `packed-refs` and from `ls-remote`, and skips all others.
    pub(crate) fn parse(text: &[u8]) -> Self {
        let entry = |line| {
            let (oid, name) = str::from_utf8(line).ok()?.split_once([' ', '\t'])?;
            BranchName::new(name.strip_prefix("refs/").map(|_| name)?).ok()?;
            Some((name.to_owned(), Oid::parse(oid)?))
        };
        Self(text.split(|byte| *byte == b'\n').filter_map(entry).collect())
    }

    pub(crate) fn branch(&self, branch: &BranchName) -> Option<&Oid> {
        self.0.get(&branch.to_ref())
    }

    /// The refs whose names start with `prefix`, without it.
    pub(crate) fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Oid)> {
        self.0.iter().filter_map(move |(name, oid)| Some((name.strip_prefix(prefix)?, oid)))
    }

    /// A remote's refs under the names that they have in a clone.
    pub(crate) fn as_cloned(&self) -> Self {
        let heads = self.under("refs/heads/").filter(|(name, _)| *name != "HEAD");
        let heads = heads.map(|(name, oid)| (format!("refs/remotes/origin/{name}"), oid.clone()));
        let tags = self.under("refs/tags/").map(|(n, oid)| (format!("refs/tags/{n}"), oid.clone()));
        Self(heads.chain(tags).collect())
    }

    /// The input that makes `git update-ref --stdin` set these refs.
    pub(crate) fn to_updates(&self) -> String {
        self.0.iter().map(|(name, oid)| format!("update {name} {oid}\n")).collect()
    }

    pub(crate) fn to_text(&self) -> String {
        self.0.iter().map(|(name, oid)| format!("{oid} {name}\n")).collect()
    }
}
