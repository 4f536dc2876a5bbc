//! Threads: one workspace, one branch that follows it, and one pull request.

mod belonging;
mod migration;
mod other_people;
mod random;
mod rewinds;

use serde_json::Value;

use crate::pull_requests::FakeForge;
use crate::support::{TestEnv, text};

/// Scripts can call `commit FILE [TEXT]`.
const PRELUDE: &str =
    r#"commit() { echo "${2:-$1}" >"$1"; git add "$1"; git commit -qm "Write $1"; }"#;

fn script(body: &str) -> String {
    format!("{PRELUDE}\n{body}")
}

/// A thread on the workspace `shop` and the branch `work`.
struct Scene {
    env: TestEnv,
    forge: FakeForge,
}

impl Scene {
    fn new() -> Self {
        let mut env = TestEnv::new();
        let forge = FakeForge::start(&mut env, "gitlab");
        Self { env, forge }
    }

    #[track_caller]
    fn start(&self, body: &str) -> Value {
        self.env.record_of(&self.forge.options(&["-w", "shop"]), &script(body))
    }

    fn sandbox(&self) -> String {
        self.env.create(&self.forge.options(&["-w", "shop"]))
    }

    #[track_caller]
    fn exec(&self, body: &str) {
        self.env.exec("shop", &script(body)).success();
    }

    #[track_caller]
    fn follow_up(&self, body: &str) -> Value {
        self.env.record_of(&["--continue", "shop"], &script(body))
    }

    fn checkpoint(&self) -> String {
        let taken = self.env.stowbox(&["checkpoint", "shop", "--json"]).success().json();
        text(&taken, "id").to_owned()
    }

    #[track_caller]
    fn rewind(&self, checkpoint: &str) {
        self.env.stowbox(&["rewind", "shop", checkpoint]).success();
    }

    #[track_caller]
    fn git(&self, arguments: &str) -> String {
        self.forge.remote.git(&self.env, arguments)
    }

    /// Has someone else commit what `body` writes to `branch`, and returns that commit.
    fn they_push(&self, branch: &str, body: &str) -> String {
        self.forge.remote.push(&self.env, branch, body);
        self.git(&format!("rev-parse {branch}"))
    }

    /// Runs `body` in someone else's clone, on `work`.
    #[track_caller]
    fn they_run(&self, body: &str) {
        let path = &self.forge.remote.path;
        self.env.host(&format!("cd $(mktemp -d -p .); git clone -qb work {path} .; {body}"));
    }

    /// Checks that `work` is the only branch and has the one pull request, and what it adds to `main`.
    #[track_caller]
    fn assert_holds(&self, files: &str) {
        assert_eq!(self.git("diff --name-only main...work").replace('\n', " "), files);
        assert_eq!(self.forge.remote.refs(&self.env), ["main", "work"]);
        self.forge.pull_request();
    }

    #[track_caller]
    fn assert_keeps(&self, commit: &str) {
        self.git(&format!("merge-base --is-ancestor {commit} work"));
    }

    /// Says whether a run warned of something with these words.
    fn warns(record: &Value, words: &str) -> bool {
        record["warnings"].to_string().contains(words)
    }

    fn subjects(&self) -> String {
        self.git("log --reverse --topo-order --format=%s main..work").replace('\n', ", ")
    }
}
