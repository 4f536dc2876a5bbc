//! A remote, a project and an agent's shell, all in one scratch folder.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use stowbox_git::*;

pub(crate) const BRANCH: &str = "stowbox/task-1a2b";
pub(crate) const SECRET: &str = "sk-made-up-4f9c1e77";
pub(crate) const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Scripts see `$ROOT`, and can call `commit FILE TEXT`.
const PRELUDE: &str = r#"set -e
commit() { mkdir -p "$(dirname "$1")"; echo "$2" >"$1"; git add -f "$1"; git commit -qm "Write $1"; }
"#;

/// A gateway needs no git sandbox for a repository that has no filter but Git LFS.
pub(crate) fn no_git_sandbox() -> StartGitSandbox {
    std::sync::Arc::new(|| Err(io::ErrorKind::Unsupported.into()))
}

pub(crate) struct World {
    _scratch: tempfile::TempDir,
    pub(crate) root: PathBuf,
    pub(crate) project: PathBuf,
    pub(crate) policy: Policy,
    runs: Cell<u32>,
}

impl World {
    /// The remote's default branch is `trunk`. `other` is someone else's clone of it.
    pub(crate) fn new() -> Self {
        let world = Self::bare();
        world.host(
            "git init -q --bare --template= -b trunk remote.git
             git init -q --template= -b trunk other && cd other && git remote add origin ../remote.git
             mkdir docs; echo guide >docs/guide.md; echo '*.log' >.gitignore; echo kept >tracked.log
             git add -Af; commit README.md hello; git push -q origin trunk",
        );
        world
    }

    /// Makes a world with no remote yet.
    pub(crate) fn bare() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        for folder in ["home", "agent-home", "etc", "bin", "tmp", "project"] {
            fs::create_dir(root.join(folder)).unwrap();
        }
        let config = "[user]\nname = Sam\nemail = sam@example.com\n[maintenance]\nauto = false\n";
        fs::write(root.join("home/.gitconfig"), config).unwrap();
        let policy = Policy { max_file_size: 3 << 20, ..Policy::default() };
        policy.secrets.add(&stowbox_git::secrets::Kind::Stored, [SECRET]);
        let world = Self {
            _scratch: scratch,
            project: root.join("project"),
            root,
            policy,
            runs: Cell::new(0),
        };
        world.configure(None);
        world
    }

    pub(crate) fn env(&self) -> BTreeMap<String, String> {
        let root = self.root.display();
        let vars =
            [("PATH", PATH), ("HOME", &format!("{root}/home")), ("GIT_CONFIG_NOSYSTEM", "1")];
        vars.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    pub(crate) fn git(&self) -> HostGit {
        HostGit::new(&self.env())
    }

    pub(crate) fn mirrors(&self) -> Mirrors {
        Mirrors::new(self.root.join("mirrors"))
    }

    pub(crate) fn request(&self) -> RepoRequest {
        RepoRequest {
            remote: Remote::parse("remote.git", &self.root).unwrap().0,
            fork: None,
            base: None,
            branch: BRANCH.parse().unwrap(),
            depth: None,
            identity: Identity::default(),
        }
    }

    /// The folder of the latest run's repository.
    pub(crate) fn run_dir(&self) -> PathBuf {
        self.root.join(format!("run-{}", self.runs.get()))
    }

    pub(crate) fn create(&self, git: &HostGit, request: RepoRequest) -> Result<RunRepo> {
        self.runs.set(self.runs.get() + 1);
        RunRepo::create(git, &self.mirrors(), &self.run_dir(), request)
    }

    pub(crate) fn start_with(&self, request: RepoRequest) -> RunRepo {
        let repo = self.create(&self.git(), request).unwrap();
        assert_eq!(repo.check_out(&self.project).unwrap(), Checkout::Done);
        repo
    }

    pub(crate) fn start(&self) -> RunRepo {
        self.start_with(self.request())
    }

    /// Starts another run in the project that the last one left.
    pub(crate) fn take_up(&self, branch: &str) -> RunRepo {
        let request = RepoRequest { branch: branch.parse().unwrap(), ..self.request() };
        let repo = self.create(&self.git(), request).unwrap();
        assert_eq!(repo.resume(&self.sandbox()).unwrap(), Resumed::default());
        repo
    }

    /// The latest run's repository, as a later process finds it.
    pub(crate) fn reopen(&self) -> RunRepo {
        RunRepo::open(&self.git(), &self.run_dir()).unwrap().unwrap()
    }

    /// Starts a gateway, and returns its port too.
    pub(crate) fn serve(&self, repo: &RunRepo) -> (Gateway, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        self.configure(Some((repo, port)));
        (Gateway::start(listener, repo, self.policy.clone(), no_git_sandbox()).unwrap(), port)
    }

    pub(crate) fn configure(&self, gateway: Option<(&RunRepo, u16)>) {
        let (etc, bin) = (self.root.join("etc"), self.root.join("bin"));
        let layout = Layout { project: self.project.clone(), etc, bin, ..Layout::default() };
        let injected: Vec<_> = self.policy.injected.iter().map(|file| file.path.clone()).collect();
        let port = gateway.map(|(_, port)| port);
        let mut config = SandboxConfig::new(&layout, &Identity::default(), port, &injected);
        if let Some((repo, port)) = gateway {
            config.add_submodules(&layout, repo, port).unwrap();
        }
        for file in config.files {
            fs::write(&file.path, file.content).unwrap();
            let mode = if file.executable { 0o755 } else { 0o644 };
            fs::set_permissions(&file.path, fs::Permissions::from_mode(mode)).unwrap();
        }
    }

    pub(crate) fn sandbox(&self) -> HostSandbox {
        HostSandbox {
            project: self.project.clone(),
            scratch: self.root.join("tmp"),
            spawns_left: Cell::new(u32::MAX),
        }
    }

    pub(crate) fn rescue_in(&self, repo: &RunRepo, sandbox: &HostSandbox) -> Result<Rescue> {
        repo.rescue(sandbox, RescueRequest { policy: &self.policy, message: "Do the task" })
    }

    /// Rescues and pushes, and checks that a later process doing so again changes nothing.
    #[track_caller]
    pub(crate) fn finish(&self, repo: &RunRepo) -> (Rescue, Delivery) {
        let rescue = self.rescue_in(repo, &self.sandbox()).unwrap();
        assert_eq!(rescue.branch_not_updated, None);
        let delivery = repo.push(&rescue).unwrap();
        let later = self.reopen();
        assert_eq!(self.rescue_in(&later, &self.sandbox()).unwrap(), rescue);
        assert_eq!(later.push(&rescue).unwrap(), delivery);
        (rescue, delivery)
    }

    fn shell(&self, dir: &Path, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.arg("-c").arg(format!("{PRELUDE}{script}")).current_dir(dir);
        command
            .env_clear()
            .envs(self.env())
            .env("ROOT", &self.root)
            .env("SECRET", SECRET)
            .env("BRANCH", BRANCH);
        command
    }

    /// Runs a script as the user, in the scratch folder.
    #[track_caller]
    pub(crate) fn host(&self, script: &str) -> String {
        succeeded(self.shell(&self.root, script).output().unwrap())
    }

    /// Runs a git command in the remote.
    #[track_caller]
    pub(crate) fn remote(&self, command: &str) -> String {
        self.host(&format!("git -C remote.git {command}"))
    }

    /// The paths on one of the remote's branches, with spaces between.
    #[track_caller]
    pub(crate) fn files(&self, branch: &str) -> String {
        self.remote(&format!("ls-tree -r --name-only '{branch}'")).replace('\n', " ")
    }

    pub(crate) fn branches(&self) -> String {
        self.remote("for-each-ref --format='%(refname:lstrip=2)'").replace('\n', " ")
    }

    /// The content of every object that the remote has.
    pub(crate) fn all_content(&self) -> String {
        self.remote("cat-file --batch-all-objects --batch")
    }

    fn agent_output(&self, script: &str) -> Output {
        let mut command = self.shell(&self.project, script);
        command
            .env_remove("GIT_CONFIG_NOSYSTEM")
            .env("GIT_CONFIG_SYSTEM", self.root.join("etc/gitconfig"));
        command.env("HOME", self.root.join("agent-home")).env("GIT_EDITOR", "true");
        command.env("PATH", format!("{}/bin:{PATH}", self.root.display())).output().unwrap()
    }

    /// Runs a script as the agent, in the project.
    #[track_caller]
    pub(crate) fn agent(&self, script: &str) -> String {
        succeeded(self.agent_output(script))
    }

    /// Runs a script of the agent's that must fail, and returns its errors.
    #[track_caller]
    pub(crate) fn refused(&self, script: &str) -> String {
        let output = self.agent_output(script);
        assert!(!output.status.success(), "{script} succeeded");
        String::from_utf8_lossy(&output.stderr).into_owned()
    }
}

#[track_caller]
pub(crate) fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

#[track_caller]
pub(crate) fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}

pub(crate) fn withheld(rescue: &Rescue) -> Vec<(&str, Reason)> {
    rescue.withheld.iter().map(|what| (what.path.as_str(), what.reason)).collect()
}

/// A git sandbox of plain processes, which can be set to fail after a number of commands.
pub(crate) struct HostSandbox {
    project: PathBuf,
    scratch: PathBuf,
    pub(crate) spawns_left: Cell<u32>,
}

impl GitSandbox for HostSandbox {
    fn project(&self) -> &Path {
        &self.project
    }

    fn scratch(&self) -> &Path {
        &self.scratch
    }

    fn spawn(&self, argv: &[String], env: &BTreeMap<String, String>) -> io::Result<Process> {
        self.spawns_left
            .set(self.spawns_left.get().checked_sub(1).ok_or(io::ErrorKind::BrokenPipe)?);
        Process::spawn(
            Command::new(&argv[0])
                .args(&argv[1..])
                .env_clear()
                .envs(env)
                .current_dir(&self.project),
        )
    }
}
