//! `mail receive`: what is stored, for whom, and within which limits.

use super::office::Office;
use crate::support::{TestEnv, text};

#[test]
fn what_is_not_a_mail_or_has_no_agent_is_refused() {
    TestEnv::new().stowbox(&["mail", "flush"]).exits_with(2).says("[mail]");
    let office = Office::offline("");
    for input in [&b""[..], b"Hello there", b"\xff\x00\n\n", b"Subject: x\n\nFrom: me"] {
        office
            .env
            .stowbox_with_input(&["mail", "receive"], input)
            .exits_with(2)
            .says("no From header");
    }
    office
        .env
        .stowbox(&["mail", "receive", "--to", "nobody"])
        .exits_with(1)
        .says("no mail agent nobody");
    office.configure("senders = [\"a@b.test\\nBcc: c@d.test\"]");
    office.flush().exits_with(2).says("is not an address");
}

#[test]
fn a_mail_is_stored_once_however_it_was_saved() {
    let office = Office::offline("");
    let mail = office.mail("1", "From: ME@DOMAIN", "Hello");
    assert_eq!(office.receive(&mail)["repeat"], false);
    let envelope = format!("From me Mon Aug  3 10:00:00 2026\n{mail}");
    for saved in
        [mail.replace("\r\n", "\n"), format!("\u{feff}{mail}"), format!("\n{mail}"), envelope]
    {
        assert_eq!(office.receive(saved)["repeat"], true);
    }
    let nameless = |body: &str| {
        office.receive(office.here(&format!("From: me@DOMAIN\n\n{body}")))["repeat"].take()
    };
    assert_eq!(["a", "b", "a"].map(nameless), [false, false, true]);
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn a_mail_in_an_unknown_character_set_holds_up_no_other() {
    let office = Office::new("");
    let odd = office.mail("2", "Content-Type: text/plain; charset=unknown-8bit", "/help");
    office.receive(office.mail("1", "", "/help"));
    let received = office.receive([odd.as_bytes(), b"caf\xe9"].concat());
    assert_eq!(received["body"], "/help\ncaf\u{fffd}");
    office.receive(office.mail("3", "", "/help"));
    office.flush().success();
    assert_eq!(office.subjects(), ["Re: About 1", "Re: About 2", "Re: About 3"]);
}

#[test]
#[ignore = "needs the mail servers and Claude Code: run scripts/test"]
fn the_agent_gets_the_original_of_a_mail_byte_for_byte() {
    let mut office = Office::new("");
    let _model = office.hire_claude();
    let raw = [office.job("1", "", "cp /inbox/message.eml /data/copy").as_bytes(), b"Gr\xfc\xdfe"]
        .concat();
    office.ask(&raw);
    assert_eq!(office.env.stowbox(&["files", "get", "assistant", "/data/copy"]).stdout_bytes, raw);
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn a_mail_past_the_size_limit_gets_a_clear_answer_and_no_run() {
    let office = Office::new("max_size = '2K'");
    let mail = office.mail("1", "", &format!("/help\n{}", "x".repeat(3000)));
    let answer = office.ask(&mail);
    assert!(
        answer.text().starts_with("Ada has not read your mail: it is larger than the limit of 2K.")
    );
    assert_eq!((answer.header("In-Reply-To"), office.runs().len()), ("<1@client.test>", 0));

    office.env.write("start.eml", office.mail("2", "", ""));
    office
        .env
        .host(&format!("cat start.eml /dev/zero | {} mail receive 2>said", office.env.binary()));
    assert!(office.env.read("said").contains("larger than the limit of 2K"));
    office.flush().success();
    office.configure("");
    assert!(office.ask(&mail).text().contains("/resume HASH"));
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn a_sender_or_a_thread_over_its_rate_is_told_once() {
    let office = Office::new("senders = ['*@DOMAIN']\nmax_per_hour = 3\nmax_per_thread = 2");
    let states = |name: &str, headers: &str| -> Vec<String> {
        let headers = format!("From: {name}@DOMAIN\n{headers}");
        let send =
            |number| office.receive(office.mail(&format!("{name}{number}"), &headers, "/help"));
        (0..5).map(|number| text(&send(number), "state").to_owned()).collect()
    };
    assert_eq!(states("a", ""), ["waiting", "waiting", "waiting", "limited", "limited"]);
    assert_eq!(
        states("b", "References: <b0@client.test>"),
        ["waiting", "waiting", "limited", "limited", "limited"]
    );
    office.flush().success();
    let texts: Vec<_> = office.sent().iter().map(|mail| mail.text()).collect();
    let count = |words: &str| texts.iter().filter(|text| text.contains(words)).count();
    assert_eq!(
        (texts.len(), count("3 an hour from one sender"), count("2 a day in one thread")),
        (7, 1, 1)
    );
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn several_agents_each_get_their_own_mail() {
    let office = Office::new("");
    office.env.write("state/mail/bea.toml", office.here("[mail]\naddress = 'bea@DOMAIN'"));
    let answer = office.ask(office.mail("1", "To: BEA+tag@DOMAIN", "/model opus"));
    assert_eq!(answer.message["From"]["Address"], office.here("bea@DOMAIN"));
    let elsewhere = office.mail("2", "To: other@DOMAIN", "/model");
    office.env.stowbox_with_input(&["mail", "receive"], elsewhere).exits_with(2).says("--to");

    office.receive(office.mail("3", "Cc: bea@DOMAIN", "/model"));
    office.flush().success();
    let answers: Vec<_> =
        office.sent()[1..].iter().map(|it| it.text().lines().next().unwrap().to_owned()).collect();
    assert_eq!(answers, ["The model is the agent's default.", "The model is opus."]);
}
