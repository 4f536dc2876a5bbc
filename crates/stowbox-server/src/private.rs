//! `serve --private`: a server only for the program that starts it, such as the SDK.
//!
//! That program could run `stowbox` itself, so its token has the user's own rights. The token is
//! never stored, and no other is accepted. The server has only the REST API, with no tickets,
//! previews or background jobs, and ends when its stdin closes.

use std::sync::Arc;

use ring::rand::{SecureRandom, SystemRandom};
use stowbox_engine::server::is_same_secret;
use stowbox_engine::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct PrivateToken(pub(crate) Arc<str>);

impl PrivateToken {
    pub(crate) fn new() -> Result<Self> {
        let mut random = [0; 16];
        let filled = SystemRandom::new().fill(&mut random);
        filled.map_err(|_| Error::new(ErrorKind::Failed, "cannot make a token"))?;
        Ok(Self(format!("{:032x}", u128::from_le_bytes(random)).into()))
    }

    pub(crate) fn check(&self, value: &str) -> Result<()> {
        match is_same_secret(&self.0, value) {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Unauthorized, "this server is another program's")),
        }
    }
}

/// Returns when the program has closed our stdin, or died.
pub(crate) async fn stdin_closed() {
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
}
