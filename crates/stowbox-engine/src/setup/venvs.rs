//! Tells from a shell script where it will make virtual environments.

use std::path::{Component, PathBuf};

/// The options of `venv`, `virtualenv` and `uv venv` whose value is the next word.
const OPTIONS_WITH_VALUE: [&str; 3] = ["-p", "--python", "--prompt"];

/// Returns those that `script` names plainly, and that are below the folder in which it starts.
pub(super) fn made_by(script: &str) -> Vec<PathBuf> {
    let (mut cwd, mut made) = (PathBuf::new(), Vec::new());
    for command in script.replace(['"', '\''], "").split(|next| ";&|\n".contains(next)) {
        let words = command.split_whitespace().take_while(|word| !word.contains(['>', '#']));
        let words = Vec::from_iter(words.map(|word| word.trim_matches(['(', ')', '@'])));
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
    fn only_a_plain_path_in_the_project_is_taken() {
        for (script, made) in [
            ("python3 -m venv --clear ./.venv && .venv/bin/pip install a", &[".venv"][..]),
            ("cd api; uv venv -p 3.12 'env' >log; uv sync", &["api/env", "api/.venv"]),
            ("virtualenv ~/a; virtualenv /b; virtualenv $C; virtualenv ../d; virtualenv .", &[]),
            ("pip install virtualenv wheel # python -m venv a", &[]),
        ] {
            let made = Vec::from_iter(made.iter().map(std::path::PathBuf::from));
            assert_eq!(super::made_by(script), made, "{script}");
        }
    }
}
