//! The `sudo` command inside a sandbox.

use std::env;

use clap::{ArgAction, Parser};
use stowbox_engine::inside::Sudo;
use stowbox_engine::{Cannot, Error, Result, Variables};

use crate::ui::{Status, Ui};

/// Run a command as this sandbox's root. No password is needed, and your variables are kept
#[derive(Parser)]
#[command(name = "sudo", bin_name = "sudo", version, args_override_self = true)]
struct Arguments {
    /// Run it as this user
    #[arg(short, long, value_name = "NAME|#UID", default_value = "root")]
    user: String,
    /// Run a shell, or the command in one
    #[arg(short, long)]
    shell: bool,
    /// The same, with a login shell
    #[arg(short = 'i', long)]
    login: bool,
    /// Succeed without running anything
    #[arg(short, long, short_aliases = ['l', 'K'], aliases = ["list", "remove-timestamp"])]
    validate: bool,
    // These options are accepted for scripts, and ignored: they describe the default.
    #[arg(
        short = 'n', long = "non-interactive", hide = true, action = ArgAction::Count,
        short_aliases = ['A', 'E', 'H', 'k', 'S'],
        aliases = ["askpass", "reset-timestamp", "set-home", "stdin"]
    )]
    _needless: u8,
    #[arg(long = "preserve-env", hide = true, num_args = 0..=1, require_equals = true)]
    _preserved: Option<Option<String>>,
    #[arg(short = 'p', long = "prompt", hide = true)]
    _prompt: Option<String>,
    /// Any variables as K=V, and then the program and its arguments
    #[arg(trailing_var_arg = true, required_unless_present_any = ["shell", "login", "validate", "_needless"])]
    command: Vec<String>,
}

pub(crate) fn main(variables: Variables) -> Status {
    let ui = Ui::new(false, false, &variables);
    let arguments = Arguments::parse_from(env::args_os().skip(1));
    arguments.run(variables, &ui).unwrap_or_else(|error| ui.fail(&error, true))
}

impl Arguments {
    fn run(self, Variables(mut env): Variables, ui: &Ui) -> Result<Status> {
        let mut words = self.command.into_iter().peekable();
        while let Some((name, value)) = words.peek().and_then(|word| assignment(word)) {
            env.insert(name, value);
            words.next();
        }
        let mut command = Vec::from_iter(words);
        if self.shell || self.login {
            let shell = env.get("SHELL").map_or("/bin/sh", String::as_str);
            let login = self.login.then_some("-l");
            let script = (!command.is_empty()).then_some(["-c", "\"$@\"", "sudo"]);
            let start = [shell].into_iter().chain(login).chain(script.into_iter().flatten());
            command.splice(..0, start.map(String::from));
        }
        if self.validate || command.is_empty() {
            return Ok(0);
        }
        let cwd = env::current_dir().cannot("find the current directory")?;
        if cwd.to_str().is_none() {
            return Err(Error::invalid("the current directory's name is not UTF-8"));
        }
        Sudo { user: self.user, command, env, cwd }.run(|warning| ui.warn(warning))
    }
}

fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    (!name.is_empty() && !name.contains('/')).then(|| (name.into(), value.into()))
}
