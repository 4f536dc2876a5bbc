//! Dies at every point of receiving, answering and sending. A clean mail's trace finds the points.

use super::office::Office;
use crate::support::{text, wait_until};

const REPLY: &str = r#"echo '{"body": "Done"}' >/outbox/email/reply.json"#;

/// Returns the points of the mail crate that `work` passes.
fn trace(office: &Office, work: impl FnOnce()) -> Vec<String> {
    let hook = office.env.write(
        "crash-hook",
        format!("#!/bin/sh\necho $1 >>{}\n", office.env.path("trace").display()),
    );
    work();
    std::fs::remove_file(hook).unwrap();
    office
        .env
        .read("trace")
        .lines()
        .filter(|point| point.contains("-mail-"))
        .map(Into::into)
        .collect()
}

#[track_caller]
fn assert_answered_once(office: &Office, id: &str) {
    let answers: Vec<_> =
        office.sent().into_iter().filter(|it| it.subject() == format!("Re: About {id}")).collect();
    // SMTP cannot say whether a mail has arrived.
    assert_eq!(answers.len(), if id == "after-mail-send" { 2 } else { 1 }, "{id}");
    assert!(answers.iter().all(|it| it.header("Message-Id") == answers[0].header("Message-Id")));
}

#[test]
#[ignore = "needs the mail servers and Claude Code: run scripts/test"]
fn a_mail_gets_one_run_and_one_answer_wherever_the_flush_dies() {
    let mut office = Office::new("").with_imap();
    let _model = office.hire_claude();
    let deliver = |id: &str| {
        office.append(&office.vouched(&office.job(id, "", REPLY)));
        office.flush();
    };
    let points = trace(&office, || deliver("clean"));
    let effects: Vec<_> =
        points.iter().filter_map(|point| point.strip_prefix("before-mail-")).collect();
    assert_eq!(
        effects,
        ["store", "acknowledge", "claim", "start", "collect", "answer", "send", "file"]
    );

    for (count, point) in (2..).zip(&points) {
        assert!(office.die_at(point, || deliver(point)), "{point}");
        office.flush().success();
        assert_answered_once(&office, point);
        let counts =
            (office.runs().len(), office.outbox("sent").len(), office.outbox("email").len());
        assert_eq!(counts, (count, count, 0), "{point}");
    }
    assert_eq!(office.imap("print(imap.search(None, 'UNSEEN')[1])", ""), "[b'']");
    office.env.assert_nothing_left();
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn a_command_is_answered_once_wherever_receive_or_flush_dies() {
    let office = Office::new("");
    let deliver = |id: &str| {
        office.env.stowbox_with_input(&["mail", "receive"], office.mail(id, "", "/model opus"));
        office.flush();
    };
    let points = trace(&office, || deliver("clean"));
    assert_eq!(points.len(), 6);
    for point in &points {
        assert!(office.die_at(point, || deliver(point)), "{point}");
        deliver(point);
        assert_answered_once(&office, point);
    }
}

#[test]
#[ignore = "needs the mail servers and Claude Code: run scripts/test"]
fn a_run_that_a_restart_cuts_off_is_taken_up_and_answered_once() {
    let mut office = Office::new("");
    let model = office.hire_claude();
    for (id, runs, first) in [("silent", 2, ":"), ("replied", 3, REPLY)] {
        let job = format!(
            "[ ! -e /workspace/{id} ] || exit 0; {first}; touch /workspace/{id}; sleep 600"
        );
        let mail = office.job(id, "", &job);
        office.receive(&mail);
        let flush = office.env.spawn(&["mail", "flush"]);
        let keeper = office.env.wait_for_file(id)["keeper_pid"].take();
        wait_until("the conversation is known", || office.env.ps()[0]["session"].is_string());
        drop(flush);
        office.env.host(&format!("kill -9 {keeper}"));

        assert_eq!(office.receive(&mail)["repeat"], true);
        office.flush().success();
        assert_answered_once(&office, id);
        assert_eq!(office.runs().len(), runs);
    }
    let runs = office.runs();
    assert!(text(&runs[0], "session") == text(&runs[1], "session") && !model.requests().is_empty());
    office.env.assert_nothing_left();
}
