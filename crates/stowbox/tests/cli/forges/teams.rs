//! Whose comments count in a Gitea organisation that has a team of readers.

use reqwest::Method;
use serde_json::json;

use super::{Reader, api_of, change_repository};
use crate::support::{Gitea, Model, TestEnv, http, required, text};

const SCOPES: [&str; 4] = ["write:repository", "write:issue", "read:organization", "read:user"];

#[test]
#[ignore = "needs Gitea and Claude Code: run scripts/test"]
fn a_writer_is_heard_where_the_token_can_prove_it_and_otherwise_the_fix_is_named() {
    let mut env = TestEnv::new();
    let gitea = Gitea::new(&mut env);
    let (site, org) =
        (required("GITEA_URL"), env.path("").file_name().unwrap().display().to_string());
    let api = |method, route: &str, body| {
        http(method, &format!("{site}/api/v1/{route}"), &gitea.token, Some(body))
    };
    change_repository(&gitea, json!({"private": false}));
    api(Method::POST, "orgs", json!({"username": org}));
    let transfer = format!("{}/transfer", api_of(&gitea));
    http(Method::POST, &transfer, &gitea.token, Some(json!({"new_owner": org})));
    let [lead, mate, other, reader, guest, stranger] =
        ["lead", "mate", "other", "reader", "guest", "stranger"]
            .map(|name| Reader::named(&env, &gitea, name));
    let team = |name: &str, access: &str, members: &[&Reader]| {
        let units = json!({"repo.code": access, "repo.pulls": access});
        let team = json!({"name": name, "permission": "read", "units_map": units, "includes_all_repositories": true});
        let id = api(Method::POST, &format!("orgs/{org}/teams"), team)["id"].clone();
        for member in members {
            api(Method::PUT, &format!("teams/{id}/members/{}", member.name), json!({}));
        }
        id
    };
    team("ours", "write", &[&lead, &mate]);
    team("theirs", "write", &[&other]);
    let readers = team("readers", "read", &[&reader]);
    let repo = format!("repos/{org}/{org}");
    api(
        Method::PUT,
        &format!("{repo}/collaborators/{}", guest.name),
        json!({"permission": "write"}),
    );

    let model = Model::start(&mut env, "claude", &[]);
    let url = format!("{site}/{org}/{org}.git");
    let options = ["--repo", &url, "--forge", "gitea"];
    let owner = required("GITEA_USER");
    let authors = [&owner, &mate.name, &guest.name, &other.name, &reader.name];
    let start = |env: &TestEnv, more: &[&str], number: u32| {
        let first = env.record_of(&[&options[..], more].concat(), "touch a");
        for author in authors {
            let route = format!("{repo}/issues/{number}/comments?sudo={author}");
            api(Method::POST, &route, json!({"body": format!("MARK-{author}-END")}));
        }
        text(&first, "id").to_owned()
    };
    let follow_up = |env: &TestEnv, id: &str, heard: usize| {
        let output = env.stowbox(&["run", "--agent", "claude", "--continue", id]).success();
        let request = model.last_request();
        let found = authors.into_iter().filter(|it| request.contains(&format!("MARK-{it}-END")));
        assert_eq!(Vec::from_iter(found), authors[..heard], "{output}");
        output
    };
    let doctor = |env: &TestEnv| env.stowbox(&[&["doctor"], &options[..]].concat()).stdout();

    env.set("GITEA_TOKEN", lead.token(&SCOPES[..2]));
    let id = start(&env, &[], 1);
    follow_up(&env, &id, 0).says("needs the `read:organization` and `read:user` scopes");
    assert!(doctor(&env).contains("`read:organization`"));

    env.set("GITEA_TOKEN", lead.token(&SCOPES));
    follow_up(&env, &id, 3).says("needs a user who is in the writers' teams (theirs)");
    assert!(doctor(&env).contains("(theirs)"));

    api(Method::PUT, &format!("teams/{readers}/members/{}", lead.name), json!({}));
    follow_up(&env, &id, 4);
    assert!(!doctor(&env).contains("pr.trusted"));

    // To a stranger, every team seems empty.
    env.set("GITEA_TOKEN", stranger.token(&SCOPES));
    follow_up(&env, &start(&env, &["--via-fork"], 2), 1).says("pr.trusted");
}
