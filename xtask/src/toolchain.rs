//! The C compiler and linker of releases, whose output runs on an older glibc than this machine's.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::files::write_script;
use crate::programs::{self, SearchPath};
use crate::{cache, cargo, output};

/// That of RHEL 8 and Debian 10. [`programs::FOR_LINKING`] names it too.
pub const GLIBC: [u32; 2] = [2, 28];

pub const IS_FOR_THIS_MACHINE: bool = cfg!(all(target_os = "linux", target_arch = "x86_64"));

const GCC: &str = "x86_64-conda-linux-gnu-gcc";

pub struct Toolchain {
    gcc: PathBuf,
}

impl Toolchain {
    pub fn provide() -> Result<Self> {
        ensure!(IS_FOR_THIS_MACHINE, "a release needs Linux on x86-64");
        // One on PATH could have any glibc.
        let gcc = SearchPath::with(&[])?
            .provide(&programs::FOR_LINKING)?
            .join(GCC);
        Ok(Self { gcc })
    }

    /// A program such as `strip`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.gcc.with_file_name(GCC.replace("gcc", name))
    }

    /// Cargo, set to compile and link with this toolchain.
    pub fn cargo(&self) -> Result<Command> {
        let mut command = cargo();
        command
            .env("CC", &self.gcc)
            .env("AR", self.program("ar"))
            .env(
                "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER",
                self.linker()?,
            );
        Ok(command)
    }

    /// A script carries the flags, since `RUSTFLAGS` would replace those that a user has configured.
    fn linker(&self) -> Result<PathBuf> {
        let [major, minor] = GLIBC;
        let directory = cache::provide(&format!("linker-glibc-{major}.{minor}"), |directory| {
            fs::create_dir_all(directory)?;
            // Rust asks for the shared unwinder, which is no part of glibc.
            fs::write(directory.join("libgcc_s.a"), "INPUT(-lgcc_eh)\n")?;
            // conda's way to link has the binary look for libraries in the cache. gcc's own does not.
            let specs = output(Command::new(&self.gcc).arg("-dumpspecs"))?;
            let start = specs
                .find("*link_command:")
                .context("gcc has no link_command")?;
            fs::write(directory.join("specs"), &specs[start..])?;
            let (gcc, here) = (self.gcc.display(), directory.display());
            let script =
                format!("#!/bin/sh\nexec '{gcc}' '-specs={here}/specs' '-L{here}' \"$@\"\n");
            write_script(&directory.join("cc"), &script)
        });
        Ok(directory.context("cannot set up the linker")?.join("cc"))
    }
}
