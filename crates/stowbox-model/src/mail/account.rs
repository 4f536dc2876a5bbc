//! An agent's mail account, and its allowed senders and recipients.

use serde::Serialize;
use utoipa::ToSchema;

use super::address::check_address;
use super::records::{Incoming, Outgoing};
use super::settings::MailSettings;
use crate::error::{Error, Result};
use crate::names::WorkspaceName;

/// An agent that can be written to. Addresses are in lower case.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[schema(as = MailAgent)]
pub struct Account {
    /// The workspace that it lives in, which also names it in the API.
    #[schema(value_type = String)]
    pub workspace: WorkspaceName,
    /// The name on its mail.
    pub name: String,
    /// Its own address.
    pub address: String,
    /// The person that it works for.
    pub owner: String,
    /// The project of its settings.
    pub project: Option<String>,
    /// Who else may write to it: addresses, and `*@DOMAIN`.
    pub senders: Vec<String>,
    /// Whom else it may write to, besides those.
    pub recipients: Vec<String>,
}

impl Account {
    /// Returns `None` if the settings describe no agent, though they may hold what several share.
    pub fn of(settings: &MailSettings, project: Option<String>) -> Result<Option<Self>> {
        let missing = |key: &str, example: &str| {
            Error::invalid(format_args!("the settings lack `mail.{key}`"))
                .with_hint(format_args!("Add `{key} = \"{example}\"` below `[mail]`."))
        };
        let Some(address) = settings.address.clone() else {
            let is_partial = settings.workspace.is_some() || settings.name.is_some();
            return if is_partial { Err(missing("address", "ada@example.com")) } else { Ok(None) };
        };
        let owner = settings.owner.clone().ok_or_else(|| missing("owner", "me@example.com"))?;
        if owner == address {
            return Err(Error::invalid("`mail.owner` is the agent's own address").with_hint(
                "Give the agent an address of its own: it never answers its own mail.",
            ));
        }
        let local_part = address.split('@').next().unwrap_or_default();
        let workspace = settings.workspace.clone().or(local_part.parse().ok());
        Ok(Some(Self {
            workspace: workspace.ok_or_else(|| missing("workspace", "assistant"))?,
            name: settings.name.clone().unwrap_or(local_part.into()),
            senders: settings.senders.clone(),
            recipients: settings.recipients.clone(),
            address,
            owner,
            project,
        }))
    }

    /// Says whether mail to `address` is for this agent, as it is with a `+tag` too.
    pub fn is_own_address(&self, address: &str) -> bool {
        let address = address.to_ascii_lowercase();
        let untagged = address.rsplit_once('@').and_then(|(local_part, domain)| {
            Some(format!("{}@{domain}", local_part.rsplit_once('+')?.0))
        });
        address == self.address || untagged.as_ref() == Some(&self.address)
    }

    /// Says whether it is among a mail's open recipients.
    pub fn is_recipient_of(&self, mail: &Incoming) -> bool {
        mail.to.iter().chain(&mail.cc).any(|address| self.is_own_address(address))
    }

    /// Returns what follows the `@` of its address.
    pub fn domain(&self) -> &str {
        self.address.rsplit('@').next().unwrap_or_default()
    }

    /// Says whether mail from `address` may start a run.
    pub fn accepts_from(&self, address: &str) -> bool {
        address.to_ascii_lowercase() == self.owner || is_listed(&self.senders, address)
    }

    /// Says whether the agent may send mail to `address`.
    pub fn may_send_to(&self, address: &str) -> bool {
        self.accepts_from(address) || is_listed(&self.recipients, address)
    }

    /// Refuses a mail to anyone whom it may not write to.
    pub fn check_recipients(&self, mail: &Outgoing) -> Result<()> {
        let check =
            |address: &String| match check_address(address).map(|()| self.may_send_to(address))? {
                true => Ok(()),
                false => Err(Error::invalid(format_args!(
                    "{address} is not the owner, and not in `mail.recipients`"
                ))),
            };
        mail.to.iter().chain(&mail.cc).try_for_each(check)
    }
}

fn is_listed(list: &[String], address: &str) -> bool {
    let address = address.to_ascii_lowercase();
    let whole_domain = address.rsplit_once('@').map(|(_, domain)| format!("*@{domain}"));
    list.iter().any(|entry| *entry == address || Some(entry) == whole_domain.as_ref())
}
