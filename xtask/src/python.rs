//! Tests and lints the Python in the repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::programs::{self, SearchPath};
use crate::{run, training};

pub fn test() -> Result<()> {
    let tests: Vec<PathBuf> = files(Path::new("."))?
        .into_iter()
        .filter(|file| is_named(file, "test_"))
        .filter(|file| !file.starts_with(Path::new(".").join(training::TESTS)))
        .collect();
    if tests.is_empty() {
        return Ok(());
    }
    let mut pytest = Command::new("pytest");
    pytest.env(
        "PATH",
        SearchPath::with(programs::FOR_PYTHON_TESTS)?.joined()?,
    );
    run(set_up_pytest(&mut pytest)?.args(tests))
}

/// Has pytest import the checkout's modules, and leave no files in the checkout.
pub fn set_up_pytest(pytest: &mut Command) -> Result<&mut Command> {
    let modules = fs::canonicalize("python").context("cannot find python/")?;
    Ok(pytest
        .env("PYTHONPATH", modules)
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .args(["-q", "-p", "no:cacheprovider"]))
}

pub fn lint() -> Result<()> {
    let files = files(Path::new("."))?;
    if files.is_empty() {
        return Ok(());
    }
    let path = SearchPath::with(programs::FOR_PYTHON_LINTS)?.joined()?;
    run(Command::new("ruff")
        .env("PATH", &path)
        .args(["check", "--no-cache"])
        .args(&files))?;
    run(Command::new("ruff")
        .env("PATH", &path)
        .args(["format", "--check", "--no-cache"])
        .args(&files))?;
    let source = files.iter().filter(|file| !is_test_code(file));
    run(Command::new("mypy")
        .env("PATH", &path)
        .args(["--strict", "--cache-dir", "target/mypy"])
        .args(source))
}

fn is_named(file: &Path, prefix: &str) -> bool {
    file.file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with(prefix))
}

fn is_test_code(file: &Path) -> bool {
    is_named(file, "test_")
        || is_named(file, "conftest.")
        || file.iter().any(|part| part == "tests")
}

/// The Python files under a directory, but for those in hidden folders, build output and virtual
/// environments.
fn files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in
        fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?
    {
        let entry = entry?;
        let path = entry.path();
        if is_named(&path, ".")
            || ["CACHEDIR.TAG", "pyvenv.cfg"]
                .iter()
                .any(|mark| path.join(mark).exists())
        {
            continue;
        }
        if entry.file_type()?.is_dir() {
            found.extend(files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "py") {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}
