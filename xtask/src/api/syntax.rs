//! Writes rustdoc's types as Rust. A type goes by its own name, without its path, so that moving it
//! between private modules changes nothing.

use rustdoc_types::{
    AssocItemConstraintKind, Crate, Function, GenericArg, GenericArgs, GenericBound,
    GenericParamDefKind, Generics, Path, Term, TraitBoundModifier, Type, WherePredicate,
};

#[derive(Clone, Copy)]
pub struct Syntax<'a>(pub &'a Crate);

fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(parts).join(separator)
}

fn in_angles(parts: Vec<String>) -> String {
    if parts.is_empty() {
        String::new()
    } else {
        format!("<{}>", parts.join(", "))
    }
}

impl Syntax<'_> {
    pub fn of(self, of: &Type) -> String {
        match of {
            Type::ResolvedPath(path) => self.path(path),
            Type::Generic(name) | Type::Primitive(name) => name.clone(),
            Type::Tuple(parts) => format!("({})", self.list(parts)),
            Type::Slice(item) => format!("[{}]", self.of(item)),
            Type::Array { type_, len } => format!("[{}; {len}]", self.of(type_)),
            Type::ImplTrait(bounds) => format!("impl {}", self.bounds(bounds)),
            Type::DynTrait(object) => {
                let traits = object.traits.iter().map(|one| self.path(&one.trait_));
                format!("dyn {}", join(traits.chain(object.lifetime.clone()), " + "))
            }
            Type::BorrowedRef {
                lifetime,
                is_mutable,
                type_,
            } => {
                let lifetime = lifetime.as_ref().map(|name| format!("{name} "));
                let access = if *is_mutable { "mut " } else { "" };
                format!(
                    "&{}{access}{}",
                    lifetime.unwrap_or_default(),
                    self.of(type_)
                )
            }
            Type::RawPointer { is_mutable, type_ } => {
                let access = if *is_mutable { "mut" } else { "const" };
                format!("*{access} {}", self.of(type_))
            }
            Type::FunctionPointer(pointer) => {
                let inputs = pointer.sig.inputs.iter().map(|(_, input)| input);
                format!("fn{}", self.call(inputs, &pointer.sig.output))
            }
            Type::QualifiedPath {
                name, self_type, ..
            } => format!("{}::{name}", self.of(self_type)),
            Type::Pat { type_, .. } => self.of(type_),
            Type::Infer => "_".into(),
        }
    }

    pub fn path(self, path: &Path) -> String {
        // The path as written may be an alias from a `use`.
        let defined = self.0.paths.get(&path.id).and_then(|item| item.path.last());
        let written = path.path.rsplit("::").next().unwrap_or_default();
        let name = defined.map_or(written, String::as_str);
        let arguments = path.args.as_ref().map(|args| self.arguments(args));
        format!("{name}{}", arguments.unwrap_or_default())
    }

    /// Without the names of its parameters, which no caller depends on.
    pub fn function(self, function: &Function) -> String {
        let inputs = &function.sig.inputs;
        let mut text = String::new();
        if function.header.is_async {
            text += "async ";
        }
        if function.header.is_unsafe {
            text += "unsafe ";
        }
        let is_method = inputs.first().is_some_and(|(name, _)| name == "self");
        text += if is_method { "method" } else { "fn" };
        text += &self.generics(&function.generics);
        text + &self.call(inputs.iter().map(|(_, input)| input), &function.sig.output)
    }

    /// The parameters, followed by the `where` clause's bounds.
    pub fn generics(self, generics: &Generics) -> String {
        let mut parts = Vec::new();
        for parameter in &generics.params {
            let name = &parameter.name;
            match &parameter.kind {
                // An `impl Trait` argument, which is shown in its place.
                GenericParamDefKind::Type {
                    is_synthetic: true, ..
                } => {}
                GenericParamDefKind::Type {
                    bounds, default, ..
                } => {
                    let default = default.as_ref().map(|of| format!(" = {}", self.of(of)));
                    let bounds = self.bounded_by(bounds);
                    parts.push(format!("{name}{bounds}{}", default.unwrap_or_default()));
                }
                GenericParamDefKind::Lifetime { .. } => parts.push(name.clone()),
                GenericParamDefKind::Const { type_, .. } => {
                    parts.push(format!("const {name}: {}", self.of(type_)));
                }
            }
        }
        for predicate in &generics.where_predicates {
            if let WherePredicate::BoundPredicate { type_, bounds, .. } = predicate {
                let (of, bounds) = (self.of(type_), self.bounded_by(bounds));
                parts.push(format!("where {of}{bounds}"));
            }
        }
        in_angles(parts)
    }

    /// Like `: Send + Sync`, or nothing.
    pub fn bounded_by(self, bounds: &[GenericBound]) -> String {
        if bounds.is_empty() {
            String::new()
        } else {
            format!(": {}", self.bounds(bounds))
        }
    }

    fn bounds(self, bounds: &[GenericBound]) -> String {
        let bounds = bounds.iter().map(|bound| match bound {
            GenericBound::TraitBound {
                trait_,
                modifier: TraitBoundModifier::Maybe,
                ..
            } => format!("?{}", self.path(trait_)),
            GenericBound::TraitBound { trait_, .. } => self.path(trait_),
            GenericBound::Outlives(lifetime) => lifetime.clone(),
            GenericBound::Use(captured) => format!("use<{} parameters>", captured.len()),
        });
        join(bounds, " + ")
    }

    fn arguments(self, arguments: &GenericArgs) -> String {
        let (args, constraints) = match arguments {
            GenericArgs::AngleBracketed { args, constraints } => (args, constraints),
            GenericArgs::Parenthesized { inputs, output } => return self.call(inputs, output),
            GenericArgs::ReturnTypeNotation => return "(..)".into(),
        };
        let args = args.iter().map(|argument| match argument {
            GenericArg::Lifetime(name) => name.clone(),
            GenericArg::Type(of) => self.of(of),
            GenericArg::Const(constant) => constant.expr.clone(),
            GenericArg::Infer => "_".into(),
        });
        let constraints = constraints.iter().map(|constraint| {
            let name = &constraint.name;
            match &constraint.binding {
                AssocItemConstraintKind::Equality(Term::Type(of)) => {
                    format!("{name} = {}", self.of(of))
                }
                AssocItemConstraintKind::Equality(Term::Constant(constant)) => {
                    format!("{name} = {}", constant.expr)
                }
                AssocItemConstraintKind::Constraint(bounds) => {
                    format!("{name}{}", self.bounded_by(bounds))
                }
            }
        });
        in_angles(args.chain(constraints).collect())
    }

    fn call<'t>(self, inputs: impl IntoIterator<Item = &'t Type>, output: &Option<Type>) -> String {
        let output = output.as_ref().map(|of| format!(" -> {}", self.of(of)));
        format!("({}){}", self.list(inputs), output.unwrap_or_default())
    }

    fn list<'t>(self, types: impl IntoIterator<Item = &'t Type>) -> String {
        join(types.into_iter().map(|of| self.of(of)), ", ")
    }
}
