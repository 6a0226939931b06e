//! What is wrong with a file, where, and how to mend it.

use std::fmt;

/// Users' text in `cause` and `fix` is quoted, with control characters spelt out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct TraceError {
    pub file: String,
    pub line: Option<u64>,
    pub cause: String,
    pub fix: String,
}

impl fmt::Display for TraceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.file, self.cause),
            None => write!(f, "{}: {}", self.file, self.cause),
        }
    }
}

/// What is wrong, before it is known where.
#[derive(Debug)]
pub struct Fault {
    pub cause: String,
    pub fix: String,
}

impl Fault {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    pub fn at(self, file: &str, line: Option<u64>) -> TraceError {
        TraceError {
            file: file.to_owned(),
            line,
            cause: self.cause,
            fix: self.fix,
        }
    }
}

/// A user's text, short and safe enough for a message.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
