//! The parsers' values, and fuzzing: no input makes one panic.

mod sharing;
mod text;

use cede_engine::{Fact, Span, Time};
use proptest::prelude::*;
use serde_json::json;

use crate::{
    Duration, ProjectSpec, ProjectSpecV2, Quantity, ReservationSpec, SettingsSpecV2, from_value,
    manifest, parse_time,
};

const MANIFEST: &str = "\
apiVersion: cede.dev/v1alpha1
kind: Project
metadata: {name: vision}
spec:
  quota: {gpus: 8, cpu: 500m, memory: 0.5Gi}
  limit: {monthlyGpuHours: 5000}
  idlePreemption: {enabled: true, threshold: 10, timer: 1h30m}
---
apiVersion: cede.dev/v1alpha1
kind: Settings
metadata: {name: cede}
spec: {monthOffset: \"+02:00\", patience: {high: {urgency: 4, maxWait: 2d}}}
---
apiVersion: cede.dev/v1alpha1
kind: Reservation
metadata: {name: launch}
spec: {project: vision, gpus: 32, gpusPerNode: 8, start: \"2027-01-10T20:00:00Z\"}
";

/// How many of the documents are valid.
fn valid_in(bytes: &[u8]) -> usize {
    let is_valid = |document: &manifest::Document| match document.kind() {
        "Project" => document
            .field::<ProjectSpecV2>("spec")
            .is_ok_and(|spec| spec.to_project(document.name()).is_ok()),
        "Settings" => document
            .field::<SettingsSpecV2>("spec")
            .is_ok_and(|spec| spec.to_settings().is_ok()),
        _ => document.field::<ReservationSpec>("spec").is_ok(),
    };
    manifest::read("file", bytes).map_or(0, |documents| {
        documents.into_iter().filter(is_valid).count()
    })
}

#[test]
fn an_error_in_a_field_names_the_line_of_that_field() {
    let line = |from: &str, to: &str, document: usize, path: &str| {
        let documents = manifest::read("file", MANIFEST.replace(from, to).as_bytes()).unwrap();
        documents[document]
            .error(format!("{path}: it is wrong"))
            .place
            .line
            .unwrap()
    };
    assert_eq!(line("", "", 0, "spec.limit.monthlyGpuHours"), 6);
    assert_eq!(
        line("  limit:", "  # quota: old\n\n  'limit':", 0, "spec.limit"),
        8
    );
    assert_eq!(
        line(
            "{gpus: 8, cpu: 500m, memory: 0.5Gi}",
            "\n    limit: 1",
            0,
            "spec.limit"
        ),
        7
    );
    assert_eq!(line("", "", 2, "spec.gpus"), 17);
    assert_eq!(line("", "", 0, "spec.patience"), 4);
    assert_eq!(line("", "", 1, "no path"), 9);
}

#[test]
fn quantities_are_exact_and_round_up_as_kubernetes_does() {
    let cases = [
        ("8", 8, 8000),
        ("500m", 1, 500),
        ("0.5Gi", 1 << 29, 1000 << 29),
        ("1e3", 1000, 1_000_000),
        ("1.1k", 1100, 1_100_000),
        ("1n", 1, 1),
    ];
    for (text, units, millis) in cases {
        let quantity: Quantity = text.parse().unwrap();
        assert_eq!(
            (quantity.units(), quantity.millis().unwrap()),
            (units, millis),
            "{text}"
        );
    }
    assert_eq!(
        "9007199254740993".parse::<Quantity>().unwrap().units(),
        9_007_199_254_740_993
    );
    for text in ["", "-1", "1GB", "1e99", "99Ei", ".", "１"] {
        assert!(text.parse::<Quantity>().is_err(), "{text}");
    }
}

#[test]
fn durations_need_a_unit() {
    for (text, seconds) in [("90s", 90), ("10m", 600), ("1h30m", 5400), ("2d", 172_800)] {
        assert_eq!(text.parse::<Duration>().unwrap().0, Span::secs(seconds));
    }
    for text in ["", "10", "-1m", "m", "1 month", "99999999999999999999d"] {
        assert!(text.parse::<Duration>().is_err(), "{text}");
    }
}

#[test]
fn the_settings_of_moves_become_facts_and_a_bad_one_names_its_field() {
    let settings =
        |spec| from_value::<SettingsSpecV2>(&spec, "spec").map(|spec| spec.facts().remove(0));
    for (spec, minutes) in [
        (json!({}), 15),
        (json!({"moveMaxLoss": 0}), 0),
        (json!({"moveMaxLoss": "1h"}), 60),
    ] {
        assert_eq!(
            settings(spec).unwrap(),
            Fact::MoveMaxLoss(Span::minutes(minutes))
        );
    }
    for bad in [json!(15), json!("-1m"), json!(false)] {
        let error = settings(json!({"moveMaxLoss": bad}))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("spec.moveMaxLoss: ") && error.contains("with a unit"),
            "{error}"
        );
    }

    let project =
        |moves| from_value::<ProjectSpecV2>(&json!({"protection": {"moves": moves}}), "spec");
    for (moves, refuses) in [
        (json!(null), false),
        (json!(true), false),
        (json!(false), true),
    ] {
        let fact = project(moves).unwrap().facts("a").unwrap().remove(0);
        assert_eq!(
            fact,
            Fact::RefusesMoves {
                project: "a".into(),
                refuses
            }
        );
    }
    let error = project(json!("never")).unwrap_err().to_string();
    assert!(error.starts_with("spec.protection.moves: "), "{error}");
}

#[test]
fn the_first_form_of_a_project_loses_nothing_in_its_successor() {
    let spec = json!({
        "description": "Vision", "members": [{"user": "ada"}], "quota": {"gpus": 8}, "limit": {"gpus": 9},
        "onBudgetSpent": "Suspend", "maxPriority": 100, "submission": {"required": ["owner"]},
        "idlePreemption": {"enabled": false}, "checkpoints": {"requiredContents": ["model"]},
        "protection": {"minRuntime": "1m", "maxInterruptions": 2, "maxCheckpointAge": "1h", "protectedClasses": ["high"]},
    });
    let old = from_value::<ProjectSpec>(&spec, "spec").unwrap();
    assert_eq!(ProjectSpecV2::from(old), from_value(&spec, "spec").unwrap());
}

#[test]
fn manifests_are_read_as_windows_saves_them_and_refused_when_nested_too_deep() {
    let marked = format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n"));
    assert_eq!(valid_in(marked.as_bytes()), 3);
    assert_eq!(
        valid_in(&Vec::from_iter(
            marked.encode_utf16().flat_map(u16::to_le_bytes)
        )),
        3
    );
    for opening in ["[", "{\"a\":"] {
        assert!(manifest::read("file", opening.repeat(100_000).as_bytes()).is_err());
    }
}

#[test]
fn text_in_another_encoding_is_refused_with_its_line() {
    let unmarked = Vec::from_iter(MANIFEST.encode_utf16().flat_map(u16::to_le_bytes));
    let latin = b"kind: Job\r\nmetadata:\r\n  name: caf\xe9\r\n".to_vec();
    for (bytes, line) in [(unmarked, 1), (latin, 3)] {
        let error = manifest::read("file", &bytes).unwrap_err();
        assert_eq!(error.place.line, Some(line), "{error}");
        assert!(error.problem.ends_with("save the file as UTF-8"), "{error}");
    }
}

#[test]
fn a_no_break_space_is_named_as_the_cause() {
    let text = "apiVersion: v1\nkind:\u{a0}Pod\nspec: {}\n";
    let error = manifest::read("file", text.as_bytes()).unwrap_err();
    assert!(error.problem.contains("no-break space"), "{error}");
}

#[test]
fn an_error_names_the_line_of_its_field() {
    let yaml = "\
kind: Pod
apiVersion: v1
spec: {}
---
# The second.
kind: Job
apiVersion: batch/v1
metadata:
  labels:
    cede: null
    cede.example/class: high
spec:
  note: |
    quota: not a field
  quota: {cpu: 1.5, 7: true,
    gpus: -2}
  classes:
  - name: low
  - name: high
    weight: 3
---
kind: Pod
apiVersion: v1
";
    let json = "\
{\"kind\": \"Pod\", \"apiVersion\": \"v1\"}
{
\t\"kind\": \"Job\", \"apiVersion\": \"batch/v1\",
\t\"spec\": {\"a\": 1,
\t\t\"b\": 2}
}
{\"kind\": \"Pod\", \"apiVersion\": \"v1\"}";
    for (text, path, line) in [
        (yaml, "apiVersion", 7),
        (yaml, "metadata.labels.cede.example/class", 11),
        (yaml, "spec.quota", 15),
        (yaml, "spec.quota.gpus", 16),
        (yaml, "spec.classes[1].weight", 20),
        (yaml, "spec.classes[1].missing", 19),
        (yaml, "spec.quotas", 12),
        (yaml, "no path at all", 6),
        (json, "spec.b", 5),
    ] {
        let documents = manifest::read("file", text.as_bytes()).unwrap();
        let error = documents[1].error(format!("{path}: it is wrong"));
        assert_eq!(error.place.line, Some(line), "{path}");
    }
}

proptest! {
    #[test]
    fn a_duration_reads_back_as_it_is_shown(seconds in 0..400_000_000_i64) {
        prop_assert_eq!(Span::secs(seconds).to_string().parse::<Duration>().unwrap().0, Span::secs(seconds));
    }

    #[test]
    fn a_time_reads_back_as_it_is_shown(seconds in 0..9_000_000_000_i64) {
        prop_assert_eq!(parse_time(&Time::from_secs(seconds).to_string()).unwrap(), Time::from_secs(seconds));
    }

    #[test]
    fn whatever_is_accepted_as_a_quantity_is_consistent(text in "[+-]?[0-9]{0,25}\\.?[0-9]{0,25}([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,12}|\\PC)?") {
        let _ = (text.parse::<Duration>(), parse_time(&text));
        if let Ok(quantity) = text.parse::<Quantity>() && let Ok(millis) = quantity.millis() {
            prop_assert_eq!(millis.div_ceil(1000), quantity.units());
        }
    }

    #[test]
    fn a_damaged_manifest_causes_no_panic(edits in prop::collection::vec((0..MANIFEST.len(), "[-:{}\\[\\]&*!|\n\t\"'0 ]{0,3}|9{19}|\\PC"), 1..4)) {
        let mut bytes = MANIFEST.as_bytes().to_vec();
        for (at, text) in edits {
            let at = at.min(bytes.len() - 1);
            bytes.splice(at..=at, text.bytes());
        }
        valid_in(&bytes);
    }
}
