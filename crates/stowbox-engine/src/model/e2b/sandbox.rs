//! An E2B sandbox, and the record of its newest run.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::config::{AtDeadline, Terms};
use super::egress::HostHeaders;
use crate::model::duration::{after, until};
use crate::model::names::{RunId, WorkspaceName};
use crate::model::record::{Ending, Record};
use crate::model::server::token::Token;

/// A sandbox that runs or is paused.
#[derive(Clone)]
pub struct Lease {
    pub(crate) stored: Stored,
    /// Its latest run. Its labels are the caller's metadata.
    pub record: Record,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub(crate) id: WorkspaceName,
    pub(crate) run: RunId,
    /// The token that made it, within whose bounds it is woken for a stranger.
    pub(crate) owner: Option<Token>,
    pub(crate) terms: Terms,
    pub(crate) env: SealedEnv,
    pub(crate) headers: Sealed<HostHeaders>,
    pub(crate) started_at: Timestamp,
    /// When the retention was last set, which starts its clock again.
    pub(crate) retained_at: Timestamp,
}

impl Lease {
    /// Returns its id, which is also its workspace's name. It cannot be guessed.
    pub fn id(&self) -> &WorkspaceName {
        &self.stored.id
    }

    /// Returns what was agreed for it.
    pub fn terms(&self) -> &Terms {
        &self.stored.terms
    }

    /// Returns when its first run began.
    pub fn started_at(&self) -> Timestamp {
        self.stored.started_at
    }

    /// Says whether its processes run.
    pub fn is_running(&self) -> bool {
        let is_up = self.terms().at_deadline == AtDeadline::End && self.is_overdue();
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
        let is_cut_off = self.terms().at_deadline != AtDeadline::End
            && !self.has_processes()
            && ending != Some(Ending::Stopped);
        paused_at.or_else(|| is_cut_off.then(|| ended_at.unwrap_or_else(Timestamp::now)))
    }

    /// Returns when it is deleted, if it is paused and stays so.
    pub fn expires_at(&self) -> Option<Timestamp> {
        Some(after(self.paused_at()?.max(self.stored.retained_at), self.terms().retention?))
    }

    fn is_overdue(&self) -> bool {
        until(self.record.deadline).is_zero()
    }

    pub(crate) fn is_over(&self) -> bool {
        match self.paused_at() {
            Some(_) => self.expires_at().is_some_and(|time| until(time).is_zero()),
            None => !self.is_running(),
        }
    }
}

/// What may hold its owner's keys: a sandbox's variables, or the headers that its requests get.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sealed<T>(pub(crate) Option<Vec<u8>>, #[serde(skip)] pub(crate) PhantomData<T>);

pub(crate) type SealedEnv = Sealed<BTreeMap<String, String>>;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::request::RunRequest;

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
            let (terms, env) = (Terms { retention, ..Terms::default() }, Sealed(None, PhantomData));
            let (started_at, retained_at) = (ago(9), ago(set));
            let stored = Stored {
                id,
                run,
                owner: None,
                terms,
                env,
                headers: Sealed(None, PhantomData),
                started_at,
                retained_at,
            };
            assert_eq!(Lease { stored, record }.is_over(), is_over, "{retention:?} {paused} {set}");
        }
    }
}
