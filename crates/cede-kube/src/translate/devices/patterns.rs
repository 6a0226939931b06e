//! The `matches` of selectors. The interpreter's own compiles its pattern at every call, and lets
//! it grow to megabytes.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use regex::bytes::{Regex, RegexBuilder};

const MOST_PATTERNS: usize = 16;
const LONGEST_PATTERN: usize = 1024;
/// Kubernetes allows an attribute 64 bytes.
const LONGEST_TEXT: usize = 256;
const MOST_COMPILED_BYTES: usize = 32 << 10;

/// The patterns of one selector, each compiled once.
#[derive(Default)]
pub(super) struct Patterns(Mutex<HashMap<String, Result<Regex, String>>>);

impl Patterns {
    pub fn matches(&self, text: &str, pattern: &str) -> Result<bool, String> {
        if text.len() > LONGEST_TEXT || pattern.len() > LONGEST_PATTERN {
            return Err("the text or the pattern is too long".into());
        }
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= MOST_PATTERNS && !known.contains_key(pattern) {
            return Err(format!("it has more than {MOST_PATTERNS} patterns"));
        }
        let regex = known.entry(pattern.into()).or_insert_with(|| {
            // In Kubernetes too, classes such as `\w` are ASCII, which keeps them small.
            RegexBuilder::new(pattern)
                .unicode(false)
                .size_limit(MOST_COMPILED_BYTES)
                .dfa_size_limit(MOST_COMPILED_BYTES)
                .build()
                .map_err(|error| error.to_string())
        });
        let regex = regex.as_ref().map_err(String::clone)?;
        Ok(regex.is_match(text.as_bytes()))
    }
}
