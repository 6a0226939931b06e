//! `cede install --systemd`. No test talks to the machine's own systemd.

use crate::assert_has;
use crate::harness::{cede, command, run, scratch_dir};

#[test]
fn the_unit_passes_systemds_own_check_and_keeps_its_words_whole() {
    let directory = scratch_dir();
    let units = directory.path().to_str().unwrap();
    let data_dir = r#"/srv/100% "$odd" \ name"#;
    let flags = [
        "--data-dir",
        data_dir,
        "--",
        "--virtual-gpus",
        "4",
        "--enforce-memory",
    ];
    let install = |how: &[&str]| cede(&[&["install", "--systemd"], how, &flags].concat());
    assert_eq!(
        install(&["--unit-dir", units]).success(),
        format!("{units}/cede.service written\n")
    );
    let path = directory.path().join("cede.service");
    let unit = std::fs::read_to_string(&path).unwrap();
    assert_eq!(install(&["--dry-run"]).success(), unit);
    assert_has(&unit, "KillMode=process");

    let mut verify = command("systemd-analyze");
    verify.args(["verify", "--man=no"]).arg(&path);
    let verified = run(&mut verify, "");
    assert!(
        verified.status.success() && !verified.stderr.contains("cede.service"),
        "{verified:?}"
    );
    // At this level it prints the unit as it has understood it.
    let understood = run(verify.env("SYSTEMD_LOG_LEVEL", "debug"), "").stdout;
    assert_has(
        &understood,
        r#"serve --data-dir "/srv/100% \"\$\$odd\" \\ name" --virtual-gpus 4 --enforce-memory"#,
    );

    let wrong = cede(&[
        "install",
        "--systemd",
        "--dry-run",
        "--",
        "--virtual-gpu",
        "4",
    ]);
    assert_has(&wrong.failure(), "--virtual-gpus");
}
