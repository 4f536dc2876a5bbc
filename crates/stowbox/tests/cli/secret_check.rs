//! The check for secrets in all that leaves for the forge. Keys are made while a test runs.

use rustix::process::Signal;

use crate::lifecycle::signal_keeper;
use crate::pull_requests::FakeForge;
use crate::support::{Remote, TestEnv, text};

const PASSWORD: &str = "plum-tree-by-the-gate-71";
const MAKE_KEY: &str = "openssl genpkey -algorithm ed25519 -out";

/// Returns 36 letters and digits that look random, and are the same each time.
fn noise(env: &TestEnv, seed: &str) -> String {
    let digest =
        env.host(&format!("echo {seed} | openssl sha512 -binary | base64 | tr -d '+/\\n'"));
    digest[..36].to_owned()
}

fn github_token(env: &TestEnv) -> String {
    format!("ghp_{}", noise(env, "github"))
}

fn on_work<'a>(remote: &'a Remote, more: &[&'a str]) -> Vec<&'a str> {
    [&["--repo", &remote.path, "--branch", "work"], more].concat()
}

#[test]
fn the_rescue_holds_back_and_names_each_file_with_a_secret_and_delivers_the_rest() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let (token, attached) = (github_token(&env), noise(&env, "attached"));
    env.write("app.env", format!("NODE_ENV=test\nDB_PASSWORD={PASSWORD}\n"));
    env.write("key.txt", &attached);
    let script = format!(
        "echo ADMIN_PASSWORD=made-by-the-job-4 >.env; cp ~/.env home-copy; {MAKE_KEY} server.pem
         cp /inbox/attachments/key.txt attached-copy; printf '\\n%s\\n' $DB_PASSWORD >settings.py
         echo user:$DB_PASSWORD | base64 >encoded; echo 'login(\"{token}\")' >client.js
         echo $NODE_ENV >mode; printf 'NODE_ENV=test\\nAPI_KEY=put-yours-here\\n' >.env.example
         echo NODE_ENV=test >.env.test"
    );
    let options = on_work(&remote, &["--env-file", "app.env", "--attach", "key.txt"]);
    let mut output = env.run(&options, &script).success();

    assert_eq!(remote.files(&env, "work"), [".env.example", ".env.test", "README.md", "mode"]);
    for (file, detail) in [
        (".env", "line 1: the value of ADMIN_PASSWORD"),
        ("home-copy", "line "),
        ("server.pem", "line 1: private-key"),
        ("attached-copy", "line 1: the run's key"),
        ("settings.py", "line 2: the run's DB_PASSWORD"),
        ("encoded", "line 1: the run's DB_PASSWORD"),
        ("client.js", "line 1: github-pat"),
    ] {
        output = output.says(&format!("{file}: seems to hold a secret ({detail}"));
    }
    assert!(!output.stderr().contains(PASSWORD) && !output.stderr().contains(&token));
}

#[test]
fn a_copy_of_an_attached_key_of_any_format_is_held_back_and_one_of_other_files_is_not() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.host(&format!(
        "mkdir in; cd in; git-crypt keygen unlock; {MAKE_KEY} signing -outform DER
         head -c 64 /dev/urandom >raw; echo machine h login me password {PASSWORD} >.netrc
         (printf '\\211PNG\\r\\n'; head -c 300 /dev/urandom) >key.png
         echo 'Ask for a password' >spec.md; printf 'id,total\\n{},3\\n' >orders.csv",
        noise(&env, "order")
    ));
    let script = "cp -r /inbox/attachments/in/. .; base64 raw >encoded; mv .netrc login";
    env.run(&on_work(&remote, &["--attach", "in"]), script).success().says("raw: seems to hold");
    assert_eq!(remote.files(&env, "work"), ["README.md", "key.png", "orders.csv", "spec.md"]);
}

#[test]
fn keys_that_are_not_pem_text_and_files_of_logins_are_held_back() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let script = format!(
        "git-crypt init; git-crypt export-key exported; base64 exported >exported.txt
         openssl genrsa -out /tmp/k 2048; openssl rsa -in /tmp/k -outform DER -out pkcs8
         openssl rsa -in /tmp/k -traditional -outform DER -out pkcs1; base64 pkcs1 >pkcs1.txt
         openssl ecparam -name prime256v1 -genkey -noout -outform DER -out sec1
         echo tls.key: $(base64 -w0 /tmp/k) >secret.yaml
         openssl req -x509 -key /tmp/k -subj /CN=a -out /tmp/c; echo ca: $(base64 -w0 /tmp/c) >ca.yaml
         openssl x509 -in /tmp/c -outform DER -out ca.der; openssl rsa -in /tmp/k -pubout -outform DER -out public.der
         echo DB_PASSWORD_PROD={PASSWORD} >.env; echo A_PASSWORD={PASSWORD} >.dev.vars
         echo B_PASSWORD={PASSWORD} >.env.development.local; echo h:5432:db:me:{PASSWORD} >.pgpass
         echo machine h login me password {PASSWORD} >.netrc"
    );
    (env.run(&on_work(&remote, &[]), &format!("set -e; {script}")).success())
        .says("exported: seems to hold a secret (line 1: git-crypt-key");
    assert_eq!(remote.files(&env, "work"), ["README.md", "ca.der", "ca.yaml", "public.der"]);
}

#[test]
fn a_secret_variable_is_known_whatever_follows_in_its_name_and_setup_does_not_get_it() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let (token, hex) = (noise(&env, "header"), env.host("echo a | md5sum | cut -c-32"));
    let variables = format!(
        "DB_PASSWORD_PROD=Plumtree7!x\nAUTH_HEADER=Bearer {token}\nSITE_ADMIN_KEY={}\n\
         REDIS_URL=redis://:plum/tree8@h\nPGPASSWORD=plum71\n",
        hex.trim()
    );
    env.write("app.env", variables);
    let all = "$DB_PASSWORD_PROD$AUTH_HEADER$SITE_ADMIN_KEY$REDIS_URL$PGPASSWORD";
    env.write("s.toml", format!("setup = ['test -z \"{all}\"']"));
    let script = "for name in DB_PASSWORD_PROD AUTH_HEADER SITE_ADMIN_KEY REDIS_URL; do
        printenv $name | tee $name; done; env | grep PGPASSWORD | tee short; touch a";
    let options = on_work(&remote, &["--env-file", "app.env", "--config", "s.toml"]);
    let shown = env.run(&options, script).success().stdout();
    assert_eq!(shown.matches("[masked:").count(), 5, "{shown}");
    assert_eq!(remote.files(&env, "work"), ["README.md", "a"]);
}

#[test]
fn the_gateway_refuses_a_key_in_a_file_or_a_message_and_the_rescue_rebuilds_the_commits() {
    let env = TestEnv::new();
    let (remote, token) = (Remote::new(&env), github_token(&env));
    let id = env.create(&on_work(&remote, &[]));
    env.exec(&id, &format!("touch a; git add a; git commit -qm 'Use {token}'; git push"))
        .exits_with(1)
        .says("the message of commit");
    let added_and_removed = format!(
        "echo {token} >b; git add b; git commit -qm Add; echo clean >b; git commit -qam Clean; git push"
    );
    env.exec(&id, &added_and_removed).exits_with(1).says("b: seems to hold a secret");
    assert_eq!(remote.refs(&env), ["main"]);

    env.stowbox(&["stop", &id]).success();
    assert_eq!(remote.files(&env, "work"), ["README.md", "a", "b"]);
    let history = remote.git(&env, "log --all -p");
    assert!(history.contains("Use ***") && !history.contains(&token), "{history}");
}

#[test]
fn the_flag_admits_a_test_s_key_but_never_a_stored_secret() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.stowbox_with_input(&["secret", "set", "LOGIN", "--expose"], PASSWORD).success();
    let script = format!(
        "mkdir tests; {MAKE_KEY} tests/key.pem; {MAKE_KEY} other.pem; echo $LOGIN >tests/login; touch a"
    );
    (env.run(&on_work(&remote, &["-w", "demo", "--secret", "LOGIN"]), &script).success())
        .says("pass --allow-secrets-in tests/key.pem");
    assert_eq!(remote.files(&env, "work"), ["README.md", "a"]);

    let admitting = |path| on_work(&remote, &["-w", "demo", "--allow-secrets-in", path]);
    env.run(&admitting("*.pem"), "true").exits_with(125).says("is a pattern");
    env.run(&admitting("tests/*"), "true").success().says("tests/login: holds a secret's value");
    assert_eq!(remote.files(&env, "work"), ["README.md", "a", "tests/key.pem"]);
}

#[test]
fn what_the_base_holds_may_be_edited_and_copied_but_not_added_to() {
    let env = TestEnv::new();
    let base = format!("{MAKE_KEY} key.pem; echo DB_PASSWORD={PASSWORD} | tee .env >ci.env");
    let remote = Remote::with(&env, "remote.git", &base);
    let script =
        "sed 's/^/    /' key.pem >inline.yml; echo PORT=80 >>.env; echo $DB_PASSWORD >notes
                  echo $API_TOKEN >>ci.env";
    let variables = [format!("DB_PASSWORD={PASSWORD}"), format!("API_TOKEN={}", noise(&env, "a"))];
    env.run(&on_work(&remote, &["-e", &variables[0], "-e", &variables[1]]), script).success();
    assert_eq!(remote.git(&env, "diff --name-only main work"), ".env\ninline.yml\nnotes");
}

#[test]
fn the_pull_request_shows_no_secret_from_the_task_or_the_check_s_output() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let (token, made) = (github_token(&env), noise(&env, "made"));
    let (variable, task) = (format!("DB_PASSWORD={PASSWORD}"), format!("Log in with {token}"));
    let check = format!("echo checked $DB_PASSWORD {token}; cat /tmp/made.env /tmp/key.pem");
    let script = format!(
        "touch a; echo APP_SECRET={made} >/tmp/made.env; {MAKE_KEY} /tmp/key.pem; cat /tmp/key.pem"
    );
    let options = forge.options(&["-e", &variable, "--task", &task, "--check", &check]);
    let key = env.run(&options, &script).success().stdout();

    let opened = forge.pull_request();
    assert_eq!(text(&opened, "title"), "Log in with ***");
    assert!(text(&opened, "body").contains("checked [masked:DB_PASSWORD] ***\nAPP_SECRET=***"));
    let all = opened.to_string() + &forge.remote.git(&env, "log --all");
    for secret in [PASSWORD, &token, &made, key.lines().nth(1).unwrap()] {
        assert!(!all.contains(secret), "{secret} is in {all}");
    }
}

#[test]
fn text_with_a_secret_is_not_sent_to_github_s_api() {
    let mut env = TestEnv::new();
    let forge = FakeForge::start(&mut env, "github");
    let id = env.create(&forge.options(&["-e", &format!("DB_PASSWORD={PASSWORD}")]));
    env.exec(&id, "touch a; git add a; git commit -qm a; git push").success();
    let open_with = |body: &str| {
        let script = format!(
            r#"curl -s -w '%{{http_code}}' -H "Authorization: Bearer $GITHUB_TOKEN" {}/api/v3/repos/acme/shop/pulls \
               --json '{{"title": "a", "head": "work", "base": "main", "body": "{body}"}}'"#,
            forge.server.url()
        );
        env.exec(&id, &script).success().stdout()
    };
    for secret in [PASSWORD, &github_token(&env)] {
        let answer = open_with(&format!("Try\\n{secret}"));
        assert!(answer.ends_with("403") && answer.contains("seems to hold a secret"), "{answer}");
    }
    assert!(open_with("Try it").ends_with("201"));
}

#[test]
fn a_value_given_to_one_command_is_known_to_the_sweeper_and_to_a_later_run() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let options = on_work(&remote, &["-w", "demo"]);
    let id = env.create(&options);
    let (variable, script) =
        (format!("DB_PASSWORD={PASSWORD}"), "echo $DB_PASSWORD >conf; touch a");
    env.stowbox(&["exec", "-e", &variable, &id, "--", "sh", "-c", script]).success();
    signal_keeper(&env.show(&id), Signal::KILL);
    env.stowbox(&["sweep"]).success().says("conf: seems to hold a secret");

    assert_eq!(env.run(&options, "cat conf; touch b").success().stdout(), "[masked:DB_PASSWORD]\n");
    assert_eq!(remote.files(&env, "work"), ["README.md", "a", "b"]);
}

#[test]
fn nothing_is_pushed_while_the_run_s_secrets_cannot_be_unsealed() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.stowbox_with_input(&["secret", "set", "LOGIN", "--expose"], PASSWORD).success();
    let id = env.create(&on_work(&remote, &["--secret", "LOGIN"]));
    env.exec(&id, "echo $LOGIN >conf; touch a").success();
    env.host("mv state/key lost");
    signal_keeper(&env.show(&id), Signal::KILL);
    env.stowbox(&["stop", &id]).says("cannot unseal");
    assert_eq!(remote.refs(&env), ["main"]);

    env.host("mv lost state/key");
    env.stowbox(&["deliver", &id]).success().says("conf: holds a secret's value");
    assert_eq!(remote.files(&env, "work"), ["README.md", "a"]);
}

#[test]
fn a_file_that_was_held_back_stays_so_on_a_machine_that_does_not_know_its_secret() {
    let mut env = TestEnv::new().on_sqlite();
    let remote = Remote::new(&env);
    let (bucket, variable) = (env.make_folder("bucket"), format!("DB_PASSWORD={PASSWORD}"));
    env.set("STOWBOX_STORE", bucket.display());
    env.run(&on_work(&remote, &["-w=a", "-e", &variable]), "echo $DB_PASSWORD >conf; touch a")
        .success();

    env.set("STOWBOX_HOME", env.path("elsewhere").display());
    for _ in 0..2 {
        let run = env.run(&on_work(&remote, &["-w=a"]), "echo more >>conf; touch b");
        run.success().says("conf: seems to hold a secret");
        assert_eq!(remote.files(&env, "work"), ["README.md", "a", "b"]);
    }
    env.run(&on_work(&remote, &["-w=a", "--allow-secrets-in=conf"]), "echo clean >conf").success();
    assert_eq!(remote.file(&env, "work", "conf"), "clean");
}

#[test]
fn another_machine_holds_back_a_new_copy_of_a_secret_that_it_was_not_given() {
    let mut env = TestEnv::new().on_sqlite();
    let remote = Remote::new(&env);
    let (bucket, variable) = (env.make_folder("bucket"), format!("DB_PASSWORD={PASSWORD}"));
    env.set("STOWBOX_STORE", bucket.display());
    let keep = "echo db://me:$DB_PASSWORD@host >~/notes; touch a";
    env.run(&on_work(&remote, &["-w=a", "-e", &variable]), keep).success();

    env.set("STOWBOX_HOME", env.path("elsewhere").display());
    let run = env.run(&on_work(&remote, &["-w=a"]), "mv ~/notes copy; echo version-12 >b");
    run.success().says("copy: seems to hold a secret");
    assert_eq!(remote.files(&env, "work"), ["README.md", "a", "b"]);
}

#[test]
fn a_secret_in_a_deep_or_large_file_of_a_mount_is_held_back() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.write("conf/a/b/c/db.ini", format!("password = {PASSWORD}\n"));
    env.write("conf/large.ini", "# a comment\n".repeat(25_000) + "password = Quince-8-lane\n");
    let script = format!("echo {PASSWORD} >deep; echo Quince-8-lane >large; echo a comment >plain");
    env.run(&on_work(&remote, &["--mount=conf:/mnt/conf"]), &script).success();
    assert_eq!(remote.files(&env, "work"), ["README.md", "plain"]);
}

#[test]
fn a_secret_from_a_mount_in_utf16_or_in_wrapped_base64_is_held_back() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    env.write("db.ini", format!("host = db7\npassword = {PASSWORD}\n"));
    env.host("mkdir conf; echo 'password: Quince-8-lane' | iconv -t UTF-16 >conf/app.yml");
    let variable = format!("API_TOKEN={}{}", noise(&env, "a"), noise(&env, "b"));
    let script = format!(
        "sed -n 's/password = //p' /mnt/db.ini >copied; head -1 /mnt/db.ini >host
         echo Quince-8-lane >typed; echo $API_TOKEN | base64 >wrapped
         {MAKE_KEY} /tmp/key; iconv -t UTF-16 /tmp/key >wide; echo hello | iconv -t UTF-16 >text
         echo DB_PASSWORD=Medlar-row-5 >.env.development"
    );
    let options = ["--mount=db.ini:/mnt/db.ini", "--mount=conf:/mnt/conf", "-e", &variable];
    (env.run(&on_work(&remote, &options), &script).success())
        .says("wide: seems to hold a secret (line 1: private-key");
    assert_eq!(remote.files(&env, "work"), ["README.md", "host", "text"]);
}
