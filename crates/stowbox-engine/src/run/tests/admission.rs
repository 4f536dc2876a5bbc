//! What admission refuses, and what it records.

use std::fs;

use serde_json::json;
use stowbox_model::error::ErrorKind::{Conflict, Invalid, NotFound, Temporary};
use stowbox_model::record::State;

use super::{Scratch, end};
use crate::run::history::History;
use crate::run::workspace::Workspace;
use crate::state::database::WorkspaceRow;
use crate::state::home::Lock;

#[test]
fn a_refusal_names_its_cause_and_leaves_no_record_or_folder() {
    let scratch = Scratch::new();
    let (home, cwd) = (scratch.home.path(), scratch.cwd.path());
    let mount = json!({"source": cwd.join("missing"), "target": "/mnt", "writable": false});
    for (request, kind, cause) in [
        (json!({"secrets": ["KEY"]}), Some(NotFound), "there is no secret named KEY"),
        (json!({"agent": "claude", "task": "Fix it"}), None, "ANTHROPIC_API_KEY"),
        (json!({"limits": {"memory": 1}}), Some(Invalid), "the memory limit must be at least"),
        (json!({"limits": {"min_free": "1000T"}}), Some(Temporary), "a new run needs"),
        (json!({"attach": ["missing"]}), None, "missing for --attach"),
        (json!({"mounts": [mount]}), None, "missing for --mount"),
        (json!({"dir": home.join("inside")}), Some(Invalid), "it is part of STOWBOX_HOME"),
        (json!({"repo": cwd, "forge": "gitea"}), Some(Invalid), "is not a repository on"),
        (json!({"store": "ftp://store.invalid/a"}), None, "ftp://"),
        // This one is found within the transaction, after the workspace's row is written.
        (json!({"lineage": {"continues": "0123456789ab"}}), Some(NotFound), "0123456789ab"),
    ] {
        let error = scratch.admit(&request).err().unwrap_or_else(|| panic!("{request} passed"));
        assert!(format!("{error:?}").contains(cause), "{error:?}");
        assert!(kind.is_none_or(|kind| kind == error.kind), "{error:?}");

        let database = scratch.database();
        assert!(database.all_records().unwrap().is_empty(), "{request}");
        assert!(database.workspaces().unwrap().is_empty(), "{request}");
        for folder in ["workspaces", "runs", "logs", "inside"] {
            assert!(!home.join(folder).exists(), "{request} left {folder}");
        }
    }
}

#[test]
fn a_run_is_on_record_and_locked_before_it_has_a_folder() {
    let scratch = Scratch::new();
    let run = scratch.admit(&json!({"project": "shop"})).unwrap();
    assert_eq!(scratch.database().entry(&run.id).unwrap().record.state, State::Starting);
    assert!(scratch.home.try_lock(Lock::Run(&run.id)).unwrap().is_none());
    assert!(!run.workspace.exists() && !scratch.home.scratch(&run.id).exists());
    let WorkspaceRow { last_run, project, is_named, .. } = scratch.row(&run.workspace.name);
    assert_eq!((last_run, project, is_named), (Some(run.id.clone()), Some("shop".into()), false));
}

#[test]
fn a_secret_variable_is_in_neither_the_record_nor_the_stored_variables() {
    let (scratch, token) = (Scratch::new(), "made-up-kQ7xLm2VbT9wRz4N");
    let request = json!({
        "env": {"API_TOKEN": token}, "command": ["echo", token], "task": format!("Use {token}"),
    });
    let run = scratch.admit(&request).unwrap();
    let database = scratch.database();
    let record = json!(database.entry(&run.id).unwrap().record);
    assert_eq!(record["command"][0], "echo");
    assert!(!record.to_string().contains(token), "{record}");
    assert!(!json!(database.request(&run.id).unwrap().0).to_string().contains("API_TOKEN\":"));
}

#[test]
fn a_workspace_takes_one_run_at_a_time() {
    let (scratch, request) = (Scratch::new(), json!({"workspace": "w"}));
    let first = scratch.admit(&request).unwrap();
    let error = scratch.admit(&request).err().unwrap();
    assert_eq!(error.message, format!("the workspace w is in use by {}", first.id));
    assert_eq!(scratch.database().all_records().unwrap().len(), 1);
    assert_eq!(scratch.row(&first.workspace.name).last_run, Some(first.id.clone()));

    end(&first, |_| {});
    let second = scratch.admit(&request).unwrap();
    assert_eq!(scratch.row(&first.workspace.name).last_run, Some(second.id.clone()));
}

#[test]
fn a_workspace_is_closed_to_other_projects() {
    let scratch = Scratch::new();
    let (shop, blog) = (Some("shop"), Some("blog"));
    for (number, (owner, project, has_project_token, expected)) in [
        (shop, shop, false, Ok(shop)),
        (shop, shop, true, Ok(shop)),
        (shop, None, false, Ok(shop)),
        (None, blog, false, Ok(blog)),
        (shop, blog, false, Err(Conflict)),
        // A project's token must not learn that the workspace exists.
        (shop, blog, true, Err(NotFound)),
        (None, blog, true, Err(NotFound)),
    ]
    .into_iter()
    .enumerate()
    {
        let mut row = WorkspaceRow::new(format!("w{number}").parse().unwrap(), true);
        row.project = owner.map(Into::into);
        scratch.database().save_workspace(&row).unwrap();
        let policy = has_project_token.then(|| json!({"is_bound_to_project": true}));
        let request = json!({"workspace": row.name, "project": project, "confinement": policy});

        let admitted = scratch.admit(&request).map_err(|error| error.kind);
        let after = scratch.row(&row.name);
        assert_eq!(after.last_run.is_some(), expected.is_ok(), "{request}");
        assert_eq!(admitted.map(|_| after.project.as_deref()), expected, "{request}");
    }
}

#[test]
fn work_that_the_database_has_lost_does_not_count_as_a_new_workspace() {
    let scratch = Scratch::new();
    let [folders, saved] = ["folders", "saved"].map(|name| {
        let workspace = Workspace::new(&scratch.home, name.parse().unwrap());
        workspace.make().map(|()| workspace).unwrap()
    });
    History::local(&scratch.home, saved.clone()).save(Default::default(), false).unwrap();
    fs::remove_dir_all(saved.path()).unwrap();

    let confined = json!({
        "workspace": "saved", "project": "blog", "confinement": {"is_bound_to_project": true},
    });
    assert_eq!(scratch.admit(&confined).err().unwrap().message, "there is no workspace saved");
    let is_new = |name: &str| {
        let run = scratch.admit(&json!({"workspace": name})).unwrap();
        run.read(|entry| entry.progress.made_workspace)
    };
    assert_eq!([folders.name.as_str(), "saved", "new"].map(is_new), [false, false, true]);
}
