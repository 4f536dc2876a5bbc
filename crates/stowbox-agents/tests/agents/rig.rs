//! Runs a real agent as the engine would, but under bubblewrap, alone with the scripted model.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use stowbox_agents::{
    AgentKind, AgentSetup, EnvVars, Event, HookCall, Injection, InjectionPlan, Installed, Installs,
    Launch, ModelCredential, SandboxLayout, TurnOutcome, TurnRequest,
};

use crate::support::{Scratch, setting, variables};

const DEADLINE: Duration = Duration::from_secs(240);
/// Holds the agent until the test has seen the call, as a checkpoint would.
const HOOK: &str = r#"#!/bin/sh
call=$(mktemp /out/call.XXXXXX); cat > "$call"; mv "$call" "/out/calls/${call##*.}"
while [ -e "/out/calls/${call##*.}" ]; do sleep 0.02; done
"#;
/// Starts the model with the first `$1` of the other arguments, then runs the rest.
const START: &str = r#"read -r < <(python3 /srv/model_server.py 8080 --log /out/requests "${@:2:$1}" </dev/null 2>/dev/null)
shift $(($1 + 1)); exec "$@""#;

pub(crate) struct Rig {
    pub kind: AgentKind,
    pub scratch: Scratch,
    pub injection: Injection,
    /// The host's variables, among which the credential is found.
    pub host: EnvVars,
    pub model: Option<&'static str>,
    installed: Installed,
}

pub(crate) struct Run {
    pub events: Vec<Event>,
    pub outcome: TurnOutcome,
    pub hooks: Vec<HookCall>,
    /// What the model was sent, with `path`, `headers` and `body`.
    pub requests: Vec<Value>,
    pub placeholder: String,
}

impl Run {
    /// The body of the first request for a reply.
    pub(crate) fn first_request(&self) -> String {
        self.requests.first().unwrap_or_else(|| panic!("no request: {:?}", self.outcome))["body"]
            .to_string()
    }

    pub(crate) fn succeeded(self) -> Self {
        assert_eq!(self.outcome.error, None, "{:#?}", self.events);
        self
    }
}

impl Rig {
    pub(crate) fn new(kind: AgentKind) -> Self {
        let scratch = Scratch::new();
        let is_for_npm = |name: &str| {
            let name = name.to_lowercase();
            name.starts_with("npm_config_")
                || name.ends_with("_proxy")
                || name == "node_extra_ca_certs"
        };
        let mut env: EnvVars = std::env::vars().filter(|(name, _)| is_for_npm(name)).collect();
        env.insert(
            "PATH".into(),
            format!("{}:/usr/bin:/bin", setting("STOWBOX_TEST_NODE").display()),
        );
        env.insert("HOME".into(), scratch.path("host").display().to_string());
        let installed = Installs::new(setting("STOWBOX_TEST_CACHE").join("agents"))
            .ensure(kind, None, &env)
            .unwrap();

        let mut host = variables(&[
            ("HOME", &env["HOME"]),
            ("ANTHROPIC_BASE_URL", "http://127.0.0.1:8080"),
            ("OPENAI_BASE_URL", "http://127.0.0.1:8080/v1"),
            ("OPENROUTER_BASE_URL", "http://127.0.0.1:8080/api/v1"),
        ]);
        let key = if kind == AgentKind::Codex { "OPENAI_API_KEY" } else { "ANTHROPIC_API_KEY" };
        host.insert(key.into(), "the-real-key".into());
        Self { kind, scratch, injection: Injection::default(), host, model: None, installed }
    }

    pub(crate) fn run(&self, turn: TurnRequest<'_>, script: &[&str]) -> Run {
        self.run_with(turn, script, |_| {})
    }

    /// Injects, runs one turn against a model that has the arguments `script`, and withdraws.
    pub(crate) fn run_with(
        &self,
        turn: TurnRequest<'_>,
        script: &[&str],
        mut on_hook: impl FnMut(&HookCall),
    ) -> Run {
        let scratch = &self.scratch;
        let (plan, mut launch, placeholder) = self.prepare(turn);
        if turn.interactive {
            launch
                .argv
                .splice(..0, ["python3", "-c", include_str!("terminal.py")].map(String::from));
        }
        let mut child =
            self.command(&plan, &launch, script).spawn().expect("bubblewrap is not installed");
        let (start, mut hooks) = (Instant::now(), Vec::<HookCall>::new());
        let status = loop {
            for call in fs::read_dir(scratch.path("run/out/calls"))
                .unwrap()
                .map(|entry| entry.unwrap().path())
            {
                let hook = HookCall::parse(&fs::read(&call).unwrap()).unwrap();
                if !hooks.contains(&hook) {
                    on_hook(&hook);
                    hooks.push(hook);
                }
                fs::remove_file(call).unwrap();
            }
            match child.try_wait().unwrap() {
                Some(status) => break status,
                None if start.elapsed() > DEADLINE => child.kill().unwrap(),
                None => std::thread::sleep(Duration::from_millis(20)),
            }
        };
        scratch.withdraw();

        let mut parser = launch.events;
        let mut events = parser.push(scratch.read("run/stdout").as_bytes());
        let (last, outcome) =
            parser.finish(status.code().unwrap_or(137), &scratch.read("run/stderr"));
        events.extend(last);
        let log = scratch.read("run/out/requests");
        let requests = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let requests = requests.filter(|request| request["body"]["model"].is_string()).collect();
        Run { events, outcome, hooks, requests, placeholder }
    }

    fn prepare(&self, turn: TurnRequest<'_>) -> (InjectionPlan, Launch, String) {
        let scratch = &self.scratch;
        let credential =
            ModelCredential::find(self.kind, self.model, &self.host, |_, _| Ok(None)).unwrap();
        let hook = ["/opt/stowbox/bin/the hook".to_owned()];
        let setup = AgentSetup { installed: &self.installed, credential: &credential, hook: &hook };
        let plan =
            InjectionPlan::new(&self.injection, &SandboxLayout::default(), Some(setup)).unwrap();
        scratch.apply(&plan).unwrap();
        let launch = plan.launch(&turn, &scratch.dir("home")).unwrap();

        let _ = fs::remove_dir_all(scratch.path("run"));
        let inside = |path: &Path| Path::new("run").join(path.strip_prefix("/").unwrap());
        for file in &plan.files {
            scratch.write_mode(inside(&file.path), &file.bytes, file.mode);
        }
        for mount in &plan.mounts {
            match mount.source.is_dir() {
                true => fs::create_dir_all(scratch.path(inside(&mount.target))).unwrap(),
                false => drop(scratch.write(inside(&mount.target), "")),
            }
        }
        scratch.write_mode(inside(Path::new(&hook[0])), HOOK, 0o755);
        scratch.write("run/etc/passwd", "user:x:1000:1000::/home/user:/bin/bash\n");
        scratch.write("run/etc/hosts", "127.0.0.1 localhost\n");
        scratch.write("run/out/requests", "");
        fs::create_dir(scratch.path("run/out/calls")).unwrap();
        (plan, launch, credential.placeholder().into())
    }

    fn command(&self, plan: &InjectionPlan, launch: &Launch, script: &[&str]) -> Command {
        let scratch = &self.scratch;
        let mut command = Command::new("bwrap");
        command
            .env_clear()
            .env("HOME", "/home/user")
            .env("PATH", "/opt/stowbox/bin:/usr/bin:/bin")
            .envs(&launch.env);
        command.args(
            "--unshare-all --die-with-parent --uid 1000 --gid 1000 --chdir /workspace".split(' '),
        );
        command.args("--proc /proc --dev /dev --tmpfs /tmp".split(' '));
        for system in ["/usr", "/bin", "/lib", "/lib64"] {
            command.args(["--ro-bind-try", system, system]);
        }
        command.args([
            "--ro-bind",
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/servers"),
            "/srv",
        ]);
        for (how, source, target) in [
            ("--ro-bind", "run/etc", "/etc"),
            ("--ro-bind", "run/opt", "/opt"),
            ("--bind", "run/out", "/out"),
            ("--bind", "home", "/home/user"),
            ("--bind", "project", "/workspace"),
        ] {
            command.arg(how).arg(scratch.path(source)).arg(target);
        }
        for mount in &plan.mounts {
            command.arg("--ro-bind").args([&mount.source, &mount.target]);
        }
        command
            .args(["bash", "-c", START, "start", &script.len().to_string()])
            .args(script)
            .args(&launch.argv);
        let output = |name| Stdio::from(File::create(scratch.path(name)).unwrap());
        command.stdin(File::open(scratch.write("run/stdin", &launch.stdin)).unwrap());
        command.stdout(output("run/stdout")).stderr(output("run/stderr"));
        command
    }
}
