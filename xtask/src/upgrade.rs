//! Upgrades a server of the last release, whose binary is built from the repository's history.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::programs::{self, SearchPath};
use crate::{cache, cargo, end_to_end_tests, output, run};

const RELEASE: &str = "b13ef2a6ca6acd68fca0eb429b302312d1ec29ef";

/// Tells the tests where the release's `cede` is. Its `deploy`, `examples` and `python` lie beside it.
const VARIABLE: &str = "CEDE_RELEASED_BINARY";

pub fn test() -> Result<()> {
    let release = cache::provide(&format!("cede-{RELEASE}"), build)?;
    run(
        end_to_end_tests(&SearchPath::with(programs::FOR_CONTROL_PLANE)?)?
            .env(VARIABLE, release.join("cede"))
            .args(["--ignored", "stored::upgrade::"]),
    )
}

fn build(release: &Path) -> Result<()> {
    let source = release.join("source");
    fs::create_dir_all(&source).with_context(|| format!("cannot create {}", source.display()))?;
    let archive = source.join("source.tar");
    run(Command::new("git")
        .args(["archive", RELEASE, "--output"])
        .arg(&archive))
    .context("cannot read the release from git; in a shallow clone, run `git fetch --unshallow`")?;
    run(Command::new("tar")
        .args(["-xf", "source.tar"])
        .current_dir(&source))?;

    // The build shares this checkout's compiled dependencies, for which it takes on their profile,
    // and puts its binary elsewhere. Cargo keeps apart what a wrapper has compiled, so the
    // release's crates replace none of ours.
    run(cargo()
        .current_dir(&source)
        .env("CARGO_BUILD_BUILD_DIR", build_directory()?)
        .env("RUSTC_WORKSPACE_WRAPPER", "env")
        .args(["build", "--locked", "--workspace", "--bin", "cede"])
        .args(["--target-dir", "target"])
        .arg("--config=profile.dev.incremental=false")
        .arg(r#"--config=profile.dev.package."*".debug-assertions=false"#)
        .arg(r#"--config=profile.dev.package."*".overflow-checks=false"#)
        .arg("--config=profile.dev.package.cede-engine.opt-level=0")
        .arg("--config=profile.dev.package.cede-check.opt-level=0"))?;
    fs::copy(source.join("target/debug/cede"), release.join("cede"))
        .context("cannot keep the release's binary")?;
    for part in ["deploy", "examples", "python"] {
        fs::rename(source.join(part), release.join(part))
            .with_context(|| format!("cannot keep the release's {part}"))?;
    }
    fs::remove_dir_all(&source).with_context(|| format!("cannot remove {}", source.display()))
}

/// Cargo says where it is, because its configuration can move it.
fn build_directory() -> Result<String> {
    let metadata = output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let directory = metadata["build_directory"].as_str();
    Ok(directory.context("cargo names no build directory")?.into())
}
