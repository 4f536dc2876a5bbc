//! Turns a build request into a build plan, and runs it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stowbox_egress::HostRule;
use stowbox_image::{BuildPlan, BuildSpec, check_name};
use stowbox_model::duration::after;
use stowbox_model::error::{Cannot, Error, Result};
use stowbox_model::request::image::STANDARD;

use super::builder::Builder;
use super::{ImageInfo, Images};
use crate::config::settings::text::read as read_text;
use crate::run::images::{ImageObserver, store};
use crate::run::limits;

const STANDARD_DOCKERFILE: &str = include_str!("standard.Dockerfile");

/// An image to build. With no `dockerfile`, `standard` has a recipe of its own, and any other
/// starts from `from`, or else follows the context's `Dockerfile`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BuildRequest {
    /// Its name.
    pub name: String,
    /// The base, in place of a Dockerfile's first `FROM`.
    pub from: Option<String>,
    /// Shell commands to run as root, after any Dockerfile.
    pub run: Vec<String>,
    /// The text of a Dockerfile.
    pub dockerfile: Option<String>,
    /// The host folder that `COPY` reads.
    #[schema(value_type = Option<String>)]
    pub context: Option<PathBuf>,
    /// Values for the Dockerfile's `ARG`s.
    pub build_args: BTreeMap<String, String>,
    /// The private hosts that its commands may reach, beside every public one.
    #[schema(value_type = Vec<String>)]
    pub allow: Vec<HostRule>,
    /// Run every step again.
    pub no_cache: bool,
    /// How long its commands may take in all, such as `1h`.
    #[serde(with = "stowbox_model::duration::optional")]
    #[schema(value_type = Option<String>)]
    pub timeout: Option<Duration>,
}

impl BuildRequest {
    /// Takes the Dockerfile from `path`.
    pub fn read_dockerfile(&mut self, path: &Path) -> Result<()> {
        read_text(path).map(|text| self.dockerfile = Some(text))
    }

    /// Returns the request for a server, which cannot read this machine's folders.
    pub fn without_context(mut self) -> Result<Self> {
        self.dockerfile = self.dockerfile_in(self.context.as_deref())?;
        Ok(Self { context: None, ..self })
    }

    fn dockerfile_in(&self, context: Option<&Path>) -> Result<Option<String>> {
        let is_wanted = self.dockerfile.is_none() && self.from.is_none() && self.name != STANDARD;
        let path = context.map(|it| it.join("Dockerfile")).filter(|it| is_wanted && it.exists());
        Ok(path.map(|path| read_text(&path)).transpose()?.or(self.dockerfile.clone()))
    }

    fn plan(&self, context: Option<&Path>) -> Result<BuildPlan> {
        let mut plan = match (self.dockerfile_in(context)?, &self.from) {
            (Some(text), _) => BuildPlan::parse("Dockerfile", &text)?,
            _ if self.name == STANDARD => {
                BuildPlan::parse("the standard recipe", STANDARD_DOCKERFILE)?
            }
            (None, Some(base)) => BuildPlan::on(base),
            (None, None) => {
                return Err(Error::invalid("there is no Dockerfile and no base to build from")
                    .with_hint("Give `--file Dockerfile`, or `--from debian:12 --run COMMAND`."));
            }
        };
        self.from.iter().for_each(|base| plan.rebase(base));
        self.run.iter().for_each(|script| plan.then_run(script));
        Ok(plan)
    }
}

impl Images<'_> {
    /// Builds an image, running only the steps that no earlier build has.
    pub fn build(&self, request: &BuildRequest, observer: ImageObserver) -> Result<ImageInfo> {
        self.check_may_change()?;
        check_name(&request.name)?;
        let (authorizer, host) = (self.engine.authorizer(), self.engine.host());
        request.context.iter().try_for_each(|folder| authorizer.check_host_path(folder))?;
        authorizer.admit_host_rules(&request.allow)?;
        let real = |folder: &PathBuf| {
            let action = format!("use {} as the context", folder.display());
            host.resolve_path(folder)?.join(".").canonicalize().cannot(action)
        };
        let context = request.context.as_ref().map(real).transpose()?;
        context.iter().try_for_each(|it| host.resolve_path(&it.join("Dockerfile")).map(drop))?;
        let plan = request.plan(context.as_deref())?;

        let (mut settings, fetcher) = (self.engine.defaults()?, self.fetcher()?);
        // What a killed build left may be taking the room.
        store(&self.engine.home).sweep()?;
        limits::admit(&self.engine.home, &settings.sandbox.limits)?;
        settings.internal.policy.clone_from(&fetcher.policy);
        let named = settings.sandbox.allow.iter().chain(&request.allow);
        let allow = named.map(|rule| settings.internal.narrow(rule.clone())).collect();
        let timeout = request.timeout.unwrap_or(settings.sandbox.timeout);
        let deadline = after(jiff::Timestamp::now(), timeout);
        let builder = Builder { engine: self.engine, allow, deadline, fetcher, observer };
        let build = BuildSpec {
            name: &request.name,
            plan: &plan,
            context: context.as_deref(),
            hidden: self.engine.home.path(),
            arguments: &request.build_args,
            no_cache: request.no_cache,
        };
        Ok(store(&self.engine.home).build(&build, &builder)?.image.into())
    }
}
