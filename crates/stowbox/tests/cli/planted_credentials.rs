//! A marked value stands wherever a user keeps a credential. However a sandbox is started, none of
//! them is found in it, or in the state, the store, a log, an answer or a commit.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::support::{Gitea, MODEL_KEY, Model, Output, Served, TestEnv, text};

/// Each planted value is this and the name of its place.
const MARK: &str = "planted-in-";
/// The mark of a checkout's ignored file. A sandbox that is given the folder sees it, and no bucket does.
const IGNORED_MARK: &str = "ignored-by-git";
const ZSTD_FRAME: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

const HOME_FILES: [(&str, &str); 9] = [
    (".git-credentials", "https://me:planted-in-git-store@forge.test\n"),
    (".netrc", "machine pypi.test login me password planted-in-netrc\n"),
    (".npmrc", "registry=https://npm.test/\n//npm.test/:_authToken=planted-in-npmrc\n"),
    (".config/pip/pip.conf", "[global]\nindex-url = https://me:planted-in-pip@pypi.test/simple\n"),
    (".cargo/credentials.toml", "[registry]\ntoken = 'planted-in-cargo'\n"),
    (".config/gh/hosts.yml", "github.com:\n  oauth_token: planted-in-gh\n"),
    (".docker/config.json", r#"{"auths": {"images.test": {"password": "planted-in-docker"}}}"#),
    (".aws/credentials", "[default]\naws_secret_access_key = planted-in-aws\n"),
    (".ssh/id_ed25519", "planted-in-ssh\n"),
];

/// A script for a fresh clone.
const PLANT_IN_GIT: &str = r#"
    git config --global url.https://me:planted-in-instead-of@other.test/.insteadOf https://other.test/
    git config --global credential.https://forge.test.helper '!echo password=planted-in-helper; :'
    git config --global --add credential.https://forge.test.helper store
    echo .npmrc >.gitignore; echo /vendor >>.gitignore; git add -A; git commit -qm ignore; git push -q
    echo //npm.test/:_authToken=ignored-by-git >.npmrc
    git config remote.mirror.url https://me:planted-in-remote-url@forge.test/shop.git
    git config http.https://forge.test/.extraHeader 'Authorization: Bearer planted-in-header'
    git config credential.https://forge.test.helper '!echo password=planted-in-own-helper; :'
    git config include.path more
    git config -f .git/more remote.more.pushurl https://planted-in-include@forge.test/shop.git
    git config extensions.worktreeConfig true
    git config --worktree remote.tree.url https://me:planted-in-worktree@forge.test/shop.git
    git init -q --bare .git/modules/lib
    git -C .git/modules/lib config remote.origin.url https://me:planted-in-module@forge.test/lib.git
    git init -q vendor/nested
    git -C vendor/nested remote add origin https://me:planted-in-nested@forge.test/nested.git
"#;

struct Machine {
    env: TestEnv,
    gitea: Gitea,
    /// Each mark, as it is and in Base64.
    marks: Vec<String>,
    /// Looks for them from inside, and commits and prints what it sees. It holds none of them.
    probe: String,
}

impl Machine {
    fn new() -> Self {
        let mut env = TestEnv::new();
        let gitea = Gitea::new(&mut env);
        for name in [
            "GH_TOKEN",
            "GITHUB_TOKEN",
            "GITLAB_TOKEN",
            "NPM_TOKEN",
            "ANTHROPIC_API_KEY",
            "AWS_SECRET_ACCESS_KEY",
        ] {
            env.set(name, format!("{MARK}{name}"));
        }
        HOME_FILES
            .iter()
            .for_each(|(path, content)| drop(env.write(format!("home/{path}"), content)));
        let login = gitea.url.replace("://", &format!("://me:{}@", gitea.token));
        env.host(&format!("git clone -q {login} shop; cd shop; {PLANT_IN_GIT}"));
        let settings = format!(
            "store = '{}'\nsetup = ['true']\nserver.forges = ['gitea={}']\n",
            env.make_folder("bucket").display(),
            gitea.url
        );
        env.write("state/config.toml", settings);

        let marks: Vec<_> =
            [MARK, MODEL_KEY, &gitea.token].into_iter().flat_map(spellings).collect();
        let as_pattern =
            |mark: &String| format!("[{}]{}", &mark[..1], mark[1..].replace('+', "[+]"));
        let pattern = marks.iter().map(as_pattern).collect::<Vec<_>>().join("|");
        let probe = format!(
            "set +e; seen=seen-$STOWBOX_ID
             {{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; git config -l; git remote -v
                echo url=https://forge.test | GIT_TERMINAL_PROMPT=0 git credential fill
             }} 2>&1 | tr '\\0' '\\n' | tee $seen
             found=$(grep -rlsaE '{pattern}' /workspace /home /data /etc /inbox /opt /tmp --exclude-dir=agents)
             echo $STOWBOX_ID >work; git add work; git commit -qm work
             echo \"found: [$found]\"; test -z \"$found\""
        );
        Self { env, gitea, marks, probe }
    }

    #[track_caller]
    fn assert_unmarked(&self, place: &str, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        if let Some(at) = self.marks.iter().find_map(|mark| text.find(mark)) {
            panic!("{place} holds {}", text[at..].chars().take(30).collect::<String>());
        }
    }

    #[track_caller]
    fn checked(&self, output: Output) -> Output {
        let output = output.success();
        self.assert_unmarked("the output", output.to_string().as_bytes());
        output
    }

    #[track_caller]
    fn stowbox(&self, arguments: &[&str]) -> Output {
        self.checked(self.env.stowbox(arguments))
    }

    /// Runs the probe, and returns the run's record.
    #[track_caller]
    fn run(&self, options: &[&str]) -> Value {
        let output = self.env.run(&[options, &["--json"]].concat(), &self.probe);
        self.checked(output).says("found: []").json()
    }

    /// Searches all that the runs have left.
    #[track_caller]
    fn assert_nothing_leaked(&self) {
        for record in self.stowbox(&["ps", "--all", "--json"]).json().as_array().unwrap() {
            self.stowbox(&["logs", text(record, "id")]);
        }
        self.env.assert_nothing_left();
        for folder in ["state", "bucket"] {
            each_file(&self.env.path(folder), &mut |path, bytes| {
                self.assert_unmarked(&path.display().to_string(), bytes);
                let is_ignored_file = String::from_utf8_lossy(bytes).contains(IGNORED_MARK);
                assert!(!(folder == "bucket" && is_ignored_file), "{}", path.display());
            });
        }
        for git_dir in [self.gitea.copy(&self.env).path, "shop/.git".into()] {
            let objects = self
                .env
                .host(&format!("git --git-dir {git_dir} cat-file --batch-all-objects --batch"));
            self.assert_unmarked(&git_dir, objects.as_bytes());
            assert!(!objects.contains(IGNORED_MARK));
        }
        self.assert_unmarked(
            "a pull request",
            self.gitea.api("pulls?state=all", None).to_string().as_bytes(),
        );
    }
}

/// Returns `mark`, and what Base64 makes of it at each offset, as in a `Basic` header.
fn spellings(mark: &str) -> Vec<String> {
    let encoded = (0..3).map(|skipped| {
        let rest = &mark[skipped..];
        STANDARD.encode(&rest[..rest.len() / 3 * 3])
    });
    encoded.chain([mark.to_owned()]).collect()
}

/// Visits the content of each file but an agent's own, and of each zstd frame in it, as packs have.
fn each_file(folder: &Path, visit: &mut dyn FnMut(&Path, &[u8])) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let kind = path.symlink_metadata().unwrap().file_type();
        if kind.is_dir() && !path.ends_with("state/agents") {
            each_file(&path, visit);
        } else if kind.is_file() {
            let bytes = fs::read(&path).unwrap();
            visit(&path, &bytes);
            for start in (0..bytes.len()).filter(|at| bytes[*at..].starts_with(&ZSTD_FRAME)) {
                let mut frame = zstd::Decoder::new(&bytes[start..]).unwrap().single_frame();
                let mut plain = Vec::new();
                // Other bytes can look like a frame's start.
                let _ = std::io::copy(&mut frame, &mut plain);
                visit(&path, &plain);
            }
        }
    }
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn the_search_finds_a_value_that_the_user_hands_over() {
    let machine = Machine::new();
    let given = ["-w", "demo", "--attach", "home/.netrc"];
    let script =
        format!("base64 /inbox/attachments/.netrc >copy; seq 9999 >>copy; {}", machine.probe);
    let output = machine.env.run(&given, &script).exits_with(1);
    assert!(
        output.stdout().contains("found: [/workspace/copy\n/inbox/attachments/.netrc]"),
        "{output}"
    );
    let mut is_found = false;
    each_file(&machine.env.path("bucket"), &mut |_, bytes| {
        is_found |= machine.marks.iter().any(|mark| String::from_utf8_lossy(bytes).contains(mark));
    });
    assert!(is_found);
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn none_leaks_from_a_url_a_helper_or_a_follow_up() {
    let mut machine = Machine::new();
    let (url, token) = (machine.gitea.url.clone(), machine.gitea.token.clone());
    let first = machine.run(&machine.gitea.options());
    assert!(first["pull_request"].is_string(), "{first:#}");
    machine.run(&["--continue", text(&first, "id")]);

    machine.env.unset("GITEA_TOKEN");
    machine.run(&["--repo", &url.replace("://", &format!("://me:{token}@")), "--forge", "gitea"]);
    let helper = format!("'!echo username=me; echo password={token}; :'");
    machine.env.host(&format!("git config --global credential.helper {helper}"));
    assert_eq!(machine.run(&machine.gitea.options())["pushed"], true);
    machine.assert_nothing_leaked();
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn none_leaks_from_a_checkout() {
    let machine = Machine::new();
    assert_eq!(machine.run(&["--repo", "shop"])["pushed"], true);
    machine.run(&["--dir", "shop", "-w", "in-place"]);
    machine.stowbox(&["fork", "in-place", "forked"]);
    machine.run(&["-w", "forked"]);
    machine.assert_nothing_leaked();
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn none_leaks_from_an_import_or_a_sync() {
    let machine = Machine::new();
    machine.stowbox(&["workspace", "create", "imported", "--from", "shop"]);
    machine.stowbox(&["fork", "imported", "forked"]);
    machine.stowbox(&["workspace", "create", "synced"]);
    machine.stowbox(&["workspace", "sync", "synced", "shop"]);
    for workspace in ["imported", "forked", "synced"] {
        machine.run(&["-w", workspace]);
    }
    machine.assert_nothing_leaked();
}

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn none_leaks_to_an_agent_or_its_model() {
    let mut machine = Machine::new();
    let model = Model::start(&mut machine.env, "claude", &[&machine.probe]);
    machine
        .stowbox(&[&["run", "--agent", "claude", "a task"], &machine.gitea.options()[..]].concat());
    assert!(model.last_request().contains("found: []"));
    machine.assert_unmarked("the model's request", model.last_request().as_bytes());
    machine.assert_nothing_leaked();
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn none_leaks_through_the_rest_api() {
    let machine = Machine::new();
    let server = Served::start(&machine.env);
    let mut import = machine.env.command(&["workspace", "create", "sent", "--from", "shop"]);
    import.env("STOWBOX_URL", &server.url).env("STOWBOX_TOKEN", &server.token);
    machine.checked(crate::support::Running::start(import).finish());

    let command = ["sh", "-c", &machine.probe];
    let mut paths = ["/runs", "/workspaces", "/projects", "/secrets", "/doctor", "/me"]
        .map(String::from)
        .to_vec();
    for (field, value) in [("repo", &*machine.gitea.url), ("workspace", "sent")] {
        let started = server.post("/runs", json!({field: value, "command": command})).ok();
        let record = server.wait_for(text(&started, "id"));
        assert_eq!(
            (text(&record, "state"), &record["exit_code"]),
            ("done", &json!(0)),
            "{record:#}"
        );
        let (id, workspace) = (text(&record, "id"), text(&record, "workspace"));
        paths.extend(["", "/events"].map(|part| format!("/runs/{id}{part}")));
        paths.extend(
            ["", "/checkpoints", "/export"].map(|part| format!("/workspaces/{workspace}{part}")),
        );
    }
    for path in paths {
        let answer = server.get(&path);
        assert_eq!(answer.status, 200, "{path}: {}", answer.text());
        machine.assert_unmarked(&path, &answer.body);
    }
    drop(server);
    machine.assert_unmarked("the server's log", machine.env.read("server.log").as_bytes());
    machine.assert_nothing_leaked();
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn none_leaks_through_mcp() {
    let machine = Machine::new();
    for options in [&machine.gitea.options()[..], &["--dir", "shop"]] {
        let mut command = machine.env.command(&[&["mcp"], options].concat());
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut requests = server.stdin.take().unwrap();
        let mut answers = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut send = |mut message: Value| {
            message["jsonrpc"] = "2.0".into();
            writeln!(requests, "{message}").unwrap();
            let answer =
                message.get("id").map(|_| answers.next().unwrap().unwrap()).unwrap_or_default();
            machine.assert_unmarked("an answer", answer.as_bytes());
            answer
        };
        let client = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        send(json!({"id": 0, "method": "initialize", "params": hello}));
        send(json!({"method": "notifications/initialized"}));
        let mut call = |name: &str, arguments: Value| {
            send(
                json!({"id": name, "method": "tools/call", "params": {"name": name, "arguments": arguments}}),
            )
        };
        call("create", json!({}));
        let probed = call("exec", json!({"command": machine.probe}));
        assert!(probed.contains("found: []"), "{probed}");
        call("diff", json!({}));
        call("stop", json!({}));
        drop(requests);
        assert!(server.wait().unwrap().success());
    }
    machine.assert_nothing_leaked();
}
