//! Renews made-up logins at an issuer on loopback, whose refresh tokens work once.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use tempfile::TempDir;

use super::*;
use crate::AgentKind;
use crate::credential::provider::{ANTHROPIC, OPENAI};

/// A host with one login, and the refresh tokens that its issuer has been sent.
struct Host {
    home: TempDir,
    kind: AgentKind,
    url: String,
    spent: Arc<Mutex<Vec<String>>>,
}

fn jwt(expires: i64) -> String {
    format!("e30.{}.x", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expires}).to_string()))
}

fn fresh_token() -> String {
    jwt(4_102_444_800)
}

fn claude_login(expires_in: i64) -> Value {
    let expires = Timestamp::now().as_millisecond() + expires_in * 1000;
    json!({"claudeAiOauth": {"accessToken": "old", "refreshToken": "first", "expiresAt": expires, "scopes": ["s"]}})
}

#[expect(deprecated, reason = "its successor needs aws-lc")]
fn client() -> Result<Client, Cause> {
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(Client::builder().no_proxy().build()?)
}

impl Host {
    fn new(kind: AgentKind, login: &Value, status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/token", listener.local_addr().unwrap());
        let host = Self { home: TempDir::new().unwrap(), kind, url, spent: Arc::default() };
        fs::create_dir_all(host.path().parent().unwrap()).unwrap();
        fs::write(host.path(), login.to_string()).unwrap();
        let spent = host.spent.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut reader = BufReader::new(stream.unwrap());
                reader.by_ref().lines().find(|line| line.as_ref().unwrap().is_empty());
                let request =
                    Value::deserialize(&mut serde_json::Deserializer::from_reader(&mut reader))
                        .unwrap();
                let mut spent = spent.lock().unwrap();
                let status = if spent.is_empty() { status } else { 400 };
                spent.push(request["refresh_token"].as_str().unwrap().into());
                let grant = json!({"access_token": fresh_token(), "refresh_token": "second", "id_token": "id2", "expires_in": 600});
                write!(reader.get_mut(), "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{grant}")
                    .unwrap();
            }
        });
        host
    }

    /// The login as a new process would find it.
    fn login(&self) -> AgentLogin {
        let provider = if self.kind == AgentKind::Claude { &ANTHROPIC } else { &OPENAI };
        let env = [("HOME".into(), self.home.path().display().to_string())].into();
        let mut login = self.kind.agent().logins(provider, &env).remove(0);
        login.issuer = Some(Issuer { url: self.url.clone(), client_id: "test" });
        login
    }

    fn path(&self) -> PathBuf {
        let LoginLocation::File(path) = self.login().location else { unreachable!() };
        path
    }

    fn current(&self) -> Result<String> {
        current(&self.login(), client).map(|token| token.expose_secret().into())
    }

    fn saved(&self) -> Value {
        self.login().document().unwrap().unwrap()
    }

    fn spent(&self) -> Vec<String> {
        self.spent.lock().unwrap().clone()
    }
}

#[test]
fn racing_sandboxes_spend_a_refresh_token_once_and_the_host_gets_the_next() {
    let by_provider = |name: &str| json!({name: {"type": "oauth", "access": "old", "refresh": "first", "expires": 1}});
    let codex =
        json!({"tokens": {"access_token": jwt(1), "refresh_token": "first", "id_token": "id1"}});
    for (kind, mut login, refresh) in [
        (AgentKind::Claude, claude_login(-1), "/claudeAiOauth/refreshToken"),
        (AgentKind::Codex, codex, "/tokens/refresh_token"),
        (AgentKind::OpenCode, by_provider("openai"), "/openai/refresh"),
        (AgentKind::Pi, by_provider("openai-codex"), "/openai-codex/refresh"),
    ] {
        login["other"] = "kept".into();
        let host = Host::new(kind, &login, 200);
        std::thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| assert_eq!(host.current().unwrap(), fresh_token()));
            }
        });
        assert_eq!(host.spent(), ["first"]);
        assert_eq!(host.saved().pointer(refresh).unwrap(), "second");
        assert_eq!(host.saved()["other"], "kept");
        assert_eq!(host.path().metadata().unwrap().mode() & 0o777, 0o600);
        assert_eq!(
            fs::read_dir(host.path().parent().unwrap()).unwrap().count(),
            1,
            "no lock or temporary file is left"
        );
    }
}

#[test]
fn a_valid_token_needs_no_client_and_follows_the_hosts_own_renewals() {
    let host = Host::new(AgentKind::Claude, &claude_login(600), 200);
    let login = host.login();
    fs::write(host.path(), claude_login(600).to_string().replace("old", "newer")).unwrap();
    assert_eq!(current(&login, || unreachable!()).unwrap().expose_secret(), "newer");
}

#[test]
fn a_failed_renewal_leaves_the_login_as_it_was() {
    for (status, temporary) in [(400, false), (503, true)] {
        let login = claude_login(-1);
        let host = Host::new(AgentKind::Claude, &login, status);
        let error = host.current().unwrap_err();
        assert_eq!(error.is_temporary(), temporary, "{error}");
        assert_eq!(host.saved(), login);
    }
}

#[test]
fn a_token_with_seconds_left_outlives_a_failed_renewal() {
    assert_eq!(Host::new(AgentKind::Claude, &claude_login(55), 503).current().unwrap(), "old");
}

#[test]
fn the_refresh_token_is_not_spent_if_the_next_cannot_be_saved() {
    let host = Host::new(AgentKind::Claude, &claude_login(-1), 200);
    fs::create_dir(temp_path_for(&host.path())).unwrap();
    assert!(matches!(host.current(), Err(Error::Io { .. })));
    assert!(host.spent().is_empty());
}

#[test]
fn a_linked_login_stays_a_link_and_a_dead_agents_lock_is_cleared() {
    let host = Host::new(AgentKind::Claude, &claude_login(-1), 200);
    let real = host.path().with_file_name("real.json");
    fs::rename(host.path(), &real).unwrap();
    symlink(&real, host.path()).unwrap();
    let lock = real.with_file_name(".oauth_refresh.lock");
    fs::create_dir(&lock).unwrap();
    fs::File::open(&lock).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();

    assert_eq!(host.current().unwrap(), fresh_token());
    assert!(host.path().is_symlink() && !lock.exists());
}

#[test]
fn new_tokens_that_cannot_be_put_in_place_are_kept_and_named() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("login.json");
    fs::create_dir(&path).unwrap();

    let error = TempLoginFile::reserve(&path).unwrap().commit(&path, b"new tokens").unwrap_err();
    drop(TempLoginFile::reserve(&path).unwrap());

    let Error::LoginNotSaved { kept, .. } = error else { panic!("{error}") };
    assert_eq!(fs::read(kept).unwrap(), b"new tokens");
}
