//! Transfers LFS content to and from the remote: with the host's git-lfs if the user chose the
//! server, and otherwise with a [client](super::client) that obeys the access policy.
//!
//! Git-lfs runs in a repository of its own, whose one commit holds the pointers to transfer. So it
//! sends nothing else, and never sees an `.lfsconfig` that the agent wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::Path;

use url::Url;

use super::client::{LfsClient, Operation};
use super::pointer::{MAX_POINTER, Pointer};
use super::store::Store;
use crate::error::At;
use crate::git_sandbox::LFS_FILTER;
use crate::gitdir::{self, quoted};
use crate::names::Format;
use crate::objects::read_objects;
use crate::process::Runnable;
use crate::refs::Refs;
use crate::state_file::Alternate;
use crate::text::revisions;
use crate::trust::explain_anonymous;
use crate::{Error, Oid, Remote, Result, RunRepo};

/// The messages of git-lfs for temporary failures. A 5xx response with a message is a "fatal
/// error".
const TEMPORARY: [&str; 6] =
    ["server error", "fatal error", "rate limit", "timeout", "connection reset", "eof"];
/// The messages of git-lfs for a refused login, which does not show whether the server accepts LFS
/// content.
const DENIED: [&str; 4] =
    ["authentication required", "authorization error", "bad credentials", "git credentials for"];
/// The message of git-lfs for a server without LFS, whose response may be anything.
const NOT_LFS: &str = "Unable to parse HTTP response";

impl RunRepo {
    /// Fetches the content that the host lacks. After an error, some of it may have arrived.
    pub(crate) fn download<'a>(&self, wanted: impl IntoIterator<Item = &'a Pointer>) -> Result<()> {
        let (published, new) = (self.published_content(), self.new_content());
        let missing: BTreeSet<_> =
            wanted.into_iter().filter(|p| !published.has(p) && !new.has(p)).collect();
        if missing.is_empty() || matches!(self.spec.alternate, Alternate::Folder(_)) {
            return Ok(());
        }
        let fetched =
            self.transfer(&self.source().remote, Operation::Download, &missing, &published);
        match &self.spec.fork {
            // What an earlier run added to the branch is only there.
            Some(fork) if fetched.is_err() => {
                let rest = missing.into_iter().filter(|pointer| !published.has(pointer)).collect();
                self.transfer(fork, Operation::Download, &rest, &published)
            }
            _ => fetched,
        }
    }

    /// Sends the agent's content for what `tips` reach and the remote, with `refs`, does not.
    pub(crate) fn upload(&self, tips: &[&Oid], refs: &Refs) -> Result<()> {
        let store = self.new_content();
        if !store.exists() {
            return Ok(());
        }
        let small_files = self
            .git(&["rev-list", "--objects", "--no-object-names", "--stdin"])
            .args(["--filter-provided-objects", "--filter=object:type=blob"])
            .arg(format!("--filter=blob:limit={MAX_POINTER}"))
            .run_with(revisions(tips.iter().copied(), &self.published(refs)))?;
        let blobs = small_files.split(|byte| *byte == b'\n').filter_map(Oid::parse);
        let pointers = self.pointers_among(&Vec::from_iter(blobs))?;
        let ours: BTreeSet<_> = pointers.values().filter(|pointer| store.has(pointer)).collect();
        match &self.spec.alternate {
            _ if ours.is_empty() => Ok(()),
            Alternate::Mirror(_) => {
                self.transfer(self.push_remote(), Operation::Upload, &ours, &store)
            }
            Alternate::Folder(git_dir) => {
                ours.into_iter().filter_map(|pointer| store.open(pointer)).try_for_each(|content| {
                    let keep = self.remote_git().local(git_dir).env("FILTER", LFS_FILTER);
                    let keep = keep.config("alias.keep", r#"!sh -c "$FILTER" sh clean"#);
                    keep.arg("keep").run_with(content).map(drop)
                })
            }
        }
    }

    pub(super) fn pointers_among(&self, blobs: &[Oid]) -> Result<BTreeMap<Oid, Pointer>> {
        let mut pointers = BTreeMap::new();
        read_objects(self, blobs, |blob| {
            let mut text = Vec::new();
            blob.content.take(MAX_POINTER).read_to_end(&mut text)?;
            pointers.extend(Pointer::parse(&text).map(|pointer| (blob.oid.clone(), pointer)));
            Ok(())
        })?;
        Ok(pointers)
    }

    /// Transfers content. It follows the base's `.lfsconfig` to another server, but not to a folder
    /// on the host.
    fn transfer(
        &self,
        remote: &Remote,
        operation: Operation,
        pointers: &BTreeSet<&Pointer>,
        store: &Store,
    ) -> Result<()> {
        let failed = |detail: String| Error::Lfs { remote: remote.to_string(), detail };
        let url = self.source().base_commit.as_ref().map(|base| self.server_in(base));
        let url = url.transpose()?.flatten();
        let parse = |url: &String| {
            let parsed = Remote::parse(url, Path::new("/dev/null")).ok();
            (parsed.filter(|(server, _)| server.http_origin().is_some()))
                .ok_or_else(|| failed("the lfs.url in .lfsconfig is not an HTTP address".into()))
        };
        let configured = url.as_ref().map(parse).transpose()?;
        let (git, server) = match &configured {
            Some((server, _)) => {
                let is_untrusted =
                    self.is_untrusted(server, |tip| Ok(self.server_in(tip)? == url))?;
                (self.git_for(server, is_untrusted), server.clone())
            }
            None => (self.host.clone(), remote.clone()),
        };
        // An anonymously fetched repository may name a trusted server, but git-lfs would contact
        // both.
        let is_restricted =
            git.is_anonymous() || self.host.is_anonymous() || git.acts_for_api_caller();
        let Some(access) = git.access().filter(|_| is_restricted && !server.is_local()) else {
            // Git-lfs gets the URL as it was checked, since it might parse another host out of the
            // raw text.
            let url = url.and_then(|url| Url::parse(&url).ok());
            return self.run_git_lfs(remote, operation, url, pointers, store);
        };
        let moved = LfsClient::find(&git, access, remote, configured, operation)
            .and_then(|mut found| found.transfer(pointers, store));
        match moved {
            // A failure at an untrusted server is permanent, so that the rest of the work is still
            // pushed.
            Err(
                Error::Denied { detail, .. }
                | Error::Unreachable { detail, .. }
                | Error::Lfs { detail, .. },
            ) if git.is_anonymous() => Err(failed(explain_anonymous(&detail, &server))),
            moved => moved,
        }
    }

    fn run_git_lfs(
        &self,
        remote: &Remote,
        operation: Operation,
        server: Option<Url>,
        pointers: &BTreeSet<&Pointer>,
        store: &Store,
    ) -> Result<()> {
        let branch = &self.source().branch;
        let lock = File::create(self.dir.join("transfer-turn")).at(&self.dir)?;
        lock.lock().at(&self.dir)?;
        let dir = self.dir.join("transfer");
        gitdir::remove_tree(&dir)?;
        let url = Url::from_file_path(remote.as_str()).map_or(remote.to_string(), String::from);
        let config = format!("\tbare = true\n[remote \"origin\"]\n\turl = {}\n", quoted(&url));
        gitdir::create(&dir, Format::Sha1, branch.as_str(), &config)?;
        // Use a symlink: git-lfs would apply `lfs.storage` to a local remote too.
        fs::create_dir_all(&store.dir)
            .and_then(|()| symlink(&store.dir, dir.join("lfs")))
            .at(&dir)?;

        let mut commit = format!("commit {}\ncommitter <> 0 +0000\ndata 0\n", branch.to_ref());
        for (name, text) in pointers.iter().map(ToString::to_string).enumerate() {
            commit += &format!("M 100644 inline {name}\ndata {}\n{text}", text.len());
        }
        self.host.local(&dir).args(["fast-import", "--quiet"]).run_with(commit.as_bytes())?;

        let verb: &[&str] = match operation {
            Operation::Download => &["fetch", "--include=", "--exclude="],
            Operation::Upload => &["push", "--all"],
        };
        let call = self.host.transport(&dir, remote)?;
        let output = (server.iter().fold(call, |call, url| call.config("lfs.url", url.as_str())))
            .config("lfs.storage", "lfs")
            .config("lfs.allowIncompletePush", "false")
            .config("lfs.fetchRecentAlways", "false")
            .config("lfs.locksVerify", "false")
            // Progress output keeps the idle timeout from firing.
            .env("GIT_LFS_FORCE_PROGRESS", "1")
            .arg("lfs")
            .args(verb)
            .args(["origin", &branch.to_ref()])
            .run_remote(remote)?;
        let (remote, detail) = (remote.to_string(), output.detail());
        let says = |any: &[&str]| any.iter().any(|words| detail.to_lowercase().contains(words));
        match output.code {
            0 => Ok(()),
            _ if detail.contains("'lfs' is not a git command") => Err(Error::NoGitLfs),
            _ if says(&DENIED) => Err(Error::Denied { remote, detail }),
            _ if !detail.contains(NOT_LFS) && says(&TEMPORARY) => {
                Err(Error::Unreachable { remote, detail })
            }
            _ => Err(Error::Lfs { remote, detail }),
        }
    }

    /// Returns the `lfs.url` in the `.lfsconfig` of `commit`.
    fn server_in(&self, commit: &Oid) -> Result<Option<String>> {
        let ask = self.git(&[
            "config",
            "--no-includes",
            "--blob",
            &format!("{commit}:.lfsconfig"),
            "lfs.url",
        ]);
        let url = String::from_utf8_lossy(&ask.output(io::empty())?.stdout).trim().to_owned();
        Ok(Some(url).filter(|url| !url.is_empty()))
    }
}
