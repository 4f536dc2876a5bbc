//! Reads a store's URL and the usual variables into the settings of a client.
//!
//! Credentials must be given explicitly. Without them the client library would ask the cloud's
//! metadata address, so they are refused here before it is built.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::HttpConnector;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};

use crate::error::{Error, IoContext, Result};

/// Settings that mean the same to the client library as to the AWS tools.
const AWS_VARIABLES: [&str; 15] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_ENDPOINT_URL_STS",
    "AWS_DEFAULT_REGION",
    "AWS_REGION",
    "AWS_VIRTUAL_HOSTED_STYLE_REQUEST",
    "AWS_REQUEST_PAYER",
    "AWS_SERVER_SIDE_ENCRYPTION",
    "AWS_SSE_KMS_KEY_ID",
    "AWS_CHECKSUM_ALGORITHM",
    "AWS_S3_EXPRESS",
];

pub(super) struct BucketSettings {
    pub(super) url: String,
    /// The server's address, since two servers can each have a bucket of one name.
    endpoint: Option<String>,
    pub(super) prefix: Key,
    service: Service,
}

enum Service {
    Folder(PathBuf),
    S3(Box<AmazonS3Builder>),
    Gcs(Box<GoogleCloudStorageBuilder>),
}

/// Variables, of which an empty one counts as unset.
struct BucketVariables<'a>(&'a BTreeMap<String, String>);

impl BucketVariables<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }
}

impl BucketSettings {
    pub(super) fn parse(url: &str, variables: &BTreeMap<String, String>) -> Result<Self> {
        let refuse =
            |problem: &str| Error::BucketSettings { url: url.into(), problem: problem.into() };
        let (scheme, rest) = url.split_once("://").unwrap_or(("file", url));
        if scheme == "file" {
            let folder = std::path::absolute(rest).map_err(|_| refuse("it names no folder"))?;
            let url = folder.components().collect::<PathBuf>().display().to_string();
            let service = Service::Folder(folder);
            return Ok(Self { url, endpoint: None, prefix: Key::default(), service });
        }
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty()
            || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        {
            return Err(refuse("it names no valid bucket"));
        }
        let prefix =
            Key::parse(prefix).map_err(|_| refuse("its prefix has an empty, `.` or `..` part"))?;
        let variables = BucketVariables(variables);
        let (service, endpoint) = match scheme {
            "s3" => s3(url, bucket, &variables)?,
            "gs" => gcs(url, bucket, &variables)?,
            _ => {
                return Err(refuse(
                    "a store is s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or a folder",
                ));
            }
        };
        let unusable = || refuse("its endpoint is not an http:// or https:// URL");
        let endpoint = endpoint.map(|text| web_address(&text).ok_or_else(unusable)).transpose()?;
        let url = format!("{scheme}://{bucket}/{prefix}").trim_end_matches('/').into();
        Ok(Self { url, endpoint, prefix, service })
    }

    pub(super) fn identity(&self) -> String {
        match &self.endpoint {
            Some(endpoint) => format!("{} at {endpoint}", self.url),
            None => self.url.clone(),
        }
    }

    pub(super) fn connect(&self) -> Result<Arc<dyn ObjectStore>> {
        self.build(&self.service)
    }

    pub(super) fn connect_with(
        &self,
        connector: impl HttpConnector,
    ) -> Result<Arc<dyn ObjectStore>> {
        self.build(&match &self.service {
            Service::Folder(folder) => Service::Folder(folder.clone()),
            Service::S3(builder) => {
                let builder = builder.clone().with_disable_bulk_delete(true);
                Service::S3(builder.with_http_connector(connector).into())
            }
            Service::Gcs(builder) => {
                Service::Gcs(builder.clone().with_http_connector(connector).into())
            }
        })
    }

    fn build(&self, service: &Service) -> Result<Arc<dyn ObjectStore>> {
        // This fails only if the process has chosen a provider already.
        #[allow(deprecated, reason = "the other provider needs aws-lc")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let built: object_store::Result<Arc<dyn ObjectStore>> = match service {
            Service::Folder(folder) => {
                crate::disk::make_folder(folder).map_err(|error| self.unreachable(error))?;
                let folder = folder.canonicalize().context("open", folder)?;
                LocalFileSystem::new_with_prefix(folder)
                    .map(|store| Arc::new(store.with_fsync(true)) as _)
            }
            Service::S3(builder) => builder.clone().build().map(|store| Arc::new(store) as _),
            Service::Gcs(builder) => builder.clone().build().map(|store| Arc::new(store) as _),
        };
        built.map_err(|error| Error::BucketSettings {
            url: self.url.clone(),
            problem: error.to_string(),
        })
    }

    /// A folder that cannot be made, as on a lost mount, is an outage like a bucket's.
    fn unreachable(&self, error: Error) -> Error {
        let source =
            Box::new(object_store::Error::Generic { store: "folder", source: error.into() });
        let temporary = super::is_temporary(&source);
        Error::Bucket { action: "reach", url: self.url.clone(), temporary, source }
    }
}

/// Returns an HTTP URL in a normal form.
fn web_address(text: &str) -> Option<String> {
    let url = reqwest::Url::parse(text).ok().filter(|_| !text.contains(' '))?;
    matches!(url.scheme(), "http" | "https").then(|| url.as_str().trim_end_matches('/').into())
}

fn s3(url: &str, bucket: &str, variables: &BucketVariables) -> Result<(Service, Option<String>)> {
    let has_all = |names: [&str; 2]| names.iter().all(|name| variables.get(name).is_some());
    let has_keys = has_all(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]);
    if !has_keys && !has_all(["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"]) {
        let variables = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
        return Err(Error::NoCredentials { url: url.into(), variables });
    }
    let endpoint = variables.first(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]);
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_retry(retries())
        .with_client_options(client_options(endpoint, has_keys));
    for name in AWS_VARIABLES {
        let key = name.to_ascii_lowercase().parse::<AmazonS3ConfigKey>();
        if let (Ok(key), Some(value)) = (key, variables.get(name)) {
            builder = builder.with_config(key, header_safe(url, name, value)?);
        }
    }
    if let Some(endpoint) = endpoint {
        builder = builder.with_endpoint(endpoint);
    }
    Ok((Service::S3(builder.into()), endpoint.map(Into::into)))
}

fn gcs(url: &str, bucket: &str, variables: &BucketVariables) -> Result<(Service, Option<String>)> {
    let emulator = variables.get("STORAGE_EMULATOR_HOST");
    let with_scheme =
        |host: &str| if host.contains("://") { host.into() } else { format!("http://{host}") };
    let endpoint = variables.get("GOOGLE_BASE_URL").map(String::from).or(emulator.map(with_scheme));
    let mut builder =
        GoogleCloudStorageBuilder::new().with_bucket_name(bucket).with_retry(retries());
    let mut has_token = false;
    builder = if let Some(token) = variables.get("GOOGLE_BEARER_TOKEN") {
        has_token = true;
        builder.with_bearer_token(header_safe(url, "GOOGLE_BEARER_TOKEN", token)?)
    } else if let Some(key) = variables.get("GOOGLE_SERVICE_ACCOUNT_KEY") {
        builder.with_service_account_key(key)
    } else if let Some(path) =
        variables.first(&["GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH"])
    {
        builder.with_service_account_path(path)
    } else if let Some(path) = variables.get("GOOGLE_APPLICATION_CREDENTIALS") {
        builder.with_application_credentials(path)
    } else if emulator.is_some() {
        has_token = true;
        builder.with_bearer_token("emulator")
    } else {
        let variables =
            "GOOGLE_APPLICATION_CREDENTIALS, GOOGLE_SERVICE_ACCOUNT or GOOGLE_BEARER_TOKEN";
        return Err(Error::NoCredentials { url: url.into(), variables });
    };
    if let Some(endpoint) = &endpoint {
        builder = builder.with_base_url(endpoint.trim_end_matches('/'));
    }
    let builder = builder.with_client_options(client_options(endpoint.as_deref(), has_token));
    Ok((Service::Gcs(builder.into()), endpoint))
}

/// Refuses a value that the client library would panic on when it makes a header or a URL of it.
fn header_safe<'a>(url: &str, name: &str, value: &'a str) -> Result<&'a str> {
    let is_region = name.ends_with("REGION");
    let is_safe =
        |letter: char| if is_region { letter.is_ascii_graphic() } else { !letter.is_control() };
    if value.chars().all(is_safe) {
        return Ok(value);
    }
    Err(Error::BucketSettings {
        url: url.into(),
        problem: format!("{name} holds a character that it may not"),
    })
}

/// `is_only_server` says that no other server is asked for a token.
fn client_options(endpoint: Option<&str>, is_only_server: bool) -> ClientOptions {
    let is_plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
    ClientOptions::new()
        .with_allow_http(is_plain)
        .with_no_system_certificates(is_plain && is_only_server)
        .with_connect_timeout(Duration::from_secs(5))
        // The wait for an answer includes sending the request, which may be a whole pack.
        .with_read_timeout(Duration::from_secs(120))
        .with_timeout(Duration::from_secs(900))
}

/// Returns a short retry policy. The caller handles longer outages, while work goes on.
fn retries() -> RetryConfig {
    let (init_backoff, max_backoff) = (Duration::from_millis(100), Duration::from_secs(1));
    let backoff = BackoffConfig { init_backoff, max_backoff, base: 2.0 };
    RetryConfig { backoff, max_retries: 4, retry_timeout: Duration::from_secs(15) }
}
