//! `--max-tokens`.

use crate::support::{Gitea, Model, TestEnv, text};

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn an_endless_loop_of_direct_calls_stops_at_the_budget_and_opens_a_draft() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let spend = r#"touch work; while :; do curl -s -o /dev/null -w '%{http_code}\n' $ANTHROPIC_BASE_URL/v1/messages \
        -H "x-api-key: $ANTHROPIC_API_KEY" --json '{"model": "m", "max_tokens": 9, "messages": []}' >>/data/statuses; sleep 0.1; done"#;
    let model = Model::start(&mut env, "claude", &[spend]);
    let options = [
        "run",
        "--json",
        "-w",
        "demo",
        "--timeout",
        "3m",
        "--max-tokens",
        "1200",
        "--agent",
        "claude",
        "a task",
    ];
    let record = env
        .stowbox(&[&options[..], &gitea.options()[..]].concat())
        .exits_with(1)
        .says("token budget")
        .json();

    assert_eq!((model.requests().len(), text(&record, "ending")), (10, "budget"));
    assert!(
        env.read("state/workspaces/demo/data/statuses")
            .starts_with(&format!("{}400\n", "200\n".repeat(9)))
    );
    let pull_request = gitea.pull_request();
    assert!(
        text(&pull_request, "title").starts_with("WIP:")
            && text(&pull_request, "body").contains("budget")
    );
    assert_eq!(gitea.copy(&env).files(&env, text(&record, "branch")), ["README.md", "work"]);
    assert!(env.stowbox(&["show", text(&record, "id")]).stdout().contains("1000 in, 200 out"));
}
