//! Sets an agent up in a running sandbox: its program, its configuration and its brokered key.

mod context;
mod timeline;
mod turn;

use std::sync::Arc;

use stowbox_agents::{
    AgentKind, AgentSetup, Injection, InjectionPlan, ModelCredential, SandboxLayout,
};
use stowbox_egress::{HostRule, Secret, SecretScope, Transport};
use stowbox_sandbox::Bind;
use stowbox_util::lock;

pub(super) use timeline::Timeline;

use super::job::Job;
use super::{configure, inside};
use crate::config::credentials::RUN_MARK;
use crate::config::http;
use crate::model::error::{Attempt, Error, Result};
use crate::model::variables::Variables;
use crate::run::agents;

pub(super) struct Agent {
    kind: AgentKind,
    plan: InjectionPlan,
    /// The agent's own id for the conversation that its next turn continues.
    session: Option<String>,
}

impl Agent {
    pub(super) fn equip(job: &Job, kind: AgentKind) -> Result<Self> {
        let (live, run) = (job.live, &job.keeper.run);
        let settings = &run.request.job.agent_settings;
        let (model, credential) = choose_model(job, kind)?;
        let credential = Arc::new(credential);
        run.update(|entry| {
            (entry.record.model, entry.record.credential) =
                (model, Some(credential.description().to_owned()))
        })?;

        let mut variables = job.variables.clone();
        variables.0.insert(RUN_MARK.into(), run.id.to_string());
        let installed =
            agents::install(&run.home, kind, settings.version_of(kind), &variables, &|note| {
                job.client.note(note)
            })?;
        let installed = if run.is_on_image() { installed.on_an_image() } else { installed };
        live.network.add_model(
            &live.sandbox,
            broker(job.variables, &credential)?,
            job.request.job.max_tokens,
        )?;
        live.network.allow(&live.sandbox, settings.mcp_hosts()?)?;

        let mut env = live.network.inside().variables;
        env.extend(live.project_env.clone());
        let injection = Injection {
            settings: if settings.is_about(kind) {
                settings.settings.clone()
            } else {
                Default::default()
            },
            mcp: settings.mcp_servers(&env),
            context: context::describe(job)?,
            ..configure::injection(run, &live.project_env)?
        };
        let setup =
            AgentSetup { installed: &installed, credential: &credential, hook: &inside::hook() };
        let plan = InjectionPlan::new(&injection, &SandboxLayout::default(), Some(setup))?;

        job.keeper.while_running(|| {
            if !run.request.has_git() {
                stowbox_git::init_project(&run.workspace.folder(stowbox_files::Root::Project))?;
            }
            let files = configure::inject(
                run,
                Some(&plan),
                &live.network,
                live.repo.as_ref(),
                &mut lock(&live.own_env),
            )?;
            live.sandbox.place(files)?;
            live.repo
                .iter()
                .try_for_each(|repo| live.network.serve_git(&live.sandbox, repo, run.policy()?))
        })?;
        job.mount(
            plan.mounts
                .iter()
                .map(|mount| Bind::new(&mount.source, &mount.target, false))
                .collect(),
        )?;
        Ok(Self { kind, plan, session: None })
    }
}

/// Returns the job's model and its credential. A sandbox can write `/data/config.json`, so that
/// file chooses only among the models of the provider that the user chose.
fn choose_model(job: &Job, kind: AgentKind) -> Result<(Option<String>, ModelCredential)> {
    let run = &job.keeper.run;
    let settings = &run.request.job.agent_settings;
    let find = |model: Option<&str>| {
        agents::find_credential(&run.home, &run.request, kind, model, job.variables)
    };
    let users = job.request.job.model.as_deref().or(settings.model_of(kind));
    let credential = find(users)?;
    let model = match &job.request.job.model {
        Some(model) => Some(model.clone()),
        None => settings.model_in_force(kind, &context::config(run)?)?,
    };
    if model.as_deref() == users {
        return Ok((model, credential));
    }
    let chosen = find(model.as_deref())?;
    let (wanted, own) = (chosen.provider_name(), credential.provider_name());
    if wanted != own {
        let message =
            format!("/data/config.json names a model of {wanted}, but this run uses {own}");
        return Err(Error::invalid(message)
            .with_hint("Only --model or the setting agent.model can choose another provider."));
    }
    Ok((model, chosen))
}

/// Has the proxy add the model's key, which stays outside.
fn broker(variables: &Variables, credential: &Arc<ModelCredential>) -> Result<Secret> {
    let endpoint = credential.endpoint();
    let is_plain = credential.endpoint_is_users() && endpoint.scheme() == "http";
    let (variables, source) = (variables.clone(), Arc::clone(credential));
    Ok(Secret {
        name: "the model's key".into(),
        placeholder: credential.placeholder().to_owned(),
        hosts: vec![HostRule::for_url(endpoint).cannot("use the model's base URL")?],
        transport: if is_plain { Transport::Http } else { Transport::Https },
        scope: SecretScope::Model,
        value: Arc::new(move || {
            Ok(source.current(|| Ok(http::client(&variables)?)).map_err(Error::from)?)
        }),
    })
}
