//! Puts stowbox's own program into a sandbox.

use std::collections::BTreeSet;
use std::{fs, io};

use stowbox_sandbox::{Bind, GeneratedFile, Spec};

use crate::keeper::inside::ARGUMENT;
use crate::keeper::sandbox_kind::SandboxCapabilities;

pub(crate) const PROGRAM: &str = "/opt/stowbox/libexec/stowbox";
const WRAPPED_PROGRAM: &str = "/opt/stowbox/host/stowbox";

/// Returns the arguments that run one of stowbox's own commands inside.
pub(crate) fn own_command(name: &str) -> Vec<String> {
    [PROGRAM, ARGUMENT, name].map(String::from).into()
}

pub(crate) fn script(path: &str, text: &str) -> GeneratedFile {
    GeneratedFile { executable: true, ..GeneratedFile::new(path, text) }
}

/// Returns a script that hands its arguments on to `command`.
pub(crate) fn forwarder(path: &str, command: &str) -> GeneratedFile {
    script(path, &format!("#!/bin/sh\nexec {command} \"$@\"\n"))
}

/// Puts the `stowbox` command inside.
pub(crate) fn configure(guest: &SandboxCapabilities, is_on_image: bool, spec: &mut Spec) {
    spec.files.push(forwarder("/opt/stowbox/bin/stowbox", &format!("{PROGRAM} {ARGUMENT}")));
    if let Some(program) = guest.program {
        return spec.files.push(forwarder(PROGRAM, program));
    }
    // After an upgrade the path is the new program's, which sends the same requests.
    let program = fs::read_link("/proc/self/exe")
        .map(|path| path.to_string_lossy().replace(" (deleted)", ""));
    if let Some(program) = program.ok().filter(|path| fs::exists(path).unwrap_or(false)) {
        let wrapper = is_on_image.then(|| mount_libraries(spec)).flatten();
        let target = if wrapper.is_some() { WRAPPED_PROGRAM } else { PROGRAM };
        spec.binds.push(Bind::new(program, target, false));
        spec.files.extend(wrapper.map(|command| forwarder(PROGRAM, &command)));
    }
}

/// An image may have an older C library, or another. So the host's are mounted too, and a command that
/// runs the program with them is returned. A static program needs none.
fn mount_libraries(spec: &mut Spec) -> Option<String> {
    let libraries = loaded_libraries().ok()?;
    let (home, loader) = libraries.iter().find(|(_, name)| name.starts_with("ld-"))?;
    let folders: BTreeSet<_> = libraries.iter().map(|(folder, _)| folder.as_str()).collect();
    let inside = |folder: &str| format!("/opt/stowbox/host{folder}");
    spec.binds.extend(folders.iter().map(|folder| Bind::system(folder, inside(folder))));
    let (home, path) = (inside(home), Vec::from_iter(folders.into_iter().map(inside)).join(":"));
    Some(format!("{home}/{loader} --library-path {path} {WRAPPED_PROGRAM}"))
}

/// Returns the folder and the name of each shared library that this process has loaded.
pub(crate) fn loaded_libraries() -> io::Result<BTreeSet<(String, String)>> {
    let maps = fs::read_to_string("/proc/self/maps")?;
    let files = maps.lines().filter_map(|line| line[line.find('/')?..].rsplit_once('/'));
    let libraries = files.filter(|(_, name)| name.contains(".so"));
    Ok(libraries.map(|(folder, name)| (folder.into(), name.into())).collect())
}
