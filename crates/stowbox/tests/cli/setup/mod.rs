//! Setup, the package cache and `--allow registries`.

mod cache;
mod commands;
mod host_folders;
mod logins;
mod network;
mod secrets;
mod tools;
mod trust;

use reqwest::Method;

use crate::support::{Server, TestEnv, http};

const TOKEN: &str = "made-up-registry-token-7c1e90b2";

/// Writes a settings file, and returns the option that names it.
fn config(env: &TestEnv, text: &str) -> &'static str {
    env.write("settings.toml", text);
    "--config=settings.toml"
}

/// Returns the option for a setup of these commands.
fn commands(env: &TestEnv, commands: &[&str]) -> &'static str {
    config(env, &format!("setup = {}", serde_json::json!(commands)))
}

/// `registry.py`, which wants [`TOKEN`].
struct Registry(Server);

impl Registry {
    /// Starts it, and names it in the settings of npm, pip, uv and Cargo in the host's HOME.
    fn start(env: &TestEnv) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/setup/registry.py");
        let server = Server::start(script, &[TOKEN]);
        let (url, address) = (server.url(), server.address());
        env.write(
            "home/.npmrc",
            format!("registry={url}/npm/\r\n//{address}/npm/:_authToken={TOKEN}\r\n"),
        );
        let index = format!("http://me:{TOKEN}@{address}/simple/");
        env.write("home/.config/pip/pip.conf", format!("[global]\nindex-url = {index}\n"));
        env.write("home/.config/uv/uv.toml", format!("[[index]]\nurl = '{index}'\ndefault = true"));
        env.write(
            "home/.cargo/config.toml",
            format!(
                "source.crates-io.replace-with = 'our-mirror'
                 registries.our-mirror.index = 'sparse+{url}/cargo/'
                 registry.global-credential-providers = ['cargo:token']"
            ),
        );
        env.write(
            "home/.cargo/credentials.toml",
            format!("registries.our-mirror.token = '{TOKEN}'"),
        );
        Self(server)
    }

    /// Returns the requests since the last call, each as `METHOD PATH`.
    fn requests(&self) -> Vec<String> {
        serde_json::from_value(self.control("requests")).unwrap()
    }

    fn fail_next(&self, count: usize, status: u16) {
        self.control(&format!("fail/{status}/{count}"));
    }

    fn control(&self, path: &str) -> serde_json::Value {
        http(Method::GET, &format!("{}/control/{path}", self.0.url()), "", None)
    }

    /// Returns a shell command that fetches a package's page, with the sandbox's npm login.
    fn curl(&self, options: &str) -> String {
        format!(
            r#"curl -fsS -o /dev/null {options} {}/npm/pad \
               -H "Authorization: Bearer $(sed -n 's/.*_authToken=//p' /etc/stowbox/npmrc)""#,
            self.0.url()
        )
    }
}

/// Returns the folder of the toolchain that builds the tests.
fn rust_folder() -> String {
    let sysroot = std::process::Command::new("rustc").args(["--print", "sysroot"]).output();
    String::from_utf8(sysroot.unwrap().stdout).unwrap().trim().to_owned()
}
