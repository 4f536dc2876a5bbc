//! Scratch folders, and ways to fill and compare them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use stowbox_agents::{
    AgentKind, AgentSetup, Applied, EnvVars, Error, Injection, InjectionPlan, ModelCredential,
    SandboxLayout, withdraw,
};
use tempfile::TempDir;

/// A folder with a `home`, a `project` and a `journal` in it.
pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        let scratch = Self(TempDir::new().unwrap());
        for folder in ["home", "project"] {
            fs::create_dir(scratch.path(folder)).unwrap();
        }
        scratch
    }

    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(path)
    }

    pub(crate) fn dir(&self, path: &str) -> Dir {
        Dir::open_ambient_dir(self.path(path), ambient_authority()).unwrap()
    }

    pub(crate) fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        self.write_mode(path, content, 0o644)
    }

    pub(crate) fn write_mode(
        &self,
        path: impl AsRef<Path>,
        content: impl AsRef<[u8]>,
        mode: u32,
    ) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        path
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub(crate) fn apply(&self, plan: &InjectionPlan) -> Result<Applied, Error> {
        plan.apply(&self.dir("home"), &self.dir("project"), &self.path("journal"))
    }

    pub(crate) fn withdraw(&self) -> Vec<PathBuf> {
        withdraw(&self.dir("home"), &self.dir("project"), &self.path("journal")).unwrap()
    }

    /// Every path under `folder`, with its mode and, for a regular file, its content.
    pub(crate) fn tree(&self, folder: &str) -> BTreeMap<PathBuf, (u32, String)> {
        let (root, mut tree) = (self.path(folder), BTreeMap::new());
        let mut pending = vec![root.clone()];
        while let Some(folder) = pending.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let metadata = path.symlink_metadata().unwrap();
                let content =
                    if metadata.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
                let entry = (metadata.permissions().mode(), content.escape_ascii().to_string());
                tree.insert(path.strip_prefix(&root).unwrap().into(), entry);
                pending.extend(metadata.is_dir().then_some(path));
            }
        }
        tree
    }
}

pub(crate) fn variables(pairs: &[(&str, &str)]) -> EnvVars {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

pub(crate) fn make_fifo(path: &Path) {
    rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RWXU).unwrap();
}

/// A folder that `scripts/test` names.
pub(crate) fn setting(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set: run scripts/test")).into()
}

/// Plans for an agent that is never run, and so need not be installed.
pub(crate) fn plan_for(kind: AgentKind, injection: &Injection) -> Result<InjectionPlan, Error> {
    let installed = serde_json::json!({"kind": kind, "version": "1.0.0", "folder": "/agent", "program": "agent"});
    let installed = serde_json::from_value(installed).unwrap();
    let env =
        variables(&[("ANTHROPIC_API_KEY", "the-real-key"), ("OPENAI_API_KEY", "the-real-key")]);
    let credential = ModelCredential::find(kind, None, &env, |_, _| Ok(None)).unwrap();
    InjectionPlan::new(
        injection,
        &SandboxLayout::default(),
        Some(AgentSetup { installed: &installed, credential: &credential, hook: &[] }),
    )
}
