//! The package managers that setup knows: how each is recognised, and how it is run.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tool {
    Npm,
    Pnpm,
    ClassicYarn,
    ModernYarn,
    Uv,
    Pip,
    Cargo,
}

/// Tools of one ecosystem share their registries, and a folder is set up by at most one of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ecosystem {
    Node,
    Python,
    Rust,
}

impl Ecosystem {
    pub(super) const ALL: [Self; 3] = [Self::Node, Self::Python, Self::Rust];

    /// Says whether a file of this name decides what gets installed.
    pub(super) fn has_input(self, name: &str) -> bool {
        let names: &[&str] = match self {
            Self::Node => &[
                ".npmrc",
                ".yarnrc",
                ".yarnrc.yml",
                "npm-shrinkwrap.json",
                "package-lock.json",
                "package.json",
                "pnpm-lock.yaml",
                "pnpm-workspace.yaml",
                "yarn.lock",
            ],
            Self::Python if name.starts_with("requirements") => return name.ends_with(".txt"),
            Self::Python => &[
                ".python-version",
                "pyproject.toml",
                "setup.cfg",
                "setup.py",
                "uv.lock",
                "uv.toml",
            ],
            Self::Rust => &["Cargo.lock", "Cargo.toml"],
        };
        names.contains(&name)
    }
}

impl Tool {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Pnpm => "pnpm",
            Self::ClassicYarn | Self::ModernYarn => "yarn",
            Self::Uv => "uv",
            Self::Pip => "pip",
            Self::Cargo => "cargo",
        }
    }

    pub(super) fn ecosystem(self) -> Ecosystem {
        match self {
            Self::Npm | Self::Pnpm | Self::ClassicYarn | Self::ModernYarn => Ecosystem::Node,
            Self::Uv | Self::Pip => Ecosystem::Python,
            Self::Cargo => Ecosystem::Rust,
        }
    }

    /// Says whether what it installs lives in the package cache, and not in the project.
    pub(super) fn installs_into_cache(self) -> bool {
        matches!(self, Self::ModernYarn | Self::Cargo)
    }

    /// Returns the command that installs, as a person would type it. None rewrites a lock file.
    pub(super) fn command(self) -> &'static str {
        match self {
            Self::Npm => "npm ci",
            Self::Pnpm => "pnpm install --frozen-lockfile",
            Self::ClassicYarn => "yarn install --frozen-lockfile",
            Self::ModernYarn => "yarn install --immutable",
            Self::Uv => "uv sync --frozen",
            Self::Pip => "pip install -r requirements.txt",
            Self::Cargo => "cargo fetch --locked",
        }
    }

    /// Returns the shell script around [`Self::command`].
    pub(super) fn script(self) -> String {
        let command = self.command();
        match self {
            Self::Npm => format!("{command} --no-audit --no-fund --no-update-notifier"),
            // Without this, it asks before it replaces a `node_modules`.
            Self::Pnpm => format!("CI=true {command}"),
            // Its cache is not safe for two installs at once.
            Self::ClassicYarn => format!(
                r#"mkdir -p "$YARN_CACHE_FOLDER" &&
                   {command} --non-interactive --mutex "file:$YARN_CACHE_FOLDER/.mutex""#
            ),
            // Only pip's log tells an index that failed from one that lacks the package.
            Self::Pip => format!(
                r#"python3 -m venv --clear "$UV_PROJECT_ENVIRONMENT" && log=$(mktemp) || exit
                   echo '*' > "$UV_PROJECT_ENVIRONMENT/.gitignore"
                   "$UV_PROJECT_ENVIRONMENT/bin/python" -m {command} \
                       --no-input --disable-pip-version-check --log "$log" ||
                       {{ grep -o 'Could not fetch URL.*' "$log" >&2; exit 1; }}"#
            ),
            // Its telemetry's host would count as a registry.
            Self::ModernYarn => format!("YARN_ENABLE_TELEMETRY=0 {command}"),
            Self::Uv | Self::Cargo => command.to_owned(),
        }
    }

    /// Returns what must be installed, and a script that succeeds if it is.
    pub(super) fn requirement(self) -> (&'static str, String) {
        match self {
            // Each generation would rewrite the other's lock file.
            Self::ClassicYarn => ("Yarn 1", r"yarn --version | grep '^1\.'".into()),
            Self::ModernYarn => ("Yarn 2 or later", r"yarn --version | grep -v '^1\.'".into()),
            Self::Pip => ("python3 with venv", "python3 -c 'import ensurepip, venv'".into()),
            _ => (self.name(), format!("command -v {}", self.name())),
        }
    }
}
