//! Pull requests and comments on a real Gitea.

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};
use stowbox_git::forge::{
    CommentCursor, CommentKind, Forge, ForgeKind, PullRequestSpec, Reply, RunSummary, describe,
};

use crate::comments::bodies;
use crate::support::{BRANCH, WANTED, client, push_branches, repository, token};

const PASSWORD: &str = "made-up-password";

/// A private repository of its own for each test, which a person or an organisation owns.
struct Gitea {
    url: String,
    admin_token: String,
    /// Starts the name of all that this test makes.
    prefix: String,
    path: String,
    client: Client,
}

impl Gitea {
    fn with_repository(in_organisation: bool) -> Self {
        let variable = |name| std::env::var(name).expect("needs Gitea: run scripts/test");
        let prefix = format!("t{}", jiff::Timestamp::now().as_nanosecond());
        let (url, admin_token) = (variable("GITEA_URL"), variable("GITEA_TOKEN"));
        let mut gitea = Self { url, admin_token, prefix, path: String::new(), client: client() };
        let mut owner = variable("GITEA_USER");
        if in_organisation {
            owner.clone_from(&gitea.prefix);
            gitea.admin(Method::POST, "orgs", json!({"username": owner}));
        }
        let settings = json!({"name": gitea.prefix, "private": true, "default_branch": "trunk"});
        gitea.admin(Method::POST, &format!("admin/users/{owner}/repos"), settings);
        gitea.path = format!("{owner}/{}", gitea.prefix);
        push_branches(&gitea.url, &gitea.path, &gitea.admin_token);

        // Gitea processes a push after it has answered.
        let is_ready = || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            gitea.get("")["empty"] == false && gitea.get("/branches")[2].is_object()
        };
        assert!(std::iter::repeat_with(is_ready).take(600).any(|ready| ready));
        gitea
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/api/v1/{route}", self.url))
    }

    fn admin(&self, method: Method, route: &str, body: Value) -> Value {
        answer(self.request(method, route).bearer_auth(&self.admin_token).json(&body))
    }

    fn get(&self, route: &str) -> Value {
        self.admin(Method::GET, &format!("repos/{}{route}", self.path), Value::Null)
    }

    fn post(&self, token: &str, route: &str, body: Value) -> Value {
        let request = self.request(Method::POST, &format!("repos/{}/{route}", self.path));
        answer(request.bearer_auth(token).json(&body))
    }

    /// Makes a user with this access to the repository, and returns their token.
    fn collaborator(&self, name: &str, access: &str) -> String {
        let name = format!("{}-{name}", self.prefix);
        let email = format!("{name}@example.test");
        let user = json!({"username": name, "email": email, "password": PASSWORD, "must_change_password": false});
        self.admin(Method::POST, "admin/users", user);
        let route = format!("repos/{}/collaborators/{name}", self.path);
        self.admin(Method::PUT, &route, json!({"permission": access}));

        let request = self.request(Method::POST, &format!("users/{name}/tokens"));
        let scopes = json!({"name": "test", "scopes": ["write:repository", "write:issue"]});
        let made = answer(request.basic_auth(&name, Some(PASSWORD)).json(&scopes));
        made["sha1"].as_str().unwrap().to_owned()
    }

    /// Makes a user whose only access is through a team of the same name, and returns their token.
    fn team_member(&self, name: &str, access: &str) -> String {
        let (token, user) = (self.collaborator(name, "read"), format!("{}-{name}", self.prefix));
        self.admin(
            Method::DELETE,
            &format!("repos/{}/collaborators/{user}", self.path),
            Value::Null,
        );
        let units = json!({"repo.code": access, "repo.pulls": access});
        let team = json!({"name": name, "permission": "read", "units_map": units, "includes_all_repositories": true});
        let team = self.admin(Method::POST, &format!("orgs/{}/teams", self.prefix), team);
        self.admin(Method::PUT, &format!("teams/{}/members/{user}", team["id"]), Value::Null);
        token
    }

    /// Resolves a thread as the user `name`. The API cannot, so this does what the web page does.
    fn resolve(&self, name: &str, comment: &str) {
        let mut cookies = std::collections::BTreeMap::<String, String>::new();
        let mut visit = |method: Method, page: &str, form: String| {
            let jar = Vec::from_iter(cookies.iter().map(|(name, value)| format!("{name}={value}")));
            let csrf = cookies.get("_csrf").cloned().unwrap_or_default();
            let request = self.client.request(method, format!("{}/{page}", self.url));
            let request = request.header("Cookie", jar.join("; ")).header("X-Csrf-Token", csrf);
            let request =
                request.header("Content-Type", "application/x-www-form-urlencoded").body(form);
            let response = request.send().unwrap().error_for_status().unwrap();
            for cookie in response.headers().get_all("set-cookie") {
                let (name, rest) = cookie.to_str().unwrap().split_once('=').unwrap();
                cookies.insert(name.into(), rest.split(';').next().unwrap().into());
            }
        };
        visit(
            Method::POST,
            "user/login",
            format!("user_name={}-{name}&password={PASSWORD}", self.prefix),
        );
        visit(Method::GET, &format!("{}/pulls/1", self.path), String::new());
        let form = format!("origin=diff&action=Resolve&comment_id={comment}");
        visit(Method::POST, &format!("{}/issues/resolve_conversation", self.path), form);
    }

    fn forge(&self, with_token: &str) -> Forge {
        Forge::new(
            &repository(ForgeKind::Gitea, &self.url, &self.path),
            token(with_token),
            client(),
        )
    }
}

fn answer(request: RequestBuilder) -> Value {
    let response = request.send().unwrap();
    let (status, text) = (response.status(), response.text().unwrap());
    assert!(status.is_success(), "{status}: {text}");
    serde_json::from_str(&text).unwrap_or_default()
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_pull_request_is_opened_updated_and_replaced_once_closed() {
    let gitea = Gitea::with_repository(false);
    let forge = gitea.forge(&gitea.admin_token);
    let long = "é".repeat(400);
    let first =
        forge.open_or_update(&PullRequestSpec { title: &long, draft: true, ..WANTED }).unwrap();
    assert_eq!(first.url, format!("{}/{}/pulls/1", gitea.url, gitea.path));
    assert_eq!(gitea.get("/pulls/1")["draft"], true);

    let changed = PullRequestSpec { title: "WIP: New", body: "Newer", base: "release", ..WANTED };
    assert_eq!(forge.open_or_update(&changed).unwrap().url, first.url);
    let pull = gitea.get("/pulls/1");
    assert_eq!([&pull["title"], &pull["base"]["ref"]], ["New", "release"]);
    assert!(pull["body"].as_str().unwrap().contains("\nNewer\n"));
    assert_eq!(pull["draft"], false);

    gitea.admin(
        Method::PATCH,
        &format!("repos/{}/pulls/1", gitea.path),
        json!({"state": "closed"}),
    );
    assert_eq!(forge.find(BRANCH).unwrap(), None);
    assert_eq!(forge.open_or_update(&WANTED).unwrap().number, 2);

    let no_base =
        forge.open_or_update(&PullRequestSpec { branch: "release", base: "gone", ..WANTED });
    assert_eq!(no_base.unwrap_err().to_string(), "Gitea has no branch gone to merge into");
    gitea.admin(
        Method::PATCH,
        &format!("repos/{}", gitea.path),
        json!({"has_pull_requests": false}),
    );
    assert!(forge.open_or_update(&WANTED).unwrap_err().to_string().contains("turned off"));
    let bad_token = gitea.forge("expired").open_or_update(&WANTED).unwrap_err();
    assert!(bad_token.hint().unwrap().contains("GITEA_TOKEN"), "{bad_token}");
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn comments_of_writers_are_read_once() {
    let gitea = Gitea::with_repository(false);
    let [bot, writer, reader] = [("bot", "write"), ("writer", "write"), ("reader", "read")]
        .map(|(name, access)| gitea.collaborator(name, access));
    gitea.forge(&bot).open_or_update(&WANTED).unwrap();
    for (token, who) in [(&writer, "writer"), (&reader, "reader")] {
        gitea.post(token, "issues/1/comments", json!({"body": format!("{who} talks")}));
        let inline =
            json!({"path": "README.md", "new_position": 2, "body": format!("{who} points")});
        let review =
            json!({"event": "COMMENT", "body": format!("{who} reviews"), "comments": [inline]});
        gitea.post(token, "pulls/1/reviews", review);
    }
    let inline = json!({"path": "README.md", "new_position": 1, "body": "drafted"});
    let draft = json!({"event": "PENDING", "body": "later", "comments": [inline]});
    let pending = gitea.post(&writer, "pulls/1/reviews", draft);

    // Gitea tells an administrator about others' access in one way, and a mere writer in another.
    let forges = [gitea.forge(&gitea.admin_token), gitea.forge(&bot)];
    let mut cursor = CommentCursor::default();
    for forge in &forges {
        let mut new =
            forge.new_comments(1, &CommentCursor::default(), &Default::default()).unwrap();
        new.comments.sort_by(|a, b| a.body.cmp(&b.body));
        assert_eq!(bodies(&new), ["writer points", "writer reviews", "writer talks"]);
        let place = CommentKind::Inline { path: "README.md".into(), line: Some(2) };
        assert_eq!(new.comments[0].kind, place);
        cursor = new.cursor;
    }

    let submit = json!({"event": "COMMENT", "body": "now"});
    gitea.post(&writer, &format!("pulls/1/reviews/{}", pending["id"]), submit);
    let new = forges[1].new_comments(1, &cursor, &Default::default()).unwrap();
    let mut found = bodies(&new);
    found.sort_unstable();
    assert_eq!(found, ["drafted", "now"]);
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_team_that_can_push_is_heard_as_far_as_the_token_can_tell() {
    let gitea = Gitea::with_repository(true);
    let bot = gitea.collaborator("bot", "write");
    gitea.forge(&bot).open_or_update(&WANTED).unwrap();
    let read = |token: &str| {
        gitea.forge(token).new_comments(1, &CommentCursor::default(), &Default::default()).unwrap()
    };
    let writer = gitea.team_member("writer", "write");
    gitea.post(&writer, "issues/1/comments", json!({"body": "writer"}));
    assert_eq!(bodies(&read(&bot)), ["writer"]);

    // Now only someone who can look into the teams can tell the two apart.
    let reader = gitea.team_member("reader", "read");
    gitea.post(&reader, "pulls/1/reviews", json!({"event": "REQUEST_CHANGES", "body": "reader"}));
    let (by_admin, by_bot) = (read(&gitea.admin_token), read(&bot));
    assert_eq!((bodies(&by_admin), by_admin.without_access.len()), (vec!["writer"], 1));
    assert_eq!((by_bot.comments.len(), by_bot.unknown_access.len()), (0, 2));

    gitea.post(&writer, "pulls/1/reviews", json!({"event": "REQUEST_CHANGES", "body": "official"}));
    assert_eq!(bodies(&read(&bot)), ["writer", "official"]);
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_resolved_thread_is_skipped_and_a_reply_never_publishes_a_pending_review() {
    let gitea = Gitea::with_repository(false);
    let writer = gitea.collaborator("writer", "write");
    let forge = gitea.forge(&writer);
    forge.open_or_update(&WANTED).unwrap();
    let review = |event: &str, comments: &[(u64, &str)]| {
        let comment = |(line, body): &(u64, &str)| json!({"path": "README.md", "new_position": line, "body": body});
        let comments = Vec::from_iter(comments.iter().map(comment));
        gitea.post(
            &writer,
            "pulls/1/reviews",
            json!({"event": event, "body": "Review", "comments": comments}),
        );
    };
    let read = || forge.new_comments(1, &CommentCursor::default(), &Default::default()).unwrap();
    review("COMMENT", &[(1, "Settled"), (1, "Agreed"), (2, "Open")]);
    let find = |body: &str| read().comments.into_iter().find(|it| it.body == body).unwrap();
    gitea.resolve("writer", &find("Settled").id[1..]);

    review("PENDING", &[(1, "Unfinished")]);
    let reply = Reply { key: "key".into(), to: Some(find("Open").reply_to), text: "Done".into() };
    forge.post(1, &[reply]).unwrap();
    let new = read();
    let mut found = bodies(&new);
    found.sort_unstable();
    assert_eq!(found, ["Open", "Review"]);
    let posted = gitea.get("/issues/1/comments")[0]["body"].to_string();
    assert!(posted.contains("In reply to <http") && posted.contains("Done"), "{posted}");
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn labels_and_reviewers_that_exist_are_added_and_the_others_named() {
    let gitea = Gitea::with_repository(true);
    let bot = gitea.collaborator("bot", "write");
    gitea.team_member("web", "write");
    gitea.post(&bot, "labels", json!({"name": "agent", "color": "#ffffff"}));
    let labels = &["agent".into(), "typo".into()];
    let reviewers = &["nobody".into(), "web".into(), format!("{}-web", gitea.prefix)];
    let opened = gitea.forge(&bot).open_or_update(&PullRequestSpec { labels, reviewers, ..WANTED });
    let warnings = opened.unwrap().warnings;
    assert!(
        matches!(&warnings[..], [a, b] if a.ends_with("typo") && b.starts_with("nobody")),
        "{warnings:?}"
    );
    let pull = gitea.get("/pulls/1");
    assert_eq!(
        [&pull["labels"][0]["name"], &pull["requested_reviewers_teams"][0]["name"]],
        ["agent", "web"]
    );
    assert_eq!(pull["requested_reviewers"][0]["login"], reviewers[2]);
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn a_branch_that_gitea_does_not_know_yet_is_waited_for() {
    let gitea = Gitea::with_repository(false);
    let forge = gitea.forge(&gitea.admin_token);
    std::thread::scope(|scope| {
        let opening =
            scope.spawn(|| forge.open_or_update(&PullRequestSpec { branch: "late", ..WANTED }));
        std::thread::sleep(std::time::Duration::from_secs(2));
        gitea.post(
            &gitea.admin_token,
            "branches",
            json!({"new_branch_name": "late", "old_ref_name": BRANCH}),
        );
        assert_eq!(opening.join().unwrap().unwrap().number, 1);
    });
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn reviews_past_the_first_page_are_read() {
    let gitea = Gitea::with_repository(false);
    let forge = gitea.forge(&gitea.admin_token);
    forge.open_or_update(&WANTED).unwrap();
    for _ in 0..52 {
        gitea.post(
            &gitea.admin_token,
            "pulls/1/reviews",
            json!({"event": "COMMENT", "body": "Hm"}),
        );
    }
    assert_eq!(
        forge
            .new_comments(1, &CommentCursor::default(), &Default::default())
            .unwrap()
            .comments
            .len(),
        52
    );
}

#[test]
#[ignore = "needs Gitea: run scripts/test"]
fn the_agents_words_close_no_issue() {
    let gitea = Gitea::with_repository(false);
    for title in ["Named by the agent", "Named by the user"] {
        gitea.post(&gitea.admin_token, "issues", json!({"title": title}));
    }
    let words = "Fixes #1\n```\nCloses #1\n````\n</pre>\n\nResolves #1";
    let run = RunSummary {
        summary: &format!("A title\n\n{words}"),
        draft_reason: Some(words),
        ..RunSummary::default()
    };
    let body = describe(&run, &Default::default()).body + "\nFixes #2";
    gitea
        .forge(&gitea.admin_token)
        .open_or_update(&PullRequestSpec { body: &body, ..WANTED })
        .unwrap();

    let closes = |issue| {
        let events = gitea.get(&format!("/issues/{issue}/timeline"));
        events.as_array().unwrap().iter().any(|event| event["ref_action"] == "closes")
    };
    assert_eq!([closes(1), closes(2)], [false, true]);
}
