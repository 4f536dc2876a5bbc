//! `stowbox serve` on a free port, with a token.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::{TestEnv, text};

/// Dropping it kills the server, which leaves its sandboxes to the [`TestEnv`].
pub(crate) struct Served {
    /// `http://127.0.0.1:PORT`.
    pub(crate) url: String,
    /// A full token for the whole installation.
    pub(crate) token: String,
    process: Child,
}

impl Served {
    /// The server has the variables that `env` has now, and logs to `server.log`.
    pub(crate) fn start(env: &TestEnv) -> Self {
        let (process, greeting) = spawn(env, "127.0.0.1:0");
        let token = match greeting["sign_in"].as_str() {
            Some(link) => link.split_once("#token=").unwrap().1.to_owned(),
            None => env.token(&[&format!("test-{}", process.id())]),
        };
        Self { url: text(&greeting, "url").into(), token, process }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Sends `kill -9`, and waits.
    pub(crate) fn kill(&mut self) {
        let _ = self.process.kill();
        self.process.wait().unwrap();
    }

    /// Kills the server, and starts another on its port.
    pub(crate) fn restart(&mut self, env: &TestEnv) {
        self.kill();
        self.process = spawn(env, self.url.trim_start_matches("http://")).0;
    }

    /// Returns another machine, whose CLI works through this server.
    pub(crate) fn client(&self) -> TestEnv {
        let mut env = TestEnv::new();
        env.set("STOWBOX_URL", &self.url).set("STOWBOX_TOKEN", &self.token);
        env
    }

    /// Prepares a request with no token, to a path from the root.
    pub(crate) fn bare(&self, method: Method, path: &str) -> RequestBuilder {
        let client = stowbox_engine::http::builder(&Default::default()).unwrap();
        let client: Client =
            reqwest::blocking::ClientBuilder::from(client).timeout(None).build().unwrap();
        client.request(method, format!("{}{path}", self.url))
    }

    /// Prepares a request with the token, to a path under `/api/v1`.
    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.request_as(&self.token, method, path)
    }

    pub(crate) fn request_as(&self, token: &str, method: Method, path: &str) -> RequestBuilder {
        self.bare(method, &format!("/api/v1{path}")).bearer_auth(token)
    }

    pub(crate) fn get(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::GET, path))
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> Answer {
        Answer::to(self.request(Method::POST, path).json(&body))
    }

    pub(crate) fn put(&self, path: &str, body: Value) -> Answer {
        Answer::to(self.request(Method::PUT, path).json(&body))
    }

    pub(crate) fn delete(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::DELETE, path))
    }

    /// Waits until a run is over, and returns its record.
    #[track_caller]
    pub(crate) fn wait_for(&self, id: &str) -> Value {
        let mut record = Value::Null;
        super::wait_until(&format!("{id} is over"), || {
            record = self.get(&format!("/runs/{id}?wait=10s")).ok();
            ["done", "undelivered"].contains(&text(&record, "state"))
        });
        record
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(env: &TestEnv, address: &str) -> (Child, Value) {
    let log =
        std::fs::File::options().create(true).append(true).open(env.path("server.log")).unwrap();
    let mut command = env.command(&["serve", "--json", "--listen", address]);
    let mut process =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let greeting: Value = serde_json::from_str(&line).unwrap_or_default();
    assert!(greeting["url"].is_string(), "{line}{}", env.read("server.log"));
    (process, greeting)
}

impl TestEnv {
    /// Runs `stowbox token create`, and returns the token.
    pub(crate) fn token(&self, arguments: &[&str]) -> String {
        self.stowbox(&[&["token", "create"], arguments].concat()).success().stdout().trim().into()
    }
}

/// A whole response.
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Answer {
    #[track_caller]
    pub(crate) fn to(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, body: response.bytes().unwrap().into() }
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// Returns the JSON of a success.
    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Checks that it is a problem with this status, and that its message has these words.
    #[track_caller]
    pub(crate) fn fails(&self, status: u16, words: &str) {
        assert_eq!(self.status, status, "{}", self.text());
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: Value = serde_json::from_slice(&self.body).unwrap();
        assert!(text(&problem, "message").contains(words), "{problem:#}");
    }
}
