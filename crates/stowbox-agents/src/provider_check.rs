//! Refuses a run whose user has pointed the agent at a provider that the run would not use.
//!
//! Continuing would send their code to another company, with whatever key is found.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::PathBuf;

use serde_json::{Map, Value, json};
use stowbox_util::text::decode;

use crate::credential::{Redirect, provider, variable};
use crate::error::IoContext;
use crate::settings_file::Syntax;
use crate::{AgentKind, EnvVars, Error, Result};

/// Fails if the host's variables or settings file, or the run's `env` or `settings`, choose a
/// provider that a run cannot follow. A `model` that names its provider overrides them all.
pub fn check_provider(
    kind: AgentKind,
    model: Option<&str>,
    host: &EnvVars,
    env: &EnvVars,
    settings: &Map<String, Value>,
) -> Result<()> {
    let agent = kind.agent();
    let Some(own) = agent.provider() else { return Ok(()) };
    if provider::split(model.unwrap_or_default()).0.is_some() {
        return Ok(());
    }
    let mut sources = vec![
        ("your environment".to_owned(), json!({"env": host})),
        ("the run's variables".to_owned(), json!({"env": env})),
        ("agent.settings".to_owned(), settings.clone().into()),
    ];
    sources.extend(agent.host_settings(host).map(read).transpose()?.flatten());
    for (place, settings) in sources {
        for redirect in agent.redirects(&settings) {
            let (choice, variable) = match redirect {
                Redirect::Provider(choice) => (choice, None),
                Redirect::Url { variable: name, .. } if variable(host, name).is_some() => continue,
                Redirect::Url { url, .. } if url == own.url => continue,
                // The URL may hold a password.
                Redirect::Url { variable, .. } => ("the base URL".into(), Some(variable)),
            };
            let provider = own.name;
            return Err(Error::OtherProvider { agent: kind, choice, place, variable, provider });
        }
    }
    Ok(())
}

fn read(path: PathBuf) -> Result<Option<(String, Value)>> {
    let bytes = match std::fs::read(&path) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
        read => read.cannot("read", &path)?,
    };
    let text = decode(&bytes).cannot("read", &path)?;
    // A parser's message quotes the file, which may hold a key.
    let settings = (Syntax::of(&path).parse(&text))
        .map_err(|_| Error::malformed(&path, "it may name a provider, but does not parse"))?;
    Ok(Some((path.display().to_string(), settings)))
}
