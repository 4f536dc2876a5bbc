//! Reads the files that an injection names.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use stowbox_util::text::decode;

use super::Injection;
use crate::error::IoContext;
use crate::layout::InjectedFile;
use crate::{Error, Result, beneath};

const DEFAULT_PROMPT: &str = include_str!("../../assets/system-prompt.txt");
const BUILT_IN_SKILLS: [(&str, &str); 4] = [
    ("stowbox-branch", include_str!("../../assets/skills/branch.md")),
    ("stowbox-learnings", include_str!("../../assets/skills/learnings.md")),
    ("stowbox-memory", include_str!("../../assets/skills/memory.md")),
    ("stowbox-sandbox", include_str!("../../assets/skills/sandbox.md")),
];
const MAX_TEXT: u64 = 1 << 20;
/// The size limit of one skill or script.
pub(super) const MAX_SIZE: u64 = 32 << 20;
const MAX_SKILL_ENTRIES: usize = 10_000;

/// The content of an injection. Paths are relative to a folder of skills, commands or scripts.
pub struct Sources {
    /// The user's system prompt, or else the default.
    pub system_prompt: String,
    /// The text for `CLAUDE.md` or its equivalent.
    pub instructions: Option<String>,
    /// Each skill's files, by its name. The built-in ones are among them.
    pub skills: BTreeMap<String, Vec<InjectedFile>>,
    /// The skills that the user named.
    pub own_skills: Vec<String>,
    /// The slash commands.
    pub commands: Vec<InjectedFile>,
    /// The programs for `PATH`.
    pub scripts: Vec<InjectedFile>,
}

impl Sources {
    /// Reads and checks all that `injection` names.
    pub fn read(injection: &Injection) -> Result<Self> {
        let built_in = |(name, text): (&str, &str)| {
            (name.into(), vec![InjectedFile::text(format!("{name}/SKILL.md"), text)])
        };
        let mut skills = BTreeMap::from(BUILT_IN_SKILLS.map(built_in));
        let mut own_skills = Vec::new();
        for (name, folder) in by_name("skill", &injection.skills, Path::file_name)? {
            skills.insert(name.clone(), read_skill(&name, folder)?);
            own_skills.push(name);
        }
        let commands = by_name("command", &injection.commands, Path::file_stem)?;
        let command = |(name, path)| Ok(InjectedFile::text(format!("{name}.md"), read_text(path)?));
        let scripts = by_name("script", &injection.scripts, Path::file_name)?;
        let text = |path: &Option<PathBuf>| path.as_deref().map(read_text).transpose();
        Ok(Self {
            system_prompt: text(&injection.system_prompt)?.unwrap_or_else(|| DEFAULT_PROMPT.into()),
            instructions: text(&injection.instructions)?,
            skills,
            own_skills,
            commands: commands.into_iter().map(command).collect::<Result<_>>()?,
            scripts: scripts.into_iter().map(read_script).collect::<Result<_>>()?,
        })
    }

    /// Each command's text by its name, without front matter.
    pub(super) fn command_bodies(&self) -> BTreeMap<String, String> {
        let body = |file: &InjectedFile| {
            let text = String::from_utf8_lossy(&file.bytes);
            let body = text.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---\n"));
            let name = file.path.with_extension("").display().to_string();
            (name, body.map_or(&*text, |(_, body)| body).trim().into())
        };
        self.commands.iter().map(body).collect()
    }
}

fn by_name<'a>(
    what: &'static str,
    paths: &'a [PathBuf],
    name: fn(&Path) -> Option<&std::ffi::OsStr>,
) -> Result<BTreeMap<String, &'a Path>> {
    let mut named = BTreeMap::new();
    for path in paths {
        let refuse = |problem: String| Error::invalid(what, &path.to_string_lossy(), problem);
        let name = name(path)
            .and_then(|name| name.to_str())
            .filter(|name| !name.contains(char::is_control));
        let name = name.ok_or_else(|| refuse("has no usable name".into()))?;
        if let Some(other) =
            named.insert(name.to_owned(), path.as_path()).filter(|other| other != path)
        {
            return Err(refuse(format!("has the same name as {}", other.display())));
        }
    }
    Ok(named)
}

fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = || {
        let path = path.canonicalize()?;
        let folder = Dir::open_ambient_dir(path.parent().unwrap_or(&path), ambient_authority())?;
        beneath::read(&folder, Path::new(path.file_name().unwrap_or_default()), limit)
    };
    Ok(read().cannot("read", path)?.bytes)
}

fn read_text(path: &Path) -> Result<String> {
    let bytes = read_file(path, MAX_TEXT)?;
    let text = decode(&bytes).map_err(|error| Error::malformed(path, error))?;
    Ok(text.replace("\r\n", "\n"))
}

fn read_script((name, path): (String, &Path)) -> Result<InjectedFile> {
    if name == "stowbox" {
        return Err(Error::invalid("script", &path.to_string_lossy(), "would hide stowbox itself"));
    }
    let mut bytes = read_file(path, MAX_SIZE)?;
    // The kernel cannot run a script whose first line has a byte order mark or a carriage return.
    if let Ok(text) = decode(&bytes)
        && text.starts_with("#!")
    {
        let is_crlf = text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
        bytes = if is_crlf { text.replace("\r\n", "\n") } else { text.into_owned() }.into_bytes();
    }
    Ok(InjectedFile { path: name.into(), bytes, mode: 0o755 })
}

/// Reads a whole skill. A link counts as the file that it leads to, if that is in the skill.
fn read_skill(name: &str, folder: &Path) -> Result<Vec<InjectedFile>> {
    let root =
        Dir::open_ambient_dir(folder, ambient_authority()).cannot("open the skill", folder)?;
    let refuse = |problem: &str| Err(Error::invalid("skill", &folder.to_string_lossy(), problem));
    let (mut files, mut size) = (Vec::new(), 0);
    let (mut pending, mut entries) = (vec![PathBuf::new()], 0);
    while let Some(inner) = pending.pop() {
        let list = || root.read_dir(Path::new(".").join(&inner))?.collect::<io::Result<Vec<_>>>();
        for entry in list().cannot("list", folder.join(&inner))? {
            let path = inner.join(entry.file_name());
            entries += 1;
            if entry.file_name() == ".git" {
                continue;
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(path);
            } else {
                let content =
                    beneath::read(&root, &path, MAX_SIZE).cannot("read", folder.join(&path))?;
                size += content.bytes.len() as u64;
                files.push(InjectedFile {
                    path: Path::new(name).join(path),
                    bytes: content.bytes,
                    mode: content.mode,
                });
            }
            if size > MAX_SIZE || entries > MAX_SKILL_ENTRIES {
                return refuse("holds more than 32 MiB or 10,000 files");
            }
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    let Some(manifest) =
        files.iter_mut().find(|file| file.path == Path::new(name).join("SKILL.md"))
    else {
        return refuse("has no SKILL.md");
    };
    // Agents find no front matter behind a byte order mark.
    if let Ok(text) = decode(&manifest.bytes) {
        manifest.bytes = text.into_owned().into_bytes();
    }
    Ok(files)
}
