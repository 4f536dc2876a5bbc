//! Records the secrets in new files, and allows those that the remote already has.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use crate::error::At;
use crate::lfs::Pointer;
use crate::objects::read_objects;
use crate::secrets::{EnvFile, Finding, Kind, Values, is_key_store};
use crate::validate::history;
use crate::{Oid, Policy, Reason, Result, RunRepo, Withheld};

/// Memory limits. A secret beyond them is withheld without checking whether the base has it.
const MAX_PIECE_BYTES: usize = 2 << 20;
const MAX_HITS: usize = 200_000;
/// More than the size of any LFS pointer.
const POINTER_BYTES: u64 = 2 << 10;

/// A secret in a file.
struct SecretHit {
    kind: Kind,
    line: u64,
    /// The value counts as a secret in any copy of its file, whatever the copy's name.
    is_secret_anywhere: bool,
    /// Indexes into [`SecretHits::published`], or `None` beyond the memory limits.
    pieces: Option<Vec<usize>>,
}

#[derive(Default)]
pub(super) struct SecretHits {
    by_blob: BTreeMap<Oid, Vec<SecretHit>>,
    count: usize,
    pieces: BTreeMap<Vec<u8>, usize>,
    piece_bytes: usize,
    /// For each piece, whether the remote is known to have it.
    published: Vec<bool>,
    base_blobs: BTreeSet<Oid>,
}

impl SecretHits {
    /// Looks for secrets in `content`, which is that of `blob` or of the LFS file that it points
    /// to.
    pub(super) fn scan(
        &mut self,
        blob: &Oid,
        content: &mut dyn Read,
        env_file: Option<EnvFile>,
        policy: &Policy,
    ) -> io::Result<()> {
        let mut seen = BTreeSet::new();
        policy.secrets.scan(content, env_file, |finding| {
            let pieces = self.remember(&finding);
            if seen.insert((
                finding.kind == Kind::Stored,
                finding.is_secret_anywhere(),
                pieces.clone(),
            )) {
                let (is_secret_anywhere, Finding { kind, line, .. }) =
                    (finding.is_secret_anywhere(), finding);
                let hit = SecretHit { kind, line, is_secret_anywhere, pieces };
                self.by_blob.entry(blob.clone()).or_default().push(hit);
                self.count += 1;
            }
        })
    }

    fn remember(&mut self, finding: &Finding) -> Option<Vec<usize>> {
        let position = |piece: Vec<u8>| {
            if !self.pieces.contains_key(&piece) && self.piece_bytes < MAX_PIECE_BYTES {
                self.piece_bytes += piece.len();
                self.pieces.insert(piece.clone(), self.published.len());
                self.published.push(false);
            }
            self.pieces.get(&piece).copied().filter(|_| self.count < MAX_HITS)
        };
        finding.pieces().into_iter().map(position).collect()
    }

    /// Finds which secrets of the `added` files the remote already has. It searches the versions
    /// that they replace and then, if any secret remains, every file of the commits `bases`.
    pub(super) fn compare(
        &mut self,
        repo: &RunRepo,
        added: &[(&[u8], &Oid, Option<&Oid>)],
        bases: &BTreeSet<&Oid>,
        policy: &Policy,
    ) -> Result<()> {
        let mut held: Vec<_> = added
            .iter()
            .filter(|(path, new, _)| self.violation(path, new, policy).is_some())
            .collect();
        if held.is_empty() {
            return Ok(());
        }
        let values = Values::new(self.pieces.keys());
        let originals: BTreeSet<_> = held.iter().filter_map(|(.., old)| old.cloned()).collect();
        let pointers = self.search(repo, &values, originals)?;
        // If the download fails, the secrets stay withheld.
        let _ = repo.download(&pointers);
        for mut content in pointers.iter().filter_map(|pointer| repo.content(pointer)) {
            self.search_in(&values, &mut content).at(&repo.dir)?;
        }

        held.retain(|(path, new, _)| self.violation(path, new, policy).is_some());
        if !held.is_empty() {
            for base in bases {
                let files = history::diff(repo, &repo.spec.format.empty_tree(), base)?;
                let files = files.into_iter().filter_map(|change| change.new);
                self.base_blobs.extend(files.filter(|it| !it.is_submodule()).map(|it| it.oid));
            }
            self.search(repo, &values, self.base_blobs.clone())?;
        }
        Ok(())
    }

    /// Marks the pieces that `blobs` hold as published, and returns the LFS pointers among them.
    fn search(
        &mut self,
        repo: &RunRepo,
        values: &Values,
        blobs: BTreeSet<Oid>,
    ) -> Result<Vec<Pointer>> {
        let mut pointers = Vec::new();
        read_objects(repo, &Vec::from_iter(blobs), |blob| {
            let mut start = Vec::new();
            blob.content.take(POINTER_BYTES).read_to_end(&mut start)?;
            pointers.extend(Pointer::parse(&start));
            self.search_in(values, &mut start.chain(blob.content))
        })?;
        Ok(pointers)
    }

    fn search_in(&mut self, values: &Values, content: &mut dyn Read) -> io::Result<()> {
        values.scan(content, |piece| self.published[self.pieces[piece]] = true)
    }

    /// Reports the most certain secret that `blob` would publish at `path`.
    pub(super) fn violation(&self, path: &[u8], blob: &Oid, policy: &Policy) -> Option<Withheld> {
        if self.base_blobs.contains(blob) {
            return None;
        }
        let is_env_file = EnvFile::at(path).is_some();
        let is_published = |pieces: &Vec<usize>| pieces.iter().all(|piece| self.published[*piece]);
        let worst = (self.by_blob.get(blob).into_iter().flatten())
            .filter(|it| {
                (it.is_secret_anywhere || is_env_file)
                    && !it.pieces.as_ref().is_some_and(is_published)
            })
            .min_by_key(|it| (it.kind.rank(), it.line));
        match worst {
            Some(it) => withheld(path, &it.kind, &format!("line {}", it.line), policy),
            None if is_key_store(path) => {
                withheld(path, &Kind::Key("key-store"), "its type", policy)
            }
            None => None,
        }
    }
}

/// Reports a secret at `place` in the file `path`, unless the user allows secrets there.
pub(in crate::validate) fn withheld(
    path: &[u8],
    kind: &Kind,
    place: &str,
    policy: &Policy,
) -> Option<Withheld> {
    let (reason, detail) = match kind {
        Kind::Stored => (Reason::Secret, place.to_owned()),
        _ if policy.allows_secrets_in(path) => return None,
        _ => (Reason::SuspectedSecret, format!("{place}: {kind}")),
    };
    let detail = Some(policy.show(detail.as_bytes()));
    Some(Withheld { detail, ..Withheld::new(policy.show(path), reason) })
}
