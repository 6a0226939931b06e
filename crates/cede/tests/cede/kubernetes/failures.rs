//! What goes wrong on real clusters: restarts, stuck pods, lost nodes and drains.

use serde_json::json;

use super::{World, merged, node_of, on, pod, service};
use crate::assert_has;
use crate::harness::{Job, Kubelet, Node, Pods, Stop, text, wait_until, wait_until_eq};

#[test]
fn freed_room_stays_held_across_a_restart_and_each_victim_is_stopped_once() {
    let mut world = World::new(&[2], &[("a", 2)]);
    world.run(["a/quick", "a/slow"].map(|id| Job::new(id).gpus(1).priority("low")));
    world
        .kubelets
        .on_delete(Pods::of_job("a/quick"), Stop::with_exit_code(0));
    world.kubelets.on_delete(Pods::of_job("a/slow"), Stop::Hang);
    world.create(Job::new("a/urgent").gpus(2).priority("high"));
    world.await_phase("a/job/quick", "Suspended");
    world.await_phase("a/job/slow", "Stopping");
    world.server.restart();
    world.create(Job::new("a/sneak").gpus(1));
    world.await_reason("a/job/sneak", "HigherPriorityAhead");
    world
        .kubelets
        .on_delete(Pods::of_job("a/slow"), Stop::AT_ONCE);
    world.wait_for_running_jobs(&["a/urgent"]);
    for job in ["quick", "slow"] {
        assert_eq!(
            world.ticket(&format!("a/job/{job}"))["standing"]["interruptions"],
            1
        );
        let status = &world.get("job", &format!("a/{job}"))["status"];
        assert!(
            status["failed"].is_null() && status["succeeded"].is_null(),
            "{status}"
        );
    }
}

#[test]
fn a_victim_whose_kubelet_has_died_keeps_its_gpus_and_the_preemptor_is_placed_again() {
    let world = World::new(&[1, 1], &[("a", 2)]);
    world.set(json!({"stopMargin": "1s"}));
    let job = |id, class, node| {
        Job::new(id)
            .gpus(1)
            .priority(class)
            .pod_spec(on(node))
            .pod_spec(json!({"terminationGracePeriodSeconds": 1}))
    };
    world.run([job("a/stuck", "low", "n1"), job("a/dearer", "medium", "n2")]);
    world.kubelets.set_kubelet("n1", Kubelet::Dead);
    world.create(Job::new("a/urgent").gpus(1).priority("high"));
    assert_eq!(node_of(&world, "a/urgent"), "n2");
    assert_eq!(world.preemptions()[1]["outcome"], "VictimStuck");
    assert_eq!(world.ticket("a/job/stuck")["phase"], "Stopping");
}

#[test]
fn a_preemptor_starts_on_a_node_that_empties_first_and_its_victim_resumes_when_its_own_node_is_removed()
 {
    let world = World::new(&[1], &[("a", 2)]);
    world.run([Job::new("a/slow").gpus(1).priority("low")]);
    let template = world.get("job", "a/slow")["spec"]["template"].clone();
    world.add_node(Node::new("n2").gpus(1));
    world.run([Job::new("a/other").gpus(1).priority("high")]);
    world.kubelets.on_delete(Pods::of_job("a/slow"), Stop::Hang);
    world.create(Job::new("a/urgent").gpus(1).priority("high"));
    world.await_phase("a/job/slow", "Stopping");
    world.finish_job("a/other");
    assert_eq!(node_of(&world, "a/urgent"), "n2");
    world.patch("node", "n1", json!({"spec": {"unschedulable": true}}));
    world
        .kubelets
        .on_delete(Pods::of_job("a/slow"), Stop::AT_ONCE);
    world.await_phase("a/job/slow", "Suspended");
    world.kubelets.remove_node("n1");
    world.finish_job("a/urgent");
    assert_eq!(node_of(&world, "a/slow"), "n2");
    assert_eq!(world.get("job", "a/slow")["spec"]["template"], template);
}

#[test]
fn kube_scheduler_evicts_nobody_for_or_among_cedes_pods() {
    let world = World::new(&[2], &[("a", 2), ("b", 1)]);
    world.run([Job::new("a/low").gpus(2).priority("low")]);
    world.create(merged(
        pod("b/pushy", 1),
        json!({"spec": {"priorityClassName": "high"}}),
    ));
    world.add_namespace("elsewhere");
    world.create(pod("elsewhere/plain", 1));
    world.await_reason("b/pod/pushy", "ClusterFull");
    wait_until("kube-scheduler has tried it", || {
        world.get("pod", "elsewhere/plain")["status"]["conditions"][0]["reason"] == "Unschedulable"
    });
    assert!(world.get("pod", "b/pushy")["spec"]["schedulingGates"].is_array());
    assert_eq!(world.running_jobs(), ["a/low"]);
}

#[test]
fn a_gang_is_started_whole_when_cede_is_killed_while_lifting_its_gates() {
    let mut world = World::new(&[40], &[("a", 40)]);
    world.create(Job::new("a/gang").gpus(1).pods(40));
    wait_until("a gate has been lifted", || {
        world
            .pods(&Pods::all())
            .iter()
            .any(|pod| pod["spec"]["schedulingGates"].is_null())
    });
    world.server.restart();
    wait_until_eq("the gang's running pods", 40, || {
        world.running(&Pods::of_job("a/gang")).len()
    });
    assert_eq!(world.kubelets.overbookings(), [""; 0]);
}

#[test]
fn a_pod_that_cannot_bind_is_placed_again_and_its_job_does_not_fail() {
    let world = World::new(&[1], &[("a", 2)]);
    // A second gate keeps kube-scheduler back until the node is tainted.
    world.create(
        Job::new("a/train")
            .gpus(1)
            .pod_spec(json!({"schedulingGates": [{"name": "example.com/wait"}]})),
    );
    let pinned = |node: &str| {
        wait_until("its pod is pinned", || {
            world
                .pods(&Pods::of_job("a/train"))
                .into_iter()
                .find(|pod| pod["spec"]["affinity"].to_string().contains(node))
        })
    };
    let release = |pod: serde_json::Value| {
        world.api().patch(
            &format!(
                "/api/v1/namespaces/a/pods/{}",
                text(&pod["metadata"]["name"])
            ),
            &json!({"spec": {"schedulingGates": null}}),
        )
    };
    let first = pinned("n1");
    world.patch(
        "node",
        "n1",
        json!({"spec": {"taints": [{"key": "late", "effect": "NoSchedule"}]}}),
    );
    release(first).unwrap();
    world.set(json!({"bindDeadline": "2s"}));
    assert_has(
        &world.await_event("a/train", "Withdrawn"),
        "did not bind to n1",
    );
    // There is no other room until the deadline is long again, or the next pod could miss it too.
    world.set(json!({"bindDeadline": "2m"}));
    world.add_node(Node::new("n2").gpus(2));
    release(pinned("n2")).unwrap();
    assert_eq!(node_of(&world, "a/train"), "n2");
    assert!(world.get("job", "a/train")["status"]["failed"].is_null());
}

#[test]
fn a_drain_moves_a_job_without_failing_it() {
    let world = World::new(&[1, 2], &[("a", 2)]);
    world.set(json!({"saveMargin": "1s"}));
    world.run([Job::new("a/train")
        .gpus(1)
        .annotation("cede.dev/checkpoint-time", "0s")]);
    assert_eq!(node_of(&world, "a/train"), "n1");
    world.kubectl(&["drain", "n1", "--timeout=100s"]);
    world.await_event("a/train", "CheckpointRequested");
    assert_eq!(node_of(&world, "a/train"), "n2");
    assert!(world.get("job", "a/train")["status"]["failed"].is_null());
}

#[test]
fn while_cede_is_down_projects_refuse_pods_and_nothing_else_hangs() {
    let mut world = World::new(&[2], &[("a", 1), ("b", 1)]);
    world.add_namespace("elsewhere");
    world.create(service("StatefulSet", "a/store", 1, "low"));
    world.await_phase("a/statefulset/store#0", "Running");
    world.run([Job::new("b/deleted").gpus(1)]);
    world.await_usage("b", 1);
    world.server.kill();
    world.create(pod("elsewhere/plain", 0));
    assert_has(
        &world.admin().apply(pod("b/plain", 0)).failure(),
        "pods-in-projects-need-cede-running",
    );
    world.delete("job", "b/deleted");
    world.delete("project", "a");
    world.delete("namespace", "a");
    wait_until("the namespace is gone", || {
        world.get("namespace", "a").is_null()
    });
    world.server.restart();
    world.await_usage("b", 0);
    assert!(world.get("job", "b/deleted").is_null());
}

#[test]
fn a_project_or_ticket_that_does_not_parse_is_flagged_and_the_rest_goes_on() {
    let mut world = World::new(&[2], &[("a", 1), ("b", 1)]);
    world.run([Job::new("a/train").gpus(1)]);
    world.server.kill();
    world.patch(
        "project",
        "a",
        json!({"spec": {"idlePreemption": {"enabled": true}}}),
    );
    world.patch(
        "ticket",
        "a/job-train",
        json!({"status": {"standing": {"run": "garbled"}}}),
    );
    world.server.restart();
    world.run([Job::new("b/train").gpus(1)]);
    world.await_event("a/train", "TicketUnreadable");
    wait_until("the project is flagged", || {
        text(&world.get("project", "a")["status"]["warnings"][0])
            .contains("idlePreemption.threshold")
    });
    world.wait_for_running_jobs(&["a/train", "b/train"]);
    assert_has(&world.cede(&["doctor"]).stdout, "FAIL  project/a");
}

#[test]
fn a_pile_of_jobs_in_a_full_project_holds_no_other_back() {
    let world = World::new(&[2], &[("b", 1)]);
    world.add_project(crate::harness::Project::new("a").limit("gpus", 0));
    (0..300).for_each(|n| drop(world.create(Job::new(&format!("a/piled{n}")).gpus(1))));
    world.run([Job::new("b/prompt").gpus(1)]);
    wait_until_eq("the Tickets that show a place", 20, || {
        world
            .list("tickets", "a")
            .iter()
            .filter(|ticket| ticket["status"]["placeInLine"].is_number())
            .count()
    });
}
