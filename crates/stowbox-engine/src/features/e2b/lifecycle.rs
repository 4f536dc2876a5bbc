//! Pausing, resuming and ending a lease. Of these, one happens to a lease at a time.

use std::time::Duration;

use jiff::Timestamp;

use super::{Leases, not_found};
use crate::model::e2b::config::{FROZEN_FOR, check_retention};
use crate::model::e2b::sandbox::{Lease, Stored};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::limits::size::Size;
use crate::model::names::WorkspaceName;
use crate::model::record::Record;
use crate::model::sandbox_api::SandboxOp;
use crate::model::sandbox_api::error::OpErrorKind;
use crate::run::expiry::postpone_expiry;
use crate::service::engine::Engine;
use crate::service::sandbox::Living;
use crate::state::home::{Guard, Lock};

/// The time that a lease gets when a request wakes it.
const WAKING_TIME: Duration = Duration::from_secs(300);

/// How a lease is to go on.
#[derive(Debug, Clone, Default)]
pub struct Resumption {
    /// The least time that it gets.
    pub timeout: Duration,
    /// If it is paused, it starts from its files alone.
    pub drops_memory: bool,
    /// If it is paused, its processors from now on. A change drops its memory.
    pub cpus: Option<u32>,
    /// Its memory, likewise.
    pub memory: Option<Size>,
}

impl Leases<'_> {
    /// Resumes a paused lease, or makes sure that a running one has time. Says whether it was paused.
    pub fn connect(&self, id: &str, how: &Resumption) -> Result<(Lease, bool)> {
        let (_turn, mut lease) = self.hold(id)?;
        if lease.is_running() {
            let ask = SandboxOp::SetTimeout { timeout: how.timeout, may_shorten: false };
            match self.living(&lease).ask::<()>(ask) {
                // It has met its deadline meanwhile.
                Err(fault) if fault.kind == OpErrorKind::Gone => lease = self.get(id)?,
                other => return Ok((lease, other.map(|()| false)?)),
            }
        }
        self.resume(lease, how).map(|lease| (lease, true))
    }

    /// Returns a lease that runs. One that is paused is resumed, if its terms say so.
    pub fn awake(&self, lease: Lease) -> Result<Lease> {
        if lease.is_running() {
            return Ok(lease);
        }
        if !lease.terms().wakes {
            return Err(is_paused(&lease));
        }
        if let (None, Some(owner)) = (self.engine.principal.token(), &lease.stored.owner) {
            let engine = Engine { principal: owner.clone().into(), ..self.engine.clone() };
            engine.tokens().check_not_revoked()?;
            return engine.leases()?.awake(lease);
        }
        let how = Resumption { timeout: WAKING_TIME, ..Resumption::default() };
        self.connect(lease.id().as_str(), &how).map(|(lease, _)| lease)
    }

    /// Moves the deadline to `timeout` from now.
    pub fn set_timeout(&self, id: &str, timeout: Duration) -> Result<()> {
        let lease = self.get(id)?;
        if !lease.is_running() {
            return Err(is_paused(&lease));
        }
        Ok(self.living(&lease).ask(SandboxOp::SetTimeout { timeout, may_shorten: true })?)
    }

    /// Pauses a lease with its files in a checkpoint, and says whether it was running.
    pub fn pause(&self, id: &str, keeps_memory: bool) -> Result<bool> {
        let (_turn, lease) = self.hold(id)?;
        let freeze = SandboxOp::Freeze(FROZEN_FOR);
        if !lease.is_running() || !self.living(&lease).ask::<bool>(freeze)? {
            return Ok(false);
        }
        match keeps_memory {
            true => self.workspaces().checkpoint(lease.id(), None).map(drop)?,
            false => self.end_run(&lease.record)?,
        }
        self.database.flush().map(|()| true)
    }

    /// Sets how long a lease may stay paused, from now or from its next pause.
    pub fn set_retention(&self, id: &str, retention: Option<Duration>) -> Result<()> {
        check_retention(retention)?;
        let (_turn, Lease { mut stored, .. }) = self.hold(id)?;
        (stored.terms.retention, stored.retained_at) = (retention, Timestamp::now());
        self.save(stored).map(drop)
    }

    /// Ends a lease. Its workspace stays for `keep`, as that of any run does.
    pub fn kill(&self, id: &str) -> Result<()> {
        let (_turn, lease) = self.hold(id)?;
        postpone_expiry(
            &self.database,
            lease.id(),
            self.database.request(&lease.record.id)?.0.sandbox.keep,
        )?;
        self.database.delete_role(lease.id())?;
        self.end_run(&lease.record)
    }

    /// Ends the run of a frozen lease, unless something else is being done to it.
    pub(super) fn shelve_if_free(&self, id: &WorkspaceName) -> Result<Option<()>> {
        let shelve = || match self.get(id.as_str()) {
            Ok(lease) if lease.record.paused_at.is_some() => self.end_run(&lease.record),
            _ => Ok(()),
        };
        self.engine.alone(&chore(id.as_str()), shelve)?.transpose()
    }

    /// Waits for the turn to change a lease.
    pub(super) fn hold(&self, id: &str) -> Result<(Guard, Lease)> {
        self.engine.principal.check_may_write()?;
        Ok((self.engine.home.lock(Lock::Named(&chore(id)))?, self.get(id)?))
    }

    pub(super) fn save(&self, stored: Stored) -> Result<Lease> {
        self.database.atomically(|database| {
            let record = database.entry(&stored.run)?.record;
            // Its run may have ended and left nothing, which is no error of the caller's.
            if database.workspace(&stored.id)?.is_some() {
                database.save_role(&stored)?;
            }
            Ok(Lease { stored, record })
        })
    }

    fn resume(&self, mut lease: Lease, how: &Resumption) -> Result<Lease> {
        let terms = &mut lease.stored.terms;
        let size = (how.cpus.or(terms.cpus), how.memory.or(terms.memory));
        let starts_afresh = how.drops_memory || size != (terms.cpus, terms.memory);
        (terms.cpus, terms.memory) = size;
        if lease.has_processes() && !starts_afresh {
            match self.living(&lease).ask::<()>(SandboxOp::Thaw(how.timeout)) {
                Err(fault) if fault.kind == OpErrorKind::Gone => {}
                other => {
                    return other.map_err(Error::from).and_then(|()| self.get(lease.id().as_str()));
                }
            }
        }
        if lease.paused_at().is_none() {
            return Err(not_found("sandbox", lease.id().as_str()));
        }
        let request = self.repeat(&lease, how.timeout)?;
        let run = self.run_request(lease.id(), &request, lease.record.project.clone())?;
        run.sandbox.limits.check()?;
        self.end_run(&lease.record)?;
        // A server that died in the middle of this has left a run that nobody knows.
        if let Some(stray) = self.database.active_run(lease.id())?
            && self.database.request(&stray.id)?.0.internal.e2b.is_some()
        {
            self.end_run(&stray)?;
        }
        let started = self.with_room(|| self.engine.queue().submit(run.clone()))?;
        self.save(Stored { run: started.id, ..lease.stored })
    }

    /// Kills a run's processes with no grace, and waits for its finisher.
    fn end_run(&self, run: &Record) -> Result<()> {
        if run.keeper_pid.is_some() {
            // Whatever keeps the keeper from answering, `stop` deals with it.
            let _ = Living::new(self.engine, &run.id).kill();
        }
        self.engine.runs().stop(run.id.as_str(), &|_| {}).map(drop)
    }
}

fn chore(id: &str) -> String {
    format!("lease {id}")
}

fn is_paused(lease: &Lease) -> Error {
    let message = format!("the sandbox {} was not found running: it is paused", lease.id());
    Error::new(ErrorKind::NotFound, message).with_hint("Connect to it in order to resume it.")
}
