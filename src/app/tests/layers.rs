//! Holds the imports to the table of layers in `lib.rs`, and free of circles.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::Visit;
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// The steps of a path, from the crate's root.
type Steps = Vec<String>;
type Graph = BTreeMap<Steps, BTreeSet<Steps>>;

#[derive(Default)]
struct Module {
    /// What the module uses, as written.
    paths: Vec<Steps>,
    /// What each `use` stands for, by the name that it brings in.
    names: BTreeMap<String, Steps>,
}

impl Module {
    fn add_use(&mut self, start: &[String], tree: &UseTree, is_reexport: bool) {
        let (last, name) = match tree {
            UseTree::Path(path) => {
                return self.add_use(&[start, &[path.ident.to_string()]].concat(), &path.tree, is_reexport);
            }
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.add_use(start, tree, is_reexport)),
            UseTree::Glob(_) => return self.paths.push(start.into()),
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        let path = [start, &[last.to_string()]].concat();
        if is_reexport {
            self.names.insert(name.to_string(), path.clone());
        }
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    /// `pub(in crate::decode)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}

    /// The modules within a file are its tests.
    fn visit_item_mod(&mut self, _: &ItemMod) {}
}

#[derive(Default)]
struct Crate(BTreeMap<Steps, Module>);

impl Crate {
    fn add(&mut self, name: Steps, source: &str) {
        let mut module = Module::default();
        module.visit_file(&syn::parse_file(source).unwrap());
        self.0.insert(name, module);
    }

    fn add_folder(&mut self, folder: &Path, name: &[String]) {
        for entry in std::fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let stem = path.file_stem().unwrap().to_str().unwrap();
            let inner = [name, &[stem.into()]].concat();
            if matches!(stem, "tests" | "lib" | "main") {
                continue;
            }
            if path.is_dir() {
                self.add_folder(&path, &inner);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                self.add(if stem == "mod" { name.into() } else { inner }, &std::fs::read_to_string(&path).unwrap());
            }
        }
    }

    fn tallyd() -> Self {
        let mut all = Self::default();
        all.add_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
        all
    }

    /// The module that defines what `path` names in the module `from`. Re-exports are followed.
    fn home(&self, from: &[String], path: &[String]) -> Steps {
        let mut module: Steps = from.into();
        for step in path {
            let child = [&module[..], std::slice::from_ref(step)].concat();
            match step.as_str() {
                "crate" => module.clear(),
                "self" => {}
                "super" => drop(module.pop()),
                _ if self.0.contains_key(&child) => module = child,
                _ => {
                    let reexport = self.0.get(&module).and_then(|module| module.names.get(step));
                    return reexport.filter(|_| module != from).map_or(module.clone(), |path| self.home(&module, path));
                }
            }
        }
        module
    }

    /// Imports between the files and folders that share a folder. A folder stands for all that it holds.
    fn imports_between_siblings(&self) -> Graph {
        let mut graph = Graph::new();
        for (name, module) in &self.0 {
            for home in module.paths.iter().map(|path| self.home(name, path)) {
                if let Some(parting) = name.iter().zip(&home).position(|(own, other)| own != other) {
                    graph.entry(name[..=parting].into()).or_default().insert(home[..=parting].into());
                }
            }
        }
        graph
    }
}

/// The modules that reach themselves through their imports.
fn in_circles(graph: &Graph) -> Vec<String> {
    let reaches_itself = |start: &&Steps| {
        let mut reached = BTreeSet::new();
        let mut waiting = vec![*start];
        while let Some(module) = waiting.pop() {
            waiting.extend(graph.get(module).into_iter().flatten().filter(|next| reached.insert(*next)));
        }
        reached.contains(*start)
    };
    graph.keys().filter(reaches_itself).map(|module| module.join("::")).collect()
}

#[test]
fn modules_import_only_from_the_layers_below_them() {
    let rows = include_str!("../../lib.rs").lines().filter_map(|line| line.strip_prefix("//! | `")?.split('|').next());
    let layers: Vec<Vec<&str>> = rows.map(|row| row.split(['`', ',', ' ']).collect()).collect();
    let layer = |module: &str| layers.iter().position(|layer| layer.contains(&module)).expect(module);

    let mut imports = 0;
    for (user, all_used) in Crate::tallyd().imports_between_siblings() {
        assert!(user.len() != 2 || user[0] != "features", "the feature {user:?} imports {all_used:?}");
        let [user] = &user[..] else { continue };
        for used in all_used.iter().map(|used| &used[0]) {
            assert!(layer(used) > layer(user), "{user} imports {used}");
            assert!(used != "features" || user == "app", "{user} names a feature");
            imports += 1;
        }
    }
    assert!(imports > 50, "only {imports} imports were found");
}

#[test]
fn no_imports_run_in_a_circle() {
    assert_eq!(in_circles(&Crate::tallyd().imports_between_siblings()), [""; 0]);
}

#[test]
fn a_circle_is_found_through_a_reexport_and_a_folder() {
    let mut all = Crate::default();
    for (name, source) in [
        ("top", "pub use a::A;"),
        ("top::a", "fn f() { super::b::inner::g() }"),
        ("top::b", ""),
        ("top::b::inner", "use crate::top::{self, c::C};"),
        ("top::c", "use super::A;"),
        ("top::d", "use super::A;"),
    ] {
        all.add(name.split("::").map(String::from).collect(), source);
    }
    assert_eq!(in_circles(&all.imports_between_siblings()), ["top::a", "top::b", "top::c"]);
}
