//! Token counts, normalised across providers.

use serde::{Deserialize, Serialize};

/// Providers charge about a tenth for input that comes from their cache.
const CACHE_READS_PER_TOKEN: u64 = 10;

/// Tokens spent. No token is in two of the counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct Usage {
    /// Input that was neither read from the provider's cache nor written to it.
    pub input_tokens: u64,
    /// Output, with reasoning.
    pub output_tokens: u64,
    /// Input read from the cache.
    pub cache_read_tokens: u64,
    /// Input written to the cache.
    pub cache_write_tokens: u64,
    /// Requests that were counted.
    pub requests: u64,
    /// Those of them whose response broke off or reported no usage, so that it was estimated.
    pub estimated_requests: u64,
}

impl Usage {
    /// Returns what counts against the budget: input, output and cache writes in full, and a
    /// tenth of cache reads.
    pub fn counted(&self) -> u64 {
        self.input_tokens
            .saturating_add(self.output_tokens)
            .saturating_add(self.cache_write_tokens)
            .saturating_add(self.cache_read_tokens / CACHE_READS_PER_TOKEN)
    }

    /// Replaces one part of this total with a newer figure for it.
    pub(super) fn revise(&mut self, old: &Self, new: &Self) {
        let revised = |field: fn(&Self) -> u64| field(self) - field(old) + field(new);
        *self = Self {
            input_tokens: revised(|it| it.input_tokens),
            output_tokens: revised(|it| it.output_tokens),
            cache_read_tokens: revised(|it| it.cache_read_tokens),
            cache_write_tokens: revised(|it| it.cache_write_tokens),
            requests: revised(|it| it.requests),
            estimated_requests: revised(|it| it.estimated_requests),
        };
    }
}

/// The counts in one response's usage objects. Streams repeat counts or give them in parts, so each
/// is the highest seen.
#[derive(Default)]
pub(super) struct Reported {
    prompt: u64,
    /// Cache reads and writes that `prompt` includes, as OpenAI and Gemini count.
    reads_within: u64,
    writes_within: u64,
    /// Cache reads and writes on top of `prompt`, as Anthropic counts.
    reads_beside: u64,
    writes_beside: u64,
    output: u64,
    total: u64,
}

impl Reported {
    pub(super) fn merge(&mut self, object: &serde_json::Value) {
        // The cap keeps sums far from overflow, whatever a server says.
        let get = |pointer: &str| {
            object.pointer(pointer).and_then(|it| it.as_u64()).unwrap_or(0).min(u32::MAX.into())
        };
        let raise = |count: &mut u64, pointers: &[&str]| {
            *count = pointers.iter().map(|pointer| get(pointer)).fold(*count, u64::max);
        };
        raise(&mut self.prompt, &["/input_tokens", "/prompt_tokens"]);
        raise(
            &mut self.reads_within,
            &[
                "/input_tokens_details/cached_tokens",
                "/prompt_tokens_details/cached_tokens",
                "/cachedContentTokenCount",
            ],
        );
        raise(
            &mut self.writes_within,
            &[
                "/input_tokens_details/cache_write_tokens",
                "/prompt_tokens_details/cache_write_tokens",
            ],
        );
        raise(&mut self.output, &["/output_tokens", "/completion_tokens"]);
        raise(&mut self.total, &["/total_tokens", "/totalTokenCount"]);
        // Gateways add Anthropic's fields to OpenAI's, whose prompt has those tokens already.
        if object.get("prompt_tokens").is_some() {
            raise(&mut self.reads_within, &["/cache_read_input_tokens"]);
            raise(&mut self.writes_within, &["/cache_creation_input_tokens"]);
        } else {
            raise(&mut self.reads_beside, &["/cache_read_input_tokens"]);
            raise(&mut self.writes_beside, &["/cache_creation_input_tokens"]);
        }
        self.prompt = self.prompt.max(get("/promptTokenCount") + get("/toolUsePromptTokenCount"));
        self.output = self.output.max(get("/candidatesTokenCount") + get("/thoughtsTokenCount"));
    }

    /// Returns the counts, unless all are zero.
    pub(super) fn usage(&self) -> Option<Usage> {
        let all_input = self.prompt + self.reads_beside + self.writes_beside;
        // Some providers show reasoning only in the total.
        let output_tokens = self.output.max(self.total.saturating_sub(all_input));
        (all_input + output_tokens > 0).then_some(Usage {
            input_tokens: self.prompt.saturating_sub(self.reads_within + self.writes_within),
            output_tokens,
            cache_read_tokens: self.reads_within + self.reads_beside,
            cache_write_tokens: self.writes_within + self.writes_beside,
            requests: 1,
            estimated_requests: 0,
        })
    }
}
