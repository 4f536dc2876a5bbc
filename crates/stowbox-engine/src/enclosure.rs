//! The fresh sandbox in which git runs on a project that an agent has touched.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stowbox_files::{Root, remove_tree};
use stowbox_git::{Enclosure, Mount};
use stowbox_sandbox::{Account, Bind, Command, Launcher, Process, Sandbox, Spec, Stdio, in_cell};

use crate::credentials::RUN_MARK;
use crate::error::{Attempt, Result};
use crate::home::make_folder;
use crate::names::RunId;
use crate::run::Run;
use crate::{CELL_ARGUMENT, GUEST_ARGUMENT, host_paths};

/// Starts one that has the project and the host's programs: no home, no network and nothing injected.
pub(crate) fn start(run: &Run, mounts: &[Mount]) -> Result<Box<dyn Enclosure>> {
    let project = run.workspace.folder(Root::Project);
    if run.home.is_in_pod()
        && mounts.is_empty()
        && !Launcher::spawn(GUEST_ARGUMENT)?.can_make_namespaces()?
    {
        let scratch = run.home.scratch(&run.id).join(format!("cell-{}", RunId::random()?));
        make_folder(&scratch).cannot("make a folder for git")?;
        return Ok(Box::new(Cell { run: run.id.clone(), project, scratch }));
    }
    let launcher = Launcher::spawn(GUEST_ARGUMENT)?;
    let mut spec = Spec::host_image();
    spec.binds.push(Bind::new(project, Root::Project.mount_point(), true));
    spec.binds.extend(mounts.iter().map(bind));
    host_paths::prepare_binds(&run.home, &run.id, &run.request, &mut spec.binds)?;
    Ok(Box::new(Sandboxed(run.launch(launcher, spec)?)))
}

pub(crate) fn bind(mount: &Mount) -> Bind {
    Bind::new(&mount.source, &mount.target, mount.writable)
}

struct Sandboxed(Sandbox);

impl Enclosure for Sandboxed {
    fn project(&self) -> &Path {
        Root::Project.mount_point()
    }

    fn scratch(&self) -> &Path {
        Path::new("/tmp")
    }

    fn spawn(
        &self,
        argv: &[String],
        env: &BTreeMap<String, String>,
    ) -> io::Result<stowbox_git::Process> {
        let (argv, env, cwd) = (argv.to_vec(), env.clone(), self.project().to_owned());
        let mut process = self
            .0
            .spawn(Command { argv, env, cwd, stdio: Stdio::Pipes, account: Account::USER })
            .map_err(io::Error::other)?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err(io::Error::other("the command came without its pipes"));
        };
        let (stdin, stdout, stderr) = (stdin.into(), stdout.into(), stderr.into());
        Ok(stowbox_git::Process { stdin, stdout, stderr, child: Box::new(Child(process)) })
    }
}

struct Child(Process);

impl stowbox_git::Child for Child {
    fn wait(&mut self) -> io::Result<i32> {
        Ok(self.0.wait().code())
    }

    fn kill(&mut self) {
        self.0.remote().end_with_descendants(Duration::ZERO);
        self.0.wait();
    }
}

/// Stands in for a sandbox in a pod that may make no namespaces.
struct Cell {
    run: RunId,
    project: PathBuf,
    scratch: PathBuf,
}

impl Enclosure for Cell {
    fn project(&self) -> &Path {
        &self.project
    }

    fn scratch(&self) -> &Path {
        &self.scratch
    }

    fn spawn(
        &self,
        argv: &[String],
        env: &BTreeMap<String, String>,
    ) -> io::Result<stowbox_git::Process> {
        let mut command = in_cell(CELL_ARGUMENT, &[&self.project, &self.scratch], argv);
        command.envs(env).env("TMPDIR", &self.scratch).env(RUN_MARK, self.run.as_str());
        stowbox_git::Process::spawn(command.current_dir(&self.project))
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        // It goes with the run's folder otherwise.
        let _ = remove_tree(&self.scratch);
    }
}
