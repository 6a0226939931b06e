//! cede judges the pod that Kubernetes will admit, and stops nobody for pods that cannot be
//! created.

use serde_json::{Value, json};

use super::{World, merged, node_of, on, pod};
use crate::assert_has;
use crate::harness::{Job, Node, Pods, text, wait_until, wait_until_eq};

fn object(api_version: &str, kind: &str, id: &str, rest: Value) -> Value {
    let (namespace, name) = id.split_once('/').unwrap_or(("", id));
    merged(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}}),
        rest,
    )
}

fn set_quota(world: &World, namespace: &str, gpus: u32) {
    let (id, hard) = (
        format!("{namespace}/cards"),
        json!({"requests.amd.com/gpu": gpus.to_string()}),
    );
    world.apply(object(
        "v1",
        "ResourceQuota",
        &id,
        json!({"spec": {"hard": hard}}),
    ));
    wait_until("the quota is in force", || {
        world.get("resourcequota", &id)["status"]["hard"] == hard
    });
}

/// Refuses the pods in which a CEL expression is false.
fn enforce(world: &World, expression: &str, refused: &Value) {
    let group = "admissionregistration.k8s.io/v1";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]});
    let validation = json!({"expression": expression, "message": "not in this cluster"});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    world.apply(object(
        group,
        "ValidatingAdmissionPolicy",
        "house-rules",
        json!({"spec": spec}),
    ));
    let binding = json!({"spec": {"policyName": "house-rules", "validationActions": ["Deny"]}});
    world.apply(object(
        group,
        "ValidatingAdmissionPolicyBinding",
        "house-rules",
        binding,
    ));
    wait_until("the policy is in force", || {
        world
            .api()
            .post("/api/v1/namespaces/a/pods?dryRun=All", refused)
            .is_err()
    });
}

#[test]
fn tolerations_a_runtime_class_and_default_requests_count_as_the_api_server_adds_them() {
    let world = World::new(&[], &[("a", 4)]);
    for name in ["n1", "n2"] {
        world.add_node(Node::new(name).gpus(2).resource("cpu", 4).taint(
            "amd.com/gpu",
            "present",
            "NoSchedule",
        ));
    }
    let low = |id, node| {
        Job::new(id)
            .gpus(1)
            .resource("cpu", 2)
            .priority("low")
            .pod_spec(on(node))
    };
    world.run([low("a/on-n1", "n1"), low("a/on-n2", "n2")]);

    // Only the overhead makes its one CPU too many for the two that are free.
    let class =
        json!({"handler": "kata", "overhead": {"podFixed": {"cpu": "2"}}, "scheduling": on("n2")});
    world.create(object("node.k8s.io/v1", "RuntimeClass", "sandbox", class));
    world.run([Job::new("a/sandboxed")
        .gpus(1)
        .resource("cpu", 1)
        .priority("high")
        .pod_spec(json!({"runtimeClassName": "sandbox"}))]);
    assert_eq!(world.running_jobs(), ["a/on-n1", "a/sandboxed"]);
    assert_eq!(node_of(&world, "a/sandboxed"), "n2");

    let limits = json!([{"type": "Container", "defaultRequest": {"cpu": "5"}}]);
    world.create(object(
        "v1",
        "LimitRange",
        "a/defaults",
        json!({"spec": {"limits": limits}}),
    ));
    world.create(Job::new("a/plain").gpus(1).priority("high"));
    assert_has(&world.await_reason("a/job/plain", "NeverFits"), "5 CPUs");
    assert_eq!(world.preemptions().len(), 1);
}

#[test]
fn a_resource_quota_admits_whole_gangs_in_order_and_nobody_is_stopped_for_the_rest() {
    let world = World::new(&[8], &[("a", 8), ("b", 0)]);
    world.run([Job::new("b/borrower").gpus(6).priority("low")]);
    set_quota(&world, "a", 2);
    world.create(Job::new("a/gang").gpus(1).pods(4).priority("high"));
    assert_has(
        &world.await_reason("a/job/gang", "InvalidWorkload"),
        "ResourceQuota cards would refuse its pods (exceeded quota",
    );
    assert!(world.pods(&Pods::of_job("a/gang")).is_empty());
    world.await_usage("a", 0);

    // Each of these would fit the quota alone, and all but the first could start by stopping the
    // borrower.
    world.run([Job::new("a/first").gpus(2)]);
    for (id, class) in [("a/later", "medium"), ("a/sooner", "high")] {
        world.create(Job::new(id).gpus(2).priority(class));
        world.await_reason(&id.replace('/', "/job/"), "InvalidWorkload");
    }
    world.finish_job("a/first");
    world.wait_for_running_jobs(&["a/sooner", "b/borrower"]);
    world.finish_job("a/sooner");
    world.wait_for_running_jobs(&["a/later", "b/borrower"]);
    world.finish_job("a/later");

    // An elastic Job holds room only for the pods that it can have.
    world.run([Job::new("a/elastic")
        .gpus(1)
        .pods(4)
        .annotation("cede.dev/min-members", "1")]);
    world.await_usage("a", 2);
    world.delete("job", "a/elastic");
    assert!(world.preemptions().is_empty());

    set_quota(&world, "a", 4);
    wait_until_eq("the gang's running pods", 4, || {
        world.running(&Pods::of_job("a/gang")).len()
    });
}

#[test]
fn a_waiter_that_cannot_use_a_resource_quota_keeps_its_reason_and_leaves_the_quota_to_others() {
    let world = World::new(&[2], &[("a", 0), ("b", 2)]);
    world.run([Job::new("b/running").gpus(2)]);
    set_quota(&world, "a", 3);
    world.create(Job::new("a/hopeless").gpus(3));
    world.await_reason("a/job/hopeless", "NeverFits");
    world.create(Job::new("a/modest").gpus(2));
    world.await_reason("a/job/modest", "ClusterFull");
    world.finish_job("b/running");
    world.await_phase("a/job/modest", "Running");

    // Only the start of the other has left it too little.
    world.await_event("a/hopeless", "InvalidWorkload");
    assert_eq!(
        world.events("a/hopeless").len(),
        2,
        "{:?}",
        world.events("a/hopeless")
    );
}

#[test]
fn an_admission_policy_is_quoted_and_a_gang_that_is_only_partly_created_runs_nothing() {
    let world = World::new(&[2], &[("a", 2)]);
    world.set(json!({"bindDeadline": "3s"}));
    world.run([Job::new("a/low").gpus(2).priority("low")]);
    enforce(
        &world,
        "object.metadata.namespace != 'a'",
        &pod("a/probe", 0),
    );
    world.create(Job::new("a/urgent").gpus(2).priority("high"));
    assert_has(
        &world.await_reason("a/job/urgent", "InvalidWorkload"),
        "not in this cluster",
    );
    assert!(world.preemptions().is_empty());
    world.delete("validatingadmissionpolicybinding", "house-rules");
    world.wait_for_running_jobs(&["a/urgent"]);
    ["a/low", "a/urgent"]
        .iter()
        .for_each(|job| world.delete("job", job));

    // No dry run of the template meets this rule, since only the Job's controller writes the index.
    let index = "batch.kubernetes.io/job-completion-index";
    let second = merged(
        pod("a/probe", 0),
        json!({"metadata": {"labels": {index: "1"}}}),
    );
    enforce(
        &world,
        &format!("object.metadata.?labels[?'{index}'].orValue('') != '1'"),
        &second,
    );
    wait_until("the first rule is gone", || {
        world
            .api()
            .post("/api/v1/namespaces/a/pods?dryRun=All", &pod("a/probe", 0))
    });
    world.create(
        Job::new("a/halved")
            .gpus(1)
            .pods(2)
            .spec(json!({"completionMode": "Indexed"})),
    );
    assert_has(
        &world.await_event("a/halved", "Withdrawn"),
        "not all created",
    );
    world.await_reason("a/job/halved", "StartFailed");
    world.await_usage("a", 0);
    let was_bound = |event: &Value| {
        event["reason"] == "Scheduled"
            && text(&event["involvedObject"]["name"]).starts_with("halved")
    };
    assert!(!world.list("events", "a").iter().any(was_bound));
}

#[test]
fn a_run_is_withdrawn_when_a_pod_at_the_gate_is_larger_than_its_room() {
    let world = World::new(&[2], &[("a", 2)]);
    // The test stands in for the Job's controller, and for a webhook that enlarges its pod.
    let job = Job::new("a/grown").gpus(1);
    let job = world.create(job.spec(json!({"managedBy": "example.com/test"})));
    wait_until("the Job is admitted", || {
        world.get("job", "a/grown")["spec"]["suspend"] == false
    });
    let uid = &job["metadata"]["uid"];
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "grown", "uid": uid, "controller": true});
    world.create(merged(
        pod("a/grown-0", 2),
        json!({"metadata": {"ownerReferences": [owner]}}),
    ));
    assert_has(
        &world.await_event("a/grown", "Withdrawn"),
        "its pods ask for more than it was admitted with",
    );
}

#[test]
fn nobody_is_stopped_for_a_pod_that_cannot_be_created_again_or_cannot_be_bound() {
    let world = World::new(&[1], &[("a", 2)]);
    world.create(merged(
        pod("a/bare", 1),
        json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "high"}}}),
    ));
    world.await_phase("a/pod/bare", "Running");
    world.add_node(Node::new("n2").gpus(1));
    world.run([Job::new("a/innocent").gpus(1).priority("low")]);
    enforce(
        &world,
        "object.metadata.?name.orValue('') != 'bare'",
        &pod("a/bare", 0),
    );
    wait_until("it is that rule which refuses it", || {
        format!(
            "{:?}",
            world
                .api()
                .post("/api/v1/namespaces/a/pods?dryRun=All", &pod("a/bare", 0))
        )
        .contains("not in this")
    });
    world.kubectl(&["drain", "n1", "--force", "--timeout=100s"]);
    assert_has(
        &world.await_reason("a/pod/bare", "InvalidWorkload"),
        "not in this cluster",
    );

    let claim = json!({"storageClassName": "nosuch", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let volume = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}});
    world.create(
        Job::new("a/misspelt")
            .gpus(1)
            .priority("high")
            .pod_spec(json!({"volumes": [volume]})),
    );
    assert_has(
        &world.await_reason("a/job/misspelt", "InvalidWorkload"),
        "StorageClass nosuch",
    );
    let gated =
        json!({"schedulingGates": [{"name": "example.com/data"}], "priorityClassName": "high"});
    world.create(merged(pod("a/gated", 1), json!({"spec": gated})));
    assert_has(
        &world.await_reason("a/pod/gated", "InvalidWorkload"),
        "example.com/data",
    );
    assert!(world.preemptions().is_empty());

    world.delete("validatingadmissionpolicybinding", "house-rules");
    world.await_phase("a/pod/bare", "Running");
}

#[test]
fn a_claim_that_is_not_bound_yet_confines_its_pod_to_where_a_volume_can_be() {
    let world = World::new(&[1, 2, 2], &[("a", 5)]);
    let class = |name, provisioner: &str| {
        let rest = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
        object("storage.k8s.io/v1", "StorageClass", name, rest)
    };
    let only =
        |node: &str| json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let zone = json!({"key": "kubernetes.io/hostname", "values": ["n3"]});
    world.create(merged(
        class("zonal", "example.com/disks"),
        json!({"allowedTopologies": [{"matchLabelExpressions": [zone]}]}),
    ));
    world.create(class("local", "kubernetes.io/no-provisioner"));
    for (node, size) in [("n1", "1Gi"), ("n2", "10Gi")] {
        let spec = json!({
            "storageClassName": "local", "capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [only(node)]}]}},
        });
        world.create(object(
            "v1",
            "PersistentVolume",
            node,
            json!({"spec": spec}),
        ));
    }
    let claim = |class: &str| json!({"spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "5Gi"}}}});
    let mounting = |id, volume: Value| {
        Job::new(id)
            .gpus(1)
            .pod_spec(json!({"volumes": [merged(volume, json!({"name": "data"}))]}))
    };

    world.create(mounting(
        "a/local",
        json!({"persistentVolumeClaim": {"claimName": "data"}}),
    ));
    assert_has(
        &world.await_reason("a/job/local", "InvalidWorkload"),
        "data does not exist",
    );
    world.create(object(
        "v1",
        "PersistentVolumeClaim",
        "a/data",
        claim("local"),
    ));
    assert_eq!(node_of(&world, "a/local"), "n2");

    // Nothing here makes volumes, so its pod is sent to its node and gets no further.
    world.create(mounting(
        "a/zonal",
        json!({"ephemeral": {"volumeClaimTemplate": claim("zonal")}}),
    ));
    wait_until_eq("its nodes", json!(["n3"]), || {
        world.ticket("a/job/zonal")["nodes"].clone()
    });
}

#[test]
fn a_pod_on_the_hosts_network_is_given_an_address_for_cede() {
    let world = World::on(
        crate::harness::Cluster::lease(),
        &[],
        &[("a", 0)],
        &["--advertise-url=http://cede.cede-system.svc:7420"],
    );
    let service = world.create(object(
        "v1",
        "Service",
        "cede-system/cede",
        json!({"spec": {"ports": [{"port": 7420}]}}),
    ));
    let url_for = |spec: Value| {
        let made = world.api().post(
            "/api/v1/namespaces/a/pods?dryRun=All",
            &merged(pod("a/x", 0), json!({"spec": spec})),
        );
        text(&made.unwrap()["spec"]["containers"][0]["env"][0]["value"]).to_owned()
    };
    assert_eq!(
        url_for(json!({"hostNetwork": true})),
        format!("http://{}:7420", text(&service["spec"]["clusterIP"]))
    );
    for spec in [
        json!({}),
        json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"}),
    ] {
        assert_eq!(url_for(spec), "http://cede.cede-system.svc:7420");
    }
}
