//! Modules of one crate that need each other. A module and its own parts may.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

type Name = Vec<String>;
/// Each module's imports and other paths, as they are written.
type Modules = BTreeMap<Name, Vec<Name>>;

/// Each group of modules under `source` that form a circle.
pub(super) fn find(source: &Path) -> Result<BTreeSet<String>> {
    let mut modules = Modules::new();
    read(source, Vec::new(), &mut modules)?;
    let mut needs = BTreeMap::<Name, BTreeSet<Name>>::new();
    for (user, paths) in &modules {
        for used in paths.iter().filter_map(|path| resolve(&modules, user, path, 0)) {
            let shared = user.iter().zip(&used).take_while(|(a, b)| a == b).count();
            if shared < user.len().min(used.len()) {
                needs.entry(user[..=shared].into()).or_default().insert(used[..=shared].into());
            }
        }
    }
    let reach = |start: &Name| {
        let (mut found, mut open) = (BTreeSet::new(), vec![start.clone()]);
        while let Some(module) = open.pop() {
            let next = needs.get(&module).into_iter().flatten();
            open.extend(next.filter(|&next| found.insert(next.clone())).cloned());
        }
        found
    };
    let circle = |module| {
        let members = reach(module).into_iter().filter(|other| reach(other).contains(module));
        members.map(|member| member.join("::")).reduce(|all, next| all + ", " + &next)
    };
    Ok(needs.keys().filter_map(circle).collect())
}

fn read(folder: &Path, module: Name, modules: &mut Modules) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let is_root = ["lib", "main", "mod"].contains(&&*stem);
        let name = Vec::from_iter(module.iter().cloned().chain((!is_root).then_some(stem)));
        if path.is_dir() {
            read(&path, name, modules)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let file = syn::parse_file(&fs::read_to_string(&path)?);
            let mut paths = Paths::default();
            paths.visit_file(&file.with_context(|| path.display().to_string())?);
            modules.insert(name, paths.0);
        }
    }
    Ok(())
}

/// The module that defines what `path` names in `module`, through any re-exports. `None` for another crate's.
fn resolve(modules: &Modules, module: &Name, path: &[String], depth: usize) -> Option<Name> {
    let (mut at, mut is_ours) = (module.clone(), false);
    for word in path {
        let child = Vec::from_iter(at.iter().chain([word]).cloned());
        match word.as_str() {
            "crate" => at.clear(),
            "super" => _ = at.pop(),
            "self" => {}
            _ if modules.contains_key(&child) => at = child,
            _ if !is_ours => return None,
            _ => {
                let mut imports = modules.get(&at)?.iter().filter(|_| depth < 8);
                return match imports.find(|import| import.last() == Some(word)) {
                    Some(import) => resolve(modules, &at, import, depth + 1),
                    None => Some(at),
                };
            }
        }
        is_ours = true;
    }
    Some(at)
}

#[derive(Default)]
struct Paths(Vec<Name>);

impl Paths {
    fn add(&mut self, mut path: Name, tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add(path, &step.tree);
            }
            UseTree::Name(syn::UseName { ident })
            | UseTree::Rename(syn::UseRename { ident, .. }) => {
                path.push(ident.to_string());
                self.0.push(path);
            }
            UseTree::Glob(_) => self.0.push(path),
            UseTree::Group(group) => {
                group.items.iter().for_each(|item| self.add(path.clone(), item))
            }
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let words = Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string()));
        if words.len() > 1 && ["crate", "super"].contains(&&*words[0]) {
            self.0.push(words);
        }
        visit::visit_path(self, path);
    }

    /// A module inside a file is its tests, which may use anything.
    fn visit_item_mod(&mut self, _: &ItemMod) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_circle_through_a_re_export_is_named_and_a_modules_own_parts_are_not() {
        let source = tempfile::tempdir().unwrap();
        fs::create_dir(source.path().join("c")).unwrap();
        for (file, text) in [
            ("lib.rs", "pub use a::A;"),
            ("a.rs", "pub struct A(crate::b::B);"),
            ("b.rs", "use crate::{A, c::C};"),
            ("c/mod.rs", "use d::D; mod tests { use crate::A; }"),
            ("c/d.rs", "use super::C;"),
        ] {
            fs::write(source.path().join(file), text).unwrap();
        }
        assert_eq!(Vec::from_iter(find(source.path()).unwrap()), ["a, b"]);
    }
}
