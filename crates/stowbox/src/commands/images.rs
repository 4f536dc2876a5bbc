//! The commands about images.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::json;
use stowbox_engine::images::{BuildRequest, ImageInfo, ImageObserver};
use stowbox_engine::limits::Size;
use stowbox_engine::{HostRule, Result, Stream, parse_duration};
use stowbox_util::lock;
use stowbox_util::text::StreamDecoder;

use super::Status;
use super::options::read_variables;
use crate::context::Context;
use crate::ui::records::relative;
use crate::ui::{Bar, columns, printable};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum ImageCommand {
    /// List the stored images
    #[command(after_help = "Example:\n  stowbox image ls")]
    Ls,
    /// Fetch an image now, or its newer version
    #[command(
        after_help = "Example:\n  stowbox image pull node:22\n  stowbox image pull ./app.tar"
    )]
    Pull {
        /// An image in a registry, or an OCI or Docker archive
        #[arg(value_name = "REF")]
        reference: String,
    },
    /// Build an image from a base and commands, or from a Dockerfile
    Build(Box<Build>),
    /// Remove an image. Sandboxes that run on it go on
    #[command(after_help = "Example:\n  stowbox image rm node:22")]
    Rm {
        /// The image
        name: String,
    },
}

#[derive(Args)]
#[command(after_help = "Example:\n  stowbox image build standard\n  \
    stowbox image build c --from standard --run 'apt-get update && apt-get install -y gcc'\n  \
    stowbox image build app --file Dockerfile")]
pub(crate) struct Build {
    /// Its name. `standard` has a recipe of its own
    name: String,
    /// The folder that COPY reads [default: the current one]
    context: Option<PathBuf>,
    /// Start from this image, in place of a Dockerfile's first FROM
    #[arg(long, value_name = "REF")]
    from: Option<String>,
    /// Run this shell command as root
    #[arg(long, value_name = "COMMAND")]
    run: Vec<String>,
    /// Follow this Dockerfile [default: the context's, unless --from is given]
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Give an ARG a value, or pass on a variable of your own
    #[arg(long, value_name = "K=V|K")]
    build_arg: Vec<String>,
    /// Let the commands reach this private host, beside every public one
    #[arg(long, value_name = "HOST")]
    allow: Vec<HostRule>,
    /// Run every step again
    #[arg(long)]
    no_cache: bool,
    /// Give up after this long [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

impl ImageCommand {
    pub(super) fn run(self, context: &Context) -> Result<Status> {
        let ui = &context.ui;
        let image = match self {
            Self::Ls => {
                let images = context.dispatch(
                    |engine| engine.images().list(),
                    |server| server.list(&["images"], &()),
                )?;
                return ui.result(&images, || table(&images)).map(|()| 0);
            }
            Self::Rm { name } => {
                let image = context.dispatch(
                    |engine| engine.images().remove(&name),
                    |server| server.delete(&["images", &name], &()),
                )?;
                return ui.result(&image, String::new).map(|()| 0);
            }
            Self::Pull { reference } => context.dispatch(
                |engine| {
                    with_progress(context, |observer| engine.images().pull(&reference, observer))
                },
                |server| server.post(&["images", "pull"], &json!({"reference": reference})),
            )?,
            Self::Build(build) => {
                let request = build.into_request(context)?;
                context.dispatch(
                    |engine| {
                        with_progress(context, |observer| engine.images().build(&request, observer))
                    },
                    |server| server.post(&["images", "build"], &request.clone().without_context()?),
                )?
            }
        };
        ui.result(&image, || format!("{}\n", printable(&image.name))).map(|()| 0)
    }
}

impl Build {
    fn into_request(self, context: &Context) -> Result<BuildRequest> {
        let mut request = BuildRequest {
            name: self.name,
            from: self.from,
            run: self.run,
            dockerfile: None,
            context: self.context.or(Some(".".into())),
            build_args: read_variables("--build-arg", self.build_arg, &context.variables)?,
            allow: self.allow,
            no_cache: self.no_cache,
            timeout: self.timeout,
        };
        if let Some(path) = &self.file {
            request.read_dockerfile(&context.local_engine()?.host().resolve_path(path)?)?;
        }
        Ok(request)
    }
}

/// Shows notes, a bar and the output of commands on stderr while `work` runs.
fn with_progress<T>(context: &Context, work: impl FnOnce(ImageObserver) -> T) -> T {
    let (ui, decoder) = (&context.ui, Mutex::new(StreamDecoder::default()));
    let bar = Bar::start(!ui.quiet);
    let output = |bytes: &[u8]| {
        // The bar is removed, since a build command's output would overwrite it.
        bar.finish();
        let text = lock(&decoder).push(bytes);
        if !ui.quiet {
            let _ = ui.try_write(Stream::Stderr, printable(&text.replace('\r', "")).as_bytes());
        }
    };
    let notes = |note: &str| bar.suspend(|| ui.note(note));
    work(ImageObserver { notes: &notes, progress: &bar.reporter(), output: &output })
}

fn table(images: &[ImageInfo]) -> String {
    let header = ["NAME", "ID", "SIZE", "CREATED"].map(String::from);
    let rows = images.iter().map(|image| {
        let id = format!("{:.12}", image.id.rsplit(':').next().unwrap_or_default());
        [image.name.clone(), id, Size(image.size).to_string(), relative(image.created_at)]
    });
    columns([header].into_iter().chain(rows))
}
