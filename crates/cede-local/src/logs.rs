//! Reading a job's output, be it in the data directory or in a file of its owner's choice.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;

const LARGEST_CHUNK: u64 = 1 << 20;
const BLOCK: u64 = 64 << 10;

/// The name of a job's file. In `pattern`, `%j` stands for the job's name, `%a` for its index in its
/// array, and `%%` for `%`.
pub(crate) fn fill_in(pattern: &str, name: &str, index: Option<u32>) -> String {
    let index = index.map(|index| index.to_string()).unwrap_or_default();
    let filled = |part: &str| part.replace("%a", &index).replace("%j", name);
    Vec::from_iter(pattern.split("%%").map(filled)).join("%")
}

pub(crate) fn fault_in(pattern: &str, is_array: bool) -> Option<String> {
    let placeholders = pattern.replace("%%", "");
    let is_known = |rest: &str| rest.starts_with(['j', 'a']);
    let fault = if pattern.is_empty() || pattern.ends_with('/') || pattern.contains('\0') {
        "name a file, like train.log"
    } else if !placeholders.split('%').skip(1).all(is_known) {
        "write %j for the job's name, %a for its index in its array, and %% for %"
    } else if is_array && !placeholders.contains("%a") {
        "an array's jobs would all write to one file; put %a, their index, in its name"
    } else if !is_array && placeholders.contains("%a") {
        "%a is the index in an array; leave it out, or give --array"
    } else {
        return None;
    };
    Some(format!("--log-file: {fault}"))
}

/// Where what is kept of a log begins. The start of one that has grown too long is a hole.
fn first_kept(log: &File) -> u64 {
    rustix::fs::seek(log, SeekFrom::Data(0)).unwrap_or(0)
}

/// As much from `offset` on as is worth sending at once. It is empty at the log's end.
pub fn chunk(mut log: &File, offset: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    log.seek(io::SeekFrom::Start(offset))?;
    log.take(LARGEST_CHUNK).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Where to begin reading a log: at its last `tail` lines, or else at all that is kept.
pub fn start(log: &File, tail: Option<u64>) -> io::Result<u64> {
    tail.map_or_else(|| Ok(first_kept(log)), |lines| start_of_tail(log, lines))
}

fn start_of_tail(log: &File, lines: u64) -> io::Result<u64> {
    let (first, length) = (first_kept(log), log.metadata()?.len());
    if lines == 0 {
        return Ok(length);
    }
    // A newline at the very end closes the last line, and begins none.
    let (mut end, mut left) = (length.saturating_sub(1), lines);
    while end > first {
        let start = end.saturating_sub(BLOCK).max(first);
        let mut block = vec![0; (end - start) as usize];
        log.read_exact_at(&mut block, start)?;
        for (at, _) in block
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, byte)| **byte == b'\n')
        {
            left -= 1;
            if left == 0 {
                return Ok(start + at as u64 + 1);
            }
        }
        end = start;
    }
    Ok(first)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_tail_is_the_last_lines_whether_or_not_the_last_is_closed() {
        let tail = |text: &str, lines| {
            let mut log = tempfile::tempfile().unwrap();
            log.write_all(text.as_bytes()).unwrap();
            text[start_of_tail(&log, lines).unwrap() as usize..].to_owned()
        };
        assert_eq!(tail("a\nb\nc\n", 2), "b\nc\n");
        assert_eq!(tail("a\nb\nc", 2), "b\nc");
        assert_eq!(tail("a\nb\n", 5), "a\nb\n");
        assert_eq!(tail("a\n\n\n", 1), "\n");
        assert_eq!(
            (tail("a\n", 0), tail("", 3)),
            (String::new(), String::new())
        );
        let long = "x".repeat(3 * BLOCK as usize);
        assert_eq!(tail(&format!("a\n{long}\nb\n"), 2), format!("{long}\nb\n"));
    }

    #[test]
    fn a_files_name_takes_the_jobs_name_and_index() {
        assert_eq!(
            fill_in("out/%j-%a.100%%a", "sweep", Some(7)),
            "out/sweep-7.100%a"
        );
        assert_eq!(fault_in("%j-%a", true), None);
        for (pattern, is_array) in [
            ("%j.log", true),
            ("%%a", true),
            ("%a", false),
            ("%x", false),
            ("a%", false),
            ("", false),
        ] {
            assert!(fault_in(pattern, is_array).is_some(), "{pattern}");
        }
    }
}
