//! What a run was given in the clear is masked for the callers who read its workspace.

use reqwest::Method;

use crate::support::{Answer, Served, TestEnv, text};

const EXPOSED: &str = "made-up-exposed-7d793037a0760186";
const PASSED: &str = "made-up-passed-Zq81xk0Pw93mB47d";

#[test]
fn a_callers_reads_are_masked_and_what_may_be_written_back_is_exact() {
    let env = TestEnv::new();
    env.stowbox_with_input(&["secret", "set", "LOGIN", "--expose"], EXPOSED).success();
    let script = format!(
        r#"test $API_TOKEN = {PASSED}; mkdir -p ~/.claude/projects/p
        env | tee .env ~/.claude/projects/p/s.jsonl
        printf '{{"role":"user","content":"%s","timestamp":"2026-01-01T00:00:00Z","agent":"claude","agent_session":"s"}}\n' $LOGIN > /data/sessions/s.jsonl
        (head -c 2000000 /dev/zero; echo $LOGIN) > large"#
    );
    let passed = format!("API_TOKEN={PASSED}");
    let record = env.record_of(&["-w", "w", "--secret", "LOGIN", "--env", &passed], &script);
    env.stowbox(&["fork", "w", "copy"]).success();
    let (server, viewer) = (Served::start(&env), env.token(&["viewer", "--read-only"]));
    let read = |token: &str, path: &str| {
        let answer = Answer::to(server.request_as(token, Method::GET, path));
        assert_eq!(answer.status, 200, "{path}: {}", answer.text());
        answer
    };
    let shown = |answer: &Answer| [EXPOSED, PASSED].iter().any(|it| answer.text().contains(it));

    let (id, file) = (text(&record, "id"), "/containers/w/files/download?path=");
    let first =
        env.stowbox(&["history", "w", "--json"]).json()[0]["id"].as_str().unwrap().to_owned();
    for path in [
        format!("{file}/home/user/.claude/projects/p/s.jsonl"),
        format!("/workspaces/w/patch?to={first}"),
        "/workspaces/w/sessions".into(),
        format!("/runs/{id}/events"),
        format!("/runs/{id}"),
    ] {
        for token in [&viewer, &server.token] {
            assert!(!shown(&read(token, &path)), "{path}");
        }
    }
    for path in [
        &format!("{file}.env"),
        &format!("{file}large&at={}", text(&record, "checkpoint")),
        "/containers/copy/files/download?path=.env",
        "/containers/w/files/archive?format=tar",
        "/workspaces/w/export",
    ] {
        let (masked, exact) = (read(&viewer, path), read(&server.token, path));
        assert!(!shown(&masked) && shown(&exact), "{path}");
        assert_eq!(masked.body.len(), exact.body.len(), "{path}");
    }

    let request = server.request_as(&viewer, Method::GET, &format!("{file}large"));
    assert_eq!(Answer::to(request.header("Range", "bytes=2000001-2000009")).text(), "masked]**");
    let etag = read(&viewer, &format!("{file}.env")).headers["etag"].clone();
    let write_back = server.request(Method::PUT, "/containers/w/files?path=.env");
    assert_eq!(Answer::to(write_back.header("If-Match", etag).body("masked")).status, 412);
    env.write("masked.tar", read(&viewer, "/workspaces/w/export").body);
    assert!(env.host("tar -xOf masked.tar project/.env").contains("LOGIN=[masked]*"));
}
