//! Checks that each module of the engine names only itself and the modules before it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

/// The engine's modules. Each may use those before it.
const LAYERS: [&str; 10] = [
    "model", "world", "ledger", "rules", "search", "memo", "cycle", "explain", "engine", "v1",
];

const SOURCE: &str = "crates/cede-engine/src";

pub fn check() -> Result<()> {
    let faults = faults_under(Path::new(SOURCE))?;
    for fault in &faults {
        eprintln!("{fault}");
    }
    ensure!(
        faults.is_empty(),
        "the engine breaks its layers in {} places; their order is {}",
        faults.len(),
        LAYERS.join(", ")
    );
    Ok(())
}

/// Each as `file:line: problem; fix`.
fn faults_under(source: &Path) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for file in rust_files(source)? {
        let shown = file.display();
        let text = fs::read_to_string(&file).with_context(|| format!("cannot read {shown}"))?;
        for (line, problem) in faults_in(file.strip_prefix(source)?, &text) {
            faults.push(format!("{shown}:{line}: {problem}"));
        }
    }
    Ok(faults)
}

fn rust_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?;
    let mut files = Vec::new();
    for entry in entries {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(rust_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// Lines, each with a problem and its fix. `file` is relative to the crate's `src`.
fn faults_in(file: &Path, text: &str) -> Vec<(usize, String)> {
    if file == Path::new("lib.rs") {
        return Vec::new();
    }
    let mut module: Vec<String> = file
        .with_extension("")
        .iter()
        .map(|part| part.to_string_lossy().into_owned())
        .collect();
    module.pop_if(|last| last == "mod");
    let Some(layer) = module.first().and_then(|name| layer_of(name)) else {
        let layers = LAYERS.join(", ");
        let problem = format!("this file is in no layer; move it into one of {layers}");
        return vec![(1, problem)];
    };
    let syntax = match syn::parse_file(text) {
        Ok(syntax) => syntax,
        Err(error) => {
            let problem = format!("this does not parse: {error}; make it compile first");
            return vec![(error.span().start().line, problem)];
        }
    };
    let mut walk = Walk {
        layer,
        depth: module.len(),
        faults: Vec::new(),
    };
    walk.visit_file(&syntax);
    walk.faults.dedup();
    walk.faults
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| *layer == module)
}

struct Walk {
    layer: usize,
    /// How many times `super` leads from here to the crate's root.
    depth: usize,
    faults: Vec<(usize, String)>,
}

impl Walk {
    /// The rest of `path`, if it goes through the crate's root.
    fn after_root<'a>(&self, path: &'a [Ident]) -> Option<&'a [Ident]> {
        let path = match path {
            [first, rest @ ..] if first == "crate" => return Some(rest),
            [first, rest @ ..] if first == "self" => rest,
            _ => path,
        };
        let supers = path.iter().take_while(|step| *step == "super").count();
        if supers < self.depth {
            return None;
        }
        Some(&path[supers..])
    }

    fn check_path(&mut self, path: &[Ident]) {
        let Some(rest) = self.after_root(path) else {
            return;
        };
        let own = LAYERS[self.layer];
        let Some(name) = rest.first().filter(|name| *name != "self") else {
            let problem = "this imports the crate's root, which holds every layer; \
                           name each item by its layer, like `crate::model::Time`";
            return self.fault(&path[0], problem.into());
        };
        let problem = match layer_of(&name.to_string()) {
            Some(layer) if layer <= self.layer => return,
            Some(_) => format!(
                "`{own}` uses `{name}`, which comes after it; move what it needs into `{own}` or \
                 an earlier layer, or have `{name}` pass it in"
            ),
            None => format!(
                "`crate::{name}` is not a layer; name the item by the layer that defines it, like \
                 `crate::model::Time`"
            ),
        };
        self.fault(name, problem);
    }

    fn fault(&mut self, at: &Ident, problem: String) {
        self.faults.push((at.span().start().line, problem));
    }

    fn check_use(&mut self, before: &[Ident], tree: &UseTree) {
        let then = |step: &Ident| [before, std::slice::from_ref(step)].concat();
        match tree {
            UseTree::Path(path) => self.check_use(&then(&path.ident), &path.tree),
            UseTree::Name(name) => self.check_path(&then(&name.ident)),
            UseTree::Rename(rename) => self.check_path(&then(&rename.ident)),
            UseTree::Glob(_) => self.check_path(before),
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.check_use(before, tree);
                }
            }
        }
    }

    /// A macro's arguments have no grammar, so this looks for names that `::` joins.
    fn check_tokens(&mut self, tokens: TokenStream) {
        let mut paths: Vec<Vec<Ident>> = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) => match paths.last_mut() {
                    Some(path) if colons == 2 => path.push(name),
                    _ => paths.push(vec![name]),
                },
                TokenTree::Group(group) => self.check_tokens(group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
            colons = 0;
        }
        // A lone `crate` or `super` is a visibility.
        for path in paths.iter().filter(|path| path.len() > 1) {
            self.check_path(path);
        }
    }
}

impl Visit<'_> for Walk {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        self.depth += 1;
        visit::visit_item_mod(self, module);
        self.depth -= 1;
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.check_use(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let steps = path.segments.iter().map(|segment| segment.ident.clone());
        self.check_path(&Vec::from_iter(steps));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.check_tokens(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.check_tokens(list.tokens.clone());
    }

    /// `pub(crate)` and `pub(super)` use nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(file: &str, text: &str) -> Vec<usize> {
        let faults = faults_in(Path::new(file), text);
        faults.into_iter().map(|(line, _)| line).collect()
    }

    #[test]
    fn a_module_may_name_itself_and_earlier_layers() {
        let text = r#"
            //! See [`crate::Engine`].
            use crate::{model::Time, rules::{self, quota::*}};
            use super::{cost, super::world::World};
            pub(crate) struct Claim(pub(super) crate::ledger::View);
            macro_rules! id { () => { pub(crate) struct Id($crate::model::Time); } }
            fn name(&self) { format!("crate::engine {}", self.engine::<other::engine::X>()); }
            mod tests { use super::super::*; }
        "#;
        assert_eq!(faults_in(Path::new("rules/quota.rs"), text), []);
    }

    #[test]
    fn a_later_layer_is_found_however_it_is_named() {
        for text in [
            "use crate::search;",
            "use crate::search as finding;",
            "use crate::search::*;",
            "use crate::{model::Time, search::{Offer, Seats}};",
            "use {crate::search::Offer, std::fmt};",
            "use super::super::search::Offer;",
            "use self::super::{super::search::Offer};",
            "struct Claim(Vec<crate::search::Offer>);",
            "impl crate::engine::Engine {}",
            "fn f() { use crate::cycle::admit; }",
            "fn f() { <u8 as crate::memo::Cached>::get(); }",
            "fn f(x: X) { let super::super::search::Offer { .. } = x; }",
            "fn f() { assert!(matches!(x, Y { offer: crate::search::Offer::Stop })); }",
            "fn f() { crate::explain::say!(); }",
            "#[derive(crate::explain::Shown)] struct Claim;",
            "macro_rules! m { () => { $crate::search::find() } }",
            "#[cfg(test)] mod tests { use super::super::super::search::Offer; }",
        ] {
            let faults = faults_in(Path::new("rules/quota.rs"), text);
            assert!(
                matches!(&faults[..], [(1, problem)] if problem.starts_with("`rules` uses `")),
                "{text}: {faults:?}"
            );
        }
    }

    #[test]
    fn super_is_counted_from_the_module_of_the_file() {
        let text = "use super::search::Offer;";
        assert_eq!(lines("rules.rs", text), [1]);
        assert_eq!(lines("rules/mod.rs", text), [1]);
        assert!(lines("rules/quota.rs", text).is_empty());
        assert!(lines("rules/quota/mod.rs", text).is_empty());
        let after_a_module = format!("mod inner {{ {text} }}\n{text}");
        assert_eq!(lines("rules.rs", &after_a_module), [2]);
    }

    #[test]
    fn the_root_is_no_way_round_even_for_the_last_layer() {
        for text in [
            "use crate::Engine;",
            "use crate::*;",
            "use super::*;",
            "use crate as root;",
            "use crate::{self as root};",
            "fn f(at: crate::Time) {}",
        ] {
            assert_eq!(lines("engine.rs", text), [1], "{text}");
        }
    }

    #[test]
    fn faults_name_the_file_the_line_and_the_fix() {
        let source = tempfile::tempdir().unwrap();
        fs::create_dir(source.path().join("world")).unwrap();
        for (file, text) in [
            ("lib.rs", "pub use crate::engine::Engine;"),
            ("holds.rs", ""),
            ("memo.rs", "\nfn fn() {}"),
            ("world/ids.rs", "use crate::{\nmodel::A,\nledger::B,\n};"),
        ] {
            fs::write(source.path().join(file), text).unwrap();
        }
        let faults = faults_under(source.path()).unwrap();
        let expected = [
            "/holds.rs:1: this file is in no layer; move it into one of model, world, ",
            "/memo.rs:2: this does not parse",
            "/world/ids.rs:3: `world` uses `ledger`, which comes after it; move what it needs",
        ];
        assert_eq!(faults.len(), expected.len(), "{faults:#?}");
        for (fault, expected) in faults.iter().zip(expected) {
            assert!(fault.contains(expected), "{fault}");
        }
    }
}
