//! Tests of the `cede` binary, as its users run it.

mod harness;
// Declared here so that a benchmark can include the harness without its tests.
#[path = "harness/tests.rs"]
mod harness_tests;
