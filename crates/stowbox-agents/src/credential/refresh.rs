//! Renews a host login without logging the host out.
//!
//! A refresh token works once. So it is spent only under a lock that all stowbox processes share
//! (and the agent's own, where it has one), only after reading the file again, and only when the
//! new tokens have somewhere to go. They replace the old in one rename.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use reqwest::blocking::Client;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::login::{Issuer, Login, Place, Token};
use crate::beneath::draft_of;
use crate::error::IoContext;
use crate::{Cause, Error, Result, lock};

/// Shorter than the agents' own margins, so that an agent running on the host renews first.
const MARGIN: SignedDuration = SignedDuration::from_secs(60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// An agent touches its lock every few seconds, so an older one was left by a dead process.
const STALE_LOCK: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    refresh_token: Option<String>,
    id_token: Option<String>,
    expires_in: Option<u32>,
}

pub(super) fn current(
    login: &Login,
    client: impl FnOnce() -> Result<Client, Cause>,
) -> Result<SecretString> {
    let token = read(login)?;
    login.check_usable(&token)?;
    let (Place::File(path), Some(issuer)) = (&login.place, &login.issuer) else {
        return Ok(token.value);
    };
    if !token.expires_within(MARGIN) {
        return Ok(token.value);
    }
    let renewed = match renew(login, path, issuer, client) {
        Err(error @ Error::LoginNotSaved { .. }) => return Err(error),
        other => other,
    };
    // After a failure, the old token may have a little longer, or the host's agent may have won.
    let token = read(login)?;
    match renewed {
        Err(error) if token.expires_within(SignedDuration::ZERO) => Err(error),
        _ => Ok(token.value),
    }
}

fn read(login: &Login) -> Result<Token> {
    login.read()?.ok_or_else(|| Error::CredentialGone { description: login.description() })
}

fn renew(
    login: &Login,
    path: &Path,
    issuer: &Issuer,
    client: impl FnOnce() -> Result<Client, Cause>,
) -> Result<()> {
    let path = &path.canonicalize().cannot("find", path)?;
    let folder = path.parent().unwrap_or(path);
    let ours = lock::exclusive(folder, PATIENCE)?;
    let _agents = login.format.lock.map(|name| AgentLock::take(folder.join(name))).transpose()?;

    let token = read(login)?;
    let Some(refresh) = token.refresh.as_ref().filter(|_| token.expires_within(MARGIN)) else {
        return Ok(());
    };
    let before = login.document()?.unwrap_or_default();
    let draft = Draft::reserve(path).cannot("write beside", path)?;
    let grant = request(login, issuer, refresh, client)?;

    // The host's agent may have changed other entries meanwhile.
    let now = login.document().ok().flatten().filter(|now| now[login.format.entry].is_object());
    let document = with_grant(now.unwrap_or(before), login, grant);
    draft.commit(path, format!("{document:#}\n").as_bytes())?;
    ours.sync_all().cannot("sync", folder)
}

fn request(
    login: &Login,
    issuer: &Issuer,
    refresh: &SecretString,
    client: impl FnOnce() -> Result<Client, Cause>,
) -> Result<Grant> {
    let failed = |source: Cause| Error::Refresh { description: login.description(), source };
    let body = json!({
        "grant_type": "refresh_token",
        "client_id": issuer.client_id,
        "refresh_token": refresh.expose_secret(),
    });
    let request = client().map_err(failed)?.post(&issuer.url).json(&body).timeout(REQUEST_TIMEOUT);
    let response = request.send().map_err(|error| failed(error.into()))?;
    let answered = format!("the provider answered {}", response.status());
    match response.status().as_u16() {
        // The parser's own error could quote a token.
        200 => serde_json::from_reader(io::BufReader::new(response.take(1 << 20)))
            .map_err(|_| failed("the provider's answer holds no token".into())),
        400 | 401 => {
            Err(Error::LoginExpired { description: login.description(), reason: answered })
        }
        _ => Err(failed(answered.into())),
    }
}

fn with_grant(mut document: Value, login: &Login, grant: Grant) -> Value {
    let (format, now) = (&login.format, Timestamp::now());
    let entry = &mut document[format.entry];
    entry[format.access] = grant.access_token.into();
    if let Some(token) = grant.refresh_token {
        entry[format.refresh] = token.into();
    }
    if let (Some(token), Some(field)) = (grant.id_token, entry.get_mut("id_token")) {
        *field = token.into();
    }
    if let Some(field) = format.expires {
        let lifetime = i64::from(grant.expires_in.unwrap_or(3600));
        entry[field] = (now.as_millisecond() + lifetime * 1000).into();
    }
    if let Some(field) = format.renewed {
        document[field] = now.to_string().into();
    }
    document
}

/// The next version of a login file, with its disk space already taken.
struct Draft {
    file: fs::File,
    path: PathBuf,
    /// It has the only copy of the new tokens.
    is_kept: bool,
}

impl Draft {
    fn reserve(original: &Path) -> io::Result<Self> {
        let (old, path) = (original.metadata()?, draft_of(original));
        let file =
            fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        let mut draft = Self { file, path, is_kept: false };
        if rustix::process::geteuid().is_root() {
            fchown(&draft.file, Some(old.uid()), Some(old.gid()))?;
        }
        io::copy(&mut io::repeat(b' ').take(old.len() + 16384), &mut draft.file)?;
        io::Seek::rewind(&mut draft.file)?;
        Ok(draft)
    }

    fn commit(mut self, original: &Path, content: &[u8]) -> Result<()> {
        let overwrite = |mut file: &fs::File| {
            file.write_all(content)?;
            file.set_len(content.len() as u64)?;
            file.sync_all()
        };
        let in_place = |_| overwrite(&fs::File::options().write(true).open(original)?);
        if let Err(error) = overwrite(&self.file) {
            return in_place(error).cannot("write", original);
        }
        // A file that is mounted by itself, as in a container, cannot be renamed over.
        fs::rename(&self.path, original).or_else(in_place).map_err(|source| {
            self.is_kept = true;
            // The next renewal empties the draft.
            let aside = original.with_added_extension("renewed");
            let kept = fs::rename(&self.path, &aside).map_or(self.path.clone(), |()| aside);
            Error::LoginNotSaved { path: original.into(), kept, source }
        })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The lock of the agent on the host: a folder that exists while it is held.
struct AgentLock(PathBuf);

impl AgentLock {
    fn take(path: PathBuf) -> Result<Self> {
        let attempt = || match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let touched = path.metadata().and_then(|lock| lock.modified());
                if touched.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE_LOCK)) {
                    let _ = fs::remove_dir(&path);
                }
                Ok(None)
            }
            made => made.map(Some),
        };
        match lock::poll(PATIENCE, attempt).cannot("lock", &path)? {
            Some(()) => Ok(Self(path)),
            None => Err(Error::Busy { path }),
        }
    }
}

impl Drop for AgentLock {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[cfg(test)]
mod tests;
