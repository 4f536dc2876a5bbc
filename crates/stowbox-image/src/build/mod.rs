//! Builds an image, a layer for each step that changes files.
//!
//! A layer is named for all that went into it, the layer below included. So a step whose layer is in
//! the store is not run again, whichever build made it.

mod context;
mod parcel;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::json;

use crate::digest::{Digest, key};
use crate::error::{Attempt, Error, Result, unless_damaged};
use crate::recipe::words::{self, Variables};
use crate::recipe::{Action, Instruction, Recipe, Source, Stage, Transfer};
use crate::reference::check_name;
use crate::store::{Config, Held, Image, Store};
use context::Context;
use parcel::Parcel;

/// The options of one mount, which name every layer, must fit in a page.
const MOST_LAYERS: usize = 100;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// An image to build.
pub struct Build<'a> {
    /// Its name.
    pub name: &'a str,
    /// What to do.
    pub recipe: &'a Recipe,
    /// The canonical folder that `COPY` reads, if there is one.
    pub context: Option<&'a Path>,
    /// A canonical folder that `COPY` passes over.
    pub hidden: &'a Path,
    /// Values for its `ARG`s.
    pub arguments: &'a BTreeMap<String, String>,
    /// Run every step again.
    pub no_cache: bool,
}

/// A command to run over some layers.
pub struct Step<'a> {
    /// What errors call it.
    pub title: &'a str,
    /// Folders of [`Store::layers`], lowest first.
    pub layers: &'a [String],
    /// An empty folder, on the file system of the layers.
    pub scratch: &'a Path,
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Its variables.
    pub env: BTreeMap<String, String>,
    /// Its working directory.
    pub workdir: PathBuf,
    /// Whether it is root's.
    pub is_root: bool,
}

/// What a build needs of the world.
pub trait Workshop {
    /// Why it can fail.
    type Error: From<Error>;

    /// Returns the image that a `FROM` names.
    fn image(&self, name: &str) -> Result<Held, Self::Error>;

    /// Runs a step to its end, and returns the folder, in its scratch, that holds its changes.
    fn run(&self, step: Step) -> Result<PathBuf, Self::Error>;

    /// Says what is being done.
    fn note(&self, note: &str);
}

impl Store {
    /// Builds an image, and gives it its name once it is whole.
    pub fn build<W: Workshop>(&self, build: &Build, workshop: &W) -> Result<Held, W::Error> {
        check_name(build.name)?;
        let earlier =
            unless_damaged(self.find(build.name))?.filter(|image| image.name == build.name);
        let generation = match build.no_cache {
            true => Some(Timestamp::now().to_string()),
            false => earlier.and_then(|image| image.stamp),
        };
        let (stages, globals, held) = Default::default();
        let mut builder =
            Builder { store: self, build, workshop, generation, stages, globals, held };
        let mut outside = Draft::default();
        build.recipe.preamble.iter().try_for_each(|it| builder.follow(it, &mut outside))?;
        builder.globals = outside.arguments;
        for stage in &build.recipe.stages {
            let draft = builder.build_stage(stage)?;
            builder.stages.push((stage.name.clone(), draft));
        }

        let Draft { layers, config, .. } = builder.stages.pop().unwrap_or_default().1;
        let Config { env, workdir, user, shell } = &config;
        let content = json!([layers, env, workdir, user, shell]).to_string();
        let id = Digest::of(content.as_bytes()).cannot("name the image")?;
        let mut image = Image::new(build.name.into(), id.to_string(), config, layers);
        image.stages = builder.stages.drain(..).flat_map(|(_, draft)| draft.layers).collect();
        image.stamp = builder.generation.take();
        Ok(self.save(image)?)
    }
}

/// A stage, as far as it has come.
#[derive(Clone, Default)]
struct Draft {
    layers: Vec<String>,
    config: Config,
    arguments: Variables,
}

impl Draft {
    fn variables(&self) -> Variables {
        self.arguments.clone().into_iter().chain(self.config.env.clone()).collect()
    }

    fn workdir(&self) -> PathBuf {
        Path::new("/").join(&self.config.workdir)
    }
}

struct Builder<'a, W> {
    store: &'a Store,
    build: &'a Build<'a>,
    workshop: &'a W,
    /// Part of every step's key, so that `no_cache` starts a cache that later builds go on with.
    generation: Option<String>,
    stages: Vec<(Option<String>, Draft)>,
    globals: Variables,
    /// Keeps the bases and the layers from a sweep until the image has its name.
    held: (Vec<Held>, Vec<File>),
}

impl<W: Workshop> Builder<'_, W> {
    fn build_stage(&mut self, stage: &Stage) -> Result<Draft, W::Error> {
        let base = words::word(&stage.base, &self.globals);
        let mut draft = self.start_from(&base.map_err(|it| Error::invalid(&stage.place, it))?)?;
        draft.arguments.clear();
        draft.config.env.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
        stage.instructions.iter().try_for_each(|it| self.follow(it, &mut draft))?;
        Ok(draft)
    }

    /// Returns an earlier stage, by its name or its number, or else an image.
    fn start_from(&mut self, name: &str) -> Result<Draft, W::Error> {
        let named = self.stages.iter().find(|(own, _)| *own == Some(name.to_lowercase()));
        if let Some((_, draft)) = named.or_else(|| self.stages.get(name.parse::<usize>().ok()?)) {
            return Ok(draft.clone());
        } else if name == "scratch" {
            return Ok(Draft::default());
        }
        let base = self.workshop.image(name)?;
        let Image { layers, config, .. } = base.image.clone();
        self.held.0.push(base);
        Ok(Draft { layers, config, arguments: Variables::new() })
    }

    fn follow(&mut self, instruction: &Instruction, draft: &mut Draft) -> Result<(), W::Error> {
        let (variables, fault) = (draft.variables(), |it| Error::invalid(&instruction.place, it));
        match &instruction.action {
            Action::Arg(text) => {
                for (name, default) in words::pairs(text, &variables).map_err(fault)? {
                    let given = self.build.arguments.get(&name).cloned().or(default);
                    let value = given.or_else(|| self.globals.get(&name).cloned());
                    let value = value.or_else(|| platform_argument(&name));
                    draft.arguments.extend(value.map(|value| (name, value)));
                }
            }
            Action::Env(text) => {
                draft.config.env.extend(words::assignments(text, &variables).map_err(fault)?);
            }
            Action::User(text) => {
                draft.config.user = words::word(text, &variables).map_err(fault)?
            }
            Action::Shell(argv) => draft.config.shell.clone_from(argv),
            Action::Workdir(text) => {
                let folder = draft.workdir().join(words::word(text, &variables).map_err(fault)?);
                draft.config.workdir = folder.to_string_lossy().into_owned();
                if !self.store.view(&draft.layers).has(&folder) {
                    self.deliver(instruction, draft, |parcel| parcel.folder(&folder, None))?;
                }
            }
            Action::Copy(transfer) => self.copy(instruction, transfer, draft)?,
            Action::Exec(argv) => self.run(instruction, argv.clone(), draft)?,
            Action::Script(script) => {
                let shell = Some(draft.config.shell.clone()).filter(|shell| !shell.is_empty());
                let shell = shell.unwrap_or(vec!["/bin/sh".into(), "-c".into()]);
                self.run(instruction, [shell, vec![script.clone()]].concat(), draft)?;
            }
        }
        Ok(())
    }

    fn run(
        &mut self,
        instruction: &Instruction,
        argv: Vec<String>,
        draft: &mut Draft,
    ) -> Result<(), W::Error> {
        let user = draft.config.user.split(':').next().unwrap_or_default();
        let is_root = ["", "0", "root"].contains(&user);
        let (mut env, workdir) = (draft.variables(), draft.workdir());
        let accounts = self.store.view(&draft.layers).read("/etc/passwd").unwrap_or_default();
        let home = home_of(user, &accounts).unwrap_or(if is_root { "/root" } else { "/" });
        env.entry("HOME".into()).or_insert(home.into());

        let (work, workshop) = (self.store.new_work()?, self.workshop);
        let inputs = json!([argv, env, workdir.to_string_lossy(), is_root]).to_string();
        self.add_layer(instruction, &inputs, draft, |layers| {
            let (title, scratch) = (&instruction.title, work.path());
            workshop.run(Step { title, layers, scratch, argv, env, workdir, is_root })
        })
    }

    fn copy(
        &mut self,
        instruction: &Instruction,
        transfer: &Transfer,
        draft: &mut Draft,
    ) -> Result<(), W::Error> {
        let (variables, fault) = (draft.variables(), |it| Error::invalid(&instruction.place, it));
        let expand = |text: &str| words::word(text, &variables).map_err(fault);
        let context = match &transfer.from {
            Some(from) => {
                Context::of_image(self.store.view(&self.start_from(&expand(from)?)?.layers))
            }
            None => Context::of_folder(self.build.context, self.build.hidden)?,
        };
        let named = expand(&transfer.target)?;
        let target = draft.workdir().join(&named);
        let is_folder = named.ends_with('/')
            || named.rsplit('/').next() == Some(".")
            || self.store.view(&draft.layers).has_folder(&target);

        self.deliver(instruction, draft, |parcel| {
            parcel.mode = transfer.mode;
            for source in &transfer.sources {
                match source {
                    Source::Text { .. } if is_folder => {
                        return Err(fault(format!(
                            "{named} is a folder; give a here-document the path of its file"
                        )));
                    }
                    Source::Text { content, expands: false } => parcel.text(&target, content)?,
                    Source::Text { content, expands: true } => {
                        parcel
                            .text(&target, &words::document(content, &variables).map_err(fault)?)?;
                    }
                    Source::Pattern(pattern) => {
                        let found = context.find(&expand(pattern)?).map_err(fault)?;
                        let is_folder = is_folder || found.len() > 1 || transfer.sources.len() > 1;
                        for (path, node) in found {
                            let name = path.file_name().filter(|_| is_folder);
                            if node.metadata.is_dir() {
                                parcel.contents(&target, &context, (path, node))?;
                            } else if !(transfer.unpacks && parcel.archive(&target, &node)?) {
                                parcel.node(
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
    fn deliver(
        &mut self,
        instruction: &Instruction,
        draft: &mut Draft,
        fill: impl FnOnce(&mut Parcel) -> Result<()>,
    ) -> Result<(), W::Error> {
        let work = self.store.new_work()?;
        let mut parcel = Parcel::new(&work.path().join("parcel"), self.store.view(&draft.layers))?;
        fill(&mut parcel)?;
        let sealed = parcel.seal()?;
        self.add_layer(instruction, &sealed.digest.to_string(), draft, |_| {
            let tree = work.new_tree()?;
            Ok(sealed.unpack(&tree).map(|()| tree)?)
        })
    }

    fn add_layer(
        &mut self,
        Instruction { place, title, .. }: &Instruction,
        inputs: &str,
        draft: &mut Draft,
        make: impl FnOnce(&[String]) -> Result<PathBuf, W::Error>,
    ) -> Result<(), W::Error> {
        if draft.layers.len() >= MOST_LAYERS {
            return Err(Error::invalid(place, "an image has at most 100 layers").into());
        }
        let [below, generation] =
            [draft.layers.last(), self.generation.as_ref()].map(|it| it.map_or("", String::as_str));
        let layer = key([below, generation, inputs]);
        let cached = self.store.hold_layer(&layer)?;
        self.workshop.note(&format!("{title}{}", if cached.is_some() { " (cached)" } else { "" }));
        self.held.1.push(match cached {
            Some(lock) => lock,
            None => self.store.add_layer(&layer, &make(&draft.layers)?)?,
        });
        draft.layers.push(layer);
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
