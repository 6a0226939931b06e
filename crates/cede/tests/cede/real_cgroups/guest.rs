//! An emulated machine with cgroup v2 and the real `cede`, which runs the scripts that it is handed
//! through a shared directory. It has no network but its loopback.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use tempfile::TempDir;

use crate::harness::{
    Daemon, Output, RealNode, cede_command, command, run, scratch_dir, wait_until,
};

/// The machine is switched off when this is dropped. Its users are `root` and `guest`.
pub struct Guest {
    machine: Daemon,
    /// `/node` in the machine.
    directory: TempDir,
}

impl Guest {
    /// Does not wait for the machine.
    pub fn boot() -> Self {
        let (directory, cede) = (scratch_dir(), cede_command());
        let binary = Path::new(cede.get_program());
        fs::write(directory.path().join("boot.sh"), include_str!("boot.sh")).unwrap();
        let libraries = run(command("ldd").arg(binary), "").success();
        let paths = libraries.split_whitespace();
        for library in paths.filter_map(|word| word.strip_prefix('/')) {
            let copy = directory.path().join("libraries").join(library);
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(Path::new("/").join(library), copy).unwrap();
        }
        let qemu = RealNode::bare_machine(directory.path(), binary.parent().unwrap());
        let machine = Daemon::start(qemu, &directory.path().join("console.log"));
        Self { machine, directory }
    }

    /// A file in `/node`, which is empty while it is missing.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap_or_default()
    }

    /// Runs a script as root in `/work`, up to the first command that fails.
    #[track_caller]
    pub fn sh(&mut self, script: &str) -> Output {
        let file = |name: &str| self.directory.path().join(name);
        let read = |name: &str| fs::read_to_string(file(name));
        fs::write(file("draft"), script).unwrap();
        fs::rename(file("draft"), file("script")).unwrap();
        let code: i32 = wait_until(&format!("`{script}` has ended"), || {
            self.machine.assert_running();
            read("code").ok()?.strip_suffix('\n')?.parse().ok()
        });
        fs::remove_file(file("code")).unwrap();
        Output {
            command: script.into(),
            status: ExitStatus::from_raw(code << 8),
            stdout: read("stdout").unwrap(),
            stderr: read("stderr").unwrap(),
        }
    }

    /// Runs a script until it succeeds, and returns what it then prints.
    #[track_caller]
    pub fn until(&mut self, script: &str) -> String {
        wait_until(&format!("`{script}` succeeds"), || {
            let output = self.sh(script);
            if output.status.success() {
                Ok(output.stdout.trim_end().to_owned())
            } else {
                Err(output)
            }
        })
    }
}
