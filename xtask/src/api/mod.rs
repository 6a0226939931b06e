//! Checks that the libraries keep every public item of the last release.
//!
//! Each promise to callers is one line of text. `xtask/released/` holds the lines of the release, and
//! all of them must still be among today's.

mod promises;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{cargo, run};

const RELEASED: &str = "xtask/released";
const RUSTDOC_FLAGS: &str =
    "-Z unstable-options --output-format json --document-hidden-items --cap-lints allow";

/// When this is set, cargo is running xtask in place of rustdoc.
pub const AS_RUSTDOC: &str = "CEDE_XTASK_AS_RUSTDOC";

pub fn check() -> Result<()> {
    let today = promises_of(Path::new("."))?;
    let (mut kept, mut broken) = (0, 0);
    for entry in fs::read_dir(RELEASED).with_context(|| format!("cannot list {RELEASED}"))? {
        let file = entry?.path();
        let library = file.file_stem().unwrap_or_default().to_string_lossy();
        let today = today
            .get(library.as_ref())
            .with_context(|| format!("the released library {library} is gone; put it back"))?;
        let released =
            fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let breaks = breaks(&released, today);
        for fault in &breaks {
            eprintln!("{library}::{fault}");
        }
        broken += breaks.len();
        kept += released.lines().count() - breaks.len();
    }
    ensure!(
        broken == 0,
        "{broken} released items are gone or changed; restore them, and put what is new beside them"
    );
    println!("all {kept} released items are unchanged");
    Ok(())
}

/// Replaces the listing with that of the release which is checked out in `checkout`.
pub fn record(checkout: &Path) -> Result<()> {
    fs::create_dir_all(RELEASED).with_context(|| format!("cannot create {RELEASED}"))?;
    for (library, promises) in promises_of(checkout)? {
        let file = Path::new(RELEASED).join(library).with_extension("txt");
        let text: String = promises.into_iter().map(|line| line + "\n").collect();
        fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

/// Rustdoc's JSON is unstable. Unlocking it for all of cargo would rebuild every dependency whose
/// build script watches `RUSTC_BOOTSTRAP`, so only rustdoc gets that variable.
pub fn rustdoc(args: &[OsString]) -> Result<()> {
    let status = unstable_rustdoc()
        .args(args)
        .status()
        .context("cannot start rustdoc")?;
    ensure!(status.success(), "rustdoc ended with {status}");
    Ok(())
}

fn unstable_rustdoc() -> Command {
    let mut rustdoc = Command::new("rustdoc");
    rustdoc.env("RUSTC_BOOTSTRAP", "1");
    rustdoc
}

/// The lines of `released` that are not among `today`, each with what stands in its place.
fn breaks(released: &str, today: &BTreeSet<String>) -> Vec<String> {
    // A line starts with an item's path and a word for the kind of promise.
    fn subject(line: &str) -> impl Iterator<Item = &str> {
        line.split([' ', '(', '<']).take(2)
    }
    let known = BTreeSet::from_iter(released.lines());
    let mut breaks = Vec::new();
    for line in released.lines().filter(|line| !today.contains(*line)) {
        let successor = today
            .iter()
            .find(|new| subject(new).eq(subject(line)) && !known.contains(new.as_str()));
        breaks.push(match successor {
            Some(new) => format!("{line}\n    is now {new}"),
            None => format!("{line}\n    no longer holds"),
        });
    }
    breaks
}

/// By library.
fn promises_of(checkout: &Path) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let metadata = metadata(checkout)?;
    let target = metadata["target_directory"]
        .as_str()
        .context("cargo names no target directory")?;
    // With `--examples` the dependencies get the features that they have under clippy, so what it
    // built is used again.
    run(cargo()
        .current_dir(checkout)
        .env("RUSTDOC", env::current_exe()?)
        .env(AS_RUSTDOC, "1")
        .env("RUSTDOCFLAGS", RUSTDOC_FLAGS)
        .args(["doc", "--workspace", "--lib", "--examples"])
        .args(["--no-deps", "--locked"]))?;
    let mut promises = BTreeMap::new();
    for library in libraries(&metadata) {
        let file = Path::new(target).join(format!("doc/{library}.json"));
        promises.insert(library, promises_in(&file)?);
    }
    Ok(promises)
}

fn promises_in(file: &Path) -> Result<BTreeSet<String>> {
    let json = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let library = serde_json::from_slice(&json).with_context(|| {
        format!(
            "{} is not in format {}; give xtask the rustdoc-types that matches this toolchain",
            file.display(),
            rustdoc_types::FORMAT_VERSION
        )
    })?;
    Ok(promises::of(&library))
}

fn metadata(checkout: &Path) -> Result<Value> {
    let output = cargo()
        .current_dir(checkout)
        .args(["metadata", "--no-deps", "--format-version", "1"])
        .output()
        .with_context(|| format!("cannot run cargo in {}", checkout.display()))?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn libraries(metadata: &Value) -> Vec<String> {
    fn list(value: &Value) -> &[Value] {
        value.as_array().map_or(&[], Vec::as_slice)
    }
    list(&metadata["packages"])
        .iter()
        .flat_map(|package| list(&package["targets"]))
        .filter(|target| target["kind"][0] == "lib")
        .filter_map(|target| target["name"].as_str().map(String::from))
        .collect()
}
