//! Model credentials: where they go, what is counted, and the limit.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use stowbox_egress::{EventCallback, ProxyConfig, Secret, SecretScope, TokenBudget, Usage};

use crate::support::{
    BEARER, Origin, Sandbox, Server, TIMEOUT, VALUE, assert_has, read_until, secret,
};

/// A sandbox with a model key, and what its callbacks have been told.
struct Metered {
    sandbox: Sandbox,
    host: String,
    totals: Receiver<Usage>,
    spent: Receiver<Usage>,
}

impl Metered {
    fn new(port: u16, max_tokens: u64) -> Self {
        let recorder = || {
            let (sender, receiver) = mpsc::channel();
            let callback: EventCallback<Usage> = Arc::new(move |usage| _ = sender.send(*usage));
            (Some(callback), receiver)
        };
        let ((on_usage, totals), (on_spent, spent)) = (recorder(), recorder());
        let host = format!("127.0.0.1:{port}");
        let sandbox = Sandbox::new(ProxyConfig {
            secrets: vec![Secret { scope: SecretScope::Model, ..secret(&host) }],
            budget: TokenBudget { max_tokens: Some(max_tokens), on_usage, on_spent },
            ..ProxyConfig::default()
        });
        Self { sandbox, host, totals, spent }
    }

    fn ask(&self, target: &str, options: &[&str]) -> String {
        let url = format!("http://{}{target}", self.host);
        self.sandbox.curl(&[&["-i", "-H", BEARER, &url], options].concat())
    }

    /// Has `origin.py` answer with `reply`, where `~` is a newline. Returns the new total.
    fn total_after(&self, target: &str, request: &str, reply: &str) -> Usage {
        self.ask(&format!("/model{target}"), &["-d", request, "-H", &format!("X-Reply: {reply}")]);
        self.totals.recv_timeout(TIMEOUT).unwrap()
    }
}

fn counts(usage: Usage) -> [u64; 4] {
    [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens]
}

#[test]
fn the_scripted_model_is_counted_in_each_api_until_the_budget_is_spent() {
    let model = Server::start("../../tests/servers/model_server.py", &["0", "--key", VALUE]);
    let metered = Metered::new(model.port, 700);
    for target in ["/v1/messages", "/v1/responses", "/v1/chat/completions"] {
        for stream in [false, true] {
            assert!(metered.spent.try_recv().is_err());
            let request = format!(r#"{{"stream": {stream}, "messages": [], "input": []}}"#);
            assert_has(&metered.ask(target, &["-d", &request]), "200 OK");
            assert_eq!(metered.totals.recv_timeout(TIMEOUT), Ok(metered.sandbox.proxy.usage()));
        }
    }
    let expected = Usage { input_tokens: 600, output_tokens: 120, requests: 6, ..Usage::default() };
    assert_eq!(metered.sandbox.proxy.usage(), expected);

    let refusal = metered.ask("/v1/messages", &["-d", "{}"]);
    for part in ["HTTP/1.1 400", "x-should-retry: false", r#""code":"budget_spent""#] {
        assert_has(&refusal, part);
    }
    assert_has(&metered.ask("/v1/messages/count_tokens", &["-d", "{}"]), "200 OK");
    assert_eq!(metered.spent.try_iter().collect::<Vec<_>>(), [expected]);
}

#[test]
fn every_providers_usage_comes_to_the_same_counts() {
    let origin = Origin::http();
    for (target, reply) in [
        (
            "/messages",
            r#"event: a~data: {"message":{"usage":{"input_tokens":10,"output_tokens":1,
            "cache_read_input_tokens":300,"cache_creation_input_tokens":0}}}~~: "ping~
            data: {"delta":{"text":"}\"{"},"usage":{"input_tokens":null,"output_tokens":20}}~~"#,
        ),
        (
            "/responses",
            r#"data: {"response":{"usage":null}}~~data: {"response":{"usage":{"input_tokens":310,
            "input_tokens_details":{"cached_tokens":300},"output_tokens":20,"total_tokens":330}}}"#,
        ),
        (
            "/chat/completions",
            r#"{"choices":[{"message":{"usage":{"prompt_tokens":9999}}}],~"usage" : {~
            "prompt_tokens":310,"prompt_tokens_details":{"cached_tokens":300},
            "cache_read_input_tokens":300,"completion_tokens":5,"total_tokens":330}}"#,
        ),
        (
            "/models/m:streamGenerateContent",
            r#"[{"usageMetadata":{"promptTokenCount":310}},~{"usageMetadata":{"promptTokenCount":310,
            "cachedContentTokenCount":300,"candidatesTokenCount":5,"thoughtsTokenCount":15}}]"#,
        ),
    ] {
        for form in ["?chunked=1", "?coding=gzip"] {
            let (target, reply) = (format!("{target}{form}"), reply.replace('\n', ""));
            let usage = Metered::new(origin.port(), 1000).total_after(&target, "{}", &reply);
            assert_eq!((counts(usage), usage.counted()), ([10, 20, 300, 0], 60), "{target}");
        }
    }
}

#[test]
fn cache_writes_count_in_full() {
    let origin = Origin::http();
    let reply = r#"{"usage":{"input_tokens":1,"cache_creation_input_tokens":40}}"#;
    let usage = Metered::new(origin.port(), 1000).total_after("/messages", "{}", reply);
    assert_eq!((counts(usage), usage.counted()), ([1, 0, 0, 40], 41));
}

#[test]
fn the_key_goes_nowhere_that_cannot_be_counted() {
    let origin = Origin::http();
    let metered = Metered::new(origin.port(), 1000);
    let upgrade = ["-H", "Connection: Upgrade", "-H", "Upgrade: websocket"];
    assert_has(&metered.ask("/v1/responses", &upgrade), "HTTP/1.1 426");
    assert_has(&metered.ask("/v1/responses", &["-d", r#"{"background":true}"#]), "HTTP/1.1 400");
    assert_has(&metered.ask("/v1/messages/batches", &["-d", "{}"]), "404 stowbox: the model key");
    assert!(origin.saw("target").is_empty());

    metered.ask("/v1/models", &[]);
    assert_eq!(origin.saw("authorization"), [format!("Bearer {VALUE}")]);
    assert_eq!(metered.sandbox.proxy.usage(), Usage::default());
}

#[test]
fn a_dummy_key_is_left_in_the_models_answers() {
    let origin = Origin::http();
    let value = Arc::new(|| Ok("ollama".into()));
    let key = Secret { scope: SecretScope::Model, value, ..secret(&origin.host()) };
    let url = origin.url("/model/chat/completions");
    let arguments = ["-H", BEARER, "-H", "X-Reply: ollama pull", "-d", "{}", &url];
    assert_eq!(Sandbox::with_secret(&origin, key).curl(&arguments), "ollama pull");
}

#[test]
fn a_chat_stream_is_made_to_report_its_usage() {
    let origin = Origin::http();
    let request = r#"{"n":1e400,"stream":true,"stream_options":{"include_usage":false,"x":1}}"#;
    Metered::new(origin.port(), 1000).total_after("/chat/completions", request, "{}");
    assert_eq!(origin.saw("body"), [request.replace("false", "true")]);
}

#[test]
fn missing_usage_is_estimated() {
    let origin = Origin::http();
    let partial = r#"data: {"message":{"usage":{"input_tokens":70,"output_tokens":1}}}"#;
    for (target, request, reply, expected) in [
        ("/messages", r#"{"a":"1234"}"#, r#"{"text":"12345"}"#, [3, 4, 0, 0]),
        ("/messages?chunked=1&cut=1", "{}", partial, [70, 17, 0, 0]),
        ("/responses", r#"{"stream":1}"#, "{}", [3, 32_000, 0, 0]),
    ] {
        let usage = Metered::new(origin.port(), 1000).total_after(target, request, reply);
        assert_eq!((counts(usage), usage.estimated_requests), (expected, 1), "{target}");
    }
}

#[test]
fn a_request_that_the_provider_rejects_costs_nothing() {
    let origin = Origin::http();
    let metered = Metered::new(origin.port(), 1);
    let answer = metered.ask("/model/messages?status=529", &["-d", "{}", "-H", "X-Reply: busy"]);
    assert_has(&answer, "HTTP/1.1 529");
    assert_eq!(metered.total_after("/messages", "{}", "{}").requests, 1);
}

#[test]
fn a_client_that_hangs_up_is_charged_in_full() {
    let origin = Origin::http();
    let metered = Metered::new(origin.port(), 1000);
    let mut stream = metered.sandbox.send(&format!(
        "POST {} HTTP/1.1\r\nX-Reply: start\r\nX-Later: {}\r\nContent-Length: 2\r\n\r\n{{}}",
        origin.url("/model/responses?chunked=1"),
        "a".repeat(40_000) + r#"{"usage":{"input_tokens":5,"output_tokens":900}}"#,
    ));
    read_until(&mut stream, "start");
    drop(stream);
    metered.sandbox.curl(&[&origin.url("/release")]);
    assert_eq!(counts(metered.totals.recv_timeout(TIMEOUT).unwrap()), [5, 900, 0, 0]);
}

#[test]
fn requests_sent_at_once_overshoot_by_one_at_most() {
    let origin = Origin::http();
    let metered = Metered::new(origin.port(), 250);
    let reply = r#"X-Reply: {"usage":{"output_tokens":100}}"#;
    let options = ["--parallel", "--parallel-immediate", "-d", "{}", "-H", reply];
    let answers = metered.ask("/model/messages?delay=0.1&n=[1-20]", &options);
    assert_eq!(answers.matches("budget_spent").count(), 17);
    assert_eq!((origin.saw("target").len(), metered.sandbox.proxy.usage().counted()), (3, 300));
}

#[test]
fn far_from_the_limit_requests_run_side_by_side() {
    let origin = Origin::http();
    let metered = Metered::new(origin.port(), 1_000_000);
    let url = origin.url("/model/messages?chunked=1");
    let request = format!("POST {url} HTTP/1.1\r\nX-Reply: start\r\nX-Later: end\r\n\r\n");
    let mut streams = [(); 4].map(|()| metered.sandbox.send(&request));
    for stream in &mut streams {
        assert_has(&read_until(stream, "start"), "HTTP/1.1 200");
    }
}
