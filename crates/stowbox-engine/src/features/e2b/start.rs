//! New sandboxes: from an image, a snapshot or another sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use stowbox_model::e2b::config::{AtDeadline, E2bConfig, FROZEN_FOR};
use stowbox_model::e2b::egress::HostHeaders;
use stowbox_model::e2b::sandbox::{E2bSandbox, StoredSandbox};
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::names::WorkspaceName;
use stowbox_model::record::Record;
use stowbox_model::request::image::STANDARD;
use stowbox_model::request::setup::Setup;
use stowbox_model::request::{E2bSettings, RunOptions, RunRequest, User};

use super::{E2b, not_found, random_name};
use crate::service::workspaces::WorkspaceRef;
use crate::state::trace::OrWarn;

const DEFAULT_TEMPLATE: &str = "base";
const MOST_FORKS: u32 = 20;

/// A sandbox to make.
#[derive(Debug, Clone, Serialize)]
pub struct E2bRequest {
    /// Its configuration.
    #[serde(rename = "terms")]
    pub config: E2bConfig,
    /// The caller's own notes on it.
    pub metadata: BTreeMap<String, String>,
    /// Variables for every process.
    pub env: BTreeMap<String, String>,
    /// The headers that its requests get.
    pub headers: HostHeaders,
    /// How long it is until its deadline.
    pub timeout: Duration,
}

impl E2b<'_> {
    /// Starts a sandbox, and returns once it is up. One that was made under `key` is returned
    /// again.
    pub fn create(&self, asked: &E2bRequest, key: Option<&str>) -> Result<E2bSandbox> {
        self.engine.principal.check_may_write()?;
        let mut request = asked.clone();
        let config = &mut request.config;
        config.check()?;
        let snapshot = self.snapshot_named(&config.template)?;
        match &snapshot {
            Some(snapshot) => snapshot.fill_defaults(self.engine, &mut request)?,
            None => config.image = self.image_for(&config.template)?,
        }
        let seed = snapshot
            .map(|it| (WorkspaceRef { workspace: it.workspace, checkpoint: None }, it.project));
        let (seed, project) = seed.unzip();
        let project = project.map_or_else(|| self.own_project(), Ok)?;
        self.check_volumes(&request.config.volumes, project.as_deref())?;
        self.start_new(&request, project, seed.as_ref(), key.map(|key| (key, asked)))
    }

    /// Starts `count` sandboxes with the files that `id` has now. Each may fail by itself.
    pub fn fork(&self, id: &str, count: u32, timeout: Duration) -> Result<Vec<Result<E2bSandbox>>> {
        self.engine.principal.check_may_write()?;
        if !(1..=MOST_FORKS).contains(&count) {
            return Err(Error::invalid(format_args!("count must be from 1 to {MOST_FORKS}")));
        }
        let source = self.get(id)?;
        let checkpoint = self.workspaces().checkpoint(source.id(), None)?.id;
        let seed = WorkspaceRef { workspace: source.id().clone(), checkpoint: Some(checkpoint) };
        let (request, project) = (self.request_like(&source, timeout)?, &source.record.project);
        let start = |_| self.start_new(&request, project.clone(), Some(&seed), None);
        Ok((0..count).map(start).collect())
    }

    /// Returns the request for another sandbox like `sandbox`'s.
    pub(super) fn request_like(
        &self,
        sandbox: &E2bSandbox,
        timeout: Duration,
    ) -> Result<E2bRequest> {
        let (config, metadata) = (sandbox.config().clone(), sandbox.record.labels.clone());
        let StoredSandbox { env, headers, .. } = &sandbox.stored;
        let (env, headers) =
            (super::unseal(self.engine, env)?, super::unseal(self.engine, headers)?);
        Ok(E2bRequest { config, metadata, env, headers, timeout })
    }

    fn start_new(
        &self,
        request: &E2bRequest,
        project: Option<String>,
        seed: Option<&WorkspaceRef>,
        once: Option<(&str, &E2bRequest)>,
    ) -> Result<E2bSandbox> {
        let (id, (key, asked)) = (random_name("")?, once.unzip());
        let run = self.run_request(&id, request, project)?;
        let started = self.start_making_room(|| {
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
            // The key's first request made it, unless that one's server died before it saved the
            // sandbox.
            let is_fresh = started.keeper_pid.is_some() && started.paused_at.is_none();
            if !is_fresh || self.database.e2b_sandbox(started.workspace.as_str())?.is_some() {
                return self.get(started.workspace.as_str());
            }
        }
        self.save(StoredSandbox {
            id: started.workspace,
            run: started.id,
            owner: self.engine.principal.token().cloned(),
            config: request.config.clone(),
            env: super::seal(self.engine, &request.env)?,
            headers: super::seal(self.engine, &request.headers)?,
            started_at: started.created_at,
            retained_at: started.created_at,
        })
    }

    /// Calls `start`. While the server is full, the longest paused sandbox gives up its processes.
    pub(super) fn start_making_room(&self, start: impl Fn() -> Result<Record>) -> Result<Record> {
        loop {
            match start() {
                Ok(Record { error: Some(error), .. }) => return Err(error),
                Err(error) if error.kind == ErrorKind::Full => {
                    let frozen = self.all()?.into_iter().filter(E2bSandbox::has_processes);
                    let frozen = frozen.filter_map(|it| Some((it.record.paused_at?, it.stored.id)));
                    let (_, id) = frozen.min().ok_or(error.clone())?;
                    self.stop_if_unlocked(&id)?.ok_or(error)?;
                }
                other => return other,
            }
        }
    }

    /// Returns what the settings ask of a sandbox, less all that is about a project's files.
    pub(super) fn default_request(&self, project: Option<String>) -> Result<RunRequest> {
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
        E2bRequest { config, metadata, env, headers, timeout }: &E2bRequest,
        project: Option<String>,
    ) -> Result<RunRequest> {
        let mut run = self.default_request(project)?;
        let network = config.egress.rules(run.sandbox.allow, headers)?;
        run.sandbox.allow = network.allow;
        run.internal.e2b = Some(E2bSettings {
            volumes: self.volume_folders(&config.volumes, run.sandbox.project.as_deref())?,
            addresses: network.addresses,
            headers: network.headers,
            frozen_at_deadline: match config.at_deadline {
                AtDeadline::End => None,
                AtDeadline::Freeze => Some(FROZEN_FOR),
                AtDeadline::KeepFiles => Some(Duration::ZERO),
            },
        });
        (run.sandbox.workspace, run.internal.lineage.is_workspace_unnamed) =
            (Some(id.clone()), true);
        (run.sandbox.labels, run.sandbox.timeout) = (metadata.clone(), *timeout);
        (run.sandbox.image, run.sandbox.user) = (config.image.clone(), User::User);
        run.sandbox.env.extend(env.clone());
        run.sandbox.limits.cpus = config.cpus.map(f64::from).or(run.sandbox.limits.cpus);
        run.sandbox.limits.memory = config.memory.or(run.sandbox.limits.memory);
        Ok(run)
    }

    /// A bare name is never pulled: it is more likely one of E2B's own templates.
    fn image_for(&self, template: &str) -> Result<Option<String>> {
        if template == DEFAULT_TEMPLATE {
            let standard = self.engine.images().has(STANDARD)?.then(|| STANDARD.into());
            return Ok(self.default_request(None)?.sandbox.image.or(standard));
        }
        match template.contains([':', '/']) || self.engine.images().has(template)? {
            true => Ok(Some(template.into())),
            false => Err(not_found("template", template).with_hint(
                "A template is `base`, a snapshot or an image: see `stowbox image ls`.",
            )),
        }
    }
}
