//! The part of `doctor` that tries a repository.

use stowbox_model::error::{Error, Result};
use stowbox_model::request::RunOptions;

use super::Host;
use super::check::{Check, Verdict};
use crate::run::origin::check::Prospect;
use crate::service::forges::Trial;

impl Host<'_> {
    /// Tries the repository that `options` or the settings name, if they name one.
    pub(super) fn check_repository(&self, options: RunOptions) -> Vec<Check> {
        // A fault in the settings is reported by itself.
        let Ok(defaults) = self.engine.defaults() else { return Vec::new() };
        let trial: Result<_> =
            options.apply_to(defaults).and_then(|request| self.engine.forges().try_out(request));
        match trial {
            Ok(Some(trial)) => describe(trial),
            Ok(None) => vec![Check {
                fix: Some("`stowbox doctor --repo URL` tries your access to one.".into()),
                ..Check::ok("repository", "none in the settings")
            }],
            Err(error) => vec![Check::failed("repository", error)],
        }
    }
}

fn describe(Trial { remote, app, push, pull_request, how_to_see_writers }: Trial) -> Vec<Check> {
    if remote.is_local() {
        return vec![Check::ok("repository", format!("{remote} is a folder, and gets a branch"))];
    }
    let check = |name, prospect, works: String| match prospect {
        Prospect::Works => Check::ok(name, works),
        Prospect::Fails(error) => Check::failed(name, error),
        Prospect::Doubtful(Error { message, hint, kind }) => Check {
            verdict: Verdict::Warning,
            ..Check::failed(name, Error { message: format!("a run {message}"), hint, kind })
        },
    };
    let app = app.map(|app| match app {
        Ok(id) => Check::ok("GitHub App", format!("{id} is installed on the repository")),
        Err(why) => Check::unmet("GitHub App", Verdict::Warning, why, "Install it there."),
    });
    let push = check("push", push, format!("may push to {remote}"));
    let comments = how_to_see_writers.map(|need| {
        let why =
            "follow-ups cannot tell some writers from readers, and leave their comments unread";
        let fix = format!("To hear them, {need}. Or list them in `pr.trusted`.");
        Check::unmet("comments", Verdict::Warning, why, &fix)
    });
    app.into_iter()
        .chain([push, check("pull request", pull_request, "may open one".into())])
        .chain(comments)
        .collect()
}
