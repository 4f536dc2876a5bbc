//! Warnings from a call that succeeded. They go in headers, since the body may be a file's bytes.

use std::convert::Infallible;
use std::sync::mpsc;

use axum::http::HeaderValue;
use axum::response::{IntoResponseParts, ResponseParts};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use stowbox_engine::workspaces::Workspaces;
use stowbox_engine::{Engine, Result};

use crate::caller::Caller;
use crate::problem::Problem;
use crate::wire::WARNING_HEADER;

/// Warnings are capped, since clients refuse a response whose headers are too long.
const MAX_WARNINGS: usize = 10;
const MAX_WARNING_BYTES: usize = 1000;
/// Commas are escaped too, since a proxy may join repeated headers with them.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b',');

pub(super) struct Warnings(pub(super) Vec<String>);

impl IntoResponseParts for Warnings {
    type Error = Infallible;

    fn into_response_parts(
        mut self,
        mut parts: ResponseParts,
    ) -> Result<ResponseParts, Infallible> {
        if self.0.len() > MAX_WARNINGS {
            let more = self.0.drain(MAX_WARNINGS - 1..).count();
            self.0.push(format!("there were {more} more warnings"));
        }
        for warning in &self.0 {
            let mut encoded = String::new();
            for character in warning.chars() {
                if encoded.len() < MAX_WARNING_BYTES {
                    encoded
                        .extend(utf8_percent_encode(character.encode_utf8(&mut [0; 4]), ESCAPED));
                }
            }
            if let Ok(value) = HeaderValue::try_from(encoded) {
                parts.headers_mut().append(WARNING_HEADER, value);
            }
        }
        Ok(parts)
    }
}

/// The result of a workspace call, with its warnings.
pub(super) type WithWarnings<T> = Result<(Warnings, T), Problem>;

impl Caller {
    pub(super) async fn on_workspaces<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine, &Workspaces) -> Result<T> + Send + 'static,
    ) -> WithWarnings<T> {
        self.call(move |engine| {
            let (sender, warnings) = mpsc::channel();
            let warn = move |warning: &str| drop(sender.send(warning.to_owned()));
            let value = work(engine, &engine.workspaces().with_notes(&|_| {}, &warn))?;
            Ok((Warnings(warnings.try_iter().collect()), value))
        })
        .await
    }
}
