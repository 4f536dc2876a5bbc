//! The real `gh`, behind a small proxy that adds the token where the scope allows it.
//!
//! `gh` is told to send everything to the proxy's Unix socket, where it uses no TLS, and the proxy
//! talks only to the fake.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use serde_json::json;
use stowbox_git::forge::{ApiRequest, ForgeKind, GitHubLookup, Repository, TokenScope};
use tempfile::TempDir;

use crate::support::{BRANCH, Fake, RUN, TOKEN, client, command, git, repository, token};

struct Gh {
    fake: Fake,
    host: &'static str,
    repository: Repository,
    lookup: GitHubLookup,
    config: TempDir,
    listener: UnixListener,
}

impl Gh {
    fn for_host(host: &'static str) -> Self {
        let fake = Fake::start(ForgeKind::GitHub);
        let site = format!("https://{host}");
        git(fake.clone.path(), &["remote", "set-url", "origin", &format!("{site}/acme/shop.git")]);
        let config = TempDir::new().unwrap();
        let socket = config.path().join("socket");
        let settings = format!("version: 1\nhttp_unix_socket: {}\n", socket.display());
        std::fs::write(config.path().join("config.yml"), settings).unwrap();
        let listener = UnixListener::bind(socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        let lookup =
            GitHubLookup::new(&fake.repository, BRANCH, vec![RUN.into()], token(TOKEN), client());
        let repository = repository(ForgeKind::GitHub, &site, "acme/shop");
        Self { fake, host, repository, lookup, config, listener }
    }

    /// Runs `gh`, and returns its output and the reasons for any denials.
    fn run(&self, arguments: &str) -> (Output, Vec<String>) {
        let folder = std::env::var("STOWBOX_TEST_GH").expect("needs gh: run scripts/test");
        let mut gh = command(Path::new(&folder).join("gh"), self.fake.clone.path());
        gh.args(arguments.split(' ')).env("GH_CONFIG_DIR", self.config.path()).envs([
            ("GH_HOST", self.host),
            (
                if self.host == "github.com" { "GITHUB_TOKEN" } else { "GH_ENTERPRISE_TOKEN" },
                "placeholder",
            ),
            ("GH_NO_UPDATE_NOTIFIER", "1"),
            ("DO_NOT_TRACK", "1"),
            // Anything that ignored the socket would still end at the fake.
            ("HTTP_PROXY", &self.fake.url),
            ("HTTPS_PROXY", &self.fake.url),
        ]);
        std::thread::scope(|scope| {
            let running = scope.spawn(|| gh.stdin(Stdio::null()).output().unwrap());
            let mut denials = Vec::new();
            while !running.is_finished() {
                match self.listener.accept() {
                    Ok((stream, _)) => denials.extend(self.serve(&stream)),
                    Err(_) => std::thread::sleep(Duration::from_millis(2)),
                }
            }
            (running.join().unwrap(), denials)
        })
    }

    /// Answers one request, and returns the reason if it was denied.
    fn serve(&self, mut stream: &UnixStream) -> Option<String> {
        let mut reader = BufReader::new(stream);
        let mut head =
            reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let request_line = head.next()?;
        let headers: HashMap<String, String> = head
            .filter_map(|line| {
                line.split_once(": ").map(|(name, value)| (name.into(), value.into()))
            })
            .collect();
        let mut body = vec![0; headers.get("Content-Length").map_or(0, |it| it.parse().unwrap())];
        reader.read_exact(&mut body).unwrap();
        let [method, target, _] = request_line.split(' ').collect::<Vec<_>>().try_into().unwrap();

        let scope = TokenScope {
            repository: &self.repository,
            branch: BRANCH,
            is_read_only: false,
            lookup: &self.lookup,
        };
        let denial = scope.check(&ApiRequest { method, target, body: &body }).err();
        let (status, answer) = if let Some(denial) = &denial {
            (403, json!({"message": denial.to_string()}).to_string())
        } else {
            let prefix = match target {
                "/graphql" => "/api",
                _ if target.starts_with("/api/") => "",
                _ => "/api/v3",
            };
            let url = format!("{}{prefix}{target}", self.fake.url);
            let request = client().request(method.parse().unwrap(), url).bearer_auth(TOKEN);
            let request = request.header("Accept", &headers["Accept"]).header("User-Agent", "gh");
            let response = request.body(body).send().unwrap();
            (response.status().as_u16(), response.text().unwrap())
        };
        let head = "Connection: close\r\nContent-Type: application/json";
        write!(stream, "HTTP/1.1 {status} -\r\n{head}\r\n\r\n{answer}").unwrap();
        denial.map(|denial| denial.to_string())
    }
}

#[test]
#[ignore = "needs gh: run scripts/test"]
fn gh_reads_the_repository_and_works_on_the_runs_pull_request() {
    for host in ["github.com", "git.example.test"] {
        let gh = Gh::for_host(host);
        for (arguments, shows) in [
            ("auth status", "stowbox"),
            ("repo view", "Hello"),
            ("pr create --title First --body Text --draft", "/acme/shop/pull/1"),
            ("pr edit --title Second", "/acme/shop/pull/1"),
            ("pr comment --body Done", ""),
            ("pr ready", ""),
            ("pr list", "Second"),
            ("pr list --search login --label bug", ""),
            ("pr status", "acme/shop"),
            ("pr view", "Second"),
            ("pr view 1 --comments", "Done"),
            ("pr view --json commits,files,reviews,closingIssuesReferences,projectItems", "files"),
            ("pr diff", "+again"),
            ("pr checks", "pass"),
            ("issue list", "An issue"),
            ("issue view 900", "An issue"),
            ("run list", "A run"),
            ("run view 900", "test"),
            ("release list", ""),
            ("api repos/{owner}/{repo}/pulls", "Second"),
        ] {
            let (output, denials) = gh.run(arguments);
            assert!(denials.is_empty(), "gh {arguments}: {denials:?}");
            assert!(output.status.success(), "gh {arguments}: {output:?}");
            assert!(
                String::from_utf8_lossy(&output.stdout).contains(shows),
                "gh {arguments}: {output:?}"
            );
        }
        assert_eq!(gh.fake.only_pull()["draft"], false);
    }
}

#[test]
#[ignore = "needs gh: run scripts/test"]
fn gh_is_told_why_it_may_do_no_more() {
    let gh = Gh::for_host("github.com");
    for head in [BRANCH, "release"] {
        gh.fake.tell("pulls", json!({"repo": "acme/shop", "head": head, "base": "trunk"}));
    }
    let before = gh.fake.read("pulls");
    for (arguments, reason) in [
        ("pr merge 1 --merge", "the mutation mergePullRequest"),
        ("pr review 1 --approve", "the mutation addPullRequestReview"),
        ("pr comment 2 --body Hi", "only the pull request of the branch"),
        ("pr edit 1 --body Mine", "only comments"),
        ("issue create --title Hi --body Hi", "the mutation createIssue"),
        ("repo view acme/other", "only the repository acme/shop"),
        ("api -X DELETE repos/acme/shop/git/refs/heads/trunk", "does not cover DELETE"),
    ] {
        let (output, _) = gh.run(arguments);
        assert!(!output.status.success(), "gh {arguments}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(reason),
            "gh {arguments}: {output:?}"
        );
    }
    assert_eq!(gh.fake.read("pulls"), before);
}
