//! The text of a pull request.

use stowbox_git::forge::{CheckResult, Description, RunSummary};
use stowbox_git::secrets::Scanner;

fn describe(run: &RunSummary) -> Description {
    stowbox_git::forge::describe(run, &Scanner::default())
}

fn body_with_final_message(words: &str) -> String {
    describe(&RunSummary { final_message: Some(words), ..RunSummary::default() }).body
}

#[test]
fn a_description_shows_all_that_is_known_of_the_run() {
    let description = describe(&RunSummary {
        task: "\u{feff}\r\nFix the login\r\n\r\nIt fails for <admin> & user_1.\r\n",
        final_message: Some("I fixed src/login.rs, and closed the file.\n/usr/bin/env works."),
        run_id: "3f2a",
        draft_reason: Some("The check still fails."),
        check: Some(CheckResult {
            command: "make test",
            passed: false,
            output: "\x1b[1;31m1 failed\x1b[0m\n",
        }),
        notes: &["Left out: *.bin".to_owned()],
    });
    assert_eq!(description.title, "Fix the login");
    assert_eq!(
        description.body,
        r"> **This is a draft.** The check still fails.

### Task

```text
Fix the login

It fails for <admin> & user_1.
```

### The agent's final message

```text
I fixed src/login.rs, and closed the file.
/usr/bin/env works.
```

### Check failed

```text
make test
```

```text
1 failed
```

### Notes

- Left out: \*.bin

---
stowbox run 3f2a
"
    );
}

#[test]
fn a_run_with_no_task_is_named_by_its_id() {
    let description =
        describe(&RunSummary { task: " \n", run_id: "3f2a", ..RunSummary::default() });
    assert_eq!(description.title, "stowbox run 3f2a");
    assert!(!description.body.contains("Task"));
}

#[test]
fn no_text_ends_its_fence() {
    for length in [3, 4, 16, 17, 100_000] {
        let body = body_with_final_message(&format!("a\r{}\r@someone", "`".repeat(length)));
        let fence = body.lines().find_map(|line| line.strip_suffix("text")).unwrap();
        assert_eq!(body.matches(fence).count(), 2, "{length}");
    }
}

#[test]
fn no_line_is_a_quick_action() {
    let text = "/merge\n```\n/approve now\r/CLOSE\n\x1b[0m/assign @a/b\n\0/ready";
    let run = RunSummary {
        task: text,
        final_message: Some(text),
        run_id: text,
        draft_reason: Some(text),
        check: Some(CheckResult { command: text, passed: true, output: text }),
        notes: &[text.to_owned()],
    };
    let body = describe(&run).body;
    assert!(!body.split(['\n', '\r']).any(|line| line.starts_with('/')), "{body}");
}

#[test]
fn the_agent_closes_no_issue() {
    for words in [
        "Fixes #1",
        "closes: acme/shop#1",
        "RESOLVED\nGH-1",
        "Implements issue #1",
        "fix:#1",
        "Fixes SHOP-12",
        "Fi\0xes #1",
        "Closing https://git.test/acme/shop/-/issues/1",
        &format!("fixes{}#1", " ".repeat(2000)),
    ] {
        let body = body_with_final_message(words);
        let lower = body.to_lowercase();
        assert!(
            !["fix", "clos", "resolv", "implement"].iter().any(|it| lower.contains(it)),
            "{body}"
        );
        assert!(body.replace('\u{2060}', "").contains(&words.replace('\0', "")));
    }
}

#[test]
fn plain_words_stay_as_they_were() {
    let words = "Fixed UTF-8 input, closes 2-3 gaps, fixes step-1 and resolves https://a.test/1.";
    assert!(body_with_final_message(words).contains(words));
}

#[test]
fn a_note_mentions_nobody_and_adds_no_markup() {
    let notes = ["@someone\n# <img src=x> ![a](b) #1".to_owned()];
    let body = describe(&RunSummary { notes: &notes, ..RunSummary::default() }).body;
    let expected = r"- @·someone \#· \<img src=x\> !\[a\](b) \#·1".replace('·', "\u{2060}");
    assert!(body.lines().any(|line| line == expected), "{body}");
}

#[test]
fn the_longest_description_fits_every_forge_and_keeps_the_end_of_the_output() {
    let text = "/é\n".repeat(100_000) + "the end";
    let description = describe(&RunSummary {
        task: &text,
        final_message: Some(&text),
        run_id: &text,
        draft_reason: Some(&text),
        check: Some(CheckResult { command: &text, passed: false, output: &text }),
        notes: &vec![text[..4000].to_owned(); 100],
    });
    assert!(description.body.chars().count() <= 65_536);
    assert!(description.body.contains("the end\n```") && description.body.contains("and 80 more"));
}
