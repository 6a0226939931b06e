//! Builds the virtual machine in which tests run a real kubelet.
//!
//! The image is a directory with `qemu`, `busybox`, `kernel`, `initrd` and `disk`. It holds
//! programs only: what they do at boot is up to the test harness.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::debian::Debian;
use crate::files::{copy, files_under, write_script};
use crate::programs::SearchPath;
use crate::{cache, run};

/// Tells the tests where the image is.
pub const VARIABLE: &str = "CEDE_NODE_IMAGE";

/// Raise it when a change to the code below must replace the images that are cached. Changed
/// constants do so anyway.
const REVISION: u32 = 1;
const RELEASE: &str = "bookworm";
const INIT: &str = include_str!("init.sh");
const QEMU: &str = include_str!("qemu.sh");

/// The kubelet needs the real `mount`. gRPC is for the device plugin.
const GUEST_PACKAGES: &[&str] = &[
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "mount",
    "python3-grpcio",
    "runc",
];
const PYTHON: &str = "python3.11";

/// The smaller cloud kernel lacks 9p, through which a node shares directories with the test.
const KERNEL_PACKAGE: &str = "linux-image-amd64";

/// In the order of loading, so each comes after those that it needs.
const MODULES: &str = "virtio virtio_ring virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk \
    failover net_failover virtio_net crc16 crc32c_generic mbcache jbd2 ext4 netfs fscache 9pnet 9pnet_virtio 9p \
    overlay llc stp bridge veth";

/// What an image holds beyond that.
#[derive(Hash)]
pub struct Contents {
    /// These are copied from the search path.
    programs: &'static [&'static str],
    packages: &'static [&'static str],
    modules: &'static str,
}

pub const NODE: Contents = Contents {
    programs: &["kubelet"],
    packages: &[],
    modules: "",
};

/// A node that is also its own control plane, and has what Services need: kube-proxy and DNS.
pub const WHOLE_CLUSTER: Contents = Contents {
    programs: &[
        "coredns",
        "etcd",
        "helm",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-proxy",
        "kube-scheduler",
        "kubectl",
        "kubelet",
    ],
    packages: &["nftables"],
    modules: "br_netfilter libcrc32c nfnetlink nf_defrag_ipv4 nf_defrag_ipv6 nf_conntrack \
        nf_conntrack_netlink nf_nat nf_tables nf_reject_ipv4 nft_chain_nat nft_ct nft_fib nft_fib_ipv4 \
        nft_masq nft_nat nft_numgen nft_reject nft_reject_ipv4",
};

/// The directory of the image, which is built if it is not cached.
pub fn provide(contents: &Contents, path: &SearchPath) -> Result<PathBuf> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "it needs Linux on x86-64"
    );
    let kubelet = path.find("kubelet").context("kubelet is not on PATH")?;
    let version = Command::new(&kubelet)
        .arg("--version")
        .output()
        .context("cannot start kubelet")?
        .stdout;
    let mut recipe = DefaultHasher::new();
    (
        REVISION,
        RELEASE,
        INIT,
        QEMU,
        GUEST_PACKAGES,
        KERNEL_PACKAGE,
        MODULES,
        contents,
        version,
    )
        .hash(&mut recipe);
    cache::provide(&format!("node-{:016x}", recipe.finish()), |image| {
        build(image, contents, path)
    })
}

fn build(image: &Path, contents: &Contents, path: &SearchPath) -> Result<()> {
    let work = image.join("work");
    let [guest, kernel] = ["guest", "kernel"].map(|name| work.join(name));
    let debian = Debian::open(RELEASE, &work.join("apt"))?;
    debian.unpack_with_dependencies(&["qemu-system-x86"], &image.join("emulator"))?;
    debian.unpack_with_dependencies(&[GUEST_PACKAGES, contents.packages].concat(), &guest)?;
    debian.unpack_target_of(KERNEL_PACKAGE, &kernel)?;

    write_script(&image.join("qemu"), QEMU)?;
    copy(&guest.join("usr/bin/busybox"), &image.join("busybox"))?;
    let kernel_files = files_under(&kernel)?;
    copy(
        file_starting_with(&kernel_files, "vmlinuz-")?,
        &image.join("kernel"),
    )?;
    let modules = format!("{MODULES} {}", contents.modules);
    make_initrd(image, &modules, &kernel_files, &work.join("initrd"))
        .context("cannot make the initrd")?;
    for name in contents.programs {
        let program = path
            .find(name)
            .with_context(|| format!("{name} is not on PATH"))?;
        copy(&program, &guest.join("usr/bin").join(name))?;
    }
    compile_python(&guest)?;
    make_disk(&guest, &image.join("disk"))?;
    fs::remove_dir_all(&work).with_context(|| format!("cannot remove {}", work.display()))
}

fn make_initrd(image: &Path, modules: &str, kernel_files: &[PathBuf], tree: &Path) -> Result<()> {
    fs::create_dir_all(tree.join("modules"))?;
    write_script(&tree.join("init"), INIT)?;
    copy(&image.join("busybox"), &tree.join("busybox"))?;
    for (place, module) in modules.split_whitespace().enumerate() {
        let name = format!("{module}.ko");
        copy(
            file_starting_with(kernel_files, &name)?,
            &tree.join(format!("modules/{place:02}-{name}")),
        )?;
    }
    let mut pack = Command::new("sh");
    pack.args(["-c", "./busybox find . | ./busybox cpio -o -H newc"]);
    run(pack
        .current_dir(tree)
        .stdout(File::create(image.join("initrd"))?))
}

/// Packages leave this to their installation. Under emulation it would cost each new Python many
/// seconds.
fn compile_python(guest: &Path) -> Result<()> {
    let (usr, libraries) = (guest.join("usr"), guest.join("usr/lib/x86_64-linux-gnu"));
    let mut python = Command::new(libraries.join("ld-linux-x86-64.so.2"));
    python.env_clear().env("PYTHONHOME", &usr);
    python
        .arg("--library-path")
        .arg(&libraries)
        .arg(usr.join("bin").join(PYTHON));
    python.args([
        "-m",
        "compileall",
        "-q",
        "-f",
        "--invalidation-mode=unchecked-hash",
        "-x",
        "sitecustomize",
    ]);
    run(python
        .arg(usr.join("lib").join(PYTHON))
        .arg(usr.join("lib/python3/dist-packages/grpc")))
}

fn make_disk(guest: &Path, disk: &Path) -> Result<()> {
    // Only root has this directory on PATH.
    let usual = Path::new("/sbin/mke2fs");
    let mut command = Command::new(if usual.exists() {
        usual
    } else {
        Path::new("mke2fs")
    });
    command.args([
        "-q",
        "-t",
        "ext4",
        "-O",
        "^has_journal",
        "-E",
        "lazy_itable_init=0",
        "-d",
    ]);
    run(command.arg(guest).arg(disk).arg("2G"))
        .context("cannot make the disk; mke2fs is in the package e2fsprogs")
}

fn file_starting_with<'a>(files: &'a [PathBuf], start: &str) -> Result<&'a PathBuf> {
    let matches = |file: &&PathBuf| {
        file.file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(start))
    };
    files
        .iter()
        .find(matches)
        .with_context(|| format!("{KERNEL_PACKAGE} has no {start}"))
}
