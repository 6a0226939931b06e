//! Unpacks Debian's packages into directories. It installs nothing, needs no root, and leaves the
//! state of this machine's apt alone, so every machine gets the same release whichever it runs
//! itself.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::{output, run};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const MIRROR: &str = "http://deb.debian.org/debian";

pub struct Debian {
    state: PathBuf,
}

impl Debian {
    /// Fetches a release's index into `state`, a directory that this creates.
    pub fn open(release: &str, state: &Path) -> Result<Self> {
        ensure!(
            Path::new(KEYRING).exists(),
            "{KEYRING} is missing; install apt and debian-archive-keyring"
        );
        for directory in ["lists/partial", "archives/partial", "none"] {
            fs::create_dir_all(state.join(directory))?;
        }
        fs::write(state.join("status"), "")?;
        fs::write(
            state.join("sources.list"),
            format!("deb [signed-by={KEYRING}] {MIRROR} {release} main\n"),
        )?;
        // This is read after the machine's own configuration, of which proxies still apply.
        let configuration = format!(
            r#"
            Dir::State "{state}"; Dir::State::status "{state}/status"; Dir::Cache "{state}";
            Dir::Etc::SourceList "{state}/sources.list"; Dir::Etc::SourceParts "{state}/none";
            Dir::Etc::Preferences "{state}/status"; Dir::Etc::PreferencesParts "{state}/none";
            #clear APT::Update;
            #clear APT::Default-Release;
            #clear APT::Architectures;
            #clear Acquire::IndexTargets::deb::DEP-11;
            #clear DPkg;
            APT::Update::Error-Mode "any"; APT::Install-Recommends "false";
            Acquire::Languages "none"; Acquire::Retries "3"; Debug::NoLocking "true";
            "#,
            state = state.display()
        );
        fs::write(state.join("apt.conf"), configuration)?;
        let debian = Self {
            state: state.to_owned(),
        };
        run(debian.apt("apt-get").arg("update"))?;
        Ok(debian)
    }

    /// Unpacks these packages, and all that they depend on, into `root`.
    pub fn unpack_with_dependencies(&self, packages: &[&str], root: &Path) -> Result<()> {
        run(self
            .apt("apt-get")
            .args(["install", "--yes", "--download-only"])
            .args(packages))?;
        self.unpack_downloads(root)
    }

    /// Unpacks only the package that a metapackage stands for, such as the current kernel.
    pub fn unpack_target_of(&self, metapackage: &str, root: &Path) -> Result<()> {
        let listed = output(self.apt("apt-cache").args(["depends", metapackage]))?;
        let target = listed
            .lines()
            .find_map(|line| line.trim().strip_prefix("Depends: "));
        let target =
            target.with_context(|| format!("apt does not know what {metapackage} stands for"))?;
        self.unpack_alone(&[target], root)
    }

    /// Unpacks these packages, and nothing that they depend on.
    pub fn unpack_alone(&self, packages: &[&str], root: &Path) -> Result<()> {
        run(self
            .apt("apt-get")
            .arg("download")
            .args(packages)
            .current_dir(self.state.join("archives")))?;
        self.unpack_downloads(root)
    }

    /// A package's entry in the index, with its version and its source.
    pub fn describe(&self, package: &str) -> Result<String> {
        output(self.apt("apt-cache").args(["show", package]))
    }

    fn unpack_downloads(&self, root: &Path) -> Result<()> {
        // As on an installed system, everything ends up under /usr.
        for directory in ["bin", "sbin", "lib", "lib64"] {
            let target = Path::new("usr").join(directory);
            fs::create_dir_all(root.join(&target))?;
            symlink(target, root.join(directory))?;
        }
        for entry in fs::read_dir(self.state.join("archives"))? {
            let file = entry?.path();
            if file.extension().is_some_and(|extension| extension == "deb") {
                unpack(&file, root).with_context(|| format!("cannot unpack {}", file.display()))?;
                fs::remove_file(file)?;
            }
        }
        Ok(())
    }

    fn apt(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env("LC_ALL", "C")
            .arg("-c")
            .arg(self.state.join("apt.conf"));
        command.arg(if program == "apt-get" { "-qq" } else { "-q" });
        command
    }
}

/// `dpkg --extract` would replace the links to /usr with directories.
fn unpack(package: &Path, root: &Path) -> Result<()> {
    let mut reader = Command::new("dpkg-deb")
        .arg("--fsys-tarfile")
        .arg(package)
        .stdout(Stdio::piped())
        .spawn()?;
    let archive = reader.stdout.take().context("dpkg-deb has no output")?;
    let flags = [
        "--extract",
        "--keep-directory-symlink",
        "--exclude=./usr/share/locale",
    ];
    let written = Command::new("tar")
        .args(flags)
        .current_dir(root)
        .stdin(archive)
        .status();
    let read = reader.wait()?;
    ensure!(
        written?.success() && read.success(),
        "dpkg-deb or tar failed"
    );
    Ok(())
}
