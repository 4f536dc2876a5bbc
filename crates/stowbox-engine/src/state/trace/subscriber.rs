//! The `tracing` subscriber, which masks each of stowbox's own events and sends it to its file.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::OnceLock;

use jiff::Timestamp;
use serde_json::{Map, Value};
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::variables::Variables;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Metadata, Span};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use super::entry::TraceEntry;
use super::file;
use super::sink::{LazyMasker, Trace, secrets_in};
use crate::state::home::Home;

/// The variable that sets the level.
pub const LEVEL_VARIABLE: &str = "STOWBOX_LOG";
const MAX_FIELD_BYTES: usize = 4096;

/// Shows a line, which is masked already, on the process's stderr.
pub type Console = fn(&TraceEntry);

/// The path of `stowbox.log`.
static SHARED_FILE: OnceLock<PathBuf> = OnceLock::new();
/// In a keeper, the trace of its run.
static OWN_RUN: OnceLock<Trace> = OnceLock::new();

/// Starts this process's log, at the level that `variables` set. `process` names it in each line.
pub fn init(process: &'static str, variables: &Variables, console: Option<Console>) -> Result<()> {
    install(process, variables, console, Level::WARN)
}

/// Like [`init`], for a process that has no stderr, so that `stowbox.log` gets all levels,
/// and panics too.
pub(crate) fn init_detached(
    process: &'static str,
    home: &Home,
    variables: &Variables,
) -> Result<()> {
    set_home(home);
    abort_on_panic();
    install(process, variables, None, Level::TRACE)
}

/// A dead keeper's run is finished by the next sweep; one that lost a thread might hang for ever.
pub(crate) fn abort_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(error = %panic, "panicked");
        std::process::abort();
    }));
}

/// Has lines that belong to no run go to this state directory.
pub(crate) fn set_home(home: &Home) {
    SHARED_FILE.get_or_init(|| home.path().join("stowbox.log"));
}

/// Has the lines of all this process's threads go to `trace`.
pub(crate) fn set_run(trace: &Trace) {
    OWN_RUN.get_or_init(|| trace.clone());
}

/// Returns the id of the server's request that this thread works for.
pub(crate) fn request_id() -> Option<String> {
    Span::current().with_subscriber(|(id, dispatch)| {
        dispatch.downcast_ref::<Registry>()?.span(id)?.scope().find_map(|span| {
            Some(span.extensions().get::<Fields>()?.0.get("request_id")?.as_str()?.to_owned())
        })
    })?
}

fn install(
    process: &'static str,
    variables: &Variables,
    console: Option<Console>,
    shared_level: Level,
) -> Result<()> {
    let name = variables.get(LEVEL_VARIABLE).unwrap_or("info");
    let level = name.parse().map_err(|_| {
        Error::invalid(format_args!("{LEVEL_VARIABLE} is {name:?}, which is not a level"))
            .with_hint("Use off, error, warn, info, debug or trace.")
    })?;
    let variables = variables.clone();
    let masker = LazyMasker::new(move || secrets_in(&variables));
    let logger = Logger { process, level, shared_level, console, masker };
    tracing::subscriber::set_global_default(Registry::default().with(logger))
        .cannot("start the log")
}

struct Logger {
    process: &'static str,
    level: LevelFilter,
    /// The finest level that goes to `stowbox.log`.
    shared_level: Level,
    console: Option<Console>,
    masker: LazyMasker,
}

impl Layer<Registry> for Logger {
    fn enabled(&self, metadata: &Metadata, _: Context<Registry>) -> bool {
        // A dependency's events may hold URLs and headers. Spans route events, whatever the level.
        metadata.target().starts_with("stowbox")
            && (metadata.is_span() || *metadata.level() <= self.level)
    }

    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<Registry>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event, context: Context<Registry>) {
        let (mut fields, mut trace) = (Fields::default(), OWN_RUN.get().cloned());
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            let extensions = span.extensions();
            fields.0.extend(extensions.get::<Fields>().into_iter().flat_map(|it| it.0.clone()));
            if let Some(own) = extensions.get::<Trace>() {
                // A step around a run's span, such as a sweep, is not that run's.
                fields.0.shift_remove("step");
                trace = Some(own.clone());
            }
        }
        event.record(&mut fields);
        let level = *event.metadata().level();
        let mut entry = self.entry(level, fields.0, trace.as_ref());
        // A log that cannot be written has nowhere to say so.
        let _ = match (trace.as_ref().and_then(|it| it.path.as_ref()), SHARED_FILE.get()) {
            (Some(path), _) => file::append(path, false, &entry),
            (_, Some(path)) if level <= self.shared_level => file::append(path, true, &entry),
            _ => Ok(()),
        };
        if let Some(console) = self.console {
            entry.fields.extend(trace.map(|trace| ("run".into(), trace.id.as_str().into())));
            console(&entry);
        }
    }
}

impl Logger {
    fn entry(
        &self,
        level: Level,
        mut fields: Map<String, Value>,
        trace: Option<&Trace>,
    ) -> TraceEntry {
        for value in fields.values_mut() {
            let Value::String(text) = value else { continue };
            if level != Level::INFO {
                trace.inspect(|trace| *text = trace.mask(text));
                *text = self.masker.mask(text);
            }
            // After masking, so that no secret is cut in two.
            text.truncate(text.floor_char_boundary(MAX_FIELD_BYTES));
        }
        let mut text = |name| Some(fields.shift_remove(name)?.as_str()?.to_owned());
        TraceEntry {
            timestamp: Timestamp::now(),
            level: level.to_string(),
            process: self.process.into(),
            pid: std::process::id(),
            step: text("step"),
            message: text("message").unwrap_or_default(),
            error: text("error"),
            seconds: fields.shift_remove("seconds").and_then(|seconds| seconds.as_f64()),
            fields,
        }
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }
}
