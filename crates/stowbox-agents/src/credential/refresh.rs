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

use super::login::{AgentLogin, Issuer, LoginLocation, LoginToken};
use crate::beneath::temp_path_for;
use crate::error::IoContext;
use crate::{Cause, Error, Result, lock};

/// How long before its expiry a token is renewed. It is shorter than the agents' own margins, so
/// that an agent on the host renews first.
const MARGIN: SignedDuration = SignedDuration::from_secs(60);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// An agent touches its lock every few seconds, so an older one was left by a dead process.
const STALE_LOCK: Duration = Duration::from_secs(60);
const LOCK_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Deserialize)]
struct TokenResponse {
    access_token: String,
    refresh_token: Option<String>,
    id_token: Option<String>,
    expires_in: Option<u32>,
}

pub(super) fn current(
    login: &AgentLogin,
    client: impl FnOnce() -> Result<Client, Cause>,
) -> Result<SecretString> {
    let token = read(login)?;
    login.check_usable(&token)?;
    let (LoginLocation::File(path), Some(issuer)) = (&login.location, &login.issuer) else {
        return Ok(token.value);
    };
    if !token.expires_within(MARGIN) {
        return Ok(token.value);
    }
    let renewed = match renew(login, path, issuer, client) {
        Err(error @ Error::LoginNotSaved { .. }) => return Err(error),
        other => other,
    };
    // After a failure, the old token may still be valid, or the host's agent may have renewed it.
    let token = read(login)?;
    match renewed {
        Err(error) if token.expires_within(SignedDuration::ZERO) => Err(error),
        _ => Ok(token.value),
    }
}

fn read(login: &AgentLogin) -> Result<LoginToken> {
    login.read()?.ok_or_else(|| Error::CredentialGone { description: login.description() })
}

fn renew(
    login: &AgentLogin,
    path: &Path,
    issuer: &Issuer,
    client: impl FnOnce() -> Result<Client, Cause>,
) -> Result<()> {
    let path = &path.canonicalize().cannot("find", path)?;
    let folder = path.parent().unwrap_or(path);
    let ours = lock::exclusive(folder, LOCK_TIMEOUT)?;
    let _agents = login.format.lock.map(|name| AgentLock::take(folder.join(name))).transpose()?;

    let token = read(login)?;
    let Some(refresh) = token.refresh.as_ref().filter(|_| token.expires_within(MARGIN)) else {
        return Ok(());
    };
    let before = login.document()?.unwrap_or_default();
    let temp = TempLoginFile::reserve(path).cannot("write beside", path)?;
    let grant = request(login, issuer, refresh, client)?;

    // The host's agent may have changed other entries meanwhile.
    let now = login.document().ok().flatten().filter(|now| now[login.format.entry].is_object());
    let document = with_grant(now.unwrap_or(before), login, grant);
    temp.commit(path, format!("{document:#}\n").as_bytes())?;
    ours.sync_all().cannot("sync", folder)
}

fn request(
    login: &AgentLogin,
    issuer: &Issuer,
    refresh: &SecretString,
    client: impl FnOnce() -> Result<Client, Cause>,
) -> Result<TokenResponse> {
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

fn with_grant(mut document: Value, login: &AgentLogin, grant: TokenResponse) -> Value {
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

/// The temporary file for a renewed login, with its disk space already allocated.
struct TempLoginFile {
    file: fs::File,
    path: PathBuf,
    /// Set when the file holds the only copy of the new tokens, and must not be deleted.
    is_kept: bool,
}

impl TempLoginFile {
    fn reserve(original: &Path) -> io::Result<Self> {
        let (old, path) = (original.metadata()?, temp_path_for(original));
        let file =
            fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        let mut temp = Self { file, path, is_kept: false };
        if rustix::process::geteuid().is_root() {
            fchown(&temp.file, Some(old.uid()), Some(old.gid()))?;
        }
        io::copy(&mut io::repeat(b' ').take(old.len() + 16384), &mut temp.file)?;
        io::Seek::rewind(&mut temp.file)?;
        Ok(temp)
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
            // Move the file aside, since the next renewal would truncate it.
            let aside = original.with_added_extension("renewed");
            let kept = fs::rename(&self.path, &aside).map_or(self.path.clone(), |()| aside);
            Error::LoginNotSaved { path: original.into(), kept, source }
        })
    }
}

impl Drop for TempLoginFile {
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
        match lock::poll(LOCK_TIMEOUT, attempt).cannot("lock", &path)? {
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
