//! What a library promises its callers, from rustdoc's JSON.
//!
//! A change that breaks no caller only adds lines. So a set that cannot grow, such as the variants
//! of an exhaustive enum, also has one line that lists all of it.

use std::collections::BTreeSet;

use rustdoc_types::{
    Attribute, Crate, Function, Id, Impl, Item, ItemEnum, StructKind, Trait, Use, VariantKind,
};

use super::syntax::Syntax;

/// The compiler implements these, and stable code cannot name them.
const UNSTABLE_TRAITS: [&str; 3] = ["Freeze", "StructuralPartialEq", "UnsafeUnpin"];

pub fn of(library: &Crate) -> BTreeSet<String> {
    let mut walk = Walk {
        library,
        syntax: Syntax(library),
        lines: BTreeSet::new(),
    };
    walk.item("", &library.index[&library.root]);
    walk.lines
}

struct Walk<'a> {
    library: &'a Crate,
    syntax: Syntax<'a>,
    lines: BTreeSet<String>,
}

fn child(path: &str, name: &str) -> String {
    if path.is_empty() {
        name.into()
    } else {
        format!("{path}::{name}")
    }
}

fn name_of(item: &Item) -> &str {
    item.name.as_deref().unwrap_or_default()
}

fn is_exhaustive(item: &Item) -> bool {
    !item.attrs.contains(&Attribute::NonExhaustive)
}

fn sorted_names(items: &[&Item]) -> String {
    let names = BTreeSet::from_iter(items.iter().map(|item| name_of(item)));
    Vec::from_iter(names).join(", ")
}

impl<'a> Walk<'a> {
    fn promise(&mut self, path: &str, promise: &str) {
        self.lines.insert(format!("{path} {promise}"));
    }

    fn items(&self, ids: &[Id]) -> Vec<&'a Item> {
        let index = &self.library.index;
        ids.iter().filter_map(|id| index.get(id)).collect()
    }

    fn children(&mut self, path: &str, ids: &[Id]) {
        for item in self.items(ids) {
            match &item.inner {
                ItemEnum::Use(export) => self.export(path, export),
                _ => self.item(&child(path, name_of(item)), item),
            }
        }
    }

    /// An item counts at each path that leads to it, wherever it is defined.
    fn export(&mut self, module: &str, export: &Use) {
        let path = child(module, &export.name);
        match export.id.and_then(|id| self.library.index.get(&id)) {
            Some(item) if export.is_glob => self.item(module, item),
            Some(item) => self.item(&path, item),
            None => self.promise(&path, "from another crate"),
        }
    }

    /// `path` is that of the item itself.
    fn item(&mut self, path: &str, item: &Item) {
        let syntax = self.syntax;
        match &item.inner {
            ItemEnum::Module(module) => self.children(path, &module.items),
            ItemEnum::Struct(inner) => {
                self.promise(path, &format!("struct{}", syntax.generics(&inner.generics)));
                match &inner.kind {
                    StructKind::Unit => self.unit(path, item),
                    StructKind::Tuple(fields) => self.tuple(path, item, fields),
                    StructKind::Plain {
                        fields,
                        has_stripped_fields,
                    } => self.members(path, item, fields, *has_stripped_fields),
                }
                self.impls(path, &inner.impls);
            }
            ItemEnum::Enum(inner) => {
                self.promise(path, &format!("enum{}", syntax.generics(&inner.generics)));
                self.members(path, item, &inner.variants, inner.has_stripped_variants);
                self.impls(path, &inner.impls);
            }
            ItemEnum::Variant(variant) => {
                self.promise(path, "variant");
                match &variant.kind {
                    VariantKind::Plain => self.unit(path, item),
                    VariantKind::Tuple(fields) => self.tuple(path, item, fields),
                    VariantKind::Struct {
                        fields,
                        has_stripped_fields,
                    } => self.members(path, item, fields, *has_stripped_fields),
                }
            }
            ItemEnum::StructField(of) => self.promise(path, &format!("field {}", syntax.of(of))),
            ItemEnum::Function(function) => self.function(path, function),
            ItemEnum::Trait(inner) => self.trait_(path, inner),
            ItemEnum::Constant { type_, .. } | ItemEnum::AssocConst { type_, .. } => {
                self.promise(path, &format!("const {}", syntax.of(type_)));
            }
            ItemEnum::Static(inner) => {
                self.promise(path, &format!("static {}", syntax.of(&inner.type_)));
            }
            ItemEnum::TypeAlias(alias) => {
                let (generics, of) = (syntax.generics(&alias.generics), syntax.of(&alias.type_));
                self.promise(path, &format!("type{generics} = {of}"));
            }
            ItemEnum::AssocType { bounds, .. } => {
                self.promise(path, &format!("type{}", syntax.bounded_by(bounds)));
            }
            other => self.promise(path, &format!("{:?}", other.item_kind())),
        }
    }

    fn unit(&mut self, path: &str, item: &Item) {
        if is_exhaustive(item) {
            self.promise(path, "has no fields");
        }
    }

    fn tuple(&mut self, path: &str, item: &Item, fields: &[Option<Id>]) {
        let public = Vec::from_iter(fields.iter().flatten().copied());
        self.members(path, item, &public, public.len() < fields.len());
    }

    /// Fields or variants. Callers depend on there being no others, unless some are hidden.
    fn members(&mut self, path: &str, item: &Item, members: &[Id], some_hidden: bool) {
        self.children(path, members);
        if is_exhaustive(item) && !some_hidden {
            let names = sorted_names(&self.items(members));
            self.promise(path, &format!("has only {{{names}}}"));
        }
    }

    fn function(&mut self, path: &str, function: &Function) {
        self.promise(path, &self.syntax.function(function));
        if function.header.is_const {
            self.promise(path, "is const");
        }
    }

    fn trait_(&mut self, path: &str, inner: &Trait) {
        let generics = self.syntax.generics(&inner.generics);
        let bounds = self.syntax.bounded_by(&inner.bounds);
        self.promise(path, &format!("trait{generics}{bounds}"));
        if inner.is_dyn_compatible {
            self.promise(path, "is dyn compatible");
        }
        self.children(path, &inner.items);
        let mut required = self.items(&inner.items);
        required.retain(|item| match &item.inner {
            ItemEnum::Function(function) => !function.has_body,
            ItemEnum::AssocConst { value, .. } => value.is_none(),
            _ => true,
        });
        let names = sorted_names(&required);
        self.promise(path, &format!("requires only {{{names}}}"));
        self.impls(path, &inner.implementations);
    }

    fn impls(&mut self, path: &str, impls: &[Id]) {
        for item in self.items(impls) {
            if let ItemEnum::Impl(inner) = &item.inner
                && inner.blanket_impl.is_none()
                && !inner.is_negative
            {
                self.impl_(path, inner);
            }
        }
    }

    fn impl_(&mut self, path: &str, inner: &Impl) {
        let syntax = self.syntax;
        let Some(name) = inner.trait_.as_ref().map(|name| syntax.path(name)) else {
            return self.children(path, &inner.items);
        };
        if UNSTABLE_TRAITS.contains(&name.as_str()) {
            return;
        }
        let (generics, of) = (syntax.generics(&inner.generics), syntax.of(&inner.for_));
        let mut promise = format!("impl{generics} {name} for {of}");
        for item in self.items(&inner.items) {
            if let ItemEnum::AssocType {
                type_: Some(of), ..
            } = &item.inner
            {
                promise += &format!(", {} = {}", name_of(item), syntax.of(of));
            }
        }
        self.promise(path, &promise);
    }
}
