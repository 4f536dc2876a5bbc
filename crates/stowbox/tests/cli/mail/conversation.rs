//! Turns of the real Claude Code, on the scripted model.

use serde_json::{Value, json};

use super::office::Office;
use crate::support::{Model, Remote, required, text};

#[test]
#[ignore = "needs the mail servers and Claude Code: run scripts/test"]
fn a_mail_with_an_attachment_gets_a_threaded_answer_with_one_and_the_next_finds_the_memory() {
    let mut office = Office::new("").with_imap();
    let model = office.hire_claude();
    let job = r#"cp /inbox/input.json /data/input.json; env >/data/env; ls -R /inbox >/data/inbox
        ! touch /inbox/attachments/x; echo '- MARK-LIKES-TEA' >>/data/MEMORY.md
        printf '{"body": "Here it is.", "attachments": [{"filename": "laut ü.txt", "content": "%s"}]}' \
            $(tr a-z A-Z </inbox/attachments/notes.txt | base64) >/outbox/email/reply.json"#;
    let files = [("job.sh", job), ("../../data/notes.txt", "one\ntwo\n")];
    let body = "Shout this.\n\nOn 3 Aug 2026, Bob <bob@b.test> wrote:\n> MARK-HISTORY";
    office.append(&office.vouched(&office.mail_with("1", "Cc: Bob@b.test", body, &files)));
    office.flush().success();

    let [answer] = &office.sent()[..] else { panic!("{:?}", office.subjects()) };
    assert_eq!((answer.subject(), answer.text().as_str()), ("Re: About 1", "Here it is."));
    assert_eq!(answer.recipients(), [office.here("me@DOMAIN")]);
    assert_eq!(
        answer.message["From"],
        json!({"Name": "Ada", "Address": office.here("ada@DOMAIN")})
    );
    assert_eq!([answer.header("In-Reply-To"), answer.header("References")], ["<1@client.test>"; 2]);
    assert_eq!(answer.attachment(), ("laut ü.txt", b"ONE\nTWO\n".into()));
    let filed = office.filed("sent/reply.json");
    assert_eq!(
        (text(&filed, "status"), text(&filed, "message_id")),
        ("sent", answer.header("Message-Id"))
    );
    assert!(
        text(&filed, "sent_at").parse::<jiff::Timestamp>().is_ok()
            && office.outbox("email").is_empty()
    );

    let mut input: Value = serde_json::from_str(&office.file("/data/input.json")).unwrap();
    input.as_object_mut().unwrap().retain(|name, _| name != "thread" && name != "received_at");
    let expected = json!({
        "from": office.here("me@DOMAIN"), "from_name": "Me", "to": [office.here("ada@DOMAIN")],
        "cc": ["bob@b.test"], "subject": "About 1", "body": "Shout this.",
        "message_id": "<1@client.test>", "in_reply_to": null, "references": [],
        "attachments": ["/inbox/attachments/job.sh", "/inbox/attachments/notes.txt"],
    });
    assert_eq!(input, expected);
    let inbox =
        "/inbox:\nattachments\ninput.json\nmessage.eml\n\n/inbox/attachments:\njob.sh\nnotes.txt\n";
    assert_eq!(office.file("/data/inbox"), inbox);
    assert!(!office.file("/data/env").contains(&required("MAIL_PASSWORD")));
    let memory = office.file("/data/MEMORY.md");
    let headings: Vec<_> = memory.lines().filter(|line| line.starts_with("## ")).collect();
    assert_eq!(headings, ["## Identity", "## Outbox Instructions", "## Notes"]);
    assert!(
        memory.contains(&office.here("- Name: Ada\n- Address: ada@DOMAIN\n- Owner: me@DOMAIN"))
    );

    assert_eq!(office.ask(office.mail("2", "", "What do I like?")).text(), "All done.");
    let request = model.last_request();
    assert!(request.contains("MARK-LIKES-TEA") && !request.contains("Shout this."));
    office.env.assert_nothing_left();
}

#[test]
#[ignore = "needs the mail servers and Claude Code: run scripts/test"]
fn each_thread_has_its_conversation_and_resume_brings_back_an_older_one() {
    let mut office = Office::new("");
    let model = office.hire_claude();
    let knows = |wanted: [bool; 2]| {
        assert_eq!(
            ["MARK-APPLES", "MARK-PEARS"].map(|mark| model.last_request().contains(mark)),
            wanted
        );
    };
    let apples = office.ask(office.mail("a", "Subject: Fruit", "MARK-APPLES"));
    let pears = office.ask(office.mail("p", "Subject: Fruit", "MARK-PEARS"));
    knows([false, true]);

    let more = office.ask(office.mail("a2", &apples.answered(), "More"));
    knows([true, false]);
    let references = format!("<a@client.test> {} <a2@client.test>", apples.header("Message-Id"));
    assert_eq!((more.subject(), more.header("In-Reply-To")), ("Re: Fruit", "<a2@client.test>"));
    assert_eq!(
        (more.header("References"), pears.header("References")),
        (&*references, "<p@client.test>")
    );

    let requests = model.requests().len();
    let list = office.ask(office.mail("l", "", "/Resume")).text();
    let line = list.lines().find(|line| line.contains("Fruit MARK-PEARS")).unwrap();
    assert!(line.contains(" UTC ") && list.contains("Fruit MARK-APPLES"), "{list}");
    let resumed =
        office.ask(office.mail("r", "", &format!("/resume {}\n-- \nMe", line[..4].to_uppercase())));
    assert_eq!(model.requests().len(), requests);
    office.ask(office.mail("r2", &resumed.answered(), "Go on"));
    knows([false, true]);
}

#[test]
#[ignore = "needs the mail servers and Claude Code: run scripts/test"]
fn model_changes_the_next_requests_model() {
    let mut office = Office::new("");
    let model = office.hire_claude();
    for name in ["haiku", "opus"] {
        office.ask(office.mail(name, "", &format!("/model {name}")));
        office.ask(office.mail(&format!("with-{name}"), "Subject: /looks like a command", ""));
        assert!(text(&model.requests().last().unwrap()["body"], "model").contains(name));
    }
    assert_eq!(office.runs().len(), 2);
}

#[test]
#[ignore = "needs the mail servers and Claude Code: run scripts/test"]
fn the_owner_is_told_why_a_run_failed_and_the_mail_is_answered_once_when_it_comes_again() {
    let mut office = Office::new("senders = ['bob@DOMAIN']");
    let _broken = Model::start(&mut office.env, "claude", &["--fail", "400"]);
    let mail = office.mail("1", "From: bob@DOMAIN", "Hello");
    office.receive(&mail);
    office.flush().success();
    let told = |name: &str| {
        let all = office.sent().into_iter().filter(|it| it.recipients() == [office.here(name)]);
        all.map(|it| it.text()).collect::<Vec<_>>()
    };
    assert_eq!(
        told("bob@DOMAIN"),
        ["Ada could not answer your mail. Its owner has been told why."]
    );
    assert!(
        matches!(&told("me@DOMAIN")[..], [why] if why.contains("400")),
        "{:?}",
        told("me@DOMAIN")
    );

    let _mended = office.hire_claude();
    assert_eq!(office.ask(&mail).text(), "All done.");
    assert_eq!(office.receive(&mail)["repeat"], true);
    office.flush().success();
    assert_eq!((office.sent().len(), office.runs().len()), (3, 2));
}

#[test]
#[ignore = "needs the mail servers and Claude Code: run scripts/test"]
fn the_agent_and_the_sender_hear_of_a_mail_that_could_not_be_sent() {
    let mut office = Office::new("");
    let model = office.hire_claude();
    let job = r#"cd /outbox/email; printf '{"body": "a\nb"}' >newline.json; printf '{"body": "cut' >half.json"#;
    let answer = office.ask(office.job("1", "", job)).text();
    assert!(
        answer.starts_with("All done.")
            && answer.contains("- newline.json: it is not a mail in JSON")
    );
    assert_eq!(office.outbox("failed"), ["half.json", "newline.json"]);
    for (id, is_told) in [("2", true), ("3", false)] {
        office.ask(office.mail(id, "", "Hello"));
        assert_eq!(model.last_request().contains("- half.json: it is not a mail in JSON"), is_told);
    }
}

#[test]
#[ignore = "needs the mail servers and Claude Code: run scripts/test"]
fn a_mail_waits_while_its_workspace_is_in_use() {
    let mut office = Office::new("");
    let _model = office.hire_claude();
    let sandbox = office.env.create(&["-w", "assistant"]);
    office.receive(office.mail("1", "", "Hello"));
    office.flush().exits_with(1).says("has to wait: the workspace assistant is in use");
    office.env.stowbox(&["stop", &sandbox]).success();
    office.flush().success();
    assert_eq!(office.subjects(), ["Re: About 1"]);
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn the_owner_is_told_what_keeps_a_run_from_starting() {
    let office = Office::new("");
    let notice = office.ask(office.mail("1", "", "Hello")).text();
    assert!(notice.contains("could not start") && notice.contains("ANTHROPIC_API_KEY"), "{notice}");
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn commands_need_no_model_and_keep_the_rest_of_the_configuration() {
    let office = Office::new("");
    office.env.stowbox(&["workspace", "create", "assistant"]).success();
    let put = |path: &str, content: &str| {
        office.env.stowbox_with_input(&["files", "put", "assistant", path], content).success();
    };
    put("/data/config.json", "\u{feff}{\"theme\": \"dark\"}\r\n");
    put("/data/MEMORY.md", "An earlier note");
    let html = "Content-Type: text/html";
    let cases = [
        ("", "/model", "The model is the agent's default."),
        (
            html,
            "<div><b>/MODEL</b>&nbsp;Sonnet</div><div>Sent from my iPhone</div>",
            "The model is now sonnet.",
        ),
        ("", "\n/model gpt", "There is no model \"gpt\"."),
        ("Subject: /model", "", "The model is sonnet."),
        ("", "/help", "/resume HASH"),
        ("", "/resume zzzz", "No conversation has the hash \"zzzz\"."),
    ];
    for (number, (headers, body, words)) in cases.into_iter().enumerate() {
        let answer = office.ask(office.mail(&number.to_string(), headers, body)).text();
        assert!(answer.contains(words), "{body}: {answer}");
    }
    let config: Value = serde_json::from_str(&office.file("/data/config.json")).unwrap();
    assert_eq!(config, json!({"theme": "dark", "model": "sonnet"}));
    assert!(
        office.file("/data/MEMORY.md").ends_with("## Notes\n\nAn earlier note")
            && office.runs().is_empty()
    );
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn resume_lists_the_matches_of_an_ambiguous_hash() {
    let office = Office::new("");
    office.env.stowbox(&["workspace", "create", "assistant"]).success();
    // Of seventeen hashes, two start alike.
    for number in 10..27 {
        let id = format!("{number}000000-0000-4000-8000-000000000000");
        let line = json!({"role": "user", "content": "Hi", "timestamp": "2026-01-01T00:00:00Z", "agent": "claude", "agent_session": id});
        office.env.write(
            format!("state/workspaces/assistant/data/sessions/{id}.jsonl"),
            line.to_string(),
        );
    }
    let all = office.env.stowbox(&["sessions", "assistant", "--json"]).success().json();
    let starting = |digit| {
        all.as_array().unwrap().iter().filter(move |it| text(it, "hash").starts_with(digit))
    };
    let digit = "0123456789abcdef".chars().find(|digit| starting(*digit).count() > 1).unwrap();

    let answer = office.ask(office.mail("1", "", &format!("/resume {digit}"))).text();
    assert_eq!(answer.matches(" UTC ").count(), starting(digit).count(), "{answer}");
    assert!(starting(digit).all(|it| answer.contains(text(it, "id"))), "{answer}");
    let one = starting(digit).next().unwrap();
    let answer =
        office.ask(office.mail("2", "", &format!("/resume {}", &text(one, "id")[..6]))).text();
    assert!(answer.starts_with(&format!("Resumed:\n\n{}  ", text(one, "hash"))), "{answer}");
}

#[test]
#[ignore = "needs the mail servers and Claude Code: run scripts/test"]
fn with_a_repository_each_thread_has_its_branch() {
    let mut office = Office::new("");
    let _model = office.hire_claude();
    let remote = Remote::new(&office.env);
    office.env.set("STOWBOX_REPO", &remote.path);
    office.env.write("home/.gitconfig", "[user]\nname = Ada\nemail = ada@example.test\n");
    let first = office.ask(office.job("1", "Subject: Apples", "touch one"));
    office.ask(office.job("2", "Subject: Pears", "touch two"));
    office.ask(office.job("3", &first.answered(), "touch three"));

    let branches = remote.refs(&office.env).into_iter().filter(|name| name != "main");
    let mut files: Vec<_> = branches.map(|name| remote.files(&office.env, &name)).collect();
    files.sort();
    assert_eq!(files, [&["README.md", "one", "three"][..], &["README.md", "two"]]);
    // Neither the sender nor the machine's user has asked to be named.
    assert_eq!(remote.git(&office.env, "log --all --format=%s --grep=Co-authored-by"), "");
    let published = remote.git(&office.env, "log --all --format=%D%n%B").to_lowercase();
    assert!(
        !["apples", "pears", "touch", "@"].iter().any(|it| published.contains(it)),
        "{published}"
    );
}
