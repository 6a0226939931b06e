//! The indexes of an array, written as Slurm writes them.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The server looks at every job that has not ended in each pass.
pub const LARGEST_ARRAY: usize = 20_000;

/// Such as `0-99`, `1,3,10-20:2` or `0-99%4`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Array {
    text: String,
    pub(crate) indexes: BTreeSet<u32>,
    /// How many may run at once.
    pub(crate) cap: Option<NonZeroU32>,
}

fn unreadable(part: &str) -> String {
    let part: String = part.chars().take(40).collect();
    format!("cannot read {part:?}; write it like 0-99, 1,3,10-20:2, or 0-99%4 for four at once")
}

fn indexes_of(part: &str) -> Result<impl Iterator<Item = u32>, String> {
    let number = |text: &str| text.trim().parse::<u32>().map_err(|_| unreadable(part));
    let (range, step) = part.split_once(':').unwrap_or((part, "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last, step) = (number(first)?, number(last)?, number(step)?);
    if first > last {
        return Err(format!("{first}-{last} is empty; write {last}-{first}"));
    } else if step == 0 {
        return Err("the step after : must be 1 or more".into());
    }
    Ok((first..=last).step_by(step as usize))
}

impl FromStr for Array {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (list, cap) = match text.split_once('%') {
            Some((list, cap)) => {
                let fix = "write 1 or more after %, for how many may run at once";
                (list, Some(cap.trim().parse().map_err(|_| fix)?))
            }
            None => (text, None),
        };
        let mut indexes = Vec::new();
        for part in list.split(',') {
            indexes.extend(indexes_of(part)?.take(LARGEST_ARRAY + 1));
            if indexes.len() > LARGEST_ARRAY {
                return Err(format!(
                    "an array has at most {LARGEST_ARRAY} jobs; submit several, or have each job do more"
                ));
            }
        }
        Ok(Self {
            text: text.into(),
            indexes: indexes.into_iter().collect(),
            cap,
        })
    }
}

impl TryFrom<String> for Array {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Array> for String {
    fn from(array: Array) -> Self {
        array.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexes_are_read_as_slurm_reads_them() {
        let read = |text: &str| {
            let array: Array = text.parse().unwrap();
            (Vec::from_iter(array.indexes), array.cap.map(u32::from))
        };
        assert_eq!(read("0-3%2"), (vec![0, 1, 2, 3], Some(2)));
        assert_eq!(read("7"), (vec![7], None));
        assert_eq!(read("9, 1,4-8:2,1"), (vec![1, 4, 6, 8, 9], None));
        assert_eq!(read("4294967295"), (vec![u32::MAX], None));
        assert_eq!(read("1-20000").0.len(), LARGEST_ARRAY);
    }

    #[test]
    fn a_wrong_array_is_refused_with_its_fix() {
        for (text, words) in [
            ("", "write it like"),
            ("a-b", "write it like"),
            ("-1", "write it like"),
            ("1,,2", "write it like"),
            ("5-1", "write 1-5"),
            ("0-9:0", "1 or more"),
            ("0-9%0", "after %"),
            ("0-9%", "after %"),
            ("0-20000", "at most 20000"),
            ("0-4294967295", "at most 20000"),
        ] {
            let error = text.parse::<Array>().unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }
}
