//! The E2B API: through its own SDKs, whose suites are in `tests/e2b`, and by hand where they cannot go.

mod bounds;
mod lifecycle;
mod sdks;
mod templates;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use crate::support::{Answer, Served, text};

/// Calls the control plane.
fn control(served: &Served, key: &str, method: Method, path: &str, body: Value) -> Answer {
    Answer::to(served.bare(method, path).header("X-API-KEY", key).json(&body))
}

/// A sandbox, as a client holds it.
struct Sandbox {
    id: String,
    ticket: String,
}

impl Sandbox {
    #[track_caller]
    fn create(served: &Served, key: &str, mut options: Value) -> Self {
        options["templateID"] = options["templateID"].as_str().unwrap_or("base").into();
        let made = control(served, key, Method::POST, "/v2/sandboxes", options).ok();
        Self { id: text(&made, "sandboxID").into(), ticket: text(&made, "envdAccessToken").into() }
    }

    /// Posts to one of its routes of the control plane, and returns the status.
    fn post(&self, served: &Served, action: &str, body: Value) -> u16 {
        let path = format!("/sandboxes/{}/{action}", self.id);
        control(served, &served.token, Method::POST, &path, body).status
    }

    fn state(&self, served: &Served) -> Value {
        let path = format!("/sandboxes/{}", self.id);
        let body = control(served, &served.token, Method::GET, &path, json!({})).body;
        serde_json::from_slice::<Value>(&body).unwrap()["state"].take()
    }

    fn daemon(&self, served: &Served, method: Method, path: &str) -> RequestBuilder {
        let request = served.bare(method, path).header("E2b-Sandbox-Id", &self.id);
        request.header("X-Access-Token", &self.ticket)
    }

    fn health(&self, served: &Served) -> u16 {
        Answer::to(self.daemon(served, Method::GET, "/health")).status
    }

    /// Prepares a call whose answer is a stream.
    fn stream(&self, served: &Served, method: &str, message: Value) -> RequestBuilder {
        let message = message.to_string();
        let length = u32::try_from(message.len()).unwrap().to_be_bytes();
        let request = self.daemon(served, Method::POST, &format!("/process.Process/{method}"));
        request.body([&[0][..], &length, message.as_bytes()].concat())
    }

    fn start(&self, served: &Served, script: &str) -> RequestBuilder {
        let process = json!({"cmd": "sh", "args": ["-c", script]});
        self.stream(served, "Start", json!({"process": process, "tag": "job"}))
    }

    fn run(&self, served: &Served, script: &str) -> String {
        stdout_in(&Answer::to(self.start(served, script)).body)
    }
}

fn stdout_in(mut stream: &[u8]) -> String {
    let mut stdout = Vec::new();
    while let Some(([_, length @ ..], rest)) = stream.split_first_chunk::<5>() {
        let (message, rest) = rest.split_at(u32::from_be_bytes(*length) as usize);
        let message: Value = serde_json::from_slice(message).unwrap();
        assert_eq!(message["error"], Value::Null);
        let data = message["event"]["data"]["stdout"].as_str().unwrap_or_default();
        stdout.extend(BASE64_STANDARD.decode(data).unwrap());
        stream = rest;
    }
    String::from_utf8(stdout).unwrap()
}
