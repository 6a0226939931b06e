//! LeaderWorkerSet 0.10: a StatefulSet of leaders, each of which owns a StatefulSet of workers.

use serde_json::{Value, json};

use super::stage::{
    Operator, Stage, annotated, is_leaving, is_running, labelled, low, name, object, pod_from,
    template,
};
use super::webhook;
use crate::harness::{Pods, text, wait_until};
use crate::kubernetes::merged;

pub const OPERATORS: &[Operator] = &[("LeaderWorkerSet", operate)];

const SET_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
const GROUP_KEY: &str = "leaderworkerset.sigs.k8s.io/group-key";
const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const SIZE: &str = "leaderworkerset.sigs.k8s.io/size";

fn operate(stage: &Stage, set: &Value) {
    let (spec, meta) = (&set["spec"], &set["metadata"]);
    let (workers, size) = (
        &spec["leaderWorkerTemplate"]["workerTemplate"],
        &spec["leaderWorkerTemplate"]["size"],
    );
    let stateful_set = |name: &str, replicas: u64, first: u32, selected: Value| {
        let template = annotated(
            labelled(workers.clone(), &selected),
            &json!({SIZE: size.to_string()}),
        );
        let spec = json!({
            "replicas": replicas, "ordinals": {"start": first}, "podManagementPolicy": "Parallel", "serviceName": meta["name"],
            "selector": {"matchLabels": selected}, "template": template,
        });
        annotated(
            labelled(object("StatefulSet", name, spec), &meta["labels"]),
            &meta["annotations"],
        )
    };
    let leaders = json!({SET_NAME: name(set), WORKER_INDEX: "0"});
    stage.ensure(
        set,
        stateful_set(name(set), spec["replicas"].as_u64().unwrap(), 0, leaders),
    );

    for leader in stage
        .children(&stage.read("StatefulSet", name(set)), "Pod")
        .iter()
        .filter(|pod| !is_leaving(pod))
    {
        let labels = &leader["metadata"]["labels"];
        let made = stage.children(leader, "StatefulSet").pop();
        // The default restart policy makes the whole group again when one of its pods is deleted.
        if made.is_some_and(|made| stage.children(&made, "Pod").iter().any(is_leaving)) {
            stage.remove_in_foreground(leader);
        } else if spec["startupPolicy"] != "LeaderReady" || is_running(leader) {
            let group = json!({SET_NAME: name(set), GROUP_INDEX: labels[GROUP_INDEX], GROUP_KEY: labels[GROUP_KEY]});
            stage.ensure(
                leader,
                stateful_set(name(leader), size.as_u64().unwrap() - 1, 1, group),
            );
        }
    }
}

/// The operator's webhook takes a pod's place from its name, and refuses a pod that no StatefulSet
/// of its own made.
fn number_pod(pod: Value) -> Result<Value, String> {
    if pod["metadata"]["annotations"][SIZE].is_null() {
        return Err(format!("the pod {} has no size annotation", name(&pod)));
    }
    let labels = &pod["metadata"]["labels"];
    let ordinal = name(&pod)
        .rsplit('-')
        .next()
        .and_then(|last| last.parse::<u32>().ok());
    let ordinal = ordinal
        .map(|ordinal| ordinal.to_string())
        .ok_or(format!("the pod {} has no ordinal", name(&pod)));
    let added = match text(&labels[WORKER_INDEX]) {
        "0" if labels[GROUP_INDEX].is_null() => {
            json!({GROUP_INDEX: ordinal?, GROUP_KEY: name(&pod)})
        }
        "0" => json!({}),
        _ => json!({WORKER_INDEX: ordinal?}),
    };
    Ok(labelled(pod, &added))
}

/// The node has four GPUs, so of two groups of three pods one runs, and the other takes none of the
/// fourth.
pub fn each_group_is_a_gang(stage: &Stage) {
    // By its name it comes after cede's, which therefore sees pods that have no numbers yet.
    webhook::register(
        stage,
        "lws-mutating-webhook-configuration",
        SET_NAME,
        number_pod,
    );
    let probe = pod_from(&template(0), "probe", &json!({SET_NAME: "probe"}));
    wait_until("the webhook is in force", || {
        let answer = stage
            .api()
            .post("/api/v1/namespaces/a/pods?dryRun=All", &probe);
        format!("{answer:?}").contains("no size annotation")
    });

    for (set_name, policy) in [("eager", "LeaderCreated"), ("patient", "LeaderReady")] {
        let spec = json!({"replicas": 2, "leaderWorkerTemplate": {"size": 3, "workerTemplate": template(1)}});
        let set = stage.submit(low(
            "LeaderWorkerSet",
            set_name,
            merged(spec, json!({"startupPolicy": policy})),
        ));
        let (id, pods) = (
            |group: u32| format!("leaderworkerset/{set_name}#{group}"),
            Pods::labelled(SET_NAME, set_name),
        );
        stage.until_running(&pods, 3);
        let running = text(&stage.running(&pods)[0]["metadata"]["labels"][GROUP_INDEX])
            .parse::<u32>()
            .unwrap();
        stage.until_phase(&id(running), "Running");
        let reason = || stage.ticket(&format!("a/{}", id(1 - running)))["reason"].clone();
        stage.until("the other group's reason", "ClusterFull", reason);
        assert_eq!(
            stage
                .running(&Pods::labelled(GROUP_INDEX, &running.to_string()))
                .len(),
            3
        );
        stage.until_usage(3);

        // Two GPUs are left, which is not enough for a group.
        stage.preempt(&id(running), 2);
        stage.until_running(&pods, 0);
        stage.relent();
        stage.until_running(&pods, 3);
        stage.clear(&[&set]);
    }
}
