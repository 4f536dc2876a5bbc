//! Builds an image, a layer for each step that changes files.
//!
//! A layer's name is a hash of all its inputs, the layer below included. So a step whose layer is
//! in the store is not run again, whichever build made it.

mod context;
mod layer_tar;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::json;

use crate::digest::{Digest, key};
use crate::error::{Error, IoContext, Result, unless_damaged};
use crate::manifest::ImageConfig;
use crate::plan::words::{self, BuildVariables};
use crate::plan::{BuildAction, BuildPlan, BuildStage, CopyInstruction, CopySource, Instruction};
use crate::reference::check_name;
use crate::store::{Image, ImageStore, LockedImage};
use context::BuildContext;
use layer_tar::LayerTar;

/// The options of one mount, which name every layer, must fit in a page.
const MAX_LAYERS: usize = 100;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// An image to build.
pub struct BuildSpec<'a> {
    /// The image's name.
    pub name: &'a str,
    /// The stages and instructions.
    pub plan: &'a BuildPlan,
    /// The canonical folder that `COPY` reads, if there is one.
    pub context: Option<&'a Path>,
    /// A canonical folder that `COPY` ignores.
    pub hidden: &'a Path,
    /// Values for `ARG`s.
    pub arguments: &'a BTreeMap<String, String>,
    /// Run every step again.
    pub no_cache: bool,
}

/// A `RUN` command, to execute over some layers.
pub struct BuildStep<'a> {
    /// The step's name in errors.
    pub title: &'a str,
    /// Folders of [`ImageStore::layers`], lowest first.
    pub layers: &'a [String],
    /// An empty folder, on the file system of the layers.
    pub scratch: &'a Path,
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// The environment.
    pub env: BTreeMap<String, String>,
    /// The working directory.
    pub workdir: PathBuf,
    /// Whether the command runs as root.
    pub is_root: bool,
}

/// Fetches base images and runs commands for a build.
pub trait BuildRunner {
    /// The caller's error type.
    type Error: From<Error>;

    /// Returns the image that a `FROM` names.
    fn image(&self, name: &str) -> Result<LockedImage, Self::Error>;

    /// Runs a step to its end, and returns the folder, in its scratch, that holds its changes.
    fn run(&self, step: BuildStep) -> Result<PathBuf, Self::Error>;

    /// Reports progress.
    fn note(&self, note: &str);
}

impl ImageStore {
    /// Builds an image, and gives it its name once it is whole.
    pub fn build<W: BuildRunner>(
        &self,
        build: &BuildSpec,
        runner: &W,
    ) -> Result<LockedImage, W::Error> {
        check_name(build.name)?;
        let earlier =
            unless_damaged(self.find(build.name))?.filter(|image| image.name == build.name);
        let generation = match build.no_cache {
            true => Some(Timestamp::now().to_string()),
            false => earlier.and_then(|image| image.stamp),
        };
        let (stages, globals, held) = Default::default();
        let mut builder = Builder { store: self, build, runner, generation, stages, globals, held };
        let mut outside = StageState::default();
        build.plan.preamble.iter().try_for_each(|it| builder.execute(it, &mut outside))?;
        builder.globals = outside.arguments;
        for stage in &build.plan.stages {
            let state = builder.build_stage(stage)?;
            builder.stages.push((stage.name.clone(), state));
        }

        let StageState { layers, config, .. } = builder.stages.pop().unwrap_or_default().1;
        let ImageConfig { env, workdir, user, shell } = &config;
        let content = json!([layers, env, workdir, user, shell]).to_string();
        let id = Digest::of(content.as_bytes()).cannot("name the image")?;
        let mut image = Image::new(build.name.into(), id.to_string(), config, layers);
        image.stages = builder.stages.drain(..).flat_map(|(_, state)| state.layers).collect();
        image.stamp = builder.generation.take();
        Ok(self.save(image)?)
    }
}

/// The state of a stage, after the instructions so far.
#[derive(Clone, Default)]
struct StageState {
    layers: Vec<String>,
    config: ImageConfig,
    arguments: BuildVariables,
}

impl StageState {
    fn variables(&self) -> BuildVariables {
        self.arguments.clone().into_iter().chain(self.config.env.clone()).collect()
    }

    fn workdir(&self) -> PathBuf {
        Path::new("/").join(&self.config.workdir)
    }
}

struct Builder<'a, W> {
    store: &'a ImageStore,
    build: &'a BuildSpec<'a>,
    runner: &'a W,
    /// Part of every step's cache key. `no_cache` starts a new one, which later builds keep.
    generation: Option<String>,
    stages: Vec<(Option<String>, StageState)>,
    globals: BuildVariables,
    /// Keeps the bases and the layers from a sweep until the image has its name.
    held: (Vec<LockedImage>, Vec<File>),
}

impl<W: BuildRunner> Builder<'_, W> {
    fn build_stage(&mut self, stage: &BuildStage) -> Result<StageState, W::Error> {
        let base = words::word(&stage.base, &self.globals);
        let mut state =
            self.start_from(&base.map_err(|it| Error::invalid(&stage.location, it))?)?;
        state.arguments.clear();
        state.config.env.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
        stage.instructions.iter().try_for_each(|it| self.execute(it, &mut state))?;
        Ok(state)
    }

    /// Returns an earlier stage, by its name or its number, or else an image.
    fn start_from(&mut self, name: &str) -> Result<StageState, W::Error> {
        let named = self.stages.iter().find(|(own, _)| *own == Some(name.to_lowercase()));
        if let Some((_, state)) = named.or_else(|| self.stages.get(name.parse::<usize>().ok()?)) {
            return Ok(state.clone());
        } else if name == "scratch" {
            return Ok(StageState::default());
        }
        let base = self.runner.image(name)?;
        let Image { layers, config, .. } = base.image.clone();
        self.held.0.push(base);
        Ok(StageState { layers, config, arguments: BuildVariables::new() })
    }

    fn execute(
        &mut self,
        instruction: &Instruction,
        state: &mut StageState,
    ) -> Result<(), W::Error> {
        let (variables, fault) =
            (state.variables(), |it| Error::invalid(&instruction.location, it));
        match &instruction.action {
            BuildAction::Arg(text) => {
                for (name, default) in words::pairs(text, &variables).map_err(fault)? {
                    let given = self.build.arguments.get(&name).cloned().or(default);
                    let value = given.or_else(|| self.globals.get(&name).cloned());
                    let value = value.or_else(|| platform_argument(&name));
                    state.arguments.extend(value.map(|value| (name, value)));
                }
            }
            BuildAction::Env(text) => {
                state.config.env.extend(words::assignments(text, &variables).map_err(fault)?);
            }
            BuildAction::User(text) => {
                state.config.user = words::word(text, &variables).map_err(fault)?
            }
            BuildAction::Shell(argv) => state.config.shell.clone_from(argv),
            BuildAction::Workdir(text) => {
                let folder = state.workdir().join(words::word(text, &variables).map_err(fault)?);
                state.config.workdir = folder.to_string_lossy().into_owned();
                if !self.store.view(&state.layers).has(&folder) {
                    self.add_files(instruction, state, |layer_tar| {
                        layer_tar.folder(&folder, None)
                    })?;
                }
            }
            BuildAction::Copy(transfer) => self.copy(instruction, transfer, state)?,
            BuildAction::Exec(argv) => self.run(instruction, argv.clone(), state)?,
            BuildAction::Script(script) => {
                let shell = Some(state.config.shell.clone()).filter(|shell| !shell.is_empty());
                let shell = shell.unwrap_or(vec!["/bin/sh".into(), "-c".into()]);
                self.run(instruction, [shell, vec![script.clone()]].concat(), state)?;
            }
        }
        Ok(())
    }

    fn run(
        &mut self,
        instruction: &Instruction,
        argv: Vec<String>,
        state: &mut StageState,
    ) -> Result<(), W::Error> {
        let user = state.config.user.split(':').next().unwrap_or_default();
        let is_root = ["", "0", "root"].contains(&user);
        let (mut env, workdir) = (state.variables(), state.workdir());
        let accounts = self.store.view(&state.layers).read("/etc/passwd").unwrap_or_default();
        let home = home_of(user, &accounts).unwrap_or(if is_root { "/root" } else { "/" });
        env.entry("HOME".into()).or_insert(home.into());

        let (work, runner) = (self.store.new_work()?, self.runner);
        let inputs = json!([argv, env, workdir.to_string_lossy(), is_root]).to_string();
        self.add_layer(instruction, &inputs, state, |layers| {
            let (title, scratch) = (&instruction.title, work.path());
            runner.run(BuildStep { title, layers, scratch, argv, env, workdir, is_root })
        })
    }

    fn copy(
        &mut self,
        instruction: &Instruction,
        transfer: &CopyInstruction,
        state: &mut StageState,
    ) -> Result<(), W::Error> {
        let (variables, fault) =
            (state.variables(), |it| Error::invalid(&instruction.location, it));
        let expand = |text: &str| words::word(text, &variables).map_err(fault);
        let context = match &transfer.from {
            Some(from) => {
                BuildContext::of_image(self.store.view(&self.start_from(&expand(from)?)?.layers))
            }
            None => BuildContext::of_folder(self.build.context, self.build.hidden)?,
        };
        let named = expand(&transfer.target)?;
        let target = state.workdir().join(&named);
        let is_folder = named.ends_with('/')
            || named.rsplit('/').next() == Some(".")
            || self.store.view(&state.layers).has_folder(&target);

        self.add_files(instruction, state, |layer_tar| {
            layer_tar.mode = transfer.mode;
            for source in &transfer.sources {
                match source {
                    CopySource::Text { .. } if is_folder => {
                        return Err(fault(format!(
                            "{named} is a folder; give a here-document the path of its file"
                        )));
                    }
                    CopySource::Text { content, expands: false } => {
                        layer_tar.text(&target, content)?
                    }
                    CopySource::Text { content, expands: true } => {
                        layer_tar
                            .text(&target, &words::document(content, &variables).map_err(fault)?)?;
                    }
                    CopySource::Pattern(pattern) => {
                        let found = context.find(&expand(pattern)?).map_err(fault)?;
                        let is_folder = is_folder || found.len() > 1 || transfer.sources.len() > 1;
                        for (path, node) in found {
                            let name = path.file_name().filter(|_| is_folder);
                            if node.metadata.is_dir() {
                                layer_tar.contents(&target, &context, (path, node))?;
                            } else if !(transfer.unpacks && layer_tar.archive(&target, &node)?) {
                                layer_tar.node(
                                    &name.map_or(target.clone(), |it| target.join(it)),
                                    &node,
                                )?;
                            }
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// Adds a layer with the files that `fill` gives.
    fn add_files(
        &mut self,
        instruction: &Instruction,
        state: &mut StageState,
        fill: impl FnOnce(&mut LayerTar) -> Result<()>,
    ) -> Result<(), W::Error> {
        let work = self.store.new_work()?;
        let mut layer_tar =
            LayerTar::new(&work.path().join("layer.tar"), self.store.view(&state.layers))?;
        fill(&mut layer_tar)?;
        let finished = layer_tar.finish()?;
        self.add_layer(instruction, &finished.digest.to_string(), state, |_| {
            let tree = work.new_tree()?;
            Ok(finished.unpack(&tree).map(|()| tree)?)
        })
    }

    fn add_layer(
        &mut self,
        Instruction { location, title, .. }: &Instruction,
        inputs: &str,
        state: &mut StageState,
        make: impl FnOnce(&[String]) -> Result<PathBuf, W::Error>,
    ) -> Result<(), W::Error> {
        if state.layers.len() >= MAX_LAYERS {
            return Err(Error::invalid(location, "an image has at most 100 layers").into());
        }
        let [below, generation] =
            [state.layers.last(), self.generation.as_ref()].map(|it| it.map_or("", String::as_str));
        let layer = key([below, generation, inputs]);
        let cached = self.store.hold_layer(&layer)?;
        self.runner.note(&format!("{title}{}", if cached.is_some() { " (cached)" } else { "" }));
        self.held.1.push(match cached {
            Some(lock) => lock,
            None => self.store.add_layer(&layer, &make(&state.layers)?)?,
        });
        state.layers.push(layer);
        Ok(())
    }
}

/// Finds a user, by name or by id, in the text of `/etc/passwd`.
fn home_of<'a>(user: &str, accounts: &'a str) -> Option<&'a str> {
    accounts.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
        [name, _, id, _, _, home, ..] if name == user || id == user => Some(home),
        _ => None,
    })
}

fn platform_argument(name: &str) -> Option<String> {
    let architecture = crate::manifest::ARCHITECTURE;
    match name.strip_prefix("TARGET").or(name.strip_prefix("BUILD"))? {
        "OS" => Some("linux".into()),
        "ARCH" => Some(architecture.into()),
        "PLATFORM" => Some(format!("linux/{architecture}")),
        _ => None,
    }
}
