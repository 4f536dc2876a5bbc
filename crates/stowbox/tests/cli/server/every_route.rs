//! Walks the OpenAPI document, so that a new route cannot be forgotten.

use std::fs;

use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::support::{Answer, Running, Served, TestEnv, required, text};

/// Every name of the project `shop` has this in it.
const MARK: &str = "theirs";
/// These make or describe only what is the caller's own.
const WITHOUT_A_SUBJECT: [&str; 2] = ["create_ticket", "attach"];

/// A server with one of everything, all of the project `shop`.
struct Stocked {
    server: Served,
    env: TestEnv,
    document: Value,
    sandbox: String,
    learning: String,
    checkpoint: String,
}

impl Stocked {
    fn new() -> Self {
        let mut env = TestEnv::new();
        // A route that wrongly let a caller through would still reach no other host.
        env.set("ALL_PROXY", format!("http://127.0.0.1:{}", super::confinement::own_site().0));
        let server = Served::start(&env);
        let stowbox =
            |arguments: &[&str]| env.stowbox_with_input(arguments, "a-made-up-value").success();
        Answer::to(
            server.request(Method::PUT, "/projects/shop").json(&json!({"instructions": MARK})),
        )
        .ok();
        let sandbox = text(
            &server.post("/sandboxes", json!({"project": "shop", "workspace": MARK})).ok(),
            "id",
        )
        .into();
        stowbox(&["files", "put", MARK, MARK]);
        stowbox(&["secret", "set", MARK, "--host", "a.example.test", "--project", "shop"]);
        let learning = stowbox(&["learnings", "add", MARK, "--project", "shop", "--json"]).json();
        let checkpoint = stowbox(&["checkpoint", MARK]).stdout().trim().into();
        env.token(&[MARK, "--project", "shop"]);
        let document = Answer::to(server.bare(Method::GET, "/openapi.json")).ok();
        Self { server, env, document, sandbox, learning: text(&learning, "id").into(), checkpoint }
    }

    fn operations(&self) -> Vec<(Method, &str, &Value)> {
        let paths = self.document["paths"]
            .as_object()
            .unwrap()
            .iter()
            .filter(|(path, _)| *path != "/healthz");
        let all: Vec<_> = paths
            .flat_map(|(path, item)| {
                let each = item.as_object().unwrap().iter();
                each.map(|(method, operation)| {
                    (method.to_uppercase().parse().unwrap(), path.as_str(), operation)
                })
            })
            .collect();
        assert!(all.len() > 20);
        all
    }

    /// Sends a request that is well formed, and is about what `shop` has.
    fn send(
        &self,
        token: Option<&str>,
        (method, template, operation): &(Method, &str, &Value),
    ) -> Answer {
        let (mut path, mut query) = (template.to_string(), String::new());
        for parameter in operation["parameters"].as_array().into_iter().flatten() {
            let name = text(parameter, "name");
            let value = self.sample(template, name, &parameter["schema"]);
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            match text(parameter, "in") {
                "path" => path = path.replace(&format!("{{{name}}}"), &value),
                "query" if parameter["required"] == true || name == "project" => {
                    query += &format!("{name}={value}&")
                }
                _ => {}
            }
        }
        let mut request = self.server.bare(method.clone(), &format!("{path}?{query}"));
        if let Some(schema) = operation.pointer("/requestBody/content/application~1json/schema") {
            request = request.json(&self.sample(template, "", schema));
        }
        Answer::to(token.into_iter().fold(request, |request, token| request.bearer_auth(token)))
    }

    fn sample(&self, route: &str, name: &str, schema: &Value) -> Value {
        if let Some(link) = schema["$ref"].as_str() {
            return self.sample(route, name, self.document.pointer(&link[1..]).unwrap());
        }
        if let Some(choices) = schema["oneOf"].as_array() {
            return self.sample(
                route,
                name,
                choices.iter().find(|it| it["type"] != "null").unwrap(),
            );
        }
        let is_in = |collection: &str| route.starts_with(&format!("/api/v1/{collection}"));
        let kind = schema["type"].as_str().or(schema["type"][0].as_str()).unwrap_or("string");
        match (kind, name) {
            ("object", _) => {
                let is_needed = |name: &str| {
                    let is_required =
                        schema["required"].as_array().is_some_and(|all| all.contains(&name.into()));
                    is_required || (name == "project" && (!route.contains('{') || is_in("secrets")))
                };
                let fields = schema["properties"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(name, _)| is_needed(name));
                fields
                    .map(|(name, field)| (name.clone(), self.sample(route, name, field)))
                    .collect::<Map<_, _>>()
                    .into()
            }
            ("array", _) => json!([self.sample(route, name, &schema["items"])]),
            ("integer", _) => json!(8000),
            ("boolean", _) => json!(false),
            _ if schema["enum"].is_array() => schema["enum"][0].clone(),
            (_, "id") if is_in("learnings") => json!(self.learning),
            (_, "id") => json!(self.sandbox),
            (_, "name") if is_in("projects") => json!("shop"),
            (_, "project") => json!("shop"),
            (_, "checkpoint" | "from") => json!(self.checkpoint),
            (_, "duration") => json!("1h"),
            (_, "host" | "hosts") => json!("a.example.test"),
            (_, "content") => json!(""),
            _ => json!(MARK),
        }
    }
}

#[test]
fn every_route_refuses_a_token_that_is_missing_revoked_read_only_or_another_projects() {
    let stocked = Stocked::new();
    let env = &stocked.env;
    let [revoked, reader, stranger] =
        [&["revoked"][..], &["reader", "--read-only"], &["stranger", "--project", "other"]]
            .map(|arguments| env.token(arguments));
    env.stowbox(&["token", "rm", "revoked"]).success();

    let mut faults = Vec::new();
    for route in stocked.operations() {
        let (method, path, operation) = &route;
        let is_exempt = WITHOUT_A_SUBJECT.contains(&text(operation, "operationId"));
        let mut expect = |whose: &str, token: Option<&str>, is_right: &dyn Fn(&Answer) -> bool| {
            let answer = stocked.send(token, &route);
            if !is_right(&answer) {
                faults.push(format!(
                    "{method} {path} with {whose}: {} {}",
                    answer.status,
                    answer.text()
                ));
            }
        };
        expect("no token", None, &|answer| answer.status == 401);
        expect("a revoked token", Some(&revoked), &|answer| answer.status == 401);
        let is_websocket = operation["responses"]["101"].is_object();
        if is_websocket || !(method.is_safe() || is_exempt) {
            expect("a read-only token", Some(&reader), &|answer| answer.status == 403);
        }
        // A list may be given, with nothing of theirs in it.
        let may_answer = is_exempt || (method.is_safe() && !path.contains('{'));
        expect("another project's token", Some(&stranger), &|answer| {
            [403, 404].contains(&answer.status) || (may_answer && !answer.text().contains(MARK))
        });
        // What the stranger was refused is really there.
        if *method == Method::GET
            && !is_websocket
            && !path.ends_with("/events")
            && !path.contains("/mail")
            && !path.contains("/images/")
        {
            expect("the owner's token", Some(&stocked.server.token), &|answer| {
                ![401, 403, 404].contains(&answer.status)
            });
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(env.show(&stocked.sandbox)["state"], "running");
}

/// The server and the fuzzer share a network with only loopback, so a made-up address leads nowhere.
#[test]
#[ignore = "needs schemathesis: run scripts/test"]
fn schemathesis_finds_no_server_error() {
    let mut env = TestEnv::new().on_sqlite();
    env.write("state/config.toml", "server.max_sandboxes = 8\n");
    env.set("SCHEMATHESIS", required("STOWBOX_TEST_SCHEMATHESIS"));
    env.set("EXAMPLES", std::env::var("STOWBOX_TEST_EXAMPLES").unwrap_or("8".into()));
    let script = env.write("fuzz.sh", include_str!("fuzz.sh"));
    let mut command = env.program("unshare");
    if !rustix::process::geteuid().is_root() {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    command.arg("--net").arg(script).arg(env.binary());
    let output = Running::start(command).finish();
    let log = fs::read_to_string(env.path("server.log")).unwrap_or_default();
    assert!(!log.contains("panicked"), "{log}");
    output.success();
}
