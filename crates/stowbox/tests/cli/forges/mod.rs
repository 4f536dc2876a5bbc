//! Getting access to a forge: what is checked before an agent starts, forks, GitHub Apps, and
//! forges that are not where the remote's address says.

mod addresses;
mod check;
mod fork;
mod github_app;
mod recognition;
mod teams;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Gitea, Model, Output, TestEnv, http, required, text};

const PASSWORD: &str = "made-up-password-1";

/// Another user of the real Gitea, who may read the repository.
struct Reader {
    name: String,
}

impl Reader {
    fn of(env: &TestEnv, gitea: &Gitea) -> Self {
        let reader = Self::named(env, gitea, "reader");
        reader.grant(gitea, "read");
        reader
    }

    /// Makes the account alone.
    fn named(env: &TestEnv, gitea: &Gitea, name: &str) -> Self {
        let folder = env.path("").file_name().unwrap().to_str().unwrap().to_owned();
        let (name, site) = (folder.replace("stowbox-test", name), required("GITEA_URL"));
        let user = json!({
            "username": name, "email": format!("{name}@example.test"),
            "password": PASSWORD, "must_change_password": false,
        });
        http(Method::POST, &format!("{site}/api/v1/admin/users"), &gitea.token, Some(user));
        Self { name }
    }

    fn grant(&self, gitea: &Gitea, permission: &str) {
        let url = format!("{}/collaborators/{}", api_of(gitea), self.name);
        http(Method::PUT, &url, &gitea.token, Some(json!({"permission": permission})));
    }

    fn token(&self, scopes: &[&str]) -> String {
        let url = format!("{}/api/v1/users/{}/tokens", required("GITEA_URL"), self.name);
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let request = client.post(url).basic_auth(&self.name, Some(PASSWORD));
        let answer = request.json(&json!({"name": scopes.concat(), "scopes": scopes})).send();
        text(&answer.unwrap().json().unwrap(), "sha1").to_owned()
    }
}

fn api_of(gitea: &Gitea) -> String {
    let site = required("GITEA_URL");
    gitea.url.trim_end_matches(".git").replace(&site, &format!("{site}/api/v1/repos"))
}

fn change_repository(gitea: &Gitea, settings: Value) {
    http(Method::PATCH, &api_of(gitea), &gitea.token, Some(settings));
}

fn run_agent(env: &TestEnv, options: &[&str]) -> Output {
    env.stowbox(&[&["run", "--agent", "claude", "Add a file"], options].concat())
}

/// Checks that an agent's run is refused with each of `words`, and that `doctor` says the same.
#[track_caller]
fn assert_refused(env: &TestEnv, model: &Model, repository: &[&str], words: &[&str]) {
    let run = run_agent(env, repository).exits_with(125).stderr();
    let doctor = env.stowbox(&[&["doctor"], repository].concat()).exits_with(1).stdout();
    for report in [run, doctor] {
        assert!(words.iter().all(|word| report.contains(word)), "{words:?} not in:\n{report}");
    }
    assert_eq!(model.requests().len(), 0);
}
