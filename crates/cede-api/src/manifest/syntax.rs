//! Parses text as a series of JSON values or YAML documents.

use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, Spanned, UserMessageFormatter};

use super::encoding::line_after;
use super::{MAX_BYTES, MAX_DEPTH, ManifestError, Place, too_much};
use crate::memory;

/// Values, each with the line on which it starts.
type Values = Vec<(usize, Value)>;

/// The memory that a mapping takes as a [`Value`], however few its fields.
const MAPPING_BYTES: usize = 640;
/// The same for one more field or item, apart from its text.
const ENTRY_BYTES: usize = 128;
/// The same for a scalar, or for the start or the end of a collection, in the dearest YAML.
const EVENT_BYTES: usize = 200;

/// What the values of one file may take. Whoever reads them needs the rest.
fn memory_for_values() -> usize {
    memory::available() / 3
}

/// At least what JSON takes once parsed. Punctuation inside strings is counted too.
fn memory_of_json(text: &str) -> usize {
    let bytes = text.bytes().map(|byte| match byte {
        b'{' => MAPPING_BYTES,
        b'[' | b',' => ENTRY_BYTES,
        _ => 1,
    });
    bytes.fold(0, usize::saturating_add)
}

pub fn parse(text: &str, file: &Place) -> Result<Values, ManifestError> {
    let opening = text.trim_start().strip_prefix(['{', '[']);
    let Some(opening) = opening else {
        return yaml(text, file);
    };
    if memory_of_json(text) > memory_for_values() {
        return Err(too_much(file));
    }
    // YAML's flow style opens in the same way, and JSON objects may have `---` between them.
    let meant_as_json =
        opening.trim_start().starts_with(['"', '{', '[']) && !text.contains("\n---");
    json(text, file).or_else(|as_json| {
        yaml(text, file).map_err(|as_yaml| if meant_as_json { as_json } else { as_yaml })
    })
}

fn json(text: &str, file: &Place) -> Result<Values, ManifestError> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut values, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += line_after(&text.as_bytes()[counted..start]) - 1;
        counted = start;
        match stream.next() {
            None => return Ok(values),
            Some(Ok(value)) if depth(&value) > MAX_DEPTH => {
                return Err(too_deep(&file.at_line(line)));
            }
            // The file is refused for a value that is no object, and a run of such was not weighed.
            Some(Ok(value)) if !value.is_object() && !value.is_array() => {
                values.push((line, value));
                return Ok(values);
            }
            Some(Ok(value)) => values.push((line, value)),
            Some(Err(error)) => return Err(json_error(&error, &file.at_line(error.line()))),
        }
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn json_error(error: &serde_json::Error, place: &Place) -> ManifestError {
    if error.is_eof() {
        return place.error("the JSON ends too soon; the file is cut short, so save it again");
    }
    match error.to_string() {
        message if message.starts_with("recursion limit") => too_deep(place),
        message => place.error(format!(
            "this is not valid JSON: {message}; correct it there"
        )),
    }
}

pub fn yaml_options() -> serde_saphyr::Options {
    // What aliases expand to counts towards the events and the bytes.
    let memory = memory_for_values();
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: usize::MAX,
            max_events: memory / EVENT_BYTES,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: MAX_BYTES.min(memory / 2),
            enforce_alias_anchor_ratio: false,
        },
        emit_comments: false,
        with_snippet: false,
        strict_booleans: true,
        legacy_octal_numbers: true,
    }
}

fn yaml(text: &str, file: &Place) -> Result<Values, ManifestError> {
    let documents: Vec<Spanned<Value>> =
        serde_saphyr::from_multiple_with_options(text, yaml_options())
            .map_err(|error| yaml_error(&error, text, file))?;
    let filled = documents
        .into_iter()
        .filter(|document| !document.value.is_null());
    Ok(filled
        .map(|document| (document.referenced.line() as usize, document.value))
        .collect())
}

fn yaml_error(error: &Error, text: &str, file: &Place) -> ManifestError {
    let place = error.location().map_or_else(
        || file.clone(),
        |location| file.at_line(location.line() as usize),
    );
    // Text copied from a web page has these, and the parser may stumble only on the next line.
    let has_no_break_space = place.line.is_some_and(|line| {
        let mut nearby = text.lines().take(line).skip(line.saturating_sub(2));
        nearby.any(|line| line.contains('\u{a0}'))
    });
    let mut cause = error;
    while let Error::AliasError { error, .. } = cause {
        cause = error;
    }
    let fix = match cause {
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => return too_deep(&place),
        Error::Budget {
            breach: BudgetBreach::Events { .. } | BudgetBreach::ScalarBytes { .. },
            ..
        } => return too_much(&place),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            return place.error(
                "its anchors and aliases stand for too much; write the objects out without them",
            );
        }
        Error::DuplicateMappingKey { .. } => "remove one, or put a line of --- between two objects",
        _ if has_no_break_space => {
            "replace the no-break space on this line or the one above with a plain one"
        }
        _ => "check the indentation, brackets and quotes there",
    };
    place.error(format!(
        "this is not valid YAML: {}; {fix}",
        error.render_with_formatter(&UserMessageFormatter)
    ))
}

fn too_deep(place: &Place) -> ManifestError {
    place.error(format!(
        "it nests deeper than the limit of {MAX_DEPTH} levels; leave that object out"
    ))
}
