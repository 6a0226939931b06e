//! From a file's bytes to text with plain line ends.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use cede_api::memory;
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

use super::Fault;

const MAX_MEBIBYTES: u64 = 256;

pub fn read(path: &Path) -> Result<String, Fault> {
    // Splitting a row takes a word for each of its cells, which may be a byte long.
    let limit = (MAX_MEBIBYTES << 20).min(memory::largest_file() as u64 / 4);
    let too_large = |bytes: u64| {
        if bytes <= MAX_MEBIBYTES << 20 {
            return Fault::new("it holds more than there is memory to read", memory::FIX);
        }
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
    let length = file.metadata().map_err(unreadable)?.len();
    if length > limit {
        return Err(too_large(length));
    }
    // A pipe has no length until it is read.
    let mut bytes = Vec::new();
    let length = file
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)? as u64;
    if length > limit {
        return Err(too_large(length));
    }
    decode(&bytes)
}

fn decode(bytes: &[u8]) -> Result<String, Fault> {
    // Spreadsheets save CSV in the system's code page. A byte-order mark overrules the guess.
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    let (text, _, damaged) = detector.guess(None, Utf8Detection::Allow).decode(bytes);
    if damaged || text.contains('\0') {
        return Err(Fault::new(
            "it is not text, or is damaged, or is UTF-16 without a byte-order mark",
            "unpack it, or save it as CSV in UTF-8",
        ));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
