//! An emulated machine with cgroup v2 and the real `cede`.

use std::fs;
use std::path::Path;

use crate::harness::{Guest, cede_command, command, run, scratch_dir};

/// Does not wait for the machine. Its users are `root` and `guest`, and scripts run in `/work`.
pub fn boot() -> Guest {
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
    Guest::boot(directory, binary.parent().unwrap(), &[])
}
