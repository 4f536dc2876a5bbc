//! Root on an image, on a machine that grants subordinate ids.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::support::{Output, Running, TestEnv, required, text};

const ON_IMAGE: [&str; 6] = ["--image", "debian.tar", "--user", "root", "-w", "demo"];

/// Returns each kind of user's machine, with the image.
fn machines() -> Vec<TestEnv> {
    let all = TestEnv::for_each_user();
    let image = fs::read(required("STOWBOX_TEST_DEBIAN")).unwrap();
    all.iter().for_each(|env| _ = env.write("debian.tar", &image));
    all
}

/// Runs stowbox as a user who has such ids. Root grants them in a mount namespace of the test's own,
/// and anyone else must have them already.
fn stowbox(env: &TestEnv, setpriv_options: &str, arguments: &[&str]) -> Output {
    let id = env.path("home").metadata().unwrap().uid();
    env.write("passwd", format!("someone:x:{id}:{id}::/:/bin/sh\n"));
    env.write("ids", "someone:2000100000:65536\n");
    let grant = format!(
        "mount --bind passwd /etc/passwd; mount --bind ids /etc/subuid; mount --bind ids /etc/subgid
         exec setpriv --reuid {id} --regid {id} --clear-groups \"$@\""
    );
    let mut command = Command::new(if geteuid().is_root() { "unshare" } else { "setpriv" });
    if geteuid().is_root() {
        command.args(["-m", "sh", "-ec", &grant, "-"]);
    }
    let own = env.command(arguments);
    command.env_clear().envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.args(setpriv_options.split_whitespace()).arg(env.binary()).args(arguments);
    command.current_dir(env.path(""));
    Running::start(command).finish()
}

#[test]
#[ignore = "needs Debian and newuidmap: run scripts/test"]
fn other_users_are_real_and_their_files_come_back_even_after_a_crash() {
    let script = "install -d -m 700 -o www-data -g www-data private /var/lib/private
        su www-data -s /bin/sh -c 'umask 77; id -u >private/id; touch /var/lib/private/x; ! touch /etc/x'
        sudo -u nobody sh -c 'id -u; ! ls private'
        touch plain; chown user:user plain; sudo -u user sh -c 'echo writable >plain'
        chmod 4700 private/id; stat -c '%U %a' private/id
        sudo -u nobody sleep 600 >/dev/null 2>&1 &";
    for env in machines() {
        let created = stowbox(&env, "", &[&["create"], &ON_IMAGE[..]].concat()).success().stdout();
        let id = created.trim();
        assert_eq!(env.exec(id, script).success().stdout(), "65534\nwww-data 700\n");
        let keeper = env.show(id)["keeper_pid"].as_i64().unwrap().try_into().unwrap();
        kill_process(Pid::from_raw(keeper).unwrap(), Signal::KILL).unwrap();

        let record = stowbox(&env, "", &["stop", id, "--json"]).success().json();
        assert_eq!(text(&record, "state"), "done");
        assert_eq!(env.host("find state ! -uid $(id -u) -o ! -gid $(id -g)"), "");
        env.stowbox(&["fork", &format!("demo@{}", text(&record, "checkpoint")), "copy"]).success();
        assert_eq!(env.run(&["-w", "copy"], "cat private/id").success().stdout(), "33\n");
        env.assert_nothing_left();

        let owner = ["--", "sh", "-ec", "touch f; chown 33 f; stat -c %u f"];
        let run = |setpriv, more: &[&str]| {
            stowbox(&env, setpriv, &[&["run"], &ON_IMAGE[..], more, &owner].concat())
                .success()
                .stdout()
        };
        assert_eq!(run("", &[]), "33\n");
        assert_eq!(run("", &["--home", "folder"]), "0\n");
        // Only an ordinary user needs a set-id program.
        let is_root = env.path("home").metadata().unwrap().uid() == 0;
        assert_eq!(run("--no-new-privs", &[]), if is_root { "33\n" } else { "0\n" });
    }
}
