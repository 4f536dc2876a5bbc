//! Properties of the plan, over random trees with few names, so that they collide often.

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::model::{Both, Content, Node, Side, Tree, same_content};
use super::plan::{Plan, plan};
use crate::hash::Hash;

fn file(text: &str, mode: u32) -> Node {
    let content = Content { size: 1, hash: Some(Hash(text.into())) };
    Node::File { content, mode: Some(mode) }
}

type Edit = (PathBuf, Option<Node>);

fn edits(held: u32) -> impl Strategy<Value = Vec<Edit>> {
    let name = prop::sample::select(&["a", "b", "a.conflict-1"][..]);
    let path = prop::collection::vec(name, 1..4).prop_map(PathBuf::from_iter);
    let mode = prop::sample::select(&[0o644, 0o755, 0o600][..]);
    let node = prop_oneof![
        6 => ("[xyz]", mode).prop_map(|(text, mode)| Some(file(&text, mode))),
        1 => "[xy]".prop_map(|target| Some(Node::Link { target: target.into() })),
        1 => Just(Some(Node::Folder)),
        2 => Just(None),
        held => Just(Some(Node::Excluded)),
    ];
    prop::collection::vec((path, node), 0..7)
}

fn edited(mut tree: Tree, edits: Vec<Edit>) -> Tree {
    for (path, node) in edits {
        tree.retain(|other, _| !other.starts_with(&path));
        if let Some(node) = node {
            let parents = path.ancestors().skip(1).filter(|parent| parent.file_name().is_some());
            tree.extend(parents.map(|parent| (parent.into(), Node::Folder)));
            tree.insert(path, node);
        }
    }
    tree
}

/// Applies a plan as a file system would, and panics at a step that one would refuse.
fn apply(plan: &Plan, base: &mut Tree, sides: &mut Both<Tree>) {
    for conflict in &plan.conflicts {
        let tree = &mut sides[conflict.copy_from];
        let node = tree.remove(&conflict.path).unwrap();
        assert_eq!(tree.insert(conflict.copy.clone(), node), None);
    }
    for side in Side::BOTH {
        let tree = &mut sides[side];
        for change in plan.changes.iter().rev() {
            assert_eq!(tree.get(&change.path), change.found[side].as_ref());
            if change.removes(side).is_some() {
                tree.remove(&change.path);
                assert!(!tree.keys().any(|path| path.starts_with(&change.path)));
            }
        }
        for change in &plan.changes {
            let Some(desired) = &change.desired else { continue };
            let parent = change.path.parent().unwrap();
            assert!(parent == Path::new("") || tree.get(parent) == Some(&Node::Folder));
            assert!(!change.alters(side) || !change.alters(side.other()));
            tree.insert(change.path.clone(), desired.clone());
        }
    }
    for change in &plan.changes {
        base.remove(&change.path);
        base.extend(change.desired.clone().map(|desired| (change.path.clone(), desired)));
    }
}

fn plan_for(base: &Tree, sides: &Both<Tree>) -> Plan {
    plan(base, Both::from_fn(|side| &sides[side]))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_sides_converge_and_no_edit_is_lost(start in edits(0), ours in edits(1), theirs in edits(1)) {
        let old_base = edited(Tree::new(), start);
        let before = Both { project: edited(old_base.clone(), ours), peer: edited(old_base.clone(), theirs) };
        let plan = plan_for(&old_base, &before);
        let (mut base, mut after) = (old_base.clone(), before.clone());
        apply(&plan, &mut base, &mut after);

        let is_excluded = |path: &Path| {
            let held_on = |side| path.ancestors().any(|it| before[side].get(it) == Some(&Node::Excluded));
            Side::BOTH.into_iter().any(held_on)
        };
        for side in Side::BOTH {
            for (path, node) in &before[side] {
                let was = old_base.get(path);
                if is_excluded(path) {
                    prop_assert_eq!(after[side].get(path), Some(node));
                } else if node.is_file_or_link() && !same_content(Some(node), was) {
                    let moved = plan.conflicts.iter().find(|it| it.path == *path && it.copy_from == side);
                    prop_assert!(same_content(after[side].get(moved.map_or(path, |it| &it.copy)), Some(node)));
                } else if node.is_file_or_link() && Some(node) == was && !before[side.other()].contains_key(path) {
                    prop_assert_eq!(after[side].get(path), None, "a deletion must travel");
                }
            }
            for (path, node) in after[side].iter().filter(|(path, _)| !is_excluded(path)) {
                let holds_held = after[side].keys().any(|it| it.starts_with(path) && is_excluded(it));
                prop_assert!(after[side.other()].get(path) == Some(node) || holds_held);
            }
        }
        prop_assert_eq!(plan_for(&base, &after), Plan::default());
    }

    #[test]
    fn changes_on_one_side_are_carried_exactly(start in edits(0), changes in edits(0), at_peer: bool) {
        let mut base = edited(Tree::new(), start);
        let wanted = edited(base.clone(), changes);
        let mut sides = Both::from_fn(|_| base.clone());
        sides[if at_peer { Side::Peer } else { Side::Project }] = wanted.clone();
        apply(&plan_for(&base, &sides), &mut base, &mut sides);
        prop_assert_eq!([&base, &sides.project, &sides.peer], [&wanted; 3]);
    }
}

#[test]
fn an_edit_and_a_change_of_mode_are_merged() {
    let tree = |text, mode| Tree::from([("run".into(), file(text, mode))]);
    let sides = Both { project: tree("new", 0o644), peer: tree("old", 0o700) };
    let plan = plan_for(&tree("old", 0o644), &sides);
    assert_eq!(
        (&plan.conflicts[..], &plan.changes[0].desired),
        (&[][..], &Some(file("new", 0o700)))
    );
}

#[test]
fn a_copy_keeps_the_extension_and_fits_a_file_system() {
    let (long, cut) = ("é".repeat(125) + ".txt", "é".repeat(120) + ".conflict-1.txt");
    for (name, copy) in [("a.rs", "a.conflict-1.rs"), (".env", ".env.conflict-1"), (&long, &cut)] {
        let tree = |text| Tree::from([(name.into(), file(text, 0o644))]);
        let plan = plan_for(&Tree::new(), &Both { project: tree("x"), peer: tree("y") });
        assert_eq!(plan.conflicts[0].copy, Path::new(copy));
    }
}
