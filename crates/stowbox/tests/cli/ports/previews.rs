//! A server's links to ports inside.

use std::io::{BufRead, BufReader};

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::start_site;
use crate::support::{Answer, Running, Served, TestEnv, text, wait_until};

const HEADER: &str = "stowbox-preview";

struct Site {
    server: Served,
    env: TestEnv,
    id: String,
}

impl Site {
    fn start(env: TestEnv) -> Self {
        let (server, id) = (Served::start(&env), env.create(&["-w", "demo"]));
        start_site(&env, &id, "127.0.0.1");
        Self { server, env, id }
    }

    fn link(&self, body: Value) -> Value {
        self.server.post(&format!("/sandboxes/{}/previews", self.id), body).ok()
    }

    /// Prepares a request to a link's host, with no token.
    fn request(&self, link: &Value, method: Method, path: &str) -> RequestBuilder {
        self.server.bare(method, path).header("host", text(link, "url").split('/').nth(2).unwrap())
    }

    fn get(&self, link: &Value, path: &str) -> RequestBuilder {
        self.request(link, Method::GET, path).header(HEADER, text(link, "token"))
    }
}

#[test]
fn every_path_is_the_sandboxs_and_it_never_sees_the_token() {
    let site = Site::start(TestEnv::ordinary());
    let link = site.link(json!({"port": 8000}));
    let (token, bare) = (text(&link, "token"), |path: &str| site.request(&link, Method::GET, path));
    let with_cookie = bare("/api/v1/me?a=1").header("cookie", format!("own=1; {HEADER}={token}"));
    let with_query = bare(&format!("/api/v1/me?{HEADER}={token}&a=1")).header("cookie", "own=1");
    let with_header = site.get(&link, "/api/v1/me?a=1").header("cookie", "own=1");
    for request in [with_cookie, with_query, with_header] {
        let answer = Answer::to(request.bearer_auth("the-apps-own"));
        let seen = answer.ok();
        assert_eq!(seen["path"], "/api/v1/me?a=1");
        assert_eq!(seen["headers"]["cookie"], "own=1");
        assert_eq!(seen["headers"]["authorization"], "Bearer the-apps-own");
        assert!(!answer.text().contains(token), "{seen}");
        assert!(!answer.headers.contains_key("content-security-policy"));
    }
}

#[test]
fn bodies_stream_and_may_be_large() {
    let site = Site::start(TestEnv::new());
    let link = site.link(json!({"port": 8000}));
    let mut lines = BufReader::new(site.get(&link, "/stream").send().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "one");
    Answer::to(site.get(&link, "/release")).ok();
    assert_eq!(lines.next().unwrap().unwrap(), "two");

    let body = vec![7; 20 << 20];
    let post = site.request(&link, Method::POST, "/").header(HEADER, text(&link, "token"));
    assert!(Answer::to(post.body(body.clone())).body == body);
}

#[test]
fn a_token_opens_one_port_until_it_expires_or_its_maker_is_revoked() {
    let site = Site::start(TestEnv::new());
    let (link, closed) = (site.link(json!({"port": 8000})), site.link(json!({"port": 8001})));
    let (token, bare) = (text(&link, "token"), || site.request(&link, Method::GET, "/"));
    let expired = site.link(json!({"port": 8000, "expires_in": 0}));
    for request in [
        bare(),
        bare().bearer_auth(&site.server.token),
        bare().header(HEADER, text(&closed, "token")),
        site.get(&expired, "/"),
        site.server.request_as(token, Method::GET, "/me"),
        site.server.bare(Method::GET, &format!("/api/v1/me?ticket={token}")),
    ] {
        Answer::to(request).fails(401, "token");
    }
    let forged =
        bare().header("cookie", format!("{HEADER}={token}")).header("origin", "http://a.test");
    Answer::to(forged).fails(403, "other sites");
    Answer::to(site.get(&closed, "/")).fails(502, "nothing listens on port 8001");
    Answer::to(site.get(&site.link(json!({"port": 61080})), "/")).fails(502, "stowbox's own");

    Answer::to(site.get(&link, "/")).ok();
    let maker = site.server.get("/me").ok();
    site.env.stowbox(&["token", "rm", text(&maker, "name")]).success();
    Answer::to(site.get(&link, "/")).fails(401, "revoked");
}

#[test]
fn the_settings_name_the_site_and_a_server_publishes_nothing() {
    let mut env = TestEnv::new();
    env.set("STOWBOX_SERVER_PREVIEW_URL", "https://preview.example.test");
    let site = Site::start(env);
    let client = site.server.client();
    let link = client.stowbox(&["preview", "demo", "8000", "--json"]).success().json();
    let (origin, query) = text(&link, "url").split_once("/?").unwrap();
    assert_eq!(origin, format!("https://8000-{}.preview.example.test", site.id));
    let answer = Answer::to(site.request(&link, Method::GET, &format!("/?{query}")));
    assert!(answer.headers["set-cookie"].to_str().unwrap().ends_with("SameSite=Lax; Secure"));

    site.server.post("/sandboxes", json!({"publish": ["8000"]})).fails(403, "--publish");
    site.env.stowbox(&["preview", "demo", "8000"]).exits_with(2).says("--publish");
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn a_browser_follows_the_link_and_opens_a_websocket() {
    let site = Site::start(TestEnv::new());
    let client = site.server.client();
    let link = client.stowbox(&["preview", "demo", "8000"]).success().stdout();
    let mut browser = site.env.program("chromium");
    browser.args(["--headless", "--no-sandbox", "--no-proxy-server", "--remote-debugging-port=0"]);
    browser.arg("--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND");
    browser.arg(link.trim().replace("/?", "/page?a=1&"));
    let browser = Running::start(browser);
    let report = site.env.project_file("demo", "report");
    wait_until("the page has reported", || report.exists());
    browser.signal(Signal::TERM);
    browser.wait();
    assert_eq!(std::fs::read_to_string(report).unwrap(), "ping /page?a=1 []");
}
