//! Reviews a thread's work: its runs, its patch, and its branch in the user's checkout.

use stowbox_git::forge::PullRequestUrl;
use stowbox_git::{Mirrors, Oid, PushedChange, Remote, Switched, UserCheckout};
use stowbox_model::error::{Error, Result};
use stowbox_model::record::{Ending, Record};
use stowbox_model::request::RunRequest;

use super::engine::handle;
use crate::config::credentials::Credentials;
use crate::config::host_paths;
use crate::run::origin::Origin;
use crate::run::unpushed_patch;
use crate::state::database::Entry;

handle! {
    /// The operations for reviewing a thread, which any of its runs or its pull request's URL names.
    pub fn review() -> Review
}

impl Review<'_> {
    /// Returns the thread's runs, newest first.
    pub fn runs(&self, name: &str) -> Result<Vec<Record>> {
        let records = self.entries(name)?.into_iter().map(|entry| entry.record);
        records.map(|record| self.engine.runs().with_keeper_status(record)).collect()
    }

    /// Returns the difference between the base and the thread's last commit, as a patch.
    pub fn patch(&self, name: &str) -> Result<Vec<u8>> {
        let entries = self.entries(name)?;
        let newest = &entries[0].record;
        let Some(remote) = &newest.repo else {
            let workspace = &newest.workspace;
            return Err(Error::invalid(format_args!(
                "{} has no repository to compare with",
                newest.id
            ))
            .with_hint(format_args!(
                "Name a checkpoint that `stowbox history {workspace}` lists."
            )));
        };
        let last = entries.iter().find_map(|entry| Some((entry, entry.record.commit.as_ref()?)));
        let Some((Entry { record, progress }, commit)) = last else {
            return if newest.state.is_over() { Ok(Vec::new()) } else { Err(not_ended(newest)) };
        };
        let patch = if record.pushed {
            let change = PushedChange {
                remote,
                fork: record.head_repo.as_ref(),
                base: record.base.as_ref(),
                earlier_base: progress.thread.base_commit.as_ref(),
                commit,
            };
            let origin = self.origin(remote, &self.engine.database()?.request(&record.id)?.0)?;
            Mirrors::new(self.engine.home.mirrors()).patch(&origin.git(), change)?
        } else {
            self.unpushed_patch(record, commit)?
        };
        self.engine.workspaces().mask_patch(record, patch)
    }

    /// Fetches the branch of a thread with these `runs`, which may be a server's, into the checkout
    /// that holds the current folder, and switches to it.
    pub fn check_out(&self, runs: &[Record]) -> Result<Switched> {
        let (home, cwd) = (&self.engine.home, &self.engine.cwd);
        self.engine.authorizer().check_host_path(cwd)?;
        let top = cwd.ancestors().find(|folder| folder.join(".git").exists()).ok_or_else(|| {
            Error::invalid("this folder is not in a git checkout")
                .with_hint("Run it in a clone of the repository.")
        })?;
        host_paths::check_repository(home, cwd, &top.to_string_lossy())?;

        let last =
            runs.iter().find_map(|run| Some((run, run.commit.as_ref().and(run.branch.as_ref())?)));
        let (record, branch) =
            last.ok_or_else(|| Error::conflict("the thread has pushed nothing"))?;
        let remote = match (&record.repo, &record.dir) {
            (Some(remote), _) if record.pushed => remote.clone(),
            (None, Some(dir)) => Remote::parse(&dir.to_string_lossy(), cwd)?.0,
            _ => {
                let id = &record.id;
                return Err(Error::conflict(format_args!("the last commit of {id} is not pushed"))
                    .with_hint(format_args!("Apply it with `stowbox diff {id} | git apply`.")));
            }
        };
        // A server's run is not on record here, and says nothing of who may get the user's tokens.
        let own = self.engine.database()?.request(&record.id).map(|(request, _)| request);
        let origin = self.origin(&remote, &own.unwrap_or_default())?;
        let pushed = Vec::from_iter(
            runs.iter().filter(|run| run.pushed).filter_map(|run| run.commit.clone()),
        );
        let checkout = UserCheckout::new(origin.git(), top);
        let switch = |remote| checkout.switch((remote, record.head_repo.as_ref()), branch, &pushed);
        let switched = switch(&remote);
        let is_unknown = matches!(switched, Err(stowbox_git::Error::NotAClone { .. }));
        let renamed = is_unknown.then(|| origin.renamed_remote()).flatten();
        Ok(renamed.as_ref().map_or(switched, switch)?)
    }

    /// Returns the newest run that has had the pull request at `url`.
    pub(crate) fn run_of(&self, url: &PullRequestUrl) -> Result<Option<Record>> {
        let mut records = self.engine.database()?.runs_with_pull_request(url.number)?.into_iter();
        Ok(records.find(|record| {
            self.engine.principal.sees(record.project.as_deref())
                && record.ending != Some(Ending::StartFailed)
                && record.pull_request.as_ref().is_some_and(|own| url.is_named_by(own))
        }))
    }

    /// Returns at least one entry.
    fn entries(&self, name: &str) -> Result<Vec<Entry>> {
        let named = match PullRequestUrl::parse(name) {
            Some(url) => self
                .run_of(&url)?
                .ok_or_else(|| Error::not_found(format_args!("no run has worked on {url}")))?,
            None => self.engine.runs().get(name)?,
        };
        let database = self.engine.database()?;
        let mut entries = database.runs_of_thread(&named.thread)?;
        entries.retain(|entry| self.engine.principal.sees(entry.record.project.as_deref()));
        if entries.is_empty() { Ok(vec![database.entry(&named.id)?]) } else { Ok(entries) }
    }

    fn unpushed_patch(&self, record: &Record, commit: &Oid) -> Result<Vec<u8>> {
        if !record.state.is_over() {
            return Err(not_ended(record));
        }
        let workspace = record.fork.as_ref().unwrap_or(&record.workspace);
        let name = unpushed_patch::attachment_name(commit);
        let read = |id: &String| self.engine.workspaces().attachment(workspace, id, &name);
        record.checkpoint.as_ref().map(read).transpose()?.flatten().ok_or_else(|| {
            Error::not_found(format_args!("{} was not pushed, and has no saved patch", record.id))
                .with_hint(format_args!(
                    "Look at it with `stowbox run -w {workspace} -- git log -p`."
                ))
        })
    }

    /// Returns access that only reads.
    fn origin(&self, remote: &Remote, request: &RunRequest) -> Result<Origin> {
        let mut request = request.clone();
        request.git.no_push = true;
        let variables = self.engine.host().program_variables();
        let mut credentials = Credentials::new(variables, self.engine.cwd.clone(), None);
        let (origin, _) = self.engine.forges().origin(remote, &mut request, &mut credentials)?;
        Ok(origin)
    }
}

fn not_ended(Record { id, workspace, .. }: &Record) -> Error {
    Error::conflict(format_args!("{id} has not delivered its work yet")).with_hint(format_args!(
        "To see it so far, name a checkpoint that `stowbox history {workspace}` lists."
    ))
}
