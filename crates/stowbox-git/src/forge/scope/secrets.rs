//! Keeps secrets out of the titles, bodies and comments that `gh` sends.

use serde_json::Value;

use super::denial::Denial;
use super::token_scope::{ApiRequest, TokenScope};
use crate::secrets::{Scanner, visit_strings};

impl TokenScope<'_> {
    /// Refuses a request whose body holds a secret. Masking is not possible, since the body is
    /// forwarded unchanged.
    pub fn check_text(&self, request: &ApiRequest, secrets: &Scanner) -> Result<(), Denial> {
        // `check` refuses any body that is not JSON.
        let body = serde_json::from_slice(request.body).unwrap_or(Value::Null);
        let own_names = [self.repository.owner(), self.repository.name(), self.branch];
        let mut found = None;
        visit_strings("", &body, &mut |_, text| {
            if found.is_none() && !own_names.contains(&text) {
                found = secrets.kind_in(text.as_bytes());
            }
        });
        found.map_or(Ok(()), |kind| Err(Denial::Secret { kind: kind.to_string() }))
    }
}
