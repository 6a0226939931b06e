//! Finds the programs that tests and lints need, and installs missing ones from conda-forge.

use std::env;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cache::{self, is_root};

/// A conda-forge package, or several that must share a prefix, and the programs that we use from it.
pub struct Package {
    spec: &'static str,
    programs: &'static [&'static str],
}

const ETCD: Package = Package {
    spec: "etcd",
    programs: &["etcd"],
};
const KUBERNETES: Package = Package {
    spec: "kubernetes-server=1.34",
    programs: &[
        "kube-apiserver",
        "kube-controller-manager",
        "kube-proxy",
        "kube-scheduler",
        "kubelet",
    ],
};
const KUBECTL: Package = Package {
    spec: "kubernetes-client=1.34",
    programs: &["kubectl"],
};
const HELM: Package = Package {
    spec: "kubernetes-helm",
    programs: &["helm"],
};

pub const FOR_TESTS: &[Package] = &[
    ETCD,
    KUBERNETES,
    KUBECTL,
    HELM,
    Package {
        spec: "prometheus",
        programs: &["prometheus"],
    },
    Package {
        spec: "postgresql",
        programs: &["postgres", "initdb"],
    },
    Package {
        spec: "python",
        programs: &["python3"],
    },
    // The tests run the Python beside this program.
    Package {
        spec: "pypi.jupyterhub-kubespawner==7.1.0",
        programs: &["jupyterhub"],
    },
    // The same here.
    Package {
        spec: "aiosmtpd",
        programs: &["aiosmtpd"],
    },
    Package {
        spec: "nodejs=22",
        programs: &["node", "npm"],
    },
];

/// What the `spec` of a package begins with if conda-forge lacks it. pip installs it, for a Python
/// of its own.
const FROM_PYPI: &str = "pypi.";

pub const FOR_PYTHON_TESTS: &[Package] = &[Package {
    spec: "pytest",
    programs: &["pytest"],
}];

/// The tests run the Python beside `torchrun`. These are the versions that docs/training.md names.
pub const FOR_TRAINING: &[Package] = &[Package {
    spec: "python=3.12 pytorch-cpu=2.13 lightning=2.6 transformers=5.17 accelerate=1.13 pytest",
    programs: &["torchrun"],
}];

pub const FOR_CONTROL_PLANE: &[Package] = &[ETCD, KUBERNETES, KUBECTL, HELM];

pub const FOR_SERVICES: &[Package] = &[Package {
    spec: "coredns",
    programs: &["coredns"],
}];

pub const FOR_PACKAGING: &[Package] = &[
    HELM,
    Package {
        spec: "python-build pip",
        programs: &["pyproject-build"],
    },
];

/// The sysroot is the glibc that a release is linked against.
pub const FOR_LINKING: Package = Package {
    spec: "gcc_impl_linux-64=14 sysroot_linux-64=2.28",
    programs: &["x86_64-conda-linux-gnu-gcc"],
};

pub const FOR_PYTHON_LINTS: &[Package] = &[
    Package {
        spec: "ruff",
        programs: &["ruff"],
    },
    Package {
        spec: "mypy",
        programs: &["mypy"],
    },
];

/// The tests find them through this variable, which holds the directory `node_modules`.
pub const NODE_MODULES: &str = "CEDE_NODE_MODULES";
/// The check of accessibility, and the provider to sign in with.
const FROM_NPM: [&str; 2] = ["axe-core@4.14.1", "oidc-provider@8.8.1"];

const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

/// The directories of `PATH`, and after them those of what was installed.
pub struct SearchPath(Vec<PathBuf>);

impl SearchPath {
    /// A path on which all these packages' programs are found.
    pub fn with<'a>(packages: impl IntoIterator<Item = &'a Package>) -> Result<Self> {
        let mut path = Self(env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect());
        for package in packages {
            let missing: Vec<&str> = package
                .programs
                .iter()
                .copied()
                .filter(|name| !path.has(name))
                .collect();
            if !missing.is_empty() {
                let directory = path.provide(package).with_context(|| {
                    format!(
                        "{} not on PATH, and `{}` could not be installed",
                        missing.join(", "),
                        package.spec
                    )
                })?;
                path.0.push(directory);
            }
        }
        Ok(path)
    }

    pub fn joined(&self) -> Result<OsString> {
        env::join_paths(&self.0)
            .context("the cache directory cannot be put on PATH; set XDG_CACHE_HOME to another")
    }

    pub fn find(&self, program: &str) -> Option<PathBuf> {
        self.0
            .iter()
            .map(|directory| directory.join(program))
            .find(|path| is_executable(path))
    }

    fn has(&self, program: &str) -> bool {
        self.find(program).is_some()
    }

    /// The directory of a package's programs. Each package has its own prefix, so that their needs
    /// never conflict.
    pub fn provide(&self, package: &Package) -> Result<PathBuf> {
        let prefix = cache::provide(&package.spec.replace(['=', ' '], "-"), |prefix| {
            self.install(package, prefix)
        })?;
        Ok(prefix.join("bin"))
    }

    fn install(&self, package: &Package, prefix: &Path) -> Result<()> {
        let installer = INSTALLERS
            .into_iter()
            .find(|installer| self.has(installer))
            .context(
                "there is no micromamba, mamba or conda on PATH. Install one of them \
             (https://mamba.readthedocs.io), or put the missing programs on PATH yourself",
            )?;
        let mut command = Command::new(installer);
        command.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        if let Some(requirement) = package.spec.strip_prefix(FROM_PYPI) {
            crate::run(command.arg(prefix).args(["python=3.13", "pip"]))?;
            crate::run(Command::new(prefix.join("bin/python")).args([
                "-m",
                "pip",
                "install",
                "--quiet",
                requirement,
            ]))?;
        } else {
            crate::run(command.arg(prefix).args(package.spec.split(' ')))?;
        }
        for program in package.programs {
            ensure!(
                is_executable(&prefix.join("bin").join(program)),
                "the package has no {program}"
            );
        }
        Ok(())
    }
}

/// The value for [`NODE_MODULES`].
pub fn provide_from_npm(path: &SearchPath) -> Result<PathBuf> {
    let prefix = cache::provide(&format!("npm.{}", FROM_NPM.join("-")), |prefix| {
        let mut npm = Command::new("npm");
        npm.env("PATH", path.joined()?).args([
            "install",
            "--silent",
            "--ignore-scripts",
            "--prefix",
        ]);
        crate::run(npm.arg(prefix).args(FROM_NPM))
    })?;
    Ok(prefix.join("node_modules"))
}

/// What conda-forge lacks: each program, with Debian's packages for it.
const FROM_APT: [(&str, &[&str]); 2] = [
    ("chromedriver", &["chromium", "chromium-driver"]),
    ("systemd-analyze", &["systemd"]),
];

/// Installs those of the tests' programs that are missing, where apt can.
pub fn provide_from_apt(path: &SearchPath) -> Result<()> {
    let missing = FROM_APT.iter().filter(|(program, _)| !path.has(program));
    let packages = Vec::from_iter(missing.flat_map(|(_, packages)| *packages).copied());
    if packages.is_empty() {
        return Ok(());
    }
    let install = |args: &[&str]| {
        let mut command = Command::new(if is_root() { "env" } else { "sudo" });
        crate::run(
            command
                .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"])
                .args(args),
        )
    };
    install(&["update"])
        .and_then(|()| {
            install(&[&["install", "-y", "--no-install-recommends"], &packages[..]].concat())
        })
        .with_context(|| {
            format!(
                "apt could not install {}; install them in another way",
                packages.join(", ")
            )
        })
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
