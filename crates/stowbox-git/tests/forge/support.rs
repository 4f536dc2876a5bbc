//! The fake forge, and a clone to push to it from.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use reqwest::blocking::Client;
use secrecy::SecretString;
use serde_json::{Value, json};
use stowbox_git::forge::{Forge, ForgeKind, PullRequestSpec, Repository};
use tempfile::TempDir;
use url::Url;

pub(crate) const TOKEN: &str = "made-up-token";
pub(crate) const BRANCH: &str = "fix/#12+a";
pub(crate) const RUN: &str = "7903b5c1a960";
pub(crate) const FAKED: [ForgeKind; 2] = [ForgeKind::GitHub, ForgeKind::GitLab];
pub(crate) const WANTED: PullRequestSpec = PullRequestSpec {
    branch: BRANCH,
    base: "trunk",
    title: "A title",
    body: "A body",
    draft: false,
    is_base_chosen: true,
    labels: &[],
    reviewers: &[],
    runs: &[RUN],
    has_news: true,
    authorship: None,
};

#[allow(deprecated, reason = "reqwest wants a provider even for plain HTTP, and ring is ours")]
pub(crate) fn client() -> Client {
    // This fails only when another test has installed it.
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    builder.tls_certs_only([]).build().unwrap()
}

pub(crate) fn token(value: &str) -> impl Fn() -> stowbox_git::forge::TokenLookup + use<> {
    let value = SecretString::from(value);
    move || Ok(Some(value.clone()))
}

pub(crate) fn repository(kind: ForgeKind, site: &str, path: &str) -> Repository {
    Repository::new(kind, &Url::parse(site).unwrap(), path).unwrap()
}

/// A command with none of our variables but `PATH`.
pub(crate) fn command(program: impl AsRef<Path>, home: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("HOME", home).env("GIT_CONFIG_NOSYSTEM", "1").current_dir(home);
    command
}

pub(crate) fn git(dir: &Path, arguments: &[&str]) {
    let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.test"];
    let output = command("git", dir).args(identity).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Pushes `trunk`, `release` and, a commit ahead of them, [`BRANCH`]. Returns the clone.
pub(crate) fn push_branches(site: &str, path: &str, token: &str) -> TempDir {
    let clone = TempDir::new().unwrap();
    let dir = clone.path();
    git(dir, &["init", "--initial-branch=trunk"]);
    std::fs::write(dir.join("README.md"), "Hello\n").unwrap();
    git(dir, &["add", "README.md"]);
    git(dir, &["commit", "-m", "Start"]);
    git(dir, &["branch", "release"]);
    git(dir, &["switch", "-c", BRANCH]);
    std::fs::write(dir.join("README.md"), "Hello\nagain\n").unwrap();
    git(dir, &["commit", "-am", "Work"]);
    let origin = site.replace("://", &format!("://x-access-token:{token}@"));
    git(dir, &["remote", "add", "origin", &format!("{origin}/{path}.git")]);
    git(dir, &["push", "origin", "trunk", "release", BRANCH]);
    clone
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A fake forge with one repository.
pub(crate) struct Fake {
    pub(crate) url: String,
    pub(crate) path: &'static str,
    pub(crate) repository: Repository,
    pub(crate) forge: Forge,
    pub(crate) clone: TempDir,
    client: Client,
    _server: KilledOnDrop,
    _repos: TempDir,
}

impl Fake {
    pub(crate) fn start(kind: ForgeKind) -> Self {
        let path = if kind == ForgeKind::GitLab { "acme/web/shop" } else { "acme/shop" };
        let repos = TempDir::new().unwrap();
        git(repos.path(), &["init", "--bare", "--initial-branch=trunk", &format!("{path}.git")]);
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/servers/forge_server.py");
        let mut python = command("python3", repos.path());
        python.args([script, "--repos", ".", "--token", TOKEN]).stdout(Stdio::piped());
        python.args(["--check", &std::env::var("STOWBOX_TEST_GITHUB_CHECK").unwrap_or_default()]);
        let mut server = KilledOnDrop(python.spawn().unwrap());
        let line = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = line.replace("listening ", "http://127.0.0.1:");

        let clone = push_branches(&url, path, TOKEN);
        let repository = repository(kind, &url, path);
        let forge = Forge::new(&repository, token(TOKEN), client());
        Self {
            url,
            path,
            repository,
            forge,
            clone,
            client: client(),
            _server: server,
            _repos: repos,
        }
    }

    pub(crate) fn tell(&self, control: &str, body: Value) {
        let request = self.client.post(format!("{}/_fake/{control}", self.url));
        request.json(&body).send().unwrap().error_for_status().unwrap();
    }

    pub(crate) fn read(&self, list: &str) -> Vec<Value> {
        let answer = self.client.get(format!("{}/_fake/{list}", self.url)).send().unwrap();
        let text = answer.text().unwrap();
        serde_json::from_str(&text).expect(&text)
    }

    /// The pull request, of which there must be exactly one.
    pub(crate) fn only_pull(&self) -> Value {
        let [pull] = self.read("pulls").try_into().unwrap();
        pull
    }

    /// Adds a comment to the first pull request.
    pub(crate) fn comment(&self, mut fields: Value) {
        fields["repo"] = json!(self.path);
        fields["number"] = json!(1);
        self.tell("comments", fields);
    }
}
