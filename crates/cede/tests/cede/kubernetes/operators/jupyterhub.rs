//! JupyterHub's real spawner, which makes bare pods and takes a missing one as a stopped server.

use std::env;

use crate::harness::{Daemon, Job, Pods, scratch_dir, wait_until};
use crate::kubernetes::World;
use crate::{assert_has, repository};

/// Runs `spawner.py`, which gives a server `timeout` seconds to start.
fn spawn(world: &World, timeout: u32, log: &std::path::Path) -> Daemon {
    let hub = env::split_paths(&env::var_os("PATH").unwrap())
        .find(|folder| folder.join("jupyterhub").is_file());
    let hub = hub.expect(
        "jupyterhub is on PATH; `cargo xtask test` installs it with jupyterhub-kubespawner",
    );
    let mut python = world.admin().command(hub.join("python"));
    python
        .arg(repository().join("crates/cede/tests/cede/kubernetes/operators/spawner.py"))
        .arg(timeout.to_string());
    Daemon::start(python, log)
}

#[track_caller]
fn last_words(mut spawner: Daemon) -> String {
    let status = wait_until("the spawner ends", || spawner.exit_status());
    assert!(status.success(), "{}", spawner.log());
    spawner.log()
}

#[test]
fn a_preempted_jupyterhub_server_is_stopped_for_its_hub_and_not_made_again() {
    let (world, folder) = (World::new(&[1], &[("a", 1)]), scratch_dir());
    let servers = Pods::labelled("component", "singleuser-server");
    let mut spawner = spawn(&world, 600, &folder.path().join("first.log"));
    wait_until("the server has started", || {
        spawner.assert_running();
        spawner.log().contains("The server has started.")
    });
    world.await_phase("a/pod/jupyter-ada", "Running");

    world.run([Job::new("a/urgent").gpus(1).priority("high")]);
    assert_has(&last_words(spawner), "The server has stopped.");
    world.finish_job("a/urgent");
    // Were the server to come back, it would be ahead of this Job.
    world.run([Job::new("a/later").gpus(1).priority("low")]);
    assert_eq!(world.pods(&servers).len(), 0);

    // A hub gives up on a server that is still queued, and deletes its pod.
    assert_has(
        &last_words(spawn(&world, 2, &folder.path().join("second.log"))),
        "The server did not start in time.",
    );
    world.finish_job("a/later");
    world.run([Job::new("a/last").gpus(1).priority("low")]);
    assert_eq!(world.pods(&servers).len(), 0);
}
