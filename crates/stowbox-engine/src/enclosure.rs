//! The fresh sandbox in which git runs on a project that an agent has touched.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use stowbox_files::Root;
use stowbox_sandbox::{Account, Bind, Command, Launcher, Process, Sandbox, Spec, Stdio};

use crate::GUEST_ARGUMENT;
use crate::error::Result;
use crate::run::Run;

/// It has the project and the host's programs: no home, no network and nothing injected.
pub(crate) struct Enclosure(Sandbox);

impl Enclosure {
    pub(crate) fn start(run: &Run, mounts: &[stowbox_git::Mount]) -> Result<Self> {
        let launcher = Launcher::spawn(GUEST_ARGUMENT)?;
        let mut spec = Spec::host_image();
        spec.binds.push(Bind::new(
            run.workspace.folder(Root::Project),
            Root::Project.mount_point(),
            true,
        ));
        spec.binds.extend(mounts.iter().map(bind));
        run.launch(launcher, spec).map(Self)
    }
}

pub(crate) fn bind(mount: &stowbox_git::Mount) -> Bind {
    Bind::new(&mount.source, &mount.target, mount.writable)
}

impl stowbox_git::Enclosure for Enclosure {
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
