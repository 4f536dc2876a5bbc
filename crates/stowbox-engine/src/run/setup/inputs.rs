//! Reads a project's lock files and manifests, which are untrusted, from outside the sandbox.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use stowbox_files::{Entry, EntryKind, Folder, Root};
use stowbox_model::error::Result;
use stowbox_util::text::decode_lossy;

use super::environments::Environments;
use super::tool::{Ecosystem, Tool};

/// As much of a file as is searched for its format or for the files that it names.
const TEXT_BYTES: u64 = 1 << 20;
/// As much of an input as is hashed. Its length covers the rest.
const HASHED_BYTES: u64 = 64 << 20;
/// How far below a lock file the manifests of a workspace's members are looked for.
const SEARCH_DEPTH: usize = 3;
const MAX_INPUTS: usize = 4096;
/// These hold other projects' manifests.
const FOREIGN_FOLDERS: &[&str] = &["node_modules", "target", "vendor", "venv"];

/// The project's files. One that cannot be read counts as missing; its tool will say why.
pub(crate) struct ProjectFolder(Folder, Environments);

impl ProjectFolder {
    pub(crate) fn open(host_path: &Path) -> Result<Self> {
        Ok(Self(Folder::open(host_path, Root::Project)?, Environments::default()))
    }

    /// Notes that the sandbox sees these in place of the host folder's.
    pub(crate) fn mount(&mut self, environments: Environments) {
        self.1 = environments;
    }

    pub(crate) fn environments(&self) -> &Environments {
        &self.1
    }

    /// Returns the tools whose lock files are in `folder`.
    pub(super) fn tools_in(&self, folder: &Path) -> Vec<Tool> {
        let lock = |name: &str, tool| self.has_file(&folder.join(name)).then_some(tool);
        let is_modern = self.text(&folder.join("yarn.lock")).contains("\n__metadata:");
        let node = [
            lock("pnpm-lock.yaml", Tool::Pnpm),
            lock("yarn.lock", if is_modern { Tool::ModernYarn } else { Tool::ClassicYarn }),
            lock("package-lock.json", Tool::Npm),
            lock("npm-shrinkwrap.json", Tool::Npm),
        ];
        let declared = declared_manager(&self.text(&folder.join("package.json")));
        let node = node.into_iter().flatten().min_by_key(|tool| tool.name() != declared);
        let python = lock("uv.lock", Tool::Uv).or_else(|| lock("requirements.txt", Tool::Pip));
        [node, python, lock("Cargo.lock", Tool::Cargo)].into_iter().flatten().collect()
    }

    fn has_file(&self, path: &Path) -> bool {
        self.0.read(path).is_ok()
    }

    /// Returns the start of a file, or nothing.
    pub(super) fn text(&self, path: &Path) -> String {
        let mut bytes = Vec::new();
        if let Ok(file) = self.0.read(path) {
            let _ = file.take(TEXT_BYTES).read_to_end(&mut bytes);
        }
        decode_lossy(&bytes).into_owned()
    }

    /// Counts what a folder holds; a file counts as one. `None` means that it is not there.
    pub(super) fn count(&self, path: &str) -> Option<usize> {
        let entries = match self.1.locate(Path::new(path)) {
            Some((store, path)) => Folder::open(store, Root::Data).and_then(|it| it.list(path)),
            None => self.0.list(path),
        };
        entries.ok().map(|entries| entries.len())
    }

    /// Finds the lock files and manifests in and below `folder`, but not in `installed`.
    pub(super) fn manifests(
        &self,
        folder: &Path,
        ecosystems: &[Ecosystem],
        installed: &BTreeSet<PathBuf>,
    ) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        let mut pending = vec![(folder.to_owned(), 0)];
        while let Some((folder, depth)) = pending.pop().filter(|_| found.len() < MAX_INPUTS) {
            for Entry { name, kind, .. } in self.0.list(&folder).unwrap_or_default() {
                let (path, name) = (folder.join(&name), name.to_string_lossy());
                if kind == EntryKind::Directory {
                    let is_foreign = name.starts_with('.') || FOREIGN_FOLDERS.contains(&&*name);
                    if depth < SEARCH_DEPTH && !is_foreign && !installed.contains(&path) {
                        pending.push((path, depth + 1));
                    }
                } else if ecosystems.iter().any(|ecosystem| ecosystem.has_input(&name)) {
                    self.add_with_includes(path, &mut found);
                }
            }
        }
        found
    }

    /// Returns the files that words of a shell command name, such as a script that it runs, and those
    /// that such a script names in turn. What setup has made is no input.
    pub(super) fn named_in(
        &self,
        command: &str,
        installed: &BTreeSet<PathBuf>,
    ) -> BTreeSet<PathBuf> {
        let is_made = |path: &Path| path.ancestors().any(|folder| installed.contains(folder));
        let (mut found, mut pending) = (BTreeSet::new(), vec![command.to_owned()]);
        while let Some(text) = pending.pop() {
            let words = text.split(|c: char| c.is_whitespace() || "\"'=;&|<>()".contains(c));
            let names: BTreeSet<_> = words.flat_map(files_meant_by).collect();
            for path in names.into_iter().map(|name| without_dots(Path::new(name))) {
                if found.len() < MAX_INPUTS
                    && !found.contains(&path)
                    && !is_made(&path)
                    && self.has_file(&path)
                {
                    let text = self.text(&path);
                    let is_script = text.starts_with("#!")
                        || path.extension().is_none_or(|it| it == "sh" || it == "mk");
                    pending.extend(is_script.then_some(text));
                    self.add_with_includes(path, &mut found);
                }
            }
        }
        found
    }

    /// Adds a file and, if it lists requirements, those that it names with `-r` or `-c`.
    fn add_with_includes(&self, path: PathBuf, found: &mut BTreeSet<PathBuf>) {
        let mut pending = vec![path];
        while let Some(path) = pending.pop().filter(|_| found.len() < MAX_INPUTS) {
            let folder = path.parent().unwrap_or(&path).to_owned();
            let is_list = path.extension().is_some_and(|extension| extension == "txt");
            if found.insert(path.clone()) && is_list {
                let text = self.text(&path);
                let included = text.lines().filter_map(included_file).take(MAX_INPUTS);
                pending.extend(included.map(|name| without_dots(&folder.join(name))));
            }
        }
    }

    pub(super) fn hash(&self, path: &Path, hasher: &mut blake3::Hasher) {
        let Ok(file) = self.0.read(path) else { return };
        let length = file.metadata().map_or(0, |metadata| metadata.len());
        hasher.update(format!("{path:?} {length}\n").as_bytes());
        let _ = hasher.update_reader(file.take(HASHED_BYTES));
    }
}

/// A word of a command may be a file's name, or a program that reads files of fixed names.
fn files_meant_by(word: &str) -> Vec<&str> {
    let implied: &[&str] = match word {
        "make" => &["GNUmakefile", "Makefile", "makefile"],
        "just" => &["Justfile", "justfile"],
        "go" => &["go.mod", "go.sum"],
        "bundle" => &["Gemfile", "Gemfile.lock"],
        "composer" => &["composer.json", "composer.lock"],
        "poetry" => &["poetry.lock"],
        "pipenv" => &["Pipfile", "Pipfile.lock"],
        "bun" => &["bun.lock", "bun.lockb"],
        "mvn" | "./mvnw" => &["pom.xml"],
        "gradle" | "./gradlew" => &["build.gradle", "build.gradle.kts"],
        _ => &[],
    };
    [implied, &[word]].concat()
}

fn included_file(line: &str) -> Option<&str> {
    let flags = ["--requirement", "--constraint", "-r", "-c"];
    let rest = flags.iter().find_map(|flag| line.trim_start().strip_prefix(flag))?;
    rest.trim_start_matches('=').split_whitespace().next()
}

/// Gives a file one name, so that lists which include each other come to an end.
fn without_dots(path: &Path) -> PathBuf {
    path.iter().filter(|part| *part != ".").fold(PathBuf::new(), |mut plain, part| {
        if part != ".." || !plain.pop() {
            plain.push(part);
        }
        plain
    })
}

/// Returns the name in a `package.json`'s `packageManager`, or nothing.
fn declared_manager(manifest: &str) -> String {
    let manifest: serde_json::Value = serde_json::from_str(manifest).unwrap_or_default();
    let declared = manifest["packageManager"].as_str().unwrap_or_default();
    declared.split('@').next().unwrap_or_default().to_owned()
}
