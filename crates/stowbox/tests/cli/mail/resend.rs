//! Resend's API and webhook, against a fake.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use ring::hmac;
use serde_json::{Value, json};

use super::office::Office;
use crate::support::{Answer, Served, Server, http, text, wait_until};

const KEY: &str = "re_made_up_key";
const SECRET: &[u8] = b"made-up webhook secret";

struct Resend(Server);

impl Resend {
    fn start(office: &mut Office) -> Self {
        let server = Server::start("resend_server.py", &[KEY]);
        office.env.set("RESEND_BASE_URL", server.url()).set("RESEND_API_KEY", KEY);
        office
            .env
            .set("RESEND_WEBHOOK_SECRET", format!("whsec_{}", BASE64_STANDARD.encode(SECRET)));
        Self(server)
    }

    /// Returns what has been sent.
    fn control(&self, order: Value) -> Vec<Value> {
        let answer = http(Method::POST, &format!("{}/control", self.0.url()), "", Some(order));
        answer["sent"].as_array().unwrap().clone()
    }
}

fn announce(served: &Served, id: &str, secret: &[u8], age: i64) -> Answer {
    let body = json!({"type": "email.received", "data": {"email_id": id}}).to_string();
    let time = jiff::Timestamp::now().as_second() - age;
    let tag = hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, secret),
        format!("msg_1.{time}.{body}").as_bytes(),
    );
    let request = served
        .bare(Method::POST, "/mail/resend")
        .header("svix-id", "msg_1")
        .header("svix-timestamp", time);
    Answer::to(
        request
            .header("svix-signature", format!("v1,b2xk v1,{}", BASE64_STANDARD.encode(tag)))
            .body(body),
    )
}

#[test]
fn a_file_goes_through_resend_once_whatever_comes_between() {
    let mut office = Office::offline("");
    let resend = Resend::start(&mut office);
    let file = r#"{"to": "me@DOMAIN", "subject": "Hi", "body": "Hello", "attachments": [{"filename": "a.txt", "content": "YQ=="}]}"#;
    office.put("a.json", file);
    resend.control(json!({"refusals": [[429, "rate_limit_exceeded"], [409, "concurrent_idempotent_requests"]]}));
    for why in ["429", "409"] {
        office.flush().exits_with(1).says("has to wait").says(why);
    }
    assert!(office.die_at("after-mail-send", || drop(office.flush())));
    office.flush().success();

    let filed = office.filed("sent/a.json");
    let expected = json!({
        "from": office.here("Ada <ada@DOMAIN>"), "to": [office.here("me@DOMAIN")], "subject": "Hi", "text": "Hello",
        "headers": {
            "Auto-Submitted": "auto-generated", "X-Auto-Response-Suppress": "All",
            "Message-ID": format!("<{}@{}>", text(&filed, "id"), office.domain),
        },
        "attachments": [{"filename": "a.txt", "content": "YQ=="}],
    });
    assert_eq!(resend.control(json!({"refusals": [[422, "invalid_attachment"]]})), [expected]);
    assert_eq!((text(&filed, "status"), text(&filed, "resend_id")), ("sent", "sent-0"));
    let reply = office.receive(office.mail("1", "In-Reply-To: <sent-0@resend.test>", "/help"));
    assert_eq!(reply["thread"], filed["id"]);

    office.put("b.json", file);
    office.flush().exits_with(1).says("has failed");
    assert!(text(&office.filed("failed/b.json"), "error").contains("invalid attachment"));
}

#[test]
fn the_webhook_stores_a_mail_before_it_answers_and_only_if_it_is_signed() {
    let mut office = Office::offline("receiver = 'mx.test'");
    let resend = Resend::start(&mut office);
    let mut served = Served::start(&office.env);
    let inbox = |served: &Served| served.get("/mail/assistant/inbox").ok()["items"].take();
    announce(&served, "true", SECRET, 0).fails(500, "Resend answered 404");
    let (real, forged) =
        (office.vouched(&office.mail("1", "", "/help")), office.mail("2", "", "/help"));
    resend.control(json!({"inbound": {"true": real, "forged": forged}}));

    announce(&served, "true", b"another", 0).fails(401, "not signed");
    for age in [400, -400] {
        announce(&served, "true", SECRET, age).fails(401, "five minutes");
    }
    Answer::to(served.bare(Method::POST, "/mail/resend")).fails(401, "not signed");
    announce(&served, "../../control", SECRET, 0).fails(400, "not one of Resend's");
    assert_eq!(inbox(&served), json!([]));

    assert!(office.die_at("before-mail-store", || {
        let call = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            announce(&served, "true", SECRET, 0)
        }));
        assert!(call.is_err(), "the call was answered");
    }));
    served.restart(&office.env);
    for id in ["forged", "true", "true"] {
        assert_eq!(announce(&served, id, SECRET, 0).status, 200);
    }
    served.restart(&office.env);
    wait_until("the answer is sent", || {
        served.get("/mail/assistant/outbox?state=sent").ok()["items"] != json!([])
    });
    let states: Vec<_> =
        inbox(&served).as_array().unwrap().iter().map(|it| it["state"].clone()).collect();
    assert_eq!(states, ["answered", "ignored"]);
    let [sent] = &resend.control(json!({}))[..] else { panic!("it was not sent once") };
    assert_eq!(
        (text(sent, "subject"), text(&sent["headers"], "In-Reply-To")),
        ("Re: About 1", "<1@client.test>")
    );
}
