//! Mail commands such as `/model`, which are answered without running the agent.

use serde_json::{Map, Value};
use stowbox_engine::mail::{Incoming, Thread};
use stowbox_engine::{AgentKind, Conversation, ErrorKind, Result};

use crate::text::{one_line, truncate};
use crate::worker::Worker;

const CONFIG: &str = "/data/config.json";
const MODELS: [&str; 3] = ["haiku", "sonnet", "opus"];
const MAX_LISTED: usize = 10;
const HELP: &str = "\
Write what you want done. A reply continues its conversation, and a new mail starts one.

These commands go on the first line of a mail:

/model         shows the model
/model NAME    sets it to haiku, sonnet or opus
/resume        lists recent conversations
/resume HASH   continues one of them in this thread
/help          shows this
";

#[derive(Debug, PartialEq)]
pub(super) enum MailCommand {
    Model(Option<String>),
    Resume(Option<String>),
    Help,
}

impl MailCommand {
    /// Finds a command on the first line, which a signature may follow, or in a new mail's subject.
    pub(super) fn of(mail: &Incoming) -> Option<Self> {
        let subject = Some(mail.subject.as_str()).filter(|_| mail.in_reply_to.is_none());
        mail.body.lines().next().into_iter().chain(subject).find_map(Self::parse)
    }

    fn parse(line: &str) -> Option<Self> {
        let line = truncate(line, 200).to_lowercase();
        let mut words = line.split_whitespace().map(|word| word.trim_end_matches(['.', '!']));
        let (name, argument) = (words.next()?, words.next().map(str::to_owned));
        match name {
            "/model" => Some(Self::Model(argument)),
            "/resume" => Some(Self::Resume(argument)),
            "/help" => Some(Self::Help),
            _ => None,
        }
    }
}

impl Worker<'_> {
    /// Runs a command, and returns the reply's text. Commands are idempotent.
    pub(super) fn run_command(&self, command: MailCommand, thread: &mut Thread) -> Result<String> {
        let answer = match command {
            MailCommand::Model(name) => self.model(name.as_deref()),
            MailCommand::Resume(hash) => {
                self.conversations().map(|all| resume(all, hash.as_deref(), thread))
            }
            MailCommand::Help => Ok(HELP.into()),
        };
        match answer {
            Err(error) if error.kind != ErrorKind::Temporary => {
                Ok(format!("That failed: {}\n", error.explained()))
            }
            other => other,
        }
    }

    fn model(&self, wanted: Option<&str>) -> Result<String> {
        let config = self.workspace.text(CONFIG)?;
        let choices = "Choose one with /model haiku, /model sonnet or /model opus.";
        let agent = self.agent()?;
        match wanted {
            None => {
                let state = match self.agent_settings()?.effective_model(agent, &config) {
                    Ok(Some(name)) => format!("The model is {name}"),
                    Ok(None) => "The model is the agent's default".into(),
                    Err(error) => format!("No run can start: {error}"),
                };
                Ok(format!("{state}.\n\n{choices}\n"))
            }
            Some(_) if agent != AgentKind::Claude => {
                Ok(format!("/model picks among Claude's models, and this agent is {agent}.\n"))
            }
            Some(name) if MODELS.contains(&name) => {
                // Invalid JSON is replaced: it blocks every run, and this is the only way to fix it
                // by mail.
                let mut config: Map<String, Value> =
                    serde_json::from_str(&config).unwrap_or_default();
                config.insert("model".into(), name.into());
                self.workspace.write(CONFIG, &format!("{:#}\n", Value::Object(config)))?;
                Ok(format!("The model is now {name}.\n"))
            }
            Some(name) => Ok(format!("There is no model {name:?}.\n\n{choices}\n")),
        }
    }

    /// Returns the conversations that the agent can continue, the latest first.
    fn conversations(&self) -> Result<Vec<Conversation>> {
        let all = crate::util::if_found(
            self.mailbox.engine.agents().conversations(&self.mailbox.account.workspace),
        )?;
        let agent = self.agent()?;
        Ok(all.into_iter().flatten().rev().filter(|it| it.agent == agent).collect())
    }
}

fn resume(all: Vec<Conversation>, wanted: Option<&str>, thread: &mut Thread) -> String {
    let list = |some: &[Conversation], name: fn(&Conversation) -> &str| {
        let line = |it: &Conversation| {
            format!(
                "{}  {}  {}\n",
                name(it),
                it.time.strftime("%Y-%m-%d %H:%M UTC"),
                one_line(&it.first_words, 80)
            )
        };
        some.iter().take(MAX_LISTED).map(line).collect::<String>()
    };
    let recent = match all.is_empty() {
        true => "There are no conversations yet.\n".into(),
        false => format!(
            "Recent conversations:\n\n{}\nContinue one with /resume HASH.\n",
            list(&all, |it| &it.hash)
        ),
    };
    let Some(wanted) = wanted else { return recent };
    let matches: Vec<_> = all.into_iter().filter(|it| it.answers_to(wanted)).collect();
    match matches.as_slice() {
        [] => format!("No conversation has the hash {wanted:?}.\n\n{recent}"),
        [one] => {
            thread.conversation_id = Some(one.id.clone());
            format!(
                "Resumed:\n\n{}\nReply to this mail to go on with it.\n",
                list(&matches, |it| &it.hash)
            )
        }
        // The list shows ids, since these conversations may share a hash.
        several => format!(
            "{wanted:?} could mean any of these:\n\n{}\nGive /resume the start of one of these ids.\n",
            list(several, |it| &it.id)
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_the_first_line_or_the_subject_of_a_new_mail() {
        let opus = || Some(MailCommand::Model(Some("opus".into())));
        let cases = [
            ("Hi", "/Model OPUS.\n\nSent from my iPhone", false, opus()),
            ("/model opus", "Sent from my iPhone", false, opus()),
            ("Hi", "/RESUME\n-- \nAda", true, Some(MailCommand::Resume(None))),
            ("/model opus", "Thanks. Now book it.", true, None),
            ("Hi", "What does\n/model do?", false, None),
            ("Hi", "/models/user.rs is broken", false, None),
        ];
        for (subject, text, is_reply, command) in cases {
            let in_reply_to = is_reply.then(|| "<a@b>".into());
            let mail = Incoming {
                subject: subject.into(),
                body: text.into(),
                in_reply_to,
                ..Incoming::default()
            };
            assert_eq!(MailCommand::of(&mail), command, "{text}");
        }
    }
}
