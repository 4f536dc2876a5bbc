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

/// Rewinds past a file that no checkpoint has, and prunes the oldest one, with `fault` at `point`.
fn rewind_and_prune(scene: &Scene, point: &str, fault: &str) {
    let env = &scene.env;
    env.stowbox(&["workspace", "create", "demo"]).success();
    let run = env.record_of(&scene.options(&["-w", "demo"]), JOB);
    env.write(env.project_file("demo", "unsaved"), "three\n");
    scene.at_each_point(&format!("if [ $1 = {point} ]; then rm crash-hook; {fault}; fi"));
    env.stowbox(&["rewind", "demo", text(&run, "checkpoint")]);
    let count = env.stowbox(&["history", "demo", "--json"]).json().as_array().map_or(9, Vec::len);
    env.stowbox(&["workspace", "prune", "--keep-last", &(count - 1).to_string()]);
    assert!(!env.path("crash-hook").exists(), "{point} was not reached");
}

#[track_caller]
fn assert_nothing_was_lost(scene: &Scene) {
    let env = &scene.env;
    scene.assert_promises_hold();
    let history = env.stowbox(&["history", "demo", "--json"]).success().json();
    let holds_it = |id: &str| env.stowbox(&["files", "get", id, "unsaved"]).stdout() == "three\n";
    let mut checkpoints =
        history.as_array().unwrap().iter().map(|it| format!("demo@{}", text(it, "id")));
    assert!(holds_it("demo") || checkpoints.any(|id| holds_it(&id)));
}

#[test]
fn a_rewind_and_a_prune_survive_death_at_each_of_their_points() {
    for point in ["before-rewind", "after-rewind", "before-prune", "after-prune"] {
        let scene = Scene::new();
        rewind_and_prune(&scene, point, DIE);
        assert_nothing_was_lost(&scene);
    }
}

/// Makes the state directory a tmpfs, which [`FILL_DISK`] shrinks to what it holds.
struct SmallDisk<'a>(&'a Scene);

const FILL_DISK: &str =
    "mount -o remount,size=$(($(df -k --output=used state | tail -n 1) + 4))k state
                         head -c 1M /dev/zero >state/filler";

impl<'a> SmallDisk<'a> {
    fn mount(scene: &'a Scene) -> Self {
        scene.env.host("mkdir state; mount -t tmpfs -o size=100G tmpfs state");
        Self(scene)
    }

    /// Sweeps once while it is still full, and then makes room.
    fn grow_again(&self) {
        self.0.env.stowbox(&["sweep"]);
        self.0.env.host("test $(df --output=size state | tail -n 1) -lt 100000; mount -o remount,size=100G state");
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        self.0.env.host("umount -l state");
    }
}

#[test]
#[ignore = "needs root, to mount a file system: run scripts/test"]
fn a_run_survives_a_full_disk_at_each_step() {
    let points = |work: fn(&Scene), prefix: &'static str| {
        (1..)
            .zip(Scene::trace(work))
            .filter(move |(_, point)| point.starts_with(prefix))
            .map(move |point| (work, point))
    };
    for (work, (number, point)) in points(named, "before").chain(points(unnamed, "before-remove")) {
        println!("filling the disk at {point}, point {number}");
        let scene = Scene::new();
        let disk = SmallDisk::mount(&scene);
        scene.at_point(number, FILL_DISK);
        work(&scene);
        disk.grow_again();
        scene.assert_promises_hold();
    }
}

#[test]
#[ignore = "needs root, to mount a file system: run scripts/test"]
fn a_rewind_and_a_prune_survive_a_full_disk() {
    for point in ["before-rewind", "before-prune"] {
        let scene = Scene::new();
        let disk = SmallDisk::mount(&scene);
        rewind_and_prune(&scene, point, FILL_DISK);
        disk.grow_again();
        assert_nothing_was_lost(&scene);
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
