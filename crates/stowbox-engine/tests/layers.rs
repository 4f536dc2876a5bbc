//! Holds the engine's layers in order, and keeps every crate free of import cycles.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Item, UseTree, Visibility};

/// Each layer may import only those before it. Below them all is the crate `stowbox-model`.
const LAYERS: [&str; 7] = ["state", "config", "run", "keeper", "placement", "service", "features"];

type Name = Vec<String>;
type Imports = BTreeSet<(Name, Name)>;

#[test]
fn no_layer_imports_a_later_one() {
    let imports = imports_of(&read_crate(Path::new(env!("CARGO_MANIFEST_DIR"))));
    assert!(imports.len() > 500, "only {} imports were found", imports.len());
    assert_eq!(upward(&imports), [""; 0]);
}

#[test]
fn no_crate_has_an_import_cycle() {
    let crates = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..")).unwrap();
    for folder in crates.map(|entry| entry.unwrap().path()) {
        assert_eq!(cycles(&imports_of(&read_crate(&folder))), [""; 0], "in {}", folder.display());
    }
}

#[test]
fn faults_are_found_through_re_exports_and_inline_paths() {
    let sources = [
        ("", "pub use service::engine::Engine;"),
        ("state", ""),
        ("state/home", "use crate::Engine;"),
        ("run", "pub(crate) use lock::Guard;"),
        ("run/finisher", "use super::Guard; pub fn finish() {}"),
        ("run/lock", "pub struct Guard; fn release() { crate::run::finisher::finish() }"),
        ("run/queue", "#[cfg(test)] mod tests { use crate::Engine; }"),
        ("service", ""),
        ("service/engine", "pub struct Engine;"),
    ];
    let name = |path: &str| path.split_terminator('/').map(str::to_owned).collect();
    let imports = imports_of(&sources.map(|(path, text)| (name(path), Module::parse(text))).into());
    assert_eq!(upward(&imports), ["state::home -> service::engine"]);
    assert_eq!(cycles(&imports), ["run::finisher -> run::lock", "run::lock -> run::finisher"]);
}

fn upward(imports: &Imports) -> Vec<String> {
    // The crate's root stands above every layer.
    let height = |module: &Name| match module.first() {
        Some(top) => LAYERS.iter().position(|layer| layer == top).expect("it is in no layer"),
        None => LAYERS.len(),
    };
    imports.iter().filter(|(from, to)| height(to) > height(from)).map(describe).collect()
}

/// Returns the imports that lie on a cycle among files, or among folders that are siblings.
fn cycles(imports: &Imports) -> Vec<String> {
    let siblings = imports.iter().filter_map(|(from, to)| {
        let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
        Some((from.get(..=shared)?.to_vec(), to.get(..=shared)?.to_vec()))
    });
    let mut found = BTreeSet::new();
    for graph in [imports, &siblings.collect()] {
        found.extend(graph.iter().filter(|(from, to)| reaches(graph, to, from)).map(describe));
    }
    found.into_iter().collect()
}

fn reaches(graph: &Imports, start: &Name, goal: &Name) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(module) = pending.pop() {
        let edges = graph.range((module.clone(), Name::new())..);
        let targets = edges.take_while(|(from, _)| from == module).map(|(_, to)| to);
        pending.extend(targets.filter(|target| seen.insert(*target)));
    }
    seen.contains(goal)
}

fn describe((from, to): &(Name, Name)) -> String {
    format!("{} -> {}", from.join("::"), to.join("::"))
}

/// Returns each pair of a file and another file that defines something which it names.
fn imports_of(modules: &BTreeMap<Name, Module>) -> Imports {
    let pairs = modules.iter().flat_map(|(from, module)| {
        let targets = module.paths.iter().filter_map(|path| resolve(modules, from.clone(), path));
        targets.map(|to| (from.clone(), to))
    });
    pairs.filter(|(from, to)| from != to).collect()
}

/// Returns the file that defines the item at `path`, or `None` for a module or another crate's item.
fn resolve(modules: &BTreeMap<Name, Module>, mut at: Name, path: &[String]) -> Option<Name> {
    let (first, rest) = path.split_first()?;
    let module = modules.get(&at)?;
    match first.as_str() {
        "crate" => at.clear(),
        "super" => drop(at.pop()),
        "self" => {}
        _ if !rest.is_empty() && modules.contains_key(&[&at[..], &path[..1]].concat()) => {
            at.push(first.clone());
        }
        _ if module.defined.contains(first) => return Some(at),
        _ => {
            let target = module.imported.get(first).filter(|target| target[0] != *first)?;
            return resolve(modules, at, &[target, rest].concat());
        }
    }
    resolve(modules, at, rest)
}

fn read_crate(folder: &Path) -> BTreeMap<Name, Module> {
    let source = folder.join("src");
    let files = walkdir::WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |file: PathBuf| {
        let path = file.strip_prefix(&source).unwrap().with_extension("");
        let parts = path.iter().map(|part| part.to_str().unwrap().to_owned());
        let name = parts.filter(|part| !["lib", "main", "mod"].contains(&part.as_str()));
        (name.collect::<Name>(), Module::parse(&fs::read_to_string(&file).unwrap()))
    };
    let is_test =
        |name: &Name| name.last().is_some_and(|last| last == "tests" || last == "testing");
    let modules = files.filter(|file| file.extension().is_some_and(|it| it == "rs")).map(read);
    modules.filter(|(name, _)| !is_test(name)).collect()
}

/// One source file, without its tests.
#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    imported: BTreeMap<String, Name>,
    /// The paths that its code names. A re-export alone is no use.
    paths: Vec<Name>,
}

impl Module {
    fn parse(text: &str) -> Self {
        let mut module = Self::default();
        module.visit_file(&syn::parse_file(text).unwrap());
        module
    }

    fn import(&mut self, prefix: &[String], tree: &UseTree, is_private: bool) {
        let join = |ident: &syn::Ident| match ident == "self" && !prefix.is_empty() {
            true => prefix.to_vec(),
            false => [prefix, &[ident.to_string()]].concat(),
        };
        let (path, alias) = match tree {
            UseTree::Path(step) => return self.import(&join(&step.ident), &step.tree, is_private),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.import(prefix, it, is_private));
            }
            UseTree::Glob(_) => return,
            UseTree::Name(name) => (join(&name.ident), None),
            UseTree::Rename(name) => (join(&name.ident), Some(name.rename.to_string())),
        };
        self.paths.extend(is_private.then(|| path.clone()));
        self.imported.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let defined = match item {
            Item::Use(item) => {
                return self.import(&[], &item.tree, matches!(item.vis, Visibility::Inherited));
            }
            Item::Mod(item) if item.ident == "tests" => return,
            Item::Const(item) => Some(&item.ident),
            Item::Enum(item) => Some(&item.ident),
            Item::Fn(item) => Some(&item.sig.ident),
            Item::Macro(item) => item.ident.as_ref(),
            Item::Static(item) => Some(&item.ident),
            Item::Struct(item) => Some(&item.ident),
            Item::Trait(item) => Some(&item.ident),
            Item::Type(item) => Some(&item.ident),
            _ => None,
        };
        self.defined.extend(defined.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }
}
