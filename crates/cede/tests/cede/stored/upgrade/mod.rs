//! Upgrades from the last release's own binary. `cargo xtask upgrade` builds that and runs these
//! tests.

mod cluster;
mod machine;

use std::path::PathBuf;

use serde_json::Value;

use crate::harness::elements;

/// The release's `cede`, or a directory of its source such as `python`.
fn released(name: &str) -> PathBuf {
    let binary = std::env::var_os("CEDE_RELEASED_BINARY");
    PathBuf::from(binary.expect("`cargo xtask upgrade` names the release's cede"))
        .with_file_name(name)
}

/// Asserts that each preemption that the release had on record is still there, with the same
/// parties and with every step at its time.
#[track_caller]
fn assert_records_are_kept(before: &Value, after: &Value) {
    for old in elements(before) {
        let new = elements(after).iter().find(|new| new["id"] == old["id"]);
        let new = new.unwrap_or_else(|| panic!("{old:#} is not among {after:#}"));
        let steps = (0..elements(&old["timeline"]).len())
            .flat_map(|at| ["step", "at"].map(|field| format!("/timeline/{at}/{field}")));
        let parties = ["/preemptor", "/victims/0/workload", "/victims/0/cause"];
        for pointer in steps.chain(parties.map(String::from)) {
            let kept = old.pointer(&pointer).expect(&pointer);
            assert_eq!(new.pointer(&pointer), Some(kept), "{pointer} of {new:#}");
        }
    }
}
