//! What fell short in a call that succeeded. It goes in headers, since a body may be a file's bytes.

use std::convert::Infallible;
use std::sync::mpsc;

use axum::http::HeaderValue;
use axum::response::{IntoResponseParts, ResponseParts};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use stowbox_engine::workspaces::Workspaces;
use stowbox_engine::{Engine, Result};

use crate::wire::WARNING_HEADER;
use crate::{Caller, Problem};

/// Clients refuse an answer whose headers are too long.
const MOST_WARNINGS: usize = 10;
const LONGEST_WARNING: usize = 1000;
/// Repeated headers may be joined with commas.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b',');

pub(super) struct Warnings(pub(super) Vec<String>);

impl IntoResponseParts for Warnings {
    type Error = Infallible;

    fn into_response_parts(
        mut self,
        mut parts: ResponseParts,
    ) -> Result<ResponseParts, Infallible> {
        if self.0.len() > MOST_WARNINGS {
            let more = self.0.drain(MOST_WARNINGS - 1..).count();
            self.0.push(format!("there were {more} more warnings"));
        }
        for warning in &self.0 {
            let mut encoded = String::new();
            for character in warning.chars() {
                if encoded.len() < LONGEST_WARNING {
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

/// The result of a call on workspaces.
pub(super) type Warned<T> = Result<(Warnings, T), Problem>;

impl Caller {
    pub(super) async fn on_workspaces<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine, &Workspaces) -> Result<T> + Send + 'static,
    ) -> Warned<T> {
        self.call(move |engine| {
            let (sender, warnings) = mpsc::channel();
            let warn = move |warning: &str| drop(sender.send(warning.to_owned()));
            let value = work(engine, &engine.workspaces(&|_| {}, &warn))?;
            Ok((Warnings(warnings.try_iter().collect()), value))
        })
        .await
    }
}
