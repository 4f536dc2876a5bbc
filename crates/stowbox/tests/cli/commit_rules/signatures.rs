//! Signatures, as git verifies them, and what happens to them the second time.

use reqwest::Method;
use serde_json::json;

use super::{log, machine, on_work, signing_machine};
use crate::support::{Gitea, Remote, TestEnv, http, required, text};

/// Defines `c NAME`, which commits a new file under that subject.
const C: &str = r#"c() { echo "$1" >>"$1"; git add -A; git commit -qm "$1"; }"#;

/// Returns the subject of each commit of `work`, marked if git does not verify it.
#[track_caller]
fn verified(env: &TestEnv, remote: &Remote) -> Vec<String> {
    let each = format!(
        "cd {}; for commit in $(git rev-list --reverse --topo-order main..work); do
             git verify-commit $commit 2>/dev/null || printf 'unsigned '
             git log -1 --format=%s $commit
         done",
        remote.path
    );
    env.host(&each).lines().map(Into::into).collect()
}

#[test]
fn the_agent_goes_on_from_its_signed_commits() {
    let env = signing_machine();
    let remote = Remote::new(&env);
    let script = format!(
        "{C}; same() {{ test $(git rev-parse HEAD) = $(git ls-remote origin work | cut -f1); }}
         c a; git push -q; same; test $(git rev-parse HEAD) = $(git rev-parse origin/work)
         c b; git pull -q; git push -q; same
         git commit -q --amend -m amended; git push -q --force-with-lease; same
         git checkout -q --detach; c d; git push -q origin HEAD:work; same
         git -c user.name=Ada -c user.email=ada@example.test commit -q --allow-empty -m e
         touch f"
    );
    let options = [&on_work(&remote)[..], &["--task", "rescued"]].concat();
    let first = env.record_of(&options, &script);
    assert_eq!(verified(&env, &remote), ["a", "amended", "d", "e", "rescued"]);
    assert_eq!(remote.refs(&env), ["main", "work"]);
    assert_eq!(log(&env, &remote, "%ce"), ["ada@example.test"; 5]);

    let before = log(&env, &remote, "%H");
    env.run(&["--continue", text(&first, "id")], &format!("{C}; c g")).success();
    assert_eq!(verified(&env, &remote)[5..], ["g"]);
    assert_eq!(log(&env, &remote, "%H")[..5], before);
}

#[test]
fn an_original_that_comes_back_is_not_pushed_twice() {
    for ending in ["c b", "git pull -q --no-rebase --no-edit; c b", "c b; git push -qf"] {
        let env = signing_machine();
        let remote = Remote::new(&env);
        let script = format!(
            "{C}; c a; old=$(git rev-parse HEAD); git push -q; git reset -q $old; {ending}"
        );
        env.run(&on_work(&remote), &script).success();
        assert_eq!(verified(&env, &remote), ["a", "b"], "{ending}");
        assert_eq!(remote.refs(&env), ["main", "work"], "{ending}");
    }
}

#[test]
fn a_rewind_to_before_the_push_keeps_the_signed_commit() {
    let env = signing_machine();
    let remote = Remote::new(&env);
    let id = env.create(&[&on_work(&remote)[..], &["-w", "w"]].concat());
    env.exec(&id, &format!("{C}; c a")).success();
    let checkpoint = env.stowbox(&["checkpoint", "w"]).success().stdout();
    env.stowbox(&["stop", &id]).success();
    let signed = log(&env, &remote, "%H");
    env.stowbox(&["rewind", "w", checkpoint.trim()]).success();
    env.run(&["--continue", &id], &format!("{C}; c b")).success();
    assert_eq!(verified(&env, &remote), ["a", "b"]);
    assert_eq!(log(&env, &remote, "%H")[..1], signed);
}

#[test]
fn what_replaces_rewound_or_rebased_commits_is_signed() {
    let env = signing_machine();
    let remote = Remote::new(&env);
    let first =
        env.record_of(&[&on_work(&remote)[..], &["-w", "w"]].concat(), &format!("{C}; c a"));
    let follow_up = |script: &str| {
        env.run(&["--continue", text(&first, "id")], &format!("{C}; {script}")).success();
    };
    remote.push(&env, "main", "touch later");
    follow_up("git fetch -q; git rebase -q origin/main; git push -qf; c b");
    assert_eq!(verified(&env, &remote), ["a", "b"]);

    remote.push(&env, "work", "touch theirs");
    let theirs = remote.git(&env, "rev-parse work");
    env.stowbox(&["rewind", "w", text(&first, "checkpoint")]).success();
    follow_up("c d");
    let mut unsigned = verified(&env, &remote);
    unsigned.retain(|subject| subject.starts_with("unsigned"));
    assert_eq!(unsigned, ["unsigned theirs"]);
    assert!(log(&env, &remote, "%H").contains(&theirs));
    assert!(!remote.files(&env, "work").contains(&"b".to_owned()));
}

#[test]
fn merges_are_signed_and_other_peoples_commits_are_not() {
    let env = signing_machine();
    let remote = Remote::new(&env);
    let id = env.create(&on_work(&remote));
    env.exec(&id, &format!("{C}; c a; git push -q; c b")).success();
    remote.push(&env, "work", "touch theirs");
    let theirs = remote.git(&env, "rev-parse work");
    let forged = "git commit -q --allow-empty -m forged --author 'Bo <bo@example.test>'";
    env.exec(&id, forged).success();
    env.stowbox(&["stop", &id]).success().says("is someone else's commit, and is not signed");

    let mut unsigned = verified(&env, &remote);
    unsigned.retain(|subject| subject.starts_with("unsigned"));
    unsigned.sort();
    assert_eq!(unsigned, ["unsigned forged", "unsigned theirs"]);
    assert!(log(&env, &remote, "%H").contains(&theirs));
    let bare = remote.git(&env, "log --format=%s --invert-grep --grep=Co-authored-by main..work");
    assert_eq!(bare.lines().count(), 2, "{bare}");
}

#[test]
fn a_crash_at_any_step_of_the_delivery_leaves_one_copy_of_each_commit() {
    for point in ["before-rescue", "after-rescue", "before-push", "after-push"] {
        let env = signing_machine();
        let remote = Remote::new(&env);
        let options = [&on_work(&remote)[..], &["--task", "rescued"]].concat();
        env.die_at(point);
        env.run(&options, &format!("{C}; c a; git push -q; c b; touch d"));
        assert!(env.path("crash-hook.used").exists(), "{point}");
        env.stowbox(&["sweep"]).success();
        assert_eq!(verified(&env, &remote), ["a", "b", "rescued"], "{point}");
        assert_eq!(remote.refs(&env), ["main", "work"], "{point}");
    }
}

/// A keyring with one new key, whose agent ends when this is dropped.
struct Keyring(std::process::Command);

impl Keyring {
    fn new(env: &mut TestEnv, address: &str) -> Self {
        let folder = env.path("gnupg");
        env.set("GNUPGHOME", folder.display()).host(&format!(
            "mkdir -m 700 gnupg; gpg -q --batch --passphrase '' --quick-gen-key 'Ada <{address}>' rsa2048"
        ));
        let mut stop = env.program("gpgconf");
        stop.args(["--kill", "gpg-agent"]);
        Self(stop)
    }
}

impl Drop for Keyring {
    fn drop(&mut self) {
        let _ = self.0.status();
    }
}

#[test]
fn a_gpg_key_signs() {
    let mut env = machine();
    let (remote, _keyring) = (Remote::new(&env), Keyring::new(&mut env, "ada@example.test"));
    env.set("STOWBOX_GIT_SIGNING_KEY", "ada@example.test");
    let options = [&on_work(&remote)[..], &["--task", "rescued"]].concat();
    env.run(&options, &format!("{C}; c a; git push -q; touch b")).success();
    assert_eq!(verified(&env, &remote), ["a", "rescued"]);
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_branch_that_demands_signed_commits_takes_the_work_only_with_a_key() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let user = |method, path: &str, body| {
        http(method, &format!("{}/api/v1/user/{path}", required("GITEA_URL")), &gitea.token, body)
    };
    let address = text(&user(Method::GET, "emails", None)[0], "email").to_owned();
    let _keyring = Keyring::new(&mut env, &address);
    let public_key = json!({"armored_public_key": env.host("gpg --armor --export")});
    user(Method::POST, "gpg_keys", Some(public_key));
    let rule =
        json!({"rule_name": "signed-*", "enable_push": true, "require_signed_commits": true});
    gitea.api("branch_protections", Some(rule));
    env.host(&format!(
        "git config --global user.name Ada; git config --global user.email {address}"
    ));

    let on = |branch| [&gitea.options()[..], &["--branch", branch]].concat();
    let refused = env.run(&on("signed-not"), "touch a").exits_with(75).says("unverified commit");
    assert!(!refused.says("`git.signing_key`").stderr().contains("error:;"));
    env.set("STOWBOX_GIT_SIGNING_KEY", &address);
    let first = env.record_of(&on("signed-work"), &format!("{C}; c a; git push -q; c b; touch d"));
    env.run(&["--continue", text(&first, "id")], "touch e").success();
    let commits = gitea.api(&format!("pulls/{}/commits", gitea.pull_request()["number"]), None);
    let verdicts =
        commits.as_array().unwrap().iter().map(|it| &it["commit"]["verification"]["verified"]);
    assert_eq!(Vec::from_iter(verdicts), [&json!(true); 4]);
}

#[test]
fn an_author_that_the_sandbox_invents_gets_no_signature_and_no_sign_off() {
    let mut env = signing_machine();
    let remote = Remote::new(&env);
    env.set("STOWBOX_GIT_SIGNOFF", "true");
    let script = format!(
        "{C}; (export GIT_AUTHOR_NAME=Carol GIT_AUTHOR_EMAIL=carol@example.test
               export GIT_COMMITTER_NAME=Carol GIT_COMMITTER_EMAIL=carol@example.test; c a); c b"
    );
    env.run(&on_work(&remote), &script).success().says("is not signed");
    assert_eq!(verified(&env, &remote), ["unsigned a", "b"]);
    assert!(!remote.git(&env, "log --format=%B main..work").contains("Carol"));
}
