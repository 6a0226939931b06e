//! One machine: how soon a submission starts, and how soon pages answer. The data directory is on a
//! real disk.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Daemon, Output, Port, cede_command, http_client, run, text, wait_until};
use crate::{median, peak_mebibytes};

const WORKLOADS: usize = 10_000;
const PROJECTS: usize = 20;

struct Machine {
    daemon: Daemon,
    listen: Port,
    directory: TempDir,
}

impl Machine {
    fn start() -> Self {
        let (directory, listen) = (
            TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            Port::reserve(),
        );
        let mut command = cede_command();
        command
            .args([
                "serve",
                "--virtual-gpus",
                "8",
                "--listen",
                &listen.to_string(),
            ])
            .env("CEDE_DATA_DIR", directory.path().join("data"));
        let machine = Self {
            daemon: Daemon::start(command, &directory.path().join("log")),
            listen,
            directory,
        };
        wait_until("the server answers", || {
            machine.cede(&["queue"], "").status.success()
        });
        machine
    }

    fn cede(&self, args: &[&str], input: &str) -> Output {
        run(
            cede_command()
                .args(args)
                .env("CEDE_DATA_DIR", self.directory.path().join("data")),
            input,
        )
    }
}

/// From before `cede submit` is run until the job's own process reads the clock.
pub fn starts() {
    let machine = Machine::start();
    let start = |number| {
        let (name, began) = (
            format!("job-{number}"),
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap(),
        );
        machine
            .cede(&["submit", "--name", &name, "--", "date", "+%s%N"], "")
            .success();
        machine.cede(&["wait", &name], "").success();
        Duration::from_nanos(
            machine
                .cede(&["logs", &name], "")
                .success()
                .trim()
                .parse()
                .unwrap(),
        ) - began
    };
    let times = Vec::from_iter((0..50).map(start));
    println!(
        "machine: a submission starts in {:.1?} (median), {:.1?} at worst; the server peaked at {} MiB",
        median(times.clone()),
        times.iter().max().unwrap(),
        peak_mebibytes(machine.daemon.pid())
    );
}

/// Each round is on a new server. Its jobs exit at once, so that it is also busy starting them.
pub fn array() {
    let round = |cap: &str| {
        let machine = Machine::start();
        let timed = |line: &str| {
            let began = Instant::now();
            let printed = machine.cede(&Vec::from_iter(line.split(' ')), "").success();
            (began.elapsed(), printed)
        };
        let (accepted, _) = timed(&format!(
            "submit --name sweep --array 1-{WORKLOADS}{cap} -- true"
        ));
        let (listed, queue) = timed("queue");
        assert_eq!(queue.lines().count(), 2, "a header and one row:\n{queue}");
        let (hundred, _) = timed("wait sweep:100");
        let (cancelled, _) = timed("cancel sweep");
        machine.cede(&["wait", "sweep"], "");
        (
            [accepted, listed, hundred, cancelled],
            peak_mebibytes(machine.daemon.pid()),
        )
    };
    for cap in ["", "%4"] {
        let rounds = [(); 5].map(|()| round(cap));
        let [accepted, listed, hundred, cancelled] =
            [0, 1, 2, 3].map(|at| median(rounds.map(|(times, _)| times[at])));
        println!(
            "array 1-{WORKLOADS}{cap}: accepted in {accepted:.2?} ({:.2?} at worst), shown as one row in {listed:.2?}, \
             its 100th job done {hundred:.2?} later, cancelled in {cancelled:.2?} (medians); the server peaked at {} MiB",
            rounds.iter().map(|(times, _)| times[0]).max().unwrap(),
            rounds.iter().map(|(_, peak)| peak).max().unwrap()
        );
    }
}

pub fn pages() {
    let machine = Machine::start();
    let project = |number| {
        format!(
            "---\napiVersion: cede.dev/v1alpha1\nkind: Project\nmetadata: {{name: p{number}}}\nspec: {{}}\n"
        )
    };
    machine
        .cede(
            &["apply", "-f", "-"],
            &String::from_iter((0..PROJECTS).map(project)),
        )
        .success();
    for number in 0..WORKLOADS {
        let (project, name, gpus) = (
            format!("p{}", number % PROJECTS),
            format!("w{number}"),
            (1 << (number % 3)).to_string(),
        );
        let args = [
            "submit",
            "--project",
            &project,
            "--name",
            &name,
            "--gpus",
            &gpus,
            "--priority",
            ["low", "medium", "high"][number % 7 % 3],
            "--",
            "sleep",
            "900",
        ];
        wait_until("the rate allows it", || {
            machine.cede(&args, "").status.success()
        });
    }
    let token = machine.cede(&["token"], "").success();
    let http = http_client(Vec::new()).build().unwrap();
    let get = |path: &str| {
        http.get(format!("http://{}{path}", machine.listen))
            .bearer_auth(token.trim())
            .send()
            .unwrap()
            .error_for_status()
            .unwrap()
    };
    let record = format!(
        "/preemptions/{}",
        text(&get("/api/v1/preemptions").json::<Value>().unwrap()["items"][0]["id"])
    );
    let pages = [
        "/",
        "/projects",
        "/projects/p1",
        "/projects/p1/settings/quota",
        "/queue",
        "/workloads/p19/job/w9999",
        "/preemptions",
        &record,
        "/nodes",
        "/classes",
        "/reservations",
        "/audit",
    ];
    for page in pages {
        let times = [(); 9].map(|()| (Instant::now(), get(page).text().unwrap()).0.elapsed());
        println!(
            "pages: {page} answers in {:.1?} (median), {:.1?} at worst",
            median(times),
            times.iter().max().unwrap()
        );
    }
    // Supervisors outlive the server.
    let Machine {
        daemon, directory, ..
    } = machine;
    drop(daemon);
    for run in std::fs::read_dir(directory.path().join("data/runs"))
        .unwrap()
        .flatten()
    {
        std::fs::write(run.path().join("stop"), "1").unwrap();
        std::fs::File::open(run.path().join("lock"))
            .unwrap()
            .lock()
            .unwrap();
    }
}
