//! The files that `cargo xtask dist` builds, installed as docs/releases.md says and put to the main
//! job. Nothing here uses the checkout's own binary, chart or Python module.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::training::{Pace, Shared, training_job};
use crate::assert_has;
use crate::harness::{Project, WholeCluster, elements, text};
use crate::timeline::await_whole_preemptions;

const PODS_OF_CEDE: &str = "/api/v1/namespaces/cede-system/pods";

/// Storage with the training program, and with the release in `dist`.
fn shared_with_release() -> Shared {
    let release = std::env::var_os("CEDE_DIST").expect("`cargo xtask dist --test` names a release");
    let shared = Shared::new();
    fs::remove_file(shared.path().join("cede.py")).unwrap();
    let copy = shared.path().join("dist");
    fs::create_dir(&copy).unwrap();
    for file in fs::read_dir(Path::new(&release)).unwrap().flatten() {
        fs::copy(file.path(), copy.join(file.file_name())).unwrap();
    }
    shared
}

fn install(cluster: &mut WholeCluster) {
    // What a storage class would provide for the chart's claim.
    let on_the_node =
        json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [cluster.node]});
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "history"},
        "spec": {
            "capacity": {"storage": "2Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/history"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_the_node]}]}},
        },
    }));
    for step in [
        "mkdir /history; cp -r /shared/dist /dist",
        "cd /dist; sha256sum -c SHA256SUMS; ln -s /dist/cede /usr/bin",
        "unzip -q /dist/cede-*.whl -d /shared",
        "ctr --namespace k8s.io images import /dist/cede-*-image.tar",
        "cede install",
        "helm install cede /dist/cede-*.tgz -n cede-system --set image.repository=localhost/cede",
    ] {
        println!("$ {step}");
        cluster.guest.sh(step).success();
    }
    cluster.await_object(PODS_OF_CEDE, |pods| {
        pods["items"][0]["status"]["containerStatuses"][0]["ready"] == true
    });
    println!("{}", cluster.guest.until("cede doctor"));
}

fn await_completion(cluster: &mut WholeCluster, namespace: &str, name: &str) {
    let path = format!("/apis/batch/v1/namespaces/{namespace}/jobs/{name}");
    cluster.await_object(&path, |job| {
        assert!(job["status"]["failed"].is_null(), "{job:#}");
        job["status"]["succeeded"] == 1
    });
}

#[test]
#[ignore = "it needs a release: cargo xtask dist --test"]
fn the_image_installed_by_the_chart_takes_training_through_a_reclaim() {
    let shared = shared_with_release();
    let mut cluster = WholeCluster::boot(1, shared.path());
    install(&mut cluster);
    let hooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/cede";
    let hooks = cluster.await_object(hooks, |hooks| hooks["webhooks"][0].is_object());
    for hook in elements(&hooks["webhooks"]) {
        assert_eq!(hook["clientConfig"]["service"]["name"], "cede", "{hook}");
    }

    cluster.apply(json!({
        "apiVersion": "cede.dev/v1alpha1", "kind": "Settings", "metadata": {"name": "cede"},
        "spec": {"saveMargin": "5m"},
    }));
    for (name, gpus) in [("borrower", 0), ("owner", 1)] {
        cluster.apply(Project::new(name).quota("gpus", gpus));
        let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
        cluster.await_object(&account, Value::is_object);
    }

    shared.set_pace("train", Pace::Slow);
    cluster.apply(training_job("borrower/train"));
    assert_eq!(shared.await_start("train", 1), 0);
    assert_has(&shared.read("train.log"), "cards gpu0\n");
    let tickets = "/apis/cede.dev/v1alpha1/namespaces/borrower/tickets";
    cluster.await_object(tickets, |tickets| {
        tickets["items"][0]["status"]["phase"] == "Running"
    });

    shared.set_pace("train", Pace::Brisk);
    shared.set_pace("urgent", Pace::Brisk);
    cluster.apply(training_job("owner/urgent"));
    await_completion(&mut cluster, "owner", "urgent");
    await_completion(&mut cluster, "borrower", "train");
    let resumed_at = shared.await_start("train", 2);
    assert!(resumed_at > 0);
    assert_eq!(resumed_at, shared.saved_step("train"));
    assert_eq!(
        shared.await_weights("train"),
        shared.await_weights("urgent")
    );
    let records = await_whole_preemptions(1, || {
        let records = cluster.guest.until("cede preemptions -o json");
        serde_json::from_str(&records).unwrap()
    });
    assert_eq!(records[0]["victims"][0]["cause"], "Quota");
    println!("{}", cluster.guest.until("cede preemptions"));

    let pods = cluster.await_object(PODS_OF_CEDE, Value::is_object);
    let container = &pods["items"][0]["status"]["containerStatuses"][0];
    assert_has(text(&container["image"]), "localhost/cede:");
    assert_eq!(container["restartCount"], 0, "{container:#}");
}
