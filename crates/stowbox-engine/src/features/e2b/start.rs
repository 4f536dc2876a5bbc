//! New leases: from an image, a snapshot or another lease.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::{Leases, not_found, random_name};
use crate::model::e2b::config::{AtDeadline, FROZEN_FOR, Terms};
use crate::model::e2b::egress::HostHeaders;
use crate::model::e2b::sandbox::{Lease, Sealed, Stored};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::WorkspaceName;
use crate::model::record::Record;
use crate::model::request::E2bSettings;
use crate::model::request::image::STANDARD;
use crate::model::request::setup::Setup;
use crate::model::request::{RunOptions, RunRequest, User};
use crate::service::workspaces::Moment;
use crate::state::trace::OrWarn;

const DEFAULT_TEMPLATE: &str = "base";
const MOST_FORKS: u32 = 20;

/// A lease to make.
#[derive(Debug, Clone, Serialize)]
pub struct LeaseRequest {
    /// What is to hold for it.
    pub terms: Terms,
    /// The caller's own notes on it.
    pub metadata: BTreeMap<String, String>,
    /// Variables for every process.
    pub env: BTreeMap<String, String>,
    /// The headers that its requests get.
    pub headers: HostHeaders,
    /// How long it is until its deadline.
    pub timeout: Duration,
}

impl Leases<'_> {
    /// Starts a lease, and returns once it is up. One that was made under `key` is returned again.
    pub fn create(&self, asked: &LeaseRequest, key: Option<&str>) -> Result<Lease> {
        self.engine.principal.check_may_write()?;
        let mut request = asked.clone();
        let terms = &mut request.terms;
        terms.check()?;
        let snapshot = self.snapshot_named(&terms.template)?;
        match &snapshot {
            Some(snapshot) => snapshot.pass_on(self.engine, &mut request)?,
            None => terms.image = self.image_for(&terms.template)?,
        }
        let seed =
            snapshot.map(|it| (Moment { workspace: it.workspace, checkpoint: None }, it.project));
        let (seed, project) = seed.unzip();
        let project = project.map_or_else(|| self.own_project(), Ok)?;
        self.check_volumes(&request.terms.volumes, project.as_deref())?;
        self.start_new(&request, project, seed.as_ref(), key.map(|key| (key, asked)))
    }

    /// Starts `count` leases with the files that `id` has now. Each may fail by itself.
    pub fn fork(&self, id: &str, count: u32, timeout: Duration) -> Result<Vec<Result<Lease>>> {
        self.engine.principal.check_may_write()?;
        if !(1..=MOST_FORKS).contains(&count) {
            return Err(Error::invalid(format_args!("count must be from 1 to {MOST_FORKS}")));
        }
        let source = self.get(id)?;
        let checkpoint = self.workspaces().checkpoint(source.id(), None)?.id;
        let seed = Moment { workspace: source.id().clone(), checkpoint: Some(checkpoint) };
        let (request, project) = (self.repeat(&source, timeout)?, &source.record.project);
        Ok((0..count)
            .map(|_| self.start_new(&request, project.clone(), Some(&seed), None))
            .collect())
    }

    /// Returns the request for another sandbox like `lease`'s.
    pub(super) fn repeat(&self, lease: &Lease, timeout: Duration) -> Result<LeaseRequest> {
        let (terms, metadata) = (lease.terms().clone(), lease.record.labels.clone());
        let Stored { env, headers, .. } = &lease.stored;
        let (env, headers) = (env.open(self.engine)?, headers.open(self.engine)?);
        Ok(LeaseRequest { terms, metadata, env, headers, timeout })
    }

    fn start_new(
        &self,
        request: &LeaseRequest,
        project: Option<String>,
        seed: Option<&Moment>,
        once: Option<(&str, &LeaseRequest)>,
    ) -> Result<Lease> {
        let (id, (key, asked)) = (random_name("")?, once.unzip());
        let run = self.run_request(&id, request, project)?;
        let started = self.with_room(|| {
            let started = self.engine.queue().submit_once(key, &asked, || {
                seed.map(|seed| self.workspaces().fork(seed, &id)).transpose()?;
                Ok(run.clone())
            });
            if started.is_err() && seed.is_some() {
                // If it is not there, the fork is what failed.
                self.workspaces()
                    .remove(&id, false)
                    .or_warn("remove the workspace of a sandbox that did not start");
            }
            started
        })?;
        if started.workspace != id {
            // The key's first request made it, unless that one's server died before it saved the lease.
            let is_fresh = started.keeper_pid.is_some() && started.paused_at.is_none();
            if !is_fresh || self.database.lease(started.workspace.as_str())?.is_some() {
                return self.get(started.workspace.as_str());
            }
        }
        let stored = Stored {
            id: started.workspace,
            run: started.id,
            owner: self.engine.principal.token().cloned(),
            terms: request.terms.clone(),
            env: Sealed::new(self.engine, &request.env)?,
            headers: Sealed::new(self.engine, &request.headers)?,
            started_at: started.created_at,
            retained_at: started.created_at,
        };
        self.save(stored)
    }

    /// Calls `start`. While the server is full, the longest paused lease gives up its processes.
    pub(super) fn with_room(&self, start: impl Fn() -> Result<Record>) -> Result<Record> {
        loop {
            match start() {
                Ok(Record { error: Some(error), .. }) => return Err(error),
                Err(error) if error.kind == ErrorKind::Full => {
                    let frozen = self.all()?.into_iter().filter(Lease::has_processes);
                    let frozen = frozen.filter_map(|it| Some((it.record.paused_at?, it.stored.id)));
                    let (_, id) = frozen.min().ok_or(error.clone())?;
                    self.shelve_if_free(&id)?.ok_or(error)?;
                }
                other => return other,
            }
        }
    }

    /// Returns what the settings ask of a sandbox, less all that is about a project's files.
    pub(super) fn usual_request(&self, project: Option<String>) -> Result<RunRequest> {
        let mut run =
            self.engine.requests().for_sandbox(RunOptions { project, ..RunOptions::default() })?;
        (run.git.repo, run.sandbox.dir, run.sandbox.home, run.sandbox.workdir, run.sandbox.sync) =
            (None, None, None, None, None);
        run.work_on(None, None);
        (run.sandbox.setup, run.git.branch, run.sandbox.limits.idle_timeout) =
            (Setup::None, None, None);
        run.sandbox.publish.clear();
        Ok(run)
    }

    pub(super) fn run_request(
        &self,
        id: &WorkspaceName,
        LeaseRequest { terms, metadata, env, headers, timeout }: &LeaseRequest,
        project: Option<String>,
    ) -> Result<RunRequest> {
        let mut run = self.usual_request(project)?;
        let network = terms.egress.rules(run.sandbox.allow, headers)?;
        run.sandbox.allow = network.allow;
        run.internal.e2b = Some(E2bSettings {
            volumes: self.volume_folders(&terms.volumes, run.sandbox.project.as_deref())?,
            addresses: network.addresses,
            headers: network.headers,
            frozen_at_deadline: match terms.at_deadline {
                AtDeadline::End => None,
                AtDeadline::Freeze => Some(FROZEN_FOR),
                AtDeadline::Shelve => Some(Duration::ZERO),
            },
        });
        (run.sandbox.workspace, run.internal.lineage.is_workspace_unnamed) =
            (Some(id.clone()), true);
        (run.sandbox.labels, run.sandbox.timeout) = (metadata.clone(), *timeout);
        (run.sandbox.image, run.sandbox.user) = (terms.image.clone(), User::User);
        run.sandbox.env.extend(env.clone());
        run.sandbox.limits.cpus = terms.cpus.map(f64::from).or(run.sandbox.limits.cpus);
        run.sandbox.limits.memory = terms.memory.or(run.sandbox.limits.memory);
        Ok(run)
    }

    /// A bare name is never pulled: it is more likely one of E2B's own templates.
    fn image_for(&self, template: &str) -> Result<Option<String>> {
        if template == DEFAULT_TEMPLATE {
            let standard = self.engine.images().has(STANDARD)?.then(|| STANDARD.into());
            return Ok(self.usual_request(None)?.sandbox.image.or(standard));
        }
        match template.contains([':', '/']) || self.engine.images().has(template)? {
            true => Ok(Some(template.into())),
            false => Err(not_found("template", template).with_hint(
                "A template is `base`, a snapshot or an image: see `stowbox image ls`.",
            )),
        }
    }
}
