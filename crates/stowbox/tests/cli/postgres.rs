//! What is particular to PostgreSQL. `STOWBOX_TEST_DATABASE=postgres` runs every other test on it.

use crate::support::{Server, TestEnv, new_database, psql, text};

pub(crate) const MOVE: [&str; 3] = ["database", "move", "--to"];

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn an_installation_moves_to_postgres_and_back_with_all_that_it_holds() {
    let mut env = TestEnv::new().on_sqlite();
    let first = env.record_of(&["-w", "demo"], "echo kept >note");
    env.stowbox_with_input(&["secret", "set", "KEY", "--expose"], "made-up-value").success();
    // More than one page of rows, under a key of two columns.
    env.host(
        "python3 -c \"import sqlite3; state = sqlite3.connect('state/state.db'); state.executemany(\
         'INSERT INTO secrets SELECT ?, name, row, sealed FROM secrets WHERE project = ?', \
         [(f'p{n}', '') for n in range(1200)]); state.commit()\"",
    );
    let url = new_database(&env);
    env.set("STOWBOX_DATABASE", &url);
    env.stowbox(&[&MOVE[..], &["postgres"]].concat()).success();

    assert_eq!(psql(&url, "SELECT count(*) FROM secrets"), "1201\n");
    assert_eq!(env.show(text(&first, "id")), first);
    let script = r#"test "$(cat note) $KEY" = "kept made-up-value""#;
    let second = env.record_of(&["-w", "demo", "--secret", "KEY"], script);

    env.stowbox(&[&MOVE[..], &["sqlite"]].concat()).exits_with(1).says("--replace");
    env.stowbox(&[&MOVE[..], &["sqlite", "--replace"]].concat()).success();
    env.unset("STOWBOX_DATABASE");
    assert_eq!(env.show(text(&second, "id")), second);
    env.record_of(&["-w", "demo", "--secret", "KEY"], script);
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_move_is_refused_while_a_sandbox_lives_and_changes_nothing() {
    let mut env = TestEnv::new().on_sqlite();
    env.stowbox(&[&MOVE[..], &["postgres"]].concat()).exits_with(2).says("STOWBOX_DATABASE");
    let (id, url) = (env.create(&[]), new_database(&env));
    env.set("STOWBOX_DATABASE", &url);
    env.stowbox(&[&MOVE[..], &["postgres"]].concat()).exits_with(1).says(&id);
    assert_eq!(psql(&url, "SELECT count(*) FROM runs"), "0\n");
    env.unset("STOWBOX_DATABASE");
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_sandbox_outlives_the_loss_of_its_connections() {
    let mut env = TestEnv::new();
    let url = new_database(&env);
    env.set("STOWBOX_DATABASE", &url);
    let id = env.create(&["-w", "demo"]);
    env.exec(&id, "echo kept >note").success();
    psql(
        &url,
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
         WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename = user",
    );
    let record = env.stowbox(&["stop", "--json", &id]).success().json();
    assert_eq!((text(&record, "state"), text(&record, "ending")), ("done", "stopped"));
    env.assert_nothing_left();
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_newer_format_and_a_wrong_password_are_refused_by_name() {
    let mut env = TestEnv::new();
    let url = new_database(&env);
    env.set("STOWBOX_DATABASE", &url).stowbox(&["ps"]).success();
    psql(&url, "UPDATE stowbox_format SET format = 999");
    env.stowbox(&["ps"]).exits_with(1).says("format 999");

    env.set("STOWBOX_DATABASE", url.replace('@', "wrong@"));
    let refusal = env.stowbox(&["ps"]).exits_with(1).says("password authentication failed");
    assert!(!refusal.stderr().contains("wrong@"), "{}", refusal.stderr());
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn the_proxy_puts_a_host_on_record() {
    let mut env = TestEnv::new();
    let url = new_database(&env);
    env.set("STOWBOX_DATABASE", &url);
    let record = env.record_of(&[], "! curl -fs http://refused.test");
    assert_eq!(record["network"]["refused"][0]["destination"], "refused.test:80");
}

/// Offers TLS as PostgreSQL does, and logs whether the login came through it.
const OFFERS_TLS: &str = "
import socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1])
listener = socket.create_server(('127.0.0.1', 0))
print('listening', listener.getsockname()[1])
while True:
    client, how = listener.accept()[0], 'plain'
    try:
        if client.recv(8)[4:] == (80877103).to_bytes(4, 'big'):
            client.send(b'S')
            client, how = context.wrap_socket(client, server_side=True), 'encrypted'
        if b'user' in client.recv(999):
            with open(__file__ + '.log', 'w') as log: log.write(how)
    except OSError: pass
    client.close()";

#[test]
fn tls_is_used_where_the_database_offers_it() {
    let mut env = TestEnv::new().on_sqlite();
    env.host("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=db -keyout key -out cert; cat key cert >pem");
    let identity = env.path("pem").display().to_string();
    let server = Server::start(env.write("db.py", OFFERS_TLS), &[&identity]);
    for (query, how) in [("", "encrypted"), ("?sslmode=disable", "plain"), ("?sslmode=require", "")]
    {
        env.write("db.py.log", "");
        env.set("STOWBOX_DATABASE", format!("postgres://me@{}/state{query}", server.address()));
        env.stowbox(&["ps"]).says("cannot connect to the state database");
        assert_eq!(env.read("db.py.log"), how, "{query}");
    }
    env.unset("STOWBOX_DATABASE");
}
