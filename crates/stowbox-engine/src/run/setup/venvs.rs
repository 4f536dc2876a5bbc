//! Finds where a shell script or a Makefile will make virtual environments.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use stowbox_files::Root;

/// The options of `venv`, `virtualenv` and `uv venv` whose value is the next word.
const OPTIONS_WITH_VALUE: [&str; 3] = ["-p", "--python", "--prompt"];
/// Bounds what variables that refer to each other can grow to.
const MAX_VALUE_BYTES: usize = 4096;

pub(super) type Command = Vec<String>;

/// Splits a script into commands, with the `variables` filled in that are known by then.
/// Those that it sets are added.
pub(super) fn commands(script: &str, variables: &mut BTreeMap<String, String>) -> Vec<Command> {
    let mut commands = Vec::new();
    for command in script.replace(['"', '\''], "").split(|next| ";&|\n".contains(next)) {
        let command = expand(command, variables);
        let words = command.split_whitespace().take_while(|word| !word.contains(['>', '#']));
        let words = Vec::from_iter(words.map(|word| word.trim_matches(['(', ')', '@'])));
        let assigned = match words[..] {
            [name, "?=", _] if variables.contains_key(name) => Vec::new(),
            [name, "=" | ":=" | "?=", value] => vec![(name, value)],
            _ => words.iter().filter_map(|word| word.split_once('=')).collect(),
        };
        for (name, value) in assigned.into_iter().filter(|it| it.1.len() <= MAX_VALUE_BYTES) {
            variables.insert(name.trim_end_matches([':', '?']).into(), value.into());
        }
        let words = words.into_iter().skip_while(|word| word.contains('='));
        commands.push(words.map(str::to_owned).collect());
    }
    commands
}

/// Fills in `$NAME`, `${NAME}`, `${NAME:-DEFAULT}` and `$(NAME)`. An unknown one keeps its `$`.
fn expand(text: &str, variables: &BTreeMap<String, String>) -> String {
    let mut parts = text.split('$');
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let enclosed = part.strip_prefix(['{', '(']).and_then(|rest| rest.split_once(['}', ')']));
        let end = part.find(|next: char| !next.is_alphanumeric() && next != '_');
        let (name, rest) = enclosed.unwrap_or(part.split_at(end.unwrap_or(part.len())));
        let (name, default) = name.split_once(":-").unwrap_or((name, "$"));
        expanded += match name {
            "PWD" | "pwd" | "CURDIR" => ".",
            "HOME" => "~",
            _ => variables.get(name).map_or(default, String::as_str),
        };
        expanded += rest;
    }
    expanded
}

/// Returns the paths from HOME that the words of a command name.
pub(super) fn named_in_home(command: &Command) -> impl Iterator<Item = PathBuf> {
    let is_bare_cd = command == &["cd"];
    let paths = command.iter().filter_map(|word| word.rsplit('=').next()).map(Path::new);
    let within = paths.filter_map(|path| {
        path.strip_prefix("~").or(path.strip_prefix(Root::Home.mount_point())).ok()
    });
    within.map(Path::to_owned).chain(is_bare_cd.then(PathBuf::new))
}

/// Returns the virtual environments that a script's commands make below the project's root.
pub(super) fn made_by(commands: &[Command]) -> Vec<PathBuf> {
    let (mut cwd, mut made) = (PathBuf::new(), Vec::new());
    for command in commands {
        let words = Vec::from_iter(command.iter().map(String::as_str));
        let rest = match words[..] {
            ["cd", folder] => {
                cwd.push(folder);
                continue;
            }
            ["uv", "sync", ..] => &[][..],
            [_, "-m", "venv" | "virtualenv", ..] => &words[3..],
            ["uv", "venv", ..] => &words[2..],
            ["virtualenv", ..] => &words[1..],
            _ => continue,
        };
        let is_value = |index: usize| index > 0 && OPTIONS_WITH_VALUE.contains(&rest[index - 1]);
        let named =
            (0..rest.len()).find(|index| !rest[*index].starts_with('-') && !is_value(*index));
        let path = cwd.join(named.map_or(".venv", |index| rest[index]));
        let path = path.strip_prefix(Root::Project.mount_point()).unwrap_or(&path);
        let parts = path.components().filter(|part| *part != Component::CurDir);
        let is_plain = |part: Component| {
            let has_no_expansion =
                !part.as_os_str().to_string_lossy().contains(['$', '~', '`', '*']);
            matches!(part, Component::Normal(_)) && has_no_expansion
        };
        if parts.clone().count() > 0 && parts.clone().all(is_plain) {
            made.push(parts.collect());
        }
    }
    made
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_known_path_in_the_project_is_taken() {
        for (script, made) in [
            ("python3 -m venv --clear ./.venv && .venv/bin/pip install a", &[".venv"][..]),
            ("cd api; uv venv -p 3.12 'env' >log; uv sync", &["api/env", "api/.venv"]),
            ("virtualenv ~/a; virtualenv /b; virtualenv $C; virtualenv ../d; virtualenv .", &[]),
            ("V=a; export W=$V/b; virtualenv $W; uv venv ${X:-c}", &["a/b", "c"]),
            ("V := a\nV ?= b\nall:\n\t$(PY) -m venv $(CURDIR)/$(V)", &["a"]),
            ("A=1 virtualenv /workspace/a; virtualenv $(mktemp -d) $HOME/b", &["a"]),
            ("pip install virtualenv wheel # python -m venv a", &[]),
        ] {
            let made = Vec::from_iter(made.iter().map(std::path::PathBuf::from));
            let commands = super::commands(script, &mut Default::default());
            assert_eq!(super::made_by(&commands), made, "{script}");
        }
    }
}
