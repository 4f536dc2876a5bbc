//! Settings for display, with the passwords in URLs hidden.

use serde::Serialize;
use serde_json::Value;
use url::Url;

use super::keys::Shape;
use super::setting::Setting;

/// One setting, for display.
#[derive(Debug, Clone, Serialize)]
pub struct ShownSetting {
    /// Its dotted name, such as `agent.model` or `env.NODE_ENV`.
    pub key: String,
    /// Its value. Paths are absolute, and a login in a URL is `***`.
    pub value: Value,
    /// `FILE:LINE`, the name of a variable, or `default`.
    pub source: String,
}

impl From<&Setting> for ShownSetting {
    fn from(setting: &Setting) -> Self {
        let mut value = setting.value.clone();
        hide_logins(&mut value, matches!(setting.key.shape, Shape::Command | Shape::Setup));
        Self { key: setting.name(), value, source: setting.source.to_string() }
    }
}

fn hide_logins(value: &mut Value, is_command: bool) {
    match value {
        Value::String(text) => {
            let mut parts = text.split("://");
            let first = parts.next().unwrap_or_default().to_owned();
            *text = parts.fold(first, |shown, rest| {
                let secret = secret_in(rest, shown.ends_with("ssh"), is_command);
                let rest = secret.map_or(rest.into(), |(start, end)| {
                    format!("{}***{}", &rest[..start], &rest[end..])
                });
                shown + "://" + &rest
            });
        }
        Value::Array(items) => items.iter_mut().for_each(|item| hide_logins(item, is_command)),
        Value::Object(table) => table.values_mut().for_each(|item| hide_logins(item, is_command)),
        _ => {}
    }
}

/// Finds the password in what follows a URL's `://`. A lone user name counts, as it is often a token.
///
/// `trust` shows these values, so what is hidden is never the real host, nor anything a shell would run.
fn secret_in(rest: &str, is_ssh: bool, is_command: bool) -> Option<(usize, usize)> {
    let word = rest.split(char::is_whitespace).next()?;
    // A password with a bare `/` or `#` spoils the URL, and is a password still.
    let is_sound = Url::parse(&format!("https://{word}")).is_ok();
    let authority = if is_sound { word.split(['/', '\\', '?', '#']).next()? } else { word };
    let login = &authority[..authority.rfind('@')?];
    let is_code = is_command && login.contains(|next| ";&|$`<>()'\"".contains(next));
    let start = login.find(':').map(|colon| colon + 1).or((!is_ssh).then_some(0))?;
    (!is_code).then_some((start, login.len()))
}
