//! Fetching from the real Dovecot.

use super::office::Office;
use crate::support::{Running, required};

fn help(office: &Office, id: &str) -> String {
    office.vouched(&office.mail(id, "", "/help"))
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn old_read_mail_is_left_and_new_mail_is_answered_even_if_a_person_opens_it_first() {
    let office = Office::new("").with_imap();
    let append_read =
        |id| office.imap(r"imap.append('INBOX', '\\Seen', None, mail)", &help(&office, id));
    append_read("old");
    office.append("Not a mail at all\r\n");
    office.append(&help(&office, "unread"));
    office.flush().success();
    append_read("opened");
    office.append(&help(&office, "unread"));
    office.flush().success();
    assert_eq!(office.subjects(), ["Re: About unread", "Re: About opened"]);
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn a_folder_that_is_made_anew_is_read_from_its_start() {
    let mut office = Office::new("").with_imap();
    office
        .env
        .set("STOWBOX_MAIL_IMAP", format!("imap://127.0.0.1:{}/For%20Ada", required("IMAP_PORT")));
    office.flush().exits_with(1).says("cannot open For Ada");
    for id in ["1", "2"] {
        let refill = r#"name = '"For Ada"'; imap.delete(name); imap.create(name); imap.append(name, None, None, mail)"#;
        office.imap(refill, &help(&office, id));
        office.flush().success();
    }
    assert_eq!(office.subjects(), ["Re: About 1", "Re: About 2"]);
}

/// Relays a port to Dovecot's, and cuts every connection at SIGUSR1.
const RELAY: &str = "
import signal, socket, sys, threading
sockets = []
def pump(source, target):
    while data := source.recv(65536):
        target.sendall(data)
        if b'idling' in data: print('idling', len(sockets) // 2, flush=True)
signal.signal(signal.SIGUSR1, lambda *_: [each.shutdown(socket.SHUT_RDWR) for each in sockets])
server = socket.create_server(('127.0.0.1', 0))
print(server.getsockname()[1], flush=True)
while True:
    pair = server.accept()[0], socket.create_connection(('127.0.0.1', int(sys.argv[1])))
    sockets += pair
    for ends in pair, pair[::-1]: threading.Thread(target=pump, args=ends).start()
";

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn watch_idles_and_reconnects() {
    let mut office = Office::new("").with_imap();
    let mut command = office.env.program("python3");
    command.args(["-c", RELAY, &required("IMAP_PORT")]);
    let mut relay = Running::start(command);
    office
        .env
        .set("STOWBOX_MAIL_IMAP", format!("imap://127.0.0.1:{}", relay.wait_for("\n").trim()));

    let mut watcher = office.env.spawn(&["mail", "watch"]);
    relay.wait_for("idling 1");
    office.append(&help(&office, "1"));
    office.wait_until_sent(1);
    relay.signal(rustix::process::Signal::USR1);
    watcher.wait_for("warning: cannot");
    office.append(&help(&office, "2"));
    relay.wait_for("idling 2");
    office.append(&help(&office, "3"));
    office.wait_until_sent(3);
    assert_eq!(office.subjects(), ["Re: About 1", "Re: About 2", "Re: About 3"]);
}

#[test]
#[ignore = "needs the mail servers: run scripts/test"]
fn tls_is_verified_whether_it_comes_first_or_after_starttls() {
    let cases = [
        (
            "imaps://127.0.0.1:IMAPS_PORT",
            "smtps://sender%40example.test@127.0.0.1:SMTPS_PORT",
            "MAILPIT_TLS_URL",
        ),
        (
            "imap://127.0.0.1:IMAP_PORT?tls=required",
            "smtp://sender%40example.test@127.0.0.1:SMTP_PORT?tls=required",
            "MAILPIT_URL",
        ),
    ];
    let with_port = |url: &str| {
        let name = url.rsplit(':').next().unwrap().split('?').next().unwrap();
        url.replace(name, &required(name))
    };
    for (imap, smtp, mailpit) in cases {
        let mut office = Office::new("").with_imap();
        office
            .env
            .set("STOWBOX_MAIL_IMAP", with_port(imap))
            .set("STOWBOX_MAIL_SMTP", with_port(smtp));
        office.mailpit = required(mailpit);
        office.receive(office.mail("1", "", "/help"));
        office.append(&help(&office, "2"));
        assert_eq!(office.flush().exits_with(1).stderr().matches("UnknownIssuer").count(), 2);
        office.env.set("SSL_CERT_FILE", required("MAIL_CA"));
        office.flush().success();
        assert_eq!(office.subjects(), ["Re: About 1", "Re: About 2"]);
    }
}
