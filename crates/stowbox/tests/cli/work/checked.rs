//! The check runs on what is pushed, and its verdict is shown for nothing else.

use rustix::process::Signal;
use serde_json::Value;

use super::{Scene, assert_names};
use crate::lifecycle::signal_keeper;
use crate::pull_requests::FakeForge;
use crate::submodules::declare;
use crate::support::{Model, Remote, TestEnv, text};

const FIRST: &str = "printf 'lib/\\nnode_modules/\\n' >.gitignore; echo 1 >code
                     ci=.github/workflows; mkdir -p $ci; echo old | tee $ci/ci.yml >$ci/gone.yml";
const IGNORED: &str = "mkdir lib; echo true >lib/util.sh; echo '. lib/util.sh' >main.sh";

fn read(scene: &Scene, record: &Value, name: &str) -> String {
    scene.env.read(scene.env.project_file(text(record, "workspace"), name))
}

fn body(forge: &FakeForge) -> String {
    text(&forge.pull_request(), "body").to_owned()
}

#[test]
fn a_file_that_git_ignores_fails_the_check_and_is_named_in_a_draft() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    forge.remote.push(&env, "main", FIRST);
    let output = env.run(&forge.options(&["-w=a", "--check", "sh main.sh"]), IGNORED);
    output.exits_with(1).says("without what is not pushed: lib/util.sh");
    let body = body(&forge);
    assert!(body.contains("Check failed") && body.contains("<code>lib/util.sh</code>"), "{body}");
    assert_eq!(forge.pull_request()["draft"], true);
    assert_eq!(env.read(env.project_file("a", "lib/util.sh")), "true\n");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn the_agent_hears_which_files_the_check_did_not_see() {
    let mut scene = Scene::new(FIRST);
    let step = format!("if [ -e lib/util.sh ]; then git add -f lib; else {IGNORED}; fi");
    let model = Model::start(&mut scene.env, "claude", &[&step]);
    let run =
        [&["run", "--agent=claude", "a task"], &scene.options(&["--check", "sh main.sh"])[..]];
    scene.env.stowbox(&run.concat()).success().says("passed on try 2");
    assert!(model.last_request().contains("these paths: lib/util.sh"));
    assert_eq!(scene.changes("work"), "Alib/util.sh Amain.sh");
}

#[test]
fn the_check_sees_the_commits_version_of_what_is_withheld_and_the_job_keeps_its_own() {
    let edit = "cd .github/workflows; echo new | tee ci.yml added.yml >../../code; rm gone.yml; mkdir ../../empty";
    let check = "echo ran >>/data/runs; test ! -e empty && grep new code && cd .github/workflows &&
                 [ \"$(cat *)\" = \"$(printf 'old\\nold')\" ] && echo check | tee ci.yml >added.yml";
    for ending in ["", "git add -A :/; git commit -qm all"] {
        let scene = Scene::new(FIRST);
        let record = scene.run(&["-w=a", "--check", check], &format!("{edit}; {ending}"));
        assert_eq!(scene.changes("work"), "Mcode");
        let listing = scene.env.host("cd state/workspaces/a; cat data/runs; cd project; ls -d empty; cd .github/workflows; grep . *");
        assert_eq!(listing, "ran\nempty\nadded.yml:new\nci.yml:new\n", "{record:#}");
    }
}

#[test]
fn the_check_does_not_see_an_edit_in_a_submodule() {
    let env = TestEnv::new();
    let tip = Remote::with(&env, "sub.git", "echo 1 | tee a >b").git(&env, "rev-parse main");
    let scene = Scene::on(env, &declare("sub", "../sub.git", &tip));
    let check = "[ \"$(cat sub/*)\" = \"$(printf '1\\n1')\" ]";
    let record = scene.run(&["--check", check], "touch top; cd sub; echo 2 | tee a >new; rm b");
    assert_names(&record, "sub: is a submodule with changes");
    assert_eq!([read(&scene, &record, "sub/a"), read(&scene, &record, "sub/new")], ["2\n", "2\n"]);
    assert!(!scene.env.project_file(text(&record, "workspace"), "sub/b").exists());
}

#[test]
fn what_was_installed_stays_for_the_check_but_not_what_the_job_wrote_there() {
    let install =
        "mkdir -p node_modules/a; touch node_modules/a/index.js node_modules/.package-lock.json";
    let scene = Scene::new(FIRST).with_setup("mkdir -p lib/tmp; touch lib/installed");
    let job =
        format!("{install}; sleep 0.1; touch node_modules/a/patch.js lib/tmp/mine package.json");
    let check = "ls node_modules/a/index.js lib/installed lib/tmp && ! ls node_modules/a/patch.js && ! ls lib/tmp/mine";
    scene.run(&["-w=a", "--check", check], &job);
    scene.run(&["-w=a", "--check", check], "ls node_modules/a/patch.js lib/tmp/mine");
}

#[test]
fn a_running_servers_files_stay_where_they_are() {
    let scene = Scene::new(FIRST);
    let id = scene.env.create(&scene.options(&[]));
    let server = "mkdir lib; touch lib/data; exec 3>lib/log; sleep 600 >/dev/null 2>&1 &";
    scene.env.exec(&id, server).success();
    scene.env.run(&["--in", &id, "--check", "test -e lib/data"], "touch a").success();
    scene.env.stowbox(&["stop", &id]).success();
}

#[test]
fn no_file_is_lost_to_a_kill_or_to_a_fork_during_the_check() {
    let scene = Scene::new(FIRST);
    let check = "git clean -qfdx; mkdir lib; echo check >lib/util.sh; touch checking; sleep 600";
    let job = format!("{IGNORED}; git add -A; git commit -qm main");
    scene.env.run(&scene.options(&["-w=a", "-d", "--check", check]), &job).success();
    let record = scene.env.wait_for_file("checking");
    scene.env.stowbox(&["fork", "a", "b"]).success();
    signal_keeper(&record, Signal::KILL);
    scene.env.stowbox(&["sweep"]).success();
    assert_eq!(read(&scene, &record, "lib/util.sh"), "true\n");
    assert_eq!(scene.env.run(&["-w=b"], "cat lib/util.sh").success().stdout(), "true\n");
    scene.env.assert_nothing_left();
}

#[test]
fn a_verdict_is_shown_only_for_the_files_that_it_was_reached_on() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let says = |verdict: &str, is_draft: bool| {
        let line = format!("{verdict} on {}", &forge.remote.git(&env, "rev-parse work")[..7]);
        assert!(body(&forge).contains(&line), "no {line:?} in {}", body(&forge));
        assert_eq!(forge.pull_request()["draft"], is_draft);
    };
    let first = env.record_of(&forge.options(&["--check", "true"]), "touch a");
    says("Check passed", false);
    let again = ["--continue", text(&first, "id")];
    env.run(&again, "touch b; exit 3").exits_with(3);
    says("Check not run", true);

    let run = env.start_run(&again, "touch waiting; until [ -e /tmp/go ]; do sleep 0.05; done");
    let running = env.wait_for_file("waiting");
    forge.remote.push(&env, "work", "touch theirs");
    env.exec(text(&running, "id"), "touch /tmp/go");
    run.finish().success().says("the branch has changed since the check ran");
    says("Check not run", true);
    env.record_of(&again, "touch c");
    says("Check passed", false);
}

#[test]
fn an_edit_after_the_check_takes_the_verdict_away() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let id = env.create(&forge.options(&[]));
    env.run(&["--in", &id, "--check", "true"], "touch a").success();
    assert!(body(&forge).contains("Check passed"));
    env.exec(&id, "touch b").success();
    env.stowbox(&["stop", &id]).success();
    assert!(body(&forge).contains("Check not run"), "{}", body(&forge));
}

#[test]
fn what_exec_writes_to_a_path_that_is_set_aside_is_named_and_outlasts_later_checks() {
    let scene = Scene::new("echo notes >.gitignore");
    let (env, id) = (&scene.env, scene.env.create(&scene.options(&["-w=a"])));
    let check = "touch checking; until [ -e /tmp/go ]; do sleep 0.05; done; rm checking";
    let task = env.start_run(&["--in", &id, "--check", check], "echo first >notes; touch a");
    env.wait_for_file("checking");
    env.exec(&id, "echo mine >>notes; touch /tmp/go").success();
    task.finish().success().says("written to notes during the check was moved to .git/");
    env.run(&["--in", &id, "--check", "true"], "touch b").success();
    let found = env.exec(&id, "cat notes .git/stowbox-displaced-*/*/notes").success();
    assert_eq!(found.stdout(), "first\nmine\n");
}

#[test]
fn a_list_of_set_aside_files_that_the_job_makes_up_is_dropped() {
    let scene = Scene::new(FIRST);
    let script = "mkdir .git/stowbox-set-aside; truncate -s 256M .git/stowbox-set-aside/paths";
    scene.run(&["-w=a"], &format!("{script}; touch a"));
    assert_eq!(scene.changes("work"), "Aa");
    assert!(!scene.env.project_file("a", ".git/stowbox-set-aside").exists());
}

#[test]
fn a_file_that_a_server_writes_during_the_check_is_called_left_out_only_if_it_is() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let id = env.create(&forge.options(&[]));
    env.exec(&id, "echo early >server.log; sleep 300 >/dev/null 2>&1 &").success();
    let check = "echo late | tee -a server.log >new.log";
    let first = env.run(&["--in", &id, "--check", check], "touch a").success();
    let first = first.says("server.log: is in the branch").says("out of the branch: new.log");
    assert!(!first.stderr().contains("out of the branch: server.log"));
    assert_eq!(forge.remote.file(&env, "work", "server.log"), "early");
    assert_eq!(body(&forge).matches("was left out").count(), 1, "{}", body(&forge));

    env.exec(&id, "echo later | tee -a server.log >>new.log").success();
    let last = env.stowbox(&["stop", &id, "--json"]).success().json();
    assert!(forge.remote.files(&env, "work").contains(&"new.log".to_owned()));
    assert!(!last["warnings"].to_string().contains("kept out"), "{last:#}");
    assert!(!body(&forge).contains("was left out"));
}
