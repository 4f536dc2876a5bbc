//! The text of a pull request, and of the commit that goes with it.

use stowbox_git::forge::{CheckResult, Description, Note, RunSummary, Summary};
use stowbox_git::secrets::Scanner;

fn describe(run: &RunSummary) -> Description {
    stowbox_git::forge::describe(run, &Scanner::default())
}

fn visible(text: &str) -> String {
    text.replace('\u{2060}', "·")
}

#[test]
fn a_description_shows_the_summary_and_then_what_stowbox_knows() {
    let description = describe(&RunSummary {
        summary: "\u{feff}\r\n# Fix the login\r\n\r\nIt failed for `<admin>`.\r\n\r\ncloses #12.\r\n",
        tasks: &["Globex cannot log in. Fixes #12".into()],
        run_id: "3f2a",
        draft_reason: Some("the run timed out"),
        check: Some(CheckResult {
            command: "make test && lint",
            commit: "1a2b3c4",
            passed: Some(false),
            output: "\x1b[1;31m1 failed\x1b[0m\n",
        }),
        notes: &[Note { subject: "@a/<b>.bin".into(), remark: "was left out".into() }],
    });
    assert_eq!(description.title, "Fix the login");
    assert_eq!(
        visible(&description.body),
        "> **Not ready to merge:** the run timed out.

It failed for `<admin>`.

Fixes #12

---

<details><summary>❌ Check failed on 1a2b3c4: <code>make test &amp;&amp; lint</code></summary>

```text
1 failed
```

</details>

- <code>@·a/&lt;b&gt;.bin</code> was left out.

<sub>stowbox run <code>3f2a</code></sub>
"
    );
}

#[test]
fn only_the_issues_that_the_user_asks_to_close_are_taken_from_a_task() {
    let address = "https://git.test/acme/shop/-/issues/7";
    for (task, expected) in [
        (
            "Please fix issue #1, #2 and acme/shop#3 for Globex.",
            "Fixes #1\nFixes #2\nFixes acme/shop#3",
        ),
        (&*format!("(closes {address})"), &*format!("Closes {address}")),
        ("Resolves: SHOP-4. Fixes #5; fixes #5", "Resolves SHOP-4\nFixes #5"),
        ("Fix HTTP-2 support, see #1", ""),
        ("Don't fix #1 yet. This does not close #2", ""),
        ("The log says:\n```\nfixes #1\n```\n> closes #2\n\nand `fixes #3`", ""),
    ] {
        let body = describe(&RunSummary { tasks: &[task.into()], ..RunSummary::default() }).body;
        assert_eq!(body.split("<sub>").next().unwrap().trim_end_matches(['\n', '-']), expected);
    }
}

#[test]
fn a_title_is_the_first_line_however_it_is_marked() {
    for (text, title, body) in [
        ("Add a\nMore", "Add a", "More"),
        ("#\u{a0}Add\u{a0}a", "Add a", ""),
        ("Add a\n=====\n\nMore\n", "Add a", "More"),
        ("<!-- A title,\nplease -->\n\n## Add a\n", "Add a", ""),
        ("#12 is slow", "#12 is slow", ""),
        ("## Summary\nMore", "", "## Summary\nMore"),
    ] {
        let summary = Summary::parse(text);
        assert_eq!((&*summary.title, &*summary.body), (title, body));
        assert_eq!(Summary::parse(&summary.to_string()), summary);
    }
    let long = format!("Add a to b. {}", "And more. ".repeat(20));
    assert_eq!(
        Summary::parse(&long),
        Summary { title: "Add a to b".into(), body: long.trim().into() }
    );
}

#[test]
fn a_final_message_gives_its_first_real_sentence_as_the_title() {
    let title = |message| Summary::of_message(message).title;
    assert_eq!(title("Done! I **fixed** `a.b()` at last. More."), "I fixed `a.b()` at last");
    assert_eq!(title("All done."), "");
}

#[test]
fn a_title_and_a_commit_message_close_nothing_and_mention_nobody() {
    let text = "fix: #3 for @ann\n\n## Why\n<!-- say why -->\nCloses #4, says `@bob` of a@b.test.\n\n\
                - [x] Tests\n\n| a |\n|---|\n\nFixes #12";
    let title = describe(&RunSummary { summary: text, ..RunSummary::default() }).title;
    assert_eq!(visible(&title), "fix: ·#3 for @·ann");
    assert_eq!(
        visible(&Summary::parse(text).commit_message("fix #12 for Globex")),
        "fix: ·#3 for @·ann\n\nC·loses #4, says `@·bob` of a@b.test.\n\nFixes #12"
    );
}

#[test]
fn a_commit_message_wraps_its_prose_but_not_its_code() {
    let long = "word ".repeat(30);
    let message = Summary::parse(&format!("A\n\n- {long}\n\n```\n{long}\n```")).commit_message("");
    let widths: Vec<_> = message.lines().map(str::len).collect();
    assert_eq!(widths, [1, 0, 71, 71, 11, 0, 3, 150, 3], "{message}");
}

#[test]
fn the_longest_description_fits_every_forge_and_keeps_the_end_of_the_output() {
    let text = "/é <a $\n".repeat(20_000) + "the end";
    let note = Note { subject: "_".repeat(4000), remark: text[..4005].to_owned() };
    let description = describe(&RunSummary {
        summary: &text,
        tasks: &[],
        run_id: "3f2a",
        draft_reason: Some(&text),
        check: Some(CheckResult { command: &text, commit: "1", passed: None, output: &text }),
        notes: &vec![note; 100],
    });
    assert!(description.body.chars().count() <= 50_000);
    assert!(description.body.contains("the end\n```") && description.body.contains("And 90 more"));
    assert!(!description.body.lines().any(|line| line.starts_with('/')));
}
