//! The few calls that a server makes to Kubernetes.

use std::fs;
use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use reqwest::blocking::Client;
use reqwest::{Certificate, Method, StatusCode};
use serde_json::{Value, json};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::request::RunRequest;
use url::Url;

use super::Kubernetes;
use super::manifest::PodTemplate;
use super::wire::key_of;
use crate::state::database::PodRow;

const NAMES_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// One for the process, which keeps its connections open.
static CLIENT: OnceLock<Client> = OnceLock::new();

pub(super) struct Api<'a> {
    cluster: &'a Kubernetes,
    template: PodTemplate,
}

impl<'a> Api<'a> {
    pub(super) fn new(cluster: &'a Kubernetes) -> Result<Self> {
        Ok(Self { cluster, template: cluster.read_template()? })
    }

    /// Makes a pod and the Secret with its key. Safe to repeat.
    pub(super) fn create(&self, row: &PodRow, request: &RunRequest) -> Result<()> {
        let pod = self.template.fill(row, request);
        let secret = json!({
            "metadata": {"name": row.name, "labels": pod["metadata"]["labels"]},
            // The kubelet watches every Secret that may change.
            "immutable": true,
            "data": {"key": STANDARD.encode(key_of(&self.cluster.home, &row.name)?)},
        });
        self.send(Method::POST, "secrets", &[], Some(&secret))?;
        self.send(Method::POST, "pods", &[], Some(&pod)).map(drop)
    }

    pub(super) fn pod(&self, name: &str) -> Result<Option<Value>> {
        self.send(Method::GET, &format!("pods/{name}"), &[], None)
    }

    /// Removes a pod and its Secret, without waiting for a node that may be gone. Safe to repeat.
    pub(super) fn delete(&self, name: &str) -> Result<()> {
        self.send(Method::DELETE, &format!("secrets/{name}"), &[], None)?;
        self.send(Method::DELETE, &format!("pods/{name}"), &[("gracePeriodSeconds", "0")], None)
            .map(drop)
    }

    /// Returns the names of this installation's pods.
    pub(super) fn names(&self) -> Result<Vec<String>> {
        let (selector, mut names, mut rest) = (self.template.selector(), Vec::new(), String::new());
        loop {
            let query = [("labelSelector", &*selector), ("limit", "500"), ("continue", &rest)];
            let page = self.send(Method::GET, "pods", &query, None)?.unwrap_or_default();
            let items = page["items"].as_array().into_iter().flatten();
            names.extend(items.filter_map(|pod| Some(pod["metadata"]["name"].as_str()?.into())));
            rest = page["metadata"]["continue"].as_str().unwrap_or_default().to_owned();
            if rest.is_empty() {
                return Ok(names);
            }
        }
    }

    /// Returns `None` for what is missing, and for what was to be made and is there already.
    fn send(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Option<Value>> {
        let url =
            format!("{}/api/v1/namespaces/{}/{path}", self.cluster.api, self.template.namespace());
        let url = Url::parse_with_params(&url, query).cannot("use the address of Kubernetes")?;
        let harmless =
            if method == Method::POST { StatusCode::CONFLICT } else { StatusCode::NOT_FOUND };
        let accept =
            if method == Method::GET && path == "pods" { NAMES_ONLY } else { "application/json" };
        // The kubelet replaces the token before it expires.
        let token = self.read_account("token")?;
        let request =
            self.client()?.request(method, url).bearer_auth(token.trim()).header("Accept", accept);
        let response = body.iter().fold(request, |request, body| request.json(body)).send();
        let response = response.cannot("reach Kubernetes").map_err(Error::into_temporary)?;
        let (status, answer) = (response.status(), response.json::<Value>());
        if status == harmless && answer.as_ref().is_ok_and(|it| it["reason"] != "Conflict") {
            return Ok(None);
        }
        if status.is_success() {
            let answer = answer.cannot("read the answer of Kubernetes");
            return answer.map(Some).map_err(Error::into_temporary);
        }
        let may_pass = status.is_server_error() || [401, 409, 429].contains(&status.as_u16());
        let answer = answer.unwrap_or_default();
        let why = answer["message"].as_str().map_or_else(|| status.to_string(), str::to_owned);
        let message = format!("Kubernetes refused: {why}");
        Err(Error::new(ErrorKind::temporary_if(may_pass), message))
    }

    fn client(&self) -> Result<&'static Client> {
        if let Some(client) = CLIENT.get() {
            return Ok(client);
        }
        // It fails only if a provider is installed already.
        #[expect(deprecated, reason = "its successor needs aws-lc")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let roots = Certificate::from_pem_bundle(self.read_account("ca.crt")?.as_bytes());
        let builder = (Client::builder().no_proxy().timeout(Duration::from_secs(30)))
            .user_agent(concat!("stowbox/", env!("CARGO_PKG_VERSION")))
            .tls_certs_only(roots.cannot("read the certificate of Kubernetes")?);
        let client = builder.build().cannot("set up HTTPS")?;
        Ok(CLIENT.get_or_init(|| client))
    }

    fn read_account(&self, name: &str) -> Result<String> {
        let path = self.cluster.account.join(name);
        fs::read_to_string(&path).cannot(format_args!("read {}", path.display()))
    }
}
