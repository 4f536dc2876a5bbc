//! Which credential is chosen, and what is said when there is none.

use std::sync::{Arc, Mutex};

use secrecy::{ExposeSecret, SecretString};
use stowbox_agents::AgentKind::{self, Claude, Codex, OpenCode, Pi};
use stowbox_agents::{Error, ModelCredential};

use crate::support::{Scratch, variables};

fn find(
    kind: AgentKind,
    model: Option<&str>,
    env: &[(&str, &str)],
) -> Result<ModelCredential, Error> {
    ModelCredential::find(kind, model, &variables(env), |_, _| Ok(None))
}

fn value(credential: &ModelCredential) -> String {
    credential.current(|| unreachable!()).unwrap().expose_secret().into()
}

#[test]
fn the_environment_beats_a_secret_which_beats_a_login_and_openrouter_must_be_named() {
    let scratch = Scratch::new();
    let login = scratch.write(
        "home/.claude/.credentials.json",
        "\u{feff}{\"claudeAiOauth\": {\"accessToken\": \"login\"}}\r\n",
    );
    let home = scratch.path("home").display().to_string();
    let mut env = variables(&[
        ("HOME", &home),
        ("OPENROUTER_API_KEY", "router"),
        ("ANTHROPIC_API_KEY", "key\n"),
    ]);
    let secret =
        |name: &str, _: &url::Url| Ok((name == "ANTHROPIC_API_KEY").then(|| "secret".into()));
    let seen = |credential: Result<ModelCredential, Error>| {
        let credential = credential.unwrap();
        format!("{}={} at {}", credential.description(), value(&credential), credential.endpoint())
    };

    assert_eq!(
        seen(ModelCredential::find(Claude, None, &env, secret)),
        "ANTHROPIC_API_KEY=key at https://api.anthropic.com/"
    );
    env.insert("ANTHROPIC_API_KEY".into(), " ".into());
    assert!(
        seen(ModelCredential::find(Claude, None, &env, secret))
            .starts_with("the secret ANTHROPIC_API_KEY=secret")
    );
    let expected =
        format!("Claude Code login in {}=login at https://api.anthropic.com/", login.display());
    assert_eq!(seen(ModelCredential::find(Claude, None, &env, |_, _| Ok(None))), expected);
    std::fs::remove_file(login).unwrap();
    for kind in [Claude, Codex, OpenCode, Pi] {
        let found = ModelCredential::find(kind, None, &env, |_, _| Ok(None));
        assert!(matches!(found, Err(Error::NoCredential { .. })), "{kind}");
    }
    assert_eq!(
        seen(ModelCredential::find(Claude, Some("openrouter/a/b"), &env, |_, _| Ok(None))),
        "OPENROUTER_API_KEY=router at https://openrouter.ai/api/v1"
    );
}

#[test]
fn a_stored_secret_is_read_at_each_use() {
    let stored = Arc::new(Mutex::new(Some(SecretString::from("one"))));
    let lookup = stored.clone();
    let credential = ModelCredential::find(Pi, None, &variables(&[]), move |_, _| {
        Ok(lookup.lock().unwrap().clone())
    })
    .unwrap();
    *stored.lock().unwrap() = Some("two".into());
    assert_eq!(
        std::thread::scope(|scope| scope.spawn(|| value(&credential)).join().unwrap()),
        "two"
    );
    *stored.lock().unwrap() = None;
    assert!(matches!(credential.current(|| unreachable!()), Err(Error::CredentialGone { .. })));
}

#[test]
fn the_models_name_chooses_the_provider() {
    let auth =
        r#"{"anthropic": {"type": "api", "key": "a"}, "openai": {"type": "api", "key": "o"}}"#;
    let env = [("OPENCODE_AUTH_CONTENT", auth), ("OPENROUTER_API_KEY", "r"), ("GROQ_API_KEY", "g")];
    for (model, key) in [
        ("anthropic/x", "a"),
        ("openai/x", "o"),
        ("gpt-5.5", "o"),
        ("openrouter/openai/x", "r"),
        ("groq/x", "g"),
    ] {
        assert_eq!(value(&find(OpenCode, Some(model), &env).unwrap()), key, "{model}");
    }
    for (kind, model) in [(OpenCode, "nobody/x"), (Claude, "openai/x")] {
        let error = find(kind, Some(model), &env).unwrap_err().to_string();
        assert!(error.contains(model) && error.contains("openrouter"), "{error}");
    }
}

#[test]
fn codex_home_holds_a_key_or_a_chatgpt_login() {
    let scratch = Scratch::new();
    let folder = scratch.path("codex").display().to_string();
    for (auth, endpoint, placeholder_parts) in [
        (r#"{"OPENAI_API_KEY": "real", "tokens": null}"#, "https://api.openai.com/v1", 1),
        (
            r#"{"OPENAI_API_KEY": null, "tokens": {"access_token": "real"}}"#,
            "https://chatgpt.com/backend-api/codex",
            3,
        ),
    ] {
        scratch.write("codex/auth.json", auth);
        let credential = find(Codex, None, &[("CODEX_HOME", &folder)]).unwrap();
        assert_eq!(
            (value(&credential).as_str(), credential.endpoint().as_str()),
            ("real", endpoint)
        );
        assert_eq!(credential.placeholder().split('.').count(), placeholder_parts);
        assert!(!credential.endpoint_is_users() && !format!("{credential:?}").contains("real"));
    }
    scratch.write("codex/auth.json", "{\"tokens\": \"real");
    let error = find(Codex, None, &[("CODEX_HOME", &folder)]).unwrap_err();
    assert_eq!(error.to_string(), format!("cannot understand {folder}/auth.json"));
}

#[test]
fn an_expired_login_in_a_variable_is_refused_rather_than_spent() {
    let auth = r#"{"openai": {"type": "oauth", "access": "a", "refresh": "r", "expires": 1}}"#;
    let found = find(OpenCode, Some("openai/x"), &[("OPENCODE_AUTH_CONTENT", auth)]);
    assert!(matches!(found, Err(Error::LoginExpired { .. })));
}

#[test]
fn the_hosts_base_url_is_used_unless_it_is_no_url_or_holds_a_password() {
    let with =
        |url| find(Claude, None, &[("ANTHROPIC_API_KEY", "key"), ("ANTHROPIC_BASE_URL", url)]);
    let credential = with("http://127.0.0.1:9/gateway").unwrap();
    assert!(credential.endpoint_is_users());
    assert_eq!(credential.endpoint().as_str(), "http://127.0.0.1:9/gateway");
    for url in ["localhost:9", "https://me:hunter2@example.com"] {
        let error = with(url).unwrap_err().to_string();
        assert!(error.starts_with("ANTHROPIC_BASE_URL") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_missing_credential_says_what_to_set() {
    let error = find(Codex, None, &[("HOME", "/nonexistent")]).unwrap_err();
    assert_eq!(error.to_string(), "found no credential for codex");
    let hint = "Set CODEX_API_KEY or OPENAI_API_KEY, or log in with codex on this machine. For OpenRouter, give `--model openrouter/VENDOR/MODEL`.";
    assert_eq!(error.hint().unwrap(), hint);
}
