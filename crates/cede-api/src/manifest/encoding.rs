//! Turns a file's bytes into text.

use super::{ManifestError, Place};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// UTF-8, or UTF-16 with a byte-order mark, as text with plain line feeds and no such marks.
pub fn decode(bytes: &[u8], file: &Place) -> Result<String, ManifestError> {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    let mut text = text.into_owned();
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    // UTF-16 without a mark reads as valid UTF-8 that is full of NULs.
    let unreadable = if damaged { '\u{fffd}' } else { '\0' };
    if let Some(at) = text.find(unreadable) {
        let place = file.at_line(line_after(&text.as_bytes()[..at]));
        return Err(place.error(
            "this is not UTF-8 text, nor UTF-16 with a byte-order mark; save the file as UTF-8",
        ));
    }
    // Files that were joined end to end each bring their own mark.
    if text.contains(BYTE_ORDER_MARK) {
        text = text
            .split_inclusive('\n')
            .map(|line| line.trim_start_matches(BYTE_ORDER_MARK))
            .collect();
    }
    Ok(text)
}

/// The line on which the end of `before` lies.
pub fn line_after(before: &[u8]) -> usize {
    before.iter().filter(|byte| **byte == b'\n').count() + 1
}
