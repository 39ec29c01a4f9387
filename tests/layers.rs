//! The imports in `src` point one way, from layer to layer and from file to file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each may import only from those before it. docs/architecture.md lists them in the opposite order.
const LAYERS: &str =
    "base mqtt processing config auth observe broker net storage bridge sink admin daemon import cli internals";

/// A few files may need each other, such as a trait and the context that its methods are handed.
const LARGEST_CIRCLE: usize = 3;

#[test]
fn a_layer_imports_only_from_those_below_it() {
    let rank = |module: &[String]| {
        let layer = module.first()?;
        Some(LAYERS.split(' ').position(|known| known == layer).unwrap_or_else(|| panic!("{layer} is no layer")))
    };
    let modules = Modules::read("src");
    let mut faults = Vec::new();
    for (module, source) in modules.0.iter().filter(|(module, _)| !module.is_empty()) {
        // The crate's root only gathers the public API, so nothing in it may be imported either.
        let upward =
            source.imports.iter().filter(|path| rank(&modules.defining(path)).is_none_or(|it| Some(it) > rank(module)));
        faults.extend(upward.map(|path| format!("{} imports {}", module.join("::"), path.join("::"))));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn no_files_form_a_large_circle() {
    let mut circles = BTreeSet::new();
    for modules in ["src", "benches/yardstick"].map(Modules::read) {
        let reached = BTreeMap::from_iter(modules.0.keys().map(|module| (module, modules.reached_from(module))));
        for (&module, others) in &reached {
            let circle = others.iter().filter(|&other| reached[other].contains(module));
            circles.insert(Vec::from_iter(circle.map(|other| other.join("::"))));
        }
    }
    circles.retain(|circle| circle.len() > LARGEST_CIRCLE);
    assert!(circles.is_empty(), "{circles:#?}");
}

/// Paths start below the crate's root.
type ModulePath = Vec<String>;

struct Modules(BTreeMap<ModulePath, Source>);

#[derive(Default)]
struct Source {
    imports: Vec<ModulePath>,
    /// What it passes on with `pub use`.
    exports: Vec<ModulePath>,
}

impl Modules {
    fn read(root: &str) -> Self {
        let mut modules = Self(BTreeMap::new());
        modules.add_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join(root), &[]);
        assert!(modules.0.len() > 10, "{root} has too few files");
        modules
    }

    fn add_folder(&mut self, folder: &Path, parent: &[String]) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let is_root = matches!(name, "mod" | "lib" | "main");
            let module = [parent, Vec::from_iter((!is_root).then(|| name.to_owned())).as_slice()].concat();
            if name == "tests" || path.ends_with("src/main.rs") {
                continue;
            } else if path.is_dir() {
                self.add_folder(&path, &module);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = fs::read_to_string(&path).unwrap();
                self.0.insert(
                    module.clone(),
                    Source::parse(text.split("#[cfg(test)]\nmod tests {").next().unwrap(), &module),
                );
            }
        }
    }

    /// The module whose file holds an item, whichever others pass it on.
    fn defining(&self, path: &[String]) -> ModulePath {
        let length = (0..=path.len()).rev().find(|&length| self.0.contains_key(&path[..length])).unwrap();
        let export = self.0[&path[..length]].exports.iter().find(|export| export.last() == path.get(length));
        export.map_or_else(|| path[..length].to_vec(), |export| self.defining(export))
    }

    fn reached_from(&self, start: &ModulePath) -> BTreeSet<ModulePath> {
        let (mut reached, mut unvisited) = (BTreeSet::new(), vec![start.clone()]);
        while let Some(module) = unvisited.pop() {
            let imported = self.0[&module].imports.iter().map(|path| self.defining(path));
            unvisited.extend(imported.filter(|other| reached.insert(other.clone())));
        }
        reached
    }
}

impl Source {
    /// Finds the paths that start with `crate`, `super` or `self`, in `use` declarations and elsewhere.
    fn parse(text: &str, module: &[String]) -> Self {
        let code = Vec::from_iter(text.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n");
        let mut source = Self::default();
        for start in ["crate::", "super::", "self::"].iter().flat_map(|word| code.match_indices(word)).map(|(at, _)| at)
        {
            let before = &code[..start];
            if !before.ends_with(':') {
                let is_export =
                    before.rsplit('\n').next().is_some_and(|line| line.starts_with("pub") && line.ends_with(" use "));
                let list = if is_export { &mut source.exports } else { &mut source.imports };
                list.extend(paths_at(&code[start..]).iter().map(|path| absolute(path, module)));
            }
        }
        source
    }
}

/// The path at the start of `code`, or one for each name in the braces that end it.
fn paths_at(code: &str) -> Vec<String> {
    let (head, rest) = code.split_at(code.find(|c: char| !(c.is_alphanumeric() || "_:".contains(c))).unwrap());
    let Some(names) = rest.strip_prefix('{').filter(|_| head.ends_with("::")) else { return vec![head.into()] };
    let names = names.split('}').next().unwrap().split(',').filter_map(|name| name.split_whitespace().next());
    names.map(|name| format!("{head}{name}")).collect()
}

fn absolute(path: &str, module: &[String]) -> ModulePath {
    let mut absolute = module.to_vec();
    for part in path.split("::") {
        match part {
            "crate" => absolute.clear(),
            "super" => drop(absolute.pop()),
            "self" => {}
            name => absolute.push(name.into()),
        }
    }
    absolute
}
