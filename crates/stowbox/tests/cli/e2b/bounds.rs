//! What a token may do through the E2B API.

use reqwest::Method;
use serde_json::json;

use super::{Sandbox, control};
use crate::support::{Answer, Served, TestEnv, text};

/// Every route that changes a sandbox, below its own path.
const CHANGES: [(Method, &str); 8] = [
    (Method::POST, "/connect"),
    (Method::POST, "/timeout"),
    (Method::POST, "/pause"),
    (Method::POST, "/fork"),
    (Method::POST, "/snapshots"),
    (Method::PUT, "/network"),
    (Method::PUT, "/paused-retention"),
    (Method::DELETE, ""),
];

#[test]
fn no_token_reaches_past_its_bounds() {
    let env = TestEnv::new();
    let served = Served::start(&env);
    let shop = env.token(&["shop", "--project=shop"]);
    let (blog, reader) = (env.token(&["blog", "--project=blog"]), env.token(&["r", "--read-only"]));
    let sandbox = Sandbox::create(&served, &shop, json!({}));
    let own = format!("/sandboxes/{}", sandbox.id);
    let call = |key: &str, method, path: &str| {
        let body = json!({"timeout": 1, "name": "kept", "templateID": "kept"});
        control(&served, key, method, path, body)
    };
    call(&shop, Method::POST, &format!("{own}/snapshots")).ok();
    let volume =
        format!("/volumes/{}", text(&call(&shop, Method::POST, "/volumes").ok(), "volumeID"));

    for (key, status) in [("", 401), (&blog, 404), (&reader, 403)] {
        let changes = CHANGES.map(|(method, action)| (method, format!("{own}{action}")));
        let others = [
            (Method::DELETE, volume.clone()),
            (Method::DELETE, "/templates/kept".into()),
            (Method::POST, "/v2/sandboxes".into()),
        ];
        for (method, path) in changes.into_iter().chain(others) {
            assert_eq!(call(key, method, &path).status, status, "{path}");
        }
    }
    for path in [&own, &format!("{own}/metrics"), &volume] {
        assert_eq!(call(&blog, Method::GET, path).status, 404, "{path}");
        assert!(!call(&reader, Method::GET, path).ok().to_string().contains("envdAccessToken"));
    }
    for path in ["/v2/sandboxes", "/snapshots", "/volumes"] {
        let counts =
            [&shop, &blog].map(|key| call(key, Method::GET, path).ok().as_array().unwrap().len());
        assert_eq!(counts, [1, 0], "{path}");
    }
    let mounting =
        json!({"templateID": "base", "volumeMounts": [{"name": "kept", "path": "/mnt/a"}]});
    assert_eq!(control(&served, &blog, Method::POST, "/v2/sandboxes", mounting).status, 404);

    let ticket = call(&reader, Method::GET, &volume).ok();
    let content = volume.replace("/volumes", "/volumecontent");
    for (method, status) in [(Method::GET, 200), (Method::POST, 403)] {
        let request = served.bare(method, &format!("{content}/dir?path=/&force=true"));
        assert_eq!(Answer::to(request.bearer_auth(text(&ticket, "token"))).status, status);
    }
    assert_eq!(sandbox.run(&served, "echo untouched"), "untouched\n");
}

#[test]
fn an_access_token_opens_one_sandbox_until_its_api_token_is_revoked() {
    let env = TestEnv::new();
    let served = Served::start(&env);
    let key = env.token(&["app", "--e2b"]);
    let [one, other] = [(); 2].map(|()| Sandbox::create(&served, &key, json!({})));
    for ticket in [other.ticket, key.clone(), String::new()] {
        assert_eq!(Sandbox { id: one.id.clone(), ticket }.health(&served), 401);
    }
    assert_eq!(Answer::to(served.request_as(&one.ticket, Method::GET, "/runs")).status, 401);

    // The daemon has a host of its own too, which has none of the server's other routes.
    let host = format!("49983-{}.example.test", one.id);
    for (path, status) in [("/health", 204), ("/healthz", 404)] {
        let request = served.bare(Method::GET, path).header("Host", &host);
        assert_eq!(Answer::to(request.header("X-Access-Token", &one.ticket)).status, status);
    }

    let following = one.start(&served, "sleep 600").send().unwrap();
    env.stowbox(&["token", "rm", "app"]).success();
    assert_eq!(one.health(&served), 401);
    assert!(following.text().unwrap().contains("unauthenticated"));
}

#[test]
fn bad_requests_get_errors_that_the_sdks_can_read() {
    let env = TestEnv::new();
    let served = Served::start(&env);
    for (method, path, body, status) in [
        (Method::POST, "/v2/sandboxes", json!([]), 400),
        (Method::POST, "/v2/sandboxes", json!({"templateID": "base", "timeout": -1}), 400),
        (Method::POST, "/v2/sandboxes", json!({"templateID": "base", "envVars": {"A=": ""}}), 400),
        (Method::GET, "/v2/sandboxes?limit=many", json!({}), 400),
        (Method::GET, "/v2/sandboxes?state=lost", json!({}), 400),
        (Method::GET, "/sandboxes/%00", json!({}), 404),
        (Method::POST, "/v3/templates", json!({}), 501),
        (Method::GET, "/templates/aliases/base", json!({}), 501),
        (Method::GET, "/secrets", json!({}), 501),
    ] {
        let answer = control(&served, &served.token, method, path, body);
        let error: serde_json::Value = serde_json::from_slice(&answer.body).unwrap();
        assert_eq!((answer.status, &error["code"]), (status, &json!(status)), "{path}: {error}");
        assert!(!text(&error, "message").is_empty());
    }
    let sandbox = Sandbox::create(&served, &served.token, json!({}));
    for body in [&b""[..], b"\0\xff\xff\xff\xff", b"\0\0\0\0\x09{}", b"\0\0\0\0\x02{}"] {
        let request = sandbox.daemon(&served, Method::POST, "/process.Process/Start");
        assert!(Answer::to(request.body(body)).text().contains("invalid_argument"), "{body:?}");
    }
}

#[test]
fn a_read_only_token_finds_no_secret_of_a_sandbox_in_its_volume() {
    const TOKEN: &str = "made-up-passed-Zq81xk0Pw93mB47d";
    let env = TestEnv::new();
    let (served, reader) = (Served::start(&env), env.token(&["reader", "--read-only"]));
    let made = control(&served, &served.token, Method::POST, "/volumes", json!({"name": "v"})).ok();
    let options =
        json!({"envVars": {"API_TOKEN": TOKEN}, "volumeMounts": [{"name": "v", "path": "/mnt/v"}]});
    Sandbox::create(&served, &served.token, options)
        .run(&served, "echo $API_TOKEN >/mnt/v/a; touch /mnt/v/$API_TOKEN");

    let id = text(&made, "volumeID");
    for (key, is_shown) in [(&served.token, true), (&reader, false)] {
        let ticket = control(&served, key, Method::GET, &format!("/volumes/{id}"), json!({})).ok();
        for route in ["file?path=/a", "dir?path=/"] {
            let request = served.bare(Method::GET, &format!("/volumecontent/{id}/{route}"));
            let answer = Answer::to(request.bearer_auth(text(&ticket, "token")));
            assert_eq!((answer.status, answer.text().contains(TOKEN)), (200, is_shown), "{route}");
        }
    }
}
