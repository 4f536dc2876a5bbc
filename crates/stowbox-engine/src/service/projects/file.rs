//! Makes a project out of a `stowbox.toml` and the files that it names.

use stowbox_agents::{InjectedFile, Injection, Sources};
use stowbox_model::agent_settings::AgentSettings;
use stowbox_model::error::Result;
use stowbox_model::project::{Definition, Encoding, Script, Skill, SkillFile, SlashCommand};

use super::Projects;

impl Projects<'_> {
    /// Reads the project's file, and returns the name that it gives and all that it sets.
    ///
    /// The file must be trusted or named outright, since the paths in it could be any of this
    /// machine's.
    pub fn read_file(&self) -> Result<(Option<String>, Definition)> {
        let (request, mut settings) = self.engine.settings().project_file()?;
        settings.shift_remove("name");
        let AgentSettings { system_prompt, instructions, skills, commands, scripts, .. } =
            request.job.agent_settings;
        let has_prompt = system_prompt.is_some();
        let named = Injection {
            system_prompt,
            instructions,
            skills,
            commands,
            scripts,
            ..Default::default()
        };
        let mut sources = Sources::read(&named)?;

        let mut definition = Definition {
            settings,
            system_prompt: has_prompt.then_some(sources.system_prompt),
            instructions: sources.instructions,
            ..Definition::default()
        };
        for name in sources.own_skills {
            let files = sources.skills.remove(&name).into_iter().flatten();
            let files = files.map(|file| skill_file(&name, file)).collect();
            definition.skills.insert(name, Skill { enabled: None, files });
        }
        for InjectedFile { path, bytes, .. } in sources.commands {
            let name = path.with_extension("").display().to_string();
            let content = String::from_utf8_lossy(&bytes).into_owned();
            definition.commands.insert(name, SlashCommand { enabled: None, content });
        }
        for InjectedFile { path, bytes, .. } in sources.scripts {
            let (content, encoding) = Encoding::encode(bytes);
            let script = Script { enabled: None, content, encoding };
            definition.scripts.insert(path.display().to_string(), script);
        }
        definition.check_size().map(|()| (request.sandbox.project, definition))
    }
}

fn skill_file(skill: &str, file: InjectedFile) -> (String, SkillFile) {
    let InjectedFile { path, bytes, mode } = file;
    let (content, encoding) = Encoding::encode(bytes);
    let path = path.strip_prefix(skill).unwrap_or(&path).display().to_string();
    (path, SkillFile { content, encoding, executable: mode & 0o100 != 0 })
}
