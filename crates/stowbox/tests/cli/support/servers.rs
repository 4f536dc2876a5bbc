//! The servers of the tests, all on loopback.

use std::path::{Path, PathBuf};
use std::{env, fs};

use reqwest::Method;
use serde_json::{Value, json};

use super::{Running, TestEnv};

pub(crate) const MODEL_KEY: &str = "sk-made-up-model-key-5d41402abc4b2a76";

/// Returns a variable that `scripts/test` sets.
#[track_caller]
pub(crate) fn required(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/test"))
}

/// Makes a request, and returns the JSON of its answer, which must be a success.
#[track_caller]
pub(crate) fn http(method: Method, url: &str, token: &str, body: Option<Value>) -> Value {
    #[expect(deprecated, reason = "its successor needs aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let request = client.request(method, url).header("Authorization", format!("token {token}"));
    let response = body.iter().fold(request, |request, body| request.json(body)).send().unwrap();
    let (status, text) = (response.status(), response.text().unwrap());
    assert!(status.is_success(), "{url}: {status} {text}");
    serde_json::from_str(&text).unwrap_or_default()
}

/// A Python server that prints `listening PORT`. It ends when this is dropped.
pub(crate) struct Server {
    pub(crate) port: u16,
    pub(crate) process: Running,
}

impl Server {
    /// Starts a script of `tests/servers`, or any other by its absolute path.
    pub(crate) fn start(script: impl AsRef<Path>, arguments: &[&str]) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/servers");
        let mut command = std::process::Command::new("python3");
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.arg("-Bu").arg(folder.join(script)).args(arguments);
        let mut process = Running::start(command);
        let port = process.wait_for("\n").trim().rsplit(' ').next().unwrap().parse().unwrap();
        Self { port, process }
    }

    /// Returns `127.0.0.1:PORT`.
    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address())
    }
}

/// The scripted model, which asks for each shell command in turn and then says "All done."
pub(crate) struct Model {
    pub(crate) server: Server,
    log: PathBuf,
}

impl Model {
    /// Starts it, points `env` at it, and gives `env` the shared install of `agent`.
    pub(crate) fn start(env: &mut TestEnv, agent: &str, arguments: &[&str]) -> Self {
        let log = tempfile::NamedTempFile::new_in(env.path("")).unwrap().keep().unwrap().1;
        let fixed = ["0", "--key", MODEL_KEY, "--log", log.to_str().unwrap()];
        let server = Server::start("model_server.py", &[&fixed, arguments].concat());
        install(env, agent);
        env.set("ANTHROPIC_BASE_URL", server.url())
            .set("OPENAI_BASE_URL", format!("{}/v1", server.url()));
        env.set("ANTHROPIC_API_KEY", MODEL_KEY).set("OPENAI_API_KEY", MODEL_KEY);
        Self { server, log }
    }

    /// Returns the requests for inference so far, each with its `path`, `headers` and `body`.
    pub(crate) fn requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(&self.log).unwrap();
        let all = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        all.filter(|request| request["method"] == "POST" && request["body"]["model"].is_string())
            .collect()
    }

    /// Returns the body of the latest such request, as JSON text.
    pub(crate) fn last_request(&self) -> String {
        self.requests().last().expect("the model got no request")["body"].to_string()
    }
}

/// Installs `agent` once for all tests, and gives `env` a copy that shares its files.
fn install(env: &mut TestEnv, agent: &str) {
    let path = format!("{}:/usr/local/bin:/usr/bin:/bin", required("STOWBOX_TEST_NODE"));
    let shared = Path::new(&required("STOWBOX_TEST_CACHE")).join(format!("home-{agent}"));
    let mut installer = TestEnv::new();
    installer.set("PATH", &path).set("STOWBOX_HOME", shared.display());
    // The install alone gets what npm needs in order to reach this machine's registry.
    let mut command = installer.command(&["agent", "install", agent]);
    let names = ["HTTPS_PROXY", "https_proxy", "NODE_EXTRA_CA_CERTS", "npm_config_registry"];
    command.envs(env::vars().filter(|(name, _)| names.contains(&name.as_str())));
    Running::start(command).finish().success();

    let (from, to) =
        (shared.join("agents/.").display().to_string(), env.make_folder(env.state("agents")));
    installer.host(&format!("cp -Rlf {from} {0} 2>/dev/null || cp -Rf {from} {0}", to.display()));
    env.set("PATH", path);
}

/// A new private repository in the real Gitea, whose `main` holds `README.md`.
pub(crate) struct Gitea {
    pub(crate) url: String,
    pub(crate) token: String,
    api: String,
}

impl Gitea {
    /// Makes it, and gives `env` its token.
    pub(crate) fn new(env: &mut TestEnv) -> Self {
        let (site, user, token) =
            (required("GITEA_URL"), required("GITEA_USER"), required("GITEA_TOKEN"));
        let name = env.path("").file_name().unwrap().to_str().unwrap().to_owned();
        let body = json!({"name": name, "private": true, "auto_init": true, "readme": "Default"});
        http(Method::POST, &format!("{site}/api/v1/user/repos"), &token, Some(body));
        env.set("GITEA_TOKEN", &token);
        Self {
            url: format!("{site}/{user}/{name}.git"),
            api: format!("{site}/api/v1/repos/{user}/{name}"),
            token,
        }
    }

    /// Returns the options of `run` that name it.
    pub(crate) fn options(&self) -> [&str; 4] {
        ["--repo", &self.url, "--forge", "gitea"]
    }

    /// Calls the repository's API: a POST with a body, and a GET without.
    #[track_caller]
    pub(crate) fn api(&self, path: &str, body: Option<Value>) -> Value {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        http(method, &format!("{}/{path}", self.api), &self.token, body)
    }

    /// Changes fields of its first pull request.
    pub(crate) fn edit_pull_request(&self, fields: Value) {
        http(Method::PATCH, &format!("{}/pulls/1", self.api), &self.token, Some(fields));
    }

    /// Returns its one pull request.
    #[track_caller]
    pub(crate) fn pull_request(&self) -> Value {
        let all = self.api("pulls?state=all", None);
        assert_eq!(all.as_array().unwrap().len(), 1, "{all:#}");
        all[0].clone()
    }

    /// Returns a bare copy of it as it is now.
    pub(crate) fn copy(&self, env: &TestEnv) -> super::Remote {
        let url = self.url.replace("://", &format!("://x:{}@", self.token));
        env.host(&format!("rm -rf copy.git; git clone -q --bare {url} copy.git"));
        super::Remote { path: env.path("copy.git").display().to_string() }
    }
}
