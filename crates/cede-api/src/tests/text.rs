//! What is refused of users' text, and how the rest is shown.

use cede_engine::{Labels, Time};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::text::{check_name, check_spec, plain, plain_json, plain_lines};
use crate::{Declared, Layer, ProjectSpecV2, from_value, keys};

const READABLE: [&str; 10] = [
    "محمد عبد الله",
    "שָׂרָה כהן",
    "علی\u{200c}رضا",
    "ශ්\u{200d}රී",
    "葛\u{e0100}城",
    "Zoë O'Neill",
    "👩🏽\u{200d}🔬",
    "❤\u{fe0f}\u{200d}🔥",
    "1\u{fe0f}\u{20e3}",
    "🏴\u{e0067}\u{e0062}\u{e0077}\u{e006c}\u{e0073}\u{e007f}",
];

const HIDDEN: &str = "\u{1b}\u{7f}\u{9b}\u{ad}\u{61c}\u{200b}\u{200c}\u{200d}\u{200e}\u{200f}\u{2028}\
    \u{202a}\u{202e}\u{2060}\u{2066}\u{2069}\u{3164}\u{fe0f}\u{feff}\u{fff9}\u{e0041}";

#[test]
fn names_in_any_script_are_accepted_and_shown_as_they_are() {
    for name in READABLE {
        assert_eq!(check_name(name), Ok(()), "{name}");
        assert_eq!([plain(name), plain_json(name)], [name, name]);
    }
}

#[test]
fn a_hidden_character_is_refused_and_spelt_out() {
    for c in HIDDEN.chars() {
        let (name, code) = (format!("a{c}b"), u32::from(c));
        let problem = check_name(&name).unwrap_err();
        assert!(problem.starts_with(&format!("character 2 is U+{code:04X},")));
        assert_eq!(plain(&name), format!("a\\u{{{code:x}}}b"));
        assert!(plain_json(&json!(name).to_string()).is_ascii());
    }
    assert_eq!(
        plain("ی\u{200c}\u{200c}\u{200c}"),
        "ی\u{200c}\u{200c}\\u{200c}"
    );
    assert_eq!(plain("a\n\tb\r"), "a\\n\\tb\\r");
    assert_eq!(plain_lines("a\r\n\tb\r"), "a\n\tb\\r");
}

#[test]
fn what_is_too_long_is_cut_short() {
    let word = "é".repeat(100_000);
    let expected = format!("no class {}… exists", "é".repeat(60));
    assert_eq!(plain(&format!("no class {word} exists")), expected);
    assert_eq!(plain(&"a ".repeat(100_000)).chars().count(), 10_001);
}

#[test]
fn a_declaration_that_is_refused_as_new_is_still_read_as_stored() {
    let (class, owner) = ("c".repeat(100_000), "ada\u{202e}");
    let one = |key: &str, value: &str| Labels::from([(key.into(), value.into())]);
    let read = |labels, annotations| {
        let layer = Layer {
            labels,
            annotations,
        };
        Declared::read(&[layer], Time::default())
    };
    let (labels, annotations) = (one(keys::PRIORITY_CLASS, &class), one(keys::OWNER, owner));
    let stored = read(Some(&labels), Some(&annotations));
    assert_eq!(stored.faults, []);
    assert_eq!(stored.declarations.class, Some(class));
    assert_eq!(stored.declarations.owner, owner);
    let refused = [read(Some(&labels), None), read(None, Some(&annotations))];
    let refused = refused.map(|one| one.checked().unwrap_err().key);
    assert_eq!(refused, [keys::PRIORITY_CLASS, keys::OWNER]);

    let spec = json!({"submission": {"defaults": {"owner": owner}}});
    let project = from_value::<ProjectSpecV2>(&spec, "spec").unwrap();
    assert_eq!(
        project.to_project("a").unwrap().submission.defaults.owner,
        owner
    );
}

#[test]
fn only_the_new_text_of_a_spec_is_checked() {
    let stored = json!({"overrides": [{"risk": "late\u{202e}"}]});
    let with = |risk: &str| json!({"overrides": [stored["overrides"][0], {"risk": risk}]});
    assert_eq!(check_spec(Some(&stored), &with("two\nlines")), Ok(()));
    for risk in ["\u{1b}[2J", &"long ".repeat(1000)] {
        let fault = check_spec(Some(&stored), &with(risk)).unwrap_err();
        assert_eq!(fault.path, "spec.overrides[1].risk");
    }
    let fault = check_spec(None, &json!({"models": {"a\u{200b}": 1}})).unwrap_err();
    assert_eq!(fault.path, "spec.models");
}

proptest! {
    #[test]
    fn showing_twice_changes_nothing_and_json_keeps_its_value(
        text in "[a1é🏴\"\\\\\n\u{1b}\u{9b}\u{200d}\u{202e}\u{fe0f}\u{e0067}]{0,12}",
    ) {
        let shown = plain(&text);
        prop_assert_eq!(&plain(&shown), &shown);
        let json = plain_json(&format!("{:#}", json!([text])));
        prop_assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), json!([text]));
    }
}
