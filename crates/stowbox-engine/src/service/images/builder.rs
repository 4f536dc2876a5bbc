//! Runs each command of a build in a sandbox of its own, which ends with this process.

use std::path::{Path, PathBuf};
use std::thread;

use jiff::Timestamp;
use stowbox_egress::{HostRule, Masker, Proxy, ProxyConfig};
use stowbox_image::{BuildStep, LockedImage};
use stowbox_model::duration::until;
use stowbox_model::error::{Error, Result};
use stowbox_model::process_kind::GUEST_ARGUMENT;
use stowbox_sandbox::{Account, Command, GeneratedFile, Launcher, Overlay, Spec, Stdio};

use crate::keeper::{APT_SETTINGS, PROXY_PORT, apt_settings, connect_proxy};
use crate::run::images::{ImageFetcher, ImageObserver, OWN_FOLDER, store};
use crate::run::relay::{Tail, relay};
use crate::service::engine::Engine;

const TAIL_BYTES: usize = 2 << 10;

pub(crate) struct Builder<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) fetcher: ImageFetcher,
    pub(crate) allow: Vec<HostRule>,
    pub(crate) deadline: Timestamp,
    pub(crate) observer: ImageObserver<'a>,
}

impl stowbox_image::BuildRunner for Builder<'_> {
    type Error = Error;

    fn image(&self, name: &str) -> Result<LockedImage> {
        self.engine.authorizer().check_image(name)?;
        self.fetcher.get(name, self.observer)
    }

    fn run(&self, step: BuildStep) -> Result<PathBuf> {
        let BuildStep { title, layers, scratch, argv, env, workdir: cwd, is_root } = step;
        let (allow, host_env) = (self.allow.clone(), self.fetcher.variables.0.clone());
        let proxy = Proxy::new(ProxyConfig { allow, host_env, ..ProxyConfig::default() })?;
        let _public = proxy.open_for_setup();
        let inside = proxy.inside(PROXY_PORT, Path::new(OWN_FOLDER));

        let store = store(&self.fetcher.home).layers();
        let overlay = Overlay { store: &store, layers, scratch, includes_tmp: true };
        let mut spec = Spec::image(overlay);
        spec.folders.push(OWN_FOLDER.into());
        spec.files.push(apt_settings());
        spec.files
            .extend(inside.files.into_iter().map(|(path, text)| GeneratedFile::new(path, text)));
        let sandbox = Launcher::spawn(GUEST_ARGUMENT)?.launch(spec)?.ready()?;
        connect_proxy(&proxy, &sandbox)?;

        let for_apt = [("APT_CONFIG".into(), APT_SETTINGS.into())];
        let env = for_apt.into_iter().chain(env).chain(inside.variables).collect();
        let account = if is_root { Account::ROOT } else { Account::USER };
        let command = Command { argv, env, cwd, stdio: Stdio::Pipes, account };
        let mut process = sandbox.spawn(command).map_err(|error| failed(title, &error))?;
        process.stdin = None;
        let mut tail = Tail::new(TAIL_BYTES);
        let exit = thread::scope(|scope| {
            scope.spawn(|| {
                sandbox.wait(Some(until(self.deadline)));
                sandbox.kill();
            });
            let exit = relay(process, &Masker::default(), |_, bytes| {
                tail.push(bytes);
                (self.observer.output)(bytes);
            });
            sandbox.kill();
            exit
        });

        if exit.code() == 0 {
            return Ok(overlay.changes());
        } else if until(self.deadline).is_zero() {
            return Err(failed(title, &"the time is up").with_hint("Allow more with --timeout."));
        }
        let said = tail.into_text();
        let last: Vec<_> =
            said.lines().filter(|line| !line.trim().is_empty()).rev().take(5).collect();
        let last: String = last.into_iter().rev().flat_map(|line| ["\n  ", line]).collect();
        let hint = proxy.report().refused.first().map(|refused| {
            format!("A host was refused. If it is needed, add `--allow {}`.", refused.allow)
        });
        Err(Error { hint, ..failed(title, &format_args!("it exited with {}{last}", exit.code())) })
    }

    fn note(&self, note: &str) {
        (self.observer.notes)(note);
    }
}

fn failed(title: &str, cause: &dyn std::fmt::Display) -> Error {
    Error::failed(format_args!("the step `{title}` failed: {cause}"))
}
