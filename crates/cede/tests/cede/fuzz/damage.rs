//! Small changes to valid text and to valid objects.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

/// Split at `~`.
const PIECES: &str = "~ ~\n~\t~\"~'~\\~,~;~:~.~/~-~+~=~%~#~&~*~!~?~|~(~)~[~]~{~}~é~İ~\u{feff}~\u{1b}~\0~0~1~9~00~e~m~d~Ei\
    ~1e400~1e-400~NaN~inf~65535~2147483647~4294967295~9223372036854775807~18446744073709551615~106751991167d\
    ~9999-12-31T23:59:59Z~9999-12-30~0000-01-01~-009999-01-03T00:00:00Z";

#[derive(Clone, Debug)]
struct Splice(Index, usize, &'static str);

fn splice() -> impl Strategy<Value = Splice> {
    // Mostly a few characters, and at times all the rest.
    let length = prop_oneof![4 => 0..4_usize, 1 => 4..40_usize];
    let piece = select(Vec::from_iter(PIECES.split('~')));
    (any::<Index>(), length, piece).prop_map(|(at, length, piece)| Splice(at, length, piece))
}

impl Splice {
    fn of(&self, text: &str) -> String {
        let Self(at, length, piece) = self;
        let mut text = Vec::from_iter(text.chars());
        let at = at.index(text.len() + 1);
        text.splice(at..(at + length).min(text.len()), piece.chars());
        String::from_iter(text)
    }
}

/// One of the samples, with some stretches replaced.
pub fn text(samples: &[&str]) -> impl Strategy<Value = String> + use<> {
    let samples = Vec::from_iter(samples.iter().map(|one| (*one).to_owned()));
    (select(samples), prop::collection::vec(splice(), 1..4))
        .prop_map(|(sample, splices)| splices.iter().fold(sample, |text, one| one.of(&text)))
}

#[derive(Clone, Debug)]
enum Edit {
    /// Within text, or within a number that is written as text.
    Splice(Splice),
    /// A scalar's place is taken by one at the edge of some range, in quotes if it was.
    Edge(&'static str),
    Replace(Value),
    /// Its place is taken by another part of the same sample.
    Copy(Index),
    Remove,
    Repeat,
}

fn edit() -> impl Strategy<Value = Edit> {
    let edges = "0 -1 1 0.001 0.5 65 1000 2147483647 4294967295 4294967296 9223372036854775807 \
        -9223372036854775808 18446744073709551615 1e300 106751991167d 9999-12-30T00:00:00Z 0001-01-01T00:00:00Z";
    let odd = [
        json!(null),
        json!(true),
        json!(""),
        json!("x"),
        json!(7),
        json!([]),
        json!({}),
        json!([null]),
        json!([[]]),
        json!([{}]),
    ];
    prop_oneof![
        3 => splice().prop_map(Edit::Splice),
        5 => select(Vec::from_iter(edges.split(' '))).prop_map(Edit::Edge),
        2 => select(odd.to_vec()).prop_map(Edit::Replace),
        2 => any::<Index>().prop_map(Edit::Copy),
        2 => Just(Edit::Remove),
        1 => Just(Edit::Repeat),
    ]
}

/// The pointers to all the parts of `value`. An object's kind is left alone, since most changes to
/// it have the whole object passed over.
fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    let parts: Vec<_> = match value {
        Value::Array(items) => (0..).map(|at: u32| at.to_string()).zip(items).collect(),
        Value::Object(fields) => (fields.iter())
            .filter(|(name, _)| !["apiVersion", "kind"].contains(&name.as_str()))
            .map(|(name, field)| (name.replace('/', "~1"), field))
            .collect(),
        _ => Vec::new(),
    };
    for (name, part) in parts {
        all.push(format!("{at}/{name}"));
        pointers(part, &format!("{at}/{name}"), all);
    }
}

fn edited(mut value: Value, (place, edit): (Index, Edit)) -> Value {
    let mut all = Vec::new();
    pointers(&value, "", &mut all);
    let part = |pointer: &str| value.pointer(pointer).unwrap();
    match edit {
        Edit::Splice(_) => all.retain(|one| part(one).is_string()),
        // Text with a digit in it is likely to be an amount, a duration or a time.
        Edit::Edge(_) => all.retain(|one| match part(one) {
            Value::String(text) => text.starts_with(|c: char| c.is_ascii_digit()),
            other => other.is_number(),
        }),
        _ => {}
    }
    if all.is_empty() {
        return value;
    }
    let pointer = place.get(&all);
    let (old, (parent, name)) = (part(pointer).clone(), pointer.rsplit_once('/').unwrap());
    let new = match &edit {
        Edit::Splice(splice) => splice.of(old.as_str().unwrap()).into(),
        Edit::Edge(edge) if old.is_string() => json!(edge),
        Edit::Edge(edge) => edge.parse().unwrap_or_else(|_| json!(edge)),
        Edit::Replace(new) => new.clone(),
        Edit::Copy(from) => part(from.get::<String>(&all)).clone(),
        Edit::Remove | Edit::Repeat => old,
    };
    match (edit, value.pointer_mut(parent).unwrap()) {
        (Edit::Remove, Value::Array(items)) => _ = items.remove(name.parse().unwrap()),
        (Edit::Remove, Value::Object(fields)) => _ = fields.remove(&name.replace("~1", "/")),
        (Edit::Repeat, Value::Array(items)) => items.push(new),
        _ => *value.pointer_mut(pointer).unwrap() = new,
    }
    value
}

/// One of the samples as JSON, with some of its parts changed.
pub fn objects(samples: Vec<Value>) -> impl Strategy<Value = String> {
    let edits = prop::collection::vec((any::<Index>(), edit()), 1..4);
    (select(samples), edits)
        .prop_map(|(sample, edits)| edits.into_iter().fold(sample, edited).to_string())
}
