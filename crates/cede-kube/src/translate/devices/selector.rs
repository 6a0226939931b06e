//! The CEL expressions by which classes and claims select devices.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::thread;

use cede_api::Quantity;
use cel::common::ast::{Expr, operators};
use cel::extractors::This;
use cel::objects::{Key, Opaque};
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value, extensions};

use super::patterns::Patterns;

/// An expression runs for every device while the driver waits, and a dump's have never met the API
/// server's own bounds. These keep its time, memory and stack small.
const LONGEST: usize = 4096;
const DEEPEST: u16 = 24;
const MOST_TERMS: usize = 400;
const MOST_ITERATIONS: u64 = 200;
/// Of the bindings, loops, sums and replacements, each of which can multiply the size of a value.
const MOST_GROWTH: usize = 6;
const LONGEST_ERROR: usize = 200;
/// At the greatest depth, an unoptimized parser needs more than the 2 MiB that threads usually have.
const STACK_BYTES: usize = 16 << 20;

/// What a lookup in `device.attributes` or `device.capacity` becomes, since Kubernetes gives an
/// empty map for a domain that a device lacks.
const IN_DOMAIN: &str = "@inDomain";

/// What a call of `matches` becomes, since the interpreter would prefer its own.
const MATCHES: &str = "@matches";

/// Functions that would build large strings in one step.
const REFUSED: [&str; 2] = ["format", "join"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    // A library that is missing shows as an undeclared function in the expression that needs it.
    let _ = extensions::strings(&mut env);
    let _ = extensions::bindings(&mut env);
    env.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS));
    Arc::new(env)
});

/// One attribute or capacity of a device.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Property(Value);

impl Property {
    /// `None` for a type of attribute that Kubernetes 1.34 does not have.
    pub fn attribute(written: &serde_json::Value) -> Option<Self> {
        let version = || Measure::version(written["version"].as_str()?).ok();
        let value = (written["string"].as_str().map(Value::from))
            .or(written["int"].as_i64().map(Value::Int))
            .or(written["bool"].as_bool().map(Value::Bool));
        value.or_else(version).map(Self)
    }

    pub fn capacity(written: &str) -> Option<Self> {
        Measure::quantity(written).ok().map(Self)
    }
}

/// The `device` that an expression sees.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Subject(Value);

impl Subject {
    /// A name without a domain is in the driver's.
    pub fn new<'a>(
        driver: &str,
        attributes: impl Iterator<Item = (&'a String, Property)>,
        capacity: impl Iterator<Item = (&'a String, Property)>,
        is_shareable: bool,
    ) -> Self {
        let by_domain = |all: Vec<(&String, Property)>| {
            let mut domains: HashMap<&str, HashMap<&str, Value>> = HashMap::new();
            for (name, Property(value)) in all {
                let (domain, name) = name.split_once('/').unwrap_or((driver, name));
                domains.entry(domain).or_default().insert(name, value);
            }
            Value::from(domains)
        };
        Self(Value::from(HashMap::from([
            ("driver", Value::from(driver)),
            ("attributes", by_domain(attributes.collect())),
            ("capacity", by_domain(capacity.collect())),
            ("allowMultipleAllocations", Value::Bool(is_shareable)),
        ])))
    }
}

pub(super) struct Selector(IdedExpr, Arc<Patterns>);

impl Selector {
    pub fn parse(source: &str) -> Result<Self, String> {
        if source.len() > LONGEST {
            return Err(format!("it is longer than {LONGEST} bytes"));
        }
        guarded(|| {
            let parsed = ENV.parser().max_recursion_depth(DEEPEST).parse(source);
            let mut expression = parsed.map_err(|all| match all.errors.first() {
                Some(first) => shortened(&first.msg),
                None => shortened(&all.to_string()),
            })?;
            Size::default().prepare(&mut expression)?;
            Ok(Self(expression, Arc::default()))
        })
    }

    /// Whether it selects each of the devices.
    pub fn verdicts(&self, devices: &[&Subject]) -> Vec<Result<bool, String>> {
        let all = guarded(|| {
            let mut context = context(self.1.clone()).map_err(|error| error.to_string())?;
            let verdict = |Subject(device): &&Subject| {
                context.add_variable_from_value("device", device.clone());
                match context.resolve(&self.0) {
                    Ok(Value::Bool(verdict)) => Ok(verdict),
                    Ok(_) => Err("it gives neither true nor false".into()),
                    Err(error) => Err(shortened(&error.to_string())),
                }
            };
            Ok(devices.iter().map(verdict).collect())
        });
        all.unwrap_or_else(|why| vec![Err(why); devices.len()])
    }
}

/// Works on a thread of its own, so that one user's expression cannot bring the scheduler down.
fn guarded<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        let worker = builder.spawn_scoped(scope, work);
        let outcome = worker.map_err(|error| error.to_string())?.join();
        outcome.unwrap_or_else(|_| Err("the interpreter failed on it".into()))
    })
}

/// An error may quote a large value, and goes into a Ticket.
fn shortened(error: &str) -> String {
    error.chars().take(LONGEST_ERROR).collect()
}

#[derive(Default)]
struct Size {
    terms: usize,
    growth: usize,
}

impl Size {
    /// Checks the bounds, and rewrites the lookups of domains and the calls of `matches`.
    fn prepare(&mut self, IdedExpr { expr, .. }: &mut IdedExpr) -> Result<(), String> {
        self.terms += 1;
        let below: Vec<&mut IdedExpr> = match expr {
            Expr::Call(call) => {
                match call.func_name.as_str() {
                    operators::ADD => self.growth += 1,
                    "replace" => self.growth += MOST_GROWTH / 2 + 1,
                    operators::INDEX if call.args.first().is_some_and(is_by_domain) => {
                        call.func_name = IN_DOMAIN.into();
                    }
                    "matches" => {
                        call.func_name = MATCHES.into();
                        if let Some(text) = call.target.take() {
                            call.args.insert(0, *text);
                        }
                    }
                    name if REFUSED.contains(&name) => {
                        return Err(format!("cede does not have the function {name}"));
                    }
                    _ => {}
                }
                let target = call.target.as_deref_mut();
                target.into_iter().chain(&mut call.args).collect()
            }
            Expr::Comprehension(one) => {
                self.growth += 2;
                let one = &mut **one;
                vec![
                    &mut one.iter_range,
                    &mut one.accu_init,
                    &mut one.loop_cond,
                    &mut one.loop_step,
                    &mut one.result,
                ]
            }
            Expr::List(list) => list.elements.iter_mut().collect(),
            Expr::Select(select) => vec![&mut select.operand],
            Expr::Map(_) | Expr::Struct(_) => return Err("it builds a map or an object".into()),
            Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
        };
        if self.terms > MOST_TERMS || self.growth > MOST_GROWTH {
            return Err("it is too complex".into());
        }
        below.into_iter().try_for_each(|one| self.prepare(one))
    }
}

fn is_by_domain(operand: &IdedExpr) -> bool {
    let Expr::Select(select) = &operand.expr else {
        return false;
    };
    ["attributes", "capacity"].contains(&select.field.as_str())
        && matches!(&select.operand.expr, Expr::Ident(name) if name == "device")
}

type Answer = Result<Value, ExecutionError>;

fn failure(function: &str, why: impl ToString) -> ExecutionError {
    ExecutionError::function_error(function, why)
}

/// Kubernetes' two types that compare by methods.
#[derive(Debug, PartialEq, Eq)]
enum Measure {
    /// In thousandths.
    Quantity(u64),
    Version(semver::Version),
}

impl Opaque for Measure {
    fn runtime_type_name(&self) -> &str {
        match self {
            Self::Quantity(_) => "quantity",
            Self::Version(_) => "semver",
        }
    }
}

impl Measure {
    fn quantity(text: &str) -> Answer {
        let millis = text.parse::<Quantity>().and_then(|one| one.millis());
        let millis = millis.map_err(|why| failure("quantity", why))?;
        Ok(Value::Opaque(Arc::new(Self::Quantity(millis))))
    }

    fn version(text: &str) -> Answer {
        let mut version = semver::Version::parse(text).map_err(|why| failure("semver", why))?;
        // A build's name has no bearing on the order.
        version.build = semver::BuildMetadata::EMPTY;
        Ok(Value::Opaque(Arc::new(Self::Version(version))))
    }

    fn of(value: &Value) -> Option<&Self> {
        match value {
            Value::Opaque(opaque) => opaque.downcast_ref(),
            _ => None,
        }
    }
}

fn context(patterns: Arc<Patterns>) -> Result<Context<'static, 'static>, cel::DeclarationError> {
    let mut context = Context::with_env(ENV.clone());
    context.add_function(IN_DOMAIN, |all: Value, domain: Arc<String>| -> Answer {
        let found = match &all {
            Value::Map(all) => all.map.get(&Key::from(domain)).cloned(),
            _ => None,
        };
        Ok(found.unwrap_or_else(|| HashMap::<&str, Value>::new().into()))
    })?;
    let matches = move |text: Arc<String>, pattern: Arc<String>| -> Answer {
        let found = patterns.matches(&text, &pattern);
        (found.map(Value::Bool)).map_err(|why| failure("matches", why))
    };
    context.add_function(MATCHES, matches)?;
    type Reader = fn(&str) -> Answer;
    let readers: [(_, _, Reader); 2] = [
        ("quantity", "isQuantity", Measure::quantity),
        ("semver", "isSemver", Measure::version),
    ];
    for (name, test, read) in readers {
        context.add_function(name, move |text: Arc<String>| read(&text))?;
        context.add_function(test, move |text: Arc<String>| read(&text).is_ok())?;
    }
    type Comparison = fn(Ordering) -> Value;
    let comparisons: [(_, Comparison); 3] = [
        ("compareTo", |order| Value::Int(order as i64)),
        ("isGreaterThan", |order| Value::Bool(order.is_gt())),
        ("isLessThan", |order| Value::Bool(order.is_lt())),
    ];
    for (name, answer) in comparisons {
        let compare = move |This(own): This<Value>, other: Value| -> Answer {
            match (Measure::of(&own), Measure::of(&other)) {
                (Some(Measure::Quantity(a)), Some(Measure::Quantity(b))) => Ok(answer(a.cmp(b))),
                (Some(Measure::Version(a)), Some(Measure::Version(b))) => Ok(answer(a.cmp(b))),
                _ => Err(failure(name, "it takes two quantities or two versions")),
            }
        };
        context.add_function(name, compare)?;
    }
    for name in ["major", "minor", "patch", "asInteger"] {
        let number = move |This(own): This<Value>| -> Answer {
            let number = match (name, Measure::of(&own)) {
                ("major", Some(Measure::Version(version))) => Some(version.major),
                ("minor", Some(Measure::Version(version))) => Some(version.minor),
                ("patch", Some(Measure::Version(version))) => Some(version.patch),
                ("asInteger", Some(Measure::Quantity(millis))) if millis % 1000 == 0 => {
                    Some(millis / 1000)
                }
                _ => None,
            };
            let number = number.and_then(|number| i64::try_from(number).ok());
            (number.map(Value::Int)).ok_or_else(|| failure(name, "the value has no such number"))
        };
        context.add_function(name, number)?;
    }
    Ok(context)
}
