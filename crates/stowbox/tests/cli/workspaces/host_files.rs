//! Git's credentials and ignored files stay with the host folder that they came from.

use super::Commands;
use super::stores::Store;
use crate::support::{Served, TestEnv, text};

/// Makes `code`, with a submodule and a nested clone, and a credential wherever git keeps one.
fn plant_credentials(env: &TestEnv) {
    env.host(
        r#"git init -q lib; git -C lib commit -q --allow-empty -m lib
        git init -q code; cd code; git -c protocol.file.allow=always submodule -q add ../lib sub
        git commit -qm first; git clone -q ../lib nested; git clone -q --bare ../lib bare.git
        for repo in . sub nested bare.git; do
            git -C $repo config remote.origin.url https://me:PLANTED@example.test/r
            git -C $repo config http.https://example.test/.extraHeader 'Authorization: PLANTED'
            git -C $repo config credential.helper '!echo PLANTED'
            git -C $repo config url.https://PLANTED@example.test/.insteadOf short:
        done
        git config extensions.worktreeConfig true; git config --worktree http.extraHeader PLANTED
        git -C nested config include.path ../more; printf '[github]\ntoken = PLANTED\n' > nested/more
        git -C nested config --add credential.helper 'store --file=.git/logins'
        echo https://me:PLANTED@example.test | tee .git-credentials > nested/.git/logins
        echo "$(git -C nested rev-parse HEAD)		https://PLANTED@example.test/r" > nested/.git/FETCH_HEAD
        GIT_REFLOG_ACTION='pull https://me:PLANTED@example.test/r' git -C nested commit -q --allow-empty -m next"#,
    );
}

/// Fails if a credential is in sight, or a repository does not work.
const INSPECT: &str = "if grep -rs PLANTED .; then exit 1; fi
    git status -s; git -C nested reflog; git -C bare.git log
    git -C nested -c user.name=a -c user.email=a@example.test commit --allow-empty -m more
    test $(git -C nested remote get-url origin) = https://example.test/r";

#[test]
fn no_git_credential_comes_in_with_a_folder_an_archive_or_an_upload() {
    let env = TestEnv::new();
    plant_credentials(&env);
    env.host("tar -C code -czf code.tgz .");
    env.ok("workspace create folder --from code");
    env.ok("workspace create archive --from code.tgz");
    let served = Served::start(&env);
    served.client().ok(&format!("workspace create upload --from {}", env.path("code").display()));
    for name in ["folder", "archive", "upload"] {
        env.run(&["-w", name], &format!("{INSPECT}; git -C sub status; git fsck")).success();
        assert!(!env.ok(&format!("workspace export {name} -")).stdout().contains("PLANTED"));
    }
}

#[test]
fn no_git_credential_is_shown_below_a_mount_an_attachment_or_a_home() {
    let env = TestEnv::new();
    plant_credentials(&env);
    env.host("mkdir -p all/mine; mv code all/mine; cd all/mine/code; seq 3000 | xargs touch");
    for (option, inside) in [
        ("--mount=all:/m", "/m"),
        ("--mount=all/mine/code/.git:/m", "/m"),
        ("--attach=all", "/inbox"),
        ("--home=all", "/home/user"),
    ] {
        let seen =
            env.run(&[option], &format!("grep -rh example.test {inside}")).success().stdout();
        assert!(seen.contains("example.test/r") && !seen.contains("PLANTED"), "{option}: {seen}");
    }
    env.host("grep PLANTED all/mine/code/.git/config");
}

#[test]
fn a_mount_of_any_size_is_searched_whole_for_git_credentials() {
    let env = TestEnv::new();
    plant_credentials(&env);
    env.host("mkdir -p all/a/b; mv code all/a/b; cd all; seq 21000 | xargs mkdir");
    let seen = env.run(&["--mount=all:/m"], "cat /m/a/b/code/.git/config").success().stdout();
    assert!(seen.contains("example.test/r") && !seen.contains("PLANTED"), "{seen}");
}

#[test]
fn a_jobs_git_filter_reads_no_git_credential_in_a_home() {
    let env = TestEnv::new();
    plant_credentials(&env);
    env.host("git clone -q --bare lib remote.git");
    let job = "git config filter.f.clean 'cat /home/user/nested/.git/config'
               echo 'b filter=f' > .gitattributes; echo 1 > b";
    env.run(&["--repo=remote.git", "--home=code", "--branch=work"], job).success();
    let pushed = env.host("git -C remote.git show work:b");
    assert!(pushed.contains("example.test/r") && !pushed.contains("PLANTED"), "{pushed}");
}

#[test]
fn no_git_credential_of_a_dir_reaches_its_sandbox_a_fork_or_the_bucket() {
    for mut env in TestEnv::for_each_user() {
        env.set("STOWBOX_STORE", env.path("bucket").display());
        plant_credentials(&env);
        let record = env.record_of(&["-w", "w", "--dir", "code"], INSPECT);
        env.host("ln -s .git/config code/link");
        for path in ["link", ".git/modules/sub/config"] {
            let read = env.get("w", path);
            assert!(read.contains("https://example.test/r") && !read.contains("PLANTED"), "{read}");
        }
        env.ok("fork w copy");
        env.run(&["-w", "copy"], &format!("{INSPECT}; git -C sub status")).success();
        env.ok(&format!("rewind w {} --force", text(&record, "checkpoint")));
        env.host("cd code; for f in .git-credentials nested/more nested/.git/config; do grep PLANTED $f; done");
        env.lose_state();
        let export = env.ok("workspace export w -").stdout();
        assert!(export.contains("https://example.test/r") && !export.contains("PLANTED"));
    }
}

#[test]
fn no_git_credential_of_a_mounted_checkout_reaches_the_sandbox() {
    let env = TestEnv::new();
    plant_credentials(&env);
    let look = "cd /code; if grep -rs PLANTED .; then exit 1; fi; git remote get-url origin";
    for mount in ["code:/code", "code:/code:rw"] {
        assert_eq!(
            env.run(&["--mount", mount], look).success().stdout(),
            "https://example.test/r\n"
        );
    }
}

#[test]
fn a_sync_carries_no_git_credential() {
    let env = TestEnv::new();
    plant_credentials(&env);
    env.ok("workspace create w");
    env.ok("workspace sync w code");
    let export = env.ok("workspace export w -").stdout();
    assert!(export.contains(".gitmodules") && !export.contains("PLANTED"));
}

/// Makes `code`, in which each kind of rule ignores a file. `tracked.log` is not ignored.
fn plant_ignored(env: &TestEnv) {
    env.host(
        "git config --global core.excludesFile '~/excludes'; echo global > ~/excludes
        git init -q code; cd code; printf '.env\n*.log\nbuild/\n' > .gitignore
        echo mine > .git/info/exclude; git init -q nested; echo inner > nested/.gitignore
        mkdir build conf; echo kept > tracked.log; git add -f .gitignore tracked.log; git commit -qm first
        for file in .env conf/.env build/out global mine nested/inner; do echo PRIVATE > $file; done",
    );
}

#[track_caller]
fn private_files_in(store: &Store, workspace: &str) -> usize {
    let other = store.machine();
    assert_eq!(other.get(workspace, "tracked.log"), "kept\n");
    other.ok(&format!("workspace export {workspace} -")).stdout().matches("PRIVATE").count()
}

#[test]
fn what_a_host_folder_ignores_is_uploaded_only_on_request() {
    let store = Store::folder();
    let env = store.machine();
    plant_ignored(&env);
    for (suffix, flag, expected) in [("", "", 0), ("-all", " --upload-ignored", 6)] {
        env.ok(&format!("run -w dir{suffix} --dir code{flag} -- test -s .env"));
        env.ok(&format!("workspace create from{suffix} --from code{flag}"));
        env.ok(&format!("workspace create sync{suffix}"));
        env.ok(&format!("workspace sync sync{suffix} code{flag}"));
        for way in ["from", "sync"] {
            env.ok(&format!("run -w {way}{suffix} -- test -s .env"));
        }
        for way in ["dir", "from", "sync"] {
            assert_eq!(private_files_in(&store, &format!("{way}{suffix}")), expected, "{way}");
        }
    }
    env.ok("run -w part --dir code/conf -- touch new");
    assert_eq!(store.machine().column("files ls part", "name"), ["new"]);
    env.run(&["-w", "dir", "--dir", "code"], "rm .gitignore; echo work > conf/new").success();
    assert_eq!(private_files_in(&store, "dir"), 0);
    assert_eq!(store.machine().get("dir", "conf/new"), "work\n");
}

#[test]
fn a_sync_with_a_bucket_or_a_server_gets_what_a_host_folder_ignores_only_on_request() {
    let store = Store::gcs();
    let env = store.machine_with_keys();
    plant_ignored(&env);
    env.ok("workspace create w --from code");
    let sync = format!("workspace sync w {}/plain", store.root);
    let carried = env.ok(&sync).stdout();
    assert!(carried.contains("tracked.log") && !carried.contains(".env"), "{carried}");
    assert!(env.ok(&format!("{sync} --upload-ignored")).stdout().contains(".env"));

    let served = Served::start(&env);
    let create = format!("workspace create sent --from {}", env.path("code").display());
    served.client().ok(&create).says("--upload-ignored");
    env.run(&["-w", "sent"], "test -e tracked.log; test ! -e .env").success();
}

#[test]
fn a_rewind_takes_back_ignored_files_though_no_checkpoint_holds_them() {
    let store = Store::folder();
    let env = store.machine();
    plant_ignored(&env);
    env.ok("workspace create copy --from code");
    env.ok("run -w w --dir code -- true");
    let spoil =
        "git clean -qfdX; mkdir -p conf; echo new | tee later.log work tracked.log > conf/.env";
    for (name, options) in [("w", &["-w", "w", "--dir", "code"][..]), ("copy", &["-w", "copy"])] {
        let first = env.ok(&format!("checkpoint {name} -m first")).stdout();
        let spoiled = env.record_of(options, spoil);
        env.ok("workspace prune");
        env.ok(&format!("rewind {name} {} --force", first.trim()));
        let look = "test ! -e later.log; test ! -e work; cat .env conf/.env build/out tracked.log";
        assert_eq!(env.run(options, look).success().stdout(), "PRIVATE\nPRIVATE\nPRIVATE\nkept\n");
        assert_eq!(private_files_in(&store, name), 0);

        env.ok(&format!("rewind {name} {} --force", text(&spoiled, "checkpoint")));
        assert_eq!([env.get(name, "conf/.env"), env.get(name, "later.log")], ["new\n", "new\n"]);
        env.ok(&format!("rewind {name} {} --force", first.trim()));
    }
}

#[test]
fn a_checkpoint_that_holds_ignored_files_gives_them_back() {
    let env = TestEnv::new();
    plant_ignored(&env);
    let first = env.record_of(&["-w", "w", "--dir", "code", "--upload-ignored"], "true");
    env.run(&["-w", "w", "--dir", "code"], "echo new > .env; rm -r build").success();
    env.ok(&format!("rewind w {} --force", text(&first, "checkpoint")));
    assert_eq!(env.host("cd code; cat .env build/out"), "PRIVATE\nPRIVATE\n");
}

#[test]
fn an_attached_checkout_shows_no_git_credential() {
    let env = TestEnv::new();
    env.host(
        "git init -q app; git -C app remote add origin https://me:MARK-$((1 + 1))@example.com/app",
    );
    let seen = env.run(&["--attach=app"], "cat /inbox/attachments/app/.git/config | rev").success();
    assert!(seen.stdout().contains("moc.elpmaxe") && !seen.stdout().contains("2-KRAM"));
}
