//! `setup = "auto"` with each real package manager, which also writes the lock file.

use super::{Registry, TOKEN, config};
use crate::support::{Remote, TestEnv, required, text};

const AUTO: &str = "setup = 'auto'";
const PACKAGE_JSON: &str = r#"echo '{"dependencies": {"pad": "1.0.0"}}' > package.json"#;
const CARGO_PROJECT: &str = r#"mkdir src; touch src/lib.rs
    printf 'package = {name = "app", edition = "2021"}\ndependencies.pad = "1"' > Cargo.toml
    cargo generate-lockfile"#;
const USE_IN_NODE: &str = r#"node -p 'require("pad")'"#;
const USE_IN_PYTHON: &str = "python -c 'import pad; print(pad.WORD)'";

struct Project {
    env: TestEnv,
    registry: Registry,
    remote: Remote,
    options: Vec<String>,
}

impl Project {
    /// Commits what `script` writes. `tools` has a `bin` for that script and for the sandbox.
    fn new(tools: Option<&str>, script: &str) -> Self {
        let env = TestEnv::new();
        let registry = Registry::start(&env);
        let path = tools.map(|tools| format!("PATH={tools}/bin:$PATH")).unwrap_or_default();
        let script = format!("{path}\nREGISTRY={}\n{script}", registry.0.url());
        let remote = Remote::with(&env, "remote.git", &script);
        let mut options = vec![config(&env, AUTO).into(), format!("--repo={}", remote.path)];
        if let Some(tools) = tools {
            options.push(format!("--mount={tools}:/opt/tools"));
            options.push("--env=PATH=/opt/tools/bin:/opt/stowbox/bin:/usr/bin:/bin".into());
        }
        registry.requests();
        Self { env, registry, remote, options }
    }

    fn options<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        self.options.iter().map(String::as_str).chain(more.iter().copied()).collect()
    }

    /// Checks what holds for every tool. `using` prints `padded` if the package is installed.
    #[track_caller]
    fn assert_is_set_up_once(&self, using: &str) {
        let Self { env, registry, remote, .. } = self;
        let options = self.options(&["-w", "shop", "--branch", "work"]);
        let first = env.run(&options, &format!("{using}; echo work > work.txt")).success();
        assert_eq!(first.stdout(), "padded\n", "{first}");
        assert_ne!(registry.requests(), [""; 0]);

        let script = format!("{using}; git status --short; git add -A; git diff --cached --stat");
        let second = env.run(&options, &script).success().says("Setup is up to date");
        assert_eq!(second.stdout(), "padded\n", "{second}");
        assert_eq!(registry.requests(), [""; 0]);
        assert_eq!(remote.git(env, "diff --name-only main work"), "work.txt");
        let listed = format!("Registries open: {}\n", registry.0.address());
        env.run(&[&options[..], &["--allow=registries"]].concat(), "true").success().says(&listed);
        let with_token =
            format!("grep -rlF {TOKEN} state/workspaces state/caches state/logs || true");
        assert_eq!(env.host(&with_token), "");
    }
}

fn tools() -> String {
    required("STOWBOX_TEST_TOOLS")
}

fn npm_project() -> Project {
    let script = format!("{PACKAGE_JSON}; npm install --package-lock-only --no-audit");
    let mut project = Project::new(Some(&tools()), &script);
    project.options.push("--env=npm_config_fetch_retries=0".into());
    project
}

#[test]
#[ignore = "needs the package managers: run scripts/test"]
fn npm_installs_once_and_again_when_the_lock_file_changes() {
    let project = npm_project();
    project.assert_is_set_up_once(USE_IN_NODE);

    let options = project.options(&["-w", "shop", "--branch", "work"]);
    project.remote.push(&project.env, "work", "echo >> package-lock.json");
    project.registry.fail_next(100, 404);
    // The package now comes from the project's cache.
    project.env.run(&options, USE_IN_NODE).success().says("Setting up: npm ci");
}

#[test]
#[ignore = "needs the package managers: run scripts/test"]
fn npm_is_tried_again_after_a_503_but_not_after_a_404() {
    let project = npm_project();
    project.registry.fail_next(1, 404);
    let failed = project.env.run(&project.options(&[]), "echo job").exits_with(125);
    let failed = failed.says("setup failed: `npm ci` exited with 1").says("npm error code E404");
    assert_eq!((failed.stdout().as_str(), project.registry.requests().len()), ("", 1));

    project.registry.fail_next(2, 503);
    project.env.run(&project.options(&[]), USE_IN_NODE).success().says("trying again in 3s");
}

#[test]
#[ignore = "needs the package managers: run scripts/test"]
fn pnpm_installs_once() {
    let script = format!("{PACKAGE_JSON}; pnpm install --lockfile-only");
    Project::new(Some(&tools()), &script)
        .assert_is_set_up_once(&format!("{USE_IN_NODE}; test ! -e .pnpm-store"));
}

#[test]
#[ignore = "needs the package managers: run scripts/test"]
fn classic_yarn_installs_once() {
    let script = format!(
        "{PACKAGE_JSON}; npm_config_always_auth=true yarn --registry $REGISTRY/npm/; rm -r node_modules"
    );
    Project::new(Some(&tools()), &script).assert_is_set_up_once(USE_IN_NODE);
}

#[test]
#[ignore = "needs the package managers: run scripts/test"]
fn modern_yarn_installs_once_from_npms_registry() {
    let script = format!(
        "{PACKAGE_JSON}; touch yarn.lock
         YARN_NPM_REGISTRY_SERVER=$REGISTRY/npm YARN_UNSAFE_HTTP_WHITELIST=127.0.0.1 \
         YARN_NPM_AUTH_TOKEN={TOKEN} YARN_NPM_ALWAYS_AUTH=1 YARN_ENABLE_TELEMETRY=0 yarn install
         rm -r .yarn .pnp.*"
    );
    Project::new(Some(&required("STOWBOX_TEST_MODERN_YARN")), &script)
        .assert_is_set_up_once(&format!("yarn {USE_IN_NODE}"));
}

#[test]
#[ignore = "needs the package managers: run scripts/test"]
fn uv_installs_once() {
    let script = r#"printf '[project]\nname = "app"\nversion = "1"\ndependencies = ["pad"]' > pyproject.toml
        uv lock --no-python-downloads"#;
    Project::new(Some(&tools()), script).assert_is_set_up_once(USE_IN_PYTHON);
}

#[test]
#[ignore = "needs python3 with venv: run scripts/test"]
fn pip_gets_over_a_429_and_its_virtual_environment_is_on_path() {
    let project = Project::new(None, "echo pad > requirements.txt");
    project.registry.fail_next(1, 429);
    project.assert_is_set_up_once(USE_IN_PYTHON);
}

#[test]
fn cargo_fetches_from_a_mirror_and_again_when_the_cache_is_gone() {
    let project = Project::new(Some(&super::rust_folder()), CARGO_PROJECT);
    let using = "cargo tree --offline | grep -q 'pad v1'; echo padded";
    project.assert_is_set_up_once(using);

    project.env.host("rm -r state/caches");
    let options = project.options(&["-w", "shop", "--branch", "work"]);
    project.env.run(&options, using).success().says("Setting up: cargo fetch --locked");
    let mut with_no_cache = project.options(&["-w", "shop"]);
    with_no_cache.retain(|option| !option.starts_with("--repo"));
    project.env.run(&with_no_cache, using).success().says("Setting up");
}

#[test]
#[ignore = "needs the package managers: run scripts/test"]
fn two_tools_set_up_a_workdir_from_a_scoped_registry_in_two_runs_at_once() {
    let script = r#"touch Cargo.lock; mkdir web; cd web
        echo '{"dependencies": {"@acme/pad": "1.0.0"}}' > package.json
        printf '[project]\nname = "app"\nversion = "1"\ndependencies = ["pad"]' > pyproject.toml
        npm install --package-lock-only --no-audit --omit-lockfile-registry-resolved
        uv lock --no-python-downloads; cd ..
        sed -i 's/^registry/@acme:registry/' ~/.npmrc; echo registry=$REGISTRY/empty/ >> ~/.npmrc"#;
    let project = Project::new(Some(&tools()), script);
    let options = project.options(&["--workdir", "web", "--json"]);
    let job = r#"node -e 'require("@acme/pad")'; python -c 'import pad'; touch work"#;
    for run in [(); 2].map(|()| project.env.start_run(&options, job)) {
        let record = run.finish().success().json();
        let changed = format!("diff --name-only main {}", text(&record, "branch"));
        assert_eq!(project.remote.git(&project.env, &changed), "web/work");
    }
}

#[test]
fn a_missing_tool_is_named_with_what_to_do() {
    let env = TestEnv::new();
    env.write("shop/uv.lock", "");
    let options = [config(&env, AUTO), "--dir=shop", "--env=PATH=/nowhere"];
    (env.run(&options, "true").exits_with(125))
        .says("setup needs uv for `uv sync --frozen`, and the sandbox lacks it")
        .says("`home_tools`, or use an --image");
}
