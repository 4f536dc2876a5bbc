//! Changes to what a running sandbox may reach.

use stowbox_egress::HostRule;
use stowbox_model::error::{Error, Result};
use stowbox_model::sandbox_api::{NetworkRules, SandboxOp, TemporarySecret};
use url::Url;

use super::RunningSandbox;

impl RunningSandbox {
    /// Closes every host but these, and those of its secrets.
    pub fn allow_only(&self, allow: Vec<HostRule>) -> Result<()> {
        let allow = self.engine.authorizer().admit_host_rules(&allow)?;
        Ok(self.ask(SandboxOp::ReplaceNetwork(NetworkRules { allow, ..NetworkRules::default() }))?)
    }

    /// Has the proxy add `value` to requests for the host of `url`, in place of the placeholder
    /// that this returns. It replaces an earlier secret of that name.
    pub fn broker_secret(
        &self,
        name: String,
        value: String,
        url: &str,
        is_model_key: bool,
    ) -> Result<String> {
        if value.is_empty() || !value.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(Error::invalid(format_args!("the value of {name} cannot go in a header")));
        }
        let parsed = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            parsed.ok_or_else(|| Error::invalid(format_args!("{url:?} is not an HTTP URL")))?;
        let host = HostRule::for_url(&url).map_err(Error::invalid)?;
        let host = self.engine.authorizer().admit_host_rule(&host)?;
        let is_plain = url.scheme() == "http";
        Ok(self.ask(SandboxOp::AddSecret(TemporarySecret {
            name,
            value,
            host,
            is_plain,
            is_model_key,
        }))?)
    }
}
