//! Turns the `setup` setting and a project's files into steps.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use stowbox_files::Root;
use stowbox_model::request::RunRequest;
use stowbox_model::request::setup::Setup;

use super::cache::Cache;
use super::environments::Environments;
use super::inputs::ProjectFolder;
use super::tool::{Ecosystem, Tool};
use super::venvs;

const VENV: &str = ".venv";
/// In a host folder, `.venv` is the user's, and holds the host's paths.
const VENV_IN_PLACE: &str = ".venv-stowbox";

pub(crate) struct Plan {
    pub(crate) steps: Vec<SetupStep>,
    /// The tools that the project's lock files call for, whether or not the steps run them.
    pub(super) tools: Vec<Tool>,
    /// The virtual environment that the steps make, from the project's root.
    venv: Option<PathBuf>,
    /// The commands of each given script, and of each that it names. Only a host folder needs them.
    scripts: Vec<Vec<venvs::Command>>,
}

/// What is run, or skipped, as a whole.
#[derive(Clone, Default)]
pub(crate) struct SetupStep {
    /// Names it from one run to the next.
    pub(super) name: String,
    /// Where it runs, from the project's root.
    pub(crate) folder: PathBuf,
    pub(crate) scripts: Vec<SetupScript>,
    /// What must be installed, and a script that succeeds if it is.
    pub(crate) requirement: Option<(&'static str, String)>,
    /// Some of what it installs is in the package cache.
    pub(crate) installs_into_cache: bool,
    /// What it fills, even if that was there before.
    pub(super) output: Option<PathBuf>,
    /// The sandbox's own environments in a host folder, which it may fill too.
    pub(crate) environments: Vec<PathBuf>,
    ecosystems: Vec<Ecosystem>,
    /// The user's folder that it may install into, which is no part of the workspace.
    host_home: Option<PathBuf>,
    /// The id of the image that it runs on. What one has built may not run on another.
    pub(crate) image: Option<String>,
}

#[derive(Clone)]
pub(crate) struct SetupScript {
    /// What notes and errors call it.
    pub(crate) title: String,
    pub(crate) text: String,
}

impl Plan {
    /// `workdir` is from the project's root. The nearest folder with a lock file, from there up,
    /// is the one to set up.
    pub(crate) fn new(request: &RunRequest, project: &ProjectFolder, workdir: &Path) -> Self {
        let mut found = workdir.ancestors().map(|folder| (folder, project.tools_in(folder)));
        let (folder, tools) =
            found.find(|(_, tools)| !tools.is_empty()).unwrap_or((Path::new(""), Vec::new()));
        let venv = folder.join(if request.sandbox.dir.is_some() { VENV_IN_PLACE } else { VENV });
        let mut steps = match &request.sandbox.setup {
            Setup::None => Vec::new(),
            Setup::Auto => {
                tools.iter().map(|tool| SetupStep::for_tool(*tool, folder, &venv)).collect()
            }
            Setup::Commands(commands) => vec![SetupStep::for_commands(commands, &tools, request)],
        };
        // With no shared cache, the tools keep theirs in HOME.
        let has_cache = Cache::key(request).is_some();
        steps.iter_mut().for_each(|step| step.installs_into_cache &= has_cache);
        let venv = steps.iter().find_map(|step| step.output.clone().filter(|path| *path == venv));
        let has_host_folder = request.sandbox.dir.is_some() || request.sandbox.home.is_some();
        let scripts = match &request.sandbox.setup {
            Setup::Commands(commands) if has_host_folder => {
                commands.iter().flat_map(|it| read_scripts(it, project, request)).collect()
            }
            _ => Vec::new(),
        };
        Self { steps, tools, venv, scripts }
    }

    /// Returns the variables that point its tools at `cache`, or else at a folder in HOME.
    pub(crate) fn cache_variables(&self, cache: Option<&Cache>) -> BTreeMap<String, String> {
        Cache::variables(cache, &self.tools)
    }

    /// Returns the variables that lead the job to what the steps install.
    pub(crate) fn variables(&self) -> BTreeMap<String, String> {
        let Some(venv) = &self.venv else { return BTreeMap::new() };
        let venv = Root::Project.mount_point().join(venv).display().to_string();
        ["VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"].map(|name| (name.into(), venv.clone())).into()
    }

    /// Makes the steps responsible for the sandbox's own `environments`, which start empty.
    pub(crate) fn install_into(&mut self, environments: &Environments) {
        for step in self.steps.iter_mut().filter(|it| it.ecosystems.contains(&Ecosystem::Node)) {
            step.environments = environments.paths().map(Path::to_owned).collect();
        }
    }

    /// Says whether the steps are the user's commands, which may write anywhere.
    pub(super) fn has_commands(&self) -> bool {
        self.steps.iter().any(|step| step.requirement.is_none())
    }

    /// Returns the `node_modules` that the steps are known to fill.
    pub(super) fn node_modules(&self) -> impl Iterator<Item = &Path> {
        let outputs = self.steps.iter().filter_map(|step| step.output.as_deref());
        let is_used = !self.tools.contains(&Tool::ModernYarn);
        outputs.filter(move |path| is_used && path.ends_with("node_modules"))
    }

    /// Returns the virtual environments that given commands, or scripts that those name, are seen to make.
    pub(super) fn named_venvs(&self) -> impl Iterator<Item = PathBuf> {
        self.scripts.iter().flat_map(|commands| venvs::made_by(commands))
    }

    /// Says whether they name a folder of HOME from which npm installs into `node_modules`, a path from there.
    pub(super) fn installs_in_home(&self, node_modules: &Path) -> bool {
        self.scripts.iter().flatten().flat_map(venvs::named_in_home).any(|named| {
            let below = node_modules.strip_prefix(named).ok().and_then(Path::to_str);
            matches!(below, Some("" | "node_modules" | "lib/node_modules"))
        })
    }

    /// Says whether the host's settings for this ecosystem matter.
    pub(super) fn uses(&self, ecosystem: Ecosystem) -> bool {
        self.steps.iter().any(|step| step.ecosystems.contains(&ecosystem))
    }
}

/// Splits a given command, and the scripts that it names, which get the variables that it sets.
fn read_scripts(
    command: &str,
    project: &ProjectFolder,
    request: &RunRequest,
) -> Vec<Vec<venvs::Command>> {
    let mut variables = request.sandbox.env.clone();
    let own = venvs::commands(command, &mut variables);
    let named = project.named_in(command, &BTreeSet::new());
    let scripts = named.iter().filter(|path| path.extension().is_none_or(|it| it == "sh"));
    let split = |path: &PathBuf| venvs::commands(&project.text(path), &mut variables.clone());
    scripts.map(split).chain([own]).collect()
}

impl SetupStep {
    fn for_tool(tool: Tool, folder: &Path, venv: &Path) -> Self {
        Self {
            name: format!("{:?} in /{}", tool.ecosystem(), folder.display()),
            folder: folder.to_owned(),
            scripts: vec![SetupScript { title: tool.command().into(), text: tool.script() }],
            requirement: Some(tool.requirement()),
            installs_into_cache: tool.installs_into_cache(),
            output: match tool.ecosystem() {
                Ecosystem::Node => Some(folder.join("node_modules")),
                Ecosystem::Python => Some(venv.to_owned()),
                Ecosystem::Rust => None,
            },
            ecosystems: vec![tool.ecosystem()],
            ..Self::default()
        }
    }

    /// Any command may depend on an earlier one, so together they are one step.
    fn for_commands(commands: &[String], tools: &[Tool], request: &RunRequest) -> Self {
        let script =
            |command: &String| SetupScript { title: command.clone(), text: command.clone() };
        Self {
            name: "commands".into(),
            scripts: commands.iter().map(script).collect(),
            installs_into_cache: tools.iter().any(|tool| tool.installs_into_cache()),
            ecosystems: Ecosystem::ALL.into(),
            host_home: request.sandbox.home.clone(),
            ..Self::default()
        }
    }

    /// Hashes all that decides what the step installs. Nothing in `installed` is searched.
    pub(super) fn fingerprint(
        &self,
        project: &ProjectFolder,
        installed: &BTreeSet<PathBuf>,
    ) -> String {
        let mut hasher = blake3::Hasher::new();
        // A virtual environment works only with the Python that made it.
        let python = self.ecosystems.contains(&Ecosystem::Python).then_some("/usr/bin/python3");
        let python = python.and_then(|path| fs::canonicalize(path).ok());
        let scripts: Vec<_> = self.scripts.iter().map(|script| &script.text).collect();
        let places = (&self.output, &self.host_home, self.installs_into_cache);
        let setting = (scripts, places, env::consts::ARCH, python, &self.image);
        hasher.update(format!("{setting:?}\n").as_bytes());
        for path in &self.environments {
            hasher.update(format!("{path:?}\n").as_bytes());
        }

        let mut inputs = project.manifests(&self.folder, &self.ecosystems, installed);
        if self.requirement.is_none() {
            inputs.extend(
                self.scripts.iter().flat_map(|script| project.named_in(&script.text, installed)),
            );
        }
        inputs.iter().for_each(|path| project.hash(path, &mut hasher));
        hasher.finalize().to_string()
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn write(folder: &TempDir, files: &[(&str, &str)]) {
        for (name, content) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
    }

    fn plan(files: &[(&str, &str)], setup: Setup, workdir: &str) -> (TempDir, ProjectFolder, Plan) {
        let folder = TempDir::new().unwrap();
        write(&folder, files);
        let project = ProjectFolder::open(folder.path()).unwrap();
        let mut request = RunRequest::default();
        request.sandbox.setup = setup;
        let plan = Plan::new(&request, &project, workdir.as_ref());
        (folder, project, plan)
    }

    #[test]
    fn each_ecosystem_gets_one_tool() {
        let tools = |files: &[(&str, &str)]| plan(files, Setup::Auto, "").2.tools;
        let all = ["package-lock.json", "yarn.lock", "requirements.txt", "uv.lock", "Cargo.lock"];
        assert_eq!(tools(&all.map(|name| (name, ""))), [Tool::ClassicYarn, Tool::Uv, Tool::Cargo]);
        assert_eq!(tools(&[("yarn.lock", "# a\r\n\r\n__metadata:\r\n")]), [Tool::ModernYarn]);
        assert_eq!(tools(&[("package.json", "{}"), ("Cargo.lock/x", "")]), []);

        let manifest = ("package.json", "\u{feff}{\"packageManager\": \"npm@11.0.0\"}");
        let both = [("pnpm-lock.yaml", ""), ("package-lock.json", ""), manifest];
        assert_eq!(tools(&both), [Tool::Npm]);
    }

    #[test]
    fn the_nearest_folder_with_a_lock_file_is_set_up() {
        let files = [("Cargo.lock", ""), ("web/yarn.lock", "")];
        for (workdir, folder) in [("", ""), ("docs", ""), ("web", "web"), ("web/src", "web")] {
            let steps = plan(&files, Setup::Auto, workdir).2.steps;
            assert_eq!(steps.iter().map(|step| &step.folder).collect::<Vec<_>>(), [folder]);
        }
    }

    #[test]
    fn a_fingerprint_follows_the_inputs_and_nothing_else() {
        let files = [
            ("requirements.txt", "-r deps/base.txt\r\n"),
            ("Makefile", "deps:\n\tsh more.sh > made/log\n"),
            ("deps/base.txt", "-r ../requirements.txt\n--constraint=pins.txt\n"),
        ];
        let setup = Setup::Commands(vec!["sh './tools/setup.sh' --fast && make".into()]);
        let (folder, project, plan) = plan(&files, setup, "");
        let fingerprint = || plan.steps[0].fingerprint(&project, &["made".into()].into());
        for (name, is_input) in [
            ("deps/pins.txt", true),
            ("tools/setup.sh", true),
            ("packages/api/package.json", true),
            ("more.sh", true),
            ("made/log", false),
            ("src/main.py", false),
            ("node_modules/a/package.json", false),
            ("made/package.json", false),
        ] {
            let before = fingerprint();
            write(&folder, &[(name, "new")]);
            assert_eq!(fingerprint() != before, is_input, "{name}");
        }
    }
}
