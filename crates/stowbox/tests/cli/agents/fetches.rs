//! What a model request asks its provider to reach is judged like the sandbox's own connections.
//!
//! The scripted model fetches nothing, so no URL here is ever opened.

use serde_json::{Value, json};

use crate::support::{Model, TestEnv};

/// Has the agent send each request, and returns the run's record, the answers and what arrived.
fn send(allow: &str, requests: &[(&str, Value)]) -> (Value, Vec<String>, Vec<Value>) {
    let mut env = TestEnv::new();
    let calls = requests.iter().enumerate().map(|(index, (options, body))| {
        let mut body = body.clone();
        body["metadata"] = json!({"request": index});
        body["model"] = body.get("model").cloned().unwrap_or("m".into());
        format!("echo '{body}' | {options} | head -c 600 >>answers; printf '\\0' >>answers\n")
    });
    let post = r#"post() { path=$1; shift; curl -s -H "x-api-key: ${KEY:-$ANTHROPIC_API_KEY}" \
        --data-binary @- "$@" "$ANTHROPIC_BASE_URL/v1/$path"; }"#;
    let script = format!("{post}\n{}", calls.collect::<String>());
    let model = Model::start(&mut env, "claude", &[&script]);
    let run = ["run", "--json", "-w", "demo", "--allow", allow, "--agent", "claude", "a task"];
    let record = env.stowbox(&run).success().json();
    let answers = env.read(env.project_file("demo", "answers"));
    let mut arrived: Vec<_> = model.requests().iter().map(|it| it["body"].clone()).collect();
    arrived.retain(|body| body["metadata"]["request"].is_number());
    (record, answers.split_terminator('\0').map(String::from).collect(), arrived)
}

fn image(url: &str) -> Value {
    let part = json!({"type": "image", "source": {"type": "url", "url": url}});
    json!({"messages": [{"role": "user", "content": [part]}]})
}

fn web_fetch() -> Value {
    json!({"type": "web_fetch_20250910", "name": "web_fetch"})
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_provider_is_asked_to_reach_only_what_the_sandbox_may() {
    let (host, anywhere) = ("--allow closed.test", "--allow public");
    let url = "https://closed.test/a";
    let refused = [
        ("post messages", image(url), host),
        ("post messages/count_tokens", image(url), host),
        ("gzip | post messages -H 'Content-Encoding: gzip'", image(url), host),
        ("post messages", json!({"mcp_servers": [{"type": "url", "url": url}]}), host),
        ("post responses", json!({"tools": [{"type": "mcp", "server_url": url}]}), host),
        ("post responses", json!({"input": [{"content": [{"file_url": url}]}]}), host),
        ("post models/m:generateContent", json!({"contents": [{"fileUri": url}]}), host),
        ("post messages", image("https://open.test@closed.test/"), anywhere),
        ("post messages", json!({"tools": [web_fetch()]}), anywhere),
        ("post models/m:generateContent", json!({"tools": [{"url_context": {}}]}), anywhere),
        ("post chat/completions", json!({"model": "acme/large:online"}), anywhere),
        ("post chat/completions", json!({"plugins": [{"id": "web"}]}), anywhere),
        ("post messages", json!({"file_url": "", "fileUrl": url}), "twice"),
        ("head -c 9 | post messages", json!({}), "cannot check"),
        ("KEY=another-account post messages", json!({}), "only for inference"),
        ("KEY=another-account post files", json!({}), "only for inference"),
    ];
    let own_tool = json!({"name": "open", "input_schema": {"default": url}});
    let call = json!({"type": "tool_use", "name": "open", "input": {"url": url}});
    let history =
        json!([{"role": "user", "content": url}, {"role": "assistant", "content": [call]}]);
    let passed = [
        image("https://open.test/a.png"),
        image("data:image/png;base64,AAAA"),
        json!({"messages": history, "tools": [web_fetch(), own_tool]}),
    ];
    let all = refused.iter().map(|(command, body, _)| (*command, body.clone()));
    let all: Vec<_> =
        all.chain(passed.iter().map(|body| ("post messages", body.clone()))).collect();

    let (record, answers, arrived) = send("open.test", &all);
    assert_eq!(answers.len(), all.len());
    for ((command, body, expected), answer) in refused.iter().zip(&answers) {
        assert!(answer.contains(expected), "{command} {body}: {answer}");
    }
    assert_eq!(arrived.len(), passed.len(), "{answers:#?}");
    assert_eq!((&arrived[2]["tools"], &arrived[2]["messages"]), (&json!([own_tool]), &history));
    let listed = &record["network"]["refused"];
    assert_eq!([&listed[0]["allow"], &listed[1]["allow"]], ["closed.test", "public"]);
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn with_the_public_web_open_a_provider_may_browse_it_but_nothing_private() {
    let browsing = json!({"tools": [web_fetch()]});
    let requests =
        [("post messages", browsing.clone()), ("post messages", image("http://10.0.0.1/"))];
    let (_, answers, arrived) = send("public", &requests);
    assert!(answers[1].contains("private address"), "{answers:#?}");
    assert_eq!((arrived.len(), &arrived[0]["tools"]), (1, &browsing["tools"]));
}
