//! What an autoscaler gets to see. The tests add the nodes, as it would for pods that
//! kube-scheduler cannot place.

use serde_json::{Value, json};

use super::operators::definitions;
use super::{World, service};
use crate::assert_has;
use crate::harness::{Cluster, Job, Node, Pods, Project, Stop, text, wait_until, wait_until_eq};

const KEEPING: [&str; 2] = [
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
];

/// The workload of each placeholder that has no node.
fn asking(world: &World) -> Vec<String> {
    let pods = world.list("pods", "cede-system").into_iter();
    let unschedulable =
        pods.filter(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable");
    let mut ids: Vec<_> = unschedulable
        .map(|pod| text(&pod["metadata"]["annotations"]["cede.dev/workload"]).to_owned())
        .collect();
    ids.sort();
    ids
}

fn kept(world: &World) -> Vec<String> {
    let is_kept = |node: &Value| {
        KEEPING
            .iter()
            .all(|key| node["metadata"]["annotations"][key] == "true")
    };
    world
        .list("nodes", "")
        .into_iter()
        .filter(is_kept)
        .map(|node| text(&node["metadata"]["name"]).into())
        .collect()
}

#[test]
fn work_that_waits_only_for_room_asks_for_nodes_and_work_at_a_limit_does_not() {
    let world = World::new(&[2], &[("a", 8)]);
    world.add_project(Project::new("b").limit("gpus", 3));
    let mut autoscaler = service("Deployment", "kube-system/cluster-autoscaler", 1, "medium");
    autoscaler["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({});
    world.create(autoscaler);
    assert_has(
        &world.cede(&["doctor"]).stdout,
        "FAIL  autoscaler: Cluster Autoscaler cannot see",
    );

    world.run([Job::new("a/running").gpus(2)]);
    world.create(
        Job::new("a/gang")
            .gpus(4)
            .pods(2)
            .pod_spec(json!({"nodeSelector": {"pool": "large"}})),
    );
    // It is first in line, and has more pods than a project gets placeholders.
    world.create(Job::new("a/vast").gpus(1).pods(1001).priority("high"));
    // The first fits the limit, the second would not beside it, and the third never would.
    for (id, gpus) in [("b/first", 2), ("b/second", 2), ("b/huge", 4)] {
        world.create(Job::new(id).gpus(gpus).priority("low"));
    }
    world.await_reason("b/job/second", "ClusterFull");
    assert!(world.list("pods", "cede-system").is_empty() && kept(&world).is_empty());

    world.set(json!({"autoscaler": {"enabled": true}}));
    wait_until_eq(
        "who asks",
        ["a/job/gang", "a/job/gang", "b/job/first"],
        || asking(&world),
    );
    wait_until_eq("the nodes kept", ["n1"], || kept(&world));
    world.cede(&["doctor"]).success();
    for pod in world.list("pods", "cede-system") {
        assert!(
            pod["spec"]["priority"].as_i64().unwrap() >= -10
                && !pod.to_string().contains("matchFields"),
            "{pod}"
        );
    }
    ["b/first", "b/second"]
        .iter()
        .for_each(|job| world.delete("job", job));
    wait_until_eq("who asks", ["a/job/gang"; 2], || asking(&world));

    // The first new node is held by a placeholder until the second comes.
    world.add_node(Node::new("n2").gpus(4).label("pool", "large"));
    wait_until_eq("who asks", ["a/job/gang"], || asking(&world));
    world.add_node(
        Node::new("n3")
            .gpus(4)
            .label("pool", "large")
            .annotation(KEEPING[1], "true"),
    );
    world.wait_for_running_jobs(&["a/gang", "a/running"]);
    wait_until("the placeholders are gone", || {
        world.list("pods", "cede-system").is_empty()
    });
    wait_until_eq("the nodes kept", ["n1", "n2", "n3"], || kept(&world));
    assert_eq!(world.kubelets.overbookings(), [""; 0]);

    world.finish_job("a/gang");
    wait_until_eq("the nodes kept", ["n1"], || kept(&world));
    assert_eq!(
        world.get("node", "n3")["metadata"]["annotations"],
        json!({KEEPING[1]: "true"})
    );
}

#[test]
fn reserved_room_keeps_its_node_and_hides_no_demand() {
    let world = World::new(&[2], &[("a", 2), ("b", 0)]);
    world.set(json!({"autoscaler": {"enabled": true}}));
    world.apply(json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": "launch"}, "spec": {"project": "a", "gpus": 2}}));
    wait_until_eq("the nodes kept", ["n1"], || kept(&world));
    world.create(Job::new("b/outsider").gpus(2));
    wait_until_eq("who asks", ["b/job/outsider"], || asking(&world));

    // A placeholder fills the reserved node, and makes way for the reservation's owner.
    world.run([Job::new("a/owner").gpus(2)]);
    wait_until_eq("who asks", ["b/job/outsider"], || asking(&world));
    world.set(json!({}));
    wait_until("all is undone", || {
        world.list("pods", "cede-system").is_empty() && kept(&world).is_empty()
    });
}

#[test]
fn a_hold_keeps_a_node_that_is_being_emptied_for_it() {
    let world = World::new(&[1], &[("a", 2)]);
    world.set(json!({"autoscaler": {"enabled": true}}));
    world.create(service("Deployment", "a/web", 1, "low"));
    world.await_phase("a/deployment/web#0", "Running");
    world.kubelets.on_delete(Pods::all(), Stop::Hang);
    world.create(Job::new("a/urgent").gpus(1).priority("high"));
    world.await_reason("a/job/urgent", "VictimsStopping");
    wait_until_eq("the nodes kept", ["n1"], || kept(&world));
    assert!(
        !asking(&world).contains(&"a/job/urgent".into()),
        "its room is being freed"
    );

    // A replica loses nothing by a move, so it keeps no node.
    world.delete("job", "a/urgent");
    world.kubelets.on_delete(Pods::all(), Stop::AT_ONCE);
    world.await_phase("a/deployment/web#0", "Running");
    wait_until("no node is kept", || kept(&world).is_empty());
}

#[test]
fn a_gang_asks_for_all_its_nodes_in_one_provisioning_request() {
    let cluster = Cluster::dedicated();
    definitions::define(&cluster, &["ProvisioningRequest"]);
    let world = World::on(cluster, &[], &[("a", 8)], &[]);
    world.set(json!({"autoscaler": {"enabled": true, "provisioningRequests": true}}));
    world.create(Job::new("a/gang").gpus(4).pods(2));
    let requests = || world.list("provisioningrequests", "cede-system");
    let spec = wait_until("it has asked", || requests().pop())["spec"].clone();
    assert_eq!(
        spec["provisioningClassName"],
        "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
    );
    assert_eq!(spec["podSets"][0]["count"], 2);
    let template = world.get(
        "podtemplate",
        &format!(
            "cede-system/{}",
            text(&spec["podSets"][0]["podTemplateRef"]["name"])
        ),
    );
    assert_eq!(
        template["template"]["spec"]["containers"][0]["resources"]["limits"]["amd.com/gpu"],
        "4"
    );
    assert!(world.list("pods", "cede-system").is_empty());

    ["n1", "n2"]
        .iter()
        .for_each(|name| world.add_node(Node::new(name).gpus(4)));
    world.await_phase("a/job/gang", "Running");
    wait_until("it asks no more", || {
        requests().is_empty() && world.list("podtemplates", "cede-system").is_empty()
    });
}

#[test]
fn placeholders_keep_off_closed_nodes_and_keep_their_workloads_rules_between_pods() {
    let world = World::new(&[8], &[("a", 8)]);
    world.set(json!({"autoscaler": {"enabled": true}}));
    let labelled = |app: &str| json!({"template": {"metadata": {"labels": {"app": app}}}});
    let mut ported = Value::from(Job::new("a/ported").gpus(1).pods(2));
    ported["spec"]["template"]["spec"]["containers"][0]["ports"] =
        json!([{"containerPort": 80, "hostPort": 80}]);
    world.create(ported);
    let spread = json!({
        "topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "spread"}},
        "maxSkew": 1, "minDomains": 2, "whenUnsatisfiable": "DoNotSchedule",
    });
    world.create(
        Job::new("a/spread")
            .gpus(1)
            .pods(2)
            .spec(labelled("spread"))
            .pod_spec(json!({"topologySpreadConstraints": [spread]})),
    );
    wait_until_eq("who asks", ["a/job/ported", "a/job/spread"], || {
        asking(&world)
    });

    let all = [
        "a/job/ported",
        "a/job/ported",
        "a/job/spread",
        "a/job/spread",
    ];
    world
        .cede(&["reserve", "--name", "firmware", "--maintenance", "n1"])
        .success();
    wait_until_eq("who asks", all, || asking(&world));
    let on_n1 = world.pods(&Pods::on_node("n1"));
    assert_eq!(
        on_n1
            .iter()
            .map(|pod| &pod["spec"]["containers"][0]["resources"])
            .collect::<Vec<_>>(),
        [&json!({})]
    );

    world.kubectl(&["cordon", "n1"]);
    wait_until("nothing is in the way of a drain", || {
        world.pods(&Pods::on_node("n1")).is_empty()
    });
    assert_eq!(asking(&world), all);
}
