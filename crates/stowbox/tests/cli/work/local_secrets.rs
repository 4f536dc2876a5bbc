//! The secrets in the user's ignored `.env` and similar files reach no commit.

use super::Scene;
use crate::support::text;

const PASSWORD: &str = "HostEnv5Tg71kWq9Z";
const TOKEN: &str = "r8Kq2Vx7Lm4Zt9Bw3Nc6";
const EXAMPLE: &str = "Shared7Hq2mX4pLw";

#[test]
fn a_value_from_an_ignored_file_is_held_back_unless_the_repository_has_it() {
    for is_in_place in [false, true] {
        let scene = Scene::new(&format!(
            "printf '.env\\n.npmrc\\n' >.gitignore; echo CACHE_PASSWORD={EXAMPLE} >.env.example"
        ));
        let env = &scene.env;
        env.host(&format!(
            "git clone -q remote.git own; cd own; cp .env.example .env; mkdir web
             echo DB_PASSWORD={PASSWORD} >>.env; echo //npm.test/:_authToken={TOKEN} >web/.npmrc"
        ));
        env.stowbox(&["workspace", "create", "e", "--from", "own"]).success();
        let (options, git_dir) = match is_in_place {
            true => (vec!["--dir=own", "--branch=work"], "own/.git"),
            false => (scene.options(&["-w=e"]), "remote.git"),
        };
        let script = r#". ./.env; cp .env env.bak; echo "password=$DB_PASSWORD" >conf.ini
            cut -d= -f2 web/.npmrc >token; echo $CACHE_PASSWORD | tee cache; echo $DB_PASSWORD
            git add -A; git commit -qm "use $DB_PASSWORD and $CACHE_PASSWORD""#;
        let output = env.run(&options, script).success().says("conf.ini: seems to hold a secret");

        assert_eq!(output.stdout(), format!("{EXAMPLE}\n[masked:DB_PASSWORD]\n"));
        let log =
            env.host(&format!("git --git-dir {git_dir} log --format=%s --name-only main..work"));
        assert_eq!(log, format!("use *** and {EXAMPLE}\n\ncache\n"));
    }
}

#[test]
fn a_link_to_a_file_outside_the_project_is_not_read() {
    let scene = Scene::new("echo .env >.gitignore");
    scene.env.write("outside", format!("DB_PASSWORD={PASSWORD}\n"));
    scene.run(&["-w=a"], &format!("ln -s {} .env", scene.env.path("outside").display()));
    let output = scene.env.run(&scene.options(&["-w=a"]), &format!("echo {PASSWORD}"));
    assert_eq!(output.success().stdout().trim(), PASSWORD);
}

#[test]
fn a_later_run_names_a_withheld_commit_once() {
    let scene = Scene::new("echo hello >README.md");
    let script = r#"git commit -q --allow-empty -m "$DB_PASSWORD"; git branch other
                    touch a; git add a; git commit -qm a"#;
    let variable = format!("--env=DB_PASSWORD={PASSWORD}");
    let first = scene.run(&[&variable], script);
    let second = scene.env.record_of(&["--continue", text(&first, "id"), &variable], "touch b");
    let warnings = second["warnings"].to_string();
    assert_eq!(warnings.matches("the message of commit").count(), 1, "{warnings}");
}
