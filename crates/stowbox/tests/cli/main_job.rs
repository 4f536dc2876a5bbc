//! The main job, with the real Claude Code, a real Gitea and the scripted model.

use rustix::process::Signal;

use crate::support::{Gitea, MODEL_KEY, Model, Remote, TestEnv, text, wait_until};

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn a_task_goes_in_a_pull_request_comes_out_and_the_sandbox_is_gone() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let commit =
        "echo fixed >login.txt && git add login.txt && git commit -m 'Fix the login' && git push";
    let model = Model::start(
        &mut env,
        "claude",
        &[commit, "echo later >notes.txt", "--say", "The login works now."],
    );

    let output = env.stowbox(
        &[&["run", "--json"], &gitea.options()[..], &["--agent", "claude", "fix the login bug"]]
            .concat(),
    );
    let record = output.success().says("> Bash: echo later >notes.txt").says("pull request").json();

    let (pull_request, branch) = (gitea.pull_request(), text(&record, "branch"));
    assert_eq!(pull_request["html_url"], record["pull_request"]);
    assert_eq!(
        (text(&pull_request, "title"), text(&pull_request["head"], "ref")),
        ("The login works now", branch)
    );
    for expected in ["The login works now.", text(&record, "id")] {
        assert!(text(&pull_request, "body").contains(expected), "{pull_request:#}");
    }
    let copy = gitea.copy(&env);
    assert_eq!(copy.files(&env, branch), ["README.md", "login.txt", "notes.txt"]);
    assert_eq!(
        copy.git(&env, &format!("log --format=%s main..{branch}")),
        "The login works now\nFix the login"
    );
    assert!(
        model.requests()[0]["body"].to_string().contains(branch),
        "the agent was not told its branch"
    );
    assert_eq!(
        (&record["usage"]["input_tokens"], &record["usage"]["output_tokens"]),
        (&300.into(), &60.into())
    );
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn neither_the_model_key_nor_the_forge_token_is_anywhere_inside() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    // It is written to a file, since the proxy would hide a key that came back through the model.
    let search = format!(
        "{{ env; cat /proc/*/environ /proc/*/cmdline; git config -l; git remote -v
            echo url={} | GIT_TERMINAL_PROMPT=0 git credential fill
            find /workspace /home /data /etc /tmp /inbox /opt -type f -size -1000k ! -name found -exec cat {{}} +
         }} >/data/found 2>&1; true",
        gitea.url
    );
    let _model = Model::start(&mut env, "claude", &[&search]);
    env.stowbox(
        &[&["run", "-w", "demo"], &gitea.options()[..], &["--agent", "claude", "look around"]]
            .concat(),
    )
    .success();

    let found =
        String::from_utf8_lossy(&std::fs::read(env.state("workspaces/demo/data/found")).unwrap())
            .into_owned();
    assert!(
        found.contains("ANTHROPIC_API_KEY=") && found.contains("[remote \"origin\"]"),
        "the search found nothing"
    );
    assert!(!found.contains(MODEL_KEY) && !found.contains(&gitea.token));
}

#[test]
fn a_missing_key_is_reported_before_anything_is_cloned() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.stowbox(&["run", "--repo", &remote.path, "--agent", "claude", "a task"])
        .exits_with(125)
        .says("ANTHROPIC_API_KEY");
    assert!(!env.state("mirrors").exists() && !env.state("workspaces").exists());
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn a_very_long_task_reaches_the_model_whole() {
    let mut env = TestEnv::new();
    let model = Model::start(&mut env, "claude", &[]);
    let task = format!("start {} end", "word ".repeat(60_000));
    let output = env.stowbox_with_input(&["run", "-q", "--agent", "claude", "-"], &task).success();
    assert_eq!(output.stdout(), "All done.\n");
    assert!(model.last_request().contains(&task));
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn tool_calls_show_as_they_happen_and_a_hang_up_leaves_the_agent_working() {
    let mut env = TestEnv::new();
    let _model = Model::start(
        &mut env,
        "claude",
        &["until [ -e /tmp/go ]; do sleep 0.1; done", "touch finished"],
    );
    let mut run = env.spawn(&["run", "-w", "demo", "--agent", "claude", "wait"]);
    run.wait_for("> Bash: until");
    run.signal(Signal::HUP);
    run.wait().exits_with(129);

    let id = text(&env.ps()[0], "id").to_owned();
    env.exec(&id, "touch /tmp/go").success();
    wait_until("the run is done", || env.ps().is_empty());
    assert_eq!(env.show(&id)["exit_code"], 0);
    assert!(env.project_file("demo", "finished").exists());
}
