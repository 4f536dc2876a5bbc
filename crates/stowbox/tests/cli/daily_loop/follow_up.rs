//! `--continue`, and the other ways back into a finished run.

use serde_json::json;

use crate::pull_requests::FakeForge;
use crate::support::{Gitea, Model, Remote, TestEnv, text};
use crate::terminal::Terminal;

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn a_review_comment_reaches_the_model_once_and_the_pull_request_gains_a_commit() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let model = Model::start(&mut env, "claude", &["ls >>seen"]);
    let run =
        [&["run", "--json", "--agent", "claude", "MARK-FIRST-TASK"], &gitea.options()[..]].concat();
    let first = env.stowbox(&run).success().json();
    let (id, branch) = (text(&first, "id"), text(&first, "branch"));
    gitea.api("issues/1/comments", Some(json!({"body": "MARK-PLEASE-RENAME"})));
    gitea.api(
        "contents/theirs",
        Some(json!({"branch": branch, "content": "", "message": "Add theirs"})),
    );

    let second = env.stowbox(&["run", "--json", "--continue", id]).success().json();
    assert!(
        model.last_request().contains("MARK-PLEASE-RENAME")
            && model.last_request().contains("MARK-FIRST-TASK")
    );
    for same in ["workspace", "branch", "pull_request", "session"] {
        assert_eq!(second[same], first[same], "{same}");
    }
    let copy = gitea.copy(&env);
    assert_eq!(copy.git(&env, &format!("rev-list --count main..{branch}")), "3");
    assert!(copy.file(&env, branch, "seen").contains("theirs"));

    env.stowbox(&["run", "--continue", id, "MARK-THIRD-TASK"]).success();
    assert_eq!(model.last_request().matches("MARK-PLEASE-RENAME").count(), 1);
    let pull_request = gitea.pull_request();
    assert!(!pull_request.to_string().contains("-TASK"), "{pull_request:#}");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn only_people_with_write_access_are_heard_and_a_deleted_workspace_is_cloned_again() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let model = Model::start(&mut env, "claude", &["echo line >>lines"]);
    let first = env.stowbox(
        &[
            &["run", "--agent", "claude", "MARK-FIRST-TASK"],
            &forge.options(&["--rm", "--json"])[..],
        ]
        .concat(),
    );
    forge.control("settings", Some(json!({"roles": {"maintainer": "write", "passer-by": "read"}})));
    for author in ["maintainer", "passer-by"] {
        forge.control("comments", Some(json!({"repo": "acme/shop", "number": 1, "author": author, "body": format!("MARK-FROM-{author}")})));
    }

    env.stowbox(&["run", "--continue", text(&first.success().json(), "id")])
        .success()
        .says("new conversation");
    let request = model.last_request();
    assert!(request.contains("MARK-FROM-maintainer") && request.contains("MARK-FIRST-TASK"));
    assert!(!request.contains("MARK-FROM-passer-by"));
    assert_eq!(forge.remote.file(&env, "work", "lines"), "line\nline");
}

#[test]
fn a_command_can_continue_a_run_but_not_one_that_is_running() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let first = env.record_of(&["--repo", &remote.path], "touch a");
    let second = env.record_of(&["--continue", text(&first, "id")], "touch b");
    assert_eq!(remote.files(&env, text(&first, "branch")), ["README.md", "a", "b"]);
    assert_eq!(second["continues"], first["id"]);
    env.run(&["--continue", &env.create(&[])], "true").exits_with(125).says("--in");
}

#[test]
fn the_summary_gives_the_command_that_opens_the_workspace() {
    let env = TestEnv::new();
    let summary = env.run(&[], "echo kept >file").success().stderr();
    let command: Vec<_> = summary.split('`').nth(1).unwrap().split(' ').skip(1).collect();
    assert_eq!(env.stowbox_with_input(&command, "cat file").success().stdout(), "kept\n");
}

#[test]
fn depth_limits_the_history_and_the_work_still_arrives() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    remote.push(&env, "main", "touch second");
    let output = env.run(
        &["--repo", &remote.path, "--depth", "1", "--branch", "work"],
        "git rev-list --count HEAD; touch a",
    );
    assert_eq!(output.success().stdout(), "1\n");
    assert_eq!(remote.git(&env, "rev-list --count work"), "3");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn an_agent_on_a_terminal_has_the_same_protections() {
    let mut env = TestEnv::new();
    let remote = Remote::new(&env);
    let _model = Model::start(
        &mut env,
        "claude",
        &["echo $ANTHROPIC_API_KEY >key", "--say", "MARK-FINISHED"],
    );
    let arguments = [
        "run",
        "-t",
        "--timeout",
        "2m",
        "--repo",
        &remote.path,
        "--branch",
        "work",
        "--agent",
        "claude",
        "a task",
    ];
    let mut terminal = Terminal::open(&env, &arguments);
    terminal.expect("MARK-FINISHED");
    terminal.types("/exit");
    terminal.expect("exit");
    terminal.types("\r");
    assert_eq!(terminal.exit_code(), Some(0));
    let key = remote.file(&env, "work", "key");
    assert!(!key.is_empty() && key != crate::support::MODEL_KEY);
    env.assert_nothing_left();
}

#[test]
fn a_follow_up_does_not_go_on_without_the_variables_that_the_run_was_given() {
    let env = TestEnv::new();
    let first = env.record_of(&["--env", "STAGE=test"], "touch a");
    let again = ["--continue", text(&first, "id")];
    env.run(&again, "true").exits_with(125).says("was given STAGE");
    let output = env.run(&[&again[..], &["--env", "STAGE=next"]].concat(), "echo $STAGE");
    assert_eq!(output.success().stdout(), "next\n");
}

#[test]
fn a_follow_up_keeps_what_held_the_work_back_until_an_option_lifts_it() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let first = env.record_of(&forge.options(&["--no-push", "--no-pr", "--draft"]), "touch a");
    let again = |more: &[&str]| {
        env.record_of(&[&["--continue", text(&first, "id")], more].concat(), "true");
    };
    again(&[]);
    assert_eq!(forge.remote.refs(&env), ["main"]);
    again(&["--push"]);
    assert_eq!(forge.remote.files(&env, "work"), ["README.md", "a"]);
    assert_eq!(forge.control("pulls", None), json!([]));
    again(&["--pr"]);
    assert_eq!(forge.pull_request()["draft"], true);
    again(&["--no-draft"]);
    assert_eq!(forge.pull_request()["draft"], false);
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_follow_up_runs_the_check_that_the_settings_now_have_unless_an_option_gave_one() {
    let mut env = TestEnv::new();
    let _model = Model::start(&mut env, "claude", &["touch a"]);
    env.write("settings.toml", "check = 'echo old'");
    let options = ["run", "--json", "--config", "settings.toml", "--agent", "claude", "a task"];
    let first = env.stowbox(&options).success().json();
    let check_of = |settings: &str, more: &[&str]| {
        env.write("settings.toml", settings);
        let own = ["--config", "settings.toml", "--continue", text(&first, "id")];
        env.record_of(&[&own, more].concat(), "true")["check"]["command"].clone()
    };
    assert_eq!(check_of("check = 'echo new'", &[]), "echo new");
    assert_eq!(check_of("repo = '/another'\ncheck = 'false'\nname = 'another'", &[]), "echo new");
    assert_eq!(check_of("check = 'echo new'", &["--check", "echo given"]), "echo given");
    assert_eq!(check_of("check = 'echo newer'", &[]), "echo given");
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn the_settings_check_holds_however_they_spell_the_repository() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let _model = Model::start(&mut env, "claude", &["touch a"]);
    env.write("settings.toml", "check = 'echo old'");
    let job =
        forge.options(&["--json", "--config", "settings.toml", "--agent", "claude", "a task"]);
    let first = env.stowbox(&[&["run"], &job[..]].concat()).success().json();
    let respelled = forge.url.replace("acme", "Acme");
    assert_ne!(respelled, forge.url);
    env.write("settings.toml", format!("repo = '{respelled}'\ncheck = 'echo new'"));
    let own = ["--config", "settings.toml", "--continue", text(&first, "id")];
    assert_eq!(env.record_of(&own, "true")["check"]["command"], "echo new");
}
