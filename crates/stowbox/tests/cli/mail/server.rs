//! The watcher in `serve`, and the routes of the dashboard's pages.

use reqwest::Method;
use serde_json::{Value, json};

use super::office::Office;
use crate::support::{Answer, Served, TestEnv, new_database, text, wait_until};

fn each(page: &Value, field: &str) -> Vec<Value> {
    page.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn the_server_answers_mail_and_shows_threads_memory_and_the_outbox_with_retry() {
    let office = Office::new("").with_imap();
    let served = Served::start(&office.env);
    let get = |path: &str| served.get(&format!("/mail/assistant/{path}")).ok();
    assert_eq!(each(&served.get("/mail").ok()["items"], "name"), ["Ada"]);
    assert_eq!(get("memory"), json!({"text": ""}));
    let put =
        served.request(Method::PUT, "/mail/assistant/memory").json(&json!({"text": "Likes tea"}));
    Answer::to(put).ok();

    office.put("bad.json", "?");
    office.put("bob.json", r#"{"to": "bob@DOMAIN", "subject": "To Bob", "body": "Hi"}"#);
    for (id, headers) in
        [("1", ""), ("2", ""), ("3", "References: <1@client.test>"), ("4", "From: eve@b.test")]
    {
        office.append(&office.vouched(&office.mail(id, headers, "/help")));
    }
    wait_until("three are sent", || each(&get("outbox?state=sent")["items"], "id").len() == 3);
    assert!(text(&get("memory"), "text").ends_with("## Notes\n\nLikes tea"));
    wait_until("one is ignored", || {
        each(&get("inbox?state=ignored")["items"], "from") == ["eve@b.test"]
    });

    let (mut threads, mut query) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = query {
        let page = get(&format!("threads?limit=1{cursor}"));
        threads.push(page["items"][0].clone());
        query = page["next"].as_str().map(|next| format!("&cursor={next}"));
    }
    threads.retain(|thread| thread["subject"] != "To Bob");
    assert_eq!(each(&json!(threads), "subject"), ["About 1", "About 2"]);
    let thread = get(&format!("threads/{}", text(&threads[0], "id")));
    assert_eq!(each(&thread["incoming"], "message_id"), each(&thread["outgoing"], "in_reply_to"));
    assert_eq!(each(&thread["incoming"], "state"), ["answered", "answered"]);

    let retry = |mail: &Value| {
        served.post(&format!("/mail/assistant/outbox/{}/retry", text(mail, "id")), json!({}))
    };
    let failed = get("outbox?state=failed")["items"].take();
    assert_eq!(each(&failed, "file"), ["bob.json", "bad.json"]);
    retry(&thread["outgoing"][0]).fails(409, "has been sent");
    retry(&failed[1]).fails(409, "cannot be sent as it is written");
    office.configure("recipients = ['bob@DOMAIN']");
    assert_eq!(retry(&failed[0]).ok()["state"], "waiting");
    wait_until("its file has moved", || office.outbox("sent") == ["bob.json"]);
    assert_eq!(office.subjects(), ["Re: About 1", "Re: About 2", "Re: About 3", "To Bob"]);
}

#[test]
fn a_token_sees_only_the_mail_of_its_project() {
    let office = Office::offline("");
    office
        .env
        .write("state/mail/bea.toml", office.here("name = 'shop'\nmail.address = 'bea@DOMAIN'"));
    let thread = office.receive(office.mail("1", "", "/help"))["thread"].take();
    let served = Served::start(&office.env);
    let token = office.env.token(&["shop", "--project", "shop"]);
    let get = |path: &str| Answer::to(served.request_as(&token, Method::GET, path));
    assert_eq!(each(&get("/mail").ok()["items"], "workspace"), ["bea"]);
    for path in ["threads", "inbox", "outbox", "memory"] {
        get(&format!("/mail/bea/{path}")).ok();
        get(&format!("/mail/assistant/{path}")).fails(404, "no mail agent");
    }
    get(&format!("/mail/bea/threads/{}", thread.as_str().unwrap())).fails(404, "no thread");
    get("/mail/bea/threads?cursor=x").fails(400, "cursor");
}

#[test]
#[ignore = "needs the mail servers and PostgreSQL: run scripts/test"]
fn servers_that_share_a_database_answer_and_send_each_mail_once() {
    let mut office = Office::new("").with_imap();
    let (database, bucket) = (new_database(&office.env), office.env.path("bucket"));
    office.env.set("STOWBOX_DATABASE", &database).set("STOWBOX_STORE", bucket.display());
    let mut first = Served::start(&office.env);

    let elsewhere = TestEnv::new();
    office.env.host(&format!("mkdir {0}; cp state/config.toml {0}", elsewhere.state("").display()));
    let own_home = office.env.state("");
    office.env.set("STOWBOX_HOME", elsewhere.state("").display());
    let second = Served::start(&office.env);
    office.env.set("STOWBOX_HOME", own_home.display());

    let deliver = |numbers: std::ops::Range<usize>| {
        for number in numbers.clone() {
            office.append(&office.vouched(&office.mail(&number.to_string(), "", "/help")));
        }
        let sent = || each(&second.get("/mail/assistant/outbox?state=sent").ok()["items"], "id");
        wait_until("all is on record as sent", || sent().len() == numbers.end);
    };
    deliver(0..8);
    first.kill();
    deliver(8..10);
    assert_eq!(
        office.subjects(),
        Vec::from_iter((0..10).map(|number| format!("Re: About {number}")))
    );
}
