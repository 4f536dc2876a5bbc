//! A run's trace as a place to log to: its file, and the secrets that must stay out of it.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use stowbox_egress::Masker;
use stowbox_git::secrets::secrets_in_variable;
use stowbox_model::names::RunId;
use stowbox_model::variables::Variables;
use tracing::{Span, error_span};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::LookupSpan;

use super::file;
use crate::state::home::Home;

/// Secrets that are looked for only when a line needs them, which spares a short run the cost.
pub(super) struct LazyMasker(LazyLock<Option<Masker>, Box<dyn FnOnce() -> Option<Masker> + Send>>);

impl LazyMasker {
    /// `secrets` returns names and values.
    pub(super) fn new(secrets: impl FnOnce() -> Vec<(String, String)> + Send + 'static) -> Self {
        Self(LazyLock::new(Box::new(|| Masker::new(secrets()).ok())))
    }

    pub(super) fn mask(&self, text: &str) -> String {
        self.0.as_ref().map_or("[masked]".into(), |masker| masker.mask(text).into())
    }
}

/// Returns the names and values of what looks secret in `variables`.
pub(crate) fn secrets_in(variables: &Variables) -> Vec<(String, String)> {
    let secrets = variables.0.iter().flat_map(|(name, value)| {
        secrets_in_variable(name, value).into_iter().map(|secret| (name.clone(), secret))
    });
    secrets.collect()
}

#[derive(Clone)]
pub(crate) struct Trace {
    pub(super) id: RunId,
    /// A server in a cluster has no file, since the next request may reach another server.
    pub(super) path: Option<PathBuf>,
    output_masker: Masker,
    credentials: Arc<LazyMasker>,
}

impl Trace {
    /// `output_masker` is the run's own, which learns new secrets as the run goes on.
    /// `credentials` returns those that it has from the start, in the sandbox or outside.
    pub(crate) fn new(
        home: &Home,
        id: &RunId,
        output_masker: Masker,
        credentials: impl FnOnce() -> Vec<(String, String)> + Send + 'static,
    ) -> Self {
        let path = (!home.capabilities().shares_database).then(|| home.trace(id));
        let credentials = LazyMasker::new(credentials).into();
        Self { id: id.clone(), path, output_masker, credentials }
    }

    /// Makes the file. If that fails, the run goes on without one.
    pub(crate) fn create(&self) {
        self.path.iter().for_each(|path| drop(file::create(path)));
    }

    /// Returns a span whose events go to this trace.
    pub(crate) fn span(&self) -> Span {
        let span = error_span!("run");
        span.with_subscriber(|(id, dispatch)| {
            if let Some(span) = dispatch.downcast_ref::<Registry>().and_then(|all| all.span(id)) {
                span.extensions_mut().insert(self.clone());
            }
        });
        span
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        self.credentials.mask(&self.output_masker.mask(text))
    }
}
