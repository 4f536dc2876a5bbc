//! The systemd user timer that sweeps when no stowbox command does. It is offered, never installed.

use std::path::Path;

/// Where `systemctl enable` leaves its mark, below the user's configuration.
pub(crate) const ENABLED_MARK: &str = "systemd/user/timers.target.wants/stowbox-sweep.timer";

/// Returns the shell commands that install and start it. They may be indented. A variable with no
/// value here is one that must not be shown, and comes from the shell that runs them.
pub(crate) fn commands(
    config: &Path,
    program: &Path,
    variables: &[(&str, Option<&str>)],
) -> String {
    let folder = config.join("systemd/user");
    let unit = |kind: &str, lines: &[&str]| {
        let lines: String =
            lines.iter().map(|line| format!(" \\\n  {}", for_shell(line))).collect();
        let file = folder.join(format!("stowbox-sweep.{kind}"));
        format!("printf '%s\\n' > {}{lines}", for_shell(&file.to_string_lossy()))
    };
    let hidden = folder.join("stowbox-sweep.env");
    let (mut service, mut steps) =
        (vec!["[Service]".to_owned(), "Type=oneshot".into()], Vec::new());
    for (name, value) in variables {
        if let Some(value) = value {
            service.push(format!("Environment={}", for_unit(&format!("{name}={value}"))));
        } else {
            let file = hidden.to_string_lossy();
            service.push(format!("EnvironmentFile={}", file.replace('%', "%%")));
            steps.push(format!(
                "(umask 077; printf '{name}=%s\\n' \"${name}\" >> {})",
                for_shell(&file)
            ));
        }
    }
    service.push(format!("ExecStart={} sweep", for_unit(&program.to_string_lossy())));
    let timer = [
        "[Timer]",
        "OnStartupSec=1min",
        "OnUnitInactiveSec=5min",
        "[Install]",
        "WantedBy=timers.target",
    ];
    steps.insert(0, format!("mkdir -p {}", for_shell(&folder.to_string_lossy())));
    steps.extend([
        unit("service", &Vec::from_iter(service.iter().map(String::as_str))),
        unit("timer", &timer),
        "systemctl --user enable --now stowbox-sweep.timer".into(),
        "loginctl enable-linger".into(),
    ]);
    steps.join("\n")
}

fn for_shell(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn for_unit(text: &str) -> String {
    let escaped = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("\"{}\"", escaped.replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_must_not_be_shown_goes_from_the_shell_to_a_private_file() {
        let steps = commands("/c".as_ref(), "/p".as_ref(), &[("STOWBOX_DATABASE", None)]);
        let file = "/c/systemd/user/stowbox-sweep.env";
        let write = format!(
            r#"(umask 077; printf 'STOWBOX_DATABASE=%s\n' "$STOWBOX_DATABASE" >> '{file}')"#
        );
        assert_eq!(steps.lines().nth(1), Some(&*write));
        assert!(steps.contains(&format!("'EnvironmentFile={file}'")));
    }
}
