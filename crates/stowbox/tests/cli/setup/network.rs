//! What the job may reach of the registries, and what it may do with their logins.

use super::{Registry, TOKEN, commands};
use crate::support::TestEnv;

#[test]
fn a_registry_is_closed_after_setup_unless_it_is_allowed() {
    let env = TestEnv::new();
    let registry = Registry::start(&env);
    let (fetch, listed) = (registry.curl(""), format!("Registries open: {}", registry.0.address()));
    let setup = commands(&env, &[&fetch]);

    env.run(&[setup, "-w=a"], &format!("! {fetch}")).success();
    assert_eq!(registry.requests(), ["GET /npm/pad"]);
    env.run(&[setup, "-w=a"], &format!("! {fetch}")).success().says("Setup is up to date");
    assert_eq!(registry.requests(), [""; 0]);

    let skipped = env.run(&[setup, "-w=a", "--allow=registries"], &fetch).success();
    skipped.says("Setup is up to date").says(&listed);
    env.run(&[setup, "--allow=registries"], &fetch).success().says("Setting up").says(&listed);
}

#[test]
fn a_registry_that_setup_did_not_reach_stays_closed() {
    let env = TestEnv::new();
    let registry = Registry::start(&env);
    let options = [commands(&env, &["true"]), "--allow=registries"];
    env.run(&options, &format!("! {}", registry.curl(""))).success().says("No registry is open");
    assert_eq!(registry.requests(), [""; 0]);
}

#[test]
fn a_login_stays_outside_and_cannot_publish() {
    let env = TestEnv::new();
    let registry = Registry::start(&env);
    let options = [commands(&env, &[&registry.curl("")]), "--allow=registries"];
    let show = "env; cat /etc/stowbox/npmrc /etc/pip.conf /etc/uv/uv.toml /.cargo/config.toml";
    let output = env.run(&options, &format!("{show}; ! {}", registry.curl("-X PUT"))).success();
    let seen = output.says("403").stdout();
    assert_eq!((seen.matches("stowbox_placeholder_").count(), seen.contains(TOKEN)), (4, false));
    assert_eq!(registry.requests(), ["GET /npm/pad"]);
}

#[test]
fn a_host_that_was_allowed_or_named_once_does_not_stay_open() {
    let env = TestEnv::new();
    let (registry, server) = (Registry::start(&env), crate::network::echo_server(&env));
    let fetch = format!("curl -sf {}", server.url());
    let options = [commands(&env, &[&fetch, &registry.curl("")]), "-w=a"];
    env.run(&[&options[..], &["--allow", &server.address()]].concat(), "true").success();

    let options = [&options[..], &["--allow=registries"]].concat();
    let listed = format!("Registries open: {}\n", registry.0.address());
    env.run(&options, &format!("! {fetch}")).success().says(&listed);
    env.host("rm -r home/.npmrc home/.config home/.cargo");
    let job = format!("! curl -s {}", registry.0.url());
    env.run(&options, &job).success().says("No registry is open");
}
