//! Installing with the real npm, from a registry of static files on loopback.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::json;
use stowbox_agents::AgentKind::{Claude, Pi};
use stowbox_agents::{EnvVars, Error, Installs};

use crate::support::{Scratch, setting, variables};

const PACKAGE: &str = "@earendil-works/pi-coding-agent";

/// Serves a fake Pi 9.9.9, whose install script would make the file `script-ran`.
struct Registry {
    server: Child,
    env: EnvVars,
}

impl Registry {
    fn start(scratch: &Scratch) -> Self {
        let script = format!("touch {}", scratch.path("script-ran").display());
        let mut manifest =
            json!({"name": PACKAGE, "version": "9.9.9", "scripts": {"postinstall": script}});
        scratch.write("registry/package/package.json", manifest.to_string());
        scratch.write("registry/package/dist/cli.js", "");
        let folder = scratch.path("registry");
        assert!(
            Command::new("tar")
                .args(["czf", "pi.tgz", "package"])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );

        let mut server = Command::new("python3");
        server.args(["-u", "-m", "http.server", "--bind", "127.0.0.1", "0"]).current_dir(folder);
        let log = std::fs::File::create(scratch.path("requests")).unwrap();
        let mut server = server.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let greeting =
            BufReader::new(server.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let url = greeting.split(['(', ')']).nth(1).unwrap();
        manifest["dist"] = json!({"tarball": format!("{url}pi.tgz")});
        scratch.write(
            format!("registry/{PACKAGE}"),
            json!({"name": PACKAGE, "versions": {"9.9.9": manifest}}).to_string(),
        );

        scratch.write("home/.npmrc", format!("registry={url}\n"));
        let path = format!("{}:/usr/bin:/bin", setting("STOWBOX_TEST_NODE").display());
        Self {
            server,
            env: variables(&[("PATH", &path), ("HOME", &scratch.path("home").to_string_lossy())]),
        }
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.server.kill().unwrap();
        self.server.wait().unwrap();
    }
}

#[test]
#[ignore = "needs npm and Node 22: run scripts/test"]
fn racing_runs_install_once_over_a_killed_ones_remains_and_run_no_script() {
    let scratch = Scratch::new();
    let (registry, installs) = (Registry::start(&scratch), Installs::new(scratch.path("agents")));
    scratch.write("agents/pi/staging/tree/half", "");
    assert!(!installs.has(Pi, Some("9.9.9")));

    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| installs.ensure(Pi, Some("9.9.9"), &registry.env).unwrap());
        }
    });

    assert_eq!(scratch.read("requests").matches("pi.tgz").count(), 1);
    assert!(installs.has(Pi, Some("9.9.9")) && !installs.has(Pi, None));
    assert!(!scratch.path("script-ran").exists() && !scratch.path("agents/pi/9.9.9/half").exists());

    let error = installs.ensure(Pi, Some("9.9.8"), &registry.env).unwrap_err();
    assert!(error.to_string().contains("No matching version") && !error.is_temporary(), "{error}");
    assert_eq!(std::fs::read_dir(scratch.path("agents/pi")).unwrap().count(), 1);
    assert_eq!(installs.list().unwrap()[3].installed, ["9.9.9"]);
}

#[test]
fn a_missing_tool_or_a_loose_version_is_named() {
    let scratch = Scratch::new();
    let installs = Installs::new(scratch.path("agents"));
    let env = variables(&[("PATH", &scratch.path("bin").to_string_lossy())]);
    let refusal = |kind, version| installs.ensure(kind, version, &env).unwrap_err();

    assert!(matches!(refusal(Claude, None), Error::NoNpm { .. }));
    for version in ["latest", "^2.0.0", "../1.0.0", "1.0.0-a/b"] {
        assert!(matches!(refusal(Claude, Some(version)), Error::Invalid { .. }), "{version}");
    }
    assert_eq!(
        refusal(Pi, None).to_string(),
        "pi needs Node 22.19 or later, but there is none on PATH"
    );
    let old = r#"{"program": "/usr/bin/node", "version": "20.20.2", "libraries": []}"#;
    scratch.write_mode("bin/node", format!("#!/bin/sh\necho '{old}'"), 0o755);
    assert!(refusal(Pi, None).to_string().contains("bin/node"));
    assert!(!scratch.path("agents").exists());
}
