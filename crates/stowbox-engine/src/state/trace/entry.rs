//! One line of stowbox's own log.

use std::fmt::{self, Display};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One line of stowbox's own log.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TraceEntry {
    /// When it was logged.
    #[schema(value_type = String, format = DateTime)]
    pub timestamp: Timestamp,
    /// `ERROR`, `WARN`, `INFO`, `DEBUG` or `TRACE`.
    pub level: String,
    /// What logged it: `keeper`, `sweeper`, `server`, `cli` or `pod`.
    pub process: String,
    /// That process's id.
    pub pid: u32,
    /// The step that it belongs to, such as `push`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// What happened. A step is `started`, and then `finished` or `failed`.
    pub message: String,
    /// How long the step or request took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    /// What failed, with its causes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Further facts, such as `run`, `request_id` and `state`.
    #[serde(flatten)]
    #[schema(ignore)]
    pub fields: Map<String, Value>,
}

impl Display for TraceEntry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { timestamp, level, process, pid, step, message, seconds, error, fields } = self;
        write!(out, "{timestamp:.3} {level:5} {process}[{pid}] ")?;
        step.iter().try_for_each(|step| write!(out, "{step} "))?;
        out.write_str(message)?;
        seconds.iter().try_for_each(|seconds| write!(out, " in {seconds:.3}s"))?;
        for (name, value) in fields {
            match value {
                Value::String(text) => write!(out, " {name}={text}")?,
                other => write!(out, " {name}={other}")?,
            }
        }
        error.iter().try_for_each(|error| write!(out, ": {error}"))
    }
}
