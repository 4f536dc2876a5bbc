//! The commands about workspaces, secrets and learnings, with `STOWBOX_URL`.

use serde_json::Value;

use crate::support::{Served, TestEnv, text};

/// Runs a script in which `s` is stowbox, and returns all that it prints.
fn script(env: &TestEnv, script: &str) -> String {
    env.host(&format!("s() {{ {} \"$@\"; }}; exec 2>&1; {script}", env.binary()))
}

#[test]
fn the_commands_say_through_a_server_what_they_say_without_one() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let session = r#"
        mkdir -p src/sub src/empty out none; echo one >src/sub/a; chmod 755 src/sub/a; ln -s sub/a src/link; mkfifo src/pipe
        s workspace create w --from src; s workspace create w || echo $?; s workspace create x --from /gone || echo $?
        s workspace create e --from none
        first=$(s checkpoint w -m first); odd=$(printf 'odd \377&+%%')
        echo two | s files put w sub/a; s files put w "$odd" src/sub/a; s files get w "$odd"
        s files put w b src || echo $?; echo | s files put gone a || echo $?; s files get w gone || echo $?
        s files ls w | awk '{ print $1, $NF }'; s files get w sub/a out; s files get w@$first link; cat out/a
        s diff w $first; s files rm w "$odd"; s diff -p w $first; s files rm w sub || s files rm -r w sub
        s fork w@$first f 2>/dev/null; s rewind w@$first; s rewind w || echo $?; s diff w $first
        s workspace export f out; s workspace create g --from out/f.tar; s files get g sub/a
        s history w --json | grep -o '"message":"put[^"]*"'; s sessions w
        s workspace prune w --keep-last 1 | cut -d, -f1; s workspace verify | cut -d, -f2
        s workspace rm f; s workspace ls | cut -d' ' -f1
        echo value | s secret set A --host a.test b.test:8443; echo made-up-value | s secret set B --expose --project p
        s secret ls --all | cut -c-38; s secret ls | wc -l; s secret rm B || s secret rm B --project p
        id=$(s learnings add 'Run make.' 2>/dev/null); s learnings approve $id | cut -c15-22; s learnings reject $id >/dev/null
        s learnings ls | cut -c15-22; s learnings ls --project p
    "#;
    let laptop = server.client();
    let (here, there) = (script(&TestEnv::new(), session), script(&laptop, session));
    let sorted = |text: &str| {
        // Warnings come with the answer, and so in another order.
        let (warnings, rest): (Vec<_>, Vec<_>) =
            text.lines().partition(|line| line.starts_with("warning"));
        [warnings, rest].concat().join("\n")
    };
    assert!(sorted(&there) == sorted(&here), "here:\n{here}\nthere:\n{there}");
    for words in [
        "not imported: pipe",
        "one\ntwo\n",
        "-one\n+two\n",
        "a.test, b.test:8443",
        "rejected",
        "found 0 faults",
    ] {
        assert!(there.contains(words), "{words}\n{there}");
    }
    assert_eq!(
        env.run(&["-w", "w"], "test -x sub/a; test -d empty; cat link").success().stdout(),
        "one\n"
    );
    assert!(!laptop.state("state.db").exists());
}

#[test]
fn a_sync_is_with_a_folder_of_the_servers() {
    let env = TestEnv::new();
    let folder = env.make_folder("shared");
    env.write("shared/a", "a");
    env.write("state/config.toml", format!("[server]\nallow_paths = [{folder:?}]\n"));
    let server = Served::start(&env);
    let laptop = server.client();
    laptop.stowbox(&["workspace", "create", "w"]).success();
    let mut watch =
        laptop.spawn(&["workspace", "sync", "w", folder.to_str().unwrap(), "--watch", "--json"]);
    watch.wait_for("\n");
    laptop.stowbox_with_input(&["files", "put", "w", "b"], "b").success();
    watch.signal(rustix::process::Signal::INT);
    let path = |report: &Value| text(&report["carried"][0], "path").to_owned();
    assert_eq!(
        watch.finish().success().json_lines().iter().map(path).collect::<Vec<_>>(),
        ["a", "b"]
    );
    assert_eq!(env.read("shared/b"), "b");
}

#[test]
fn what_an_imported_folder_ignores_stays_ignored_on_the_server() {
    let env = TestEnv::new();
    let server = Served::start(&env);
    let session = "git init -q code; echo .env >code/.gitignore; echo PRIVATE >code/.env
        s workspace create w --from code >/dev/null 2>&1; echo PRIVATE-put | s files put w .env >/dev/null 2>&1
        s workspace export w - >w.tar; s files get w .env; grep -ac 'PRIVATE\\|stowbox-ignored' w.tar || true";
    assert_eq!(script(&server.client(), session), "PRIVATE-put\n0\n");
}
