//! The emulated machine, whose image `cargo xtask` builds.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::super::process;

/// A machine with no network. It has `directory` as `/node` and runs the `boot.sh` there, which can
/// mount `shared` by that tag.
pub fn command(directory: &Path, shared: &Path) -> Command {
    let image = std::env::var_os("CEDE_NODE_IMAGE").map(PathBuf::from);
    let image = image.expect(
        "CEDE_NODE_IMAGE names the machine's image; `cargo xtask test` builds it and sets that",
    );
    // qemu's options are lists with commas, so no path goes into one: each is a link in the working
    // directory.
    let link = |target: &Path, name: &str| {
        std::os::unix::fs::symlink(target, directory.join(name))
            .expect("a writable scratch directory");
    };
    link(&image, "image");
    link(shared, "shared");

    let mut qemu = process::command(image.join("qemu"));
    // Changes to the disk go to a temporary file there.
    qemu.current_dir(directory).env("TMPDIR", directory);
    // Emulation needs no rights and no hardware support, so the tests run alike everywhere.
    qemu.args(["-accel", "tcg", "-smp", "1", "-m", "1536"]);
    qemu.args([
        "-nodefaults",
        "-no-user-config",
        "-no-reboot",
        "-display",
        "none",
        "-serial",
        "stdio",
    ]);
    qemu.args(["-kernel", "image/kernel", "-initrd", "image/initrd"]);
    // Code at a new address must be translated again, so random addresses would slow every start of
    // a program.
    let for_speed =
        "norandmaps mitigations=off init_on_alloc=0 apparmor=0 audit=0 cryptomgr.notests";
    // A starved machine misses timer ticks, which would fail the kernel's check of its timer and
    // demote its clock.
    let for_starvation = "no_timer_check tsc=reliable";
    qemu.args([
        "-append",
        &format!("console=ttyS0 quiet panic=-1 {for_speed} {for_starvation}"),
    ]);
    qemu.args(["-drive", "file=image/disk,format=raw,if=virtio,snapshot=on"]);
    qemu.args(["-virtfs", "local,path=.,mount_tag=node,security_model=none"]);
    qemu.args([
        "-virtfs",
        "local,path=shared/,mount_tag=shared,security_model=none",
    ]);
    qemu
}
