//! Brings toolchains from the user's home into the `host` image.
//!
//! Invariant: only folders of programs and libraries are shown, never the folder that holds a
//! tool's settings and logins. Each keeps its path, which scripts and libraries have written in them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use stowbox_model::error::{Error, Result};
use stowbox_model::request::image::HomeTool;
use stowbox_model::variables::Variables;
use stowbox_sandbox::Bind;

/// What a sandbox needs in order to run one.
pub(crate) struct Toolchain {
    pub(crate) binds: Vec<Bind>,
    /// The folder for `PATH`.
    pub(crate) programs: PathBuf,
    pub(crate) variables: BTreeMap<String, String>,
}

/// Says how to get a missing `program`, or any program at all, from a tool that is not brought in.
pub(crate) fn hint(
    program: Option<&str>,
    enabled: &[HomeTool],
    host: &Variables,
) -> Option<String> {
    let has_it = |tool: &HomeTool| {
        let toolchain = find(*tool, host).filter(|_| !enabled.contains(tool));
        toolchain.is_some_and(|it| program.is_none_or(|name| it.programs.join(name).is_file()))
    };
    let names: Vec<_> = HomeTool::ALL.into_iter().filter(has_it).map(HomeTool::name).collect();
    (!names.is_empty()).then(|| {
        format!(
            "A sandbox cannot see your home, where {} is. The setting `home_tools = {names:?}` \
             brings it in, read-only.",
            program.map_or_else(|| names.join(", "), str::to_owned)
        )
    })
}

/// Behind a link, a tool may have been built for either path.
fn show(paths: [PathBuf; 3]) -> Vec<Bind> {
    let both = paths.into_iter().filter_map(|path| Some([path.canonicalize().ok()?, path]));
    let distinct: BTreeSet<_> = both.flatten().collect();
    distinct.iter().map(|path| Bind::new(path, path, false)).collect()
}

fn first_word(file: &Path) -> Option<String> {
    fs::read_to_string(file).ok()?.split_whitespace().next().map(str::to_owned)
}

/// Picks the version on the caller's `PATH`, else the newest that fits `wanted`, else the newest.
fn choose_version(versions: &Path, wanted: Option<String>, host: &Variables) -> Option<PathBuf> {
    let wanted = wanted.map(|version| format!("{}.", version.trim_start_matches('v')));
    let rank = |folder: &PathBuf| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let version = format!("{}.", name.trim_start_matches('v'));
        let mut path = host.get("PATH").unwrap_or_default().split(':');
        let numbers: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
        let fits = wanted.as_ref().is_some_and(|wanted| version.starts_with(wanted));
        (path.any(|entry| Path::new(entry).starts_with(folder)), fits, numbers)
    };
    let all = fs::read_dir(versions).ok()?.flatten().map(|entry| entry.path());
    all.filter(|folder| folder.join("bin").is_dir()).max_by_key(rank)
}

pub(crate) fn require(tool: HomeTool, host: &Variables) -> Result<Toolchain> {
    find(tool, host).ok_or_else(|| {
        Error::invalid(format_args!("{} has no toolchain in your home", tool.name()))
            .with_hint("Install one, or take it out of `home_tools`.")
    })
}

fn find(tool: HomeTool, host: &Variables) -> Option<Toolchain> {
    let folder = |variable, usual| {
        let path = host.path(variable).or_else(|| Some(host.path("HOME")?.join(usual)));
        path.filter(|path| path.is_absolute() && path.is_dir())
    };
    let version = match tool {
        HomeTool::Rustup => {
            let rustup = folder("RUSTUP_HOME", ".rustup")?;
            let programs = folder("CARGO_HOME", ".cargo")?.join("bin");
            let shown = [programs.clone(), rustup.join("toolchains"), rustup.join("settings.toml")];
            let variables = [("RUSTUP_HOME".into(), rustup.to_str()?.into())].into();
            let binds = programs.is_dir().then(|| show(shown))?;
            return Some(Toolchain { binds, programs, variables });
        }
        HomeTool::Nvm => {
            let nvm = folder("NVM_DIR", ".nvm")?;
            let wanted = first_word(&nvm.join("alias/default"));
            choose_version(&nvm.join("versions/node"), wanted, host)?
        }
        HomeTool::Pyenv => {
            let pyenv = folder("PYENV_ROOT", ".pyenv")?;
            let wanted = host.get("PYENV_VERSION").and_then(|it| it.split(':').next());
            let wanted = wanted.map(str::to_owned).or_else(|| first_word(&pyenv.join("version")));
            choose_version(&pyenv.join("versions"), wanted, host)?
        }
    };
    let binds = show(["bin", "lib", "include"].map(|name| version.join(name)));
    Some(Toolchain { binds, programs: version.join("bin"), variables: BTreeMap::new() })
}
