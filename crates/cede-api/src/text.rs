//! Users' text: what is refused when it comes in, and how any of it is shown harmlessly.
//!
//! A *hidden* character is one that steers a terminal, reorders the text around it or cannot be seen.
//! The joiners, selectors and tags with which scripts and emoji are written are not hidden where they
//! do that job.

use std::collections::BTreeSet;
use std::fmt::Write;

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;
use serde_json::Value;

use crate::FieldError;

/// The longest name of Kubernetes, in characters.
pub const LONGEST_NAME: usize = 253;
/// The longest description, purpose or risk, in characters.
pub const LONGEST_TEXT: usize = 4096;

/// No language has a longer word than this, so one that is longer is cut short when shown.
const LONGEST_WORD: usize = 1000;
/// How much of such a word is shown.
const WORD_SHOWN: usize = 60;
/// The most that is shown of one cell, value or message.
const LINE_SHOWN: usize = 10_000;
/// Tags after this spell the flag of a region, such as Wales.
const BLACK_FLAG: char = '\u{1f3f4}';

fn is_ignorable(c: char) -> bool {
    !c.is_ascii() && CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c)
}

/// Each character, and whether it is hidden.
fn marked(text: &str) -> impl Iterator<Item = (char, bool)> {
    // The last character that can be seen, and how many that cannot have followed it.
    let (mut base, mut unseen) = (' ', 0_usize);
    text.chars().map(move |c| {
        if !is_ignorable(c) {
            let steers = matches!(c, '\u{2028}' | '\u{2029}' | '\u{fff9}'..='\u{fffb}');
            let is_hidden = steers || c.is_control();
            (base, unseen) = (if is_hidden { ' ' } else { c }, 0);
            return (c, is_hidden);
        }
        unseen += 1;
        let has_a_job = match c {
            // Joiners, as in Persian and in emoji, where one may follow a selector.
            '\u{200c}' | '\u{200d}' => !base.is_ascii() && unseen <= 2,
            // Selectors of a variant. Of ASCII, only what is on a keycap has one.
            '\u{fe00}'..='\u{fe0f}' | '\u{180b}'..='\u{180f}' | '\u{e0100}'..='\u{e01ef}' => {
                (!base.is_ascii() || matches!(base, '0'..='9' | '#' | '*')) && unseen == 1
            }
            '\u{e0020}'..='\u{e007f}' => base == BLACK_FLAG && unseen <= 8,
            _ => false,
        };
        if !has_a_job {
            base = ' ';
        }
        (c, !has_a_job)
    })
}

fn lays_out(c: char) -> bool {
    matches!(c, '\n' | '\t')
}

/// Spells out the hidden characters that are not `kept`, and cuts short words that are too long.
fn spelt_out(text: &str, kept: fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(text.len());
    let (mut letters, mut cut_at) = (0, 0);
    for (c, is_hidden) in marked(text) {
        let is_in_word = c.is_alphanumeric() || matches!(c, '-' | '_' | '.');
        letters = if is_in_word { letters + 1 } else { 0 };
        if letters == WORD_SHOWN + 1 {
            cut_at = shown.len();
        }
        if letters == LONGEST_WORD + 1 {
            shown.truncate(cut_at);
            shown.push('…');
        } else if letters > LONGEST_WORD {
            continue;
        } else if is_hidden && !kept(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// `text` on one line and of a bounded length, with hidden characters spelt out like `\u{202e}`.
pub fn plain(text: &str) -> String {
    let mut shown = spelt_out(text, |_| false);
    if let Some((end, _)) = shown.char_indices().nth(LINE_SHOWN) {
        shown.truncate(end);
        shown.push('…');
    }
    shown
}

/// [`plain`] for a whole page or table, which keeps its lines, its tabs and its length.
pub fn plain_lines(text: &str) -> String {
    spelt_out(&text.replace("\r\n", "\n"), lays_out)
}

/// The same JSON value, with hidden characters written as escapes. `json` is a serialiser's output,
/// so any that are not white space are inside strings.
pub fn plain_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for (c, is_hidden) in marked(json) {
        if is_hidden && !c.is_ascii_whitespace() {
            for unit in c.encode_utf16(&mut [0; 2]) {
                // Writing to a string cannot fail.
                let _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(c);
        }
    }
    shown
}

fn check(text: &str, longest: usize, kept: fn(char) -> bool) -> Result<(), String> {
    let length = text.chars().count();
    if length > longest {
        return Err(format!(
            "it has {length} characters; shorten it to at most {longest}"
        ));
    }
    let mut places = (1..).zip(marked(text));
    match places.find(|(_, (c, is_hidden))| *is_hidden && !kept(*c)) {
        Some((place, (c, _))) => Err(format!(
            "character {place} is U+{:04X}, which cannot be seen or changes how text is shown; remove it",
            u32::from(c)
        )),
        None => Ok(()),
    }
}

/// Refuses a name or a label that is longer than [`LONGEST_NAME`] or has a hidden character. The error
/// is the problem and its fix, to follow the name of the flag or the field.
///
/// Call it on what is new, and never on what is stored.
pub fn check_name(name: &str) -> Result<(), String> {
    check(name, LONGEST_NAME, |_| false)
}

/// Refuses a spec in which a key or a string is longer than [`LONGEST_TEXT`] or has a hidden character.
/// One that the spec had `before` passes, so that a stored object can still be changed.
pub fn check_spec(before: Option<&Value>, after: &Value) -> Result<(), FieldError> {
    let mut known = BTreeSet::new();
    each_text(before.unwrap_or(&Value::Null), &mut |text| {
        known.insert(text);
        Ok(())
    })?;
    each_text(after, &mut |text| {
        if known.contains(text) {
            return Ok(());
        }
        check(text, LONGEST_TEXT, |c| lays_out(c) || c == '\r')
    })
    .map_err(|fault| fault.under("spec"))
}

/// Visits keys and strings until one is refused. A key is refused at the path of its mapping.
fn each_text<'a>(
    value: &'a Value,
    visit: &mut impl FnMut(&'a str) -> Result<(), String>,
) -> Result<(), FieldError> {
    match value {
        Value::String(text) => visit(text).map_err(|problem| FieldError::new("", problem)),
        Value::Array(items) => items.iter().enumerate().try_for_each(|(index, item)| {
            each_text(item, visit).map_err(|fault| fault.under(&format!("[{index}]")))
        }),
        Value::Object(fields) => fields.iter().try_for_each(|(key, field)| {
            visit(key).map_err(|problem| FieldError::new("", format!("in a key, {problem}")))?;
            each_text(field, visit).map_err(|fault| fault.under(key))
        }),
        _ => Ok(()),
    }
}
