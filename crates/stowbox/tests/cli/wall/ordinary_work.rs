//! The wall must not get in the way of everyday tools.

use super::{node_mount, rust_mount};
use crate::support::TestEnv;

#[test]
fn cargo_builds_and_runs_a_program() {
    for env in TestEnv::for_each_user() {
        let script = "PATH=/opt/tools/bin:$PATH; cargo new -q demo; cd demo; cargo run -q";
        let output = env.run(&["--mount", &rust_mount(&env)], script);
        assert_eq!(output.success().stdout(), "Hello, world!\n");
    }
}

#[test]
#[ignore = "needs Node 22: run scripts/test"]
fn npm_installs_a_package_and_runs_its_script() {
    let script = r#"PATH=/opt/tools/bin:$PATH; mkdir package
        echo '{"name": "dep", "version": "1.0.0", "scripts": {"install": "echo built >made"}}' >package/package.json
        tar czf dep.tgz package; echo '{}' >package.json
        npm install --offline --silent ./dep.tgz; cat node_modules/dep/made"#;
    for env in TestEnv::for_each_user() {
        assert_eq!(env.run(&["--mount", &node_mount(&env)], script).success().stdout(), "built\n");
    }
}

#[test]
fn python_multiprocessing_works_with_each_start_method() {
    let script = "python3 -c \"import multiprocessing
for method in multiprocessing.get_all_start_methods():
    context = multiprocessing.get_context(method)
    with context.Pool(2) as pool:
        print(sum(pool.map(abs, [-1, -2])) + context.Value('i', 4).value)\"";
    for env in TestEnv::for_each_user() {
        assert_eq!(env.run(&[], script).success().stdout(), "7\n7\n7\n");
    }
}

#[test]
#[ignore = "needs gdb: run scripts/test"]
fn gdb_stops_its_child_and_reads_its_memory() {
    let script = "echo 'int answer; int main() { answer = 42; return 0; }' >a.c; cc -g a.c
                  gdb -batch -ex 'break main' -ex run -ex next -ex 'print answer' a.out";
    for env in TestEnv::for_each_user() {
        let output = env.run(&[], script).success();
        assert!(output.stdout().contains("$1 = 42"), "{output}");
    }
}

#[test]
#[ignore = "needs Chromium: run scripts/test"]
fn headless_chromium_runs_a_pages_script() {
    // Chromium's own sandbox needs a user namespace, which this one refuses.
    let script = "echo '<script>document.write(6 * 7)</script>' >page.html
        chromium --headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
            --disable-background-networking --disable-component-update --user-data-dir=/tmp/profile \
            --dump-dom file://$PWD/page.html";
    for env in TestEnv::for_each_user() {
        let output = env.run(&["--timeout", "2m"], script).success();
        assert!(output.stdout().contains("<body>42"), "{output}");
    }
}
