//! Dies at every named point, one after another. The points are found by tracing a clean run, so a new
//! one is covered as soon as it exists.

use super::{JOB, Scene};
use crate::support::{Model, text};

const DIE: &str = "kill -9 $PPID";

fn named(scene: &Scene) {
    scene.env.run(&scene.options(&["-w", "demo"]), JOB);
}

fn unnamed(scene: &Scene) {
    scene.env.run(&scene.options(&["--rm"]), JOB);
}

fn die_at_each(work: fn(&Scene), is_wanted: impl Fn(usize, &str) -> bool) {
    for (number, point) in
        (1..).zip(Scene::trace(work)).filter(|(number, point)| is_wanted(*number, point))
    {
        println!("dying at {point}, point {number}");
        let scene = Scene::new();
        scene.at_point(number, DIE);
        work(&scene);
        assert!(scene.env.read("trace").lines().count() >= number);
        scene.assert_promises_hold();
    }
}

#[test]
fn every_effect_has_its_points() {
    let trace = Scene::trace(unnamed);
    let effects = "record restore mirror checkout inject launch spawn terminate withdraw checkpoint rescue push \
                   pull-request upload release remove-scratch remove-workspace";
    for effect in effects.split(' ') {
        assert!(
            ["before", "after"].iter().all(|side| trace.contains(&format!("{side}-{effect}"))),
            "{effect}: {trace:?}"
        );
    }
}

#[test]
fn a_run_survives_death_before_each_effect() {
    die_at_each(named, |_, point| point.starts_with("before"));
}

#[test]
fn a_run_survives_death_after_each_effect() {
    die_at_each(named, |_, point| point.starts_with("after"));
}

#[test]
fn a_removal_survives_death_at_each_of_its_points() {
    die_at_each(unnamed, |_, point| point.contains("remove"));
}

#[test]
fn a_rewind_and_a_prune_survive_death_at_each_of_their_points() {
    let points = ["before-rewind", "after-rewind", "before-prune", "after-prune"];
    for point in points {
        let scene = Scene::new();
        let env = &scene.env;
        let first = env.record_of(&scene.options(&["-w", "demo"]), JOB);
        env.write(env.project_file("demo", "unsaved"), "three\n");
        scene.at_each_point(&format!("if [ $1 = {point} ]; then rm crash-hook; {DIE}; fi"));
        let rewind = env.stowbox(&["rewind", "demo", text(&first, "checkpoint")]);
        let history = env.stowbox(&["history", "demo", "--json"]).success().json();
        // The oldest is dropped, and the one with the unsaved file is not.
        let prune = env.stowbox(&[
            "workspace",
            "prune",
            "--keep",
            &(history.as_array().unwrap().len() - 1).to_string(),
        ]);
        assert!(rewind.code.is_none() != prune.code.is_none(), "{point} was not reached");

        scene.assert_promises_hold();
        let history = env.stowbox(&["history", "demo", "--json"]).success().json();
        let holds_it =
            |id: &str| env.stowbox(&["files", "get", id, "unsaved"]).stdout() == "three\n";
        let mut checkpoints =
            history.as_array().unwrap().iter().map(|it| format!("demo@{}", text(it, "id")));
        assert!(holds_it("demo") || checkpoints.any(|id| holds_it(&id)), "{point} lost a file");
    }
}

/// The state directory is a tmpfs that is shrunk to what it holds, and later grown again.
#[test]
#[ignore = "needs root, to mount a file system: run scripts/test"]
fn a_run_survives_a_full_disk_at_each_step() {
    struct Mounted<'a>(&'a Scene);
    impl Drop for Mounted<'_> {
        fn drop(&mut self) {
            self.0.env.host("umount -l state");
        }
    }
    let points = |work: fn(&Scene), prefix: &'static str| {
        (1..)
            .zip(Scene::trace(work))
            .filter(move |(_, point)| point.starts_with(prefix))
            .map(move |point| (work, point))
    };
    for (work, (number, point)) in points(named, "before").chain(points(unnamed, "before-remove")) {
        println!("filling the disk at {point}, point {number}");
        let scene = Scene::new();
        scene.env.host("mkdir state; mount -t tmpfs -o size=100G tmpfs state");
        let _mounted = Mounted(&scene);
        scene.at_point(number, "mount -o remount,size=$(($(df -k --output=used state | tail -n 1) + 4))k state; head -c 1M /dev/zero >state/filler");
        work(&scene);
        scene.env.stowbox(&["sweep"]);
        scene.env.host("test $(df --output=size state | tail -n 1) -lt 100000; mount -o remount,size=100G state");
        scene.assert_promises_hold();
    }
}

#[test]
#[ignore = "needs Claude Code: run scripts/test"]
fn an_agents_injected_files_stay_off_the_remote_wherever_its_keeper_dies() {
    for point in ["before-terminate", "after-withdraw", "before-rescue"] {
        let mut scene = Scene::new();
        let _model = Model::start(
            &mut scene.env,
            "claude",
            &[&JOB.replace("git add committed", "git add -A -f")],
        );
        scene.env.write("shop.toml", "[agent]\nscope = 'project'\ninstructions = 'ours.md'");
        scene.env.write("ours.md", "Ours alone.");
        scene.at_each_point(&format!("if [ $1 = {point} ]; then rm crash-hook; {DIE}; fi"));
        let options = scene.options(&["--config", "shop.toml", "--rm", "--agent", "claude"]);
        scene.env.stowbox(&[&["run", "a task"], &options[..]].concat());
        assert!(!scene.env.path("crash-hook").exists());
        scene.assert_promises_hold();
        assert_eq!(
            scene.forge.remote.git(&scene.env, "log --format= --name-only main..work"),
            "loose\ncommitted"
        );
    }
}
