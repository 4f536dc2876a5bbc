//! The three promises, under crashes and faults.

mod faults;
mod points;
mod random;
mod state;

use serde_json::Value;

use crate::pull_requests::FakeForge;
use crate::support::{TestEnv, text};

/// The job commits one file and leaves another. What it has written, it says outside the workspace.
const JOB: &str = "echo one >committed; git add committed; git commit -qm work; echo two >loose; touch /proof/worked";

/// A run with every effect: a repository, a forge, a bucket and something to inject.
struct Scene {
    env: TestEnv,
    forge: FakeForge,
}

impl Scene {
    fn new() -> Self {
        let mut env = TestEnv::new();
        let forge = FakeForge::start(&mut env, "github");
        env.set("STOWBOX_STORE", env.path("bucket").display());
        env.make_folder("proof");
        Self { env, forge }
    }

    fn options<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        self.forge.options(&[&["--mount", "proof:/proof:rw", "-e", "INJECTED=1"], more].concat())
    }

    /// Has `script` run at each crash point, with the point's name as `$1` and its process as `$PPID`.
    fn at_each_point(&self, script: &str) {
        self.env.write(
            "crash-hook",
            format!("#!/bin/sh\ncd {}\n{script}\n", self.env.path("").display()),
        );
    }

    /// Has `script` run once, at the point with this number, counting from 1.
    fn at_point(&self, number: usize, script: &str) {
        self.at_each_point(&format!(
            "echo $1 >>trace; if [ $(wc -l <trace) = {number} ]; then {script}; fi"
        ));
    }

    /// Returns the points that `work` passes, in order.
    fn trace(work: impl Fn(&Self)) -> Vec<String> {
        let scene = Self::new();
        scene.at_point(0, ":");
        work(&scene);
        scene.env.read("trace").lines().map(Into::into).collect()
    }

    /// Sweeps, and checks that nothing is lost and nothing is left.
    #[track_caller]
    fn assert_promises_hold(&self) {
        let Self { env, forge } = self;
        env.stowbox(&["sweep"]).success();
        let records = env.stowbox(&["ps", "--all", "--json"]).success().json();
        let record = records.get(0).unwrap_or(&Value::Null);
        if env.path("proof/worked").exists() {
            assert_eq!(forge.remote.file(env, "work", "committed"), "one");
            assert_eq!(forge.remote.file(env, "work", "loose"), "two");
            assert_eq!(forge.remote.git(env, "rev-parse work"), text(record, "commit"));
            forge.pull_request();
            if record["workspace_kept"] == true {
                let saved = format!("{}@{}", text(record, "workspace"), text(record, "checkpoint"));
                assert_eq!(
                    env.stowbox(&["files", "get", &saved, "loose"]).success().stdout(),
                    "two\n"
                );
            }
        }
        assert!(forge.control("pulls", None).as_array().unwrap().len() <= 1);
        env.stowbox(&["workspace", "verify"]).success();
        for workspace in
            env.stowbox(&["workspace", "ls", "--json"]).success().json().as_array().unwrap()
        {
            assert_eq!(
                (&record["workspace_kept"], &workspace["upload_pending"]),
                (&true.into(), &false.into())
            );
            assert_eq!(
                env.host(&format!("ls -A state/workspaces/{}/home", text(workspace, "name"))),
                ""
            );
        }
        env.assert_nothing_left();
        if let Some(id) = record["id"].as_str() {
            assert_eq!(
                env.host(&format!(
                    "find /sys/fs/cgroup -type d -name '*{id}*' 2>/dev/null || true"
                )),
                ""
            );
        }
    }
}
