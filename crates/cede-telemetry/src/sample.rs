//! One line of Prometheus's text format.

use std::borrow::Cow;

use cede_engine::Time;

const MOST_LABELS: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Sample<'a> {
    pub name: &'a str,
    pub labels: Vec<(&'a str, Cow<'a, str>)>,
    pub value: f64,
    pub at: Option<Time>,
}

impl<'a> Sample<'a> {
    /// `None` for a comment and for whatever else is not a whole sample.
    pub fn parse(line: &'a str) -> Option<Self> {
        let (name, rest) = split_name(line.trim())?;
        let (labels, rest) = match rest.trim_start().strip_prefix('{') {
            Some(inside) => split_labels(inside)?,
            None if rest.starts_with([' ', '\t']) => (Vec::new(), rest),
            None => return None,
        };
        // An OpenMetrics exemplar follows a `#`.
        let mut words = rest
            .split_ascii_whitespace()
            .take_while(|word| *word != "#");
        let value = words.next()?.parse().ok()?;
        let at = words.next().map(str::parse).transpose().ok()?.map(Time);
        if words.next().is_some() {
            return None;
        }
        Some(Self {
            name,
            labels,
            value,
            at,
        })
    }

    /// The first of these labels that is set. An empty label is the same as none.
    pub fn label(&self, names: &[&str]) -> Option<&str> {
        let named = |name: &&str| {
            self.labels
                .iter()
                .find(|(key, value)| key == name && !value.is_empty())
        };
        names
            .iter()
            .find_map(named)
            .map(|(_, value)| value.as_ref())
    }
}

fn split_name(text: &str) -> Option<(&str, &str)> {
    let end = text
        .find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ':')
        .unwrap_or(text.len());
    if end == 0 || text.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    Some(text.split_at(end))
}

type Labels<'a> = Vec<(&'a str, Cow<'a, str>)>;

/// Reads up to and over the closing brace.
fn split_labels(mut text: &str) -> Option<(Labels<'_>, &str)> {
    let mut labels = Labels::new();
    while labels.len() <= MOST_LABELS {
        if let Some(rest) = text.trim_start().strip_prefix('}') {
            return Some((labels, rest));
        }
        let (name, rest) = split_name(text.trim_start())?;
        let (value, rest) = split_quoted(
            rest.trim_start()
                .strip_prefix('=')?
                .trim_start()
                .strip_prefix('"')?,
        )?;
        if labels.iter().any(|(earlier, _)| *earlier == name) {
            return None;
        }
        labels.push((name, value));
        let rest = rest.trim_start();
        text = if rest.starts_with('}') {
            rest
        } else {
            rest.strip_prefix(',')?
        };
    }
    None
}

/// Reads up to and over the closing quote.
fn split_quoted(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let special = text.find(['"', '\\'])?;
    let (plain, rest) = text.split_at(special);
    if let Some(rest) = rest.strip_prefix('"') {
        return Some((plain.into(), rest));
    }
    let mut value = plain.to_owned();
    let mut chars = rest.chars();
    loop {
        match chars.next()? {
            '"' => return Some((value.into(), chars.as_str())),
            '\\' => match chars.next()? {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            other => value.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn labels_may_hold_the_characters_that_separate_them() {
        let sample =
            Sample::parse(r#"load{a="x,y=z", b = "} \"q\" \\ \n",c="",} 2.5e+01 1700000000000"#)
                .unwrap();
        assert_eq!(
            (sample.name, sample.value, sample.at),
            ("load", 25.0, Some(Time(1_700_000_000_000)))
        );
        assert_eq!(sample.label(&["a"]), Some("x,y=z"));
        assert_eq!(sample.label(&["c", "b"]), Some("} \"q\" \\ \n"));
        assert_eq!(sample.label(&["c", "d"]), None);
    }

    #[test]
    fn labels_and_finite_values_are_optional() {
        assert_eq!(Sample::parse("up\t+Inf\r").unwrap().value, f64::INFINITY);
        assert!(Sample::parse("up{} NaN").unwrap().value.is_nan());
        assert_eq!(Sample::parse(r#"up 1 # {trace="a"} 2"#).unwrap().value, 1.0);
    }

    #[test]
    fn what_is_not_a_whole_sample_is_none() {
        let lines = [
            "",
            "# HELP up Whether it is",
            "A title of 1 line",
            "-----",
            "up",
            "up.5",
            "9up 1",
            r#"up{a="1"}"#,
            r#"up{a="1" 1"#,
            r#"up{a="1} 1"#,
            r#"up{a=1} 1"#,
            r#"up{a="1" b="2"} 1"#,
            r#"up{a="1", ...} 1"#,
            r#"up{a="1",a="2"} 1"#,
            "up 1 soon",
            "up 1 2 3",
        ];
        for line in lines {
            assert_eq!(Sample::parse(line), None, "{line}");
        }
    }

    proptest! {
        #[test]
        fn any_label_value_reads_back(text in any::<String>(), value in -1e12..1e12) {
            let escaped = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
            let line = format!("load{{text=\"{escaped}\",after=\"x\"}} {value}");
            let sample = Sample::parse(&line).unwrap();
            prop_assert_eq!(sample.labels, vec![("text", text.into()), ("after", "x".into())]);
            prop_assert_eq!(sample.value, value);
        }

        #[test]
        fn whatever_parses_starts_with_its_name(line in r#"[a_1{}=",\\ né#.e+-]{0,24}"#) {
            if let Some(sample) = Sample::parse(&line) {
                prop_assert!(!sample.name.is_empty() && line.trim().starts_with(sample.name));
            }
        }
    }
}
