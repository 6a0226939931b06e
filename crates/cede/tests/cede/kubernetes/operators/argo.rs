//! Argo Workflows, a controller that cede does not know. A step whose pod is deleted is an error.

use serde_json::{Value, json};

use super::stage::{CLASS, Operator, Stage, annotated, is_leaving, low, name, pod_from, template};
use crate::harness::{Job, Pods, text};

pub const OPERATORS: &[Operator] = &[("Workflow", operate)];

const PHASE: &str = "workflows.argoproj.io/phase";
const WORKFLOW: &str = "workflows.argoproj.io/workflow";

/// For a workflow of one step. Argo shows its phase in a label as well as in its status.
fn operate(stage: &Stage, workflow: &Value) {
    let spec = &workflow["spec"];
    let enter =
        |phase: &str| stage.update(workflow, json!({"metadata": {"labels": {PHASE: phase}}}));
    match phase(workflow) {
        "" => {
            let mut step = spec["templates"][0]["container"].clone();
            step["name"] = "main".into();
            let containers = json!([{"name": "wait", "image": "argoexec"}, step]);
            let template = json!({"metadata": spec["podMetadata"], "spec": {"restartPolicy": "Never", "containers": containers}});
            let labels =
                json!({WORKFLOW: name(workflow), "workflows.argoproj.io/completed": "false"});
            let node = json!({"workflows.argoproj.io/node-name": name(workflow)});
            stage.ensure(
                workflow,
                annotated(pod_from(&template, name(workflow), &labels), &node),
            );
            enter("Running");
        }
        "Running" if stage.children(workflow, "Pod").iter().all(is_leaving) => enter("Error"),
        _ => {}
    }
}

fn phase(workflow: &Value) -> &str {
    text(&workflow["metadata"]["labels"][PHASE])
}

/// The node has four GPUs, and each of two low steps takes two.
pub fn a_step_is_spared_unless_it_is_declared_preemptible(stage: &Stage) {
    let submit = |name: &str, annotations: Value| {
        let pods = json!({"labels": {CLASS: "low"}, "annotations": annotations});
        let steps = json!([{"name": "train", "container": template(2)["spec"]["containers"][0]}]);
        let workflow = stage.submit(low(
            "Workflow",
            name,
            json!({"entrypoint": "train", "podMetadata": pods, "templates": steps}),
        ));
        stage.until_phase(&format!("pod/{name}"), "Running");
        workflow
    };
    // Of two that may be stopped, the later would be, since it has less to lose.
    let (willing, spared) = (
        submit("willing", json!({"cede.dev/preemptible": "true"})),
        submit("spared", json!({})),
    );
    let first = stage.create(Job::new("a/first").gpus(2).priority("high"));
    stage.until_phase("job/first", "Running");
    stage.until("its phase", "Error", || {
        phase(&stage.read("Workflow", "willing")).to_owned()
    });

    let second = stage.create(Job::new("a/second").gpus(2).priority("high"));
    stage.await_reason("a/job/second", "ClusterFull");
    assert_eq!(stage.running(&Pods::labelled(WORKFLOW, "spared")).len(), 1);

    // The webhook stamps a Workflow, and its steps have that submitter.
    let submitter =
        |object: &Value| object["metadata"]["annotations"]["cede.dev/submitted-by"].clone();
    assert!(submitter(&spared).is_string());
    assert_eq!(submitter(&stage.read("Pod", "spared")), submitter(&spared));

    // The step that was stopped is lost: nothing makes it again or keeps room for it.
    stage.remove(&first);
    stage.remove(&second);
    stage.until_usage(2);
    stage.settle();
    assert_eq!(stage.read("Pod", "willing"), Value::Null);
    stage.clear(&[&willing, &spared]);
}
