//! Upgrades a server of the last release, whose binary is built from the repository's history.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::programs::SearchPath;
use crate::{cache, cargo, end_to_end_tests, run};

const RELEASE: &str = "b13ef2a6ca6acd68fca0eb429b302312d1ec29ef";

/// Tells the tests where the release's `cede` is.
const VARIABLE: &str = "CEDE_RELEASED_BINARY";

pub fn test() -> Result<()> {
    let release = cache::provide(&format!("release-{RELEASE}"), build)?;
    run(end_to_end_tests(&SearchPath::with(&[])?)?
        .env(VARIABLE, release.join("cede"))
        .args(["--ignored", "stored::upgrade::"]))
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

    // The build shares this checkout's compiled dependencies, and puts its binary elsewhere. Cargo
    // keeps apart what a wrapper has compiled, so the release's crates replace none of ours.
    run(cargo()
        .current_dir(&source)
        .env("CARGO_BUILD_BUILD_DIR", build_directory()?)
        .env("RUSTC_WORKSPACE_WRAPPER", "env")
        .args(["build", "--locked", "--workspace", "--bin", "cede"])
        .args(["--target-dir", "target"])
        .arg("--config=profile.dev.incremental=false")
        .arg("--config=profile.dev.package.cede-engine.opt-level=0")
        .arg("--config=profile.dev.package.cede-check.opt-level=0"))?;
    fs::copy(source.join("target/debug/cede"), release.join("cede"))
        .context("cannot keep the release's binary")?;
    fs::remove_dir_all(&source).with_context(|| format!("cannot remove {}", source.display()))
}

/// Cargo says where it is, because its configuration can move it.
fn build_directory() -> Result<String> {
    let asked = cargo()
        .args(["metadata", "--no-deps", "--format-version=1"])
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start cargo")?;
    ensure!(asked.status.success(), "cannot read the workspace");
    let metadata: Value = serde_json::from_slice(&asked.stdout)?;
    let directory = metadata["build_directory"].as_str();
    Ok(directory.context("cargo names no build directory")?.into())
}
