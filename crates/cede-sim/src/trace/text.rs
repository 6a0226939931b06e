//! From a file's bytes to text with plain line ends.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::Fault;

const MAX_MEBIBYTES: u64 = 256;

pub fn read(path: &Path) -> Result<String, Fault> {
    let limit = MAX_MEBIBYTES << 20;
    let too_large = || {
        Fault::new(
            format!("it is larger than {MAX_MEBIBYTES} MiB"),
            "replay a shorter period",
        )
    };
    let unreadable = |error| {
        Fault::new(
            format!("cannot read it: {error}"),
            "give the path of a readable CSV file",
        )
    };
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > limit {
        return Err(too_large());
    }
    // A pipe has no length until it is read.
    let mut bytes = Vec::new();
    if file
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)? as u64
        > limit
    {
        return Err(too_large());
    }
    decode(&bytes)
}

fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let (text, _, damaged) = likely_encoding(bytes).decode(bytes);
    if damaged || text.contains('\0') {
        return Err(Fault::new(
            "it is not text, or it is damaged",
            "unpack it, or save it as CSV in UTF-8",
        ));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// A byte-order mark overrules this. Headers are ASCII, so UTF-16 shows in the first character.
fn likely_encoding(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [0, 1..=127, ..] => UTF_16BE,
        [1..=127, 0, ..] => UTF_16LE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    }
}
