//! Renders the lines that an injection adds to `.env` and `.gitconfig`.

use super::GitIdentity;
use crate::{EnvVars, Error, Result};

/// Renders variables so that a shell's `.` reads them back unchanged. So do dotenv libraries, except
/// where a value needs double quotes and holds `$` or a backquote, for which they share no escape.
pub(super) fn env_file(variables: &EnvVars) -> Result<String> {
    let line = |(name, value): (&String, &String)| {
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if value.contains('\0') {
            return Err(Error::invalid("variable", name, "holds a NUL character"));
        }
        // Such a name can be in an environment, but would spoil the file for a shell.
        if !is_word || name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
            return Ok(String::new());
        }
        if value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./:@%+,".contains(&byte)) {
            return Ok(format!("{name}={value}\n"));
        }
        Ok(match value.contains('\'') || value.ends_with('\\') {
            false => format!("{name}='{value}'\n"),
            true => format!("{name}=\"{}\"\n", escape(value, "\\\"$`")),
        })
    };
    variables.iter().map(line).collect()
}

pub(super) fn git_config(GitIdentity { name, email }: &GitIdentity) -> Result<String> {
    if let Some(value) = [name, email].into_iter().find(|value| value.contains(char::is_control)) {
        return Err(Error::invalid("the git identity", value, "holds a control character"));
    }
    let [name, email] = [name, email].map(|value| escape(value, "\\\""));
    Ok(format!("[user]\n\tname = \"{name}\"\n\temail = \"{email}\"\n"))
}

/// Puts a backslash before each of the `special` characters.
fn escape(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}
