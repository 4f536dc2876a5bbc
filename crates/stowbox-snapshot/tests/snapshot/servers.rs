//! The three kinds of remote store, each of which can be made to fail.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, thread};

use object_store::ObjectStoreExt;
use stowbox_snapshot::Bucket;
use tempfile::TempDir;

use crate::support::Machine;

pub(crate) struct Remote {
    pub(crate) url: String,
    pub(crate) variables: BTreeMap<String, String>,
    service: Service,
    /// Holds a folder store, and gives a bucket a prefix of its own.
    scratch: TempDir,
}

enum Service {
    Folder,
    /// MinIO, behind a relay that answers 503 while the flag is set.
    Minio(Arc<AtomicBool>),
    Gcs {
        server: Child,
        address: String,
    },
}

pub(crate) fn variables(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

impl Remote {
    pub(crate) fn folder() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let url = scratch.path().join("remote").display().to_string();
        Self { url, variables: BTreeMap::new(), service: Service::Folder, scratch }
    }

    pub(crate) fn minio() -> Self {
        let get = |name| env::var(name).expect("MinIO is running");
        let is_failing = Arc::new(AtomicBool::new(false));
        let endpoint = relay(get("S3_ENDPOINT").replace("http://", ""), is_failing.clone());
        let variables = variables(&[
            ("AWS_ENDPOINT_URL", &endpoint),
            ("AWS_REGION", &get("S3_REGION")),
            ("AWS_ACCESS_KEY_ID", &get("S3_ACCESS_KEY_ID")),
            ("AWS_SECRET_ACCESS_KEY", &get("S3_SECRET_ACCESS_KEY")),
        ]);
        let scratch = tempfile::tempdir().unwrap();
        let url = format!(
            "s3://{}/{}/a+b 50%",
            get("S3_BUCKET"),
            scratch.path().file_name().unwrap().display()
        );
        Self { url, variables, service: Service::Minio(is_failing), scratch }
    }

    pub(crate) fn gcs() -> Self {
        let mut python = Command::new("python3");
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/servers/gcs_server.py"));
        python.args(["--token", "made-up", "--page-size", "3"]).stdout(Stdio::piped());
        let mut server = python.spawn().unwrap();
        let line = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let address = line.replace("listening ", "127.0.0.1:");
        let variables =
            variables(&[("STORAGE_EMULATOR_HOST", &address), ("GOOGLE_BEARER_TOKEN", "made-up")]);
        let (url, scratch) = ("gs://stowbox/a+b 50%/".into(), tempfile::tempdir().unwrap());
        Self { url, variables, service: Service::Gcs { server, address }, scratch }
    }

    pub(crate) fn bucket(&self) -> Bucket {
        Bucket::open(&self.url, &self.variables).unwrap()
    }

    pub(crate) fn machine(&self) -> Machine {
        Machine::with(Some(self.bucket()))
    }

    pub(crate) fn set_failing(&self, is_failing: bool) {
        match &self.service {
            Service::Folder => {
                let aside = self.scratch.path().join("aside");
                if is_failing {
                    fs::rename(&self.url, aside).and_then(|()| fs::write(&self.url, "")).unwrap();
                } else {
                    fs::remove_file(&self.url).and_then(|()| fs::rename(aside, &self.url)).unwrap();
                }
            }
            Service::Minio(flag) => flag.store(is_failing, Ordering::SeqCst),
            Service::Gcs { .. } => self.script(if is_failing { "status=503" } else { "status=0" }),
        }
    }

    /// Tells the fake of GCS how to fail.
    pub(crate) fn script(&self, query: &str) {
        let Service::Gcs { address, .. } = &self.service else {
            panic!("only the fake has a script")
        };
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "POST /_fail?{query} HTTP/1.0\r\n\r\n").unwrap();
        assert!(io::read_to_string(stream).unwrap().starts_with("HTTP/1.1 200"));
    }

    /// Writes an object behind the store's back, or with `None` deletes it.
    pub(crate) fn set(&self, path: &str, bytes: Option<Vec<u8>>) {
        let bucket = self.bucket();
        let key = object_store::path::Path::parse(format!("{}/{path}", bucket.prefix())).unwrap();
        let objects = bucket.object_store().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        match bytes {
            Some(bytes) => drop(runtime.block_on(objects.put(&key, bytes.into())).unwrap()),
            None => runtime.block_on(objects.delete(&key)).unwrap(),
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if let Service::Gcs { server, .. } = &mut self.service {
            server.kill().and_then(|()| server.wait()).unwrap();
        }
    }
}

/// Passes connections on to `address`, and returns its own URL.
fn relay(address: String, is_failing: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = move |mut client: TcpStream| -> io::Result<()> {
        let mut server = TcpStream::connect(&address)?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || {
            io::copy(&mut answers, &mut back).and(back.shutdown(Shutdown::Write))
        });
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = client.read(&mut buffer)? {
            if is_failing.load(Ordering::SeqCst) {
                client.write_all(
                    b"HTTP/1.1 503 Slow Down\r\ncontent-length: 0\r\nconnection: close\r\n\r\n",
                )?;
                break;
            }
            server.write_all(&buffer[..count])?;
        }
        server.shutdown(Shutdown::Both)
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(client));
        }
    });
    url
}
