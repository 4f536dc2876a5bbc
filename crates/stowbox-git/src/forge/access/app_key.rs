//! A GitHub App's private key, and the JSON Web Tokens by which the App proves who it is.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use jiff::Timestamp;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use secrecy::SecretString;
use serde_json::{Value, json};

/// GitHub refuses a token from the future, and one that lasts over ten minutes, by its own clock.
const BACKDATE_SECONDS: i64 = 60;
const LIFE_SECONDS: i64 = 5 * 60;

/// Why a key cannot be used. It quotes nothing of the key.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct KeyError(&'static str);

/// An RSA private key.
pub struct AppKey(RsaKeyPair);

impl AppKey {
    /// Reads PKCS #1, as GitHub gives it, or PKCS #8.
    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        if pem.contains("BEGIN ENCRYPTED") || pem.contains(",ENCRYPTED") {
            return Err(KeyError("it is protected by a passphrase"));
        }
        let body =
            pem.split_once("PRIVATE KEY-----").and_then(|(_, rest)| rest.split_once("-----"));
        let (body, _) = body.ok_or(KeyError("it holds no private key in PEM form"))?;
        // A key that has been through a variable often has `\n` for each line break.
        let body: String = body.replace("\\n", "").split_whitespace().collect();
        let der = BASE64_STANDARD.decode(body).map_err(|_| KeyError("its key is damaged"))?;
        let key = RsaKeyPair::from_der(&der).or_else(|_| RsaKeyPair::from_pkcs8(&der));
        key.map(Self).map_err(|_| KeyError("its key is not an RSA key of 2048 to 4096 bits"))
    }

    /// Signs a token for the App whose id or client id is `app`.
    pub(super) fn sign(&self, app: &str) -> Result<SecretString, KeyError> {
        let now = Timestamp::now().as_second();
        let issuer = app.parse::<u64>().map_or(app.into(), Value::from);
        let header = json!({"alg": "RS256", "typ": "JWT"});
        let claims =
            json!({"iss": issuer, "iat": now - BACKDATE_SECONDS, "exp": now + LIFE_SECONDS});
        let signed = [header, claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
        let signed = signed.join(".");
        let mut signature = vec![0; self.0.public().modulus_len()];
        (self.0.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature))
            .map_err(|_| KeyError("the GitHub App's key cannot sign"))?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)).into())
    }
}
