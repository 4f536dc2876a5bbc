//! What a pull request and its commits say.

use serde_json::{Value, json};

use crate::pull_requests::FakeForge;
use crate::support::{Gitea, Model, TestEnv, required, text, wait_until};

const TEMPLATE: &str = r"mkdir .github
    printf '\357\273\277## Risks\r\n<!-- MARK-HINT -->\r\n\r\n- [ ] Tested\r\n' >.github/PULL_REQUEST_TEMPLATE.md
    git add -A; git commit -qm 'docs(style): MARK-STYLE'; touch other";

/// A fake GitHub whose repository has a template. Each run is on the branch `work`.
struct Scene {
    env: TestEnv,
    forge: FakeForge,
}

impl Scene {
    fn new() -> Self {
        let mut env = TestEnv::new();
        let forge = FakeForge::start(&mut env, "github");
        forge.remote.push(&env, "main", TEMPLATE);
        Self { env, forge }
    }

    fn start(&self, options: &[&str], script: &str) -> Value {
        self.env.record_of(&self.forge.options(options), script)
    }

    fn follow(&self, run: &Value, options: &[&str], script: &str) -> Value {
        self.env.record_of(&[&["--continue", text(run, "id")], options].concat(), script)
    }

    /// Has `agent` run `script`, and end with `message`.
    fn ask(
        &mut self,
        agent: &str,
        options: &[&str],
        script: &str,
        message: &str,
    ) -> (Value, Model) {
        let model = Model::start(&mut self.env, agent, &[script, "--say", message]);
        let run = [&["run", "--json", "--agent", agent], options].concat();
        (self.env.stowbox(&run).success().json(), model)
    }

    fn shown(&self) -> (String, String) {
        let found = self.forge.pull_request();
        (text(&found, "title").to_owned(), text(&found, "body").to_owned())
    }

    fn messages(&self, branch: &str) -> Vec<String> {
        let log = self
            .forge
            .remote
            .git(&self.env, &format!("log --reverse --format=%B%x00 main..{branch}"));
        log.split_terminator('\0').map(|message| message.trim().to_owned()).collect()
    }
}

fn describing(text: &str) -> String {
    format!("printf '{text}' >/data/pull-request.md")
}

/// Part of the suite that every agent must pass.
pub(crate) fn is_asked_for_a_description(agent: &str) {
    let mut scene = Scene::new();
    let url = scene.forge.url.clone();
    let options = ["--repo", &url, "--forge", "github", "Globex needs a. Fixes #12"];
    let script = format!("touch a; {}", describing(r"# feat: add a\n\nIt was **missing**."));
    let (record, model) = scene.ask(agent, &options, &script, "MARK-LAST-WORDS");

    for expected in ["/data/pull-request.md", "MARK-HINT", "docs(style): MARK-STYLE"] {
        assert!(model.last_request().contains(expected), "{agent} was not told {expected}");
    }
    let ((title, body), branch) = (scene.shown(), text(&record, "branch"));
    assert_eq!(title, "feat: add a");
    assert!(
        body.contains("It was **missing**.\n\nFixes #12\n") && !body.contains("MARK-"),
        "{body}"
    );
    assert_eq!(scene.messages(branch), ["feat: add a\n\nIt was **missing**.\n\nFixes #12"]);
    assert!(!scene.forge.pull_request().to_string().to_lowercase().contains("globex"));
    assert!(!branch.contains("globex"));
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn final_messages_stand_in_for_the_file_and_an_answer_replaces_nothing() {
    let mut scene = Scene::new();
    let url = scene.forge.url.clone();
    let options = ["--repo", &url, "--forge", "github", "--branch", "work", "MARK-TASK"];
    let (first, _) = scene.ask("claude", &options, "touch a", "Added the file a. It is empty.");
    let again = ["--continue", text(&first, "id"), "MARK-TASK"];
    scene.ask("claude", &again, "touch b", "Added the file b.");
    scene.ask("claude", &again, "true", "MARK-ANSWER to the question.");
    scene.ask("claude", &again, "touch c", "Done.");

    let (title, body) = scene.shown();
    assert_eq!(title, "Added the file a");
    for expected in ["It is empty.", "- [ ] Tested", "### Follow-up\n\nAdded the file b."] {
        assert!(body.contains(expected) && !body.contains("MARK-"), "{body}");
    }
    let subjects = scene.forge.remote.git(&scene.env, "log --reverse --format=%s main..work");
    assert_eq!(subjects, "Added the file a\nAdded the file b\nUpdate c");
}

#[test]
fn a_commands_run_keeps_the_template_and_its_follow_up_adds_to_the_description() {
    let scene = Scene::new();
    let first =
        scene.start(&["--rm", "--task", "Format the code\n\nWith the new style."], "touch a");
    scene.follow(&first, &["--task", "Format the tests"], "touch b");
    let (title, body) = scene.shown();
    assert_eq!(title, "Format the code");
    let expected =
        "With the new style.\n\n## Risks\n\n\n- [ ] Tested\n\n### Follow-up\n\nFormat the tests\n";
    assert!(body.contains(expected), "{body}");
    assert_eq!(
        scene.messages("work"),
        ["Format the code\n\nWith the new style.", "Format the tests"]
    );
}

#[test]
fn a_follow_ups_commit_says_only_what_is_new() {
    let scene = Scene::new();
    let first =
        scene.start(&[], &format!("touch a; {}", describing(r"fix(cart): add files\n\nAdds a.")));
    scene.follow(&first, &[], r"touch b; printf '\n\nAdds b.' >>/data/pull-request.md");
    scene.follow(&first, &[], "touch c d");
    assert_eq!(
        scene.messages("work"),
        [
            "fix(cart): add files\n\nAdds a.",
            "fix(cart): update b\n\nAdds b.",
            "fix(cart): update c and d"
        ]
    );
    assert!(scene.shown().1.contains("Adds b.\n\n### Follow-up\n\n- fix(cart): update c and d\n"));
}

#[test]
fn a_rewind_takes_the_description_back_and_the_issue_that_the_undone_task_closed() {
    let scene = Scene::new();
    let script = format!("touch a; {}", describing(r"Add a\n\nOnly a."));
    let first = scene.start(&["--task", "Fixes #1"], &script);
    let script = format!("touch b; {}", describing(r"Add a and b\n\nBoth."));
    scene.follow(&first, &["--task", "Fixes #2"], &script);
    assert!(scene.shown().1.contains("Both.\n\nFixes #1\nFixes #2\n"));

    scene.env.stowbox(&["rewind", text(&first, "workspace"), text(&first, "checkpoint")]).success();
    scene.follow(&first, &["--task", "Only look"], "true");
    let (title, body) = scene.shown();
    assert!(title == "Add a" && body.contains("Only a.\n\nFixes #1\n\n---"), "{title} {body}");
}

#[test]
fn only_the_threads_own_work_that_is_on_the_branch_is_described() {
    let scene = Scene::new();
    let Scene { env, forge } = &scene;
    let template = r"printf '## What\n\n## Why\n' >.github/PULL_REQUEST_TEMPLATE.md";
    forge.remote.push(env, "main", template);
    let commit = |name: &str| format!("touch {name}; git add -A; git commit -qm MARK-{name}");
    let first = scene.start(&["--task", "Add a\n\nOnly a."], "touch a");
    scene.follow(&first, &[], &commit("undone"));
    forge.remote.push(env, "work", &format!("{}; touch more", commit("theirs")));
    env.stowbox(&["rewind", text(&first, "workspace"), text(&first, "checkpoint")]).success();
    scene.follow(&first, &[], &commit("b"));
    scene.follow(&first, &[], &commit("c"));
    let expected = "## What\n\nOnly a.\n\n## Why\n\n### Follow-up\n\n- MARK-b\n\n- MARK-c\n\n---";
    assert!(scene.shown().1.contains(expected), "{}", scene.shown().1);

    let id = env.create(&forge.options(&["-w", text(&first, "workspace"), "--task", "Fixes #9"]));
    env.exec(&id, "echo ours >a").success();
    forge.remote.push(env, "work", "echo theirs >a");
    env.stowbox(&["stop", &id]).success();
    let body = scene.shown().1;
    assert!(
        body.contains("conflicts") && body.contains(expected) && !body.contains("#9"),
        "{body}"
    );
}

#[test]
fn a_read_only_run_leaves_the_description_as_it_was() {
    let scene = Scene::new();
    let first = scene.start(&[], &format!("touch a; {}", describing("Add a")));
    scene.follow(&first, &["--read-only"], &describing("A review"));
    scene.follow(&first, &[], "touch b");
    assert_eq!(scene.shown().0, "Add a");
}

#[test]
fn work_after_a_merge_starts_a_description_of_its_own() {
    let scene = Scene::new();
    let first = scene.start(&["--task", "Add a\n\nFixes #1"], "touch a");
    scene.forge.remote.git(&scene.env, "update-ref refs/heads/main work");
    scene.follow(&first, &["--task", "Add b\n\nFixes #2"], "touch b");
    let (title, body) = scene.shown();
    assert!(
        title == "Add b" && body.contains("Fixes #2") && !body.contains("#1"),
        "{title} {body}"
    );
}

#[test]
fn each_thread_on_a_workspace_finds_its_own_description() {
    let Scene { env, forge } = Scene::new();
    let options = ["--repo", &forge.url, "--forge", "github", "-w", "shared"];
    let first = env.record_of(&options, &format!("touch a; {}", describing("Add a")));
    env.record_of(
        &options,
        &format!("test ! -e /data/pull-request.md && touch b && {}", describing("Add b")),
    );
    let output = env.run(&["--continue", text(&first, "id")], "cat /data/pull-request.md");
    assert_eq!(output.success().stdout(), "Add a");
}

#[test]
fn the_file_may_be_saved_in_any_way_and_leads_nowhere_else() {
    let file = "/data/pull-request.md";
    for (script, title) in [
        (format!(r"printf '\357\273\277# Add \303\251\r\n\r\nMore.\r\n' >{file}"), "Add é"),
        (format!(r"printf '\377\376A\0d\0d\0 \0\351\0\r\0\n\0' >{file}"), "Add é"),
        (format!("echo Add $DB_PASSWORD >{file}"), "Add ***"),
        (format!("(echo Add much; yes 'many words' | head -c 3000000) >{file}"), "Add much"),
        (format!(": >{file}"), "Fallback"),
        (format!("mkfifo {file}"), "Fallback"),
        (format!("mkdir {file}"), "Fallback"),
        (format!("ln -s ../../../../outside {file}"), "Fallback"),
    ] {
        let scene = Scene::new();
        scene.env.write("outside", "MARK-OUTSIDE");
        let options = ["--task", "Fallback", "-e", "DB_PASSWORD=made-up-password-8f14e45f"];
        scene.start(&options, &format!("touch a; {script}"));
        assert_eq!(scene.shown().0, title, "{script}");
        assert_eq!(scene.env.read("outside"), "MARK-OUTSIDE");
    }
}

#[test]
fn a_draft_says_why_once() {
    let scene = Scene::new();
    scene.env.run(&scene.forge.options(&[]), "touch a; exit 3").exits_with(3);
    let body = scene.shown().1;
    assert!(
        body.contains("> **Not ready to merge:** the run failed with exit code 3.\n"),
        "{body}"
    );
    assert!(body.matches("failed").count() == 1 && !body.contains("a draft"), "{body}");
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn gitea_renders_the_markdown_and_acts_on_none_of_it() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    for title in ["the user's", "another"] {
        gitea.api("issues", Some(json!({"title": title})));
    }
    let user = required("GITEA_USER");
    let written = format!(
        "Fixes #2 for @{user}\n\nCloses #2, cc @{user}. <b>x</b> ![a](https://a.test/a.png)\n\n\
         - [x] Tested\n\n| a |\n|---|\n| `b` |\n\n```sh\nopen"
    );
    let script = format!("touch a; cat >/data/pull-request.md <<'END'\n{written}\nEND");
    let options = ["--task", "Fixes #1", "--check", "echo fixes '#2'"];
    env.record_of(&[&gitea.options()[..], &options].concat(), &script);

    let body = json!({"Text": gitea.pull_request()["body"], "Mode": "comment"});
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let request = client.post(format!("{}/api/v1/markdown", required("GITEA_URL")));
    let html = request.bearer_auth(&gitea.token).json(&body).send().unwrap().text().unwrap();
    for expected in
        ["<table>", "type=\"checkbox\"", "<details><summary>", "href=\"https://a.test/a.png\""]
    {
        assert!(html.contains(expected), "no {expected} in {html}");
    }
    assert!(!["<img", "<b>", "mention"].iter().any(|it| html.contains(it)), "{html}");

    wait_until("it can be merged", || gitea.pull_request()["mergeable"] == true);
    gitea.api("pulls/3/merge", Some(json!({"Do": "merge"})));
    wait_until("the issue closes", || gitea.api("issues/1", None)["state"] == "closed");
    assert_eq!(gitea.api("issues/2", None)["state"], "open");
}
