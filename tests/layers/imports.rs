//! Parses a crate's source, and finds out which of its files use items that are defined in which others.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    path::Path,
};

use syn::{
    Attribute, ItemImpl, ItemMod, ItemUse, Meta, UseTree, Visibility,
    visit::{self, Visit},
};

/// The names from the crate's root down to a module, or to an item.
type ItemPath = Vec<String>;

/// The file of the module `from` uses an item that the file of the module `to` defines.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub from: ItemPath,
    pub to: ItemPath,
}

impl fmt::Display for Import {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "`{}` imports from `{}`", self.from.join("::"), self.to.join("::"))
    }
}

/// Returns the imports between the files of the crate whose root file is `root`. Test code is left out, and a
/// re-export counts as an import by the file that uses the item.
pub fn read_imports(root: &Path) -> Vec<Import> {
    let mut files = BTreeMap::new();
    read_file(root, root.parent().unwrap(), Vec::new(), &mut files);
    let mut imports = BTreeSet::new();
    for (module, file) in &files {
        for path in &file.used_paths {
            if let Some(to) = defining_module(&files, module, path)
                && to != *module
            {
                imports.insert(Import { from: module.clone(), to });
            }
        }
    }
    imports.into_iter().collect()
}

#[derive(Default)]
struct SourceFile {
    /// The modules that the file declares, and that have files of their own.
    children: Vec<String>,
    /// The path behind each name that a `use` brings in.
    aliases: BTreeMap<String, ItemPath>,
    /// The paths in the code and in private `use` items, as they would be written at the top of the file.
    used_paths: Vec<ItemPath>,
    /// The number of inline modules that the visitor is inside.
    inline_depth: usize,
}

/// Reads the file of `module` and those of its children, which are in `child_folder`.
fn read_file(path: &Path, child_folder: &Path, module: ItemPath, files: &mut BTreeMap<ItemPath, SourceFile>) {
    let mut file = SourceFile::default();
    file.visit_file(&syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap());
    for child in &file.children {
        let folder = child_folder.join(child);
        let single_file = folder.with_extension("rs");
        let child_path = if single_file.exists() { single_file } else { folder.join("mod.rs") };
        read_file(&child_path, &folder, [&module[..], std::slice::from_ref(child)].concat(), files);
    }
    files.insert(module, file);
}

/// Follows `path` from the module `start`, through re-exports. Returns `None` for a local name or another crate's.
fn defining_module(files: &BTreeMap<ItemPath, SourceFile>, start: &ItemPath, path: &[String]) -> Option<ItemPath> {
    let mut module = start.clone();
    for (index, name) in path.iter().enumerate() {
        let file = &files[&module];
        match name.as_str() {
            "crate" => module.clear(),
            "self" => {}
            "super" => _ = module.pop(),
            _ if file.children.contains(name) && !is_alias_at_end(file, path, index) => module.push(name.clone()),
            _ => {
                // An alias such as `use anyhow::anyhow` starts with its own name, which belongs to another crate.
                if let Some(target) = file.aliases.get(name).filter(|target| target[0] != *name) {
                    return defining_module(files, &module, &[target, &path[index + 1..]].concat());
                }
                return (index > 0).then_some(module);
            }
        }
    }
    Some(module)
}

/// Returns whether the path ends in a re-exported function that has the name of a module, such as `run::plan`.
fn is_alias_at_end(file: &SourceFile, path: &[String], index: usize) -> bool {
    index + 1 == path.len() && file.aliases.contains_key(&path[index])
}

fn is_test_code(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident("cfg") => {
            let condition = list.tokens.to_string();
            condition.contains("test") && !condition.contains("not")
        }
        _ => false,
    })
}

/// Returns each name that a `use` tree brings in, with its path. A glob has the name `*`.
fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(String, ItemPath)> {
    let extended = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &extended(&path.ident)),
        UseTree::Group(group) => group.items.iter().flat_map(|item| flatten(item, prefix)).collect(),
        UseTree::Name(name) if name.ident == "self" => vec![(prefix[prefix.len() - 1].clone(), prefix.into())],
        UseTree::Name(name) => vec![(name.ident.to_string(), extended(&name.ident))],
        UseTree::Rename(rename) => vec![(rename.rename.to_string(), extended(&rename.ident))],
        UseTree::Glob(_) => vec![("*".into(), prefix.into())],
    }
}

impl SourceFile {
    fn add_used_path(&mut self, path: &[String]) {
        // Inside an inline module, the first `super` is still this file.
        let supers_within_file = path.iter().take(self.inline_depth).take_while(|name| *name == "super").count();
        self.used_paths.push(path[supers_within_file..].into());
    }
}

impl Visit<'_> for SourceFile {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if is_test_code(&item.attrs) {
            return;
        }
        if item.content.is_none() {
            self.children.push(item.ident.to_string());
        }
        self.inline_depth += 1;
        visit::visit_item_mod(self, item);
        self.inline_depth -= 1;
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if is_test_code(&item.attrs) {
            return;
        }
        for (name, path) in flatten(&item.tree, &[]) {
            if matches!(item.vis, Visibility::Inherited) {
                self.add_used_path(&path);
            }
            if self.inline_depth == 0 {
                self.aliases.insert(name, path);
            }
        }
    }

    fn visit_item_impl(&mut self, item: &ItemImpl) {
        if !is_test_code(&item.attrs) {
            visit::visit_item_impl(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single name is local, or was counted at its `use`.
        if path.segments.len() > 1 {
            let names: ItemPath = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
            self.add_used_path(&names);
        }
        visit::visit_path(self, path);
    }

    /// Skips the path in `pub(in …)`, which is no import.
    fn visit_visibility(&mut self, _: &Visibility) {}
}
