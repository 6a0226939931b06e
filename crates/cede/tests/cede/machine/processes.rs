//! Crashes, process trees, and who may start what.

use std::os::unix::process::CommandExt;

use rustix::process::Signal;
use serde_json::json;

use super::{Lab, is_alive, signal};
use crate::assert_has;
use crate::harness::{cede, cede_command, command, http_client, run, scratch_dir, wait_until};

fn pid_in(line: &str) -> &str {
    line.split(' ').next().unwrap()
}

#[test]
fn killing_the_server_stops_no_job_and_loses_no_exit_code() {
    let mut lab = Lab::start(2);
    ["default/ends", "default/lasts", "default/waits"]
        .iter()
        .for_each(|id| lab.submit_lasting(id, ""));
    let (ends, lasts) = (lab.log("ends", 1), lab.log("lasts", 1));
    assert_has(
        &cede(&[
            "serve",
            "--virtual-gpus",
            "1",
            "--data-dir",
            lab.data_dir.to_str().unwrap(),
        ])
        .failure(),
        "another cede server",
    );
    lab.daemon.kill();
    lab.finish("default/ends");
    wait_until("it has ended", || !is_alive(pid_in(&ends[0])));
    lab.daemon.restart();
    lab.await_server();
    assert_eq!(lab.exit_code("ends"), 3);
    assert!(lab.log("waits", 1)[0].ends_with(" 0"));
    assert!(is_alive(pid_in(&lasts[0])) && lab.log("lasts", 1) == lasts);
}

#[test]
fn no_card_is_given_twice_however_the_server_is_killed() {
    let mut lab = Lab::start(2);
    // A job that finds its card taken says so. Its claim goes with it, however it ends.
    let script = "exec flock -n -E 99 card$CUDA_VISIBLE_DEVICES sleep 0.2";
    for round in 0..12 {
        lab.submit(
            &format!("default/job{round}"),
            ["--priority low", "--priority high"][round % 2],
            script,
        );
        (0..round % 4).for_each(|_| drop(lab.queue()));
        lab.daemon.restart();
        lab.await_server();
    }
    assert_eq!(
        Vec::from_iter((0..12).map(|round| lab.exit_code(&format!("job{round}")))),
        [0; 12]
    );
}

#[test]
fn what_was_running_before_a_reboot_is_queued_again() {
    let mut lab = Lab::start(1);
    lab.submit("default/train", "", "echo $$ $PPID; exec sleep 1000");
    let first = lab.log("train", 1).remove(0);
    lab.daemon.kill();
    first
        .split(' ')
        .rev()
        .for_each(|pid| signal(pid, Signal::KILL));
    lab.daemon.restart();
    lab.await_server();
    assert!(is_alive(pid_in(&lab.log("train", 2)[1])));
}

#[test]
fn no_process_of_a_job_keeps_its_cards() {
    let lab = Lab::start(1);
    let escapes = "trap '' TERM; (setsid sh -c 'echo $$; exec sleep 1000' &)";
    lab.submit(
        "default/stubborn",
        "--priority low --grace 1s",
        &format!("{escapes}; while :; do sleep 1; done"),
    );
    let child = lab.log("stubborn", 1).remove(0);
    lab.submit(
        "default/urgent",
        "--priority high --grace 1s",
        &format!("[ ! -e /proc/{child} ] || exit 9; {escapes}; sleep 0.2"),
    );
    assert_eq!(lab.exit_code("urgent"), 0);
    assert!(!is_alive(&lab.log("urgent", 1)[0]));
    lab.submit("default/missing", "--gpus 0", "exec /no/such/program");
    assert_eq!(lab.exit_code("missing"), 127);
}

#[test]
fn a_full_disk_refuses_new_work_and_damages_nothing() {
    let mut lab = Lab::start(1);
    lab.submit_lasting("default/before", "");
    let before = lab.log("before", 1);
    lab.daemon.kill();
    // A limit on the size of files makes writes fail as a full disk does, and needs no privilege.
    let size = std::fs::metadata(lab.data_dir.join("machine.db-wal"))
        .unwrap()
        .len()
        .max(100_000)
        / 512
        + 100;
    let mut cramped = command("sh");
    let script = format!(
        "trap '' XFSZ; ulimit -f {size}; exec \"$0\" serve --virtual-gpus 1 --listen {} --data-dir \"$1\"",
        lab.listen
    );
    cramped
        .args(["-c", &script, env!("CARGO_BIN_EXE_cede")])
        .arg(&lab.data_dir);
    let roomy = std::mem::replace(
        &mut lab.daemon,
        crate::harness::Daemon::start(cramped, &lab.data_dir.with_file_name("cramped.log")),
    );
    lab.await_server();
    let mut outcomes =
        (0..200).map(|n| lab.cede(&["submit", "--name", &format!("job{n}"), "--", "true"]));
    let (accepted, refused) = outcomes
        .by_ref()
        .enumerate()
        .find(|(_, outcome)| !outcome.status.success())
        .unwrap();
    assert_has(&refused.failure(), "nothing was changed");
    lab.daemon = roomy;
    lab.daemon.restart();
    lab.await_server();
    assert_eq!(
        (lab.queue().len(), lab.log("before", 1)),
        (accepted + 1, before)
    );
}

#[test]
fn nothing_over_tcp_starts_a_process_and_tokens_carry_only_their_users_rights() {
    let lab = Lab::start(1);
    lab.project("a", "{members: [{user: member-a}], quota: {gpus: 1}}");
    lab.project("b", "{}");
    let (admin, member) = (
        lab.cede(&["token"]).success(),
        lab.cede(&["token", "--user", "member-a"]).success(),
    );
    let http = http_client(Vec::new()).build().unwrap();
    let status = |method: &str, path: &str, token: &str| {
        let request = http
            .request(
                method.parse().unwrap(),
                format!("http://{}{path}", lab.listen),
            )
            .bearer_auth(token.trim());
        request
            .json(&json!({"spec": {"quota": {"gpus": 0}}}))
            .send()
            .unwrap()
            .status()
            .as_u16()
    };
    assert_eq!(
        [
            status("POST", "/local/v1/jobs", &admin),
            status("POST", "/local/v1/tokens", &admin)
        ],
        [404, 404]
    );
    let project =
        |method, name: &str, token| status(method, &format!("/api/v1/projects/{name}"), token);
    assert_eq!(
        [
            project("GET", "a", &member),
            project("GET", "b", &member),
            project("PATCH", "a", &member),
            project("PATCH", "a", &admin)
        ],
        [200, 403, 403, 200]
    );
    let stored = ["machine.db", "machine.db-wal"]
        .map(|file| std::fs::read(lab.data_dir.join(file)).unwrap())
        .concat();
    assert!(!String::from_utf8_lossy(&stored).contains(member.trim()));
    lab.cede(&["token", "--user", "member-a", "--revoke"])
        .success();
    assert_eq!(project("GET", "a", &member), 401);
}

#[test]
fn a_command_runs_as_the_user_who_sent_it() {
    let lab = Lab::start(1);
    let (own, other) = (rustix::process::geteuid(), 65_534);
    // Only root can try this as someone else.
    let uid = if own.is_root() { other } else { own.as_raw() };
    std::fs::set_permissions(
        lab.home(),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let mut client = command(env!("CARGO_BIN_EXE_cede"));
    client
        .uid(uid)
        .current_dir("/")
        .env("CEDE_DATA_DIR", &lab.data_dir)
        .env("COLOUR", "teal");
    run(
        client.args([
            "submit",
            "--name",
            "who",
            "--",
            "sh",
            "-c",
            "echo $(id -u) $PWD $COLOUR $(wc -c < $CEDE_TOKEN_FILE)",
        ]),
        "",
    )
    .success();
    assert_eq!(lab.log("who", 1), [format!("{uid} / teal 48")]);
}

#[test]
fn with_a_certificate_it_serves_only_over_tls() {
    let (directory, made) = (
        scratch_dir(),
        rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap(),
    );
    let [certificate, key] = [
        ("cert.pem", made.cert.pem()),
        ("key.pem", made.signing_key.serialize_pem()),
    ]
    .map(|(name, pem)| {
        let path = directory.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.to_str().unwrap().to_owned()
    });
    let lab = Lab::with(
        1,
        &["--tls-certificate", &certificate, "--tls-key", &key],
        |_| (),
    );
    let trusted = reqwest::Certificate::from_pem(made.cert.pem().as_bytes()).unwrap();
    let client = http_client(vec![trusted]).build().unwrap();
    let get = |scheme: &str| {
        client
            .get(format!("{scheme}://{}/readyz", lab.listen))
            .send()?
            .error_for_status()
    };
    wait_until("it answers over TLS", || get("https"));
    assert!(get("http").is_err());

    let mut swapped = cede_command();
    swapped.args([
        "serve",
        "--virtual-gpus",
        "1",
        "--listen",
        "127.0.0.1:0",
        "--tls-certificate",
        &key,
        "--tls-key",
        &certificate,
    ]);
    assert_has(
        &run(
            swapped.arg("--data-dir").arg(directory.path().join("data")),
            "",
        )
        .failure(),
        "key.pem",
    );
}
