//! The dashboard's pages for mail, in Chromium.

use serde_json::json;

use super::office::Office;
use crate::dashboard::{MARKUP, browse};
use crate::support::Served;

#[test]
#[ignore = "needs Chromium, Node and the mail servers"]
fn threads_are_read_the_memory_is_edited_and_a_failed_mail_is_retried() {
    let office = Office::new("").with_imap();
    let to_bob =
        json!({"to": "bob@elsewhere.test", "subject": "To Bob", "body": format!("Hello {MARKUP}")});
    office.put("bob.json", &to_bob.to_string());
    let subject = format!("Subject: Look {MARKUP}");
    office.receive(office.mail_with("1", &subject, "/help", &[("notes.txt", "x")]));
    office.append(&office.mail("2", "From: eve@elsewhere.test", "Hello"));

    browse(&office.env, &Served::start(&office.env), "mail.mjs");
    assert!(office.subjects().contains(&"To Bob".into()));
    assert!(office.file("/data/MEMORY.md").ends_with("Likes tea"));
}
