//! Turns a file's bytes into text, whichever editor or shell saved it.

use super::{ManifestError, Place};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// UTF-8 or UTF-16, as text with plain line feeds and no byte-order marks.
pub fn decode(bytes: &[u8], file: &Place) -> Result<String, ManifestError> {
    let decoded = match bytes {
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes),
        _ => utf8(bytes),
    };
    let mut text = decoded.map_err(|line| {
        file.at_line(line)
            .error("this is not UTF-8 or UTF-16 text; save the file as UTF-8")
    })?;
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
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

/// The text, or the line of its first fault.
fn utf8(bytes: &[u8]) -> Result<String, usize> {
    str::from_utf8(bytes)
        .map(String::from)
        .map_err(|error| line_after(&bytes[..error.valid_up_to()]))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, usize> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| line_after(text.as_bytes()))?);
    }
    if odd.is_empty() {
        Ok(text)
    } else {
        Err(line_after(text.as_bytes()))
    }
}
