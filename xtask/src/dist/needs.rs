//! Checks that a binary needs only glibc, and none newer than promised.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::output;
use crate::toolchain::{GLIBC, Toolchain};

const LIBRARIES_OF_GLIBC: [&str; 7] = [
    "ld-linux-x86-64.so.2",
    "libc.so.6",
    "libdl.so.2",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
];

pub fn check(toolchain: &Toolchain, binary: &Path) -> Result<()> {
    let listing = output(
        Command::new(toolchain.program("readelf"))
            .env("LC_ALL", "C")
            .args(["--wide", "--dynamic", "--dyn-syms", "--version-info"])
            .arg(binary),
    )?;
    let faults = faults(&listing);
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(())
}

/// `listing` is what readelf prints.
fn faults(listing: &str) -> Vec<String> {
    let mut faults = Vec::new();
    for line in listing.lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            [_, "(NEEDED)", .., library] => {
                let library = library.trim_matches(['[', ']']);
                if !LIBRARIES_OF_GLIBC.contains(&library) {
                    faults.push(format!("it needs {library}"));
                }
            }
            [_, "(RPATH)" | "(RUNPATH)", .., path] => {
                faults.push(format!("it looks for libraries in {path}"));
            }
            [_, "Name:", version, ..] if !is_old_enough(version) => {
                faults.push(format!("it needs {version}"));
            }
            _ => {}
        }
    }
    // A static binary would pass all the above.
    if !listing.contains(" UND dlopen@") {
        faults.push("it does not use glibc's dlopen, so it cannot load NVML".into());
    }
    faults
}

fn is_old_enough(version: &str) -> bool {
    let numbers = version.strip_prefix("GLIBC_").and_then(|numbers| {
        let numbers = numbers.split('.').map(|number| number.parse().ok());
        numbers.collect::<Option<Vec<u32>>>()
    });
    numbers.is_some_and(|numbers| numbers[..] <= GLIBC[..])
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOUND: &str = "
 0x0000000000000001 (NEEDED)             Shared library: [libdl.so.2]
 0x0000000000000001 (NEEDED)             Shared library: [libc.so.6]
    61: 0000000000000000     0 FUNC    GLOBAL DEFAULT  UND dlopen@GLIBC_2.2.5 (9)
  0x0010:   Name: GLIBC_2.3.4  Flags: none  Version: 12
  0x0020:   Name: GLIBC_2.28  Flags: none  Version: 13
";

    #[test]
    fn only_a_binary_that_needs_no_more_than_the_old_glibc_passes() {
        assert_eq!(faults(SOUND), [""; 0]);
        for (from, to, fault) in [
            ("libdl.so.2", "libgcc_s.so.1", "it needs libgcc_s.so.1"),
            ("GLIBC_2.28", "GLIBC_2.29", "it needs GLIBC_2.29"),
            ("GLIBC_2.28", "GLIBC_ABI_DT_RELR", "it needs GLIBC_ABI"),
            ("(NEEDED)", "(RPATH)", "it looks for libraries in"),
            ("dlopen", "open", "it does not use glibc's dlopen"),
        ] {
            let faults = faults(&SOUND.replacen(from, to, 1));
            assert!(
                matches!(&faults[..], [only] if only.starts_with(fault)),
                "with {to}: {faults:?}"
            );
        }
    }
}
