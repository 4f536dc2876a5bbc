//! What programs and stored data rely on from one release to the next.
//!
//! A change to a snapshot here may add, and must not take away or rename.

mod stored;

use reqwest::Method;

use crate::support::{Answer, Remote, Served, TestEnv, assert_current};

/// Returns the help of a command, and of each command under it.
fn help_pages(env: &TestEnv, path: &[&str]) -> Vec<(String, String)> {
    let help = env.stowbox(&[path, &["--help"]].concat()).success().stdout();
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    let below = names
        .filter(|name| *name != "help")
        .flat_map(|name| help_pages(env, &[path, &[name]].concat()));
    [([&["stowbox"], path].concat().join(" "), help.clone())].into_iter().chain(below).collect()
}

#[test]
fn every_command_has_an_example_a_man_page_and_its_place_in_the_reference() {
    let env = TestEnv::new();
    env.stowbox(&["man", "man1"]).success();
    let pages = help_pages(&env, &[]);
    let without_example: Vec<_> =
        pages.iter().filter(|(_, help)| !help.contains("\nExample")).map(|page| &page.0).collect();
    assert!(without_example.is_empty(), "{without_example:?}");

    let mut reference =
        "# Commands\n\nThis is what `--help` prints. A test generates it.\n".to_owned();
    for (command, help) in pages {
        assert!(env.read(format!("man1/{}.1", command.replace(' ', "-"))).contains(".SH SYNOPSIS"));
        let lines: Vec<_> = help.lines().map(str::trim_end).collect();
        reference += &format!("\n## {command}\n\n```text\n{}\n```\n", lines.join("\n"));
    }
    assert_current("commands.md", |_| reference.clone());
}

#[test]
fn the_published_openapi_document_is_current() {
    let env = TestEnv::new();
    let document = Answer::to(Served::start(&env).bare(Method::GET, "/openapi.json")).ok();
    let operations = document["paths"]
        .as_object()
        .unwrap()
        .values()
        .flat_map(|item| item.as_object().unwrap().values());
    let mut names: Vec<_> =
        operations.map(|operation| operation["operationId"].to_string()).collect();
    names.sort();
    assert_eq!(
        names.windows(2).find(|pair| pair[0] == pair[1]),
        None,
        "generated clients need distinct names"
    );
    let text = format!("{document:#}\n");
    for link in text.split("\"$ref\": \"#").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document.pointer(link).is_some(), "nothing is at {link}");
    }
    assert_current("openapi.json", |_| text.clone());
}

/// Returns a line for each field, with its type.
fn fields(path: &str, value: &serde_json::Value) -> String {
    use serde_json::Value::{Array, Bool, Null, Number, Object, String};
    match value {
        // What enforces a limit, and so the shape of its report, depends on the machine.
        Object(_) if path.ends_with(".limits") => format!("{path}: object\n"),
        Object(all) if !all.is_empty() => {
            all.iter().map(|(name, field)| fields(&format!("{path}.{name}"), field)).collect()
        }
        Array(all) if !all.is_empty() => fields(&format!("{path}[]"), &all[0]),
        Object(_) => format!("{path}: object\n"),
        Array(_) => format!("{path}: array\n"),
        String(_) => format!("{path}: string\n"),
        Number(_) => format!("{path}: number\n"),
        Bool(_) => format!("{path}: boolean\n"),
        Null => format!("{path}: null\n"),
    }
}

#[test]
fn json_output_keeps_its_fields() {
    let env = TestEnv::new();
    let remote = Remote::new(&env);
    let commands = [
        &format!("run -w w --repo {} -- touch new", remote.path),
        "show w",
        "history w",
        "files ls w",
        "workspace ls",
        "checkpoint w",
        "fork w copy",
        "secret set KEY --host a.example.test",
        "learnings add words",
        "token create t",
        "agent ls",
        "sweep",
        "show nothing",
    ];
    let shapes = commands.map(|command| {
        let arguments: Vec<_> = ["--json"].into_iter().chain(command.split(' ')).collect();
        let value = env.stowbox_with_input(&arguments, "a-made-up-value").json();
        format!("## {}\n{}", command.replace(&remote.path, "REPO"), fields("", &value))
    });
    insta::assert_snapshot!(shapes.concat());
}
