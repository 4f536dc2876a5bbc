//! A pull request that a thread shares with people, on a real Gitea and on fakes of the others.

mod edits;
mod gh;
mod refusals;
mod review;

use serde_json::{Value, json};

use crate::pull_requests::FakeForge;
use crate::support::{Gitea, TestEnv, text};

/// A repository on any forge, whose branch `work` has the pull request 1.
enum Site {
    Fake(FakeForge),
    Gitea(Gitea),
}

/// Runs `test` on each forge.
fn on_each_forge(test: impl Fn(&mut TestEnv, &Site)) {
    for kind in ["github", "gitlab", "gitea"] {
        println!("on {kind}");
        let mut env = TestEnv::new();
        let site = match kind {
            "gitea" => Site::Gitea(Gitea::new(&mut env)),
            _ => Site::Fake(FakeForge::start(&mut env, kind)),
        };
        test(&mut env, &site);
    }
}

impl Site {
    fn options<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        match self {
            Self::Fake(forge) => forge.options(more),
            Self::Gitea(gitea) => [&gitea.options()[..], &["--branch", "work"], more].concat(),
        }
    }

    /// Starts a thread, and returns the id of its run.
    fn start(&self, env: &TestEnv, options: &[&str], script: &str) -> String {
        text(&env.record_of(&self.options(options), script), "id").to_owned()
    }

    /// Returns the one pull request, with its `title`, `body` and `draft`.
    fn pull(&self) -> Value {
        match self {
            Self::Fake(forge) => forge.pull_request(),
            Self::Gitea(gitea) => gitea.pull_request(),
        }
    }

    fn body(&self) -> String {
        text(&self.pull(), "body").to_owned()
    }

    fn base(&self) -> String {
        let pull = self.pull();
        pull["base"].as_str().or(pull["base"]["ref"].as_str()).unwrap().to_owned()
    }

    /// Edits it as a person would. Gitea goes by the title, and ignores `draft`.
    fn edit(&self, fields: Value) {
        match self {
            Self::Fake(forge) => tell(forge, "pulls", fields),
            Self::Gitea(gitea) => gitea.edit_pull_request(fields),
        }
    }

    fn open_by_hand(&self, title: &str, body: &str) {
        let mut fields = json!({"head": "work", "base": "main", "title": title, "body": body});
        match self {
            Self::Fake(forge) => {
                fields["repo"] = json!("acme/shop");
                forge.control("pulls", Some(fields))
            }
            Self::Gitea(gitea) => gitea.api("pulls", Some(fields)),
        };
    }

    /// Returns the text of each comment that is on a line, or else of each that is not.
    fn comments(&self, on_a_line: bool) -> Vec<String> {
        let list = |value: Value| value.as_array().unwrap().clone();
        let comments = match self {
            Self::Fake(forge) => {
                let is_on_line = |it: &Value| it["kind"] == "inline" || !it["reply_to"].is_null();
                let all = list(forge.pull_request()["comments"].take()).into_iter();
                all.filter(|it| is_on_line(it) == on_a_line).collect()
            }
            Self::Gitea(gitea) if on_a_line => (list(gitea.api("pulls/1/reviews", None)).iter())
                .flat_map(|it| {
                    list(gitea.api(&format!("pulls/1/reviews/{}/comments", it["id"]), None))
                })
                .collect(),
            Self::Gitea(gitea) => list(gitea.api("issues/1/comments", None)),
        };
        comments.iter().map(|it| text(it, "body").to_owned()).collect()
    }
}

/// Steers the fake, about its first pull request.
fn tell(forge: &FakeForge, control: &str, mut fields: Value) {
    (fields["repo"], fields["number"]) = (json!("acme/shop"), json!(1));
    forge.control(control, Some(fields));
}

/// Finishes the run that [`TestEnv::die_at`] killed.
fn recover(env: &TestEnv) {
    assert!(!env.path("crash-hook").exists(), "the point was not reached");
    env.stowbox(&["sweep"]).success();
}
