//! Estimates the cost of an inference request, and makes its response report usage.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use super::{ModelApi, Usage};

const BYTES_PER_TOKEN: u64 = 4;
/// The least output that a request is expected to be capable of.
const ASSUMED_OUTPUT_TOKENS: u64 = 32_000;

/// A request's estimated cost, before it is sent.
#[derive(Clone, Copy)]
pub(crate) struct CostEstimate {
    input_tokens: u64,
    max_output_tokens: u64,
    /// Whether the request may have asked for a response without usage.
    may_hide_usage: bool,
}

#[derive(Default, Deserialize)]
struct RequestFields {
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    background: Option<bool>,
    max_tokens: Option<u32>,
    max_output_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl CostEstimate {
    /// Reads `body`, and makes a chat stream ask for its usage. Returns `None` for a request that
    /// would run in the background, where it cannot be counted.
    pub(crate) fn prepare(api: ModelApi, body: &mut Bytes) -> Option<Self> {
        let parsed = serde_json::from_slice::<RequestFields>(body).ok();
        // Gemini's responses can be filtered from the query and the headers.
        let mut may_hide_usage = parsed.is_none() || api == ModelApi::Gemini;
        let fields = parsed.unwrap_or_default();
        if fields.background == Some(true) {
            return None;
        }
        let asks_for_usage = fields.stream_options.and_then(|it| it.include_usage) == Some(true);
        if api == ModelApi::ChatCompletions && fields.stream == Some(true) && !asks_for_usage {
            match with_usage_requested(body) {
                Ok(rewritten) => *body = rewritten.into(),
                Err(_) => may_hide_usage = true,
            }
        }
        let limit =
            fields.max_tokens.max(fields.max_output_tokens).max(fields.max_completion_tokens);
        Some(Self {
            input_tokens: (body.len() as u64).div_ceil(BYTES_PER_TOKEN),
            max_output_tokens: ASSUMED_OUTPUT_TOKENS.max(limit.unwrap_or(0).into()),
            may_hide_usage,
        })
    }

    /// Returns the tokens to reserve: a high estimate, since dense text has twice the tokens of
    /// prose.
    pub(super) fn reservation(&self) -> u64 {
        2 * self.input_tokens + self.max_output_tokens
    }

    /// Returns the charge for a response that broke off, or reported nothing.
    pub(super) fn estimate(&self, reported: Option<Usage>, response_bytes: u64) -> Usage {
        let by_size = response_bytes.div_ceil(BYTES_PER_TOKEN).min(self.max_output_tokens);
        let known = reported.unwrap_or(Usage {
            input_tokens: self.input_tokens,
            output_tokens: if self.may_hide_usage { self.max_output_tokens } else { 0 },
            ..Usage::default()
        });
        let output_tokens = known.output_tokens.max(by_size);
        Usage { output_tokens, requests: 1, estimated_requests: 1, ..known }
    }
}

fn with_usage_requested(body: &[u8]) -> serde_json::Result<Vec<u8>> {
    type RawObject<'a> = BTreeMap<String, &'a RawValue>;

    let mut request: RawObject<'_> = serde_json::from_slice(body)?;
    let given = request.get("stream_options").map_or("null", |options| options.get());
    let mut options = serde_json::from_str::<Option<RawObject<'_>>>(given)?.unwrap_or_default();
    options.insert("include_usage".to_owned(), RawValue::TRUE);
    let options = to_raw_value(&options)?;
    request.insert("stream_options".to_owned(), &options);
    serde_json::to_vec(&request)
}
