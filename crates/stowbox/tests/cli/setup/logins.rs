//! A registry's login on a host that is a forge too.

use serde_json::json;

use super::{commands, config};
use crate::support::{Gitea, Remote, TestEnv, required};

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_registrys_login_neither_reads_nor_writes_a_repository_on_its_host() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    env.unset("GITEA_TOKEN");
    let (site, user) = (required("GITEA_URL"), required("GITEA_USER"));
    let repo = gitea.url.trim_start_matches(&site).trim_end_matches(".git");
    let (host, registry) = (site.trim_start_matches("http:"), format!("/api/packages/{user}/npm/"));
    let script = format!(
        r#"ask() {{ curl -s --path-as-is -o /dev/null -w '%{{http_code}} ' "$@" \
               -H "Authorization: Bearer $(sed -n 's/.*_authToken=//p' /etc/stowbox/npmrc)"; }}
           {{ ask {site}{registry}no-such-package
              for name in git-upload-pack x/security/audits/quick x/-/npm/v1/security/audits/quick; do
                  ask {site}/api/v1/repos{repo}/contents/$name --json '{{"content": "eA=="}}'
              done
              ask {site}/api/v1/repos{repo}/raw/README.md
              ask {site}{registry}..%2f..%2f..%2fv1/repos{repo}/raw/README.md
              ask '{site}{repo}.git/info/refs?service=git-upload-pack'; }} > answers"#
    );
    // npm takes a login for the registry's path, or for its whole host.
    for place in [&registry, "/"] {
        let login = format!("{host}{place}:_authToken={}", gitea.token);
        env.write("home/.npmrc", format!("registry={site}{registry}\n{login}\n"));
        let answers = env.run(&[commands(&env, &[&script])], "cat answers").success().stdout();
        assert_eq!(answers, format!("404 {}", "403 ".repeat(6)), "{place}");
    }
    assert_eq!(gitea.api("commits", None).as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs Gitea and the package managers: run scripts/test"]
fn npm_pip_uv_and_cargo_install_from_a_private_registry_of_gitea() {
    let env = TestEnv::new();
    let (site, token) = (required("GITEA_URL"), required("GITEA_TOKEN"));
    let (user, tools) = (required("GITEA_USER"), required("STOWBOX_TEST_TOOLS"));
    let owner = env.path("").file_name().unwrap().to_str().unwrap().to_lowercase();
    let organisation = json!({"username": owner, "visibility": "private"});
    let orgs = format!("{site}/api/v1/orgs");
    crate::support::http(reqwest::Method::POST, &orgs, &token, Some(organisation));

    let packages = format!("{site}/api/packages/{owner}");
    let index = format!("{packages}/pypi/simple").replace("://", &format!("://{user}:{token}@"));
    let place = packages.trim_start_matches("http:");
    env.write("home/.npmrc", format!("registry={packages}/npm/\n{place}/npm/:_authToken={token}"));
    env.write("home/.config/pip/pip.conf", format!("[global]\nindex-url = {index}\n"));
    env.write("home/.config/uv/uv.toml", format!("index-url = '{index}'"));
    env.write(
        "home/.cargo/config.toml",
        format!(
            "registries.own = {{index = 'sparse+{packages}/cargo/', token = 'Bearer {token}'}}
             registry.global-credential-providers = ['cargo:token']"
        ),
    );
    let rust = super::rust_folder();
    env.host(&format!(
        r#"PATH={tools}/bin:{rust}/bin:$PATH; mkdir -p pad/src pad/pad-1.0.0.dist-info; cd pad
           echo '{{"name": "@acme/pad", "version": "1.0.0"}}' > package.json; npm publish -s
           printf 'package = {{name = "pad", version = "1.0.0"}}' > Cargo.toml; touch src/lib.rs
           cargo publish -q --registry own --no-verify
           info=pad-1.0.0.dist-info wheel=pad-1.0.0-py3-none-any.whl
           printf 'Metadata-Version: 2.1\nName: pad\nVersion: 1.0.0\n' > $info/METADATA
           printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > $info/WHEEL
           touch pad.py $info/RECORD; python3 -m zipfile -c $wheel pad.py $info
           curl -fsS -u {user}:{token} {packages}/pypi -F content=@$wheel -F name=pad \
               -F version=1.0.0 -F sha256_digest=$(sha256sum $wheel | cut -c-64)"#
    ));
    let manifest = r#"package.name = "app"\ndependencies.pad = {version = "1", registry = "own"}"#;
    let script = format!("mkdir src; touch src/lib.rs; printf '{manifest}' > Cargo.toml");
    let remote = Remote::with(&env, "remote.git", &script);
    let setup = [
        "npm install --no-audit @acme/pad",
        "python3 -m venv by-pip && by-pip/bin/pip install --disable-pip-version-check pad",
        "uv pip install --no-python-downloads --target by-uv pad",
        "cargo fetch",
    ];
    let options = [
        commands(&env, &setup),
        &format!("--repo={}", remote.path),
        &format!("--mount={tools}:/opt/tools"),
        &format!("--mount={rust}:/opt/rust"),
        "--env=PATH=/opt/tools/bin:/opt/rust/bin:/usr/bin:/bin",
    ];
    let using = "ls node_modules/@acme/pad by-uv/pad.py; by-pip/bin/python -c 'import pad'
                 cargo tree --offline | grep 'pad v1'";
    env.run(&options, using).success();
}

#[test]
fn a_token_in_a_registrys_url_refuses_the_run_unless_the_user_passes_it() {
    const TOKEN: &str = "kQ7xLm2VbT9wRz4N";
    let mut env = TestEnv::new();
    let setup = config(&env, "setup = ['true']");
    for url in [format!("https://a.test/{TOKEN}/simple"), format!("https://a.test/?key={TOKEN}")] {
        env.set("PIP_INDEX_URL", &url);
        let refused = env.run(&[setup], "cat /etc/pip.conf").exits_with(125);
        let refused =
            refused.says("index-url for a.test seems to have a token in its path or query");
        assert!(!refused.to_string().contains(TOKEN));
        env.run(&[setup, &format!("--env=PIP_INDEX_URL={url}")], "true").success();
    }
}
