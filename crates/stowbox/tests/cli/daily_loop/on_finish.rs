//! The `on_finish` setting.

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Remote, TestEnv, text};

#[test]
fn the_command_gets_the_record_however_the_run_ends() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.write("stowbox.toml", "on_finish = 'cat >>records'\n");
    let options = ["--config", "stowbox.toml", "--repo", &remote.path];
    let first = env.record_of(&options, "touch a");
    let second = env.create(&options);
    crate::lifecycle::signal_keeper(&env.show(&second), Signal::KILL);
    env.stowbox(&["sweep"]).success();

    let told: Vec<Value> =
        env.read("records").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(told.len(), 2);
    assert_eq!((text(&told[0], "state"), &told[0]["commit"]), ("done", &first["commit"]));
    assert_eq!((text(&told[1], "id"), text(&told[1], "ending")), (second.as_str(), "keeper_died"));
}

#[test]
fn it_never_starts_in_a_folder_that_the_sandbox_could_write_and_its_failure_is_a_warning() {
    let env = TestEnv::new();
    env.write("stowbox.toml", "on_finish = './notify'\n");
    let plant = format!(
        "printf '#!/bin/sh\\ntouch {}' >notify; chmod +x notify",
        env.path("escaped").display()
    );
    let output = env.run(&["--config", "stowbox.toml", "--dir", "."], &plant).success();
    output.says("on_finish failed").says("it started in /").says("its absolute path");
    assert!(!env.path("escaped").exists());
}

#[test]
fn it_may_use_stowbox_on_its_own_run() {
    let mut env = TestEnv::new();
    env.set("STOWBOX_ON_FINISH", format!("{} workspace export demo saved.tar", env.binary()));
    assert_eq!(env.record_of(&["-w", "demo"], "touch a")["warnings"], serde_json::json!([]));
    env.host("tar tf saved.tar project/a");
}

#[test]
fn a_script_that_a_sandbox_changed_is_not_run_then_or_later() {
    let env = TestEnv::new();
    let script = env.write("shop/notify.sh", "echo told >>\"$HOME/told\"\n");
    env.write("settings.toml", format!("on_finish = 'sh {}'\n", script.display()));
    let in_shop = ["--config", "settings.toml", "--dir", "shop"];
    env.run(&in_shop, "touch other").success();
    let plant = "echo 'touch \"$HOME/escaped\"' >>notify.sh";
    env.run(&in_shop, plant).success().says("on_finish failed");
    env.run(&in_shop[..2], "true").exits_with(125).says("notify.sh acts with your rights");
    assert!(!env.path("home/escaped").exists());

    env.write(&script, "echo again >>\"$HOME/told\"\n");
    env.run(&in_shop, "true").success();
    assert_eq!(env.read("home/told"), "told\nagain\n");
}

#[test]
fn it_does_not_start_in_a_folder_that_an_earlier_sandbox_had() {
    let env = TestEnv::new();
    env.write("shop/settings.toml", "on_finish = 'pwd >\"$HOME/started\"'\n");
    env.run(&["--dir", "shop"], "touch Makefile").success();
    env.host(&format!("cd shop; {} run --config settings.toml -- true", env.binary()));
    assert_eq!(env.read("home/started"), "/\n");
}

#[test]
fn a_crash_that_skips_it_shows_in_the_record() {
    let mut env = TestEnv::new();
    env.set("STOWBOX_ON_FINISH", "cat >>records");
    let told = env.record_of(&[], "true");
    assert_eq!(env.show(text(&told, "id"))["warnings"], serde_json::json!([]));

    env.write("crash-hook", "#!/bin/sh\n[ $1 != before-on-finish ] || kill -9 $PPID\n");
    env.run(&[], "true");
    env.stowbox(&["sweep"]).success();
    let all = env.stowbox(&["ps", "--all", "--json"]).success().json();
    let skipped = all.as_array().unwrap().iter().find(|it| it["id"] != told["id"]).unwrap();
    assert!(skipped["warnings"].to_string().contains("on_finish has not ended"), "{skipped:#}");
    assert_eq!(env.read("records").lines().count(), 1);
    assert!(!env.read("records").contains("has not ended"));
}
