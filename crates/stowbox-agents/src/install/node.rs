//! Finds the host's Node, and the least that must be mounted for it to run inside.

use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AgentMount, on_path, run};
use crate::{AgentKind, EnvVars, Error, Result, SandboxLayout};

/// A script that has Node describe itself, which sees through the shims of version managers.
const DESCRIBE: &str = "JSON.stringify({program: process.execPath, version: process.versions.node, \
                        libraries: process.report.getReport().sharedObjects})";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct NodeRuntime {
    program: PathBuf,
    version: String,
    /// The shared libraries that the sandbox's own system lacks.
    libraries: Vec<PathBuf>,
}

impl NodeRuntime {
    /// Returns the first Node on PATH that is new enough and can be mounted.
    pub(super) fn find(agent: AgentKind, oldest: (u32, u32), env: &EnvVars) -> Result<Self> {
        let mut first_problem = None;
        for program in on_path("node", env) {
            let problem = match Self::describe(&program, env) {
                Err(error) => format!("does not run: {error}"),
                Ok(node) if node.release() < oldest => format!("is {}", node.version),
                Ok(node) => {
                    match node.libraries.iter().find(|path| node.relative(path).is_none()) {
                        Some(stray) => format!("needs {}, outside its own folder", stray.display()),
                        None => return Ok(node),
                    }
                }
            };
            first_problem.get_or_insert(format!("{} {problem}", program.display()));
        }
        let problem = first_problem.unwrap_or_else(|| "there is none on PATH".into());
        Err(Error::Node { agent, needed: format!("{}.{}", oldest.0, oldest.1), problem })
    }

    pub(super) fn on_an_image(self) -> Self {
        match is_system(&self.program) {
            true => Self { program: "node".into(), libraries: Vec::new(), ..self },
            false => self,
        }
    }

    pub(super) fn inside(&self, layout: &SandboxLayout) -> PathBuf {
        if is_system(&self.program) { self.program.clone() } else { layout.own("node/bin/node") }
    }

    /// Returns mounts of single files, never a folder: a private Node usually lives in someone's
    /// home.
    pub(super) fn mounts(&self, layout: &SandboxLayout) -> Vec<AgentMount> {
        let mount = |path: &PathBuf, target| AgentMount {
            source: path.canonicalize().unwrap_or_else(|_| path.clone()),
            target,
        };
        let program =
            (!is_system(&self.program)).then(|| mount(&self.program, self.inside(layout)));
        let libraries = self.libraries.iter().filter_map(|library| {
            Some(mount(library, layout.own("node").join(self.relative(library)?)))
        });
        program.into_iter().chain(libraries).collect()
    }

    fn describe(program: &Path, env: &EnvVars) -> io::Result<Self> {
        let mut answer = tempfile::tempfile()?;
        let mut command = Command::new(program);
        command.args(["-p", DESCRIBE]).env_clear().envs(env).current_dir("/");
        command.stdin(Stdio::null()).stdout(answer.try_clone()?).stderr(Stdio::null());
        if !run(&mut command, Duration::from_secs(30))?.is_some_and(|status| status.success()) {
            return Err(io::Error::other("it failed to report its version"));
        }
        answer.rewind()?;
        let mut node: Self = serde_json::from_reader(io::BufReader::new(answer))?;
        node.libraries.retain(|library| library.is_absolute() && !is_system(library));
        Ok(node)
    }

    fn release(&self) -> (u32, u32) {
        let mut numbers = self.version.split('.').map(|number| number.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }

    /// Where `library` is in Node's own folder. Node finds it there relative to the program.
    fn relative(&self, library: &Path) -> Option<PathBuf> {
        let prefix = self.program.parent()?.parent()?;
        let folder = library.parent()?.canonicalize().ok()?;
        Some(folder.strip_prefix(prefix).ok()?.join(library.file_name()?))
    }
}

/// Returns whether the sandbox already has `path`. A bare name is looked up there.
fn is_system(path: &Path) -> bool {
    path.is_relative() || ["/usr", "/lib", "/lib64"].iter().any(|folder| path.starts_with(folder))
}
