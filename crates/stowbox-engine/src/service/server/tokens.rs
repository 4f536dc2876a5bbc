//! API tokens. Only a hash of each is stored.

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use stowbox_model::error::{Cannot, Error, ErrorKind, Result};
use stowbox_model::names::{check_name, check_project_name};
use stowbox_model::server::token::Token;

use super::authenticator::Authenticator;
use crate::placement::Feature;
use crate::service::engine::handle;
use crate::state::seal;

/// The name of the token that a server makes when there is none.
const FIRST: &str = "dashboard";

/// A token to make.
#[derive(Debug, Clone, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    /// Its name.
    pub name: String,
    /// The one project that it is for.
    pub project: Option<String>,
    /// It can change nothing.
    #[serde(default)]
    pub read_only: bool,
    /// Give it the form that the E2B SDKs demand.
    #[serde(default)]
    pub e2b: bool,
}

/// A token with its value, which is never shown again.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct NewToken {
    /// What is known of it.
    #[serde(flatten)]
    pub about: Token,
    /// The value.
    pub token: String,
}

handle! {
    /// The operations on API tokens.
    pub fn tokens() -> Tokens
}

impl Tokens<'_> {
    /// Makes a token.
    pub fn create(&self, request: TokenRequest) -> Result<NewToken> {
        self.engine.principal.check_is_admin()?;
        let TokenRequest { name, project, read_only, e2b } = request;
        check_name("token", &name)?;
        project.as_deref().map(check_project_name).transpose()?;
        let mut random = [0; 32];
        getrandom::fill(&mut random).cannot("make a token")?;
        let prefix = if e2b { "e2b" } else { "stow" };
        let token = format!("{prefix}_{}", &blake3::Hash::from(random).to_hex()[..40]);

        let about = Token { name, project, read_only, created_at: Timestamp::now() };
        let database = self.engine.database()?;
        if !database.insert_token(&about, &hash(&token))? {
            let name = &about.name;
            return Err(Error::conflict(format_args!("the token {name} exists"))
                .with_hint(format_args!("Revoke it with `stowbox token rm {name}`.")));
        }
        database.flush()?;
        Ok(NewToken { about, token })
    }

    /// Makes a token if there is none, so that a new server can be used.
    pub fn create_first(&self) -> Result<Option<NewToken>> {
        if self.engine.placement.require(Feature::PrivateOutput).is_err()
            || !self.list()?.is_empty()
        {
            return Ok(None);
        }
        match self.create(TokenRequest { name: FIRST.into(), ..TokenRequest::default() }) {
            Err(error) if error.kind == ErrorKind::Conflict => Ok(None),
            made => made.map(Some),
        }
    }

    /// Lists the tokens.
    pub fn list(&self) -> Result<Vec<Token>> {
        self.engine.principal.check_project(None)?;
        self.engine.database()?.tokens()
    }

    /// Revokes a token.
    pub fn remove(&self, name: &str) -> Result<Token> {
        self.engine.principal.check_is_admin()?;
        check_name("token", name)?;
        let database = self.engine.database()?;
        let token = database.token(name)?.ok_or_else(|| {
            Error::not_found(format_args!("there is no token {name}"))
                .with_hint("List them with `stowbox token ls`.")
        })?;
        database.delete_token(name)?;
        database.flush().map(|()| token)
    }

    /// Fails once the caller's token has been revoked, for work that is done in its name later.
    ///
    /// A database that does not answer has revoked nothing, so that is no failure.
    pub fn check_not_revoked(&self) -> Result<()> {
        let Some(token) = self.engine.principal.token() else { return Ok(()) };
        let Ok(stored) = self.engine.database().and_then(|database| database.token(&token.name))
        else {
            return Ok(());
        };
        stored.filter(|stored| stored == token).map(drop).ok_or_else(refused)
    }

    /// Signs a ticket. The token's creation time keeps a new token of that name from reviving it.
    fn sign(&self, token: &Token, until: i64, subject: &str) -> Result<String> {
        let text = format!("{}\n{}\n{until}\n{subject}", token.name, token.created_at);
        let secret = seal::key(&self.engine.home)?;
        let key = blake3::derive_key("stowbox tickets 1", secret.expose_secret());
        Ok(blake3::keyed_hash(&key, text.as_bytes()).to_hex().to_string())
    }

    /// Returns a ticket: a signed substitute for the caller's token, valid for `subject` until `until`.
    pub fn issue_ticket(&self, subject: &str, until: Timestamp) -> Result<String> {
        let token = self.engine.principal.token().ok_or_else(refused)?;
        let until = until.as_second();
        let signature = self.sign(token, until, subject)?;
        Ok(format!("{}~{until}~{signature}", token.name))
    }
}

impl Authenticator {
    /// Finds the token that has this value.
    pub fn authenticate(&self, value: &str) -> Result<Token> {
        self.engine.database()?.token_with_hash(&hash(value))?.ok_or_else(refused)
    }

    /// Returns the token that a ticket for `subject` stands for, and when the ticket expires.
    pub fn redeem_ticket(&self, ticket: &str, subject: &str) -> Result<(Token, Timestamp)> {
        let parts: Vec<_> = ticket.split('~').collect();
        let [name, until, signature] = parts[..] else { return Err(refused()) };
        let until = until.parse().ok().filter(|until| *until > Timestamp::now().as_second());
        check_name("token", name).map_err(|_| refused())?;
        let (token, until) = self.engine.database()?.token(name)?.zip(until).ok_or_else(refused)?;
        let is_ours =
            is_same_secret(&self.engine.tokens().sign(&token, until, subject)?, signature);
        is_ours.then_some(token).zip(Timestamp::from_second(until).ok()).ok_or_else(refused)
    }
}

/// Compares two texts by their hashes, in a time that tells nothing of where they differ.
pub fn is_same_secret(own: &str, given: &str) -> bool {
    blake3::hash(own.as_bytes()) == blake3::hash(given.as_bytes())
}

/// A value has 160 random bits, so a fast hash is enough.
fn hash(value: &str) -> String {
    blake3::hash(value.as_bytes()).to_hex().to_string()
}

fn refused() -> Error {
    Error::new(ErrorKind::Unauthorized, "the token is wrong, has expired or was revoked")
        .with_hint("Make one on the server with `stowbox token create NAME`.")
}
