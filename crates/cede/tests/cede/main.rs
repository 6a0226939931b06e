//! Tests of the `cede` binary, as its users run it.

mod exporter;
mod harness;
// Declared here so that a benchmark can include the harness without its tests.
#[path = "harness/tests.rs"]
mod harness_tests;
mod kubernetes;
mod machine;
mod plan;
mod record;
mod reference;
mod simulate;
mod stored;

/// The root of the repository.
fn repository() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
