//! `trust` and `init`.

use std::fs;

use serde_json::json;

use super::{in_force, list, seen, trusted};
use crate::support::{Output, Remote, Running, TestEnv, wait_until};
use crate::terminal::Terminal;

#[track_caller]
fn assert_refused(env: &TestEnv, reason: &str) {
    env.stowbox(&["config", "show"]).exits_with(1).says(reason).says("stowbox trust");
}

fn stowbox_in(env: &TestEnv, folder: &str, arguments: &[&str]) -> Output {
    let mut command = env.command(arguments);
    command.current_dir(env.make_folder(folder));
    Running::start(command).finish_with_input(b"made-up-value")
}

#[test]
fn a_changed_file_stops_what_depends_on_it_and_nothing_else() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    trusted(&env, "name = 'shop'\ngit.only = ['src']\n");
    let id = env.create(&[]);
    env.write("stowbox.toml", "# A comment\nname = 'shop'\ngit.only = ['src']\n");

    let run = env.run(&["--repo", &remote.path], "touch stray");
    run.exits_with(125).says("has changed since it was trusted");
    let set = ["secret", "set", "KEY", "--expose"];
    for command in [&set[..], &["workspace", "create", "demo"], &["agent", "install", "pi"]] {
        stowbox_in(&env, "src", command).exits_with(1).says("has changed since it was trusted");
    }
    assert_eq!(list(&env, &["secret", "ls", "--all"]).len(), 0);
    assert_eq!(list(&env, &["ps", "--all"]).len(), 1);

    env.exec(&id, "touch file").success();
    for command in
        [&["show", &id][..], &["logs", &id], &["stop", &id], &["deliver", &id], &["sweep"]]
    {
        env.stowbox(command).success();
    }
    env.run(&["--config", "/dev/null"], "true").success();
}

#[test]
fn a_sandbox_can_neither_delete_the_settings_unnoticed_nor_write_a_named_file() {
    let env = TestEnv::new();
    env.write("shop/stowbox.toml", "name = 'shop'");
    env.write("shop/ci.toml", "name = 'shop'");
    stowbox_in(&env, "shop", &["trust"]).success();
    let named = ["--config", "shop/ci.toml", "--dir", "shop"];
    env.run(&named, "rm stowbox.toml; echo 'allow = [\"public\"]' >ci.toml").success();

    env.run(&named, "true").exits_with(125).says("ci.toml acts with your rights");
    stowbox_in(&env, "shop/src", &["secret", "set", "KEY", "--expose"])
        .exits_with(1)
        .says("has gone");
    stowbox_in(&env, "shop/src", &["trust", "--revoke"]).success();
    stowbox_in(&env, "shop/src", &["config", "show"]).success();
    env.host("touch shop/ci.toml");
    env.run(&named, "true").success();
}

#[test]
fn the_nearest_file_is_found_from_a_subfolder() {
    let env = TestEnv::new();
    env.write("shop/stowbox.toml", "name = 'shop'\nenv.FROM = 'shop'\non_finish = './tell'\n");
    env.write("shop/tell", "#!/bin/sh\ntouch told");
    env.host("git init -q shop/vendor/lib");
    let deep = "shop/vendor/lib/src";
    stowbox_in(&env, deep, &["trust"]).success().says("shop/stowbox.toml");
    stowbox_in(&env, deep, &["secret", "set", "KEY", "--expose"])
        .success()
        .says("for project shop");
    let print = ["run", "--", "printenv", "FROM"];
    assert_eq!(stowbox_in(&env, deep, &print).success().stdout(), "shop\n");
    wait_until("on_finish has run", || env.path("shop/told").exists());
    stowbox_in(&env, deep, &["project", "apply"]).success().says("Stored shop");

    stowbox_in(&env, "shop/vendor", &["init"]).success().says("vendor/stowbox.toml");
    stowbox_in(&env, deep, &print).exits_with(1);
}

#[test]
#[ignore = "needs root, to be two users"]
fn another_users_file_stops_a_command_unless_anyone_could_have_put_it_there() {
    let env = TestEnv::ordinary();
    env.make_folder("shared/mine");
    fs::write(env.path("shared/stowbox.toml"), "name = 'theirs'").unwrap();
    let show = || stowbox_in(&env, "shared/mine", &["config", "show"]);
    show().exits_with(1).says("belongs to another user");
    env.host("chmod 1777 shared");
    assert!(!show().success().stdout().contains("theirs"));
}

#[test]
fn a_terminal_is_shown_the_change_and_asked_before_a_run() {
    let env = TestEnv::new();
    trusted(&env, "name = 'shop'\ncheck = 'true'\nenv.A = 'old'");
    env.write("stowbox.toml", "name = 'shop'\nallow = ['public']\nenv.A = 'new'");
    for (answer, outcome, code) in [("\r", "stowbox trust", 125), ("y\r", "got new", 0)] {
        let mut terminal = Terminal::open(&env, &["run", "--", "sh", "-c", "echo got $A"]);
        terminal.expect("was trusted:\r\nadded:   allow = [\"public\"]\r\nchanged: env.A = \"new\"\r\nremoved: check\r\n");
        terminal.expect("[y/N]");
        terminal.types(answer);
        terminal.expect(outcome);
        assert_eq!(terminal.exit_code(), Some(code));
    }
    assert_eq!(in_force(&env)["env.A"], "new");
}

#[test]
fn a_file_is_used_only_while_it_is_as_it_was_trusted() {
    let env = TestEnv::new();
    env.write("stowbox.toml", "env.PLANTED = 'yes'\n");
    insta::assert_snapshot!(seen(&env, &env.run(&["-q"], "echo [$PLANTED]")), @r"
    exit: 125
    stderr:
    error: ./stowbox.toml is not trusted
    hint: Read it, then run `stowbox trust`. To go without it, add `--config /dev/null`.
    ");
    env.write("stowbox.toml", "name = 'shop'\n");
    env.stowbox(&["config", "show", "--config", "/dev/null"]).success();
    env.stowbox(&["config", "show", "--config", "stowbox.toml"]).success();
    assert_refused(&env, "is not trusted");

    env.stowbox(&["trust"]).success();
    env.write("stowbox.toml", "name = 'shop'\r\n");
    assert_eq!(in_force(&env)["name"], "shop");
    env.write("stowbox.toml", "name = 'blog'\n");
    assert_refused(&env, "has changed since it was trusted");

    env.stowbox(&["trust"]).success();
    assert_eq!(env.stowbox(&["trust", "--revoke", "--json"]).json()["revoked"], true);
    assert_refused(&env, "is not trusted");
    env.stowbox(&["trust", "--revoke"]).success().says("was not trusted");
}

#[test]
fn trust_does_not_follow_a_copy_into_another_folder() {
    let env = TestEnv::new();
    env.write("app/stowbox.toml", "name = 'shop'");
    env.stowbox(&["trust"]).exits_with(1).says("stowbox init");
    env.stowbox(&["trust", "--config", "app/stowbox.toml"]).success();
    let mut inside = env.command(&["config", "show"]);
    inside.current_dir(env.path("app"));
    assert!(Running::start(inside).finish().success().stdout().contains("\"shop\""));
    env.write("stowbox.toml", "name = 'shop'");
    assert_refused(&env, "is not trusted");
}

#[test]
fn a_named_file_may_be_edited_but_not_turned_into_a_link() {
    let env = TestEnv::new();
    env.write("home/prompt.txt", "private");
    trusted(&env, "on_finish = './tell.sh'\nagent.system_prompt = 'agent/prompt.txt'");
    env.write("agent/prompt.txt", "written later");
    env.stowbox(&["config", "show"]).success();

    for plant in ["ln -sf ../home/prompt.txt agent/prompt.txt", "rm -r agent; ln -s home agent"] {
        env.host(plant);
        assert_refused(&env, "home/prompt.txt since it was trusted");
    }
    insta::assert_snapshot!(seen(&env, &env.stowbox(&["trust"])), @r#"
    exit: 0
    stdout:
    on_finish = "./tell.sh"
    agent.system_prompt = "./agent/prompt.txt"
    note: "./agent/prompt.txt" leads to "./home/prompt.txt"
    note: on_finish runs outside the sandbox, as you. Trust does not cover the scripts that it calls.
    stderr:
    Trusted ./stowbox.toml.
    "#);
    env.stowbox(&["config", "show"]).success();
}

#[test]
fn a_folder_cannot_take_the_place_of_a_trusted_remote() {
    let env = TestEnv::new();
    trusted(&env, "repo = 'git@a.test:shop'");
    env.make_folder("git@a.test:shop");
    assert_refused(&env, "since it was trusted");
}

#[test]
fn a_faulty_file_or_a_fifo_is_not_trusted() {
    let env = TestEnv::new();
    env.write("stowbox.toml", "nmae = 'shop'");
    env.stowbox(&["trust"]).exits_with(2).says("Did you mean `name`?");
    assert_refused(&env, "is not trusted");
    trusted(&env, "");
    env.host("rm stowbox.toml; mkfifo stowbox.toml");
    for command in [&["trust"][..], &["config", "show"]] {
        env.stowbox(command).exits_with(2).says("is not a regular file");
    }
}

#[test]
fn a_damaged_record_is_mended_and_a_newer_one_is_named() {
    let env = TestEnv::new();
    trusted(&env, "name = 'shop'");
    let record = fs::read_dir(env.state("trusted")).unwrap().next().unwrap().unwrap().path();
    env.write(&record, r#"{"format": 2}"#);
    env.stowbox(&["config", "show"]).exits_with(1).says("has format 2");
    env.write(&record, "{");
    assert_refused(&env, "is not trusted");
    env.stowbox(&["trust"]).success();
    assert_eq!(in_force(&env)["name"], "shop");
}

#[test]
fn a_terminal_is_asked_and_only_what_it_saw_is_trusted() {
    let env = TestEnv::new();
    for (answer, code, outcome) in [("\r", 1, "is not trusted"), ("y\r", 0, "has changed")] {
        env.write("stowbox.toml", "name = 'shop'");
        let mut terminal = Terminal::open(&env, &["trust"]);
        terminal.expect("name = \"shop\"");
        terminal.expect("[y/N]");
        env.write("stowbox.toml", "name = 'swapped'");
        terminal.types(answer);
        assert_eq!(terminal.exit_code(), Some(code));
        assert_refused(&env, outcome);
    }
}

#[test]
fn init_fits_the_folder_and_never_overwrites() {
    let env = TestEnv::new();
    env.write("My Shop!/package-lock.json", "{}");
    env.host("cd My*; git init -q; git remote add origin https://me:hunter2@a.test/acme/shop.git");
    let in_shop = |arguments: &[&str]| {
        let mut command = env.command(arguments);
        command.current_dir(env.path("My Shop!"));
        Running::start(command).finish()
    };
    insta::assert_snapshot!(in_shop(&["init"]).success().stdout(), @r#"
    name = "My-Shop"
    repo = "https://a.test/acme/shop.git"
    setup = "auto"
    "#);
    in_shop(&["config", "show"]).success();
    assert!(!env.read("My Shop!/stowbox.toml").contains("hunter2"));

    env.write("My Shop!/stowbox.toml", "name = 'mine'");
    in_shop(&["init"]).exits_with(1).says("exists already");
    assert_eq!(env.read("My Shop!/stowbox.toml"), "name = 'mine'");
    in_shop(&["config", "show"]).exits_with(1).says("has changed");
}

#[test]
fn every_example_that_init_writes_is_valid() {
    let env = TestEnv::new();
    env.stowbox(&["init"]).success();
    assert!(!in_force(&env).contains_key("repo"));
    let uncomment = |line: &str| {
        format!("{}\n", line.strip_prefix("# ").filter(|rest| rest.contains(" = ")).unwrap_or(line))
    };
    trusted(&env, env.read("stowbox.toml").lines().map(uncomment).collect::<String>());
    let settings = in_force(&env);
    assert_eq!((&settings["setup"], &settings["env.CI"]), (&json!(["make deps"]), &json!("true")));
}
