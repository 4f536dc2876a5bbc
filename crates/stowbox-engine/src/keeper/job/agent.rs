//! Sets an agent up in a running sandbox: its program, its configuration and its brokered key.

use std::sync::Arc;

use stowbox_agents::{
    AgentKind, AgentSetup, Injection, InjectionPlan, ModelCredential, SandboxLayout,
};
use stowbox_egress::{HostRule, Secret, SecretScope, Transport};
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::variables::Variables;
use stowbox_sandbox::Bind;

use super::runner::JobRunner;
use super::{context, conventions};
use crate::config::credentials::RUN_MARK;
use crate::config::http;
use crate::keeper::sandbox::{configure, program};
use crate::run::agents;

pub(super) struct AgentRunner {
    pub(super) kind: AgentKind,
    pub(super) plan: InjectionPlan,
    /// How it is asked to describe its work.
    pub(super) conventions: Option<String>,
    /// The agent's own id for the conversation that its next turn continues.
    pub(super) session: Option<String>,
}

impl AgentRunner {
    pub(super) fn install(job: &JobRunner, kind: AgentKind) -> Result<Self> {
        let (running, run) = (job.running, &job.keeper.run);
        let settings = &run.request.job.agent_settings;
        let (model, credential) = choose_model(job, kind)?;
        let credential = Arc::new(credential);
        let description = Some(credential.description().to_owned());
        run.update(|entry| (entry.record.model, entry.record.credential) = (model, description))?;

        let mut variables = job.variables.clone();
        variables.0.insert(RUN_MARK.into(), run.id.to_string());
        let notes = |note: &str| job.client.note(note);
        let installed =
            agents::install(&run.home, kind, settings.version_of(kind), &variables, &notes)?;
        let installed = if running.is_on_image { installed.on_an_image() } else { installed };
        let key = broker(job.variables, &credential)?;
        running.network.add_model(&running.sandbox, key, job.request.job.max_tokens)?;
        running.network.allow(&running.sandbox, settings.mcp_hosts()?)?;

        let mut env = running.network.inside().variables;
        env.extend(running.project_env.clone());
        let conventions = conventions::describe(job)?;
        let injection = Injection {
            settings: match settings.is_about(kind) {
                true => settings.settings.clone(),
                false => Default::default(),
            },
            mcp: settings.mcp_servers(&env),
            context: context::describe(job, conventions.as_deref())?,
            ..configure::injection(run, &running.project_env)?
        };
        let hook = program::own_command("hook");
        let setup = AgentSetup { installed: &installed, credential: &credential, hook: &hook };
        let plan = InjectionPlan::new(&injection, &SandboxLayout::default(), Some(setup))?;

        job.keeper.while_running(|| {
            if !run.request.has_git() {
                stowbox_git::init_project(&run.workspace.folder(stowbox_files::Root::Project))?;
            }
            running.inject(run, Some(&plan))?;
            let Some(repo) = &running.repo else { return Ok(()) };
            running.network.serve_git(&running.sandbox, repo, run.policy()?)
        })?;
        let binds = plan.mounts.iter().map(|mount| Bind::new(&mount.source, &mount.target, false));
        job.mount(binds.collect())?;
        Ok(Self { kind, plan, conventions, session: None })
    }
}

/// Returns the job's model and its credential. A sandbox can write `/data/config.json`, so that
/// file chooses only among the models of the provider that the user chose.
fn choose_model(job: &JobRunner, kind: AgentKind) -> Result<(Option<String>, ModelCredential)> {
    let run = &job.keeper.run;
    let settings = &run.request.job.agent_settings;
    let find = |model: Option<&str>| {
        agents::find_credential(&run.home, &run.request, kind, model, job.variables)
    };
    let users = job.request.job.model.as_deref().or(settings.model_of(kind));
    let credential = find(users)?;
    let model = match &job.request.job.model {
        Some(model) => Some(model.clone()),
        None => settings.effective_model(kind, &context::config(run)?)?,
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

/// Returns the secret with which the proxy adds the model's key, which stays outside.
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
