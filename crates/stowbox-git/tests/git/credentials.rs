use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use secrecy::ExposeSecret;
use stowbox_git::*;

use crate::world::*;

const ASK_FOR_LOGIN: &str = "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"x\"";

/// Gives every request the same answer, and passes on each `Authorization` header.
pub(crate) fn server(answer: String) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/shop.git", listener.local_addr().unwrap());
    let (sender, logins) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            for login in
                head.filter_map(|line| line.strip_prefix("Authorization: ").map(str::to_owned))
            {
                sender.send(login).unwrap();
            }
            write!(stream, "HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                .unwrap();
        }
    });
    (url, logins)
}

fn request(world: &World, url: &str) -> RepoRequest {
    RepoRequest { remote: Remote::parse(url, &world.root).unwrap().0, ..world.request() }
}

fn failure(world: &World, git: &HostGit, url: &str) -> Error {
    world.create(git, request(world, url)).err().unwrap()
}

fn with_token(world: &World) -> HostGit {
    world.git().with_credential(|| Ok(Some(Credential::token("abc".into()))))
}

#[test]
fn a_token_goes_to_its_remote_and_not_where_that_redirects() {
    let world = World::new();
    let (url, logins) = server(ASK_FOR_LOGIN.into());
    let error = failure(&world, &with_token(&world), &url);
    assert!(matches!(error, Error::Denied { .. }) && !error.is_temporary());
    assert_eq!(Vec::from_iter(logins.try_iter()), ["Basic eC1hY2Nlc3MtdG9rZW46YWJj"]);

    let (moved, _logins) =
        server(format!("302 Found\r\nLocation: {url}/info/refs?service=git-upload-pack"));
    assert!(matches!(failure(&world, &with_token(&world), &moved), Error::Denied { .. }));
    assert_eq!(logins.try_iter().count(), 0);
}

#[test]
fn without_a_token_the_user_s_credential_helper_answers() {
    let world = World::new();
    let (url, logins) = server(ASK_FOR_LOGIN.into());
    let remote = request(&world, &url).remote;
    assert!(world.git().stored_token(&remote, None).is_none());

    let login = url.replace("//", "//me:pw@").replace("/shop.git", "");
    world.host(&format!(
        "git config --global credential.helper store; echo {login} >home/.git-credentials"
    ));
    assert_eq!(world.git().stored_token(&remote, None).unwrap().expose_secret(), "pw");
    assert!(world.git().stored_token(&remote, Some("another")).is_none());
    failure(&world, &world.git(), &url);
    assert_eq!(Vec::from_iter(logins.try_iter()), ["Basic bWU6cHc="]);
}

#[test]
fn a_remote_that_is_down_or_silent_is_a_temporary_failure() {
    let world = World::new();
    let (down, _logins) = server("503 Service Unavailable".into());
    assert!(failure(&world, &world.git(), &down).is_temporary());

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let git = world.git().with_stall_timeout(Duration::from_millis(200));
    let error = failure(&world, &git, &format!("http://{}/x", silent.local_addr().unwrap()));
    assert!(error.is_temporary());
    assert_says(error, "no output for");
}

#[test]
fn the_user_s_ssh_command_and_variables_are_used_but_not_their_repository() {
    let world = World::new();
    world.host(r#"printf '#!/bin/sh\necho $MARKER >>%s/seen; cd %s; exec sh -c "$2"' $ROOT $ROOT >ssh; chmod +x ssh"#);
    let mut env = world.env();
    let ssh = format!("{}/ssh", world.root.display());
    let vars = [
        ("GIT_SSH_COMMAND", &*ssh),
        ("GIT_SSH_VARIANT", "simple"),
        ("MARKER", "run-1"),
        ("GIT_OBJECT_DIRECTORY", "/nowhere"),
    ];
    env.extend(vars.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let repo =
        world.create(&HostGit::new(&env), request(&world, "git@forge.invalid:remote.git")).unwrap();
    assert_eq!(repo.check_out(&world.project).unwrap(), Checkout::Done);
    let _gateway = world.serve(&repo);

    assert_eq!(
        world.agent("commit a 1; git push -q; git remote get-url origin"),
        "git@forge.invalid:remote.git"
    );
    assert_eq!(world.host("git -C remote.git show $BRANCH:a; sort -u seen"), "1\nrun-1");
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_private_repository_is_reached_with_the_token_of_the_moment() {
    let [site, user, good] =
        ["GITEA_URL", "GITEA_USER", "GITEA_TOKEN"].map(|name| std::env::var(name).unwrap());
    let world = World::new();
    world.host("git config --global credential.helper store");
    let token = Arc::new(Mutex::new(good.clone()));
    let current = Arc::clone(&token);
    let git = world.git().with_credential(move || {
        Ok(Some(Credential::token(current.lock().unwrap().as_str().into())))
    });
    let name = format!("token{}", world.root.file_name().unwrap().display());
    world.host(&format!(
        r#"curl -fsS -H 'Authorization: token {good}' -H 'Content-Type: application/json' \
             -d '{{"name": "{name}", "private": true, "auto_init": true}}' {site}/api/v1/user/repos"#
    ));
    let url = format!("{site}/{user}/{name}.git");

    let repo = world.create(&git, request(&world, &url)).unwrap();
    assert_eq!(repo.check_out(&world.project).unwrap(), Checkout::Done);
    let _gateway = world.serve(&repo);
    world.agent("commit pushed 1; git push -q; echo 1 >uncommitted");
    let rescue = world.rescue_in(&repo, &world.sandbox()).unwrap();

    *token.lock().unwrap() = "expired".into();
    assert!(matches!(repo.push(&rescue), Err(Error::Denied { .. })));
    token.lock().unwrap().clone_from(&good);
    assert_eq!(repo.push(&rescue).unwrap().head.map(|head| head.commit), rescue.commit);

    assert_eq!(world.host(&format!("grep -rlF {good} . || true")), "");
    assert!(
        matches!(failure(&world, &world.git(), &url), Error::Denied { .. }),
        "the mirror let a stranger in"
    );
}
