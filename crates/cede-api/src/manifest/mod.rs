//! Reads files of Kubernetes objects: YAML or JSON, as kubectl prints them or as people write them.

mod encoding;
mod lines;
mod syntax;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::iter;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

pub use crate::v1::kinds::OWN_KINDS;
use crate::{API_VERSION, FieldError, GROUP, from_value, memory, nearest, text};

/// The largest file that is read, where there is [memory](memory::largest_file) for it.
pub const MAX_BYTES: usize = 512 << 20;
/// How deep mappings and lists may nest.
pub const MAX_DEPTH: usize = 64;

/// A document that is longer than this is not parsed again to find the line of a field.
const SEARCHED_BYTES: usize = 1 << 20;
/// The memory that an item of a list takes as a document, apart from what it holds.
const ITEM_BYTES: usize = 1024;

/// The kinds of cede's API group.
const KINDS: [&str; 5] = ["Project", "Tenant", "Reservation", "Settings", "Ticket"];

/// Where in which file something stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: Arc<str>,
    /// The line, from 1. For an object, the line on which its document starts.
    pub line: Option<usize>,
    /// The index among a list's `items`, from 0.
    pub item: Option<usize>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line
            .map_or(Ok(()), |line| write!(f, ", line {line}"))?;
        self.item
            .map_or(Ok(()), |item| write!(f, ", items[{item}]"))
    }
}

/// What is wrong with a file, and where. The message has no [hidden characters](text), whatever
/// the file held.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ManifestError {
    pub place: Place,
    /// What is wrong, and the fix.
    pub problem: String,
}

impl Place {
    pub fn error(&self, problem: impl fmt::Display) -> ManifestError {
        let problem = text::plain(&problem.to_string());
        ManifestError {
            place: self.clone(),
            problem: problem.chars().take(1000).collect(),
        }
    }

    fn at_line(&self, line: usize) -> Self {
        Self {
            line: Some(line),
            ..self.clone()
        }
    }
}

/// One object of a file. It has a `kind` and an `apiVersion`.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub place: Place,
    pub value: Value,
    /// The file from `place.line` up to the next document.
    text: Arc<str>,
}

/// The fields that an object of one of cede's kinds may have.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[expect(dead_code, reason = "it is read only to refuse other fields")]
struct Envelope {
    api_version: IgnoredAny,
    kind: IgnoredAny,
    metadata: Option<IgnoredAny>,
    spec: Option<IgnoredAny>,
    status: Option<IgnoredAny>,
}

impl Document {
    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn api_version(&self) -> &str {
        self.value["apiVersion"].as_str().unwrap_or_default()
    }

    /// Empty for Kubernetes' core kinds.
    pub fn group(&self) -> &str {
        self.api_version()
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// Empty if it has none.
    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"]
            .as_str()
            .filter(|namespace| !namespace.is_empty())
    }

    /// An error that names the file, the place and the object. One that begins with a field's path
    /// gets its line.
    pub fn error(&self, problem: impl fmt::Display) -> ManifestError {
        let problem = problem.to_string();
        let line = problem
            .split_once(": ")
            .and_then(|(path, _)| self.line_of(path));
        Place {
            line: line.or(self.place.line),
            ..self.place.clone()
        }
        .error(match (self.namespace(), self.name()) {
            (_, "") => format!("{}: {problem}", self.kind()),
            (None, name) => format!("{} {name}: {problem}", self.kind()),
            (Some(namespace), name) => format!("{} {namespace}/{name}: {problem}", self.kind()),
        })
    }

    fn line_of(&self, path: &str) -> Option<usize> {
        // Each error in a long list would otherwise have the whole list parsed again.
        if self.place.item.is_some() || self.text.len() > SEARCHED_BYTES {
            return None;
        }
        Some(self.place.line? + lines::line_of(&self.text, path)? - 1)
    }

    /// Reads the whole object.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ManifestError> {
        from_value(&self.value, "").map_err(|error| self.error(error))
    }

    /// Reads one top-level field, such as `spec`. A missing one reads as an empty mapping.
    pub fn field<T: DeserializeOwned>(&self, name: &str) -> Result<T, ManifestError> {
        from_value(&self.value[name], name).map_err(|error| self.error(error))
    }

    /// Refuses an object of cede's whose group, version or kind is misspelt. It would otherwise be
    /// ignored as another program's.
    fn check_own_kind(&self) -> Result<(), ManifestError> {
        let own_kind = KINDS.contains(&self.kind());
        let near_group =
            self.group().is_empty() || strsim::damerau_levenshtein(self.group(), GROUP) <= 3;
        if self.group() != GROUP && !(own_kind && near_group) {
            return Ok(());
        }
        if self.api_version() != API_VERSION {
            return Err(self.error(FieldError::new(
                "apiVersion",
                format!("write {API_VERSION}"),
            )));
        }
        if !own_kind {
            let fix = nearest(self.kind(), KINDS).map_or_else(
                || format!("its kinds are {}", KINDS.join(", ")),
                |kind| format!("did you mean {kind}?"),
            );
            return Err(self.error(FieldError::new(
                "kind",
                format!("cede has no such kind; {fix}"),
            )));
        }
        self.parse::<Envelope>().map(drop)
    }
}

/// Reads the objects of a file, or of standard input if `path` is `-`.
pub fn read_path(path: &Path) -> Result<Vec<Document>, ManifestError> {
    let (name, source): (String, io::Result<Box<dyn Read>>) = if path == Path::new("-") {
        ("standard input".into(), Ok(Box::new(io::stdin())))
    } else {
        (
            path.display().to_string(),
            File::open(path).map(|file| Box::new(file) as _),
        )
    };
    let file = Place {
        file: name.as_str().into(),
        line: None,
        item: None,
    };
    let largest = memory::largest_file().min(MAX_BYTES);
    if let Ok(metadata) = path.metadata() {
        check_size(metadata.len(), largest, &file)?;
    }
    let mut bytes = Vec::new();
    source
        .and_then(|source| source.take(largest as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            file.error(format!(
                "cannot read it: {error}; give the path of a YAML or JSON file"
            ))
        })?;
    check_size(bytes.len() as u64, largest, &file)?;
    read(&name, &bytes)
}

/// Reads the objects in `bytes`, taking lists apart. `name` is for errors.
pub fn read(name: &str, bytes: &[u8]) -> Result<Vec<Document>, ManifestError> {
    let file = Place {
        file: name.into(),
        line: None,
        item: None,
    };
    check_size(bytes.len() as u64, MAX_BYTES, &file)?;
    let text = encoding::decode(bytes, &file)?;
    let values = syntax::parse(&text, &file)?;
    if values.is_empty() {
        return Err(file.error("it is empty; give it Kubernetes objects in YAML or JSON"));
    }
    let (mut documents, mut memory_left) = (Vec::new(), memory::available() / 3);
    let mut lines = (1..).zip(text.split_inclusive('\n')).peekable();
    let mut values = values.into_iter().peekable();
    while let Some((line, value)) = values.next() {
        let end = values.peek().map_or(usize::MAX, |(next, _)| *next);
        let own_text: String = iter::from_fn(|| lines.next_if(|(number, _)| *number < end))
            .filter(|(number, _)| *number >= line)
            .map(|(_, text)| text)
            .collect();
        unpack(
            Document {
                place: file.at_line(line),
                value,
                text: own_text.into(),
            },
            &mut documents,
            &mut memory_left,
        )?;
    }
    Ok(documents)
}

fn check_size(bytes: u64, largest: usize, file: &Place) -> Result<(), ManifestError> {
    if bytes > MAX_BYTES as u64 {
        return Err(file.error(format!(
            "it is larger than the limit of {} MiB; split it into several files",
            MAX_BYTES >> 20
        )));
    }
    if bytes > largest as u64 {
        return Err(too_much(file));
    }
    Ok(())
}

fn too_much(place: &Place) -> ManifestError {
    place.error(format!(
        "it holds more than there is memory to read; {}",
        memory::FIX
    ))
}

fn unpack(
    mut document: Document,
    documents: &mut Vec<Document>,
    memory_left: &mut usize,
) -> Result<(), ManifestError> {
    let is_list = document.kind().ends_with("List") && document.value.get("items").is_some();
    let items = match &mut document.value {
        Value::Array(items) => std::mem::take(items),
        Value::Object(_) if is_list => match document.value["items"].take() {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            _ => return Err(document.error("items: write a list of objects")),
        },
        _ => {
            check_object(&document)?;
            documents.push(document);
            return Ok(());
        }
    };
    // The API server leaves the type off the items of a list of one kind, such as a JobList.
    let item_kind = document
        .kind()
        .strip_suffix("List")
        .filter(|kind| !kind.is_empty());
    let each = ITEM_BYTES + document.kind().len() + document.api_version().len();
    *memory_left = (memory_left.checked_sub(items.len().saturating_mul(each)))
        .ok_or_else(|| too_much(&document.place))?;
    for (index, mut value) in items.into_iter().enumerate() {
        if let (Some(kind), Some(fields)) = (item_kind, value.as_object_mut()) {
            fields.entry("kind").or_insert_with(|| kind.into());
            fields
                .entry("apiVersion")
                .or_insert_with(|| document.api_version().into());
        }
        let place = Place {
            item: Some(index),
            ..document.place.clone()
        };
        unpack(
            Document {
                place,
                value,
                text: document.text.clone(),
            },
            documents,
            memory_left,
        )?;
    }
    Ok(())
}

fn check_object(document: &Document) -> Result<(), ManifestError> {
    if !document.value.is_object() {
        let problem = "this is not a Kubernetes object; give manifests, or the output of kubectl get with -o yaml";
        return Err(document.place.error(problem));
    }
    if document.kind().is_empty() {
        return Err(document
            .place
            .error("the object has no kind; add one, like `kind: Job`"));
    }
    if document.api_version().is_empty() {
        let example = if KINDS.contains(&document.kind()) {
            API_VERSION
        } else {
            "batch/v1"
        };
        return Err(document.error(format!(
            "it has no apiVersion; add one, like `apiVersion: {example}`"
        )));
    }
    document.check_own_kind()
}
