//! Runs the tests of operators' kinds against their makers' own definitions, which the repository
//! does not hold.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::programs::{self, SearchPath};
use crate::{USAGE, end_to_end_tests, run};

/// Names a folder that has each definition as `PLURAL.GROUP.yaml`. For a kind that is not there, a
/// test uses a definition of its own and leaves a file `KIND.missing`.
const DEFINITIONS: &str = "CEDE_TEST_CRDS";

/// Parts of the names of the tests that use operators' kinds.
const TESTS: [&str; 2] = ["kubernetes::operators::", "provisioning_request"];

pub fn test(args: &[OsString], started_in: &Path) -> Result<()> {
    let sources = data_folders(args, started_in)?;
    let folder = std::path::absolute("target/crds").context("cannot tell the current directory")?;
    if folder.exists() {
        fs::remove_dir_all(&folder)
            .with_context(|| format!("cannot clear {}", folder.display()))?;
    }
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for source in sources {
        unpack(&source.join("crds"), &folder)?;
    }

    // One at a time, since an API server that holds these schemas needs much memory.
    let outcome = run(end_to_end_tests(&SearchPath::with(programs::FOR_TESTS)?)?
        .env(DEFINITIONS, &folder)
        .arg("--include-ignored")
        .args(TESTS));

    let files = files_in(&folder)?;
    let missing = files
        .iter()
        .filter_map(|file| file.file_name()?.to_str()?.strip_suffix(".missing"));
    match missing.collect::<Vec<_>>().as_slice() {
        [] => eprintln!("Every kind that the tests used had its maker's schema."),
        kinds => eprintln!(
            "No real schema was found for {}; the tests used their own.",
            kinds.join(", ")
        ),
    }
    outcome
}

fn data_folders(args: &[OsString], started_in: &Path) -> Result<Vec<PathBuf>> {
    ensure!(
        !args.is_empty(),
        "say where the definitions are, with --data DIR\n{USAGE}"
    );
    let folder = |pair: &[OsString]| match pair {
        [flag, folder] if flag == "--data" => Ok(started_in.join(folder)),
        _ => bail!("expected --data DIR, once for each folder\n{USAGE}"),
    };
    args.chunks(2).map(folder).collect()
}

/// Copies each definition in `source` under its own name. A later one takes the place of an
/// earlier.
fn unpack(source: &Path, folder: &Path) -> Result<()> {
    let mut found = 0;
    for file in files_in(source)? {
        let name = file.to_string_lossy();
        let text = if name.ends_with(".yaml.gz") {
            let output = Command::new("gzip")
                .arg("-dc")
                .arg(&file)
                .output()
                .context("cannot start gzip")?;
            ensure!(
                output.status.success(),
                "cannot unpack {name}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
            String::from_utf8(output.stdout).with_context(|| format!("{name} is not text"))?
        } else if name.ends_with(".yaml") {
            fs::read_to_string(&file).with_context(|| format!("cannot read {name}"))?
        } else {
            continue;
        };
        let defined = defined_name(&text)
            .with_context(|| format!("{name} is not a CustomResourceDefinition"))?;
        fs::write(folder.join(format!("{defined}.yaml")), &text)
            .with_context(|| format!("cannot copy {name}"))?;
        found += 1;
    }
    ensure!(
        found > 0,
        "{} has no file that ends in .yaml or .yaml.gz",
        source.display()
    );
    Ok(())
}

/// The `metadata.name` of a definition, in the layout that their generators write.
fn defined_name(text: &str) -> Option<&str> {
    if !text
        .lines()
        .any(|line| line == "kind: CustomResourceDefinition")
    {
        return None;
    }
    let name = text
        .lines()
        .find_map(|line| line.strip_prefix("  name: "))?;
    if !name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    {
        return None;
    }
    Some(name)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut files = entries
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}
