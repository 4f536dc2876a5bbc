//! Preconditions for the requests on which `object_store` sets none: a deletion, the end of a
//! multipart upload, and a copy. The HTTP client adds them.

use async_trait::async_trait;
use http::{HeaderValue, Method, StatusCode};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{ClientOptions, PutMode, UpdateVersion};

tokio::task_local! {
    /// The header for the request that this task is making.
    static PRECONDITION: (&'static str, HeaderValue);
}

/// The HTTP connector that a [`Peer::Bucket`](super::Peer::Bucket)'s client must be built with.
#[derive(Debug)]
pub struct ConditionalConnector;

impl HttpConnector for ConditionalConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(ConditionalClient(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct ConditionalClient(HttpClient);

#[async_trait]
impl HttpService for ConditionalClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // The same task may first have to fetch an access token.
        let changes_object = request.method() == Method::DELETE
            || request.uri().query().is_some_and(|query| query.starts_with("uploadId="))
            || request.headers().contains_key("x-goog-copy-source");
        if changes_object && let Ok((name, value)) = PRECONDITION.try_with(Clone::clone) {
            let mut conditional = request.clone();
            conditional.headers_mut().insert(name, value);
            let response = self.0.execute(conditional).await?;
            // Of the stores that lack a precondition, some ignore it and some answer this.
            if response.status() != StatusCode::NOT_IMPLEMENTED {
                return Ok(response);
            }
        }
        self.0.execute(request).await
    }
}

/// Makes `request` with the precondition that a put with `mode` would have.
pub(super) async fn with_precondition<T>(
    mode: PutMode,
    is_gcs: bool,
    request: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<T> {
    const GENERATION: &str = "x-goog-if-generation-match";
    let (name, value) = match (mode, is_gcs) {
        (PutMode::Update(UpdateVersion { version, .. }), true) => (GENERATION, version),
        (PutMode::Update(UpdateVersion { e_tag, .. }), false) => ("if-match", e_tag),
        (_, true) => (GENERATION, Some("0".into())),
        (_, false) => ("if-none-match", Some("*".into())),
    };
    let Some(value) = value.and_then(|value| HeaderValue::try_from(value).ok()) else {
        let source = "the store gives the object no version".into();
        return Err(object_store::Error::NotSupported { source });
    };
    PRECONDITION.scope((name, value), request).await
}
