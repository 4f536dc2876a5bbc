//! The plan of a build, from a Dockerfile or from a base and commands.

pub(crate) mod words;

use parse_dockerfile::{Command, Flag, Instruction as Parsed, RunInstruction, UnescapedString};
use stowbox_util::text::decode_lossy;

use crate::error::{Error, Result};

const MAX_TEXT: usize = 1 << 20;

/// The stages of a build. The last is the image.
#[derive(Debug, Clone)]
pub struct BuildPlan {
    /// The `ARG`s before the first `FROM`.
    pub(crate) preamble: Vec<Instruction>,
    pub(crate) stages: Vec<BuildStage>,
}

#[derive(Debug, Clone)]
pub(crate) struct BuildStage {
    pub(crate) location: String,
    pub(crate) base: String,
    pub(crate) name: Option<String>,
    pub(crate) instructions: Vec<Instruction>,
}

#[derive(Debug, Clone)]
pub(crate) struct Instruction {
    /// The file and line, for errors.
    pub(crate) location: String,
    pub(crate) title: String,
    pub(crate) action: BuildAction,
}

/// An instruction's effect. Variables in it are not yet expanded.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum BuildAction {
    Script(String),
    Exec(Vec<String>),
    Copy(CopyInstruction),
    Arg(String),
    Env(String),
    Workdir(String),
    User(String),
    Shell(Vec<String>),
}

/// A `COPY` or an `ADD`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CopyInstruction {
    pub(crate) sources: Vec<CopySource>,
    pub(crate) target: String,
    pub(crate) from: Option<String>,
    pub(crate) mode: Option<u32>,
    pub(crate) unpacks: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum CopySource {
    Pattern(String),
    Text { content: String, expands: bool },
}

impl BuildPlan {
    /// Returns a plan that starts from `base` and has no instructions.
    pub fn on(base: &str) -> Self {
        let (location, base) = ("the base".into(), base.into());
        let stage = BuildStage { location, base, name: None, instructions: Vec::new() };
        Self { preamble: Vec::new(), stages: vec![stage] }
    }

    /// Reads the Dockerfile called `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        if text.len() > MAX_TEXT || text.contains('\0') {
            return Err(Error::invalid(name, "it is over 1 MiB, or is not text"));
        }
        let text = decode_lossy(text.as_bytes()).replace("\r\n", "\n");
        let file = parse_dockerfile::parse(&text).map_err(|error| Error::invalid(name, error))?;
        if file.parser_directives.escape.is_some_and(|escape| escape.value.value != '\\') {
            return Err(Error::invalid(name, "the only escape character is the backslash"));
        }
        let starts: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let location = |at| format!("{name}, line {}", starts.partition_point(|end| *end < at) + 1);

        let mut plan = Self { preamble: Vec::new(), stages: Vec::new() };
        for parsed in &file.instructions {
            if let Parsed::From(from) = parsed {
                plan.stages.push(BuildStage {
                    location: location(from.from.span.start),
                    base: from.image.value.to_string(),
                    name: from.as_.as_ref().map(|(_, name)| name.value.to_lowercase()),
                    instructions: Vec::new(),
                });
            } else if let Some((start, action)) = translate(parsed) {
                let action = action.map_err(|fault| Error::invalid(location(start), fault))?;
                let title = title(&text[start..]);
                let list = plan.stages.last_mut().map(|stage| &mut stage.instructions);
                let instruction = Instruction { location: location(start), title, action };
                list.unwrap_or(&mut plan.preamble).push(instruction);
            }
        }
        Ok(plan)
    }

    /// Starts from `base`, in place of the first `FROM`.
    pub fn rebase(&mut self, base: &str) {
        self.stages.iter_mut().take(1).for_each(|first| first.base = base.into());
    }

    /// Adds a shell command at the end.
    pub fn then_run(&mut self, script: &str) {
        let (title, action) = (title(&format!("RUN {script}")), BuildAction::Script(script.into()));
        let instruction = Instruction { location: "--run".into(), title, action };
        self.stages.last_mut().into_iter().for_each(|it| it.instructions.push(instruction.clone()));
    }
}

fn title(text: &str) -> String {
    format!("{:.100}", text.lines().next().unwrap_or_default().trim_end_matches(['\\', ' ']))
}

/// Returns an instruction's offset and action, or `None` for those that are ignored, such as
/// `EXPOSE`.
fn translate(parsed: &Parsed) -> Option<(usize, Result<BuildAction, String>)> {
    let text = |it: &UnescapedString| it.value.to_string();
    let (keyword, action) = match parsed {
        Parsed::Run(it) => (&it.run, run(it)),
        Parsed::Copy(it) => (&it.copy, transfer(&it.options, &it.src, &it.dest, false)),
        Parsed::Add(it) => (&it.add, transfer(&it.options, &it.src, &it.dest, true)),
        Parsed::Arg(it) => (&it.arg, Ok(BuildAction::Arg(text(&it.arguments)))),
        Parsed::Env(it) => (&it.env, Ok(BuildAction::Env(text(&it.arguments)))),
        Parsed::Workdir(it) => (&it.workdir, Ok(BuildAction::Workdir(text(&it.arguments)))),
        Parsed::User(it) => (&it.user, Ok(BuildAction::User(text(&it.arguments)))),
        Parsed::Shell(it) => {
            (&it.shell, Ok(BuildAction::Shell(it.arguments.iter().map(text).collect())))
        }
        _ => return None,
    };
    Some((keyword.span.start, action))
}

fn run(run: &RunInstruction) -> Result<BuildAction, String> {
    for (name, value) in run.options.iter().map(parts) {
        // A cache mount is ignored, which only makes the step slower.
        if name != "mount" || !value.split(',').any(|part| part == "type=cache") {
            return Err(format!("of RUN's options only --mount=type=cache is taken, not --{name}"));
        }
    }
    let line = match &run.arguments {
        Command::Exec(argv) => {
            return Ok(BuildAction::Exec(
                argv.value.iter().map(|it| it.value.to_string()).collect(),
            ));
        }
        Command::Shell(line) => join_lines(line.value),
        _ => return Err("this form of RUN is not supported".into()),
    };
    Ok(BuildAction::Script(match (run.here_docs.first(), line.trim()) {
        (None, _) => line,
        (Some(document), "") if document.value.starts_with("#!") => {
            let quoted = document.value.replace('\'', r"'\''");
            format!("printf %s '{quoted}' >/dev/shm/run && chmod +x /dev/shm/run && /dev/shm/run")
        }
        (Some(document), "") => document.value.to_string(),
        (Some(document), _) => {
            let quote = if document.expand { "" } else { "'" };
            format!("<<{quote}END_OF_DOCUMENT{quote} {line}\n{}END_OF_DOCUMENT\n", document.value)
        }
    }))
}

/// Undoes the continuation of lines, between which comments and blank lines may stand.
fn join_lines(text: &str) -> String {
    let is_kept = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let lines = text.lines().filter(is_kept);
    lines.map(|line| line.trim_end().strip_suffix('\\').unwrap_or(line)).collect()
}

fn transfer(
    options: &[Flag],
    sources: &[parse_dockerfile::Source],
    target: &UnescapedString,
    unpacks: bool,
) -> Result<BuildAction, String> {
    let source = |source: &parse_dockerfile::Source| match source {
        parse_dockerfile::Source::Path(path) if !path.value.contains("://") => {
            Ok(CopySource::Pattern(path.value.to_string()))
        }
        parse_dockerfile::Source::HereDoc(it) => {
            Ok(CopySource::Text { content: it.value.to_string(), expands: it.expand })
        }
        _ => Err("a URL cannot be a source; fetch it with RUN and curl"),
    };
    let sources = sources.iter().map(source).collect::<Result<_, _>>()?;
    let target = target.value.to_string();
    let mut transfer = CopyInstruction { sources, target, from: None, mode: None, unpacks };
    for option in options {
        match parts(option) {
            ("from", stage) => transfer.from = Some(stage.into()),
            ("chmod", mode) => {
                let mode = u32::from_str_radix(mode, 8).ok().filter(|mode| *mode <= 0o7777);
                transfer.mode = Some(mode.ok_or("--chmod takes an octal mode such as 755")?);
            }
            // Owners are not kept, and `--link` changes only how Docker caches.
            ("chown" | "link", _) => {}
            (name, _) => return Err(format!("the option --{name} is not supported")),
        }
    }
    Ok(BuildAction::Copy(transfer))
}

fn parts<'a>(flag: &'a Flag) -> (&'a str, &'a str) {
    (&flag.name.value, flag.value.as_ref().map_or("", |it| &it.value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn actions(text: &str) -> Vec<BuildAction> {
        let stages = BuildPlan::parse("Dockerfile", text).unwrap().stages;
        stages.into_iter().flat_map(|stage| stage.instructions).map(|it| it.action).collect()
    }

    #[test]
    fn a_dockerfile_reads_alike_however_it_was_saved() {
        let clean = "FROM a\nRUN one \\\n  # why\n\n  && two\nCMD [\"x\"]\nRUN <<E\na\nb\nE\n";
        let expected = ["one   && two", "a\nb\n"].map(|script| BuildAction::Script(script.into()));
        let variants = [
            clean.to_owned(),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            format!("\n\n{}", clean.replace("RUN", "  run").replace("\\\n", "\\ \n").trim_end()),
        ];
        for text in variants {
            assert_eq!(actions(&text), expected, "{text:?}");
        }
    }

    #[test]
    fn what_cannot_be_built_is_refused_with_its_line() {
        for line in [
            "RUN --mount=type=secret,id=a true",
            "ADD https://a.test/b /b",
            "COPY --chmod=u+x a b",
            "COPY --parents a b",
            "FLY away",
        ] {
            let error = BuildPlan::parse("Dockerfile", &format!("FROM a\n\n{line}\n")).unwrap_err();
            assert!(error.to_string().contains("line 3"), "{error}");
        }
    }
}
