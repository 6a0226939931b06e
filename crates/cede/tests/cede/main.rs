//! Tests of the `cede` binary, as its users run it.

mod convert;
mod exporter;
mod fuzz;
mod harness;
// Declared here so that a benchmark can include the harness without its tests.
#[path = "harness/tests.rs"]
mod harness_tests;
mod kubernetes;
mod machine;
mod plan;
mod real_cgroups;
mod record;
mod reference;
mod simulate;
mod stored;
mod timeline;

/// The root of the repository.
fn repository() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Whether a table has a row that begins with these words, however wide its columns are.
#[track_caller]
fn assert_row(table: &str, start: &str) {
    let begins_so = |line: &str| {
        let mut words = line.split_whitespace();
        start.split(' ').all(|word| words.next() == Some(word))
    };
    assert!(
        table.lines().any(begins_so),
        "no row begins {start:?} in:\n{table}"
    );
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
