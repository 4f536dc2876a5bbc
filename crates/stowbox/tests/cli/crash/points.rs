//! Dies at every named point, one after another. The points are found by tracing a clean run, so a new
//! one is covered as soon as it exists.

use super::{JOB, Scene};
use crate::support::text;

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
        let prune = env.stowbox(&["workspace", "prune"]);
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
    for (number, point) in
        (1..).zip(Scene::trace(named)).filter(|(_, point)| point.starts_with("before"))
    {
        println!("filling the disk at {point}, point {number}");
        let scene = Scene::new();
        scene.env.host("mkdir state; mount -t tmpfs -o size=100G tmpfs state");
        let _mounted = Mounted(&scene);
        scene.at_point(number, "mount -o remount,size=$(($(df -k --output=used state | tail -n 1) + 4))k state; head -c 1M /dev/zero >state/filler");
        named(&scene);
        scene.env.stowbox(&["sweep"]);
        scene.env.host("test $(df --output=size state | tail -n 1) -lt 100000; mount -o remount,size=100G state");
        scene.assert_promises_hold();
    }
}
