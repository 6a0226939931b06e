//! Runs real training frameworks under a real `cede serve`. They are too heavy for the default tests.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::programs::{self, SearchPath};
use crate::{cargo, executable_of, python, run};

pub const TESTS: &str = "python/tests/training";

/// Tells the tests which `cede` to run. If it is set already, none is built.
const BINARY: &str = "CEDE_BINARY";

pub fn test(name: Option<&OsString>) -> Result<()> {
    let python = python_with_frameworks()?;
    let binary = match env::var_os(BINARY) {
        Some(binary) => binary.into(),
        None => executable_of(cargo().args([
            "build",
            "--locked",
            "--package",
            "cede",
            "--bin",
            "cede",
        ]))?,
    };
    ensure!(
        binary.is_absolute() && binary.is_file(),
        "{BINARY} is {}; set it to the absolute path of a cede binary, or unset it",
        binary.display()
    );
    let mut pytest = Command::new(python);
    python::set_up_pytest(pytest.args(["-m", "pytest"]))?
        .env(BINARY, binary)
        .arg(TESTS);
    if let Some(name) = name {
        pytest.arg("-k").arg(name);
    }
    run(&mut pytest)
}

fn python_with_frameworks() -> Result<PathBuf> {
    let torchrun = SearchPath::with(programs::FOR_TRAINING)?
        .find("torchrun")
        .context("torchrun was installed and cannot be found")?;
    let python = torchrun.with_file_name("python3");
    run(Command::new(&python).args(["-c", "import accelerate, lightning, pytest, transformers"]))
        .with_context(|| {
        format!(
            "the Python beside {} lacks what the tests need; install pytest, lightning, \
                 transformers and accelerate there, or take that directory off PATH",
            torchrun.display()
        )
    })?;
    Ok(python)
}
