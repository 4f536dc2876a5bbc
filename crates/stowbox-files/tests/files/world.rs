//! A project and a peer of any kind, and the means to change either from outside.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Once};

use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use stowbox_files::sync::{ConditionalConnector, Peer, Side, SyncError, SyncReport, Syncer};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::write;

pub(crate) const SIDES: [Side; 2] = [Side::Project, Side::Peer];

pub(crate) struct World {
    pub(crate) scratch: TempDir,
    bucket: Option<Bucket>,
}

struct Bucket {
    connect: Box<dyn Fn() -> Arc<dyn ObjectStore> + Send + Sync>,
    /// The client with which a test plays another tool.
    store: Arc<dyn ObjectStore>,
    runtime: Runtime,
    prefix: String,
    fake: Option<GcsFake>,
}

struct GcsFake {
    child: Child,
    url: String,
}

impl Drop for GcsFake {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

impl World {
    pub(crate) fn folder() -> Self {
        let world = Self { scratch: tempfile::tempdir().unwrap(), bucket: None };
        fs::create_dir(world.project()).unwrap();
        world
    }

    pub(crate) fn minio() -> Self {
        let var = |name| std::env::var(name).expect("needs MinIO: run scripts/test");
        let builder = AmazonS3Builder::new()
            .with_endpoint(var("S3_ENDPOINT"))
            .with_allow_http(true)
            .with_http_connector(ConditionalConnector)
            .with_disable_bulk_delete(true)
            .with_bucket_name(var("S3_BUCKET"))
            .with_region(var("S3_REGION"))
            .with_access_key_id(var("S3_ACCESS_KEY_ID"))
            .with_secret_access_key(var("S3_SECRET_ACCESS_KEY"));
        Self::bucket(move || Arc::new(builder.clone().build().unwrap()), None)
    }

    pub(crate) fn gcs() -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/servers/gcs_server.py");
        let mut command = Command::new("python3");
        let child = command.args([script, "--page-size", "4"]).stdout(Stdio::piped()).spawn();
        let mut fake = GcsFake { child: child.unwrap(), url: String::new() };
        let line =
            BufReader::new(fake.child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        fake.url = line.replace("listening ", "http://127.0.0.1:");
        let builder = GoogleCloudStorageBuilder::new()
            .with_base_url(&fake.url)
            .with_http_connector(ConditionalConnector)
            .with_bearer_token("made-up")
            .with_bucket_name("stowbox")
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        Self::bucket(move || Arc::new(builder.clone().build().unwrap()), Some(fake))
    }

    #[expect(deprecated, reason = "reqwest wants a provider even for plain HTTP")]
    fn bucket(
        connect: impl Fn() -> Arc<dyn ObjectStore> + Send + Sync + 'static,
        fake: Option<GcsFake>,
    ) -> Self {
        static PROVIDER: Once = Once::new();
        PROVIDER.call_once(|| rustls::crypto::ring::default_provider().install_default().unwrap());
        let mut world = Self::folder();
        let prefix =
            format!("sync 100%/{}/w1", world.scratch.path().file_name().unwrap().display());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        world.bucket =
            Some(Bucket { store: connect(), connect: Box::new(connect), runtime, prefix, fake });
        world
    }

    pub(crate) fn project(&self) -> PathBuf {
        self.scratch.path().join("project")
    }

    pub(crate) fn host(&self) -> PathBuf {
        self.scratch.path().join("host")
    }

    pub(crate) fn state(&self) -> PathBuf {
        self.scratch.path().join("state/sync.json")
    }

    pub(crate) fn open(&self) -> Result<Syncer, SyncError> {
        let peer = match &self.bucket {
            Some(Bucket { connect, prefix, fake, .. }) => {
                let url = if fake.is_some() { "gs://stowbox" } else { "s3://stowbox" }.into();
                Peer::Bucket { store: connect(), prefix: prefix.clone(), url }
            }
            None => Peer::Folder(self.host()),
        };
        Syncer::open(&self.project(), peer, &self.state())
    }

    pub(crate) fn try_sync(&self) -> Result<SyncReport, SyncError> {
        self.open()?.run(|_| {})
    }

    /// Syncs, and checks that both sides then hold exactly these files.
    #[track_caller]
    pub(crate) fn sync_to(&self, files: &[(&str, &str)]) -> SyncReport {
        let report = self.try_sync().unwrap();
        assert!(report.unsettled.is_empty(), "{report:?}");
        self.assert_both(files);
        report
    }

    #[track_caller]
    pub(crate) fn assert_both(&self, files: &[(&str, &str)]) {
        for side in SIDES {
            self.assert_side(side, files);
        }
    }

    #[track_caller]
    pub(crate) fn assert_side(&self, side: Side, files: &[(&str, &str)]) {
        let found = self.files(side);
        let found = found.iter().map(|(name, bytes)| (&**name, str::from_utf8(bytes).unwrap()));
        assert_eq!(BTreeMap::from_iter(found), files.iter().copied().collect(), "{side:?}");
    }

    fn bucket_at(&self, side: Side) -> Option<&Bucket> {
        self.bucket.as_ref().filter(|_| side == Side::Peer)
    }

    fn top(&self, side: Side) -> PathBuf {
        if side == Side::Peer { self.host() } else { self.project() }
    }

    pub(crate) fn put(&self, side: Side, name: &str, content: impl AsRef<[u8]>) {
        let Some(bucket) = self.bucket_at(side) else {
            return write(self.top(side).join(name), content);
        };
        let (key, content) = (bucket.key(name), content.as_ref().to_vec());
        bucket.runtime.block_on(bucket.store.put(&key, content.into())).unwrap();
    }

    /// Deletes a file, or a folder with all in it.
    pub(crate) fn delete(&self, side: Side, name: &str) {
        let Some(bucket) = self.bucket_at(side) else {
            return stowbox_files::remove_tree(&self.top(side).join(name)).unwrap();
        };
        for doomed in self.files(side).keys().filter(|it| Path::new(it).starts_with(name)) {
            bucket.runtime.block_on(bucket.store.delete(&bucket.key(doomed))).unwrap();
        }
    }

    /// Returns a side's regular files by their names, as another tool would see them.
    pub(crate) fn files(&self, side: Side) -> BTreeMap<String, Vec<u8>> {
        let Some(Bucket { store, runtime, prefix, .. }) = self.bucket_at(side) else {
            return files_below(&self.top(side));
        };
        let listed = store.list(Some(&Key::parse(prefix).unwrap())).and_then(async |object| {
            let content = store.get(&object.location).await?.bytes().await?;
            Ok((object.location.as_ref()[prefix.len() + 1..].to_owned(), content.to_vec()))
        });
        runtime.block_on(listed.try_collect()).unwrap()
    }

    /// Makes an object in the GCS fake under a name that `object_store` would refuse.
    pub(crate) fn put_raw(&self, after_prefix: &str, content: &'static str) {
        let key = format!("{}{after_prefix}", self.bucket.as_ref().unwrap().prefix);
        let key: String = key.bytes().map(|byte| format!("%{byte:02X}")).collect();
        self.ask_fake(reqwest::Method::PUT, &format!("stowbox/{key}"), content);
    }

    pub(crate) fn ask_fake(&self, method: reqwest::Method, target: &str, body: &'static str) {
        let url = format!("{}/{target}", self.bucket.as_ref().unwrap().fake.as_ref().unwrap().url);
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let request = client.request(method, url).bearer_auth("made-up").body(body);
        request.send().unwrap().error_for_status().unwrap();
    }
}

impl Bucket {
    fn key(&self, name: &str) -> Key {
        Key::parse(format!("{}/{name}", self.prefix)).unwrap()
    }
}

fn files_below(top: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(top).unwrap().map(Result::unwrap) {
        let (name, kind) = (entry.file_name().display().to_string(), entry.file_type().unwrap());
        if kind.is_dir() {
            let below = files_below(&entry.path()).into_iter();
            files.extend(below.map(|(rest, content)| (format!("{name}/{rest}"), content)));
        } else if kind.is_file() {
            files.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    files
}

/// Returns each skipped path with its reason's name.
pub(crate) fn skipped(report: &SyncReport) -> Vec<String> {
    report.skipped.iter().map(|it| format!("{} {:?}", it.path.display(), it.reason)).collect()
}
