//! Whose mail starts a run.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};

use super::office::Office;
use crate::support::text;

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn automatic_mail_and_strangers_get_no_run_and_no_reply() {
    let office = Office::new("senders = ['*@DOMAIN']");
    let cases = [
        ("From: ADA@DOMAIN", "the agent's own mail"),
        ("Auto-Submitted: Auto-Replied (vacation)", "automatic mail"),
        ("X-Autoreply: yes", "automatic mail"),
        ("X-Auto-Response-Suppress: All", "automatic mail"),
        ("Precedence: BULK", "from a list"),
        ("List-Id: <all.DOMAIN>", "from a list"),
        ("Return-Path: <>", "a bounce"),
        ("From: MAILER-DAEMON@DOMAIN", "a bounce"),
        ("From: Mail Delivery <MAILER-DAEMON>", "a bounce"),
        ("Content-Type: multipart/report; report-type=delivery-status; boundary=b", "a bounce"),
        ("From: \"me@DOMAIN\" <eve@b.test>\nReply-To: me@DOMAIN", "eve@b.test is not the owner"),
        ("From: me@DOMAIN.b.test", "is not the owner"),
        ("From: me@DOMAIN, eve@b.test", "exactly one"),
        ("From: eve@b.test\nFrom: me@DOMAIN", "exactly one"),
    ];
    for (number, (headers, reason)) in cases.into_iter().enumerate() {
        let receipt = office.receive(office.mail(&number.to_string(), headers, "Hello"));
        assert!(
            receipt["state"] == "ignored" && text(&receipt, "reason").contains(reason),
            "{headers}: {receipt}"
        );
    }

    let answer = office.ask(office.mail("0", "Auto-Submitted: no\nReply-To: eve@b.test", "/help"));
    assert_eq!((answer.recipients(), office.runs().len()), (vec![&*office.here("me@DOMAIN")], 0));
    assert_eq!(
        (answer.header("Auto-Submitted"), answer.header("X-Auto-Response-Suppress")),
        ("auto-replied", "All")
    );
    let answer = office.ask(office.mail("r", "Reply-To: Bob@DOMAIN", "/help"));
    assert_eq!(answer.recipients(), [office.here("bob@DOMAIN")]);
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn over_imap_only_the_receivers_own_verdict_vouches() {
    let office = Office::new("").with_imap();
    let verdict = |by: &str, result: &str| {
        format!("Authentication-Results: {by}; dmarc={result} header.from=DOMAIN")
    };
    let cases = [
        ("none", String::new()),
        ("elsewhere", verdict("other.test", "pass")),
        ("below", verdict("mx.test", "fail") + "\n" + &verdict("mx.test", "pass")),
        ("passed-on", verdict("mx.test", "pass") + "\nTo: eve@b.test"),
        ("true", verdict("mx.test", "fail")),
        ("true", verdict("mx.test", "pass") + "\nTo: Ada@DOMAIN"),
    ];
    for (id, headers) in cases {
        office.append(&office.mail(id, &headers, "/help"));
    }
    office.flush().success().says("neither a DKIM signature nor `mail.receiver` vouches");
    assert_eq!(office.subjects(), ["Re: About true"]);
    assert_eq!(office.imap("print(*imap.search(None, 'SEEN')[1][0].decode().split())", ""), "6");
}

/// Signs as RFC 8463 says, with the simple canonical forms.
fn signed(mail: &str, key: &Ed25519KeyPair, domain: &str, names: &str) -> String {
    let (headers, body) = mail.split_once("\r\n\r\n").unwrap();
    let body_hash = BASE64_STANDARD.encode(digest(&SHA256, body.as_bytes()));
    let own = format!(
        "DKIM-Signature: v=1; a=ed25519-sha256; d={domain}; s=s1; h={names}; bh={body_hash}; b="
    );
    let line = |name| {
        headers.lines().find(|line| line.starts_with(&format!("{name}:"))).unwrap().to_owned()
            + "\r\n"
    };
    let covered = names.split(':').map(line).collect::<String>() + &own;
    let signature = key.sign(digest(&SHA256, covered.as_bytes()).as_ref());
    format!("{own}{}\r\n{mail}", BASE64_STANDARD.encode(signature))
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn a_dkim_signature_of_the_senders_domain_vouches() {
    let [key, other_key] =
        [1, 2].map(|seed| Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap());
    // With these records given, no name is looked up.
    let record = format!("v=DKIM1; k=ed25519; p={}", BASE64_STANDARD.encode(key.public_key()));
    let records =
        format!("dkim = ['s1._domainkey.DOMAIN {record}', 's1._domainkey.b.test {record}']");
    let office =
        Office::new(&format!("{records}\nmax_size = '2K'\nsenders = ['me@c.test']")).with_imap();
    let (own, all) = (office.domain.as_str(), "From:To:Subject");
    let mail = |id: &str, headers: &str| office.mail(id, headers, "/help");
    let to_eve = |id: &str| signed(&mail(id, "To: eve@b.test"), &key, own, all);
    let passed = "Authentication-Results: mx.test; dkim=pass header.d=DOMAIN\r\n";
    for mail in [
        signed(&mail("good", ""), &key, own, all),
        signed(&mail("changed", ""), &key, own, all).replace("/help", "/model"),
        signed(&mail("other-key", ""), &other_key, own, all),
        signed(&mail("other-domain", ""), &key, "b.test", all),
        signed(&mail("no-record", "From: me@c.test"), &key, "c.test", all),
        signed(&mail("to-unsigned", ""), &key, own, "From:Subject"),
        office.here("Cc: ada@DOMAIN\r\n") + &to_eve("cc-added"),
        office.here("To: ada@DOMAIN\r\n") + &to_eve("to-added"),
        signed(&mail("subject-unsigned", ""), &key, own, "From:To"),
        office.here(&format!("{passed}Cc: ada@DOMAIN\r\n")) + &to_eve("cc-added-and-passed"),
        office.here(&format!("{passed}To: ada@DOMAIN\r\n")) + &to_eve("to-added-and-passed"),
        office.here("From: me@DOMAIN\r\nTo: ada@DOMAIN\r\nSubject: Padded\r\n")
            + &format!("X-Padding: {}\r\n", "x".repeat(900)).repeat(300)
            + &to_eve("padded"),
        signed(&office.mail("large", "", "0123456789\n".repeat(300).trim()), &key, own, all),
    ] {
        office.append(&mail);
    }
    office.flush().success();
    assert_eq!(office.subjects(), ["Re: About large", "Re: About good"]);
}
