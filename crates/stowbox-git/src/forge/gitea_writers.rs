//! Finds out who can push to a Gitea repository, which Gitea tells only its administrators.
//!
//! Anyone may list the assignees: the writers, and whoever can read pull requests through a team.
//! To tell those apart takes a view into teams, which only their members and the organisation's
//! owners have.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::api::Api;
use super::comments::{Access, Author};
use super::error::{ForgeError, unless_refused};

#[derive(Deserialize)]
pub(super) struct Team {
    id: u64,
    name: String,
    permission: String,
    units_map: Option<BTreeMap<String, String>>,
}

impl Team {
    fn can_push(&self) -> bool {
        let code = self.units_map.as_ref().and_then(|units| units.get("repo.code"));
        allows_push(code.unwrap_or(&self.permission))
            || matches!(self.permission.as_str(), "owner" | "admin")
    }

    fn is_owners(&self) -> bool {
        self.permission == "owner"
    }

    fn is_visible(&self, api: &Api) -> Result<bool, ForgeError> {
        let team = api.get_at_root::<IgnoredAny>(&["teams", &self.id.to_string()], &[]);
        Ok(unless_refused(team)?.is_some())
    }

    /// Returns `None` if the token may not know.
    fn has(&self, api: &Api, user: &str) -> Result<Option<bool>, ForgeError> {
        let path = ["teams", &self.id.to_string(), "members", user];
        let member = match api.get_at_root::<IgnoredAny>(&path, &[]) {
            Ok(_) => Some(true),
            // An outsider gets a 404 about everyone.
            Err(error) if error.status() == Some(404) => self.is_visible(api)?.then_some(false),
            Err(error) if error.status() == Some(403) => None,
            Err(error) => return Err(error),
        };
        if member.is_some() || !self.is_owners() {
            return Ok(member);
        }
        let path = ["users", user, "orgs", api.repository.owner(), "permissions"];
        let rights = unless_refused(api.get_at_root::<Value>(&path, &[]))?;
        Ok(rights.and_then(|rights| rights["is_owner"].as_bool()))
    }
}

fn allows_push(permission: &str) -> bool {
    matches!(permission, "owner" | "admin" | "write")
}

/// Returns the repository's teams, or `None` if a person owns it.
pub(super) fn teams(api: &Api) -> Result<Option<Vec<Team>>, ForgeError> {
    match api.get(&["teams"]) {
        Err(error) if error.status() == Some(405) => Ok(None),
        teams => teams.map(Some),
    }
}

pub(super) fn access(api: &Api, author: &Author) -> Result<Access, ForgeError> {
    // Only the repository's administrators may ask this, and the answer leaves out teams.
    let own = unless_refused(api.get::<Value>(&["collaborators", &author.name, "permission"]))?;
    if own.as_ref().and_then(|it| it["permission"].as_str()).is_some_and(allows_push) {
        return Ok(Access::Write);
    }
    let assignees: Vec<Author> = api.get(&["assignees"])?;
    if assignees.iter().all(|assignee| assignee.id != author.id) {
        return Ok(Access::None);
    }
    let Some(teams) = teams(api)? else { return Ok(Access::write_if(own.is_none())) };
    // A list without the owners' team is not whole.
    let is_whole = teams.iter().any(Team::is_owners);
    let (writers, readers): (Vec<_>, Vec<_>) = teams.iter().partition(|team| team.can_push());
    let is_in_any = |teams: &[&Team]| {
        let mut answer = Some(false);
        for team in teams {
            match team.has(api, &author.name)? {
                Some(true) => return Ok(Some(true)),
                Some(false) => {}
                None => answer = None,
            }
        }
        Ok::<_, ForgeError>(answer)
    };
    // An assignee who is in no team of readers is one as a writer.
    if is_whole && is_in_any(&readers)? == Some(false) {
        return Ok(Access::Write);
    }
    Ok(match is_in_any(&writers)? {
        Some(true) => Access::Write,
        Some(false) if own.is_some() => Access::None,
        _ if own.is_none() && is_outsider(api, &teams, &author.name)? => Access::Write,
        _ => Access::Unknown,
    })
}

/// Says whether `user` is known to be outside the organisation, and so in none of its teams.
fn is_outsider(api: &Api, teams: &[Team], user: &str) -> Result<bool, ForgeError> {
    // Private members are hidden from whoever is no member, and so sees no team.
    for team in teams {
        if team.is_visible(api)? {
            let path = ["orgs", api.repository.owner(), "members", user];
            let member = api.get_at_root::<IgnoredAny>(&path, &[]);
            return Ok(member.is_err_and(|error| error.status() == Some(404)));
        }
    }
    Ok(false)
}

/// Says what the token needs in order to tell every team's writers from readers, if it cannot.
pub(super) fn how_to_see(api: &Api) -> Result<Option<String>, ForgeError> {
    let teams = teams(api)?.unwrap_or_default();
    let mut hidden = Vec::new();
    if teams.iter().any(|team| !team.can_push()) {
        for team in &teams {
            if !team.is_visible(api)? {
                hidden.push(team);
            }
        }
    }
    if hidden.iter().all(|team| team.can_push()) {
        return Ok(None);
    }
    let lacks_scope = |path: &[&str]| {
        api.get_at_root::<IgnoredAny>(path, &[]).is_err_and(|error| error.is_for_scope())
    };
    let mut needs = Vec::new();
    if lacks_scope(&["orgs", api.repository.owner()]) || lacks_scope(&["user"]) {
        needs.push("the `read:organization` and `read:user` scopes".to_owned());
    }
    hidden.retain(|team| team.can_push() && !team.is_owners());
    if !hidden.is_empty() {
        let names = Vec::from_iter(hidden.iter().map(|team| team.name.as_str())).join(", ");
        needs.push(format!("a user who is in the writers' teams ({names})"));
    }
    Ok((!needs.is_empty()).then(|| format!("the token needs {}", needs.join(", and "))))
}
