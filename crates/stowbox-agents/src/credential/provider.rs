//! The model providers that a credential can belong to.

/// A provider, under the name that leads a model's name, as in `openai/gpt-5.5`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Provider {
    pub name: &'static str,
    /// The variable that holds its API key.
    pub key: &'static str,
    pub url: &'static str,
    /// The variable by which the host names another URL.
    pub url_variable: Option<&'static str>,
    /// The model for agents that have no default of their own.
    pub default_model: Option<&'static str>,
}

/// Anthropic. Its URL has no `/v1`, unlike the others'.
pub(crate) const ANTHROPIC: Provider = Provider {
    url_variable: Some("ANTHROPIC_BASE_URL"),
    default_model: Some("claude-sonnet-5"),
    ..plain("anthropic", "ANTHROPIC_API_KEY", "https://api.anthropic.com")
};
pub(crate) const OPENAI: Provider = Provider {
    url_variable: Some("OPENAI_BASE_URL"),
    default_model: Some("gpt-5.5"),
    ..plain("openai", "OPENAI_API_KEY", "https://api.openai.com/v1")
};
pub(crate) const OPENROUTER: Provider = Provider {
    url_variable: Some("OPENROUTER_BASE_URL"),
    default_model: Some("anthropic/claude-sonnet-5"),
    ..plain("openrouter", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1")
};

/// Where a ChatGPT login is accepted, in place of OpenAI's URL.
pub(crate) const CHATGPT_URL: &str = "https://chatgpt.com/backend-api/codex";

pub(crate) const ALL: &[Provider] = &[
    ANTHROPIC,
    OPENAI,
    OPENROUTER,
    plain("google", "GEMINI_API_KEY", "https://generativelanguage.googleapis.com/v1beta"),
    plain("xai", "XAI_API_KEY", "https://api.x.ai/v1"),
    plain("groq", "GROQ_API_KEY", "https://api.groq.com/openai/v1"),
    plain("mistral", "MISTRAL_API_KEY", "https://api.mistral.ai/v1"),
    plain("deepseek", "DEEPSEEK_API_KEY", "https://api.deepseek.com"),
    plain("opencode", "OPENCODE_API_KEY", "https://opencode.ai/zen/v1"),
];

const fn plain(name: &'static str, key: &'static str, url: &'static str) -> Provider {
    Provider { name, key, url, url_variable: None, default_model: None }
}

/// Splits `provider/model`. Without a known provider as its prefix, the whole name is the model.
pub(crate) fn split(model: &str) -> (Option<&'static Provider>, &str) {
    let known = model.split_once('/').and_then(|(name, rest)| {
        Some((Some(ALL.iter().find(|provider| provider.name == name)?), rest))
    });
    known.unwrap_or((None, model))
}
