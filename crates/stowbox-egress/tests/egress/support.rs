//! Servers, a proxy with the environment that it asks for, and clients that run in it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use stowbox_egress::{ClientSetup, HostRule, Proxy, ProxyConfig, Secret};
use tempfile::TempDir;

pub(crate) const VALUE: &str = "made-up/value-0123456789";
pub(crate) const PLACEHOLDER: &str = "the_placeholder";
pub(crate) const BEARER: &str = "Authorization: Bearer the_placeholder";
/// Keeps a broken test from hanging.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn rule(text: &str) -> HostRule {
    text.parse().unwrap()
}

pub(crate) fn secret(host: &str) -> Secret {
    let secret = Secret::new("TOKEN", vec![rule(host)], VALUE.into()).unwrap();
    Secret { placeholder: PLACEHOLDER.to_owned(), ..secret }
}

pub(crate) fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).stdin(Stdio::null());
    command
}

/// Runs a command, and returns its stdout followed by its stderr.
pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

/// A server that is ended when this is dropped.
pub(crate) struct Server {
    child: Child,
    pub(crate) port: u16,
}

impl Server {
    /// Starts a Python program whose first line ends in its port.
    pub(crate) fn start(script: &str, arguments: &[&str]) -> Self {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join(script);
        let mut python = command("python3");
        let mut child = python.arg(script).args(arguments).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        Self { child, port: line.split_whitespace().last().unwrap().parse().unwrap() }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// A running `origin.py`.
pub(crate) struct Origin {
    server: Server,
    folder: TempDir,
    scheme: &'static str,
    /// The name under which clients know it.
    name: &'static str,
}

impl Origin {
    pub(crate) fn http() -> Self {
        Self::start("http", "127.0.0.1", "127.0.0.1")
    }

    pub(crate) fn https() -> Self {
        Self::start("https", "localhost", "127.0.0.1")
    }

    pub(crate) fn start(scheme: &'static str, name: &'static str, address: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let [log, identity] = ["log", "identity.pem"].map(|name| folder.path().join(name));
        let mut arguments = vec![address, log.to_str().unwrap()];
        if scheme == "https" {
            // As `openssl req -x509` makes it: its own CA, in one file with its key.
            let mut params = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
            params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
            let key = rcgen::KeyPair::generate().unwrap();
            fs::write(&identity, key.serialize_pem() + &params.self_signed(&key).unwrap().pem())
                .unwrap();
            arguments.push(identity.to_str().unwrap());
        }
        Self { server: Server::start("tests/egress/origin.py", &arguments), folder, scheme, name }
    }

    pub(crate) fn port(&self) -> u16 {
        self.server.port
    }

    pub(crate) fn host(&self) -> String {
        format!("{}:{}", self.name, self.port())
    }

    pub(crate) fn url(&self, target: &str) -> String {
        format!("{}://{}{target}", self.scheme, self.host())
    }

    /// Returns host variables under which this server's certificate is trusted.
    pub(crate) fn trusted(&self) -> BTreeMap<String, String> {
        let identity = self.folder.path().join("identity.pem").display().to_string();
        BTreeMap::from([("SSL_CERT_FILE".to_owned(), identity)])
    }

    /// Returns one field of each request so far: a header, `target`, `body` or `peer`.
    pub(crate) fn saw(&self, field: &str) -> Vec<String> {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        let requests = log.lines().map(serde_json::from_str::<BTreeMap<String, String>>);
        requests.map(|request| request.unwrap().remove(field).unwrap_or_default()).collect()
    }
}

/// A proxy, and what its sandbox would be given.
pub(crate) struct Sandbox {
    pub(crate) proxy: Proxy,
    pub(crate) port: u16,
    pub(crate) inside: ClientSetup,
    home: TempDir,
}

impl Sandbox {
    pub(crate) fn new(config: ProxyConfig) -> Self {
        let (proxy, home) = (Proxy::new(config).unwrap(), TempDir::new().unwrap());
        let (listener, port) = listen();
        proxy.serve(listener).unwrap();
        let inside = proxy.inside(port, home.path());
        for (path, content) in &inside.files {
            fs::write(path, content).unwrap();
        }
        Self { proxy, port, inside, home }
    }

    pub(crate) fn allowing(host: &str) -> Self {
        Self::new(ProxyConfig { allow: vec![rule(host)], ..ProxyConfig::default() })
    }

    pub(crate) fn with_secret(origin: &Origin, secret: Secret) -> Self {
        Self::new(ProxyConfig {
            secrets: vec![secret],
            host_env: origin.trusted(),
            ..ProxyConfig::default()
        })
    }

    /// Returns a command with the sandbox's variables. The tests' servers share its loopback, so
    /// `NO_PROXY` would lead past the proxy.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = command(program);
        command.envs(&self.inside.variables).env_remove("NO_PROXY").env_remove("no_proxy");
        command.env("HOME", self.home.path()).current_dir(self.home.path());
        command
    }

    pub(crate) fn curl(&self, arguments: &[&str]) -> String {
        output(self.command("curl").args(["-sS", "--max-time", "60"]).args(arguments))
    }

    /// Sends bytes to the proxy, and returns the connection.
    pub(crate) fn send(&self, request: &str) -> TcpStream {
        let mut stream = connect(self.port);
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    /// Serves a direct listener for `host`, and returns its port.
    pub(crate) fn direct(&self, host: &str) -> u16 {
        let (listener, port) = listen();
        self.proxy.serve_direct(listener, host.parse().unwrap()).unwrap();
        port
    }
}

pub(crate) fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

pub(crate) fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

/// Reads up to and including `end`.
pub(crate) fn read_until(stream: &mut impl Read, end: &str) -> String {
    let mut text = Vec::new();
    while !text.ends_with(end.as_bytes()) {
        let mut byte = [0];
        if let Err(error) = stream.read_exact(&mut byte) {
            panic!("no {end:?} in {:?}: {error}", String::from_utf8_lossy(&text));
        }
        text.extend(byte);
    }
    String::from_utf8_lossy(&text).into_owned()
}

pub(crate) fn read_all(stream: &mut impl Read) -> String {
    std::io::read_to_string(stream).unwrap()
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:?}");
}
