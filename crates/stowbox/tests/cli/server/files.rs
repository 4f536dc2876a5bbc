//! The Files API, on containers that run and that have stopped.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Answer, Served, TestEnv, text};

pub(super) const FILES: &str = "/containers/w/files";

/// Returns a server with the empty workspace `w`.
pub(super) fn served() -> (TestEnv, Served) {
    let env = TestEnv::new();
    let server = Served::start(&env);
    server.post("/workspaces", json!({"name": "w"})).ok();
    (env, server)
}

pub(super) fn names(listing: &Value) -> Vec<&str> {
    listing["files"].as_array().unwrap().iter().map(|file| text(file, "name")).collect()
}

pub(super) fn download(server: &Served, path: &str) -> Answer {
    server.get(&format!("{FILES}/download?path={path}"))
}

fn write(server: &Served, path: &str, content: &str) -> Value {
    server.put(FILES, json!({"path": path, "content": content})).ok()
}

#[test]
fn the_four_routes_work_alike_running_and_stopped_and_a_replacement_sees_the_files() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let id = text(&server.post("/containers", json!({})).ok(), "id").to_owned();
    let files = format!("/containers/{id}/files");
    // The npm client names this type even where it sends no body.
    let bodiless = |method, query: &str| {
        Answer::to(
            server
                .request(method, &format!("{files}{query}"))
                .header("content-type", "application/json"),
        )
    };
    for state in ["running", "done"] {
        assert_eq!(server.get(&format!("/containers/{id}")).ok()["state"], state);
        let path = format!("/workspace/{state}/é a+b.txt");
        let stored = server.put(&files, json!({"path": path, "content": "héllo"})).ok();
        assert_eq!((text(&stored, "path"), &stored["size"]), (&*path, &json!(6)));
        server
            .put(
                &files,
                json!({"path": format!("{state}/b/c"), "content": "AP8=", "encoding": "base64"}),
            )
            .ok();

        let listed = bodiless(Method::GET, &format!("?path=%2Fworkspace%2F{state}")).ok();
        let fields = |file: &Value| json!([file["name"], file["type"], file["size"]]);
        let rows: Vec<_> = listed["files"].as_array().unwrap().iter().map(fields).collect();
        assert_eq!(json!(rows), json!([["b", "directory", 0], ["é a+b.txt", "file", 6]]));
        assert_eq!(
            server.get(&format!("{files}/download?path={state}/%C3%A9%20a%2Bb.txt")).text(),
            "héllo"
        );
        assert_eq!(server.get(&format!("{files}/download?path={state}/b/c")).body, [0, 255]);

        bodiless(Method::DELETE, &format!("?path={state}/b")).fails(409, "not empty");
        for _ in 0..2 {
            assert_eq!(
                bodiless(Method::DELETE, &format!("?path={state}/b&recursive=true")).status,
                204
            );
        }
        if state == "running" {
            assert_eq!(
                env.exec(&id, "cat running/*; echo made >inside").success().stdout(),
                "héllo"
            );
            server.post("/containers", json!({"workspace": id})).fails(409, &id);
            server.delete(&format!("/containers/{id}")).ok();
        }
    }
    let second = server.post("/containers", json!({"workspace": id})).ok();
    assert_eq!(
        env.exec(text(&second, "id"), "cat inside done/*").success().stdout(),
        "made\nhéllo"
    );
    let listed = server.get(&format!("/containers/{}/files", text(&second, "id"))).ok();
    assert_eq!(
        (text(&listed, "path"), names(&listed)),
        ("/workspace", vec!["done", "inside", "running"])
    );
}

#[test]
fn a_container_that_stopped_empty_still_takes_files() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let container =
        format!("/containers/{}", text(&server.post("/containers", json!({})).ok(), "id"));
    let workspace = server.delete(&container).ok()["workspace"].clone();
    env.stowbox(&["sweep"]).success();
    server.put(&format!("{container}/files"), json!({"path": "a", "content": ""})).ok();
    let workspace = workspace.as_str().unwrap();
    assert!(server.get(&format!("/workspaces/{workspace}")).ok()["expires_at"].is_string());

    assert_eq!(server.delete(&format!("/workspaces/{workspace}")).ok(), json!({"name": workspace}));
    server.post("/containers", json!({"workspace": workspace})).fails(404, "no workspace");
}

#[test]
fn no_path_or_link_leads_out_and_bad_requests_name_their_fault() {
    let (env, server) = served();
    let outside = env.write("outside/key", "private");
    let outside = outside.parent().unwrap().display();
    env.run(
        &["-w", "w"],
        &format!("ln -s {outside} out; ln -s ../../../outside up; mkfifo pipe; mkdir dir"),
    )
    .success();
    for path in ["../home/x", &format!("{outside}/key"), "out/key", "up/key", "a%00b", "pipe/x"] {
        let upload = server.request(Method::PUT, &format!("{FILES}?path={path}")).body("new");
        assert_eq!(Answer::to(upload).status, 400, "{path}");
        assert_eq!(download(&server, path).status, 400, "{path}");
        server.delete(&format!("{FILES}?path={path}"));
    }
    assert_eq!(env.read("outside/key"), "private");

    download(&server, "dir").fails(400, "folder");
    download(&server, "pipe").fails(400, "pipe");
    download(&server, "gone").fails(404, "gone");
    download(&server, &"x".repeat(300)).fails(400, "xxx");
    server.get(&format!("{FILES}/download")).fails(400, "`path`");
    server.get(&format!("{FILES}?at=beef")).fails(404, "beef");
    server.get("/containers/none/files").fails(404, "none");
    server.delete(&format!("{FILES}?path=/workspace&recursive=true")).fails(400, "/workspace");
    server.put(FILES, json!({"path": "a"})).fails(400, "content");
    server.put(FILES, json!({"path": "dir", "content": ""})).fails(400, "folder");
    server.put(FILES, json!({"path": "x".repeat(300), "content": ""})).fails(400, "xxx");
    server
        .put(FILES, json!({"path": "a", "content": "?", "encoding": "base64"}))
        .fails(400, "base64");

    let listed = server.get(FILES).ok();
    assert_eq!(names(&listed), ["dir", "out", "pipe", "up"]);
    assert_eq!(
        json!([listed["files"][1]["type"], listed["files"][1]["kind"]]),
        json!(["file", "symlink"])
    );
    let first = server.get(&format!("{FILES}?limit=3")).ok();
    assert_eq!(
        names(&server.get(&format!("{FILES}?limit=3&cursor={}", text(&first, "next"))).ok()),
        ["up"]
    );
}

#[test]
fn a_workspaces_markup_is_only_ever_an_attachment() {
    let (_env, server) = served();
    write(&server, "a\"\r\nb.html", "<script>alert(1)</script>");
    let page = format!("{FILES}/download?path=a%22%0D%0Ab.html");
    let link = server.post("/tickets", json!({"path": format!("/api/v1{page}")})).ok();
    let by_link = Answer::to(server.bare(Method::GET, text(&link, "url")));
    assert_eq!(
        by_link.headers["content-disposition"],
        "attachment; filename*=UTF-8''a%22%0D%0Ab.html"
    );

    let others = [
        &format!("{FILES}/archive?format=tar"),
        "/workspaces/w/export",
        "/workspaces/w/patch?to=",
        &page,
    ];
    let newest = server.get("/workspaces/w").ok();
    let others = others.map(|path| {
        server.get(&path.replace("to=", &format!("to={}", text(&newest, "checkpoint"))))
    });
    for answer in others.iter().chain([&by_link]) {
        let header = |name| answer.headers[name].to_str().unwrap();
        assert!(answer.text().contains("<script>"), "{}", answer.text());
        assert!(
            header("content-disposition").starts_with("attachment")
                && !header("content-type").contains("html")
        );
        assert!(header("content-security-policy").ends_with("sandbox"));
        assert_eq!(header("x-content-type-options"), "nosniff");
    }
}

#[test]
fn of_writers_who_hold_the_same_tag_one_wins() {
    let (_env, server) = served();
    let put_if = |header: &str, tag: &str, content: String| {
        Answer::to(
            server
                .request(Method::PUT, &format!("{FILES}?path=a"))
                .header(header, tag)
                .body(content),
        )
    };
    put_if("if-match", "*", "first".into()).fails(412, "does not exist");
    let tag = text(&put_if("if-none-match", "*", "first".into()).ok(), "etag").to_owned();
    put_if("if-none-match", "*", "second".into()).fails(412, "already exists");
    assert_eq!(download(&server, "a").headers["etag"], tag);

    let statuses = std::thread::scope(|scope| {
        let (put_if, tag) = (&put_if, &tag);
        let writers = [0, 1, 2, 3]
            .map(|n| scope.spawn(move || put_if("if-match", tag, n.to_string()).status));
        writers.map(|writer| writer.join().unwrap())
    });
    let winner = download(&server, "a").text().parse::<usize>().unwrap();
    assert_eq!(statuses, [0, 1, 2, 3].map(|n| if n == winner { 200 } else { 412 }));

    let remove_if = |tag: &str| {
        Answer::to(
            server.request(Method::DELETE, &format!("{FILES}?path=a")).header("if-match", tag),
        )
    };
    remove_if(&tag).fails(412, "has changed");
    assert_eq!(remove_if(download(&server, "a").headers["etag"].to_str().unwrap()).status, 204);
}

#[test]
fn a_batch_is_one_checkpoint_and_a_bad_one_changes_nothing() {
    let (_env, server) = served();
    write(&server, "old/a", "old");
    let batch = format!("{FILES}/batch");
    let checkpoints =
        || server.get("/workspaces/w/checkpoints").ok()["items"].as_array().unwrap().len();
    let before = checkpoints();
    let file = |path| json!({"path": path, "content": path});
    server
        .post(&batch, json!({"put": [file("a"), file("../b")], "delete": ["old/a"]}))
        .fails(400, "../b");
    assert_eq!(names(&server.get(&format!("{FILES}?path=old")).ok()), ["a"]);

    let done = server
        .post(
            &batch,
            json!({"put": [file("old"), file("/data/b")], "delete": ["old"], "recursive": true}),
        )
        .ok();
    assert_eq!(
        json!([done["deleted"], done["files"][1]["path"]]),
        json!([["/workspace/old"], "/data/b"])
    );
    assert_eq!((download(&server, "old").text(), checkpoints()), ("old".into(), before + 1));

    let large = "0123456789\r\n--".repeat(200_000);
    let part = |names: &str, content: &str| {
        format!("--cut\r\nContent-Disposition: form-data; {names}\r\n\r\n{content}\r\n")
    };
    let form = [part("name=\"file\"; filename=\"sub/é.txt\"", &large), part("name=\"empty\"", "")]
        .concat();
    let send = |form: String| {
        let request = server.request(Method::POST, &format!("{batch}?path=up"));
        Answer::to(request.header("content-type", "multipart/form-data; boundary=cut").body(form))
    };
    send(form.clone()).fails(400, "multipart");
    send(format!("--cut\r\nX: {}", "x".repeat(4 << 20))).fails(413, "headers");
    assert_eq!(checkpoints(), before + 1);
    send(form + "--cut--\r\n").ok();
    assert!(download(&server, "up/sub/é.txt").text() == large);
    assert_eq!(
        (names(&server.get(&format!("{FILES}?path=up")).ok()), checkpoints()),
        (vec!["empty", "sub"], before + 2)
    );
}

#[test]
fn history_is_paged_and_each_checkpoint_has_its_own_diff() {
    let (_env, server) = served();
    for (path, content) in [("a", "one\n"), ("a", "two\n"), ("/data/b", "b\n")] {
        write(&server, path, content);
    }
    let page = server.get("/workspaces/w/checkpoints?order=newest&limit=1").ok();
    assert_eq!(page["items"][0]["message"], "put /data/b");
    let page = server
        .get(&format!("/workspaces/w/checkpoints?order=newest&cursor={}", text(&page, "next")))
        .ok();
    let (second, created) = (text(&page["items"][0], "id"), text(&page["items"][2], "id"));
    assert!(
        server.get(&format!("/workspaces/w/patch?to={second}")).text().ends_with("-one\n+two\n")
    );
    let changes = server.get(&format!("/workspaces/w/diff?from={created}&exclude=project")).ok();
    assert_eq!(changes["items"], json!([{"path": "data/b", "status": "added", "kind": "file"}]));
    server.get("/workspaces/w/checkpoints?cursor=beef").fails(400, "cursor");
}
