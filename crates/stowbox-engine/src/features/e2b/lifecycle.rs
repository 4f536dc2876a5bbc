//! Pausing, resuming and ending a sandbox. Each takes the sandbox's lock.

use std::time::Duration;

use jiff::Timestamp;
use stowbox_model::e2b::config::{FROZEN_FOR, check_retention};
use stowbox_model::e2b::sandbox::{E2bSandbox, StoredSandbox};
use stowbox_model::error::{Error, Result};
use stowbox_model::limits::size::Size;
use stowbox_model::names::WorkspaceName;
use stowbox_model::record::Record;
use stowbox_model::sandbox_api::SandboxOp;
use stowbox_model::sandbox_api::error::OpErrorKind;

use super::{E2b, not_found};
use crate::run::expiry::postpone_expiry;
use crate::service::engine::Engine;
use crate::service::sandbox::RunningSandbox;
use crate::state::home::{Guard, Lock};

/// The timeout of a sandbox that a request has resumed.
const AUTO_RESUME_TIMEOUT: Duration = Duration::from_secs(300);

/// Options for resuming a sandbox.
#[derive(Debug, Clone, Default)]
pub struct ResumeOptions {
    /// Its minimum timeout.
    pub timeout: Duration,
    /// If it is paused, it starts from its files alone.
    pub drops_memory: bool,
    /// If it is paused, its processors from now on. A change drops its memory.
    pub cpus: Option<u32>,
    /// Its memory, likewise.
    pub memory: Option<Size>,
}

impl E2b<'_> {
    /// Resumes a paused sandbox, or makes sure that a running one has time. Says whether it was
    /// paused.
    pub fn connect(&self, id: &str, how: &ResumeOptions) -> Result<(E2bSandbox, bool)> {
        let (_lock, mut sandbox) = self.lock(id)?;
        if sandbox.is_running() {
            let ask = SandboxOp::SetTimeout { timeout: how.timeout, may_shorten: false };
            match self.open(&sandbox).ask::<()>(ask) {
                // It has met its deadline meanwhile.
                Err(fault) if fault.kind == OpErrorKind::Gone => sandbox = self.get(id)?,
                other => return Ok((sandbox, other.map(|()| false)?)),
            }
        }
        self.resume(sandbox, how).map(|sandbox| (sandbox, true))
    }

    /// Returns a sandbox that runs. One that is paused is resumed, if it has `auto_resume`.
    pub fn ensure_running(&self, sandbox: E2bSandbox) -> Result<E2bSandbox> {
        if sandbox.is_running() {
            return Ok(sandbox);
        }
        if !sandbox.config().auto_resume {
            return Err(is_paused(&sandbox));
        }
        if let (None, Some(owner)) = (self.engine.principal.token(), &sandbox.stored.owner) {
            let engine = Engine { principal: owner.clone().into(), ..self.engine.clone() };
            engine.tokens().check_not_revoked()?;
            return engine.e2b()?.ensure_running(sandbox);
        }
        let how = ResumeOptions { timeout: AUTO_RESUME_TIMEOUT, ..ResumeOptions::default() };
        self.connect(sandbox.id().as_str(), &how).map(|(sandbox, _)| sandbox)
    }

    /// Moves the deadline to `timeout` from now.
    pub fn set_timeout(&self, id: &str, timeout: Duration) -> Result<()> {
        let sandbox = self.get(id)?;
        if !sandbox.is_running() {
            return Err(is_paused(&sandbox));
        }
        Ok(self.open(&sandbox).ask(SandboxOp::SetTimeout { timeout, may_shorten: true })?)
    }

    /// Pauses a sandbox with its files in a checkpoint, and says whether it was running.
    pub fn pause(&self, id: &str, keeps_memory: bool) -> Result<bool> {
        let (_lock, sandbox) = self.lock(id)?;
        let freeze = SandboxOp::Freeze(FROZEN_FOR);
        if !sandbox.is_running() || !self.open(&sandbox).ask::<bool>(freeze)? {
            return Ok(false);
        }
        match keeps_memory {
            true => self.workspaces().checkpoint(sandbox.id(), None).map(drop)?,
            false => self.end_run(&sandbox.record)?,
        }
        self.database.flush().map(|()| true)
    }

    /// Sets how long a sandbox may stay paused, from now or from its next pause.
    pub fn set_retention(&self, id: &str, retention: Option<Duration>) -> Result<()> {
        check_retention(retention)?;
        let (_lock, E2bSandbox { mut stored, .. }) = self.lock(id)?;
        (stored.config.retention, stored.retained_at) = (retention, Timestamp::now());
        self.save(stored).map(drop)
    }

    /// Ends a sandbox. Its workspace stays for `keep`, as that of any run does.
    pub fn kill(&self, id: &str) -> Result<()> {
        let (_lock, sandbox) = self.lock(id)?;
        let keep = self.database.request(&sandbox.record.id)?.0.sandbox.keep;
        postpone_expiry(&self.database, sandbox.id(), keep)?;
        self.database.delete_role(sandbox.id())?;
        self.end_run(&sandbox.record)
    }

    /// Ends the run of a frozen sandbox, unless something else is being done to it.
    pub(super) fn stop_if_unlocked(&self, id: &WorkspaceName) -> Result<Option<()>> {
        let stop = || match self.get(id.as_str()) {
            Ok(sandbox) if sandbox.record.paused_at.is_some() => self.end_run(&sandbox.record),
            _ => Ok(()),
        };
        self.engine.try_exclusive(&lock_name(id.as_str()), stop)?.transpose()
    }

    /// Takes a sandbox's lock, in order to change it.
    pub(super) fn lock(&self, id: &str) -> Result<(Guard, E2bSandbox)> {
        self.engine.principal.check_may_write()?;
        Ok((self.engine.home.lock(Lock::Named(&lock_name(id)))?, self.get(id)?))
    }

    pub(super) fn save(&self, stored: StoredSandbox) -> Result<E2bSandbox> {
        self.database.atomically(|database| {
            let record = database.entry(&stored.run)?.record;
            // Its run may have ended and left nothing, which is no error of the caller's.
            if database.workspace(&stored.id)?.is_some() {
                database.save_role(&stored)?;
            }
            Ok(E2bSandbox { stored, record })
        })
    }

    fn resume(&self, mut sandbox: E2bSandbox, how: &ResumeOptions) -> Result<E2bSandbox> {
        let config = &mut sandbox.stored.config;
        let size = (how.cpus.or(config.cpus), how.memory.or(config.memory));
        let needs_restart = how.drops_memory || size != (config.cpus, config.memory);
        (config.cpus, config.memory) = size;
        if sandbox.has_processes() && !needs_restart {
            match self.open(&sandbox).ask::<()>(SandboxOp::Thaw(how.timeout)) {
                Err(fault) if fault.kind == OpErrorKind::Gone => {}
                Err(error) => return Err(error.into()),
                Ok(()) => return self.get(sandbox.id().as_str()),
            }
        }
        if sandbox.paused_at().is_none() {
            return Err(not_found("sandbox", sandbox.id().as_str()));
        }
        let request = self.request_like(&sandbox, how.timeout)?;
        let run = self.run_request(sandbox.id(), &request, sandbox.record.project.clone())?;
        run.sandbox.limits.check()?;
        self.end_run(&sandbox.record)?;
        // A server that died in the middle of this has left a run that nobody knows.
        if let Some(stray) = self.database.active_run(sandbox.id())?
            && self.database.request(&stray.id)?.0.internal.e2b.is_some()
        {
            self.end_run(&stray)?;
        }
        let started = self.start_making_room(|| self.engine.queue().submit(run.clone()))?;
        self.save(StoredSandbox { run: started.id, ..sandbox.stored })
    }

    /// Kills a run's processes with no grace, and waits for its finisher.
    fn end_run(&self, run: &Record) -> Result<()> {
        if run.keeper_pid.is_some() {
            // Whatever keeps the keeper from answering, `stop` deals with it.
            let _ = RunningSandbox::new(self.engine, &run.id).kill();
        }
        self.engine.runs().stop(run.id.as_str(), &|_| {}).map(drop)
    }
}

fn lock_name(id: &str) -> String {
    format!("lease {id}")
}

fn is_paused(sandbox: &E2bSandbox) -> Error {
    let message = format!("the sandbox {} was not found running: it is paused", sandbox.id());
    Error::not_found(message).with_hint("Connect to it in order to resume it.")
}
