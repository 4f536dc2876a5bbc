//! An E2B sandbox, and the record of its newest run.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::config::{AtDeadline, E2bConfig};
use super::egress::HostHeaders;
use crate::duration::{after, until};
use crate::names::{RunId, WorkspaceName};
use crate::record::{Ending, Record};
use crate::server::token::Token;

/// A sandbox that runs or is paused.
#[derive(Clone)]
pub struct E2bSandbox {
    /// Its row.
    pub stored: StoredSandbox,
    /// Its latest run. Its labels are the caller's metadata.
    pub record: Record,
}

/// What the database holds of an E2B sandbox.
#[derive(Clone, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say what they hold")]
pub struct StoredSandbox {
    pub id: WorkspaceName,
    pub run: RunId,
    /// The token that made it, whose limits apply when an anonymous request resumes it.
    pub owner: Option<Token>,
    #[serde(rename = "terms")]
    pub config: E2bConfig,
    pub env: SealedEnv,
    pub headers: Sealed<HostHeaders>,
    pub started_at: Timestamp,
    /// When the retention was last set, which starts its clock again.
    pub retained_at: Timestamp,
}

impl E2bSandbox {
    /// Returns its id, which is also its workspace's name. It cannot be guessed.
    pub fn id(&self) -> &WorkspaceName {
        &self.stored.id
    }

    /// Returns its configuration.
    pub fn config(&self) -> &E2bConfig {
        &self.stored.config
    }

    /// Returns when its first run began.
    pub fn started_at(&self) -> Timestamp {
        self.stored.started_at
    }

    /// Says whether its processes run.
    pub fn is_running(&self) -> bool {
        let is_up = self.config().at_deadline == AtDeadline::End && self.is_overdue();
        self.has_processes() && self.record.paused_at.is_none() && !is_up
    }

    /// Says whether it has processes, running or frozen.
    pub fn has_processes(&self) -> bool {
        self.record.ending.is_none() && self.record.keeper_pid.is_some()
    }

    /// Returns since when it is paused. One that is to pause at its deadline also does so when it
    /// loses its processes in any other way, as at a reboot, unless it was stopped.
    pub fn paused_at(&self) -> Option<Timestamp> {
        let Record { paused_at, ending, ended_at, .. } = self.record;
        let is_cut_off = self.config().at_deadline != AtDeadline::End
            && !self.has_processes()
            && ending != Some(Ending::Stopped);
        paused_at.or_else(|| is_cut_off.then(|| ended_at.unwrap_or_else(Timestamp::now)))
    }

    /// Returns when it is deleted, if it is paused and stays so.
    pub fn expires_at(&self) -> Option<Timestamp> {
        Some(after(self.paused_at()?.max(self.stored.retained_at), self.config().retention?))
    }

    fn is_overdue(&self) -> bool {
        until(self.record.deadline).is_zero()
    }

    /// Says whether it has ended for good.
    pub fn is_over(&self) -> bool {
        match self.paused_at() {
            Some(_) => self.expires_at().is_some_and(|time| until(time).is_zero()),
            None => !self.is_running(),
        }
    }
}

/// An encrypted value that may hold keys: a sandbox's variables, or its request headers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed<T>(pub Option<Vec<u8>>, #[serde(skip)] pub PhantomData<T>);

/// A sandbox's variables, encrypted.
pub type SealedEnv = Sealed<BTreeMap<String, String>>;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::request::RunRequest;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn retention_counts_from_the_pause_or_from_when_it_was_last_set() {
        let ago = |hours: u32| Timestamp::now() - hours * HOUR;
        for (retention, paused, set, is_over) in [
            (None, 9, 9, false),
            (Some(2 * HOUR), 3, 9, true),
            (Some(2 * HOUR), 1, 9, false),
            (Some(2 * HOUR), 3, 1, false),
        ] {
            let (id, run) = ("sandbox".parse::<WorkspaceName>().unwrap(), RunId::random().unwrap());
            let mut record = Record::new(run.clone(), id.clone(), &RunRequest::default());
            record.paused_at = Some(ago(paused));
            let (config, env) =
                (E2bConfig { retention, ..E2bConfig::default() }, Sealed(None, PhantomData));
            let (started_at, retained_at) = (ago(9), ago(set));
            let stored = StoredSandbox {
                id,
                run,
                owner: None,
                config,
                env,
                headers: Sealed(None, PhantomData),
                started_at,
                retained_at,
            };
            assert_eq!(
                E2bSandbox { stored, record }.is_over(),
                is_over,
                "{retention:?} {paused} {set}"
            );
        }
    }

    #[test]
    fn a_sandbox_is_stored_under_the_names_of_the_last_release() {
        let row = serde_json::json!({
            "id": "sandbox", "run": RunId::random().unwrap(), "env": [null], "headers": [null],
            "terms": {"at_deadline": "shelve", "wakes": true},
            "started_at": Timestamp::UNIX_EPOCH, "retained_at": Timestamp::UNIX_EPOCH,
        });
        let StoredSandbox { config, .. } = serde_json::from_value(row).unwrap();
        assert_eq!((config.at_deadline, config.auto_resume), (AtDeadline::KeepFiles, true));
    }
}
