//! MIG slices on a real control plane, with an exporter on loopback.

use serde_json::json;

use super::World;
use super::idle::holder;
use crate::assert_has;
use crate::exporter::Exporter;
use crate::harness::{Cluster, Job, Node, Pods, Project, Stop};

const SLICE: &str = "nvidia.com/mig-1g.6gb";

#[test]
fn slices_are_rationed_reclaimed_and_watched_as_parts_of_their_cards() {
    let exporter = Exporter::start();
    let url = exporter.url();
    let flags = ["--gpu-metrics-url", &url, "--gpu-metrics-interval", "100ms"];
    let world = World::on(Cluster::lease(), &[], &[("b", 1)], &flags);
    // Two A30s, of four slices each.
    let node = Node::new("n1").resource(SLICE, 8);
    world.add_node(node.label("nvidia.com/gpu.product", "NVIDIA-A30"));
    world.add_project(Project::new("a").quota("gpus", 1));
    let job = |id: &str, slices: u32| Job::new(id).resource(SLICE, slices);
    let picky = job("a/idle", 1).annotation("cede.dev/gpu-models", "1g.6gb");
    world.run([job("a/pair", 2), picky, job("a/unread", 1)]);
    world.await_usage("a", 1);
    assert_eq!(world.json(&["capacity"])["total"]["installed"], 2);
    assert_has(
        &world.cede(&["doctor"]).stdout,
        "2 are allocatable, as 8 devices",
    );

    // Only the fifth slice is borrowed.
    world.run([job("a/fifth", 1).priority("low")]);
    world.await_usage("a", 2);
    world.run([job("b/owner", 4).priority("low")]);
    world.wait_for_running_jobs(&["a/idle", "a/pair", "a/unread", "b/owner"]);
    world.finish_job("b/owner");

    // One holder's sample is of its slice, and the other's is of the whole card.
    let sample = |card: &str, job: &str| {
        let pod = holder(&world, &Pods::of_job(job));
        let labels = format!(r#"Hostname="n1",{card},namespace="a",pod="{}""#, &pod[2..]);
        format!("DCGM_FI_PROF_GR_ENGINE_ACTIVE{{{labels}}} 0\n")
    };
    let of_slice = sample(r#"gpu="0",GPU_I_ID="3""#, "a/idle");
    exporter.say(of_slice + &sample(r#"gpu="1""#, "a/unread"));
    let rule = json!({"enabled": true, "policy": "Always", "threshold": 10, "timer": "1s", "vendors": ["nvidia"]});
    world.patch("project", "a", json!({"spec": {"idlePreemption": rule}}));
    world.await_reason("a/job/idle", "Parked");
    exporter.await_scrapes(15);
    assert_eq!(world.ticket("a/job/unread")["phase"], "Running");
}

#[test]
fn slices_on_a_node_that_is_gone_count_as_slices_after_a_restart() {
    let mut world = World::new(&[], &[]);
    let node = |name| {
        Node::new(name)
            .resource(SLICE, 4)
            .label("nvidia.com/gpu.product", "NVIDIA-A30")
    };
    world.add_node(node("n1"));
    world.add_project(Project::new("a").limit("gpus", 1));
    world.run([Job::new("a/stranded").resource(SLICE, 2)]);
    world
        .kubelets
        .on_delete(Pods::of_job("a/stranded"), Stop::Hang);
    world.kubelets.remove_node("n1");
    world.await_phase("a/job/stranded", "Stopping");
    world.server.restart();

    // As two whole cards, the stranded pod would leave nothing of the limit.
    world.add_node(node("n2"));
    world.run([Job::new("a/next").resource(SLICE, 2)]);
    let stranded = world.ticket("a/job/stranded");
    assert_eq!(
        (&stranded["phase"], &stranded["exactGpus"]),
        (&json!("Stopping"), &json!(0.5))
    );
}
