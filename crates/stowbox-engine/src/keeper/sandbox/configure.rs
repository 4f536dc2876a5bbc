//! Turns a run's settings into the files and variables that its sandbox is given.

use std::collections::BTreeMap;

use stowbox_agents::{GitIdentity, Injection, InjectionPlan, SandboxLayout};
use stowbox_git::{RunRepo, SandboxConfig, SandboxFile};
use stowbox_model::agent_settings::AgentSettings;
use stowbox_model::error::Result;
use stowbox_sandbox::{GeneratedFile, USER_HOME};

use super::network::{GATEWAY_PORT, Network};
use crate::run::handle::Run;
use crate::run::images::OWN_FOLDER;
use crate::run::{byproducts, injection, project_files};

/// Returns the part of the settings that is the same for every agent, and for none.
pub(crate) fn injection(run: &Run, variables: &BTreeMap<String, String>) -> Result<Injection> {
    let request = &run.request;
    let AgentSettings { scope, system_prompt, instructions, skills, commands, scripts, .. } =
        project_files::agent_settings_of(run)?;
    let (name, email) = request.git.author();
    let has_identity = request.git.author_name.is_some() || request.git.author_email.is_some();
    Ok(Injection {
        system_prompt,
        instructions,
        skills,
        commands,
        scripts,
        scope,
        variables: variables.clone(),
        git: has_identity.then(|| GitIdentity { name: name.into(), email: email.into() }),
        // With another HOME, the agent would not find what is written into the workspace's.
        home_is_users: request.sandbox.home.is_some()
            || variables.get("HOME").is_some_and(|home| home != USER_HOME),
        ..Injection::default()
    })
}

/// Returns what a sandbox gets at its start. With nothing configured, that costs nothing.
pub(crate) fn plan_without_agent(
    run: &Run,
    variables: &BTreeMap<String, String>,
) -> Result<Option<InjectionPlan>> {
    let injection = injection(run, variables)?;
    let is_bare = variables.is_empty()
        && injection.git.is_none()
        && run.request.job.agent_settings == AgentSettings::default();
    let plan = || InjectionPlan::new(&injection, &SandboxLayout::default(), None);
    Ok((!is_bare).then(plan).transpose()?)
}

/// Writes `plan` into the workspace, in place of any earlier one. Returns the read-only files that go
/// with it, git's and the proxy's among them, and adds their variables to `env`.
pub(crate) fn inject(
    run: &Run,
    plan: Option<&InjectionPlan>,
    network: &Network,
    repo: Option<&RunRepo>,
    is_on_image: bool,
    env: &mut BTreeMap<String, String>,
) -> Result<Vec<GeneratedFile>> {
    let mut files = Vec::new();
    if let Some(plan) = plan {
        injection::withdraw(run)?;
        run.effect("inject", || injection::apply(run, plan))?;
        files.extend(plan.files.iter().map(|file| GeneratedFile {
            path: file.path.clone(),
            content: file.bytes.clone(),
            executable: file.mode & 0o100 != 0,
        }));
    }

    let proxy = network.inside();
    env.extend(proxy.variables);
    files.extend(proxy.files.into_iter().map(|(path, text)| GeneratedFile::new(path, text)));
    files.extend(git_files(run, repo, is_on_image, env)?);
    Ok(files)
}

/// Returns git's files, which lead to the gateway and hide what was injected and the byproducts.
pub(crate) fn git_files(
    run: &Run,
    repo: Option<&RunRepo>,
    is_on_image: bool,
    env: &mut BTreeMap<String, String>,
) -> Result<Vec<GeneratedFile>> {
    let mut hidden = byproducts::read(run)?.hidden();
    // One that is a file is there, empty, before setup, and so is not known as setup's.
    hidden.extend(run.read(|entry| entry.progress.environments.clone()));
    hidden.extend(injection::all(run)?.project_files().into_iter().map(|file| file.path));
    let mut layout = stowbox_git::Layout::default();
    if is_on_image {
        layout.etc = OWN_FOLDER.into();
    }
    let (identity, gateway) = (run.request.git.identity()?, repo.map(|_| GATEWAY_PORT));
    let mut git = SandboxConfig::new(&layout, &identity, gateway, &hidden);
    repo.iter().try_for_each(|repo| git.add_submodules(&layout, repo, GATEWAY_PORT))?;
    env.extend(git.env);
    let file =
        |SandboxFile { path, content, executable }| GeneratedFile { path, content, executable };
    Ok(git.files.into_iter().map(file).collect())
}
