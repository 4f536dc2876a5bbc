//! Registries and archives.

use std::fs;

use rustix::process::Signal;

use super::{IS_SAMPLE, names, published, stored};
use crate::support::{Answer, Served, Server, TestEnv, required, wait_until};

/// Returns a gate to the registry, and the sample's reference through it.
fn gate(arguments: &[&str]) -> (Server, String) {
    let registry = required("OCI_REGISTRY");
    let gate = Server::start("registry_proxy.py", &[&[&*registry], arguments].concat());
    let reference = format!("{}/sample", gate.address());
    (gate, reference)
}

fn downloads(gate: Server) -> Vec<String> {
    gate.process.signal(Signal::TERM);
    let log = gate.process.finish().stdout();
    log.lines().filter_map(|line| line.strip_prefix("layer ")).map(Into::into).collect()
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn every_form_of_an_image_gives_the_same_files() {
    let env = TestEnv::ordinary();
    for archive in ["oci.tar", "docker.tar"] {
        env.write(archive, fs::read(format!("{}/{archive}", required("OCI_ARCHIVES"))).unwrap());
    }
    env.host("gzip -k docker.tar; mkdir layout; tar -xf oci.tar -C layout");
    let pulled = ["sample", "zstd", "docker", "both"].map(published);
    let loaded = ["oci.tar", "docker-archive:docker.tar", "docker.tar.gz", "./layout"];
    for image in pulled.iter().map(String::as_str).chain(loaded) {
        env.run(&["--image", image], IS_SAMPLE).success();
        assert_eq!((names(&env).len(), stored(&env)), (1, [1, 0]), "{image}");
        env.stowbox(&["image", "rm", image]).success();
        assert_eq!((names(&env).len(), stored(&env)), (0, [0, 0]), "{image}");
    }
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_stored_image_starts_without_its_registry() {
    let (env, (gate, image)) = (TestEnv::new(), gate(&[]));
    env.run(&["--image", &image], "true").success().says("Pulling");
    env.stowbox(&["image", "pull", &image]).success();
    assert_eq!(downloads(gate), ["whole"]);
    let record = env.record_of(&["--image", &image], IS_SAMPLE);
    assert_eq!(record["image"], image);
    assert_eq!(names(&env), [format!("{image}:latest")]);
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_private_image_takes_dockers_login_which_stays_outside() {
    let (mut env, (gate, image)) = (TestEnv::new(), gate(&["--login", "ada:made-up"]));
    let pull = |env: &TestEnv| env.stowbox(&["image", "pull", &image]);
    pull(&env).exits_with(1).says(&format!("docker login {}", gate.address()));

    let written =
        format!(r#"{{"auths": {{"{}": {{"auth": "YWRhOm1hZGUtdXA="}}}}}}"#, gate.address());
    env.write("home/.docker/config.json", format!("\u{feff}{written}\r\n"));
    env.run(&["--image", &image], "test ! -e ~/.docker; ! env | grep made-up").success();

    env.write("home/.docker/config.json", r#"{"credsStore": "safe"}"#);
    pull(&env).exits_with(1);
    env.write(
        "bin/docker-credential-safe",
        "#!/bin/sh\necho '{\"Username\":\"ada\",\"Secret\":\"made-up\"}'",
    );
    env.set("PATH", format!("{}:/usr/bin:/bin", env.path("bin").display()));
    pull(&env).success();
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_download_that_fails_or_breaks_off_goes_on_from_there() {
    let (env, (gate, image)) = (TestEnv::new(), gate(&["busy", "cut"]));
    env.run(&["--image", &image], IS_SAMPLE).success();
    let asked = downloads(gate);
    assert!(matches!(&asked[..], [_, _, rest] if rest.starts_with("bytes=")), "{asked:?}");
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_killed_pull_leaves_no_image_and_the_next_completes_it() {
    let (env, (mut gate, image)) = (TestEnv::ordinary(), gate(&["stall"]));
    let pull = env.spawn(&["image", "pull", &image]);
    gate.process.wait_for("stalled");
    wait_until("part of the layer is on disk", || {
        !env.host("find state/images -type f -size +100k").is_empty()
    });
    pull.signal(Signal::KILL);
    pull.finish();
    assert_eq!((names(&env).len(), stored(&env)), (0, [0, 1]));

    env.run(&["--image", &image], IS_SAMPLE).success();
    assert_eq!((names(&env).len(), stored(&env)), (1, [1, 0]));
    assert!(downloads(gate)[1].starts_with("bytes="));
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn pulls_at_once_download_once_and_leave_one_image() {
    let (env, (gate, image)) = (TestEnv::ordinary(), gate(&["busy", "busy"]));
    let runs = [(); 3].map(|()| env.start_run(&["--image", &image], IS_SAMPLE));
    runs.into_iter().for_each(|run| drop(run.finish().success()));
    assert_eq!((names(&env).len(), stored(&env)), (1, [1, 0]));
    assert_eq!(downloads(gate).len(), 3, "two refusals and one download");
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn ctrl_c_ends_a_run_whose_pull_hangs() {
    let (env, (mut gate, image)) = (TestEnv::new(), gate(&["stall"]));
    let run = env.start_run(&["--image", &image], "true");
    gate.process.wait_for("stalled");
    run.signal(Signal::INT);
    run.finish().exits_with(130);
    assert_eq!(names(&env), [""; 0]);
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn an_image_that_is_wrong_or_missing_is_refused_by_its_fault() {
    let (env, (_gate, corrupt)) = (TestEnv::new(), gate(&["corrupt"]));
    env.write("notes.tar", "not a tar");
    for (image, fault) in [
        (corrupt, "arrived with the digest"),
        (published("foreign"), "it is for linux/s390x"),
        (published("sample:none"), "the registry has no image"),
        (published(&format!("sample@sha256:{}", "0".repeat(64))), "the registry has no image"),
        ("standard".into(), "stowbox image build standard"),
        ("Not An Image".into(), "names no image"),
        ("notes.tar".into(), "it is no tar file"),
        ("missing.tar".into(), "cannot use missing.tar for --image"),
    ] {
        env.run(&["--image", &image], "true").exits_with(125).says(fault);
    }
    assert_eq!((names(&env).len(), stored(&env)[0]), (0, 0));
    env.stowbox(&["image", "rm", "none"]).exits_with(1).says("there is no image none");
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn neither_a_dev_container_nor_a_projects_token_pulls_with_the_users_login() {
    let (env, (gate, image)) = (TestEnv::new(), gate(&["--login", "ada:made-up"]));
    let address = gate.address();
    let login = format!(r#"{{"auths": {{"{address}": {{"auth": "YWRhOm1hZGUtdXA="}}}}}}"#);
    env.write("home/.docker/config.json", login);
    env.write("state/config.toml", format!("[server]\nallow_private = ['{address}']"));
    env.write("project/.devcontainer.json", format!(r#"{{"image": "{image}"}}"#));
    env.stowbox(&["workspace", "create", "a", "--from", "project"]).success();
    let server = Served::start(&env);
    let (admin, mut member) = (server.client(), server.client());
    member.set("STOWBOX_TOKEN", env.token(&["shop", "--project", "shop"]));

    let runs = [(&admin, &["-w=a", "--image=devcontainer"][..]), (&member, &["--image", &image])];
    for (client, options) in runs {
        client.run(options, "true").exits_with(125).says("pulled with no login");
    }
    admin.stowbox(&["image", "pull", &image]).success();
    admin.stowbox(&["image", "build", "mine", "--from", &image]).success();
    for (client, options) in runs {
        client.run(options, "true").exits_with(125).says("pulled with no login");
    }
    member.run(&["--image=mine"], "true").exits_with(125).says("not open to this project");

    let settings = serde_json::json!({"settings": {"image": "mine"}});
    let token = env.token(&["other", "--project", "shop"]);
    server.put("/projects/shop", serde_json::json!({})).ok();
    let own_grant = server.request_as(&token, reqwest::Method::PATCH, "/projects/shop");
    Answer::to(own_grant.json(&settings)).fails(403, "change its project's `image`");
    server.put("/projects/shop", settings).ok();
    member.run(&["--image=mine"], IS_SAMPLE).success();
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_projects_token_uses_a_stored_image_that_is_public_or_listed() {
    let (env, (gate, image)) = (TestEnv::new(), gate(&[]));
    let settings = format!("allow_private = ['{}']\nallow_images = ['listed']", gate.address());
    env.write("state/config.toml", format!("[server]\n{settings}"));
    env.stowbox(&["image", "build", "listed", "--from", &image]).success();
    let server = Served::start(&env);
    let mut member = server.client();
    member.set("STOWBOX_TOKEN", env.token(&["shop", "--project", "shop"]));
    member.run(&["--image", &image], IS_SAMPLE).success();

    assert_eq!(downloads(gate), ["whole"]);
    for name in [image.as_str(), "listed"] {
        member.run(&["--image", name], IS_SAMPLE).success();
    }
}
