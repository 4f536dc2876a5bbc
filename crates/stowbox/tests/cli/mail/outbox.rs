//! Sending the files of the outbox to the real Mailpit.

use std::net::TcpListener;

use serde_json::json;

use super::office::Office;
use crate::support::{required, text};

fn letter(subject: &str) -> String {
    json!({"to": "me@DOMAIN", "subject": subject, "body": "Hello", "status": "pending"}).to_string()
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn a_half_written_file_waits_a_bad_one_fails_and_the_others_go_out() {
    let office = Office::new("recipients = ['*@b.test']\nmax_size = '2K'");
    let whole = letter("half");
    let large = letter(&"x".repeat(3000));
    let bad = [
        ("{\"to\": \"me@DOMAIN\", \"body\": \"a\nb\"}", "control character"),
        ("[1]", "not a mail in JSON"),
        (r#"{"to": 1, "body": "x"}"#, "a string or a list of strings"),
        (r#"{"body": "x"}"#, "no `to`"),
        (r#"{"to": "me@DOMAIN", "text": "x"}"#, "no `body`"),
        (
            r#"{"to": "me@DOMAIN", "cc": ["eve@c.test"], "body": "x"}"#,
            "eve@c.test is not the owner",
        ),
        (r#"{"to": "me@DOMAIN, eve@c.test", "body": "x"}"#, "eve@c.test is not the owner"),
        (r#"{"to": "me@DOMAIN\r\nBcc: bob@b.test", "body": "x"}"#, "is not an address"),
        (r#"{"to": "eve%c.test@b.test", "body": "x"}"#, "is not an address"),
        (
            r#"{"to": "me@DOMAIN", "attachments": [{"filename": "a", "content": "?"}]}"#,
            "not base64",
        ),
        (&large, "larger than the limit of 2K"),
    ];
    office.put("half.json", &whole[..20]);
    let write = |name: &str, content: &str| {
        office.env.write(
            office.env.state("workspaces/assistant/data/outbox/email").join(name),
            office.here(content),
        )
    };
    for (number, (content, _)) in bad.iter().enumerate() {
        write(&format!("{number}.json"), content);
    }
    write("empty.json", "");
    write("draft.json", &letter("draft").replace("pending", "draft"));
    write("good.json.tmp", &letter("temporary"));
    write(
        "good.json",
        "\u{feff}{\"to\": [\"Me <ME@DOMAIN>\"],\r\n\"cc\": \"bob@b.test\", \"references\": null, \"subject\": \"good\", \"body\": \"\"}\r\n",
    );
    let outside = office.env.write("outside.json", office.here(&letter("outside")));
    office.env.host(&format!(
        "cd state/workspaces/assistant/data/outbox/email; ln -s {} link.json; mkfifo fifo.json",
        outside.display()
    ));
    office.flush().success();

    assert_eq!(office.subjects(), ["good"]);
    assert_eq!(office.sent()[0].recipients(), [&office.here("me@DOMAIN"), "bob@b.test"]);
    assert_eq!(
        office.outbox("email"),
        ["draft.json", "empty.json", "fifo.json", "good.json.tmp", "half.json", "link.json"]
    );
    for (number, (_, reason)) in bad.iter().enumerate() {
        let filed = office.filed(&format!("failed/{number}.json"));
        assert!(
            filed["status"] == "failed"
                && text(&filed, "error").contains(reason)
                && filed["failed_at"].is_string(),
            "{filed}"
        );
    }
    assert_eq!(office.filed("failed/0.json")["original"], office.here(bad[0].0));
    write("half.json", &whole);
    office.flush().success();
    assert_eq!(office.subjects(), ["good", "half"]);
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn a_line_break_adds_no_header_and_no_recipient() {
    let office = Office::new("");
    let extra = "\r\nBcc: eve@c.test\nX-Added: yes\r\n\r\n";
    let file = json!({
        "to": "me@DOMAIN", "subject": format!("Grüße{extra}"), "body": ".\r\n.\nQUIT\nstill here",
        "in_reply_to": format!("<1@a>{extra}"), "references": [format!("0@a{extra}")],
        "attachments": [{"filename": format!("../a\"{extra}.bin"), "content": "AP8N\nCg"}],
    });
    office.put("a.json", &file.to_string());
    office.flush().success();
    let encoded = "Subject: =?utf-8?Q?Hi=0D=0ABcc:_eve@c.test=0D=0AX-Added:_yes?=";
    office.ask(office.mail("1", encoded, "/help"));

    let sent = office.sent();
    for (mail, start) in sent.iter().zip(["Grüße", "Re: Hi"]) {
        assert_eq!(mail.subject(), format!("{start} Bcc: eve@c.test X-Added: yes"));
        assert_eq!(
            (mail.recipients(), mail.header("X-Added")),
            (vec![&*office.here("me@DOMAIN")], "")
        );
    }
    assert_eq!(
        (sent[0].header("In-Reply-To"), &*sent[0].text()),
        ("<1@a>", ".\n.\nQUIT\nstill here")
    );
    assert_eq!(sent[0].attachment().1, b"\0\xff\r\n");
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn neither_a_rewind_nor_a_fork_nor_a_second_flush_sends_a_file_again() {
    let office = Office::new("");
    let env = &office.env;
    let checkpoint =
        || env.stowbox(&["checkpoint", "assistant"]).success().stdout().trim().to_owned();
    office.put("a.json", &letter("first try"));
    let earlier = checkpoint();
    office.put("a.json", &letter("final"));
    let pending = checkpoint();
    for flush in [(); 4].map(|()| env.spawn(&["mail", "flush"])) {
        flush.finish().success();
    }
    for id in [&pending, &earlier] {
        env.stowbox(&["rewind", "assistant", id]).success();
        assert_eq!(office.outbox("email"), ["a.json"]);
        env.stowbox(&["fork", &format!("assistant@{id}"), &format!("fork-{id}")]).success();
        env.write(
            format!("state/mail/{id}.toml"),
            office.here(&format!("mail.address = 'fork-{id}@DOMAIN'")),
        );
        office.flush().success();
        assert_eq!((office.subjects(), office.outbox("email")), (vec!["final".into()], vec![]));
    }

    // The same words, written anew, are a new mail, and each keeps its file.
    for _ in 0..2 {
        office.put("a.json", &letter("final"));
        office.flush().success();
    }
    assert_eq!((office.sent().len(), office.outbox("sent").len()), (3, 2));
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn a_server_that_is_down_is_tried_again_and_a_refusal_is_not() {
    let mut office = Office::new("max_attempts = 2\nrecipients = ['gone@DOMAIN']");
    office.put("refused.json", &letter("refused").replace("me@", "gone@"));
    office.flush().exits_with(1).says("has failed");
    assert!(text(&office.filed("failed/refused.json"), "error").contains("550"));
    office.flush().success();

    // It takes each connection, and hangs up.
    let down = TcpListener::bind("127.0.0.1:0").unwrap();
    office.env.set("STOWBOX_MAIL_SMTP", format!("smtp://{}", down.local_addr().unwrap()));
    std::thread::spawn(move || down.incoming().take(2).for_each(drop));
    office.put("a.json", &letter("late"));
    office.flush().exits_with(1).says("has to wait");
    assert_eq!(office.outbox("email"), ["a.json"]);
    office.flush().exits_with(1).says("has failed");
    assert_eq!(office.outbox("failed"), ["a.json", "refused.json"]);

    office.env.set(
        "STOWBOX_MAIL_SMTP",
        format!("smtp://sender%40example.test@127.0.0.1:{}", required("SMTP_PORT")),
    );
    office.env.stowbox(&["mail", "flush", "--failed"]).exits_with(1).says("\"refused\"");
    assert_eq!(office.subjects(), ["late"]);
    assert_eq!([office.outbox("sent"), office.outbox("failed")], [["a.json"], ["refused.json"]]);
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn a_mail_waits_for_the_right_password_which_goes_only_to_its_own_host() {
    let mut office = Office::new("");
    office.put("a.json", &letter("secret"));
    office.env.unset("SMTP_PASSWORD");
    office.flush().exits_with(1).says("SMTP_PASSWORD is not set");
    let password = required("MAIL_PASSWORD");
    let store = |host: &str, value: &str| {
        office
            .env
            .stowbox_with_input(&["secret", "set", "SMTP_PASSWORD", "--host", host], value)
            .success();
        office.flush()
    };
    store("other.test", &password).exits_with(1).says("is not for 127.0.0.1");
    store("127.0.0.1", "a-wrong-one").exits_with(1).says("has to wait");
    store("127.0.0.1", &password).success();
    assert_eq!(office.subjects(), ["secret"]);
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn old_files_are_cleaned_up() {
    let office = Office::new("");
    for (name, content) in
        [("old.json", letter("old")), ("new.json", letter("new")), ("bad.json", "?".into())]
    {
        office.put(name, &content);
    }
    office.flush().success();
    office.env.host("cd state/workspaces/assistant/data/outbox; touch -d '31 days ago' sent/old.json failed/bad.json");
    office.flush().success();
    assert_eq!((office.outbox("sent"), office.outbox("failed")), (vec!["new.json".into()], vec![]));
}
