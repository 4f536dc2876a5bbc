//! The routes on which a model credential may be used.
//!
//! A base URL may have any path, so routes are matched by their suffix. Everything else that a key
//! can do (batches, files, fine-tuning, administration) would spend or reveal what is not counted.

use hyper::Method;

/// The wire format of an inference request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ModelApi {
    Messages,
    Responses,
    ChatCompletions,
    Gemini,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Inference(ModelApi),
    /// Counting tokens and listing models, which cost nothing.
    Free,
}

impl Route {
    pub(crate) fn of(method: &Method, path: &str) -> Option<Self> {
        // Servers differ on what the other characters mean, and so on where such a path leads.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.:@~".contains(&byte);
        let segments: Vec<_> = path.split('/').collect();
        if !path.bytes().all(is_plain) || segments.iter().any(|it| matches!(*it, "." | "..")) {
            return None;
        }
        match (method.as_str(), segments.as_slice()) {
            ("GET", [.., "models"] | [.., "models", _]) => Some(Self::Free),
            ("POST", [.., "messages", "count_tokens"] | [.., "responses", "input_tokens"]) => {
                Some(Self::Free)
            }
            // OpenAI's stored threads have messages too.
            ("POST", [.., "threads", _, "messages"]) => None,
            ("POST", [.., "messages"]) => Some(Self::Inference(ModelApi::Messages)),
            ("POST", [.., "responses"] | [.., "responses", "compact"]) => {
                Some(Self::Inference(ModelApi::Responses))
            }
            ("POST", [.., "chat", "completions"]) => {
                Some(Self::Inference(ModelApi::ChatCompletions))
            }
            ("POST", [.., last]) => match last.rsplit_once(':')?.1 {
                "generateContent" | "streamGenerateContent" => {
                    Some(Self::Inference(ModelApi::Gemini))
                }
                "countTokens" => Some(Self::Free),
                _ => None,
            },
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(request: &str) -> Option<Route> {
        let (method, path) = request.split_once(' ').unwrap();
        Route::of(&method.parse().unwrap(), path)
    }

    #[test]
    fn inference_is_known_under_any_base_path() {
        for (request, api) in [
            ("POST /v1/messages", ModelApi::Messages),
            ("POST /gateway/anthropic/v1/messages", ModelApi::Messages),
            ("POST /v1/responses", ModelApi::Responses),
            ("POST /backend-api/codex/responses", ModelApi::Responses),
            ("POST /backend-api/codex/responses/compact", ModelApi::Responses),
            ("POST /api/v1/chat/completions", ModelApi::ChatCompletions),
            ("POST /v1beta/models/gemini-2.5-pro:streamGenerateContent", ModelApi::Gemini),
        ] {
            assert_eq!(route(request), Some(Route::Inference(api)), "{request}");
        }
    }

    #[test]
    fn counting_tokens_and_listing_models_are_free() {
        for request in
            ["POST /v1/messages/count_tokens", "POST /v1/models/m:countTokens", "GET /v1/models"]
        {
            assert_eq!(route(request), Some(Route::Free), "{request}");
        }
    }

    #[test]
    fn nothing_else_is_a_route() {
        for request in [
            "POST /v1/messages/batches",
            "POST /v1/messages/batches;/v1/messages",
            "POST /v1/files%3F/v1/messages",
            "POST /v1/threads/t/messages",
            "POST /v1/models/m:batchGenerateContent",
            "GET /v1/models/..",
            "GET /v1/models/..%2Ffiles",
            "GET /v1/responses",
            "GET /api/claude_code/settings",
            "DELETE /v1/models/m",
        ] {
            assert_eq!(route(request), None, "{request}");
        }
    }
}
