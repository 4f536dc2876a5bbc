//! The fresh sandbox in which git runs on a project that an agent has touched.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stowbox_files::{Root, remove_tree};
use stowbox_git::{GitSandbox, Location, Mount};
use stowbox_model::error::{Cannot, Result};
use stowbox_model::names::RunId;
use stowbox_model::process_kind::{GUEST_ARGUMENT, LANDLOCK_ARGUMENT};
use stowbox_sandbox::{
    Account, Bind, Command, Launcher, Overlay, Process, Sandbox, Spec, Stdio, landlock_command,
};

use super::git_credentials;
use super::handle::Run;
use crate::config::credentials::RUN_MARK;
use crate::config::host_paths;
use crate::state::home::make_folder;
use crate::state::trace::OrWarn;

/// In a run's scratch folder: its sandbox's `/tmp`, and what takes the changes to its image.
pub(crate) const TMP: &str = "tmp";
pub(crate) const IMAGE_ROOT: &str = "root";

/// Starts a git sandbox with the host's programs, the project, and the job's other folders to read,
/// since working trees may lie there. It has no network, and nothing injected.
pub(crate) fn start(run: &Run, mounts: &[Mount]) -> Result<Box<dyn GitSandbox>> {
    let folders = JobFolder::all(run);
    if !run.home.capabilities().requires_namespaces
        && mounts.is_empty()
        && !Launcher::spawn(GUEST_ARGUMENT)?.can_make_namespaces()?
    {
        let scratch = run.home.scratch(&run.id).join(format!("git-{}", RunId::random()?));
        make_folder(&scratch).cannot("make a folder for git")?;
        let project = run.workspace.folder(Root::Project);
        return Ok(Box::new(LandlockSandbox { run: run.id.clone(), project, folders, scratch }));
    }
    let launcher = Launcher::spawn(GUEST_ARGUMENT)?;
    let mut spec = Spec::host_image();
    spec.binds.extend(folders.iter().map(|folder| {
        Bind::new(&folder.on_host, folder.mounted_at, folder.in_job == Root::Project.mount_point())
    }));
    spec.binds.extend(mounts.iter().map(bind));
    // Git runs the job's filters here.
    for root in Root::ALL {
        let covers = git_credentials::covers_of(run, root, &spec.binds)?;
        spec.binds.extend(covers);
    }
    host_paths::prepare_binds(&run.home, &run.id, &run.request, &mut spec.binds)?;
    Ok(Box::new(NamespaceSandbox { sandbox: run.launch(launcher, spec)?, folders }))
}

/// A folder in which the job could write.
struct JobFolder {
    on_host: PathBuf,
    in_job: &'static Path,
    /// Its path in a [`NamespaceSandbox`].
    mounted_at: &'static Path,
    is_kept: bool,
    is_the_users: bool,
}

impl JobFolder {
    /// Lists the job's folders that exist, its root last.
    fn all(run: &Run) -> Vec<Self> {
        let kept = Root::ALL.map(|root| Self {
            on_host: run.workspace.folder(root),
            in_job: root.mount_point(),
            mounted_at: root.mount_point(),
            is_kept: true,
            is_the_users: run.workspace.host_folder(root).is_some(),
        });
        let scratch = run.home.scratch(&run.id);
        let changes = Overlay::changes_in(&scratch.join(IMAGE_ROOT));
        let temporary = [(scratch.join(TMP), "/tmp", "/job/tmp"), (changes, "/", "/job/root")];
        let temporary = temporary.map(|(on_host, in_job, mounted_at)| Self {
            on_host,
            in_job: Path::new(in_job),
            mounted_at: Path::new(mounted_at),
            is_kept: false,
            is_the_users: false,
        });
        kept.into_iter().chain(temporary).filter(|folder| folder.on_host.is_dir()).collect()
    }

    /// Returns the job's paths of those that stowbox may delete.
    fn deletable(folders: &[Self]) -> Vec<PathBuf> {
        folders.iter().filter(|it| !it.is_the_users).map(|it| it.in_job.to_owned()).collect()
    }

    /// Finds the job's `path` in one of `folders`, each of which stands at its `place`.
    fn locate(folders: &[Self], path: &Path, place: fn(&Self) -> &Path) -> Option<Location> {
        folders.iter().find_map(|folder| {
            let below = path.strip_prefix(folder.in_job).ok()?;
            Some(Location { path: place(folder).join(below), is_kept: folder.is_kept })
        })
    }
}

pub(crate) fn bind(mount: &Mount) -> Bind {
    Bind::new(&mount.source, &mount.target, mount.writable)
}

struct NamespaceSandbox {
    sandbox: Sandbox,
    folders: Vec<JobFolder>,
}

impl GitSandbox for NamespaceSandbox {
    fn project(&self) -> &Path {
        Root::Project.mount_point()
    }

    fn scratch(&self) -> &Path {
        Path::new("/tmp")
    }

    fn folders(&self) -> Vec<PathBuf> {
        JobFolder::deletable(&self.folders)
    }

    fn locate(&self, folder: &Path) -> Option<Location> {
        JobFolder::locate(&self.folders, folder, |found| found.mounted_at)
    }

    fn spawn(
        &self,
        argv: &[String],
        env: &BTreeMap<String, String>,
    ) -> io::Result<stowbox_git::Process> {
        let (argv, env, cwd) = (argv.to_vec(), env.clone(), self.project().to_owned());
        let command = Command { argv, env, cwd, stdio: Stdio::Pipes, account: Account::USER };
        let mut process = self.sandbox.spawn(command).map_err(io::Error::other)?;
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
        self.0.signaller().end_with_descendants(Duration::ZERO);
        self.0.wait();
    }
}

/// Confines git with Landlock, in a pod that may make no namespaces.
struct LandlockSandbox {
    run: RunId,
    project: PathBuf,
    folders: Vec<JobFolder>,
    scratch: PathBuf,
}

impl GitSandbox for LandlockSandbox {
    fn project(&self) -> &Path {
        &self.project
    }

    fn scratch(&self) -> &Path {
        &self.scratch
    }

    fn folders(&self) -> Vec<PathBuf> {
        JobFolder::deletable(&self.folders)
    }

    fn locate(&self, folder: &Path) -> Option<Location> {
        JobFolder::locate(&self.folders, folder, |found| &found.on_host)
    }

    fn spawn(
        &self,
        argv: &[String],
        env: &BTreeMap<String, String>,
    ) -> io::Result<stowbox_git::Process> {
        let folders = self.folders.iter().map(|folder| &*folder.on_host).chain([&*self.scratch]);
        let mut command = landlock_command(LANDLOCK_ARGUMENT, &Vec::from_iter(folders), argv);
        command.envs(env).env("TMPDIR", &self.scratch).env(RUN_MARK, self.run.as_str());
        stowbox_git::Process::spawn(command.current_dir(&self.project))
    }
}

impl Drop for LandlockSandbox {
    fn drop(&mut self) {
        // On failure, it is removed with the run's scratch folder.
        remove_tree(&self.scratch).or_warn("remove a scratch folder");
    }
}
