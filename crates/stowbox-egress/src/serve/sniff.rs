//! Tells from its first bytes whether a tunnel carries HTTP, without consuming them.
//!
//! A wrong guess leaks no secret: an unknown protocol is forwarded with its placeholder.

use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::BoxedStream;
use crate::tls::HTTP_1_1;

const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    Https,
    Other,
}

pub(super) async fn sniff(
    client: &mut BufReader<BoxedStream>,
    server: &mut BufReader<BoxedStream>,
) -> Protocol {
    tokio::select! {
        biased;
        opening = client.fill_buf() => opening.map_or(Protocol::Other, classify),
        // The server has hung up, or speaks first as in SSH and SMTP.
        _ = server.fill_buf() => Protocol::Other,
    }
}

fn classify(opening: &[u8]) -> Protocol {
    if opening.first() == Some(&TLS_HANDSHAKE) {
        return if rules_out_http(opening) { Protocol::Other } else { Protocol::Https };
    }
    let method_length = opening.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    match opening.split_at(method_length) {
        ([_, ..], [] | [b' '] | [b' ', b'/' | b'h', ..]) => Protocol::Http,
        _ => Protocol::Other,
    }
}

/// Returns whether a client hello offers only other protocols, as gRPC's does.
fn rules_out_http(mut hello: &[u8]) -> bool {
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut hello).is_ok_and(|count| count > 0) {}
    let Ok(Some(accepted)) = acceptor.accept() else { return false };
    accepted.client_hello().alpn().is_some_and(|mut offered| offered.all(|name| name != HTTP_1_1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_http_1_is_taken_for_http() {
        for opening in ["GET / HTTP/1.1\r\n", "POST http://a/ HTTP/1.1\r\n", "G", "PUT "] {
            assert_eq!(classify(opening.as_bytes()), Protocol::Http, "{opening}");
        }
        for opening in ["", "SSH-2.0-OpenSSH\r\n", "PRI * HTTP/2.0\r\n", "PING\r\n", "\0\0\0\x08"] {
            assert_eq!(classify(opening.as_bytes()), Protocol::Other, "{opening}");
        }
    }
}
