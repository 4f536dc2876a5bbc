//! Proxies one HTTP request to a server inside a sandbox, streaming both ways.

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{self, HeaderValue};
use axum::http::{HeaderMap, StatusCode, Uri, Version};
use axum::response::{IntoResponse, Response};
use hyper::client::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use stowbox_engine::{Cannot, Result};

use crate::problem::Problem;

/// Sends `request` over `stream`. If the answer is an upgrade, such as a WebSocket's, the two
/// connections are then joined.
pub(crate) async fn forward(stream: std::net::TcpStream, request: Request) -> Response {
    let answer = exchange(stream, request).await;
    answer.map_err(|error| Problem::new(StatusCode::BAD_GATEWAY, error)).into_response()
}

async fn exchange(stream: std::net::TcpStream, mut request: Request) -> Result<Response> {
    const ACTION: &str = "get an answer from the server inside";
    let stream = stream.set_nonblocking(true).and_then(|()| stream.try_into());
    let stream: tokio::net::TcpStream = stream.cannot(ACTION)?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.cannot(ACTION)?;
    tokio::spawn(connection.with_upgrades());

    let client = hyper::upgrade::on(&mut request);
    to_http1(&mut request);
    let mut response = sender.send_request(request).await.cannot(ACTION)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        tokio::spawn(join(client, hyper::upgrade::on(&mut response)));
    } else {
        strip_hop(response.headers_mut());
        response.headers_mut().remove(header::TRANSFER_ENCODING);
    }
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Body::new))
}

async fn join(client: OnUpgrade, server: OnUpgrade) {
    if let (Ok(client), Ok(server)) = (client.await, server.await) {
        let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
        // An error needs no report: both sides see their connection close.
        let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
    }
}

/// Converts a request to HTTP/1.1. HTTP/2 has its host in the URI, and may split its cookies.
fn to_http1(request: &mut Request) {
    let host = request.uri().authority().and_then(|host| host.as_str().parse().ok());
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    if let Some(host) = host {
        headers.entry(header::HOST).or_insert(host);
    }
    let cookies = Vec::from_iter(headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes));
    if let (2.., Ok(joined)) = (cookies.len(), HeaderValue::from_bytes(&cookies.join(&b"; "[..]))) {
        headers.insert(header::COOKIE, joined);
    }
    if !headers.contains_key(header::UPGRADE) {
        strip_hop(headers);
    }
}

fn strip_hop(headers: &mut HeaderMap) {
    for name in ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"] {
        headers.remove(name);
    }
}
