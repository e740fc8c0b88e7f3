use std::path::{Path, PathBuf};

fn sources_in(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources_in(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().filter(|extension| *extension == "rs").map(|_| path.into())),
    }
}

/// The name after each `prefix` in `text`.
fn names_after<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(prefix).skip(1).map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
}

#[test]
fn modules_import_only_from_the_layers_below_them() {
    let rows = include_str!("../../lib.rs").lines().filter_map(|line| line.strip_prefix("//! | `")?.split('|').next());
    let layers: Vec<Vec<&str>> = rows.map(|row| row.split(['`', ',', ' ']).collect()).collect();
    let layer = |module: &str| layers.iter().position(|layer| layer.contains(&module)).expect(module);
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let features: Vec<String> = (std::fs::read_dir(root.join("features")).unwrap())
        .filter_map(|entry| entry.unwrap().file_name().into_string().ok().filter(|name| name != "mod.rs"))
        .collect();
    let mut imports = 0;
    for file in sources_in(&root) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let steps: Vec<&str> = path.iter().map(|step| step.to_str().unwrap()).collect();
        if matches!(steps[..], ["lib" | "main"] | ["app", "tests", ..]) {
            continue;
        }
        let text = std::fs::read_to_string(&file).unwrap();
        for used in names_after(&text, "crate::").filter(|used| *used != steps[0]) {
            assert!(!used.is_empty(), "{path:?} hides what it imports in braces");
            assert!(layer(used) > layer(steps[0]), "{path:?} imports {used}");
            assert!(used != "features" || steps[0] == "app", "{path:?} names a feature");
            imports += 1;
        }
        for used in names_after(&text, "features::").chain(names_after(&text, "super::")) {
            let is_other = features.iter().any(|feature| feature == used) && steps.get(1) != Some(&used);
            assert!(!is_other || steps[0] != "features", "{path:?} imports the feature {used}");
        }
    }
    assert!(imports > 300, "only {imports} imports were found");
}
