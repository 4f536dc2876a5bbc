//! What an injection writes, and that withdrawing it leaves only what others wrote.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use stowbox_agents::AgentKind::{self, Claude, Codex};
use stowbox_agents::{
    Error, GitIdentity, Injection, InjectionPlan, InjectionScope, SandboxLayout, withdraw,
};

use crate::support::{Scratch, make_fifo, plan_for, variables};

const SETTINGS: &str = "home/.claude/settings.json";

fn everything(scratch: &Scratch) -> Injection {
    scratch.write("in/a [skill]/SKILL.md", "\u{feff}---\nname: review\n---\nReview closely.\n");
    scratch.write_mode("in/a [skill]/bin/run", "#!/bin/sh\necho ran\n", 0o755);
    scratch.write_mode("in/a [skill]/art/logo.png", (0..=255).collect::<Vec<u8>>(), 0o640);
    Injection {
        instructions: Some(scratch.write("in/rules.md", "\u{feff}Use tabs.\r\nBe kind.\r\n")),
        skills: vec![scratch.path("in/a [skill]/")],
        commands: vec![scratch.write("in/ship.md", "Ship it.")],
        scripts: vec![scratch.write("in/check", "#!/bin/sh\r\necho checked\r\n")],
        scope: InjectionScope::Project,
        variables: variables(&[("MODE", "test")]),
        git: Some(GitIdentity { name: "A \"B\" #\\".into(), email: "a@example.com".into() }),
        ..with_settings(json!({"model": "ours"}))
    }
}

fn with_settings(settings: Value) -> Injection {
    Injection { settings: serde_json::from_value(settings).unwrap(), ..Injection::default() }
}

fn shell(scratch: &Scratch, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(scratch.path("project")).env_clear();
    let output =
        command.env("PATH", "/usr/bin:/bin").env("HOME", scratch.path("home")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn withdrawing_leaves_no_trace_of_any_agent() {
    for kind in AgentKind::ALL {
        let scratch = Scratch::new();
        scratch.write("home/.gitconfig", "[core]\n\tpager = less");
        let before = (scratch.tree("home"), scratch.tree("project"));
        let plan = plan_for(kind, &everything(&scratch)).unwrap();
        let applied = scratch.apply(&plan).unwrap();
        assert!(applied.project_files.len() >= 7 && applied.skipped.is_empty(), "{applied:?}");
        assert!(
            !applied.home_paths.contains(&".gitconfig".into()),
            "a checkpoint must keep the home's own file"
        );
        assert_eq!(scratch.apply(&plan).unwrap(), applied, "a second injection replaces the first");
        for _ in 0..2 {
            scratch.withdraw();
            assert_eq!((scratch.tree("home"), scratch.tree("project")), before);
        }
        assert!(scratch.tree("journal").is_empty());
    }
}

#[test]
fn withdrawing_works_after_a_kill_at_any_write() {
    let scratch = Scratch::new();
    scratch.write(SETTINGS, "{} // mine");
    let before = (scratch.tree("home"), scratch.tree("project"));
    let plan = plan_for(Claude, &everything(&scratch)).unwrap();
    let applied = scratch.apply(&plan).unwrap();
    let project = applied.project_files.iter().map(|file| Path::new("project").join(&file.path));
    let made: Vec<_> =
        applied.home_paths.iter().map(|path| Path::new("home").join(path)).chain(project).collect();

    for reached in 0..made.len() {
        scratch.apply(&plan).unwrap();
        let whole = fs::read(scratch.path(&made[reached])).unwrap();
        scratch.write(&made[reached], &whole[..whole.len() / 2]);
        made[reached + 1..].iter().for_each(|path| fs::remove_file(scratch.path(path)).unwrap());
        scratch.write(SETTINGS, "{} // mine");
        scratch.write(format!("{SETTINGS}.stowbox-draft"), "{\"mod");
        scratch.withdraw();
        assert_eq!((scratch.tree("home"), scratch.tree("project")), before, "{:?}", made[reached]);
    }
}

#[test]
fn a_repository_keeps_its_own_files_and_a_clean_status() {
    let scratch = Scratch::new();
    scratch.write("project/AGENTS.md", "Theirs.\n");
    scratch.write("project/.claude/settings.json", "{}");
    let applied = scratch.apply(&plan_for(Claude, &everything(&scratch)).unwrap()).unwrap();
    let rules = applied.project_files.iter().map(|file| format!("/{}\n", file.path.display()));
    scratch.write("home/.config/git/ignore", String::from_iter(rules).replace('[', "\\["));

    let status = shell(
        &scratch,
        "git init -q; git add AGENTS.md .claude/settings.json; git commit -qm x; git status -s",
    );
    assert_eq!(status, "");
    assert_eq!(shell(&scratch, "git config user.name"), "A \"B\" #\\\n");
    assert!(!scratch.path("project/CLAUDE.md").exists(), "it would hide AGENTS.md");
    assert_eq!(scratch.read("project/.claude/settings.json"), "{}");
    assert!(scratch.read("home/.claude/CLAUDE.md").contains("\nUse tabs.\nBe kind.\n"));

    scratch.write("project/AGENTS.md", "Theirs, edited.\n");
    scratch.write("project/.claude/commands/new.md", "The agent's.\n");
    scratch.withdraw();
    assert_eq!(
        shell(&scratch, "git status -s -uall --ignored"),
        " M AGENTS.md\n?? .claude/commands/new.md\n"
    );
}

#[test]
fn a_skill_arrives_whole_even_where_its_last_run_left_a_cache() {
    let scratch = Scratch::new();
    let plan = plan_for(Claude, &everything(&scratch)).unwrap();
    scratch.write("home/.claude/skills/a [skill]/bin/cache", "");
    scratch.apply(&plan).unwrap();

    assert_eq!(scratch.tree("home/.claude/skills/a [skill]/art"), scratch.tree("in/a [skill]/art"));
    assert_eq!(
        shell(&scratch, "sh -c '\"$0\"' ~/.claude/skills/a*/bin/run; .claude/scripts/check"),
        "ran\nchecked\n"
    );
    assert!(scratch.read("home/.claude/skills/a [skill]/SKILL.md").starts_with("---"));
    for path in ["/opt/skills/a [skill]/bin/run", "/opt/stowbox/bin/check"] {
        assert_eq!(
            plan.files.iter().find(|file| file.path == Path::new(path)).unwrap().mode,
            0o755
        );
    }
}

#[test]
fn json_settings_keep_comments_other_keys_and_the_agents_edits() {
    let scratch = Scratch::new();
    let own = "\u{feff}{\r\n  // why\r\n  \"model\": \"own\",\r\n  \"permissions\": {\"deny\": [\"a\", \"b\"],},\r\n}\r\n";
    scratch.write(SETTINGS, own);
    let ours = json!({"model": "ours", "theme": "dark", "permissions": {"deny": ["b", "c"], "defaultMode": "plan"}});
    let plan = plan_for(Claude, &with_settings(ours)).unwrap();
    let read = || {
        let text = scratch.read(SETTINGS);
        assert!(text.contains("// why"));
        jsonc_parser::parse_to_serde_value::<Value>(
            text.trim_start_matches('\u{feff}'),
            &Default::default(),
        )
        .unwrap()
    };

    scratch.apply(&plan).unwrap();
    assert_eq!(
        read(),
        json!({"model": "ours", "theme": "dark", "permissions": {"deny": ["a", "b", "c"], "defaultMode": "plan"}})
    );
    assert_eq!(scratch.tree("home/.claude")[Path::new("settings.json")].0 & 0o777, 0o600);
    let launch = plan.launch(
        &stowbox_agents::TurnRequest { prompt: "x", ..Default::default() },
        &scratch.dir("home"),
    );
    assert!(launch.unwrap().argv.join(" ").contains("--permission-mode plan"));

    scratch.write(
        SETTINGS,
        scratch.read(SETTINGS).replace("dark", "light").replace("\"c\"", "\"c\", \"d\""),
    );
    scratch.withdraw();
    assert_eq!(
        read(),
        json!({"model": "own", "theme": "light", "permissions": {"deny": ["a", "b", "d"]}})
    );
}

#[test]
fn toml_settings_do_too() {
    let scratch = Scratch::new();
    let (path, own) = (
        "home/.codex/config.toml",
        "model = \"own\" # why\n\n[tui]\nlist = [1]\n\n[[rule]]\nn = 1\n",
    );
    scratch.write(path, own);
    let ours = json!({"model": "ours", "tui": {"list": [2], "x": {"y": true}}, "rule": [{"n": 2}]});
    scratch.apply(&plan_for(Codex, &with_settings(ours)).unwrap()).unwrap();
    let merged = scratch.read(path);
    for part in
        ["model = \"ours\" # why", "approval_policy = \"never\"", "[1, 2]", "n = 1", "n = 2"]
    {
        assert!(merged.contains(part), "{merged}");
    }
    scratch.write(path, merged + "\n[agents]\nown = true\n");
    scratch.withdraw();
    assert_eq!(scratch.read(path), format!("{own}\n[agents]\nown = true\n"));
}

#[test]
fn unreadable_settings_stop_the_injection_before_it_changes_anything() {
    let deep = "{\"a\":".repeat(100_000);
    for text in ["{\"a\": 1 \"b\": 2}", "[]", &deep] {
        let scratch = Scratch::new();
        scratch.write(SETTINGS, text);
        let before = scratch.tree("home");
        let error = scratch.apply(&plan_for(Claude, &everything(&scratch)).unwrap()).unwrap_err();
        assert_eq!(error.to_string(), "cannot understand ~/.claude/settings.json");
        assert_eq!((scratch.tree("home"), scratch.tree("project").len()), (before, 0));
    }
}

#[test]
fn the_agents_edits_to_injected_files_are_neither_lost_nor_left_in_the_project() {
    let scratch = Scratch::new();
    scratch.apply(&plan_for(Claude, &everything(&scratch)).unwrap()).unwrap();
    shell(&scratch, "git config --global user.signingkey k; git config --global alias.s status");
    shell(
        &scratch,
        "echo 'A note.' | tee -a CLAUDE.md ~/.claude/CLAUDE.md; echo 'All new.' > .claude/commands/ship.md",
    );

    assert_eq!(scratch.withdraw(), [PathBuf::from(".stowbox/edited/CLAUDE.md")]);
    assert_eq!(shell(&scratch, "git config --global -l"), "user.signingkey=k\nalias.s=status\n");
    assert_eq!(scratch.read("home/.claude/CLAUDE.md"), "A note.\n");
    assert_eq!(scratch.read("home/.stowbox/edited/CLAUDE.md"), "Use tabs.\nBe kind.\nA note.\n");
    assert_eq!(shell(&scratch, "find . -type f"), "./.claude/commands/ship.md\n");
}

#[test]
fn an_edit_replaces_none_from_the_other_root_or_an_earlier_run() {
    let scratch = Scratch::new();
    let plan = plan_for(Claude, &everything(&scratch)).unwrap();
    for script in [
        "echo home >>~/.system-prompt.txt; echo project >>.system-prompt.txt",
        "echo later >>.system-prompt.txt",
        "echo later >>.system-prompt.txt",
    ] {
        scratch.apply(&plan).unwrap();
        shell(&scratch, script);
        scratch.withdraw();
    }
    let endings = shell(&scratch, "tail -qn1 ~/.stowbox/edited/.system-prompt.txt* | sort");
    assert_eq!(endings, "home\nlater\nproject\n");
}

#[test]
fn no_link_leads_out_and_no_fifo_blocks() {
    let scratch = Scratch::new();
    let plan = plan_for(Claude, &everything(&scratch)).unwrap();
    scratch.write("outside/commands/ship.md", "Ship it.");
    let outside = scratch.tree("outside");
    symlink("../outside", scratch.path("project/.claude")).unwrap();
    symlink("../outside/new", scratch.path("home/.gitconfig")).unwrap();
    make_fifo(&scratch.path("home/.env"));
    assert_eq!(scratch.apply(&plan).unwrap().skipped, [".env", ".gitconfig"].map(PathBuf::from));

    shell(
        &scratch,
        "rm -r ~/.claude .system-prompt.txt; ln -s ../outside ~/.claude; mkfifo .system-prompt.txt",
    );
    scratch.withdraw();
    assert_eq!(scratch.apply(&plan).unwrap_err().to_string(), "cannot enter ~/.claude");
    assert_eq!(scratch.tree("outside"), outside);
}

#[test]
fn a_command_with_no_agent_gets_its_home_files_and_an_untouched_project() {
    let scratch = Scratch::new();
    let values = [
        "pa$word#1",
        "a=b",
        "it's \"quoted\"",
        "it's \"$HOME\" `id` \\",
        "one\ntwo\n",
        "",
        " x\\n ",
        "end\\",
    ];
    let mut injection = everything(&scratch);
    injection.variables =
        values.iter().enumerate().map(|(n, value)| (format!("V{n}"), value.to_string())).collect();
    let plan = InjectionPlan::new(&injection, &SandboxLayout::default(), None).unwrap();

    let applied = scratch.apply(&plan).unwrap();

    assert_eq!(applied.home_paths, [".system-prompt.txt", ".env", ".gitconfig"].map(PathBuf::from));
    assert!(scratch.tree("project").is_empty() && plan.mounts.is_empty());
    let read_back = dotenvor::parse_str(&scratch.read("home/.env")).unwrap();
    for (n, value) in values.iter().enumerate() {
        assert_eq!(shell(&scratch, &format!(". ~/.env; printf %s \"$V{n}\"")), *value);
        assert!(
            read_back[n].value == *value || value.contains('\'') && value.contains('$'),
            "{value}"
        );
    }
}

#[test]
fn a_users_home_gets_files_only_where_it_has_none() {
    let scratch = Scratch::new();
    for path in
        [SETTINGS, "home/.claude.json", "home/.env", "home/.gitconfig", "home/.system-prompt.txt"]
    {
        scratch.write(path, "{}");
    }
    let before = scratch.tree("home");
    scratch
        .apply(
            &plan_for(Claude, &Injection { home_is_users: true, ..everything(&scratch) }).unwrap(),
        )
        .unwrap();
    assert_eq!(scratch.tree("home"), before);
}

#[test]
fn bad_sources_are_named() {
    let scratch = Scratch::new();
    let refusal = |kind, injection| plan_for(kind, &injection).unwrap_err().to_string();
    let skill = |folder| Injection { skills: vec![scratch.path(folder)], ..Injection::default() };
    assert!(refusal(Claude, skill("home")).ends_with("has no SKILL.md"));
    symlink(scratch.write("private", ""), scratch.path("project/SKILL.md")).unwrap();
    assert!(refusal(Claude, skill("project")).ends_with("project/SKILL.md"));
    let commands = vec![scratch.write("a/ship.md", ""), scratch.write("b/ship.md", "")];
    assert!(
        refusal(Claude, Injection { commands, ..Injection::default() })
            .contains("has the same name as")
    );
    assert!(
        refusal(Codex, with_settings(json!({"sandbox_mode": "read-only"})))
            .contains("sandbox_mode")
    );
}

#[test]
fn a_newer_journal_is_refused_by_name() {
    let scratch = Scratch::new();
    scratch.write("journal/injection.json", "{\"version\": 2}");
    let withdrawn =
        withdraw(&scratch.dir("home"), &scratch.dir("project"), &scratch.path("journal"));
    assert!(matches!(withdrawn, Err(Error::NewerFormat { found: 2, .. })));
}
