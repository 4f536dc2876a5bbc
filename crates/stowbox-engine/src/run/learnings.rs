//! Stores what an agent proposes to remember, and compiles what was approved.

use jiff::Timestamp;
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_model::learning::{Learning, Review};
use stowbox_model::names::RunId;
use stowbox_util::text::decode_lossy;

use crate::state::database::Database;

const MAX_CHARACTERS: usize = 2000;
const MAX_PROPOSALS_A_RUN: u32 = 20;

/// Records an agent's proposal. If the project has that text already, returns it as it stands.
pub(crate) fn propose(
    database: &Database,
    project: Option<&str>,
    run: &RunId,
    text: &str,
) -> Result<Learning> {
    add(database, project, Some(run), text)
}

/// Returns the project's approved learnings as one Markdown file, if it has any.
pub(crate) fn compile(database: &Database, project: Option<&str>) -> Result<Option<String>> {
    let items: String = (database.learnings_of(project)?.iter())
        .filter(|learning| learning.state == Review::Approved)
        .map(|learning| format!("- {}\n", learning.text.replace('\n', "\n  ")))
        .collect();
    Ok((!items.is_empty()).then(|| {
        format!("# Learnings\n\nA person approved these notes on the project.\n\n{items}")
    }))
}

pub(crate) fn add(
    database: &Database,
    project: Option<&str>,
    run: Option<&RunId>,
    text: &str,
) -> Result<Learning> {
    let text = tidy(text)?;
    let digest = blake3::hash(format!("{}\0{text}", project.unwrap_or_default()).as_bytes());
    let id = digest.to_hex()[..12].to_owned();
    database.atomically(|database| {
        if let Some(known) = database.learnings_by_id(&id)?.pop() {
            return Ok(known);
        }
        if let Some(run) = run
            && database.count_proposals(run)? >= MAX_PROPOSALS_A_RUN
        {
            let message = format!("a run may propose at most {MAX_PROPOSALS_A_RUN} learnings");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let learning = Learning {
            id,
            project: project.map(str::to_owned),
            state: Review::Pending,
            text,
            run: run.cloned(),
            created_at: Timestamp::now(),
        };
        database.save_learning(&learning)?;
        Ok(learning)
    })
}

pub(crate) fn find(database: &Database, scope: Option<&str>, id: &str) -> Result<Learning> {
    let is_id = id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut found = if is_id { database.learnings_by_id(id)? } else { Vec::new() };
    found.retain(|learning| scope.is_none() || learning.project.as_deref() == scope);
    match found.as_slice() {
        [learning] => Ok(learning.clone()),
        [] => Err(Error::new(ErrorKind::NotFound, format_args!("no learning has the id {id:?}"))
            .with_hint("List them with `stowbox learnings ls --all`.")),
        several => {
            let ids: Vec<_> = several.iter().map(|learning| learning.id.as_str()).collect();
            let message = format!("{id:?} could mean {}", ids.join(" or "));
            Err(Error::new(ErrorKind::Conflict, message).with_hint("Give more of the id."))
        }
    }
}

/// Returns the text with nothing in it that a reviewer could miss.
fn tidy(text: &str) -> Result<String> {
    let text = decode_lossy(text.as_bytes());
    let text = text.trim();
    if text.is_empty() {
        return Err(Error::invalid("the learning is empty"));
    }
    if text.chars().nth(MAX_CHARACTERS).is_some() {
        let message = format!("a learning may have at most {MAX_CHARACTERS} characters");
        return Err(Error::invalid(message).with_hint("Keep to one fact."));
    }
    let mut lines: Vec<_> = text.lines().map(str::trim_end).collect();
    lines.dedup_by(|line, previous| line.is_empty() && previous.is_empty());
    let mut tidied = String::new();
    for next in lines.join("\n").chars() {
        if is_invisible(next) { tidied.extend(next.escape_unicode()) } else { tidied.push(next) }
    }
    Ok(tidied)
}

/// Joiners and the emoji selector are left out, since ordinary writing needs them.
fn is_invisible(character: char) -> bool {
    (character.is_control() && !matches!(character, '\n' | '\t'))
        || matches!(character,
            '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{fe00}'..='\u{fe0e}'
            | '\u{feff}' | '\u{e0000}'..='\u{e0fff}')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::testing::scratch_engine;

    #[test]
    fn only_a_projects_approved_learnings_are_compiled() {
        let (_folder, engine) = scratch_engine();
        let (database, run) = (Database::open(&engine.home).unwrap(), RunId::random().unwrap());
        for (project, text, state) in [
            (Some("shop"), "two\r\nlines", Review::Approved),
            (Some("shop"), "waiting", Review::Pending),
            (Some("shop"), "wrong", Review::Rejected),
            (None, "of no project", Review::Approved),
        ] {
            let id = propose(&database, project, &run, text).unwrap().id;
            engine.learnings().review(&id, state).unwrap();
            assert_eq!(propose(&database, project, &run, text).unwrap().state, state);
        }
        assert_eq!(
            compile(&database, Some("shop")).unwrap().unwrap(),
            "# Learnings\n\nA person approved these notes on the project.\n\n- two\n  lines\n"
        );
        assert_eq!(compile(&database, Some("blog")), Ok(None));
    }

    #[test]
    fn a_run_may_propose_only_so_many_and_repeats_do_not_count() {
        let (_folder, engine) = scratch_engine();
        let (database, run) = (Database::open(&engine.home).unwrap(), RunId::random().unwrap());
        for number in (0..MAX_PROPOSALS_A_RUN).chain(0..MAX_PROPOSALS_A_RUN) {
            propose(&database, None, &run, &format!("fact {number}")).unwrap();
        }
        let error = propose(&database, None, &run, "one more").unwrap_err();
        assert_eq!(error.message, "a run may propose at most 20 learnings");
        propose(&database, None, &RunId::random().unwrap(), "one more").unwrap();
    }
}
