//! Images through a server.

use reqwest::Method;
use serde_json::json;

use super::{IS_SAMPLE, names, published};
use crate::support::{Answer, Served, TestEnv, required, text};

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn the_command_line_pulls_builds_runs_and_removes_through_a_server() {
    let env = TestEnv::new();
    env.write(
        "state/config.toml",
        format!("[server]\nallow_private = [{:?}]", required("OCI_REGISTRY")),
    );
    let server = Served::start(&env);
    let (client, image) = (server.client(), published("sample:latest"));
    client.stowbox(&["image", "pull", &image]).success();
    client.write("Dockerfile", format!("FROM {image}\nRUN echo built >/mark"));
    client.stowbox(&["image", "build", "mine"]).success();
    assert_eq!((names(&client), names(&env)), (vec![image.clone(), "mine".into()], names(&client)));
    client.run(&["--image", "mine"], &format!("{IS_SAMPLE}; test -f /mark")).success();

    client.write("Dockerfile", "FROM mine\nCOPY Dockerfile /");
    client.stowbox(&["image", "build", "other"]).exits_with(2).says("no context");
    assert_eq!(server.get(&format!("/images/{}", image.replace('/', "%2F"))).ok()["name"], image);
    client.stowbox(&["image", "rm", &image]).success();
    assert_eq!(names(&env), ["mine"]);
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_caller_reaches_neither_the_servers_files_nor_its_private_registries() {
    let env = TestEnv::new();
    let (server, image) = (Served::start(&env), published("sample"));
    let archive = format!("{}/oci.tar", required("OCI_ARCHIVES"));
    for (name, fault) in [(&image, "private address"), (&archive, "a path on the server")] {
        server.post("/images/pull", json!({"reference": name})).fails(403, fault);
        server.post("/images/build", json!({"name": "a", "from": name})).fails(403, fault);
        let dockerfile = format!("FROM scratch\nCOPY --from={name} / /");
        server
            .post("/images/build", json!({"name": "a", "dockerfile": dockerfile}))
            .fails(403, fault);
    }
    let on = |name: &str| server.post("/runs", json!({"image": name, "command": ["true"]}));
    on(&archive).fails(403, "a path on the server");
    let record = server.wait_for(text(&on(&image).ok(), "id"));
    assert!(text(&record["error"], "message").contains("private address"), "{record:#}");
    let with_context = json!({"name": "a", "from": "scratch", "context": env.path("home")});
    server.post("/images/build", with_context).fails(403, "a path on the server");

    let token = env.token(&["shop", "--project", "shop"]);
    let build = server.request_as(&token, Method::POST, "/images/build");
    Answer::to(build.json(&json!({"name": "a", "from": "scratch"}))).fails(403, "only for project");
    assert_eq!(names(&env), [""; 0]);
}
