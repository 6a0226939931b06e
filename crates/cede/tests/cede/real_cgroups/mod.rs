//! One machine's cgroups, on a kernel that is the test's own. The cases of a test share one boot.

mod guest;
mod server;

use self::server::{ROOT, Server, Setup};
use crate::assert_has;

const TRACKING: Setup = Setup {
    user: "root",
    cgroup: "cede.service",
    flags: "",
};
const ENFORCING: Setup = Setup {
    flags: "--enforce-memory",
    ..TRACKING
};

const LIMIT: &str = "--memory 24Mi";
/// Each fills a buffer of that size.
const WITHIN_LIMIT: &str = "dd if=/dev/zero of=/dev/null bs=8M count=1";
const PAST_LIMIT: &str = "dd if=/dev/zero of=/dev/null bs=40M count=1";
/// Prints its process's cgroup as a path beneath [`ROOT`].
const OWN_CGROUP: &str = "cut -c 5- /proc/self/cgroup";

fn succeeded() -> (i32, String) {
    (0, "Succeeded".into())
}

fn out_of_memory() -> (i32, String) {
    (137, "OutOfMemory".into())
}

fn once_there_is(file: &str) -> String {
    format!("until [ -e {file} ]; do sleep 0.2; done")
}

#[test]
fn a_root_server_tracks_jobs_in_cgroups_and_can_enforce_their_memory() {
    let mut guest = guest::boot();
    let mut server = Server::start(&mut guest, TRACKING);
    each_job_has_a_cgroup_and_no_limit(&mut server, TRACKING.cgroup);
    no_process_outlives_a_killed_supervisor(&mut server, "");
    // A job may make cgroups of its own, as a container engine does.
    let descend =
        format!("own={ROOT}/$({OWN_CGROUP})/inner; mkdir $own; echo 0 >$own/cgroup.procs;");
    no_process_outlives_a_killed_supervisor(&mut server, &descend);
    assert_eq!(server.cgroups_in(TRACKING.cgroup), [""; 0]);
    drop(server);

    let mut server = Server::start(&mut guest, ENFORCING);
    only_a_job_past_its_memory_is_killed(&mut server, "cede");
    a_restarted_server_picks_up_jobs_with_limits(&mut server);
    a_kill_is_not_taken_for_the_cause_of_the_next_failure(&mut server);
}

#[test]
#[ignore = "a long run: cargo xtask nodes"]
fn a_users_server_has_cgroups_only_where_they_are_delegated() {
    let mut guest = guest::boot();
    // As systemd delegates a cgroup.
    let delegate = format!(
        "cd {ROOT}; echo +memory >cgroup.subtree_control; mkdir delegated; cd delegated
         chown guest . cgroup.procs cgroup.subtree_control cgroup.threads"
    );
    guest.sh(&delegate).success();
    let setup = |cgroup, flags| Setup {
        user: "guest",
        cgroup,
        flags,
    };
    let in_jobs = "--enforce-memory --cgroup /sys/fs/cgroup/delegated/jobs";
    let refusals = [
        (
            "session",
            "--enforce-memory",
            "cannot make cgroups in /sys/fs/cgroup/cede",
        ),
        (
            "session",
            in_jobs,
            "start the server in the cgroup that is delegated to you",
        ),
        (
            "delegated",
            in_jobs,
            "/sys/fs/cgroup/delegated has processes of its own",
        ),
        (
            "session",
            "--enforce-memory --cgroup /work",
            "is not in a cgroup file system",
        ),
    ];
    for (cgroup, flags, why) in refusals {
        let refusal = guest.sh(&setup(cgroup, flags).script()).failure();
        // A long message is wrapped, with a bar before each line.
        let words = Vec::from_iter(refusal.split_whitespace().filter(|word| *word != "│"));
        assert_has(&words.join(" "), why);
    }

    let mut server = Server::start(&mut guest, setup("session", ""));
    assert_has(&server.log(), "jobs are tracked without cgroups");
    server.submit("plain", "", &format!("{OWN_CGROUP} >plain"));
    assert_eq!(server.end_of("plain"), succeeded());
    assert_eq!(server.await_file("plain"), "session");
    drop(server);

    let mut server = Server::start(&mut guest, setup("delegated", ""));
    each_job_has_a_cgroup_and_no_limit(&mut server, "delegated");
    no_process_outlives_a_killed_supervisor(&mut server, "");
    drop(server);

    let mut server = Server::start(&mut guest, setup("delegated/server", in_jobs));
    only_a_job_past_its_memory_is_killed(&mut server, "delegated/jobs");
}

fn each_job_has_a_cgroup_and_no_limit(server: &mut Server, parent: &str) {
    let names = ["one", "two"];
    for name in names {
        let script = format!(
            "{OWN_CGROUP} >{name}; {}; {PAST_LIMIT}",
            once_there_is("go")
        );
        server.submit(name, LIMIT, &script);
    }
    let (mut of_jobs, mut all) = (
        names.map(|name| server.await_file(name)),
        server.cgroups_in(parent),
    );
    of_jobs.sort();
    all.sort();
    assert_eq!(all, of_jobs);
    server.sh("touch go").success();
    assert_eq!(
        names.map(|name| server.end_of(name)),
        [succeeded(), succeeded()]
    );
    assert_eq!(server.cgroups_in(parent), [""; 0]);
}

/// The job does `first`, and then leaves a process that neither its session nor its environment
/// gives away. The run that follows the lost one looks for that process.
fn no_process_outlives_a_killed_supervisor(server: &mut Server, first: &str) {
    let script = format!(
        "if [ -e stray ]; then ! grep . /proc/$(cat stray)/cmdline; exit; fi
         {first} echo $PPID >supervisor
         env -i /usr/bin/setsid /bin/sh -c 'echo $$ >stray; exec /usr/bin/sleep 1000' & wait"
    );
    server.submit("leaky", "--gpus 2", &script);
    server.await_file("stray");
    let kill = "grep . /proc/$(cat stray)/cmdline && kill -9 $(cat supervisor)";
    server.sh(kill).success();
    assert_eq!(server.end_of("leaky"), succeeded());
    server.sh("rm stray supervisor").success();
}

fn only_a_job_past_its_memory_is_killed(server: &mut Server, parent: &str) {
    let script = format!(
        "echo began >>modest; {}; {WITHIN_LIMIT}",
        once_there_is("killed")
    );
    server.submit("modest", LIMIT, &script);
    server.await_file("modest");
    // The shell would go on, and succeed, if only its largest process were killed.
    server.submit("greedy", LIMIT, &format!("{PAST_LIMIT}; sleep 1; true"));
    assert_eq!(server.end_of("greedy"), out_of_memory());
    server.submit("unlimited", "", &format!("{PAST_LIMIT} && touch killed"));
    let ends = ["unlimited", "modest"].map(|name| server.end_of(name));
    assert_eq!(ends, [succeeded(), succeeded()]);
    assert_eq!(server.await_file("modest"), "began");
    assert_eq!(server.cgroups_in(parent), [""; 0]);
}

fn a_restarted_server_picks_up_jobs_with_limits(server: &mut Server) {
    for (name, flags, then) in [("meanwhile", "", "down"), ("later", "--retries 1", "up")] {
        let script = format!(
            "{OWN_CGROUP} >>{name}; {}; {PAST_LIMIT}",
            once_there_is(then)
        );
        server.submit(name, &format!("{LIMIT} {flags}"), &script);
    }
    let [meanwhile, _] = ["meanwhile", "later"].map(|name| server.await_file(name));
    server.kill();
    // Its supervisor removes the cgroup, with no server to do so.
    let is_gone = format!("touch down; [ ! -e {ROOT}/{meanwhile} ]");
    server.guest.until(&is_gone);
    server.start_again();
    assert_eq!(server.end_of("meanwhile"), out_of_memory());
    server.sh("touch up").success();
    assert_eq!(server.end_of("later"), out_of_memory());
    let runs = ["meanwhile", "later"].map(|name| server.await_file(name).lines().count());
    assert_eq!(runs, [1, 2]);
    assert_eq!(server.cgroups_in("cede"), [""; 0]);
}

fn a_kill_is_not_taken_for_the_cause_of_the_next_failure(server: &mut Server) {
    let script = format!("[ -e tried ] && exit 3; touch tried; {PAST_LIMIT}");
    server.submit("mended", &format!("{LIMIT} --retries 1"), &script);
    assert_eq!(server.end_of("mended"), (3, "Failed".into()));
}
