//! `cede reference`, and the page that it generates.

use crate::harness::cede;
use crate::repository;

#[test]
fn the_reference_is_what_the_code_generates() {
    let page = std::fs::read_to_string(repository().join("docs/reference.md")).unwrap();
    assert!(
        page == cede(&["reference"]).success(),
        "run `cargo run -- reference > docs/reference.md`"
    );
}
