//! A server's answers to the calls of pods. A pod learns of and changes its own run alone.

use std::net::{SocketAddr, TcpListener};
use std::{io, thread};

use jiff::Timestamp;
use stowbox_model::duration::after;
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::learning::Review;
use stowbox_model::protocol::Attachment;
use stowbox_model::record::{Record, State};
use stowbox_model::secret::SecretValue;

use super::calls::{Enrolment, PodAssignment, PodReport, ProbeTargets, RunState, ServerCall};
use super::wire::{Side, Wire, serve_each};
use super::{Kubernetes, assignment, for_pod};
use crate::config::credentials::Credentials;
use crate::config::secrets;
use crate::run::{learnings, thread::delivered_by};
use crate::state::database::{Database, Entry, PodPurpose, PodRow, PodStage, WorkspaceRow};
use crate::state::trace::OrWarn;

const PORT: u16 = 7701;

impl Kubernetes {
    /// Answers pods from now on, at the address of `api` and a port of their own.
    pub(super) fn serve_pods(&self, api: SocketAddr) -> Result<()> {
        // A mistake in the template shows now, and not with the first run.
        self.read_template()?;
        let address = SocketAddr::new(api.ip(), PORT);
        let listener = TcpListener::bind(address).cannot(format_args!("listen on {address}"))?;
        self.serve_pods_on(listener, api.port());
        Ok(())
    }

    pub(super) fn serve_pods_on(&self, listener: TcpListener, api_port: u16) {
        let cluster = self.clone();
        thread::spawn(move || {
            serve_each(&listener, Side::Server, &cluster.home, |wire, pod| {
                CallHandler { cluster: &cluster, pod, api_port }.answer(wire)
            });
        });
    }
}

struct CallHandler<'a> {
    cluster: &'a Kubernetes,
    pod: &'a str,
    api_port: u16,
}

impl CallHandler<'_> {
    fn answer(&self, wire: Wire) -> io::Result<()> {
        let open = wire.own_address()?;
        let Wire { mut incoming, mut outgoing } = wire;
        let (call, (_, log)) = (incoming.receive()?, incoming.receive_bytes()?);
        match call {
            ServerCall::ProbeTargets => {
                let closed = SocketAddr::new(open.ip(), self.api_port);
                outgoing.send(&Ok::<_, Error>(ProbeTargets { open, closed }))
            }
            ServerCall::Enrol(address) => outgoing.send(&self.enrol(address)),
            ServerCall::Report(report) => outgoing.send(&self.accept_report(report, &log)),
            ServerCall::Secret(name) => outgoing.send(&self.secret(&name)),
        }
    }

    fn row(&self, database: &Database) -> Result<PodRow> {
        let row = database.pod_named(self.pod)?.filter(|row| row.stage != PodStage::Over);
        row.ok_or_else(|| self.replaced_error())
    }

    fn replaced_error(&self) -> Error {
        Error::new(ErrorKind::Conflict, format_args!("the pod {} owns no run", self.pod))
    }

    fn enrol(&self, address: SocketAddr) -> Result<Enrolment> {
        let (home, database) = (&self.cluster.home, self.cluster.database()?);
        let pod = self.row(&database)?;
        if !database.advance_pod(&pod, PodStage::Enrolled(address), self.cluster.next_check())? {
            return Err(Error::new(ErrorKind::Temporary, "the pod's row changed meanwhile"));
        }
        let mut assignment = match (pod.purpose, database.sealed_for_pod(self.pod)?) {
            (PodPurpose::Keep, Some(sealed)) => assignment::unseal(home, &pod.run, &sealed)?,
            // It has begun once, and a job is never run twice.
            (PodPurpose::Keep, None) => return Err(self.replaced_error()),
            (PodPurpose::Finish | PodPurpose::Redeliver, _) => {
                let (request, sealed) = database.request(&pod.run)?;
                let unsealed = sealed.map(|sealed| Credentials::unseal(home, &pod.run, &sealed));
                let mut credentials = unsealed.transpose()?.unwrap_or_default();
                credentials.prefer(home, &self.cluster.variables.for_delivery());
                PodAssignment { request, credentials, attachment: Attachment::Detached }
            }
        };
        assignment.credentials.variables = for_pod(assignment.credentials.variables);
        let mut entry = database.entry(&pod.run)?;
        entry.progress.last_deadline = Some(pod.ends_at);
        let mut learnings = database.learnings_of(assignment.request.sandbox.project.as_deref())?;
        learnings.retain(|learning| learning.state == Review::Approved);
        let mut workspace = database.workspace(&entry.record.workspace)?;
        if let Some(row) = &mut workspace {
            // A pod lacks the key that opens the row's pool.
            assignment.credentials.merge_exposed(home, row)?;
            row.exposed = None;
        }
        let stored = assignment.request.job.agent_settings.stored.as_deref();
        let project = stored.map(|name| database.project(name)).transpose()?.flatten();
        let (purpose, heartbeat) = (pod.purpose, self.cluster.heartbeat);
        Ok(Enrolment { purpose, assignment, entry, workspace, project, learnings, heartbeat })
    }

    fn accept_report(&self, PodReport { state, log_start }: PodReport, log: &[u8]) -> Result<()> {
        let database = self.cluster.database()?;
        let pod = self.row(&database)?;
        if !log.is_empty() {
            database.add_to_log(&pod.run, log_start, log)?;
        }
        database.record_heartbeat(self.pod, self.cluster.next_check())?;
        let Some(mut state) = state else { return Ok(()) };
        let (shared, version) = database.versioned_record(&pod.run)?;
        for proposal in &state.proposals {
            // The keeper has told the agent of any fault in it.
            learnings::propose(&database, shared.project.as_deref(), &pod.run, &proposal.text)
                .or_warn("store a proposed learning");
        }
        if shared.state == State::Done {
            // Its workspace was removed by force meanwhile.
            return Err(self.replaced_error());
        }
        keep_to_own_run(&mut state.entry.record, shared, pod.purpose);
        let RunState { entry, workspace, is_last, .. } = *state;
        if is_last {
            return database.atomically(|database| {
                save_final_state(database, &self.row(database)?, entry, workspace)
            });
        }
        // Most reports are such, and need no transaction: whoever replaces the pod also changes the record.
        self.row(&database)?;
        match database.update_run_if(&as_unfinished(entry, pod.purpose), &version)? {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Temporary, "the record changed meanwhile")),
        }
    }

    fn secret(&self, name: &str) -> Result<SecretValue> {
        let database = self.cluster.database()?;
        let project = database.entry(&self.row(&database)?.run)?.record.project;
        secrets::reveal(&self.cluster.home, project.as_deref(), name)
    }
}

fn keep_to_own_run(record: &mut Record, shared: Record, purpose: PodPurpose) {
    record.thread = shared.thread;
    (record.id, record.workspace, record.project) = (shared.id, shared.workspace, shared.project);
    if purpose == PodPurpose::Redeliver {
        // The checkpoints that it takes go nowhere.
        record.checkpoint = shared.checkpoint;
    }
}

/// Until a pod's last report, some of the run's work or log may be in the pod alone.
fn as_unfinished(mut entry: Entry, purpose: PodPurpose) -> Entry {
    let record = &mut entry.record;
    (record.keeper_pid, entry.progress.due_at) = (Some(assignment::KEEPER_PID), None);
    record.state = match purpose {
        PodPurpose::Redeliver => State::Undelivered,
        _ if record.state.is_live() => record.state,
        _ => State::Finishing,
    };
    entry
}

fn save_final_state(
    database: &Database,
    pod: &PodRow,
    mut entry: Entry,
    workspace: Option<WorkspaceRow>,
) -> Result<()> {
    let shared = database.workspace(&entry.record.workspace)?;
    let shared = shared.filter(|row| row.last_run.as_ref() == Some(&pod.run));
    if let Some((shared, WorkspaceRow { expires_at, has_unpushed_work, .. })) =
        shared.zip(workspace)
    {
        database.save_workspace(&WorkspaceRow { expires_at, has_unpushed_work, ..shared })?;
    }
    entry.record.keeper_pid = None;
    database.advance_pod(pod, PodStage::Over, Timestamp::now())?;
    match entry.record.state {
        State::Done => {
            let keep = database.request(&pod.run)?.0.sandbox.keep;
            entry.progress.due_at = Some(after(Timestamp::now(), keep));
            // A pod cannot finish another run, so the next sweep does.
            for mut earlier in delivered_by(database, &entry.record)? {
                earlier.progress.due_at = Some(Timestamp::now());
                database.update_run(&earlier)?;
            }
            database.update_run(&entry)
        }
        State::Undelivered => database.update_run(&entry),
        _ => {
            let error = entry.record.delivery_error.clone();
            let error =
                error.unwrap_or_else(|| Error::new(ErrorKind::Temporary, "its pod gave up"));
            assignment::postpone(database, entry, error)
        }
    }
}
