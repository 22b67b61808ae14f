//! Checks the imports of the source code: they follow the layers of `docs/architecture.md`, and form no circle.

mod imports;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use self::imports::{Import, read_imports};

fn repository_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Reads the layer of each top-level module from the table under "Layers" in the architecture page.
fn documented_layers() -> BTreeMap<String, u32> {
    let page = fs::read_to_string(repository_file("docs/architecture.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Layers")).unwrap();
    let mut layers = BTreeMap::new();
    for row in section.lines() {
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        if let ["", layer, modules, ..] = cells[..]
            && let Ok(layer) = layer.parse()
        {
            for module in modules.split(", ") {
                layers.insert(module.trim_matches(['`', '/']).to_owned(), layer);
            }
        }
    }
    layers
}

/// Describes each import of a module from a higher layer, and each module that has no layer.
fn layer_violations(imports: &[Import], layers: &BTreeMap<String, u32>) -> BTreeSet<String> {
    let mut violations = BTreeSet::new();
    for import in imports {
        // The crate's root re-exports the public API, and so is above every layer.
        let (Some(from), Some(to)) = (import.from.first(), import.to.first()) else { continue };
        match (layers.get(from), layers.get(to)) {
            (None, _) => violations.insert(format!("`{from}` has no layer")),
            (_, None) => violations.insert(format!("`{to}` has no layer")),
            (Some(own), Some(other)) if other > own => violations.insert(format!("{import}, which is a higher layer")),
            _ => continue,
        };
    }
    violations
}

/// Describes each import that is part of a circle between the files and folders of one folder.
fn circular_imports(imports: &[Import]) -> BTreeSet<String> {
    let mut graph: BTreeMap<&[String], BTreeSet<&[String]>> = BTreeMap::new();
    for import in imports {
        let (from, to) = siblings(import);
        graph.entry(from).or_default().insert(to);
    }
    let is_circular = |import: &&Import| {
        let (from, to) = siblings(import);
        is_reachable(&graph, to, from)
    };
    imports.iter().filter(is_circular).map(Import::to_string).collect()
}

/// Returns the two members of one folder that an import connects. The folder's own `mod.rs` counts as a member.
fn siblings(import: &Import) -> (&[String], &[String]) {
    let Import { from, to } = import;
    let common_length = from.iter().zip(to).take_while(|(left, right)| left == right).count();
    let member_length = common_length + 1;
    (&from[..member_length.min(from.len())], &to[..member_length.min(to.len())])
}

fn is_reachable<'a>(
    graph: &BTreeMap<&'a [String], BTreeSet<&'a [String]>>,
    start: &'a [String],
    goal: &'a [String],
) -> bool {
    let parent = |module: &'a [String]| module.split_last().map_or(module, |(_, parent)| parent);
    // A path may only pass through members of the same folder, since `mod.rs` is also a member of the folder above.
    let folder = if start.len() >= goal.len() { parent(start) } else { parent(goal) };
    let is_member = |module: &'a [String]| module == folder || parent(module) == folder;

    let mut visited = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(module) = pending.pop() {
        if is_member(module) && visited.insert(module) {
            pending.extend(graph.get(module).into_iter().flatten());
        }
    }
    visited.contains(goal)
}

#[test]
fn a_module_imports_only_from_its_own_layer_and_lower_ones() {
    let violations = layer_violations(&read_imports(&repository_file("src/lib.rs")), &documented_layers());
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn no_imports_form_a_circle() {
    for root in ["src/lib.rs", "src/main.rs"] {
        let imports = read_imports(&repository_file(root));
        assert!(!imports.is_empty());
        let circular = circular_imports(&imports);
        assert!(circular.is_empty(), "{circular:#?}");
    }
}

#[test]
fn the_checks_see_through_re_exports_and_ignore_test_code() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("low")).unwrap();
    for (file, code) in [
        ("lib.rs", "mod high; mod low; mod other;"),
        ("high.rs", "use crate::low::Thing; pub fn call() {}"),
        ("low/mod.rs", "mod inner; pub use self::inner::Thing;"),
        ("low/inner.rs", "pub struct Thing; fn run() { crate::high::call() }"),
        ("other.rs", "use crate::low::Thing; #[cfg(test)] mod tests { use crate::high::call; }"),
    ] {
        fs::write(folder.path().join(file), code).unwrap();
    }
    let imports = read_imports(&folder.path().join("lib.rs"));
    let layers = BTreeMap::from([("low".into(), 1), ("other".into(), 1), ("high".into(), 2)]);

    let violations = Vec::from_iter(layer_violations(&imports, &layers));
    assert_eq!(violations, ["`low::inner` imports from `high`, which is a higher layer"]);
    let circular = Vec::from_iter(circular_imports(&imports));
    assert_eq!(circular, ["`high` imports from `low::inner`", "`low::inner` imports from `high`"]);
}
