//! Reads and writes commit objects. Names and messages stay bytes, since git does not check their encoding.

use std::io::Read;

use encoding_rs::Encoding;

use crate::objects::{commit_headers, commit_message, read_objects};
use crate::process::Runnable;
use crate::{Error, Identity, Oid, Result, RunRepo};

#[derive(Clone, PartialEq)]
pub(super) struct Commit {
    pub(super) oid: Oid,
    pub(super) tree: Oid,
    pub(super) parents: Vec<Oid>,
    pub(super) author: Person,
    pub(super) committer: Person,
    pub(super) message: Vec<u8>,
    pub(super) is_signed: bool,
}

/// An `author` or `committer` line.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Person {
    pub(super) name: Vec<u8>,
    pub(super) email: Vec<u8>,
    /// `SECONDS ZONE`.
    pub(super) date: String,
}

impl Commit {
    /// Returns the commits that `revisions` select, parents first. A missing revision is skipped.
    pub(super) fn list(repo: &RunRepo, revisions: impl Read) -> Result<Vec<Self>> {
        let list = ["rev-list", "--reverse", "--topo-order", "--ignore-missing", "--stdin"];
        let listing = repo.git(&list).run_with(revisions)?;
        let oids: Vec<_> = listing.split(|byte| *byte == b'\n').filter_map(Oid::parse).collect();
        let mut commits = Vec::new();
        read_objects(repo, &oids, |object| {
            let mut raw = Vec::new();
            object.content.read_to_end(&mut raw)?;
            commits.push(Self::parse(object.oid, &raw));
            Ok(())
        })?;
        commits.into_iter().collect::<Option<_>>().ok_or_else(|| Error::bad_output("git cat-file"))
    }

    fn parse(oid: &Oid, raw: &[u8]) -> Option<Self> {
        let first = |name| commit_headers(raw, name).next();
        // Trailers are in UTF-8, so a commit that is rewritten must be too.
        let encoding = first("encoding ").and_then(Encoding::for_label);
        let in_utf8 = |text: &[u8]| match encoding {
            Some(encoding) => encoding.decode_without_bom_handling(text).0.as_bytes().to_vec(),
            None => text.to_vec(),
        };
        Some(Self {
            oid: oid.clone(),
            tree: Oid::parse(first("tree ")?)?,
            parents: commit_headers(raw, "parent ").filter_map(Oid::parse).collect(),
            author: Person::parse(&in_utf8(first("author ")?)),
            committer: Person::parse(&in_utf8(first("committer ")?)),
            message: in_utf8(commit_message(raw)),
            is_signed: first("gpgsig").is_some(),
        })
    }

    /// Writes it with no signature, and returns its new id.
    pub(super) fn write(&self, repo: &RunRepo) -> Result<Oid> {
        let mut raw = format!("tree {}\n", self.tree).into_bytes();
        raw.extend(
            self.parents.iter().flat_map(|parent| format!("parent {parent}\n").into_bytes()),
        );
        for (role, person) in [("author ", &self.author), ("committer ", &self.committer)] {
            raw.extend([role.as_bytes(), &person.address(), b" "].concat());
            raw.extend(format!("{}\n", person.date).bytes());
        }
        raw.push(b'\n');
        raw.extend(&self.message);
        repo.git(&["hash-object", "-t", "commit", "-w", "--stdin"]).oid(&raw[..])
    }
}

impl Person {
    /// Accepts any line, since old commits on the remote may be malformed.
    fn parse(line: &[u8]) -> Self {
        let mut parts = line.splitn(3, |byte| b"<>".contains(byte)).map(<[u8]>::trim_ascii);
        let mut next = || parts.next().unwrap_or_default();
        let (name, email) = (next().to_vec(), next().to_vec());
        Self { name, email, date: String::from_utf8_lossy(next()).into_owned() }
    }

    pub(super) fn is(&self, identity: &Identity) -> bool {
        self.email.eq_ignore_ascii_case(identity.email.as_bytes())
    }

    /// Returns `NAME <EMAIL>`.
    pub(super) fn address(&self) -> Vec<u8> {
        [&self.name[..], b" <", &self.email, b">"].concat()
    }

    pub(super) fn time(&self) -> i64 {
        self.date.split(' ').next().and_then(|seconds| seconds.parse().ok()).unwrap_or(0)
    }
}
