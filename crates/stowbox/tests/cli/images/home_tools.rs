//! Toolchains under the user's home, on the `host` image.

use crate::support::{TestEnv, text};

fn fill_home(env: &TestEnv) {
    for (program, says) in [
        (".cargo/bin/cargo-made-up", "$(ls $RUSTUP_HOME/toolchains)"),
        (".nvm/versions/node/v9.1.0/bin/node", "node 9"),
        (".nvm/versions/node/v22.9.0/bin/node", "node 22.9"),
        (".nvm/versions/node/v22.10.0/bin/node", "node 22.10"),
        (".nvm/versions/node/v24.0.0/bin/node", "node 24"),
        (".pyenv/versions/3.1.4/bin/python3", "python 3.1"),
        (".pyenv/versions/3.12.1/bin/python3", "python 3.12"),
    ] {
        env.write(format!("home/{program}"), format!("#!/bin/sh\necho {says}"));
    }
    env.write("home/.rustup/toolchains/stable/bin/rustc", "");
    env.write("home/.nvm/alias/default", "22\n");
    env.write("home/.pyenv/version", "3.1\r\n");
    let logins = ".cargo/credentials.toml .cargo/config.toml .npmrc .nvm/.npmrc \
                  .nvm/versions/node/v22.10.0/etc/npmrc .pyenv/versions/3.1.4/pip.conf";
    for file in logins.split_whitespace() {
        env.write(format!("home/{file}"), "made-up-token");
    }
}

#[test]
fn one_setting_brings_them_in_read_only_and_without_their_logins() {
    for env in TestEnv::for_each_user() {
        fill_home(&env);
        env.host("mv home/.pyenv home/moved; ln -s moved home/.pyenv");
        env.write("state/config.toml", r#"home_tools = ["rustup", "nvm", "pyenv"]"#);
        let script = format!(
            "cargo-made-up; node; python3; test -d {0}/moved/versions/3.1.4/bin
             grep -r made-up-token {0} || true; ! touch $(command -v node)",
            env.path("home").display()
        );
        assert_eq!(env.run(&[], &script).success().stdout(), "stable\nnode 22.10\npython 3.1\n");
    }
}

#[test]
fn a_program_that_is_only_there_says_so_when_it_is_not_found() {
    let env = TestEnv::new();
    env.write("state/config.toml", r#"home_tools = ["nvm"]"#);
    env.run(&[], "true").exits_with(125).says("nvm has no toolchain in your home");
    fill_home(&env);
    let direct = env.stowbox(&["run", "--", "cargo-made-up"]).exits_with(127);
    direct.says("where cargo-made-up is").says(r#"`home_tools = ["rustup"]`"#);
    env.run(&[], "cargo-made-up").exits_with(127).says(r#"`home_tools = ["rustup", "pyenv"]`"#);
    let other = env.stowbox(&["run", "--", "no-such-program"]).exits_with(127);
    assert!(!other.stderr().contains("home_tools"), "{other}");
}

#[test]
fn doctor_names_the_standard_tools_that_the_host_image_lacks() {
    let env = TestEnv::new();
    let tools = stowbox_engine::images::STANDARD_TOOLS.join(" ");
    let look = format!("for tool in {tools}; do command -v $tool >/dev/null || echo $tool; done");
    let missing = env.run(&[], &look).success().stdout().trim().replace('\n', ", ");
    let checks = env.stowbox(&["doctor", "--json"]).json();
    let check = checks.as_array().unwrap().iter().find(|check| check["name"] == "host image");
    assert_eq!(text(check.unwrap(), "detail").strip_prefix("lacks ").unwrap_or_default(), missing);
}
