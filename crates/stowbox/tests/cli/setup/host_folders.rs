//! Setup in a `--dir`, which has environments of its own.

use super::{commands, config};
use crate::support::{TestEnv, required};

const STATE: &str = "cd shop; find . -name .git -prune -o -type f -print | sort | xargs sha256sum";

#[test]
#[ignore = "needs python3 with venv: run scripts/test"]
fn given_commands_leave_the_folders_own_environments_as_they_were() {
    for env in TestEnv::for_each_user() {
        env.host(
            "git init -q shop; cd shop; mkdir -p test/node_modules; echo a > test/node_modules/a.js
             git add -A; git commit -qm first
             python3 -m venv --without-pip .venv; python3 -m venv --without-pip api/env
             mkdir -p web/node_modules; echo mine > web/node_modules/pad; echo mine > .pnp.cjs",
        );
        let before = env.host(STATE);
        let setup = [
            "python3 -m venv --without-pip .venv && python3 -m venv --without-pip --clear api/env",
            "echo theirs | tee web/node_modules/pad .pnp.cjs",
        ];
        let options = [commands(&env, &setup), "--dir=shop"];
        let job = r#". .venv/bin/activate; test $VIRTUAL_ENV = /workspace/.venv
                     cat web/node_modules/pad test/node_modules/a.js; git status --short"#;
        let own = "its own .pnp.cjs, .venv, api/env, web/node_modules\n";
        for expected in [own, "Setup is up to date"] {
            assert_eq!(env.run(&options, job).success().says(expected).stdout(), "theirs\na\n");
        }
        env.run(&options, "rm web/node_modules/pad").success();
        env.run(&options, job).success().says("Setting up");
        assert_eq!(env.host(STATE), before);
    }
}

#[test]
#[ignore = "needs python3 with venv: run scripts/test"]
fn an_environment_in_a_home_or_with_a_tracked_placeholder_is_left_and_none_is_added() {
    let env = TestEnv::new();
    env.host(
        "git init -q shop; cd shop; mkdir .venv; touch .venv/.gitkeep; git add -A; git commit -qm first
         python3 -m venv --without-pip .venv; python3 -m venv --without-pip ../mine/.venv",
    );
    let state = format!("sha256sum mine/.venv/bin/activate; {STATE}");
    let before = env.host(&state);
    let setup = [".venv", "new", "~/.venv"].map(|it| format!("python3 -m venv --without-pip {it}"));
    let setup = commands(&env, &setup.each_ref().map(String::as_str));
    let job = "grep -q /home/user/.venv ~/.venv/bin/activate; new/bin/python -V >&2; git status -s";
    for expected in ["its own .venv, new, ~/.venv\n", "Setup is up to date"] {
        let output = env.run(&[setup, "--dir=shop", "--home=mine"], job).success();
        assert_eq!(output.says(expected).stdout(), "");
    }
    assert_eq!(env.host(&state), before);
}

#[test]
#[ignore = "needs python3 with venv: run scripts/test"]
fn the_users_git_ignores_what_pip_installs_from_a_lock_file() {
    let env = TestEnv::new();
    env.host("git init -q shop; cd shop; touch requirements.txt; git add -A; git commit -qm first");
    env.run(&[config(&env, "setup = 'auto'"), "--dir=shop"], "test -d .venv-stowbox").success();
    assert_eq!(env.host("git -C shop status --short"), "");
}

#[test]
#[ignore = "needs the package managers: run scripts/test"]
fn npm_installs_beside_the_folders_own_packages() {
    let env = TestEnv::new();
    let (_registry, tools) = (super::Registry::start(&env), required("STOWBOX_TEST_TOOLS"));
    env.write("shop/package.json", r#"{"dependencies": {"pad": "1.0.0"}}"#);
    env.host(&format!(
        "cd shop; PATH={tools}/bin:$PATH npm install --package-lock-only --no-audit"
    ));
    let options = [
        config(&env, "setup = 'auto'"),
        "--dir=shop",
        &format!("--mount={tools}:/opt/tools"),
        "--env=PATH=/opt/tools/bin:/usr/bin:/bin",
    ];
    let job = r#"node -e 'require("pad")'"#;
    env.run(&options, job).success().says("Setting up: npm ci");
    env.write("shop/node_modules/linked/index.js", "mine");
    env.run(&options, job).success().says("Setup is up to date");
    env.host("echo >> shop/package-lock.json");
    env.run(&options, job).success().says("Setting up: npm ci");
    assert_eq!(env.host("ls -A shop/node_modules"), "linked\n");
}

#[test]
#[ignore = "needs python3 with venv: run scripts/test"]
fn an_environment_that_a_variable_names_and_packages_in_a_home_are_the_sandboxs_own() {
    let env = TestEnv::new();
    env.write("shop/setup.sh", "V=${V:-env}\npython3 -m venv --without-pip \"$PWD/$V\"\n");
    for folder in ["tools", "other"] {
        env.write(format!("mine/{folder}/node_modules/pad"), "mine\n");
    }
    let deep = "a/b/c/d/e/f/node_modules/pad";
    env.write(format!("shop/{deep}"), "mine\n");
    let setup = commands(
        &env,
        &[&format!("sh setup.sh >{deep}"), "cd $HOME/tools && echo theirs >node_modules/pad"],
    );
    let job = "env/bin/python -V >&2; cat ~/*/node_modules/pad";
    let output = env.run(&[setup, "--dir=shop", "--home=mine"], job).success();
    assert_eq!(output.stdout(), "mine\ntheirs\n");
    assert_eq!(env.read(format!("shop/{deep}")), "mine\n");
    assert_eq!(env.host("ls -A shop/env; cat mine/*/node_modules/pad"), "mine\nmine\n");
}
