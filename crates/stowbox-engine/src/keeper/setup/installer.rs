//! Runs the steps of a setup, and records their results.

use std::path::Path;

use stowbox_files::Root;
use stowbox_git::RepoPath;
use stowbox_model::error::{Error, ErrorKind, Result};
use stowbox_sandbox::Exit;
use stowbox_util::lock;

use crate::keeper::sandbox::{RunningSandbox, image};
use crate::keeper::shared::Keeper;
use crate::run::relay::{Tail, relay};
use crate::run::setup::{
    Cache, Failure, ProjectFolder, RETRY_DELAYS, SetupResults, SetupScript, SetupStep,
    UntrackedPaths,
};
use crate::state::log::Stream;

/// Ignored files are listed too, so that their loss is noticed. With no repository, the upper
/// levels of the project stand in.
const LIST_UNTRACKED: &str = "git ls-files -z --others --directory 2>/dev/null ||
    { find . -mindepth 1 -maxdepth 3 -name .git -prune -o -print0; true; }";
const TAIL_BYTES: usize = 8 << 10;
const MAX_LISTING_BYTES: usize = 8 << 20;

pub(super) struct Installer<'a> {
    pub(super) keeper: &'a Keeper,
    pub(super) running: &'a RunningSandbox,
    pub(super) project: &'a ProjectFolder,
    pub(super) results: SetupResults,
    pub(super) cache: Option<&'a Cache>,
}

impl Installer<'_> {
    pub(super) fn install(&mut self, step: &SetupStep) -> Result<()> {
        let mut before = self.list_untracked()?;
        before.retain(|path| !step.environments.iter().any(|own| own == Path::new(path)));
        self.results.begin(step, before)?;
        self.record_installed()?;
        let outcome = self.check_requirement(step).and_then(|()| {
            step.scripts.iter().try_for_each(|script| self.run_with_retries(script, &step.folder))
        });
        outcome.and(self.settle())?;
        self.results.succeed(step, self.project)?;
        if let Some(cache) = self.cache.filter(|_| step.installs_into_cache) {
            cache.mark_filled_by(&self.results.fingerprint(step, self.project));
        }
        Ok(())
    }

    fn record_installed(&self) -> Result<()> {
        let installed = self.results.installed();
        self.keeper.run.update(|entry| entry.progress.installed = installed)
    }

    pub(super) fn settle(&mut self) -> Result<()> {
        self.results.end(&self.list_untracked()?, self.project)?;
        self.record_installed()
    }

    fn check_requirement(&self, step: &SetupStep) -> Result<()> {
        let (Some((tool, check)), Some(script)) = (&step.requirement, step.scripts.first()) else {
            return Ok(());
        };
        let failure = self.attempt(check, &step.folder, |_, _| {})?;
        let Some(failure) = failure else { return Ok(()) };
        let mut error = failure.into_missing(tool, &script.title);
        error.kind = ErrorKind::CommandNotFound;
        let explained = image::explain_missing(&self.keeper.run, tool, error);
        Err(Error { kind: ErrorKind::Failed, ..explained })
    }

    fn run_with_retries(&self, script: &SetupScript, folder: &Path) -> Result<()> {
        let SetupScript { title, text } = script;
        let log = |bytes: &[u8]| lock(&self.keeper.log).output(Stream::Stderr, bytes);
        self.keeper.client.note(&format!("Setting up: {title}"));
        let mut tries = 0;
        loop {
            log(format!("$ {title}\n").as_bytes());
            let Some(failure) = self.attempt(text, folder, |_, bytes| log(bytes))? else {
                return Ok(());
            };
            let delay = RETRY_DELAYS.get(tries).filter(|_| failure.is_transient());
            tries += 1;
            let Some(delay) = delay else { return Err(failure.into_error(title, tries)) };
            let seconds = delay.as_secs();
            self.keeper.client.note(&format!("The network failed; trying again in {seconds}s"));
            if self.running.sandbox.wait(Some(*delay)) {
                return Err(failure.into_error(title, tries));
            }
        }
    }

    fn list_untracked(&self) -> Result<UntrackedPaths> {
        let mut listed = Vec::new();
        let failure = self.attempt(LIST_UNTRACKED, Path::new(""), |stream, bytes| {
            if stream == Stream::Stdout && listed.len() <= MAX_LISTING_BYTES {
                listed.extend(bytes);
            }
        })?;
        let fault = match failure {
            Some(failure) => format!("git exited with {}", failure.exit_code),
            None if listed.len() > MAX_LISTING_BYTES => "their names take over 8 MiB".into(),
            None => {
                let names = String::from_utf8_lossy(&listed);
                let paths = names.split('\0').filter_map(|name| RepoPath::new(name).ok());
                let own = self.project.environments().paths().map(|it| it.display().to_string());
                return Ok(paths.map(|path| path.as_str().to_owned()).chain(own).collect());
            }
        };
        let message = format!("setup cannot list the project's untracked files: {fault}");
        Err(Error::new(ErrorKind::Failed, message))
    }

    /// Runs a shell script once, with stdin closed, and returns its failure if it has one.
    fn attempt(
        &self,
        script: &str,
        folder: &Path,
        mut sink: impl FnMut(Stream, &[u8]),
    ) -> Result<Option<Failure>> {
        // A run that is ending has sent its TERM, which a new process would never get.
        self.keeper.running()?;
        let mut command =
            self.running.command(["/bin/sh", "-c", script].map(Into::into).into(), None);
        self.running.setup.secrets.apply(&mut command.env);
        command.cwd = Root::Project.mount_point().join(folder);
        let mut process = self.running.sandbox.spawn(command)?;
        process.stdin = None;
        let mut tail = Tail::new(TAIL_BYTES);
        let exit = relay(process, &self.running.masker, |stream, bytes| {
            tail.push(bytes);
            sink(stream, bytes);
        });
        Ok((exit != Exit::Code(0))
            .then(|| Failure { exit_code: exit.code(), tail: tail.into_text() }))
    }
}
