//! Who may choose the signing key, and who may see it.

use serde_json::json;

use super::{log, machine, on_work, signing_machine};
use crate::support::{Remote, Served, text};

#[test]
fn a_key_that_cannot_sign_refuses_the_run_before_its_job() {
    let mut env = machine();
    let remote = Remote::new(&env);
    env.host("ssh-keygen -q -t ed25519 -N made-up-phrase -f ~/locked; echo text >~/text");
    for key in ["~/missing", "~/locked", "~/text"] {
        env.set("STOWBOX_GIT_SIGNING_KEY", key);
        let refused = env.run(&on_work(&remote), "echo ran").exits_with(125);
        assert_eq!(refused.says("cannot sign commits with").stdout(), "");
    }
    env.set("STOWBOX_GIT_SIGNING_KEY", env.read("home/locked"));
    let refused = env.run(&on_work(&remote), "true").exits_with(125).says("not the key itself");
    assert!(!refused.stderr().contains("BEGIN"));
    env.unset("STOWBOX_GIT_SIGNING_KEY").assert_nothing_left();
}

#[test]
fn a_key_that_goes_missing_holds_the_work_back_until_it_returns() {
    let env = signing_machine();
    let remote = Remote::new(&env);
    let id = env.create(&on_work(&remote));
    env.host("mv ~/key ~/away");
    env.exec(&id, "touch a; git add a; git commit -qm a; git push")
        .exits_with(1)
        .says("cannot sign");
    env.stowbox(&["stop", &id]).exits_with(75).says("cannot sign");
    assert_eq!(remote.refs(&env), ["main"]);
    env.host("mv ~/away ~/key");
    env.stowbox(&["deliver", &id]).success();
    assert_eq!(log(&env, &remote, "%G? %s"), ["G a"]);
}

#[test]
fn no_sandbox_gets_a_folder_that_holds_the_key() {
    let env = signing_machine();
    for options in [["--dir", "home"], ["--home", "home"], ["--mount", "home/key:/mnt/key"]] {
        env.run(&options, "true").exits_with(125).says("the sandbox would see the signing key");
    }
    env.write("settings.toml", "agent.instructions = '~/key'");
    env.run(&["--config", "settings.toml"], "true").exits_with(125).says("the signing key");
}

#[test]
fn a_repositorys_file_chooses_the_key_only_once_it_is_trusted() {
    let env = signing_machine();
    let remote = Remote::new(&env);
    env.host("git init -q .; mv state/config.toml stowbox.toml");
    env.run(&on_work(&remote), "touch a").exits_with(125).says("trust");
    env.stowbox(&["trust"]).success();
    env.run(&on_work(&remote), "touch a").success();
    assert_eq!(log(&env, &remote, "%G?"), ["G"]);
}

#[test]
fn a_server_signs_with_its_own_key_and_takes_none_from_a_caller() {
    let env = signing_machine();
    let remote = Remote::new(&env);
    let settings = env.read("state/config.toml");
    let settings = format!("repo = '{}'\n{settings}email = 'ada@example.test'\n", remote.path);
    env.write("state/config.toml", settings);
    let server = Served::start(&env);
    let project = json!({"settings": {"git": {"signing_key": env.path("home/key")}}});
    assert_eq!(server.put("/projects/shop", project).status, 403);
    let run = server.post("/runs", json!({"branch": "work", "command": ["touch", "a"]})).ok();
    server.wait_for(text(&run, "id"));
    assert_eq!(log(&env, &remote, "%G?"), ["G"]);
}

#[test]
fn a_task_cannot_attach_the_key_of_its_sandbox_or_of_its_caller() {
    let mut env = machine();
    let remote = Remote::new(&env);
    env.host("for k in first second; do mkdir $k; ssh-keygen -q -t ed25519 -N '' -f $k/key; done");
    let [first, second] = ["first/key", "second/key"].map(|key| env.path(key));
    let id = env.set("STOWBOX_GIT_SIGNING_KEY", first.display()).create(&on_work(&remote));
    env.set("STOWBOX_GIT_SIGNING_KEY", second.display());
    for folder in ["first", "second"] {
        let refused = env.run(&["--in", &id, "--attach", folder], "cat /inbox/attachments/*/key");
        assert_eq!(refused.exits_with(125).says("would see the signing key").stdout(), "");
    }
    env.run(&["--in", &id], "touch a").success();
}
