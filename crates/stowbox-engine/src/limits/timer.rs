//! The systemd user timer that sweeps when no stowbox command does. It is offered, never installed.

use std::path::Path;

/// Where `systemctl enable` leaves its mark, below the user's configuration.
pub(crate) const ENABLED_MARK: &str = "systemd/user/timers.target.wants/stowbox-sweep.timer";

/// Returns the shell commands that install and start it. They may be indented.
pub(crate) fn commands(config: &Path, program: &Path, state: &Path, path: &str) -> String {
    let folder = config.join("systemd/user");
    let unit = |kind: &str, lines: &[&str]| {
        let lines: String =
            lines.iter().map(|line| format!(" \\\n  {}", for_shell(line))).collect();
        let file = folder.join(format!("stowbox-sweep.{kind}"));
        format!("printf '%s\\n' > {}{lines}", for_shell(&file.to_string_lossy()))
    };
    let service = [
        "[Service]",
        "Type=oneshot",
        &format!("Environment={}", for_unit(&format!("STOWBOX_HOME={}", state.display()))),
        &format!("Environment={}", for_unit(&format!("PATH={path}"))),
        &format!("ExecStart={} sweep", for_unit(&program.to_string_lossy())),
    ];
    let timer = [
        "[Timer]",
        "OnStartupSec=1min",
        "OnUnitInactiveSec=5min",
        "[Install]",
        "WantedBy=timers.target",
    ];
    [
        &format!("mkdir -p {}", for_shell(&folder.to_string_lossy())),
        &unit("service", &service),
        &unit("timer", &timer),
        "systemctl --user enable --now stowbox-sweep.timer",
        "loginctl enable-linger",
    ]
    .join("\n")
}

fn for_shell(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn for_unit(text: &str) -> String {
    let escaped = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("\"{}\"", escaped.replace('%', "%%"))
}
