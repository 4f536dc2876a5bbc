//! `image build`.

use rustix::process::Signal;

use super::{names, published, stored};
use crate::support::{Output, Server, TestEnv, wait_until};

fn build(env: &TestEnv, arguments: &[&str]) -> Output {
    env.stowbox(&[&["image", "build", "mine", "--from", &published("sample")], arguments].concat())
}

fn inside(env: &TestEnv, script: &str) -> String {
    env.run(&["--image", "mine"], script).success().stdout()
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn commands_run_as_root_and_only_changed_steps_run_again() {
    for env in TestEnv::for_each_user() {
        let first = "id -u >/who; chown 7:7 /who; cat /proc/sys/kernel/random/uuid >/once
                     rm /etc/layer; rm -r /opt/data; mkdir /opt/data";
        build(&env, &["--run", first, "--run", "echo a >/last"]).success();
        let once = inside(&env, "cat /once");
        assert_eq!(inside(&env, "cat /who /last; ls -A /opt/data; test ! -e /etc/layer"), "0\na\n");

        build(&env, &["--run", first, "--run", "echo b >/last"]).success().says("(cached)");
        assert_eq!(inside(&env, "cat /once /last"), format!("{once}b\n"));
        assert_eq!(stored(&env), [3, 0]);

        build(&env, &["--run", first, "--no-cache"]).success();
        let again = inside(&env, "cat /once");
        build(&env, &["--run", first]).success().says("(cached)");
        assert!(again != once && inside(&env, "cat /once") == again);
        env.stowbox(&["image", "rm", "mine"]).success();
        assert_eq!(stored(&env), [1, 0]);
    }
}

const DOCKERFILE: &str = r#"# syntax=docker/dockerfile:1
ARG BASE
FROM $BASE AS maker
ARG WORD=plain
COPY make.sh /tmp/
RUN /tmp/make.sh "$WORD" && \
    # A comment in the middle.
    rm /tmp/make.sh

FROM ${BASE}
LABEL a=b
ENV APP=/srv/app PATH="/srv/bin:$PATH"
WORKDIR $APP
COPY --from=maker /made ./
COPY --chown=1:1 --chmod=755 tool /srv/bin/
COPY src/ src
COPY *.txt /lib/
ADD bundle.tar.gz unpacked/
COPY <<END note
in $APP
END
USER node
RUN ["sh", "-c", "echo $(id -u) $HOME $PWD >who"]
CMD ["ignored"]
"#;

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_dockerfile_is_followed_and_its_cache_goes_by_content() {
    let env = TestEnv::ordinary();
    env.write("app/Dockerfile", format!("\u{feff}{}", DOCKERFILE.replace('\n', "\r\n")));
    env.write("app/.dockerignore", "# Private.\r\n**/*.key\r\nsrc/cache\r\n!src/cache/kept\r\n");
    env.write("app/make.sh", "#!/bin/sh\necho $1 >/made");
    env.write("app/tool", "echo tool");
    env.host(
        "cd app; mkdir -p src/cache; touch a.txt b.txt src/main src/a.key src/cache/kept src/cache/gone
         ln -s /etc/passwd src/link; tar -czf bundle.tar.gz a.txt",
    );
    let base = format!("BASE={}", published("sample"));
    let build = || {
        env.stowbox(&[
            "image",
            "build",
            "mine",
            "app",
            "--build-arg",
            &base,
            "--build-arg",
            "WORD=a b",
        ])
    };
    build().success();
    let look =
        "cd $APP; cat made note who; tool; readlink src/link; find . /usr/lib -type f | sort";
    let files = "./made ./note ./src/cache/kept ./src/main ./unpacked/a.txt ./who /usr/lib/a.txt /usr/lib/b.txt";
    assert_eq!(
        inside(&env, look),
        format!(
            "a b\nin /srv/app\n1000 /root /srv/app\ntool\n/etc/passwd\n{}\n",
            files.replace(' ', "\n")
        )
    );

    let repeated =
        || build().success().stderr().lines().filter(|it| !it.ends_with("(cached)")).count();
    env.host("touch -d yesterday app/src/main; echo new >app/src/a.key");
    assert_eq!(repeated(), 0);
    env.host("echo new >app/src/main");
    assert_eq!(repeated(), 5);
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_copy_reads_only_its_context_and_writes_only_its_layer() {
    let env = TestEnv::new();
    let outside = env.write("outside/secret", "private").with_file_name("").display().to_string();
    env.host(&format!("mkdir -p app/a app/b/link; ln -s {outside} app/a/link; touch app/b/link/x"));
    let follow = |line: &str, context: &str| {
        env.write("recipe", format!("FROM a\n{line}"));
        build(&env, &["-f", "recipe", context])
    };
    for source in ["../outside/secret", "a/link/secret", &format!("{outside}secret")] {
        follow(&format!("COPY {source} /"), "app").exits_with(2).says("line 2: there is no");
    }
    follow("COPY a b /to/", "app").success();
    assert_eq!(env.host("ls outside"), "secret\n");
    follow("COPY . /all", ".").success();
    inside(&env, "test -d /all/app; test ! -e /all/state");
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_build_that_fails_hangs_or_is_killed_leaves_the_earlier_image() {
    let env = TestEnv::ordinary();
    build(&env, &["--run", "echo good >/state"]).success();
    let failing = ["--run", "echo bad >/state", "--run", "echo why >&2; exit 3"];
    build(&env, &[&failing[..], &["-q"]].concat()).exits_with(1).says("exited with 3\n  why");
    build(&env, &failing).exits_with(1).says("echo bad >/state (cached)");
    build(&env, &["--run", "sleep 600", "--timeout", "1s"]).exits_with(1).says("the time is up");

    let arguments =
        ["image", "build", "mine", "--from", "mine", "--run", "echo $((6*7)); sleep 600"];
    let mut hanging = env.spawn(&arguments);
    hanging.wait_for("42\n");
    hanging.signal(Signal::KILL);
    hanging.finish();
    wait_until("the step's sandbox has ended", || !env.has_process());
    env.stowbox(&["sweep"]).success();
    assert_eq!((inside(&env, "cat /state").as_str(), stored(&env)[1]), ("good\n", 0));
}

#[test]
#[ignore = "needs the registry: run scripts/test"]
fn a_step_reaches_a_private_host_only_if_it_is_named() {
    let env = TestEnv::new();
    let server = Server::start("registry_proxy.py", &[&published("").replace('/', "")]);
    let fetch = format!("http_proxy= wget -qO /got {}/v2/", server.url());
    build(&env, &["--run", &fetch]).exits_with(1);
    build(&env, &["--run", &fetch, "--allow", &server.address()]).success();
    assert_eq!(inside(&env, "cat /got"), "{}");
    assert_eq!(env.host("find state/images/layers -name hosts -o -name stowbox -o -name dev"), "");
}

#[test]
fn a_build_that_makes_no_sense_is_refused() {
    let env = TestEnv::new();
    env.write("broken", "FROM scratch\nENV A=\"b\n");
    for (arguments, fault) in [
        (&["host"][..], "another meaning"),
        (&["a/b"], "cannot name an image"),
        (&["mine"], "no Dockerfile and no base"),
        (&["mine", "--from", "host"], "cannot be pulled or built on"),
        (&["mine", "-f", "broken"], "Dockerfile, line 2: a quote is not closed"),
    ] {
        env.stowbox(&[&["image", "build"], arguments].concat()).exits_with(2).says(fault);
    }
    assert_eq!(names(&env), [""; 0]);
}
