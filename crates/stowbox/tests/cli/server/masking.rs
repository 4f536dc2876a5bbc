//! What a run was given in the clear is masked for the callers who read its workspace.

use reqwest::Method;

use crate::support::{Answer, Remote, Served, TestEnv, text};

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

#[test]
fn a_read_only_token_finds_no_secret_in_git_s_objects_or_in_a_name() {
    let env = TestEnv::new();
    let script = "git init -q; git config user.name a; git config user.email a@example.test
        echo packed $API_TOKEN >a; git add a; git commit -qm a; git gc -q; git bundle create -q b --all
        echo loose $API_TOKEN >a; git add a; ln -s .git/objects/$(git hash-object a | sed 's,..,&/,') c
        tar -cf gnu .git; tar --format=v7 -cf v7 .git/objects
        touch f-$API_TOKEN; ln -s $API_TOKEN link; echo 'x^2' >formula";
    env.record_of(&["-w", "w", "--env", &format!("API_TOKEN={PASSED}")], script);
    let (server, viewer) = (Served::start(&env), env.token(&["viewer", "--read-only"]));
    let read = |token: &str, path: &str| Answer::to(server.request_as(token, Method::GET, path));

    for (file, status) in [
        ("b", 403),
        ("c", 403),
        ("gnu", 403),
        ("v7", 403),
        ("/data/.secret-tags", 403),
        ("formula", 200),
    ] {
        let path = format!("/containers/w/files/download?path={file}");
        assert_eq!([&viewer, &server.token].map(|it| read(it, &path).status), [status, 200]);
    }
    let first = env.stowbox(&["history", "w", "--json"]).json()[0]["id"].clone();
    let patch = format!("/workspaces/w/patch?to={}", first.as_str().unwrap());
    for path in ["/containers/w/files", "/workspaces/w/export", &patch] {
        let answer = read(&viewer, path).text().to_string();
        assert!(answer.contains("f-[masked]") && !answer.contains(PASSED), "{path}");
    }
    let recovered = |token: &str| {
        env.write("w.tar", read(token, "/workspaces/w/export").body);
        env.host(
            "rm -rf project; tar -xf w.tar project; cd project
             git -c safe.directory='*' cat-file --batch-all-objects --batch 2>&1 | grep -ac made-up || true",
        )
    };
    assert_eq!([recovered(&server.token).trim(), recovered(&viewer).trim()], ["2", "0"]);
}

#[test]
fn a_server_that_does_not_know_a_workspace_s_secrets_shows_nothing_that_it_should_mask() {
    let mut env = TestEnv::new().on_sqlite();
    let bucket = env.make_folder("bucket");
    env.set("STOWBOX_STORE", bucket.display());
    let script = r#"echo $API_TOKEN >a
        printf '{"role":"user","content":"%s","timestamp":"2026-01-01T00:00:00Z","agent":"claude","agent_session":"s"}\n' $API_TOKEN > /data/sessions/s.jsonl"#;
    env.run(&["-w=w", "--env", &format!("API_TOKEN={PASSED}")], script).success();
    env.run(&["-w=plain"], "touch a").success();

    env.set("STOWBOX_HOME", env.path("elsewhere").display());
    let (server, viewer) = (Served::start(&env), env.token(&["viewer", "--read-only"]));
    let status =
        |token: &str, path: &str| Answer::to(server.request_as(token, Method::GET, path)).status;
    for path in
        ["/containers/w/files/download?path=a", "/containers/w/files", "/workspaces/w/export"]
    {
        assert_eq!([status(&viewer, path), status(&server.token, path)], [403, 200], "{path}");
        assert_eq!(status(&viewer, &path.replace("/w/", "/plain/")), 200, "{path}");
    }
    for path in ["/containers/w/files/download?path=/data/sessions/s.jsonl", "/workspaces/w/patch"]
    {
        server.get(path).fails(403, "cannot mask");
    }
    for path in ["/workspaces/w/diff", "/workspaces/plain/patch"] {
        assert_eq!(status(&server.token, path), 200, "{path}");
    }
    assert_eq!(server.get("/workspaces/w/sessions").ok()["items"][0]["first_words"], "[masked]");
}

#[test]
fn a_threads_patch_shows_a_token_nothing_that_cannot_be_masked() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let passed = format!("API_TOKEN={PASSED}");
    let options = ["--repo", &remote.path, "-w=w", "--env", &passed];
    let record = env.record_of(&options, "head -c 99 /dev/zero >binary; echo MARK-TEXT >text");
    let (server, viewer) = (Served::start(&env), env.token(&["viewer", "--read-only"]));
    let path = format!("/runs/{}/patch", text(&record, "id"));
    let read = |token: &str| Answer::to(server.request_as(token, Method::GET, &path));
    let (whole, shown) = (read(&server.token).text(), read(&viewer).text());
    assert!(whole.contains("literal 99"), "{whole}");
    assert!(shown.contains("+MARK-TEXT") && !shown.contains("literal"), "{shown}");

    // As if the workspace had been on another machine, with another secret.
    let tags = env.project_file("w", "../data/.secret-tags");
    env.host(&format!("printf abcd >>{}", tags.display()));
    read(&viewer).fails(403, "cannot mask");

    env.stowbox(&["workspace", "rm", "w"]).success();
    read(&viewer).fails(403, "cannot mask");
    assert_eq!(read(&server.token).text(), whole);
}
