//! What `cede plan` makes of a dump of a cluster, good or bad.

use serde_json::{Value, json};

use super::{object, on_two_nodes, plan, plan_of, starts, template};
use crate::harness::{
    Job, Node, PriorityClass, Project, cede, cede_command, elements, run, text, wait_until,
};
use crate::kubernetes::{World, merged, pod, service};
use crate::{assert_has, repository};

fn dump() -> Value {
    let running = |name: &str, since: &str| {
        let owner =
            json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "controller": true}]);
        let status = json!({"phase": "Running", "startTime": format!("2027-01-10T{since}:00Z")});
        merged(
            pod(&format!("b/{name}-0"), 2),
            json!({"metadata": {"ownerReferences": owner}, "spec": {"nodeName": "n1"}, "status": status}),
        )
    };
    let items: [Value; 11] = [
        Node::new("n1").gpus(5).into(),
        Project::new("a").quota("gpus", 4).into(),
        Project::new("b").into(),
        Job::new("b/saved")
            .gpus(2)
            .annotation("cede.dev/last-checkpoint", "2027-01-10T11:53:00Z")
            .into(),
        Job::new("b/newer").gpus(2).into(),
        running("saved", "02:00"),
        running("newer", "11:00"),
        service("Deployment", "a/web", 1, "high"),
        Job::new("a/owner").gpus(2).into(),
        Job::new("c/lost").gpus(1).into(),
        Job::new("a/done")
            .gpus(1)
            .merge(json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}}))
            .into(),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

#[test]
fn a_plan_says_what_starts_what_stops_and_what_waits() {
    let plan = plan(&dump().to_string()).json();
    assert_eq!(
        plan["start"],
        json!([{"workload": "a/deployment/web", "nodes": ["n1"]}])
    );
    assert_eq!(
        plan["preempt"],
        json!([{"workload": "b/job/saved", "for": "a/job/owner", "cause": "Quota", "cost_gpu_seconds": 960}])
    );
    let waits: Vec<_> = plan["wait"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| format!("{} {}", one["workload"], one["reason"]).replace('"', ""))
        .collect();
    assert_eq!(
        waits,
        ["a/job/owner VictimsStopping", "c/job/lost NoProject"]
    );
}

#[test]
fn a_plan_prefers_a_victim_that_saves_on_sigterm() {
    let declaring = |takes: &str| {
        let mut dump = dump();
        dump["items"][4]["metadata"]["annotations"] = json!({"cede.dev/saves-on-sigterm": takes});
        plan(&dump.to_string())
    };
    // Each of its two GPUs loses the save and a minute to restore.
    assert_eq!(
        declaring("10s").json()["preempt"],
        json!([{"workload": "b/job/newer", "for": "a/job/owner", "cause": "Quota", "cost_gpu_seconds": 140}])
    );
    assert_has(&declaring("true").failure(), "saves-on-sigterm");
}

#[test]
fn a_plan_moves_a_job_that_loses_little_where_no_victim_would_do() {
    let running = |name: &str, node: &str, since: &str| {
        let status = json!({"phase": "Running", "startTime": format!("2027-01-10T{since}:00Z")});
        let placed = json!({"spec": {"nodeName": node}, "status": status});
        merged(pod(&format!("a/{name}"), 2), placed)
    };
    let dump = |settings: Value| {
        on_two_nodes([
            running("new", "n1", "11:55"),
            running("old", "n2", "02:00"),
            Job::new("a/whole").gpus(4).into(),
            json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Settings", "metadata": {"name": "cede"}, "spec": settings}),
        ])
    };
    let hasty = json!({"minRuntimeCap": "0s", "patience": {"medium": {"maxWait": "0s"}}});
    let planned = plan(&dump(hasty.clone())).json();
    assert_eq!(
        planned["moves"],
        json!([{"workload": "a/pod/new", "from": ["n1"], "to": ["n2"]}])
    );
    assert_eq!(
        planned["preempt"],
        json!([{"workload": "a/pod/new", "for": "a/job/whole", "cause": "Move", "cost_gpu_seconds": 720}])
    );

    // The live scheduler looks for such moves on the minute, and a plan at any time.
    let args = ["plan", "-f", "-", "--at", "2027-01-10T12:00:07Z"];
    let tables = run(cede_command().args(args), &dump(hasty.clone())).success();
    let words = Vec::from_iter(tables.split_whitespace()).join(" ");
    assert_has(&words, "MOVE FROM TO a/pod/new n1 n2");

    let off = merged(hasty, json!({"moveMaxLoss": "0s"}));
    assert_eq!(plan(&dump(off)).json()["moves"], json!([]));
}

#[test]
fn a_plan_preempts_no_run_that_a_lost_node_stops_anyway() {
    let preempted_if_silent_since = |time: &str| {
        let added = format!("2027-01-10T{time}:00Z");
        let taint = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "timeAdded": added});
        let owner =
            json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "gang", "controller": true}]);
        let running_on = |node: &str| {
            let status = json!({"phase": "Running", "startTime": "2027-01-10T11:50:00Z"});
            merged(
                pod(&format!("b/gang-{node}"), 2),
                json!({"metadata": {"ownerReferences": owner}, "spec": {"nodeName": node}, "status": status}),
            )
        };
        let objects: [Value; 8] = [
            Node::new("n1")
                .gpus(2)
                .spec(json!({"taints": [taint]}))
                .into(),
            Node::new("n2").gpus(2).into(),
            Project::new("a").quota("gpus", 2).into(),
            Project::new("b").into(),
            Job::new("b/gang").gpus(2).pods(2).into(),
            running_on("n1"),
            running_on("n2"),
            Job::new("a/owner").gpus(2).into(),
        ];
        elements(&plan(&Value::from_iter(objects).to_string()).json()["preempt"]).len()
    };
    assert_eq!(preempted_if_silent_since("11:57"), 1);
    assert_eq!(preempted_if_silent_since("11:56"), 0);
}

#[test]
fn a_dump_gives_the_same_plan_however_it_was_saved() {
    let documents: Vec<_> = dump()["items"]
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .map(|item| serde_saphyr::to_string(item).unwrap())
        .collect();
    let as_edited =
        format!("\u{feff}# saved by hand\n{}", documents.join("---\n")).replace('\n', "\r\n");
    assert_eq!(plan(&as_edited).json(), plan(&dump().to_string()).json());
}

#[test]
fn a_bad_dump_is_refused_with_the_place() {
    let with = |item: Value| plan(&format!("{}\n---\n{item}", Node::new("n1").gpus(1))).failure();
    assert_has(
        &with(Job::new("a/x").resource("cpu", "lots").into()),
        "resources.limits.cpu",
    );
    assert_has(
        &with(Project::new("a").spec(json!({"qouta": {}})).into()),
        "did you mean quota",
    );
    assert_has(
        &with(
            Job::new("a/x")
                .annotation("cede.dev/restore-time", "soon")
                .into(),
        ),
        "cede.dev/restore-time",
    );
    assert_has(
        &with(json!({"apiVersion": "batch/v1", "kind": "job", "metadata": {"name": "x"}})),
        "did you mean Job",
    );
    let lots = json!({"resources": {"limits": {"cpu": "lots"}}});
    let kaiwo = |spec| object("kaiwo.silogen.ai/v1alpha1", "KaiwoJob", spec);
    assert_has(
        &with(kaiwo(json!({"gpus": "two"}))),
        "KaiwoJob a/x: spec.gpus",
    );
    assert_has(
        &with(kaiwo(lots)),
        "KaiwoJob a/x: in the Job that its controller would make",
    );
    assert_has(&plan("kind: [").failure(), "standard input");
}

#[test]
fn a_plan_applies_the_admission_that_it_sees_and_names_the_rest() {
    let cluster_wide = |api_version: &str, kind: &str, fields: Value| {
        merged(
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "special"}}),
            fields,
        )
    };
    let on_n2 = json!({"scheduling": {"nodeSelector": {"kubernetes.io/hostname": "n2"}}});
    let rules = json!({"webhooks": [{"rules": [{"apiGroups": [""], "resources": ["pods"], "operations": ["CREATE"]}]}]});
    let plan = plan_of([
        cluster_wide("node.k8s.io/v1", "RuntimeClass", on_n2),
        cluster_wide(
            "admissionregistration.k8s.io/v1",
            "MutatingWebhookConfiguration",
            rules,
        ),
        object(
            "v1",
            "ResourceQuota",
            json!({"hard": {"requests.amd.com/gpu": 2}}),
        ),
        Job::new("a/small")
            .gpus(1)
            .pod_spec(json!({"runtimeClassName": "special"}))
            .into(),
        Job::new("a/large").gpus(1).pods(3).into(),
    ]);
    assert_eq!(
        plan["start"],
        json!([{"workload": "a/job/small", "nodes": ["n2"]}])
    );
    assert_has(text(&plan["wait"][0]["message"]), "ResourceQuota");
    assert_has(
        &plan["unseen_admission"].to_string(),
        "MutatingWebhookConfiguration special",
    );
}

#[test]
fn a_plan_gives_what_a_resource_quota_has_left_to_the_first_in_line_that_can_use_it() {
    let nowhere = json!({"nodeSelector": {"pool": "none"}});
    let plan = plan_of([
        object(
            "v1",
            "ResourceQuota",
            json!({"hard": {"requests.amd.com/gpu": 2}}),
        ),
        Job::new("a/early").gpus(2).priority("low").into(),
        Job::new("a/hopeless")
            .gpus(2)
            .priority("high")
            .pod_spec(nowhere)
            .into(),
        Job::new("a/late").gpus(2).priority("medium").into(),
    ]);
    assert_eq!(starts(&plan), ["a/job/late 1"], "{plan:#}");
}

#[test]
fn a_plan_names_what_it_passes_over_and_the_owners_that_it_lacks() {
    let running = |name: &str, kind: &str, owner: &str| {
        let owner =
            json!([{"apiVersion": "apps/v1", "kind": kind, "name": owner, "controller": true}]);
        merged(
            pod(name, 4),
            json!({"metadata": {"ownerReferences": owner}, "spec": {"nodeName": &name[2..]}}),
        )
    };
    let objects = [
        PriorityClass::new("high", 2).into(),
        PriorityClass::new("medium", 1).into(),
        object("v1", "ConfigMap", Value::Null),
        merged(
            object("v1", "ConfigMap", Value::Null),
            json!({"metadata": {"name": "y\u{1b}[2J"}}),
        ),
        object("argoproj.io/v1alpha1", "Workflow", json!({})),
        object("ray.io/v1", "RayService", json!({})),
        service("Deployment", "a/none", 0, "high"),
        service("Deployment", "b/elsewhere", 1, "high"),
        service("Deployment", "a/web", 1, "high"),
        running("a/n1", "ReplicaSet", "web-7d4b9"),
        running("a/n2", "StatefulSet", "store"),
        Job::new("a/urgent")
            .gpus(4)
            .pods(2)
            .priority("medium")
            .into(),
    ];
    let found = plan_of(objects.clone());
    let passed = |kind: &str, objects: &[&str], why: &str| json!({"kind": kind, "objects": objects, "why": why});
    let expected = [
        passed(
            "ConfigMap",
            &["a/x", "a/y\u{1b}[2J"],
            "this kind bears on no decision",
        ),
        passed(
            "Deployment",
            &["b/elsewhere"],
            "in a namespace that has no Project in the dump",
        ),
        passed("Deployment", &["a/none"], "scaled to no replicas"),
        passed(
            "RayService",
            &["a/x"],
            "cede schedules what its controller makes, and the dump has none of that",
        ),
        passed("Workflow", &["a/x"], "cede does not read this kind"),
    ];
    assert_eq!(found["passed_over"], json!(expected));
    let noted: Vec<_> = elements(&found["notes"])
        .iter()
        .map(|note| text(&note["object"]))
        .collect();
    assert_eq!(noted, ["ReplicaSet a/web-7d4b9", "StatefulSet a/store"]);
    // The pod keeps its Deployment's class without the ReplicaSet between them, and is not made a
    // second time.
    assert_eq!(
        (&found["start"], &found["preempt"]),
        (&json!([]), &json!([]))
    );

    let words = run(
        cede_command().args(["plan", "-f", "-"]),
        &on_two_nodes(objects),
    )
    .success();
    assert_has(&words, "a/x, a/y\\u{1b}[2J");
    assert_has(&words, "the dump lacks this owner of Pod a/n2");
}

#[test]
fn a_plan_says_when_there_are_more_replicas_than_it_plans() {
    let plan = plan_of([service("Deployment", "a/x", 2_000_000_000, "")]);
    assert_has(
        text(&plan["notes"][0]["message"]),
        "only 10000 of its 2000000000 replicas are planned",
    );
    assert_eq!(
        (starts(&plan).len(), elements(&plan["wait"]).len()),
        (8, 9_992)
    );
}

/// Every field of each kind that is expanded is replaced in turn by values of the wrong type.
#[test]
fn a_malformed_object_never_crashes_a_plan() {
    let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchFields": []}]}});
    let pods = json!({"metadata": {"labels": {"app": "x"}}, "spec": {"nodeName": "n1", "affinity": {"nodeAffinity": terms}, "tolerations": [], "volumes": []}});
    let pods = merged(template(1), pods);
    let ray = json!({"headGroupSpec": {"template": pods}, "workerGroupSpecs": [{"groupName": "g", "template": pods}]});
    let jobs = json!({"template": {"metadata": {}, "spec": {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": pods}}}]}}});
    let kaiwo = |kind, spec| {
        let common = json!({"gpus": 2, "gpuModels": ["m"], "resources": {"limits": {"cpu": 1}}, "podTemplateSpecLabels": {"a": "b"}});
        object("kaiwo.silogen.ai/v1alpha1", kind, merged(common, spec))
    };
    let trainer = json!({"numNodes": 2, "resourcesPerNode": {"limits": {"cpu": 1}}});
    let claims = json!([{"metadata": {"name": "data"}, "spec": {}}]);
    let objects = [
        object("batch/v1", "Job", json!({"template": pods})),
        object("apps/v1", "DaemonSet", json!({"template": pods})),
        object(
            "apps/v1",
            "StatefulSet",
            json!({"replicas": 2, "selector": {"matchLabels": {"app": "x"}}, "template": pods, "volumeClaimTemplates": claims}),
        ),
        object("kubeflow.org/v1", "Notebook", json!({"template": pods})),
        object(
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            json!({"leaderWorkerTemplate": {"size": 2, "workerTemplate": pods}}),
        ),
        object(
            "trainer.kubeflow.org/v1alpha1",
            "TrainJob",
            json!({"runtimeRef": {"name": "x"}, "trainer": trainer, "runtimePatches": [{"trainingRuntimeSpec": jobs}]}),
        ),
        kaiwo("KaiwoJob", json!({"job": {"spec": {"template": pods}}})),
        kaiwo(
            "KaiwoJob",
            json!({"rayJob": {"spec": {"rayClusterSpec": ray}}}),
        ),
        kaiwo(
            "KaiwoService",
            json!({"deployment": {"spec": {"template": pods}}}),
        ),
    ];
    let (mut planned, mut refused) = (0, 0);
    for object in objects {
        for pointer in pointers_into(&object, "") {
            for wrong in [
                json!(null),
                json!(-1),
                json!("text"),
                json!([7]),
                json!({"name": {}}),
            ] {
                let mut broken = object.clone();
                *broken.pointer_mut(&pointer).unwrap() = wrong;
                let documents = cede_api::manifest::read("dump", on_two_nodes([broken]).as_bytes());
                match documents.and_then(|documents| {
                    cede_kube::offline::plan(&documents, cede_engine::Time(0))
                }) {
                    Ok(_) => planned += 1,
                    Err(_) => refused += 1,
                }
            }
        }
    }
    assert!(
        planned > 100 && refused > 100,
        "{planned} were planned and {refused} refused"
    );
}

/// A JSON pointer to each part of `value`, which lies at `pointer`.
fn pointers_into(value: &Value, pointer: &str) -> Vec<String> {
    let parts: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, part)| (name.replace('/', "~1"), part))
            .collect(),
        _ => elements(value)
            .iter()
            .enumerate()
            .map(|(index, part)| (index.to_string(), part))
            .collect(),
    };
    let below = |(step, part): (String, &Value)| {
        let pointer = format!("{pointer}/{step}");
        pointers_into(part, &pointer).into_iter().chain([pointer])
    };
    parts.into_iter().flat_map(below).collect()
}

#[test]
fn the_manuals_dump_gives_a_plan_like_the_live_schedulers() {
    let world = World::new(&[4], &[("a", 4)]);
    world.create(service("Deployment", "a/web", 2, "high"));
    (0..2).for_each(|number| world.await_phase(&format!("a/deployment/web#{number}"), "Running"));
    world.run([Job::new("a/batch").gpus(2).priority("low")]);
    world.create(Job::new("a/large").gpus(3).priority("medium"));
    world.await_reason("a/job/large", "ClusterFull");

    let page = std::fs::read_to_string(repository().join("docs/plan.md")).unwrap();
    let script = page
        .split("```sh\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap()
        .trim_end();
    for line in script.lines() {
        assert_has(&cede(&["plan", "--help"]).success(), line);
    }
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_cede"))
        .parent()
        .unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let shell = |flags: &str| {
        run(
            world
                .admin()
                .command("sh")
                .args(["-ec", &format!("{script} {flags}")])
                .env("PATH", &path),
            "",
        )
        .json()
    };
    let now = shell("-o json");
    assert_eq!(
        (&now["start"], &now["preempt"], &now["notes"]),
        (&json!([]), &json!([]), &json!([])),
        "{now:#}"
    );
    let live = world.ticket("a/job/large");
    assert_eq!(
        now["wait"],
        json!([{"workload": "a/job/large", "reason": live["reason"], "message": live["message"]}])
    );

    let (folder, next) = (
        tempfile::tempdir().unwrap(),
        Job::new("a/next").gpus(2).priority("medium"),
    );
    let manifest = folder.path().join("next.json");
    std::fs::write(&manifest, next.to_string()).unwrap();
    let planned = shell(&format!("-f {} -o json", manifest.display()))["preempt"].take();
    world.run([next]);
    let decided = wait_until("the preemption is on record", || world.preemptions().pop());
    let victims = |all: &Value| -> Vec<_> {
        elements(all)
            .iter()
            .map(|one| (one["workload"].clone(), one["cause"].clone()))
            .collect()
    };
    assert_eq!(
        victims(&planned),
        [(json!("a/job/batch"), json!("Priority"))]
    );
    assert_eq!(victims(&planned), victims(&decided["victims"]));
}
