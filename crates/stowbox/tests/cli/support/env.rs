//! A scratch machine: an empty HOME, a cleared environment and a state directory of its own.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Output, Running, text, wait_until};

const BINARY: &str = env!("CARGO_BIN_EXE_stowbox");
/// Whom root becomes in order to test as an ordinary user.
const ORDINARY_ID: u32 = 54_321;

pub(crate) struct TestEnv {
    root: TempDir,
    binary: PathBuf,
    user: Option<u32>,
    variables: BTreeMap<String, String>,
}

impl TestEnv {
    /// Runs stowbox as whoever runs the tests.
    pub(crate) fn new() -> Self {
        Self::with_user(None)
    }

    /// Runs stowbox as an ordinary user, even if root runs the tests.
    pub(crate) fn ordinary() -> Self {
        Self::with_user(rustix::process::geteuid().is_root().then_some(ORDINARY_ID))
    }

    /// Returns an ordinary user's machine and, if root runs the tests, root's.
    pub(crate) fn for_each_user() -> Vec<Self> {
        let as_root = rustix::process::geteuid().is_root().then(Self::new);
        [Self::ordinary()].into_iter().chain(as_root).collect()
    }

    fn with_user(user: Option<u32>) -> Self {
        let root = tempfile::Builder::new().prefix("stowbox-test-").tempdir().unwrap();
        let mut env = Self { root, binary: BINARY.into(), user, variables: BTreeMap::new() };
        if user.is_some() {
            // The build may be in a folder that only root can enter.
            env.binary = env.path("stowbox");
            if fs::hard_link(BINARY, &env.binary).is_err() {
                // A descriptor of ours could reach another test's child, and keep the copy busy.
                let copied = Command::new("cp").arg(BINARY).arg(&env.binary).status().unwrap();
                assert!(copied.success());
            }
            chown(env.root.path(), user, user).unwrap();
        }
        env.make_folder("home");
        env.set("HOME", env.path("home").display());
        env.set("STOWBOX_HOME", env.path("state").display());
        env.set("PATH", "/usr/local/bin:/usr/bin:/bin");
        env.choose_database();
        env
    }

    fn choose_database(&mut self) {
        if std::env::var("STOWBOX_TEST_DATABASE").is_ok_and(|kind| kind == "postgres") {
            self.set("STOWBOX_DATABASE", super::new_database(self));
        }
    }

    /// Goes on with an empty state directory and an empty database.
    pub(crate) fn lose_state(&mut self) {
        fs::remove_dir_all(self.state("")).unwrap();
        self.choose_database();
    }

    /// Keeps the state in SQLite whatever the suite runs on, for a test that opens the file, or whose
    /// network namespace has no way to PostgreSQL.
    pub(crate) fn on_sqlite(mut self) -> Self {
        self.unset("STOWBOX_DATABASE");
        self
    }

    pub(crate) fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.variables.insert(name.into(), value.to_string());
        self
    }

    pub(crate) fn unset(&mut self, name: &str) -> &mut Self {
        self.variables.remove(name);
        self
    }

    /// Returns a path in the scratch folder, which is also the working directory of commands.
    pub(crate) fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(relative)
    }

    /// Returns a path in the state directory.
    pub(crate) fn state(&self, relative: impl AsRef<Path>) -> PathBuf {
        Path::new(&self.variables["STOWBOX_HOME"]).join(relative)
    }

    /// Returns the host path of a file in a workspace's project.
    pub(crate) fn project_file(&self, workspace: &str, name: &str) -> PathBuf {
        self.state("workspaces").join(workspace).join("project").join(name)
    }

    pub(crate) fn make_folder(&self, relative: impl AsRef<Path>) -> PathBuf {
        let path = self.path(relative);
        if !path.exists() {
            self.make_folder(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            chown(&path, self.user, self.user).unwrap();
        }
        path
    }

    /// Writes a file, and its parents, as the user. One that starts with `#!` is executable.
    pub(crate) fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        self.make_folder(path.parent().unwrap());
        fs::write(&path, &content).unwrap();
        chown(&path, self.user, self.user).unwrap();
        if content.as_ref().starts_with(b"#!") {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        }
        path
    }

    /// Has the next process that reaches the crash point `point` killed there.
    pub(crate) fn die_at(&self, point: &str) {
        let hook = format!("#!/bin/sh\n[ $1 = {point} ] && mv $0 $0.used && kill -9 $PPID\n");
        self.write("crash-hook", hook);
    }

    pub(crate) fn read(&self, relative: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }

    /// Prepares any program, as the user and with the scratch environment.
    pub(crate) fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir(self.root.path());
        if let Some(id) = self.user {
            command.uid(id).gid(id);
        }
        command
    }

    /// Returns the path of stowbox, for a shell script.
    pub(crate) fn binary(&self) -> &str {
        self.binary.to_str().unwrap()
    }

    /// Prepares stowbox.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&self.binary);
        command.args(arguments);
        command
    }

    /// Runs stowbox to its end, with an empty stdin.
    pub(crate) fn stowbox(&self, arguments: &[&str]) -> Output {
        self.stowbox_with_input(arguments, "")
    }

    pub(crate) fn stowbox_with_input(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Output {
        self.spawn(arguments).finish_with_input(input.as_ref())
    }

    /// Starts stowbox, with a stdin that stays open.
    pub(crate) fn spawn(&self, arguments: &[&str]) -> Running {
        Running::start(self.command(arguments))
    }

    /// Runs a shell script on the host, and returns its stdout. It must succeed.
    #[track_caller]
    pub(crate) fn host(&self, script: &str) -> String {
        let mut command = self.program("sh");
        command.args(["-ec", script]);
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "Test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.test");
        }
        Running::start(command).finish().success().stdout()
    }

    /// Runs `stowbox run OPTIONS -- sh -ec SCRIPT`.
    pub(crate) fn run(&self, options: &[&str], script: &str) -> Output {
        self.start_run(options, script).finish()
    }

    pub(crate) fn start_run(&self, options: &[&str], script: &str) -> Running {
        self.spawn(&[&["run"], options, &["--", "sh", "-ec", script]].concat())
    }

    /// Runs a script in a new sandbox, and returns the run's record. It must succeed.
    #[track_caller]
    pub(crate) fn record_of(&self, options: &[&str], script: &str) -> Value {
        self.run(&[options, &["--json"]].concat(), script).success().json()
    }

    /// Makes a sandbox, and returns its id.
    #[track_caller]
    pub(crate) fn create(&self, options: &[&str]) -> String {
        self.stowbox(&[&["create"], options].concat()).success().stdout().trim().to_owned()
    }

    pub(crate) fn exec(&self, id: &str, script: &str) -> Output {
        self.stowbox(&["exec", id, "--", "sh", "-ec", script])
    }

    #[track_caller]
    pub(crate) fn show(&self, id: &str) -> Value {
        self.stowbox(&["show", id, "--json"]).success().json()
    }

    /// Returns the records that are not done.
    pub(crate) fn ps(&self) -> Vec<Value> {
        self.stowbox(&["ps", "--json"]).success().json().as_array().unwrap().clone()
    }

    /// Waits until a run's project holds `name`, and returns that run's record.
    #[track_caller]
    pub(crate) fn wait_for_file(&self, name: &str) -> Value {
        let mut found = None;
        wait_until(&format!("a run has written {name}"), || {
            found = self
                .ps()
                .into_iter()
                .find(|record| self.project_file(text(record, "workspace"), name).exists());
            found.is_some()
        });
        found.unwrap()
    }

    /// Says whether any process has the state directory open or mounted.
    pub(crate) fn has_process(&self) -> bool {
        let state = self.state("").components().collect::<PathBuf>();
        let mentions_state =
            |text: &[u8]| String::from_utf8_lossy(text).contains(&*state.to_string_lossy());
        // A test may have mounted the directory itself, which every process then shows.
        let own_mounts = fs::read("/proc/self/mountinfo").unwrap();
        let is_ours = |process: &Path| {
            let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
            let mut open_files = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
            let is_sandbox =
                |mounts: Vec<u8>| mentions_state(&mounts) && !mentions_state(&own_mounts);
            open_files.any(|path| path.starts_with(&state))
                || fs::read(process.join("mountinfo")).is_ok_and(is_sandbox)
        };
        fs::read_dir("/proc").unwrap().flatten().any(|entry| is_ours(&entry.path()))
    }

    /// Checks that no run is unfinished, and that no process, mount or scratch folder remains.
    #[track_caller]
    pub(crate) fn assert_nothing_left(&self) {
        assert_eq!(self.ps(), Vec::<Value>::new());
        // A sweeper that a run started in the background ends by itself.
        wait_until("no process uses the state directory", || !self.has_process());
        for folder in ["runs", "trash"] {
            let left: Vec<_> = fs::read_dir(self.state(folder)).into_iter().flatten().collect();
            assert!(left.is_empty(), "{left:?}");
        }
    }
}

impl Drop for TestEnv {
    fn drop(&mut self) {
        let listed = serde_json::from_slice(&self.stowbox(&["ps", "--json"]).stdout_bytes);
        for record in listed.unwrap_or(Vec::<Value>::new()) {
            self.stowbox(&["stop", text(&record, "id")]);
        }
    }
}
