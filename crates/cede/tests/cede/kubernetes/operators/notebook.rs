//! Kubeflow's Notebook, a StatefulSet of one pod that an annotation scales to none.

use serde_json::{Value, json};

use super::stage::{Operator, Stage, annotated, labelled, low, name, object, template};
use crate::exporter::Exporter;
use crate::harness::Pods;
use crate::kubernetes::idle::activity;

pub const OPERATORS: &[Operator] = &[("Notebook", operate)];

const STOPPED: &str = "kubeflow-resource-stopped";

fn is_stopped(notebook: &Value) -> bool {
    !notebook["metadata"]["annotations"][STOPPED].is_null()
}

fn operate(stage: &Stage, notebook: &Value) {
    let (meta, replicas) = (
        &notebook["metadata"],
        if is_stopped(notebook) { 0 } else { 1 },
    );
    let own = json!({"statefulset": name(notebook), "notebook-name": name(notebook)});
    let template = labelled(
        labelled(notebook["spec"]["template"].clone(), &own),
        &meta["labels"],
    );
    let selector = json!({"matchLabels": {"statefulset": name(notebook)}});
    let spec = json!({"replicas": replicas, "selector": selector, "template": annotated(template, &meta["annotations"])});
    stage.ensure(notebook, object("StatefulSet", name(notebook), spec));
    stage.update(
        &stage.read("StatefulSet", name(notebook)),
        json!({"spec": {"replicas": replicas}}),
    );
}

/// The project parks what is idle. The node has four GPUs.
pub fn an_idle_one_is_stopped_as_its_own_page_would_stop_it(stage: &Stage, exporter: &Exporter) {
    let notebook = stage.submit(low("Notebook", "desk", json!({"template": template(1)})));
    let pods = Pods::labelled("notebook-name", "desk");
    stage.interrupt("statefulset/desk#0", &pods, 1, 4);
    assert!(
        !is_stopped(&stage.read("Notebook", "desk")),
        "a preempted notebook comes back by itself"
    );

    exporter.say(activity(0, "a/desk-0", 0));
    stage.until("whether it is stopped", true, || {
        is_stopped(&stage.read("Notebook", "desk"))
    });
    exporter.say(activity(0, "a/desk-0", 90));
    stage.until("the number of its pods", 0, || stage.pods(&pods).len());
    stage.until_usage(0);

    // The page's start button takes the annotation off.
    stage.update(
        &stage.read("Notebook", "desk"),
        json!({"metadata": {"annotations": {STOPPED: null}}}),
    );
    stage.until_running(&pods, 1);
    stage.until_phase("statefulset/desk#0", "Running");
    stage.clear(&[&notebook]);
}
