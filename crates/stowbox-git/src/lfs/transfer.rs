//! Moves LFS content to and from the remote, with the host's git-lfs.
//!
//! That runs in a repository of its own, whose one commit holds the pointers to transfer. So it
//! sends nothing else, and never sees an `.lfsconfig` that the agent wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::Path;

use url::Url;

use super::{FILTER, MAX_POINTER, Pointer, Store};
use crate::error::At;
use crate::gitdir::{self, quoted};
use crate::host::Call;
use crate::ledger::Lender;
use crate::names::Format;
use crate::process::Job;
use crate::refs::Refs;
use crate::text::revisions;
use crate::vet::read_objects;
use crate::{Error, Oid, Remote, Result, RunRepo};

/// How git-lfs words the failures that may pass.
const PASSING: [&str; 5] = ["server error", "rate limit", "timeout", "connection reset", "eof"];
/// How it words a refused login, which says nothing of whether the server takes LFS content.
const DENIED: [&str; 4] =
    ["authentication required", "authorization error", "bad credentials", "git credentials for"];
/// A server that knows nothing of LFS may answer with anything, or with nothing.
const NOT_LFS: &str = "Unable to parse HTTP response";

impl RunRepo {
    /// Fetches the content that the host lacks. After an error, some of it may have arrived.
    pub(crate) fn download<'a>(&self, wanted: impl IntoIterator<Item = &'a Pointer>) -> Result<()> {
        let (published, new) = (self.published_content(), self.new_content());
        let missing: BTreeSet<_> =
            wanted.into_iter().filter(|p| !published.has(p) && !new.has(p)).collect();
        if missing.is_empty() || matches!(self.setup.lender, Lender::Folder(_)) {
            return Ok(());
        }
        self.transfer(&["fetch", "--include=", "--exclude="], missing, &published)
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
            .feed(revisions(tips.iter().copied(), &self.published(refs)))?;
        let blobs = small_files.split(|byte| *byte == b'\n').filter_map(Oid::parse);
        let pointers = self.pointers_among(&Vec::from_iter(blobs))?;
        let ours: BTreeSet<_> = pointers.values().filter(|pointer| store.has(pointer)).collect();
        match &self.setup.lender {
            _ if ours.is_empty() => Ok(()),
            Lender::Mirror(_) => self.transfer(&["push", "--all"], ours, &store),
            Lender::Folder(git_dir) => {
                ours.into_iter().filter_map(|pointer| store.open(pointer)).try_for_each(|content| {
                    let keep = self.remote_git().local(git_dir).env("FILTER", FILTER);
                    let keep = keep.config("alias.keep", r#"!sh -c "$FILTER" sh clean"#);
                    keep.arg("keep").feed(content).map(drop)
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

    fn transfer(&self, verb: &[&str], pointers: BTreeSet<&Pointer>, store: &Store) -> Result<()> {
        let (remote, branch) = (&self.source().remote, &self.source().branch);
        let turn = File::create(self.dir.join("transfer-turn")).at(&self.dir)?;
        turn.lock().at(&self.dir)?;
        let dir = self.dir.join("transfer");
        gitdir::remove_tree(&dir)?;
        let url = Url::from_file_path(remote.as_str()).map_or(remote.to_string(), String::from);
        let config = format!("\tbare = true\n[remote \"origin\"]\n\turl = {}\n", quoted(&url));
        gitdir::create(&dir, Format::Sha1, branch.as_str(), &config)?;
        // As a setting, the store would also be taken for a local remote's own.
        fs::create_dir_all(&store.dir)
            .and_then(|()| symlink(&store.dir, dir.join("lfs")))
            .at(&dir)?;

        let mut commit = format!("commit {}\ncommitter <> 0 +0000\ndata 0\n", branch.to_ref());
        for (name, text) in pointers.iter().map(ToString::to_string).enumerate() {
            commit += &format!("M 100644 inline {name}\ndata {}\n{text}", text.len());
        }
        self.host.local(&dir).args(["fast-import", "--quiet"]).feed(commit.as_bytes())?;

        let output = self
            .with_server(self.host.transport(&dir, remote)?)?
            .config("lfs.storage", "lfs")
            .config("lfs.allowIncompletePush", "false")
            .config("lfs.fetchRecentAlways", "false")
            .config("lfs.locksVerify", "false")
            // The meter is the sign of life.
            .env("GIT_LFS_FORCE_PROGRESS", "1")
            .arg("lfs")
            .args(verb)
            .args(["origin", &branch.to_ref()])
            .exchange(remote)?;
        let (remote, detail) = (remote.to_string(), output.detail());
        let says = |any: &[&str]| any.iter().any(|words| detail.to_lowercase().contains(words));
        match output.code {
            0 => Ok(()),
            _ if detail.contains("'lfs' is not a git command") => Err(Error::NoGitLfs),
            _ if says(&DENIED) => Err(Error::Denied { remote, detail }),
            _ if !detail.contains(NOT_LFS) && says(&PASSING) => {
                Err(Error::Unreachable { remote, detail })
            }
            _ => Err(Error::Lfs { remote, detail }),
        }
    }

    /// Follows the base's `.lfsconfig` to another server, but not to a folder of the host's, and
    /// refuses a server that is out of bounds.
    fn with_server(&self, call: Call) -> Result<Call> {
        let remote = &self.source().remote;
        let refuse =
            |detail: &str| Error::Lfs { remote: remote.to_string(), detail: detail.into() };
        let admit = |server: &Remote| match self.host.may_use_lfs(server) {
            true => Ok(()),
            false => Err(refuse("callers may use LFS only on public forges and `server.forges`")),
        };
        let Some(url) = self.configured_server()? else { return admit(remote).map(|()| call) };
        let not_http = || refuse("the lfs.url in .lfsconfig is not an HTTP address");
        if !url.starts_with("https://") && !url.starts_with("http://") {
            return Err(not_http());
        }
        if !self.host.is_confined() {
            return Ok(call.config("lfs.url", &url));
        }
        // Git-lfs gets the form that was judged, since it might find another host in the text.
        let (server, _) = Remote::parse(&url, Path::new("/")).map_err(|_| not_http())?;
        admit(&server).map(|()| call.config("lfs.url", server.as_str()))
    }

    fn configured_server(&self) -> Result<Option<String>> {
        let Some(base) = &self.source().base_commit else { return Ok(None) };
        let ask = self.git(&["config", "--blob", &format!("{base}:.lfsconfig"), "lfs.url"]);
        let url = String::from_utf8_lossy(&ask.attempt(io::empty())?.stdout).trim().to_owned();
        Ok(Some(url).filter(|url| !url.is_empty()))
    }
}
