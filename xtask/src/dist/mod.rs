//! Builds a release, which docs/releases.md describes, and tests it.

mod image;
mod needs;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::files::files_under;
use crate::programs::{self, SearchPath};
use crate::toolchain::Toolchain;
use crate::{end_to_end_tests, executable_of, node_image, output, run};

const DIRECTORY: &str = "target/dist";
/// Tells the test where that is.
const VARIABLE: &str = "CEDE_DIST";
const CHECKSUMS: &str = "SHA256SUMS";
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn build(binary: Option<PathBuf>) -> Result<()> {
    let toolchain = Toolchain::provide()?;
    let path = SearchPath::with(programs::FOR_PACKAGING)?.joined()?;
    let binary = match binary {
        Some(binary) => binary,
        None => executable_of(toolchain.cargo()?.args([
            "build",
            "--release",
            "--locked",
            "--bin",
            "cede",
        ]))?,
    };

    // The last release stays whole until this one is, and may hold the binary.
    let work = std::path::absolute(format!("{DIRECTORY}.partial"))?;
    let release = work.join("release");
    remove(&work)?;
    fs::create_dir_all(&release)?;

    let cede = release.join("cede");
    run(Command::new(toolchain.program("strip"))
        .arg(&binary)
        .arg("-o")
        .arg(&cede))?;
    needs::check(&toolchain, &cede)
        .with_context(|| format!("{} cannot be released", binary.display()))?;
    let version = output(Command::new(&cede).arg("--version"))?;
    ensure!(
        version.trim() == format!("cede {VERSION}"),
        "{} is {}, not cede {VERSION}",
        binary.display(),
        version.trim()
    );

    let archive = release.join(format!("cede-{VERSION}-image.tar"));
    image::build(&cede, &work.join("image"), &archive).context("cannot build the image")?;
    run(Command::new("helm")
        .env("PATH", &path)
        .args(["package", "deploy/helm/cede"])
        .args(["--version", VERSION, "--app-version", VERSION])
        .arg("--destination")
        .arg(&release))?;
    // A build leaves files in its source, and would pack those of an earlier one.
    let source = work.join("wheel");
    fs::create_dir(&source)?;
    run(Command::new("cp")
        .args(["-R", "python", "pyproject.toml", "LICENSE"])
        .arg(&source))?;
    output(
        Command::new("pyproject-build")
            .env("PATH", &path)
            .args(["--wheel", "--outdir"])
            .args([&release, &source]),
    )?;
    write_checksums(&release)?;

    remove(Path::new(DIRECTORY))?;
    fs::rename(&release, DIRECTORY).with_context(|| format!("cannot create {DIRECTORY}"))?;
    remove(&work)?;
    println!("The release is in {DIRECTORY}.");
    Ok(())
}

pub fn test() -> Result<()> {
    let release = std::path::absolute(DIRECTORY)?;
    ensure!(
        release.join(CHECKSUMS).exists(),
        "{DIRECTORY} holds no release; run `cargo xtask dist` first"
    );
    let packages = programs::FOR_CONTROL_PLANE.iter();
    let path = SearchPath::with(packages.chain(programs::FOR_SERVICES))?;
    let image = node_image::provide(&node_image::WHOLE_CLUSTER, &path)
        .context("cannot build the virtual machine for a cluster")?;
    run(end_to_end_tests(&path)?
        .env(node_image::VARIABLE, image)
        .env(VARIABLE, release)
        .args(["--ignored", "--nocapture", "release::"]))
}

fn write_checksums(release: &Path) -> Result<()> {
    let mut files = files_under(release)?;
    files.sort();
    run(Command::new("sha256sum")
        .current_dir(release)
        .args(files.iter().filter_map(|file| file.file_name()))
        .stdout(File::create(release.join(CHECKSUMS))?))
}

fn remove(directory: &Path) -> Result<()> {
    if directory.exists() {
        fs::remove_dir_all(directory)
            .with_context(|| format!("cannot remove {}", directory.display()))?;
    }
    Ok(())
}
