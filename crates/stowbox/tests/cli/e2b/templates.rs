//! Templates are images.

use reqwest::Method;
use serde_json::json;

use super::{Sandbox, control};
use crate::support::{Answer, Served, TestEnv, required};

#[test]
#[ignore = "needs Debian: run scripts/test"]
fn base_is_the_standard_image_once_there_is_one() {
    let env = TestEnv::new();
    let served = Served::start(&env);
    let mark = "cat /etc/mark 2>/dev/null || echo host";
    let before = Sandbox::create(&served, &served.token, json!({}));

    let debian = required("STOWBOX_TEST_DEBIAN");
    env.write("Dockerfile", "FROM scratch\nRUN echo image >/etc/mark\n");
    env.stowbox(&["image", "build", "standard", "--file", "Dockerfile", "--from", &debian])
        .success();
    for template in ["base", "standard"] {
        let sandbox = Sandbox::create(&served, &served.token, json!({"templateID": template}));
        // The SDKs run every command in a login shell.
        let script = format!("bash -l -c '{mark}; pwd; sudo whoami'");
        assert_eq!(sandbox.run(&served, &script), "image\n/home/user\nroot\n");
        let upload = sandbox.daemon(&served, Method::POST, "/files?path=/etc/mark&username=root");
        Answer::to(upload.body("changed")).ok();
        assert_eq!(sandbox.run(&served, mark), "changed");
    }

    assert_eq!(before.post(&served, "pause", json!({"memory": false})), 204);
    assert_eq!(before.post(&served, "connect", json!({})), 201);
    assert_eq!(before.run(&served, mark), "host\n");

    let archive = json!({"templateID": debian});
    assert_eq!(control(&served, &served.token, Method::POST, "/v2/sandboxes", archive).status, 403);
}
