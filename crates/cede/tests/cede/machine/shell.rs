//! A job runs as it would from its owner's shell, and its output goes where its owner wants.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::Lab;
use crate::assert_has;
use crate::harness::{command, run};

/// Prints what a process has from its parent.
const CONTEXT: &str = "id; umask; nice; cat /proc/self/limits /proc/self/oom_score_adj
    grep -E '^(Cpus_allowed|SigBlk):' /proc/self/status; grep SigIgn /proc/self/status | tail -c 8
     printf %s \"$LATIN\" | od -c; echo reopened >> /dev/stdout";

#[test]
fn a_job_has_the_groups_limits_and_signals_of_its_owners_shell_and_not_the_servers() {
    let lab = Lab::serving(|serve, _| {
        let mut ignoring = command("sh");
        ignoring.args(["-c", "trap '' HUP INT QUIT; umask 0; exec \"$@\"", "sh"]);
        ignoring
            .arg(serve.get_program())
            .args(serve.get_args())
            .args(["--virtual-gpus", "1"]);
        *serve = ignoring;
    });
    let from_a_shell = |line: &str| {
        let mut shell = lab.as_user(super::cards::own_uid(), command("env"));
        shell.args(["--default-signal", "nice", "-n", "3"]);
        if rustix::process::geteuid().is_root() {
            shell.args(["setpriv", "--reuid=1", "--regid=2", "--groups=4,5"]);
        }
        let script = format!(
            "umask 027; ulimit -n 777; ulimit -Sn 333; ulimit -s 4000; ulimit -c 0; echo 123 > /proc/self/oom_score_adj
             core=$(taskset -cp $$ | grep -o '[0-9]*$'); taskset -cp $core $$ > /dev/null; {line}"
        );
        shell.args(["sh", "-c", &script, env!("CARGO_BIN_EXE_cede"), CONTEXT]);
        run(shell.env("LATIN", OsStr::from_bytes(b"caf\xe9")), "").success()
    };
    let directly = from_a_shell(r#"sh -c "$1" | cat"#);
    assert!(
        ["0027", "333", "351", "reopened"]
            .iter()
            .all(|part| directly.contains(part)),
        "{directly}"
    );
    from_a_shell(r#""$0" submit --name job -- sh -c "$1""#);
    assert_eq!(lab.exit_code("job"), 0);
    assert_eq!(lab.words("logs job").success(), directly);
    assert_eq!(from_a_shell(r#""$0" run -- sh -c "$1" | cat"#), directly);
}

#[test]
fn pythons_output_appears_as_it_is_printed() {
    let lab = Lab::start(1);
    let program = "import signal; print('step 1'); signal.pause()";
    lab.cede(&["submit", "--name", "train", "--", "python3", "-c", program])
        .success();
    assert_eq!(lab.log("train", 1), ["step 1"]);
}

#[test]
fn output_goes_to_a_file_of_the_users_choice_and_its_end_can_be_read() {
    let lab = Lab::start(2);
    let script = "seq 1 5; echo index $CEDE_ARRAY_INDEX >&2";
    lab.with_script(
        "submit --name sweep --array 7 --log-file out/%j-%a.txt",
        script,
    )
    .success();
    lab.submit("default/plain", "", script);
    assert_eq!(
        lab.words("logs -f sweep:7").success().lines().last(),
        Some("index 7")
    );
    let lines = lab.lines("out/sweep-7.txt");
    assert!(
        lines[0].starts_with("cede: run 1 began at ") && lines.len() == 7,
        "{lines:?}"
    );
    assert_eq!(lab.words("logs --tail 2 sweep:7").success(), "5\nindex 7\n");
    assert_eq!(lab.exit_code("plain"), 0);
    assert_eq!(lab.words("logs -n 2 plain").success(), "5\nindex\n");

    assert_has(
        &lab.words("submit --array 0-1 --log-file x -- true")
            .failure(),
        "%a",
    );
    lab.submit("default/unwritable", "--log-file /proc/version/log", "true");
    assert_ne!(lab.exit_code("unwritable"), 0);
    assert_has(
        &lab.words("logs unwritable").stdout,
        "cannot write /proc/version/log",
    );
}
