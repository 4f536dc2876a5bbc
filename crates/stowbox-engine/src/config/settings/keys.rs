//! Every key of the settings. The readers, `config show`, the schema and the manual follow this table.

use std::str::FromStr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use stowbox_git::{Identity, Remote};
use stowbox_model::duration::parse_duration;
use stowbox_model::error::{Error, Result};
use stowbox_model::github_app::GitHubAppSettings;
use stowbox_model::limits::size::Size;
use stowbox_model::limits::{Limits, MOST_PIDS};
use stowbox_model::mail::settings::{self, Endpoint, MailSettings};
use stowbox_model::names::check_project_name;
use stowbox_model::request::RunRequest;
use stowbox_model::request::setup::Setup;
use stowbox_model::secret;
use stowbox_model::server::settings::ServerSettings;

/// Checks a value of the right shape, and puts it in place. A table comes an entry at a time.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Run(Setter<RunRequest>),
    Server(Setter<ServerSettings>),
    Mail(Setter<MailSettings>),
    GitHubApp(Setter<GitHubAppSettings>),
}

type Setter<T> = fn(&mut T, Value) -> Result<()>;

pub(super) struct Key {
    /// With its table, as in `agent.model`.
    pub(super) name: &'static str,
    pub(super) shape: Shape,
    pub(super) about: &'static str,
    /// What [`RunRequest::default`] has, as a file would give it.
    default: Option<&'static str>,
    /// The key whose value this one describes, as a model describes an agent.
    pub(super) owner: Option<&'static str>,
    pub(super) set: Target,
}

/// What a key takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Text,
    Boolean,
    Command,
    Choice(&'static [&'static str]),
    Duration,
    /// A whole number from `.0` to `.1`.
    Count(u64, u64),
    /// Any number, with a fraction or without.
    Number,
    Path,
    /// A URL or a path.
    Location,
    /// A URL, `HOST:PATH` or a path.
    Repository,
    /// A name, a reference or a path.
    Image,
    /// A path, a public SSH key or a GPG key's id.
    SigningKey,
    Texts,
    Paths,
    Setup,
    Variables,
    Anything,
    Servers,
}

impl Shape {
    pub(super) fn is_table(self) -> bool {
        matches!(self, Self::Variables | Self::Anything | Self::Servers)
    }

    /// Completes "it must be …".
    pub(super) fn describe(self) -> String {
        match self {
            Self::Text | Self::Command | Self::Image | Self::SigningKey => {
                "a string in quotes".into()
            }
            Self::Boolean => "true or false".into(),
            Self::Choice(names) => format!("one of \"{}\"", names.join("\", \"")),
            Self::Duration => "a duration such as \"20m\" or \"1h30m\"".into(),
            Self::Count(least, most) => format!("a whole number from {least} to {most}"),
            Self::Number => "a number".into(),
            Self::Path => "a path in quotes".into(),
            Self::Location | Self::Repository => "a URL or a path, in quotes".into(),
            Self::Texts => "a list of strings, such as [\"a\", \"b\"]".into(),
            Self::Paths => "a list of paths, such as [\"a\", \"b\"]".into(),
            Self::Setup => "\"auto\", \"none\" or a list of commands".into(),
            Self::Variables | Self::Anything | Self::Servers => "a table".into(),
        }
    }
}

impl Key {
    const fn new(
        name: &'static str,
        shape: Shape,
        about: &'static str,
        set: Setter<RunRequest>,
    ) -> Self {
        Self { name, shape, about, default: None, owner: None, set: Target::Run(set) }
    }

    const fn server(
        name: &'static str,
        shape: Shape,
        about: &'static str,
        set: Setter<ServerSettings>,
    ) -> Self {
        Self { name, shape, about, default: None, owner: None, set: Target::Server(set) }
    }

    const fn mail(
        name: &'static str,
        shape: Shape,
        about: &'static str,
        set: Setter<MailSettings>,
    ) -> Self {
        Self { name, shape, about, default: None, owner: None, set: Target::Mail(set) }
    }

    const fn github_app(
        name: &'static str,
        shape: Shape,
        about: &'static str,
        set: Setter<GitHubAppSettings>,
    ) -> Self {
        Self { name, shape, about, default: None, owner: None, set: Target::GitHubApp(set) }
    }

    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn of(self, owner: &'static str) -> Self {
        Self { owner: Some(owner), ..self }
    }

    pub(super) fn default(&self) -> Option<Value> {
        self.default.map(|text| text.parse::<u64>().map_or(text.into(), Value::from))
    }

    /// Returns the environment variable that sets it. A table has none.
    pub(super) fn variable(&self) -> Option<String> {
        (!self.shape.is_table())
            .then(|| format!("STOWBOX_{}", self.name.replace('.', "_").to_ascii_uppercase()))
    }
}

/// The key signs as the machine's user, so no repository and no API caller may choose it.
pub(super) const SIGNING_KEY: &str = "git.signing_key";

/// The tables that only group keys.
pub(super) const GROUPS: [&str; 6] = ["git", "pr", "agent", "server", "mail", "github_app"];

#[rustfmt::skip]
pub(super) static KEYS: &[Key] = &[
    Key::new("name", Shape::Text, "The project, which scopes secrets, learnings and the package cache", |run, value| {
        put(&mut run.sandbox.project, value)?;
        run.sandbox.project.iter().try_for_each(|name| check_project_name(name))
    }),
    Key::new("repo", Shape::Repository, "The repository to clone: a URL or a path",
        |run, value| put(&mut run.git.repo, value)),
    Key::new("base", Shape::Text, "The branch, tag or commit to start from, in place of the remote's default branch",
        |run, value| put(&mut run.git.base, value)).of("repo"),
    Key::new("forge", Shape::Choice(&["github", "gitlab", "gitea"]), "The kind of forge, where the host's name does not tell",
        |run, value| put(&mut run.git.forge, value)).of("repo"),
    Key::new("forge_url", Shape::Text, "The forge's site, where the repository's address does not tell, as in `https://example.com/gitlab`",
        |run, value| read(&mut run.git.forge_url, value, site)).of("repo"),
    Key::new("depth", Shape::Count(1, u32::MAX as u64), "How many commits of history the project gets, in place of all",
        |run, value| put(&mut run.git.depth, value)),
    Key::new("image", Shape::Image, "The image, in place of `host`: a name, a reference, an archive or `devcontainer`",
        |run, value| put(&mut run.sandbox.image, value)),
    Key::new("home_tools", Shape::Texts, "The toolchains in your home that the `host` image has too: `rustup`, `nvm` or `pyenv`",
        |run, value| put(&mut run.sandbox.home_tools, value)),
    Key::new("timeout", Shape::Duration, "How long a sandbox may live", |run, value| {
        run.sandbox.timeout = duration(value)?;
        if run.sandbox.timeout.is_zero() { Err(Error::invalid("it must be longer than zero")) } else { Ok(()) }
    }).or("1h"),
    Key::new("memory", Shape::Text, "The most memory of a sandbox, such as `4G`, in place of half of the machine's",
        |run, value| limit(run, size(value), |limits| &mut limits.memory)),
    Key::new("cpus", Shape::Number, "How many processors a sandbox may use, in place of a fair share of all",
        |run, value| limit(run, typed(value), |limits| &mut limits.cpus)),
    Key::new("pids", Shape::Count(1, MOST_PIDS), "The most processes and threads in a sandbox, in place of 4096",
        |run, value| limit(run, typed(value), |limits| &mut limits.pids)),
    Key::new("disk", Shape::Text, "The most room for the files that a run makes or changes, in place of `20G`",
        |run, value| limit(run, size(value), |limits| &mut limits.disk)),
    Key::new("idle_timeout", Shape::Duration, "How long a sandbox may live with nothing running in it",
        |run, value| limit(run, duration(value), |limits| &mut limits.idle_timeout)),
    Key::new("max_log", Shape::Text, "How much output a run's log keeps, in place of `64M`",
        |run, value| limit(run, size(value), |limits| &mut limits.max_log)),
    Key::new("min_free", Shape::Text, "The free space that a new run needs, in place of `1G` or a twentieth of a small disk",
        |run, value| limit(run, size(value), |limits| &mut limits.min_free)),
    Key::new("keep", Shape::Duration, "How long an unnamed workspace and a run's log are kept",
        |run, value| duration(value).map(|keep| run.sandbox.keep = keep)).or("3d"),
    Key::new("store", Shape::Location, "Where checkpoints are uploaded: `s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` or a folder",
        |run, value| put(&mut run.sandbox.store, value)),
    Key::new("sync", Shape::Location, "The bucket prefix that the project's files are kept in step with",
        |run, value| put(&mut run.sandbox.sync, value)),
    Key::new("allow", Shape::Texts, "What a sandbox may reach: `HOST[:PORT]`, `*.DOMAIN`, `public` or `registries`",
        |run, value| parse_each(value).map(|all| all.into_iter().for_each(|one| run.sandbox.open_network(one)))),
    Key::new("secrets", Shape::Texts, "The stored secrets that every sandbox gets", |run, value| {
        put(&mut run.sandbox.secrets, value)?;
        run.sandbox.secrets.iter().try_for_each(|name| secret::check_name(name))
    }),
    Key::new("setup", Shape::Setup, "What installs dependencies: `auto` goes by the lock files, and a list gives shell commands", |run, value| {
        let commands = value.is_array().then(|| typed(value.clone()).map(Setup::Commands));
        commands.unwrap_or_else(|| typed(value)).map(|setup| run.sandbox.setup = setup)
    }).or("none"),
    Key::new("setup_secrets", Shape::Texts, "The stored secrets that setup gets; it gets no other", |run, value| {
        put(&mut run.sandbox.setup_secrets, value)?;
        run.sandbox.setup_secrets.iter().try_for_each(|name| secret::check_name(name))
    }),
    Key::new("check", Shape::Command, "A shell command that must pass, in the sandbox, when the job has ended",
        |run, value| put(&mut run.job.check, value)),
    Key::new("check_retries", Shape::Count(0, 100), "How many more turns an agent gets to make the check pass",
        |run, value| put(&mut run.job.check_retries, value)).or("2"),
    Key::new("max_tokens", Shape::Count(1, 1_000_000_000_000), "The most tokens that a run may spend on the model",
        |run, value| put(&mut run.job.max_tokens, value)).or("5000000"),
    Key::new("on_finish", Shape::Command, "A shell command to run on the host, with the finished run's record on its stdin",
        |run, value| put(&mut run.job.on_finish, value)),
    Key::new("env", Shape::Variables, "Variables for every process: strings, numbers or booleans",
        |run, value| extend(&mut run.sandbox.env, value)),

    Key::new("git.name", Shape::Text, "The name in commits, in place of `stowbox`",
        |run, value| identity(value).map(|name| run.git.author_name = Some(name))),
    Key::new("git.email", Shape::Text, "The address in commits, in place of `agent@stowbox.invalid`",
        |run, value| identity(value).map(|email| run.git.author_email = Some(email))),
    Key::new("git.co_author", Shape::Text, "Whom `Co-authored-by` names, as `NAME <EMAIL>`, in place of your git identity; or `none`", |run, value| {
        put(&mut run.git.commits.co_author, value)?;
        run.git.commits.co_author().map(drop)
    }),
    Key::new("git.signoff", Shape::Boolean, "Whether each commit gets `Signed-off-by`",
        |run, value| put(&mut run.git.commits.signoff, value)),
    Key::new(SIGNING_KEY, Shape::SigningKey, "The key that signs commits, outside the sandbox: an SSH key's path or a GPG key's id",
        |run, value| match value.as_str() {
            Some(text) if text.contains("PRIVATE KEY") => Err(Error::invalid("it takes a key's path or id, and not the key itself")),
            _ => put(&mut run.git.commits.signing_key, value),
        }),
    Key::new("git.only", Shape::Texts, "Only these paths, from the project's root, reach the branch",
        |run, value| put(&mut run.git.only, value)),
    Key::new("git.allow_secrets_in", Shape::Texts, "The paths that may reach the remote although they seem to hold a key, as a test's do",
        |run, value| put(&mut run.git.allow_secrets_in, value)),
    Key::new("git.submodule_hosts", Shape::Texts, "The hosts that a repository may name for submodules and LFS, and have your credentials used: `HOST[:PORT]` or `*.DOMAIN`",
        |run, value| put(&mut run.git.submodule_hosts, value)),

    Key::new("pr.labels", Shape::Texts, "The labels that a pull request is opened with",
        |run, value| names(value).map(|all| run.git.pr.labels = all)),
    Key::new("pr.reviewers", Shape::Texts, "The users and teams that are asked to review a new pull request: `NAME` or `ORG/TEAM`",
        |run, value| names(value).map(|all| run.git.pr.reviewers = all)),
    Key::new("pr.trusted", Shape::Texts, "The accounts whose comments reach the agent although they cannot push, such as review bots",
        |run, value| names(value).map(|all| run.git.pr.trusted = all)),

    Key::new("agent.name", Shape::Choice(stowbox_agents::AgentKind::NAMES), "The agent for a task that names none",
        |run, value| put(&mut run.job.agent_settings.name, value)),
    Key::new("agent.version", Shape::Text, "Its version, in place of the pinned one",
        |run, value| put(&mut run.job.agent_settings.version, value)).of("agent.name"),
    Key::new("agent.model", Shape::Text, "Its model",
        |run, value| put(&mut run.job.agent_settings.model, value)).of("agent.name"),
    Key::new("agent.scope", Shape::Choice(&["home", "project"]), "With `project`, the agent's files are written into the project too",
        |run, value| put(&mut run.job.agent_settings.scope, value)).or("home"),
    Key::new("agent.system_prompt", Shape::Path, "A file to add to the system prompt, in place of stowbox's own",
        |run, value| put(&mut run.job.agent_settings.system_prompt, value)),
    Key::new("agent.instructions", Shape::Path, "A file to serve as `CLAUDE.md` or its equal",
        |run, value| put(&mut run.job.agent_settings.instructions, value)),
    Key::new("agent.skills", Shape::Paths, "Folders that each hold a `SKILL.md`",
        |run, value| put(&mut run.job.agent_settings.skills, value)),
    Key::new("agent.commands", Shape::Paths, "Markdown files that become slash commands",
        |run, value| put(&mut run.job.agent_settings.commands, value)),
    Key::new("agent.scripts", Shape::Paths, "Programs to put on `PATH`",
        |run, value| put(&mut run.job.agent_settings.scripts, value)),
    Key::new("agent.settings", Shape::Anything, "Keys to merge into the agent's own settings",
        |run, value| typed(value).map(|table| merge(&mut run.job.agent_settings.settings, table))).of("agent.name"),
    Key::new("agent.mcp", Shape::Servers, "MCP servers by name, each with `command` (and `args`, `env`) or `url` (and `headers`)",
        |run, value| extend(&mut run.job.agent_settings.mcp, value)),

    Key::github_app("github_app.id", Shape::Text, "The id or client id of the GitHub App to act as",
        |app, value| put(&mut app.id, value)),
    Key::github_app("github_app.key", Shape::Path, "The file with its private key",
        |app, value| put(&mut app.key, value)),
    Key::github_app("github_app.url", Shape::Text, "The site on which it is registered, in place of `https://github.com`",
        |app, value| read(&mut app.url, value, site)),

    Key::mail("mail.address", Shape::Text, "The address of the agent that can be written to",
        |mail, value| read(&mut mail.address, value, settings::address)),
    Key::mail("mail.name", Shape::Text, "The name on its mail, in place of what precedes the `@`",
        |mail, value| read(&mut mail.name, value, settings::display_name)).of("mail.address"),
    Key::mail("mail.workspace", Shape::Text, "The workspace that it lives in, in place of what precedes the `@`",
        |mail, value| put(&mut mail.workspace, value)).of("mail.address"),
    Key::mail("mail.owner", Shape::Text, "The address of the person that it works for",
        |mail, value| read(&mut mail.owner, value, settings::address)),
    Key::mail("mail.senders", Shape::Texts, "Who else may write to it: addresses, or `*@DOMAIN`",
        |mail, value| settings::addresses(typed(value)?).map(|all| mail.senders = all)),
    Key::mail("mail.recipients", Shape::Texts, "Whom it may write to, besides the owner and the senders",
        |mail, value| settings::addresses(typed(value)?).map(|all| mail.recipients = all)),
    Key::mail("mail.imap", Shape::Text, "Where its mail is fetched: `imaps://USER@HOST[/FOLDER]`, with the password in `IMAP_PASSWORD`",
        |mail, value| read(&mut mail.imap, value, |url| Endpoint::imap(&url))).of("mail.address"),
    Key::mail("mail.smtp", Shape::Text, "Where its mail is handed in, in place of Resend: `smtps://USER@HOST`, with the password in `SMTP_PASSWORD`",
        |mail, value| read(&mut mail.smtp, value, |url| Endpoint::smtp(&url))),
    Key::mail("mail.receiver", Shape::Text, "The receiving server whose `Authentication-Results` vouch for a sender, such as `mx.google.com`",
        |mail, value| put(&mut mail.receiver, value)),
    Key::mail("mail.dkim", Shape::Texts, "DKIM's TXT records, each as `SELECTOR._domainkey.DOMAIN TEXT`, in place of asking DNS",
        |mail, value| settings::dkim_records(typed(value)?).map(|all| mail.dkim = all)),
    Key::mail("mail.max_size", Shape::Text, "The largest mail that it reads or writes, up to `64M`", |mail, value| {
        mail.max_size = size(value)?;
        let is_in_range = (Size(1 << 10)..=MailSettings::LARGEST_MAIL).contains(&mail.max_size);
        if is_in_range { Ok(()) } else { Err(Error::invalid("it must be from 1K to 64M")) }
    }).or("25M"),
    Key::mail("mail.max_per_hour", Shape::Count(1, 1_000_000), "How many mails of one sender it answers in an hour",
        |mail, value| put(&mut mail.max_per_hour, value)).or("30"),
    Key::mail("mail.max_per_thread", Shape::Count(1, 1_000_000), "How many mails of one thread it answers in a day",
        |mail, value| put(&mut mail.max_per_thread, value)).or("50"),
    Key::mail("mail.max_attempts", Shape::Count(1, 100), "How often a mail is offered to a server that is down or busy",
        |mail, value| put(&mut mail.max_attempts, value)).or("6"),
    Key::mail("mail.keep", Shape::Duration, "How long originals, attachments and the files of `sent` and `failed` are kept",
        |mail, value| duration(value).map(|keep| mail.keep = keep)).or("30d"),

    Key::server("server.listen", Shape::Text, "The address and port that `serve` listens on",
        |server, value| put(&mut server.listen, value)).or("127.0.0.1:7700"),
    Key::server("server.hosts", Shape::Texts, "The names by which callers know the server, beside `localhost` and its addresses",
        |server, value| put(&mut server.hosts, value)),
    Key::server("server.preview_url", Shape::Text, "The site under which previews are served, as in `https://preview.example.com`",
        |server, value| typed::<String>(value)?.parse().map(|site| server.preview_url = Some(site))),
    Key::server("server.max_sandboxes", Shape::Count(1, 1_000_000), "How many sandboxes may live at once; further runs queue",
        |server, value| put(&mut server.max_sandboxes, value)).or("200"),
    Key::server("server.allow_paths", Shape::Paths, "The folders in which callers may name paths and local repositories",
        |server, value| put(&mut server.allow_paths, value)),
    Key::server("server.allow_images", Shape::Texts, "The built or private images that every project may use",
        |server, value| put(&mut server.allow_images, value)),
    Key::server("server.allow_buckets", Shape::Texts, "The bucket prefixes that callers may sync a workspace with, as in `s3://BUCKET/PREFIX`",
        |server, value| put(&mut server.allow_buckets, value)),
    Key::server("server.allow_private", Shape::Texts, "The private hosts that callers may name: `HOST[:PORT]` or `*.DOMAIN`",
        |server, value| put(&mut server.allow_private, value)),
    Key::server("server.forges", Shape::Texts, "The self-hosted forges that get the server's tokens, as in `gitea=https://git.example.com`",
        |server, value| parse_each(value).map(|forges| server.forges = forges)),
    Key::server("server.webhook", Shape::Text, "The URL that is told when a run ends", |server, value| {
        let url = typed::<String>(value)?.parse::<url::Url>().ok().filter(|url| url.scheme().starts_with("http"));
        server.webhook = Some(url.ok_or_else(|| Error::invalid("it is not an http or https URL"))?);
        Ok(())
    }),
];

fn typed<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(Error::invalid)
}

fn put<T: DeserializeOwned>(field: &mut T, value: Value) -> Result<()> {
    typed(value).map(|value| *field = value)
}

fn read<T>(field: &mut Option<T>, value: Value, parse: fn(String) -> Result<T>) -> Result<()> {
    parse(typed(value)?).map(|value| *field = Some(value))
}

fn extend<T>(table: &mut T, entries: Value) -> Result<()>
where
    T: DeserializeOwned + IntoIterator + Extend<T::Item>,
{
    typed::<T>(entries).map(|entries| table.extend(entries))
}

fn parse_each<T: FromStr<Err = Error>>(value: Value) -> Result<Vec<T>> {
    typed::<Vec<String>>(value)?.iter().map(|text| text.parse()).collect()
}

fn names(value: Value) -> Result<Vec<String>> {
    let name = |text: &String| match text.trim() {
        name if name.is_empty() || name.contains(char::is_control) => {
            Err(Error::invalid(format_args!("{text:?} is not a name")))
        }
        name => Ok(name.to_owned()),
    };
    typed::<Vec<String>>(value)?.iter().map(name).collect()
}

fn duration(value: Value) -> Result<Duration> {
    parse_duration(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

fn size(value: Value) -> Result<Size> {
    typed::<String>(value)?.parse()
}

fn limit<T>(
    run: &mut RunRequest,
    value: Result<T>,
    field: fn(&mut Limits) -> &mut Option<T>,
) -> Result<()> {
    *field(&mut run.sandbox.limits) = Some(value?);
    run.sandbox.limits.check()
}

fn site(url: String) -> Result<Remote> {
    Remote::parse_site(&url)
        .map_err(|_| Error::invalid("it is not an http or https URL with no login"))
}

fn identity(value: Value) -> Result<String> {
    let text: String = typed(value)?;
    Identity::new(&text, &text)?;
    Ok(text)
}

pub(super) fn merge(table: &mut Map<String, Value>, entries: Map<String, Value>) {
    for (name, value) in entries {
        match (table.get_mut(&name), value) {
            (Some(Value::Object(inner)), Value::Object(entries)) => merge(inner, entries),
            (_, value) => drop(table.insert(name, value)),
        }
    }
}
