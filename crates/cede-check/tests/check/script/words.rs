//! The words of one command: names, flags, and `key=value` pairs. A word that nobody takes is an
//! error.

use std::fmt::Debug;
use std::str::FromStr;

use cede_engine::{Labels, Requirement, Span, Test, WorkloadId};

#[derive(Clone)]
pub struct Words(Vec<String>);

impl Words {
    pub fn new(line: &str) -> Self {
        Self(line.split_whitespace().map(str::to_owned).collect())
    }

    pub fn next(&mut self) -> String {
        assert!(!self.0.is_empty(), "a word is missing");
        self.0.remove(0)
    }

    pub fn rest(&mut self) -> Vec<String> {
        std::mem::take(&mut self.0)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.0
            .iter()
            .position(|word| word == name)
            .map(|index| self.0.remove(index))
            .is_some()
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        let index = self
            .0
            .iter()
            .position(|word| word.split_once('=').is_some_and(|(its, _)| its == key))?;
        Some(self.0.remove(index).split_off(key.len() + 1))
    }

    pub fn get<T: FromStr<Err: Debug>>(&mut self, key: &str) -> Option<T> {
        self.text(key).map(|text| parse(&text))
    }

    pub fn span(&mut self, key: &str) -> Option<Span> {
        self.text(key).map(|text| span(&text))
    }

    pub fn list(&mut self, key: &str) -> Vec<String> {
        self.text(key)
            .iter()
            .flat_map(|text| text.split(','))
            .map(str::to_owned)
            .collect()
    }

    /// From `key=name:value,name:value`.
    pub fn labels(&mut self, key: &str) -> Labels {
        self.list(key)
            .iter()
            .map(|pair| halves(pair, ':'))
            .collect()
    }

    pub fn selector(&mut self, key: &str) -> Vec<Requirement> {
        self.labels(key).into_iter().map(equals).collect()
    }

    pub fn finish(self) {
        assert!(self.0.is_empty(), "unknown words {:?}", self.0);
    }
}

pub fn parse<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse()
        .unwrap_or_else(|error| panic!("{text}: {error:?}"))
}

pub fn halves(text: &str, between: char) -> (String, String) {
    let (left, right) = text
        .split_once(between)
        .unwrap_or_else(|| panic!("{text} lacks a {between}"));
    (left.to_owned(), right.to_owned())
}

pub fn equals((key, value): (String, String)) -> Requirement {
    Requirement {
        key,
        test: Test::In(vec![value]),
    }
}

/// Such as `90s`, `1h30m` or `-2d`.
pub fn span(text: &str) -> Span {
    if let Some(positive) = text.strip_prefix('-') {
        return Span::ZERO - span(positive);
    }
    let seconds = |part: &str| {
        let (number, unit) = part.split_at(part.len() - 1);
        let size = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)]
            .into_iter()
            .find(|(name, _)| *name == unit);
        parse::<i64>(number) * size.unwrap_or_else(|| panic!("{text} lacks a unit")).1
    };
    Span::secs(text.split_inclusive(char::is_alphabetic).map(seconds).sum())
}

/// `a/x{1..3}` is three names.
pub fn expand(name: &str) -> Vec<String> {
    let Some((stem, range)) = name.strip_suffix('}').and_then(|name| name.split_once('{')) else {
        return vec![name.to_owned()];
    };
    let (first, last) = range.split_once("..").expect("a range reads {1..3}");
    (parse::<u32>(first)..=parse(last))
        .map(|number| format!("{stem}{number}"))
        .collect()
}

/// `a/x` is a Job, and `a/web#0` a replica of a service.
pub fn id(name: &str) -> WorkloadId {
    let (project, name) = halves(name, '/');
    let kind = match name.split_once('#') {
        Some(("daemon", _)) => "daemonset",
        Some(_) => "service",
        None => "job",
    };
    WorkloadId::new(&project, kind, &name)
}

pub fn short(id: &WorkloadId) -> String {
    match id.parts() {
        Some((project, "job" | "service" | "daemonset", name)) => format!("{project}/{name}"),
        Some((_, kind, name)) => format!("{kind} {name}"),
        None => id.to_string(),
    }
}
