use crate::harness::*;
#[test]
fn save_fixture() {
    use serde_json::json;
    let world = crate::kubernetes::World::new(&[4], &[("a", 2)]);
    world.add_project(
        Project::new("b")
            .limit("monthlyGpuHours", 5000)
            .spec(json!({"members": [{"group": "team-b"}], "protection": {"maxInterruptions": 9}})),
    );
    world.set(json!({"clusterName": "stored", "holdAfter": "1h"}));
    world.apply(json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": "launch"}, "spec": {"project": "a", "gpus": 2, "start": "2099-01-01T00:00:00Z"}}));
    world.run([Job::new("b/victim").gpus(4).priority("low")]);
    world.run([Job::new("a/owner").gpus(2)]);
    world.await_phase("b/job/victim", "Suspended");
    world.create(Job::new("a/paused").gpus(1).spec(json!({"suspend": true})));
    world.await_reason("a/job/paused", "SuspendedByOwner");
    std::fs::write(
        "/var/tmp/cluster.json",
        world.kubectl(&["get", "nodes,projects,reservations,settings,jobs,pods,tickets", "-A", "-o", "json"]),
    )
    .unwrap();
}
