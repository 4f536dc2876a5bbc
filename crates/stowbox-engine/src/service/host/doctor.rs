//! What stowbox needs of a machine, whether each need is met, and the fix.

use std::collections::BTreeMap;
use std::process::{self, Stdio};

use stowbox_git::forge::ForgeKind;
use stowbox_model::error::{Error, ErrorKind};
use stowbox_model::limits::Limits;
use stowbox_model::limits::effective::Enforcer;
use stowbox_model::process_kind::GUEST_ARGUMENT;
use stowbox_model::request::RunOptions;
use stowbox_model::request::image::STANDARD;
use stowbox_sandbox::{Bind, Command, Launcher, Restriction, Sandbox, Spec};

use super::Host;
use super::check::{Check, Verdict};
use crate::placement::Feature;
use crate::run::images::STANDARD_TOOLS;
use crate::run::limits::cgroup::Cgroups;
use crate::run::limits::{self, enforcement, timer};
use crate::run::relay::relay;

const OLDEST_GIT: Version = (2, 34);
/// Pi needs this. The other agents need Node only to be installed.
const NODE_FOR_ALL_AGENTS: Version = (22, 19);

type Version = (u32, u32);

impl Host<'_> {
    /// Tries each thing that a run needs.
    pub fn doctor(&self) -> stowbox_model::error::Result<Vec<Check>> {
        self.doctor_for(None, None)
    }

    /// Like [`Self::doctor`], with this repository in place of the one in the settings.
    pub fn doctor_for(
        &self,
        repo: Option<String>,
        forge: Option<ForgeKind>,
    ) -> stowbox_model::error::Result<Vec<Check>> {
        self.engine.principal.check_project(None)?;
        repo.iter().try_for_each(|repo| self.engine.authorizer().check_repository(repo))?;
        let options = RunOptions { repo, forge, ..RunOptions::default() };
        if self.engine.placement.require(Feature::LocalSandboxes).is_err() {
            // Sandboxes run elsewhere, and one that cannot start says why.
            return Ok([self.state()].into_iter().chain(self.check_repository(options)).collect());
        }
        let mut checks = self.check_machine();
        checks.extend(self.check_repository(options));
        checks.extend(self.sweep_timer());
        Ok(checks)
    }

    fn check_machine(&self) -> Vec<Check> {
        let sandbox = self.trial_sandbox();
        let mut checks = vec![namespaces(&sandbox), apparmor(sandbox.is_ok())];
        checks.extend(sandbox.iter().map(landlock));
        checks.extend([self.git(sandbox.as_ref().ok()), self.node(), self.state()]);
        checks.extend(sandbox.iter().map(|sandbox| self.toolbox(sandbox)));
        let defaults = self.engine.defaults().map(|request| request.sandbox.limits);
        let asked = defaults.unwrap_or_else(|error| {
            checks.push(Check::failed("settings", error));
            Limits::default()
        });
        checks.extend([enforcement(&asked), self.free_space(&asked)]);
        checks
    }

    /// It shows a folder on the state's file system, since root needs that to take id maps.
    fn trial_sandbox(&self) -> Result<Sandbox, stowbox_sandbox::Error> {
        let mut spec = Spec::host_image();
        spec.binds.push(Bind::new(self.engine.home.path(), "/workspace", true));
        spec.hidden.push(self.engine.home.path().to_owned());
        Launcher::spawn(GUEST_ARGUMENT)?.launch(spec)?.ready()
    }

    fn git(&self, sandbox: Option<&Sandbox>) -> Check {
        const FIX: &str = "Install it with your package manager, as in `sudo apt-get install git`.";
        let missing = |detail: &str| Check::unmet("git", Verdict::Missing, detail, FIX);
        let Some(on_host) = self.version_of("git") else {
            return missing("not on PATH");
        };
        if is_older(&on_host, OLDEST_GIT) {
            let (major, minor) = OLDEST_GIT;
            return missing(&format!("{on_host}, but {major}.{minor} or later is needed"));
        }
        if sandbox.is_some_and(|sandbox| !succeeds(sandbox, &["git", "--version"])) {
            return missing("not under /usr, so sandboxes lack it");
        }
        Check::ok("git", on_host)
    }

    fn node(&self) -> Check {
        const FIX: &str = "Install Node 22 or later, with npm: https://nodejs.org/en/download";
        let (major, minor) = NODE_FOR_ALL_AGENTS;
        let detail = match (self.version_of("node"), self.version_of("npm")) {
            (None, _) => "not on PATH, or does not run; agents need it, commands do not".into(),
            (_, None) => {
                "npm is not on PATH, or does not run; agents need it, commands do not".into()
            }
            (Some(node), _) if is_older(&node, NODE_FOR_ALL_AGENTS) => {
                format!("{node}; Pi needs {major}.{minor} or later")
            }
            (Some(node), Some(npm)) => return Check::ok("Node", format!("{node}, with npm {npm}")),
        };
        Check::unmet("Node", Verdict::Warning, detail, FIX)
    }

    /// No tool of these is needed, so one that is missing is no fault.
    fn toolbox(&self, sandbox: &Sandbox) -> Check {
        const NAME: &str = "host image";
        let is_missing =
            |tool: &&str| !succeeds(sandbox, &["sh", "-c", &format!("command -v {tool}")]);
        let missing: Vec<_> = STANDARD_TOOLS.into_iter().filter(is_missing).collect();
        if missing.is_empty() {
            return Check::ok(NAME, "has every tool of the standard image");
        }
        let fix = match self.engine.images().has(STANDARD).unwrap_or(false) {
            true => "`--image standard` has them.",
            false => "`stowbox image build standard` makes an image that has them.",
        };
        Check { fix: Some(fix.into()), ..Check::ok(NAME, format!("lacks {}", missing.join(", "))) }
    }

    fn state(&self) -> Check {
        match self.engine.database() {
            Ok(_) => Check::ok("state", self.engine.home.path().display().to_string()),
            Err(Error { message, hint, .. }) => {
                let usual = "Point STOWBOX_HOME at a writable folder on a local disk.";
                Check::unmet("state", Verdict::Missing, message, hint.as_deref().unwrap_or(usual))
            }
        }
    }

    fn free_space(&self, asked: &Limits) -> Check {
        const NAME: &str = "free space";
        match limits::admit(&self.engine.home, asked) {
            Ok(()) => Check::ok(NAME, "enough for a new run"),
            Err(error) => Check::failed(NAME, error),
        }
    }

    fn sweep_timer(&self) -> Option<Check> {
        const NAME: &str = "sweep timer";
        let config = (self.engine.variables.path("XDG_CONFIG_HOME"))
            .or_else(|| Some(self.engine.variables.path("HOME")?.join(".config")))?;
        if config.join(timer::ENABLED_MARK).exists() {
            return Some(Check::ok(NAME, "enabled"));
        }
        let program = std::env::current_exe().ok()?;
        let path = self.engine.variables.0.get("PATH").map_or("/usr/bin:/bin", String::as_str);
        let state = self.engine.home.path().to_string_lossy();
        let mut variables = vec![("STOWBOX_HOME", Some(&*state)), ("PATH", Some(path))];
        let key_file = self.engine.variables.get("STOWBOX_KEY_FILE");
        variables.extend(key_file.map(|file| ("STOWBOX_KEY_FILE", Some(file))));
        variables.extend(self.engine.home.database_url().map(|_| ("STOWBOX_DATABASE", None)));
        let commands = timer::commands(&config, &program, &variables);
        Some(Check {
            fix: Some(format!("With systemd, this sweeps every five minutes:\n{commands}")),
            ..Check::ok(
                NAME,
                "none; after a crash or a reboot, work waits for the next run or sweep",
            )
        })
    }

    fn version_of(&self, program: &str) -> Option<String> {
        let mut command = process::Command::new(program);
        command.arg("--version").env_clear().envs(&self.engine.variables.0).stdin(Stdio::null());
        let output = command.output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

fn enforcement(asked: &Limits) -> Check {
    const NAME: &str = "limits";
    let limits = enforcement::effective(asked, &Cgroups::plan("trial"));
    if limits.memory.by != Enforcer::Watch {
        return Check::ok(NAME, limits.to_string());
    }
    let fix = "With no cgroup, a sandbox can pass its memory limit for a moment before it is ended.\n\
               With systemd, get one by starting stowbox as `systemd-run --user --scope stowbox ...`.";
    Check::unmet(NAME, Verdict::Warning, limits.to_string(), fix)
}

fn namespaces(sandbox: &Result<Sandbox, stowbox_sandbox::Error>) -> Check {
    const NAME: &str = "user namespaces";
    match sandbox {
        Ok(_) => Check::ok(NAME, "a sandbox starts"),
        Err(error) => {
            Check::failed(NAME, Error::from_cause(ErrorKind::Failed, error, error.hint()))
        }
    }
}

fn apparmor(sandbox_starts: bool) -> Check {
    const NAME: &str = "AppArmor";
    let rule = Restriction::AppArmor;
    match (Restriction::apparmor_rule_is_on(), sandbox_starts) {
        (false, _) => Check::ok(NAME, "Ubuntu's rule against user namespaces is not in force"),
        (true, true) => {
            Check::ok(NAME, "stowbox is exempt from Ubuntu's rule against user namespaces")
        }
        (true, false) => Check::unmet(NAME, Verdict::Missing, rule.to_string(), &rule.fix()),
    }
}

fn landlock(sandbox: &Sandbox) -> Check {
    match sandbox.has_landlock() {
        true => Check::ok("Landlock", "enforced"),
        false => Check::unmet(
            "Landlock",
            Verdict::Warning,
            "not available; sandboxes go without this second wall",
            "Use Linux 5.19 or later, with `landlock` in the kernel's `lsm=` list.",
        ),
    }
}

fn succeeds(sandbox: &Sandbox, argv: &[&str]) -> bool {
    let command = Command {
        argv: argv.iter().map(ToString::to_string).collect(),
        env: BTreeMap::from([("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into())]),
        cwd: "/".into(),
        stdio: stowbox_sandbox::Stdio::Pipes,
        account: stowbox_sandbox::Account::USER,
    };
    sandbox
        .spawn(command)
        .is_ok_and(|process| relay(process, &Default::default(), |_, _| {}).code() == 0)
}

/// A version that cannot be read counts as older.
fn is_older(text: &str, than: Version) -> bool {
    parse_version(text).is_none_or(|version| version < than)
}

/// Reads the first two numbers of `git version 2.47.3` or `v22.19.0`.
fn parse_version(text: &str) -> Option<Version> {
    let mut numbers = text.split(|next: char| !next.is_ascii_digit()).flat_map(str::parse);
    numbers.next().zip(numbers.next())
}
