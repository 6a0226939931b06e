//! Each test edits a small library and has the real rustdoc read it.

use super::*;

const RELEASE: &str = "
    mod inner {
        #[derive(Clone)]
        pub struct Plan { pub next: u32 }
    }
    pub use inner::Plan;
    pub struct Engine { plans: u8 }
    impl Engine {
        pub fn plan(&mut self, now: u64) -> Plan { loop {} }
    }
    pub enum Action { Start { pods: u32 }, Stop }
    #[non_exhaustive]
    pub enum Closure { Cordoned }
    pub trait Driver {
        fn observe(&self);
        fn rest(&self) {}
    }
    pub fn escaped(text: &str) {}
";

fn promises(source: &str) -> BTreeSet<String> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("sample.rs"), source).unwrap();
    run(unstable_rustdoc()
        .args(RUSTDOC_FLAGS.split(' '))
        .current_dir(directory.path())
        .args(["--edition", "2024", "sample.rs"]))
    .unwrap();
    promises_in(&directory.path().join("doc/sample.json")).unwrap()
}

fn breaks_after(edits: &[(&str, &str)]) -> String {
    let mut source = RELEASE.to_owned();
    for (old, new) in edits {
        assert!(source.contains(old), "{old}");
        source = source.replace(old, new);
    }
    let released = Vec::from_iter(promises(RELEASE)).join("\n");
    breaks(&released, &promises(&source)).join("\n")
}

#[test]
fn a_removed_item_is_named() {
    assert_eq!(
        breaks_after(&[("pub fn escaped", "fn escaped")]),
        "escaped fn(&str)\n    no longer holds"
    );
}

#[test]
fn an_added_field_is_named() {
    assert_eq!(
        breaks_after(&[("pub next: u32", "pub next: u32, pub more: bool")]),
        "Plan has only {next}\n    is now Plan has only {more, next}"
    );
}

#[test]
fn each_change_that_breaks_a_caller_is_found() {
    for (old, new, broken) in [
        ("pub next: u32", "pub next: u32, own: u8", "Plan has only"),
        ("pub next: u32", "pub next: u64", "Plan::next field u32"),
        ("#[derive(Clone)]", "", "Plan impl Clone for Plan"),
        ("plans: u8", "plans: *mut u8", "Engine impl Send for Engine"),
        (
            "now: u64",
            "now: i64",
            "Engine::plan method(&mut Self, u64)",
        ),
        ("Stop }", "Stop, Move }", "Action has only {Start, Stop}"),
        ("Stop }", "Stop(u8) }", "Action::Stop has no fields"),
        ("pods: u32", "pods: u32, at: u8", "Action::Start has only"),
        ("pub enum A", "#[non_exhaustive] pub enum A", "Action has"),
        ("rest(&self) {}", "rest(&self);", "Driver requires only"),
        ("fn rest", "fn new(&self); fn rest", "Driver requires only"),
        ("trait Driver", "trait Driver: Send", "Driver trait"),
    ] {
        let breaks = breaks_after(&[(old, new)]);
        assert!(breaks.contains(broken), "{new}: {breaks}");
    }
}

#[test]
fn additions_and_moves_break_nothing() {
    let breaks = breaks_after(&[
        ("mod inner", "pub mod v1"),
        ("pub use inner::Plan", "pub use v1::*"),
        ("-> Plan", "-> crate::v1::Plan"),
        ("derive(Clone)", "derive(Clone, Debug)"),
        ("plans: u8", "count: u64, stops: u8"),
        ("now: u64", "at: u64"),
        ("Cordoned", "Cordoned, Down"),
        ("fn rest", "fn new(&self) {} fn rest"),
        ("pub fn escaped", "pub fn new() {} pub const fn escaped"),
    ]);
    assert_eq!(breaks, "");
}
