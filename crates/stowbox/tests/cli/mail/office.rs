//! An agent called Ada, at a domain of her own so that tests can share the servers.

use std::fs;

use reqwest::Method;
use serde_json::Value;

use crate::support::{Model, Output, Running, TestEnv, http, required, text, wait_until};

/// The scripted model has the agent run the mail's attachment of this name, if there is one.
const JOB: &str = "[ ! -f /inbox/attachments/job.sh ] || sh -e /inbox/attachments/job.sh";

pub(super) struct Office {
    pub(super) env: TestEnv,
    pub(super) domain: String,
    pub(super) mailpit: String,
}

/// A mail that Mailpit got.
pub(super) struct Sent {
    pub(super) message: Value,
    headers: Value,
    url: String,
}

impl Office {
    /// `more` are further lines of `[mail]`, in which `DOMAIN` stands for hers.
    pub(super) fn new(more: &str) -> Self {
        let mut office = Self::offline(more);
        let smtp = format!("smtp://sender%40example.test@127.0.0.1:{}", required("SMTP_PORT"));
        office.env.set("STOWBOX_MAIL_SMTP", smtp).set("SMTP_PASSWORD", required("MAIL_PASSWORD"));
        office.mailpit = required("MAILPIT_URL");
        office
    }

    pub(super) fn offline(more: &str) -> Self {
        let env = TestEnv::new();
        let name = env.path("").file_name().unwrap().to_str().unwrap().to_lowercase();
        let office = Self { env, domain: format!("{name}.test"), mailpit: String::new() };
        office.configure(more);
        office
    }

    pub(super) fn configure(&self, more: &str) {
        let fixed = "[mail]\nworkspace = 'assistant'\nname = 'Ada'\naddress = 'ada@DOMAIN'\nowner = 'me@DOMAIN'";
        self.env.write("state/config.toml", self.here(&format!("{fixed}\n{more}\n")));
    }

    /// Gives her a folder in Dovecot, whose receiving server is `mx.test`.
    pub(super) fn with_imap(mut self) -> Self {
        let url = format!("imap://127.0.0.1:{}", required("IMAP_PORT"));
        self.env.set("STOWBOX_MAIL_IMAP", url).set("IMAP_PASSWORD", required("MAIL_PASSWORD"));
        self.env.set("STOWBOX_MAIL_RECEIVER", "mx.test");
        self
    }

    pub(super) fn hire_claude(&mut self) -> Model {
        Model::start(&mut self.env, "claude", &[JOB])
    }

    pub(super) fn here(&self, text: &str) -> String {
        text.replace("DOMAIN", &self.domain)
    }

    /// Writes the mail `<ID@client.test>`. It is from the owner to Ada, unless `headers` say otherwise.
    pub(super) fn mail(&self, id: &str, headers: &str, body: &str) -> String {
        let usual = ["From: Me <me@DOMAIN>", "To: ada@DOMAIN", &format!("Subject: About {id}")];
        let is_given =
            |line: &str| headers.lines().any(|own| own.split(':').next() == line.split(':').next());
        let lines: Vec<_> =
            headers.lines().chain(usual.into_iter().filter(|line| !is_given(line))).collect();
        self.here(&format!("{}\nMessage-ID: <{id}@client.test>\n\n{body}\n", lines.join("\n")))
            .replace('\n', "\r\n")
    }

    pub(super) fn mail_with(
        &self,
        id: &str,
        headers: &str,
        body: &str,
        files: &[(&str, &str)],
    ) -> String {
        let part = |(name, content): &(&str, &str)| {
            use base64::prelude::{BASE64_STANDARD, Engine};
            let content = BASE64_STANDARD.encode(self.here(content));
            format!(
                "--b\nContent-Disposition: attachment; filename=\"{name}\"\nContent-Transfer-Encoding: base64\n\n{content}\n"
            )
        };
        let parts: String = files.iter().map(part).collect();
        let headers = format!("Content-Type: multipart/mixed; boundary=b\n{headers}");
        self.mail(id, &headers, &format!("--b\n\n{body}\n{parts}--b--"))
    }

    /// Writes a mail that makes the agent run `script`.
    pub(super) fn job(&self, id: &str, headers: &str, script: &str) -> String {
        self.mail_with(id, headers, "Please", &[("job.sh", script)])
    }

    /// Adds what the receiving server would for a true sender of her domain.
    pub(super) fn vouched(&self, mail: &str) -> String {
        self.here("Authentication-Results: mx.test; dmarc=pass header.from=DOMAIN\r\n") + mail
    }

    /// Returns the receipt.
    #[track_caller]
    pub(super) fn receive(&self, mail: impl AsRef<[u8]>) -> Value {
        self.env.stowbox_with_input(&["mail", "receive", "--json"], mail).success().json()[0].take()
    }

    pub(super) fn flush(&self) -> Output {
        self.env.stowbox(&["mail", "flush"])
    }

    /// Delivers a mail, and returns the one mail that comes of it.
    #[track_caller]
    pub(super) fn ask(&self, mail: impl AsRef<[u8]>) -> Sent {
        let before = self.sent().len();
        self.receive(mail);
        let output = self.flush().success();
        let mut sent = self.sent();
        assert_eq!(sent.len(), before + 1, "{output}");
        sent.pop().unwrap()
    }

    /// Runs Python with her INBOX selected in `imap`, and `input` in `mail`.
    #[track_caller]
    pub(super) fn imap(&self, code: &str, input: &str) -> String {
        let (port, password, domain) =
            (required("IMAP_PORT"), required("MAIL_PASSWORD"), &self.domain);
        let mut command = self.env.program("python3");
        command.arg("-c").arg(format!(
            "import imaplib, sys\nmail = sys.stdin.buffer.read()\nimap = imaplib.IMAP4('127.0.0.1', {port})\n\
             imap.login('ada@{domain}', '{password}')\nimap.select()\n{code}"
        ));
        Running::start(command).finish_with_input(input.as_bytes()).success().stdout().trim().into()
    }

    #[track_caller]
    pub(super) fn append(&self, mail: &str) {
        self.imap("assert imap.append('INBOX', None, None, mail)[0] == 'OK'", mail);
    }

    /// Returns what has been sent from her domain, oldest first.
    pub(super) fn sent(&self) -> Vec<Sent> {
        let get = |url: &str| http(Method::GET, url, "", None);
        let found =
            get(&format!("{}/api/v1/search?limit=500&query=from:{}", self.mailpit, self.domain));
        let read = |summary: &Value| {
            let url = format!("{}/api/v1/message/{}", self.mailpit, text(summary, "ID"));
            Sent { message: get(&url), headers: get(&format!("{url}/headers")), url }
        };
        found["messages"].as_array().unwrap().iter().rev().map(read).collect()
    }

    pub(super) fn subjects(&self) -> Vec<String> {
        self.sent().iter().map(|mail| mail.subject().to_owned()).collect()
    }

    pub(super) fn wait_until_sent(&self, count: usize) {
        wait_until(&format!("{count} mails are sent"), || self.sent().len() >= count);
    }

    pub(super) fn runs(&self) -> Vec<Value> {
        self.env.stowbox(&["ps", "--all", "--json"]).success().json().as_array().unwrap().clone()
    }

    /// Writes a file into her outbox, as if from a sandbox.
    pub(super) fn put(&self, name: &str, content: &str) {
        self.env.stowbox(&["workspace", "create", "assistant"]);
        let path = format!("/data/outbox/email/{name}");
        self.env
            .stowbox_with_input(&["files", "put", "assistant", &path], self.here(content))
            .success();
    }

    #[track_caller]
    pub(super) fn file(&self, path: &str) -> String {
        self.env.stowbox(&["files", "get", "assistant", path]).success().stdout()
    }

    #[track_caller]
    pub(super) fn filed(&self, path: &str) -> Value {
        serde_json::from_str(&self.file(&format!("/data/outbox/{path}"))).unwrap()
    }

    /// Lists a folder of her outbox.
    pub(super) fn outbox(&self, folder: &str) -> Vec<String> {
        let entries =
            fs::read_dir(self.env.state("workspaces/assistant/data/outbox").join(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Kills, once, the process that reaches `point`, and says whether `work` got there.
    pub(super) fn die_at(&self, point: &str, work: impl FnOnce()) -> bool {
        let hook = self.env.write(
            "crash-hook",
            format!("#!/bin/sh\nif [ $1 = {point} ]; then rm $0; kill -9 $PPID; fi\n"),
        );
        work();
        fs::remove_file(hook).is_err()
    }
}

impl Sent {
    pub(super) fn header(&self, name: &str) -> &str {
        self.headers[name][0].as_str().unwrap_or_default()
    }

    pub(super) fn subject(&self) -> &str {
        text(&self.message, "Subject")
    }

    pub(super) fn text(&self) -> String {
        text(&self.message, "Text").replace("\r\n", "\n").trim().into()
    }

    /// Returns everyone that it was delivered to.
    pub(super) fn recipients(&self) -> Vec<&str> {
        let lists = ["To", "Cc", "Bcc"].map(|name| self.message[name].as_array());
        lists.into_iter().flatten().flatten().map(|entry| text(entry, "Address")).collect()
    }

    /// Returns the header of a reply to it.
    pub(super) fn answered(&self) -> String {
        let (id, earlier) = (self.header("Message-Id"), self.header("References"));
        format!("Subject: {}\nIn-Reply-To: {id}\nReferences: {earlier} {id}", self.subject())
    }

    /// Returns the name and the content of its first attachment.
    pub(super) fn attachment(&self) -> (&str, Vec<u8>) {
        let file = &self.message["Attachments"][0];
        let client = stowbox_engine::http::client(&Default::default()).unwrap();
        let response = client.get(format!("{}/part/{}", self.url, text(file, "PartID"))).send();
        (text(file, "FileName"), response.unwrap().bytes().unwrap().into())
    }
}
