//! The three kinds of store, each of which can be taken down.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use reqwest::Method;
use tempfile::TempDir;

use crate::support::{Server, TestEnv, http, required};

/// Runs each named function on each kind of store.
macro_rules! on_each_store {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::workspaces::stores::Store;

            #[test]
            fn folder() {
                super::$test(&Store::folder());
            }

            #[test]
            #[ignore = "needs MinIO: run scripts/test"]
            fn minio() {
                super::$test(&Store::minio());
            }

            #[test]
            fn gcs() {
                super::$test(&Store::gcs());
            }
        }
    )*};
}
pub(super) use on_each_store;

/// What someone else does between a check and a change.
pub(super) type Race = Arc<Mutex<Option<Box<dyn FnOnce() + Send>>>>;

pub(super) struct Store {
    /// A place of this test's own. The store is `store` below it.
    pub(super) root: String,
    variables: Vec<(&'static str, String)>,
    service: Service,
}

enum Service {
    Folder(TempDir),
    Minio { is_down: Arc<AtomicBool> },
    Gcs(Server),
}

impl Store {
    pub(super) fn folder() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("disk").display().to_string();
        fs::create_dir(&root).unwrap();
        Self { root, variables: Vec::new(), service: Service::Folder(scratch) }
    }

    pub(super) fn minio() -> Self {
        let is_down = Arc::<AtomicBool>::default();
        let unique = tempfile::Builder::new().prefix("cli").tempdir().unwrap();
        let prefix = unique.path().file_name().unwrap().display();
        let variables = vec![
            ("AWS_ENDPOINT_URL", gate(&required("S3_ENDPOINT"), Arc::clone(&is_down))),
            ("AWS_REGION", required("S3_REGION")),
            ("AWS_ACCESS_KEY_ID", required("S3_ACCESS_KEY_ID")),
            ("AWS_SECRET_ACCESS_KEY", required("S3_SECRET_ACCESS_KEY")),
        ];
        let root = format!("s3://{}/{prefix}", required("S3_BUCKET"));
        Self { root, variables, service: Service::Minio { is_down } }
    }

    /// The same behind a relay that takes `If-None-Match` out of each request, as if it were Garage.
    pub(super) fn minio_without_conditions() -> (Self, Server) {
        let mut store = Self::minio();
        let keys = ["S3_ENDPOINT", "S3_SECRET_ACCESS_KEY"].map(required);
        let relay = Server::start("s3_relay.py", &keys.each_ref().map(String::as_str));
        store.variables.push(("AWS_ENDPOINT_URL", relay.url()));
        (store, relay)
    }

    pub(super) fn gcs() -> Self {
        let server = Server::start("gcs_server.py", &["--token", "made-up-token"]);
        let variables = vec![
            ("STORAGE_EMULATOR_HOST", server.address()),
            ("GOOGLE_BEARER_TOKEN", "made-up-token".into()),
        ];
        Self { root: "gs://stowbox/team".into(), variables, service: Service::Gcs(server) }
    }

    /// The same fake for an S3 client. Like AWS and unlike MinIO, it honours `If-Match` on a deletion.
    pub(super) fn fake_s3() -> Self {
        let server = Server::start("gcs_server.py", &[]);
        let variables = vec![
            ("AWS_ENDPOINT_URL", server.url()),
            ("AWS_ACCESS_KEY_ID", "made-up-id".into()),
            ("AWS_SECRET_ACCESS_KEY", "made-up-key".into()),
        ];
        Self { root: "s3://stowbox/team".into(), variables, service: Service::Gcs(server) }
    }

    /// Returns a new machine whose first request after a `HEAD` waits for the action in `race`.
    pub(super) fn machine_with_race(&self, race: &Race) -> TestEnv {
        let (name, endpoint) = &self.variables[0];
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut env = self.machine_with_keys();
        env.set(name, format!("http://{}", listener.local_addr().unwrap()));
        let (behind, race) = (endpoint.replace("http://", ""), Arc::clone(race));
        let follows_head = Arc::<AtomicBool>::default();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let mut server = TcpStream::connect(&behind).unwrap();
                pass(server.try_clone().unwrap(), client.try_clone().unwrap());
                let (race, follows_head) = (Arc::clone(&race), Arc::clone(&follows_head));
                thread::spawn(move || {
                    let mut buffer = vec![0; 64 << 10];
                    while let Ok(count @ 1..) = client.read(&mut buffer) {
                        if follows_head.swap(buffer.starts_with(b"HEAD /"), Ordering::SeqCst) {
                            race.lock().unwrap().take().into_iter().for_each(|action| action());
                        }
                        server.write_all(&buffer[..count])?;
                    }
                    server.shutdown(Shutdown::Write)
                });
            }
        });
        env
    }

    /// Returns a new machine that uses this store.
    pub(super) fn machine(&self) -> TestEnv {
        let mut env = self.machine_with_keys();
        env.set("STOWBOX_STORE", format!("{}/store", self.root));
        env
    }

    /// Returns a new machine that could reach it.
    pub(super) fn machine_with_keys(&self) -> TestEnv {
        let mut env = TestEnv::new();
        for (name, value) in &self.variables {
            env.set(name, value);
        }
        env
    }

    /// Takes from a machine all that it knows of this store.
    pub(super) fn forget(&self, env: &mut TestEnv) {
        for name in self.variables.iter().map(|(name, _)| *name).chain(["STOWBOX_STORE"]) {
            env.unset(name);
        }
    }

    pub(super) fn set_down(&self, down: bool) {
        match &self.service {
            Service::Folder(scratch) => {
                let (disk, aside) = (&self.root, scratch.path().join("unmounted"));
                match down {
                    true => fs::rename(disk, aside).and_then(|()| fs::write(disk, "")).unwrap(),
                    false => fs::remove_file(disk).and_then(|()| fs::rename(aside, disk)).unwrap(),
                }
            }
            Service::Minio { is_down } => is_down.store(down, Ordering::SeqCst),
            Service::Gcs(_) => self.fail(if down { "status=503" } else { "status=0" }),
        }
    }

    /// Tells the fake of GCS how to fail.
    pub(super) fn fail(&self, query: &str) {
        let Service::Gcs(server) = &self.service else { panic!("only the fake takes orders") };
        http(Method::POST, &format!("{}/_fail?{query}", server.url()), "", None);
    }
}

/// Stands in front of `endpoint`, answers new connections with 503 while it is down, and returns its URL.
fn gate(endpoint: &str, is_down: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, behind) = (listener.local_addr().unwrap().port(), endpoint.replace("http://", ""));
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            if is_down.load(Ordering::SeqCst) {
                let answer = b"HTTP/1.1 503 Down\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
                let _ = client.read(&mut [0; 8192]).and_then(|_| client.write_all(answer));
            } else {
                let server = TcpStream::connect(&behind).unwrap();
                pass(client.try_clone().unwrap(), server.try_clone().unwrap());
                pass(server, client);
            }
        }
    });
    format!("http://127.0.0.1:{port}")
}

fn pass(mut from: TcpStream, mut to: TcpStream) {
    let _ = to.set_nodelay(true);
    thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)));
}
