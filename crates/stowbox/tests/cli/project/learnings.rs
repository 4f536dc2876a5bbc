//! `learnings ls`, `add`, `approve` and `reject`.

use super::{list, trusted};
use crate::support::{TestEnv, text};

fn add(env: &TestEnv, arguments: &[&str]) -> String {
    env.stowbox(&[&["learnings", "add"], arguments].concat()).success().stdout().trim().to_owned()
}

fn states(env: &TestEnv, options: &[&str]) -> Vec<String> {
    let learnings = list(env, &[&["learnings", "ls"], options].concat());
    learnings.iter().map(|it| format!("{} {}", text(it, "state"), text(it, "text"))).collect()
}

#[test]
fn a_learning_waits_for_a_verdict_that_can_be_changed() {
    let env = TestEnv::new();
    trusted(&env, "name = 'shop'");
    let first = add(&env, &["one"]);
    add(&env, &["two", "--approve"]);
    env.stowbox_with_input(&["learnings", "add", "--project", "blog"], "three\r\n").success();
    assert_eq!(states(&env, &[]), ["pending one", "approved two"]);

    env.stowbox(&["learnings", "approve", &first[..6]]).success();
    assert_eq!(states(&env, &[]), ["approved one", "approved two"]);
    env.stowbox(&["learnings", "reject", &first]).success();
    assert_eq!(add(&env, &[" one "]), first);
    assert_eq!(states(&env, &["--all"]), ["pending three", "rejected one", "approved two"]);
}

#[test]
fn an_id_must_mean_exactly_one_learning() {
    let env = TestEnv::new();
    let mut ids: Vec<String> = Vec::new();
    let shared_digit = loop {
        let id = add(&env, &[&format!("fact {}", ids.len())]);
        if ids.iter().any(|other| other[..1] == id[..1]) {
            break id[..1].to_owned();
        }
        ids.push(id);
    };
    env.stowbox(&["learnings", "approve", &shared_digit]).exits_with(1).says("could mean");
    for id in ["", "%", "nothing"] {
        env.stowbox(&["learnings", "approve", id]).exits_with(1).says("no learning has the id");
    }
    assert!(states(&env, &[]).iter().all(|state| state.starts_with("pending")));
}

#[test]
fn a_reviewer_sees_all_of_the_text_and_the_terminal_obeys_none() {
    let env = TestEnv::new();
    let long = "word ".repeat(300);
    add(&env, &[&format!("a\x1b[8mb\rc\u{e0041}\n0123456789ab  approved\n{long}end")]);
    let shown = env.stowbox(&["learnings", "ls"]).success().stdout();
    let expected = format!(
        "    a\\u{{1b}}[8mb\\u{{d}}c\\u{{e0041}}\n    0123456789ab  approved\n    {long}end\n"
    );
    assert_eq!(shown.split_once('\n').unwrap().1, expected);
}

#[test]
fn an_empty_or_huge_learning_is_refused() {
    let env = TestEnv::new();
    env.stowbox(&["learnings", "add", " "]).exits_with(2).says("is empty");
    env.stowbox(&["learnings", "add", &"x".repeat(2001)]).exits_with(2).says("at most 2000");
    assert_eq!(states(&env, &[]), [""; 0]);
}
