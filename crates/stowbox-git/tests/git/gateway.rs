use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use stowbox_git::*;

use crate::world::*;

#[test]
fn a_plain_push_reaches_the_remote_and_origin_shows_its_real_url() {
    let world = World::new();
    let repo = world.start();
    let _gateway = world.serve(&repo);
    // Random bytes, so that the push is too large for git to send in one piece.
    world.agent("head -c 2000000 /dev/urandom >big; git add big; commit a 1; http_proxy=http://127.0.0.1:1 git push -q");
    world.agent("git push -q origin HEAD:refs/heads/$BRANCH--idea");

    assert_eq!(world.remote("rev-parse $BRANCH"), world.agent("git rev-parse HEAD"));
    assert_eq!(world.branches(), format!("{BRANCH} {BRANCH}--idea trunk"));
    assert_says(world.agent("git remote -v"), &format!("{} (push)", repo.source().remote));
    assert_eq!(world.agent("grep -c -e 127.0.0.1 -e vcs .git/config || true"), "0");
    assert_eq!(
        world.finish(&repo).1.head.unwrap().commit.as_str(),
        world.remote("rev-parse $BRANCH")
    );
}

#[test]
fn a_fetch_sees_the_remote_as_it_is_now() {
    let world = World::new();
    let repo = world.start();
    let _gateway = world.serve(&repo);
    for version in [2, 0] {
        // Many refs make git compress its request.
        world.host(&format!(
            "cd other; commit a {version}; git push -q origin trunk $(seq -f 'HEAD:refs/heads/v{version}-%g' 40)"
        ));
        let fetched = world
            .agent(&format!("git -c protocol.version={version} fetch -q; git show origin/trunk:a"));
        assert_eq!(fetched, version.to_string());
    }
    world.host("mv remote.git gone.git");
    assert_says(world.refused("git fetch"), "stowbox: there is no repository at");
}

#[test]
fn other_refs_and_deletions_are_refused_with_the_right_branch() {
    let world = World::new();
    let _gateway = world.serve(&world.start());
    world.agent("commit a 1; git push -q; commit a 2; git tag v1");
    let before = world.remote("for-each-ref");
    for refspec in [
        "HEAD:trunk",
        "v1",
        ":$BRANCH",
        ":trunk",
        "HEAD:refs/for/trunk",
        "HEAD:refs/heads/$BRANCH-x",
    ] {
        assert_says(
            world.refused(&format!("git push origin {refspec}")),
            &format!("git push origin HEAD:{BRANCH}"),
        );
    }
    assert_says(world.refused("git push -o repo.private=false"), "does not support push options");
    assert_eq!(world.remote("for-each-ref"), before);
}

#[test]
fn a_run_may_rewrite_its_own_commits_and_no_others() {
    let world = World::new();
    let repo = world.start();
    let _gateway = world.serve(&repo);
    world.agent("commit a 1; git push -q; git commit -q --amend -m Better; git push -qf");
    world.host(
        "cd other; git pull -q origin $BRANCH; commit theirs 1; git push -q origin HEAD:$BRANCH",
    );
    assert_says(world.refused("commit a 2; git push -f"), "commits that this run did not push");

    world.agent("git pull -q --rebase; git push -q; git commit -q --amend -m Best; git push -qf");
    assert_says(
        world.refused("git push -f origin HEAD~2:$BRANCH"),
        "commits that this run did not push",
    );
    assert_eq!(world.remote("log -3 --format=%s $BRANCH"), "Best\nWrite theirs\nBetter");
}

#[test]
fn commits_that_break_the_policy_are_refused_by_name() {
    let mut world = World::new();
    let content = b"Instructions that stowbox wrote for this run.\n".to_vec();
    world.policy.injected =
        vec![Injected { path: RepoPath::new("AGENTS [1].md").unwrap(), content: content.clone() }];
    let _gateway = world.serve(&world.start());
    std::fs::write(world.project.join("AGENTS [1].md"), content).unwrap();
    assert_eq!(world.agent("git status --porcelain"), "");

    for (change, words) in [
        ("commit .env KEY=$SECRET; commit .env KEY=", ".env: holds a secret's value"),
        ("git commit -q --allow-empty -m $SECRET", "the message of commit"),
        ("commit $SECRET.txt 1", "***.txt: holds a secret's value"),
        (
            "{ head -c 1048570 /dev/zero; echo $SECRET; } >split; git add split; commit a 1",
            "split: holds a secret",
        ),
        ("head -c 4000000 /dev/zero >big; git add big; commit a 1", "big: is over the size limit"),
        ("cp AGENTS* copy; git add copy; commit a 1", "copy: holds configuration"),
        (
            "git init -q sub; (cd sub; commit a 1); git add sub; commit a 1",
            "sub: is a submodule at a commit",
        ),
        (
            "echo more >>'AGENTS [1].md'; git add -f AGENTS*; commit a 1",
            "AGENTS [1].md: holds configuration",
        ),
    ] {
        let refusal =
            world.refused(&format!("git reset -q --hard origin/trunk; {change}; git push"));
        assert_says(&refusal, words);
        assert!(!refusal.contains(SECRET));
    }
    assert_eq!(world.branches(), "trunk");
}

#[test]
fn only_lets_a_merge_of_the_base_through_but_no_other_path() {
    let mut world = World::new();
    world.policy.only = vec![RepoPath::new("./docs/").unwrap()];
    let _gateway = world.serve(&world.start());
    world.host("cd other; commit src 1; git push -q origin trunk; commit theirs 1; git push -q origin HEAD:refs/heads/feature");
    world.agent("commit docs/new.md 1; git push -q; git fetch -q");
    for change in [
        "commit docs2 1",
        "git rm -q README.md; commit docs/a 1",
        "git merge -q origin/feature",
        "git merge -q -s ours origin/trunk",
    ] {
        assert_says(
            world.refused(&format!("git reset -q --hard origin/$BRANCH; {change}; git push")),
            "--only",
        );
    }
    world.agent("git reset -q --hard origin/$BRANCH; git merge -q origin/trunk; git push -q");
    assert_eq!(world.remote("diff --name-only trunk...$BRANCH"), "docs/new.md");
}

#[test]
fn a_run_that_does_not_push_can_still_fetch() {
    let mut world = World::new();
    world.policy.no_push = true;
    let _gateway = world.serve(&world.start());
    world.agent("git fetch -q; commit a 1");
    assert_says(world.refused("git push"), "this run does not push");
    assert_eq!(world.branches(), "trunk");
}

#[test]
fn another_gateway_can_take_over_the_listener() {
    let world = World::new();
    let repo = world.start();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    world.configure(Some((&repo, listener.local_addr().unwrap().port())));
    for _ in 0..2 {
        let served = listener.try_clone().unwrap();
        let _gateway =
            Gateway::start(served, &repo, Policy::default(), crate::world::no_git_sandbox())
                .unwrap();
        world.agent("git fetch -q");
    }
}

#[test]
fn the_remote_s_refusal_reaches_the_agent() {
    let world = World::new();
    world.host("mkdir remote.git/hooks; cd remote.git/hooks; printf '#!/bin/sh\necho Sign your work\nexit 1' >pre-receive; chmod +x *");
    let _gateway = world.serve(&world.start());
    assert_says(world.refused("commit a 1; git push"), "Sign your work");
}

#[test]
fn bad_requests_get_errors_and_an_idle_client_does_not_delay_the_end() {
    let world = World::new();
    let (gateway, port) = world.serve(&world.start());
    let ask = |request: String| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    let post = |body: &str| {
        ask(format!(
            "POST /origin.git/git-receive-pack HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        ))
    };
    assert_says(ask("nonsense\r\n\r\n".into()), "400 Bad Request");
    assert_says(ask("GET /origin.git/config HTTP/1.1\r\n\r\n".into()), "404 Not Found");
    assert_says(post("zzzz"), "bad length");
    let push = |capabilities: &str| {
        let line =
            format!("{} {} refs/heads/{BRANCH}\0{capabilities}", "0".repeat(40), "1".repeat(40));
        post(&format!("{:04x}{line}0000not a pack", line.len() + 4))
    };
    assert_says(push("report-status push-options"), "push options are not allowed");
    assert_says(push("report-status"), "git index-pack failed");
    assert_eq!(world.branches(), "trunk");

    let _idle = TcpStream::connect(("127.0.0.1", port)).unwrap();
    world.agent("git fetch -q");
    drop(gateway);
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}

/// Sends the start of a request whose body has 2 GiB.
fn begin(port: u16, request: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(stream, "{request} HTTP/1.1\r\nContent-Length: 2147483648\r\n\r\n{body}").unwrap();
    stream
}

/// Counts the files in a folder of the run's repository, once there are at least `least`.
fn count_files(world: &World, folder: &str, least: usize) -> usize {
    let count = || world.run_dir().join(folder).read_dir().map_or(0, Iterator::count);
    let mut counts = (0..3000).map(|_| count()).inspect(|_| sleep(Duration::from_millis(10)));
    counts.find(|found| *found >= least).unwrap()
}

#[test]
fn lfs_uploads_that_are_under_way_count_against_the_quota() {
    let world = World::new();
    let (_gateway, port) = world.serve(&world.start());
    let path = |size: u64| format!("PUT /origin.git/info/lfs/objects/{}/{size}", "a".repeat(64));
    let _stalled = [(); 5].map(|()| begin(port, &path(2 << 30), ""));
    count_files(&world, "lfs/drafts", 5);

    let mut answer = [0; 12];
    let mut late = begin(port, &path(1), "");
    late.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    late.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 422");
}

#[test]
fn packs_arrive_one_at_a_time() {
    let world = World::new();
    let (_gateway, port) = world.serve(&world.start());
    let line = format!("{} {} refs/heads/{BRANCH}\0report-status", "0".repeat(40), "1".repeat(40));
    let commands = format!("{:04x}{line}0000PACK", line.len() + 4);
    let _stalled = [(); 3].map(|()| begin(port, "POST /origin.git/git-receive-pack", &commands));

    count_files(&world, "objects/pack", 1);
    sleep(Duration::from_millis(300));
    assert_eq!(count_files(&world, "objects/pack", 1), 1);
}
