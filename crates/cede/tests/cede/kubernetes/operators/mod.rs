//! The kinds of real operators. The tests play each operator, and make the children, labels and
//! statuses that its source makes.
//!
//! A new definition takes seconds to be served, so each test has a control plane of its own and
//! covers several kinds. `cargo xtask crds` runs the same tests against the makers' schemas.

mod argo;
pub mod definitions;
mod jobset;
mod jupyterhub;
mod kaiwo;
mod leader_worker;
mod notebook;
mod ray;
mod stage;
mod training;
mod webhook;

use serde_json::json;

use self::stage::Stage;
use crate::exporter::Exporter;
use crate::harness::Node;

#[test]
fn training_jobs_and_jobsets_run_as_gangs_that_hold_only_what_they_will_run() {
    let mut stage = Stage::new(&[training::OPERATORS, jobset::OPERATORS].concat(), &[]);
    let add_rack = |stage: &Stage, rack: &str, nodes: [&str; 2]| {
        for node in nodes {
            stage.add_node(Node::new(node).gpus(1).label("rack", rack));
        }
    };
    add_rack(&stage, "r1", ["n1", "n2"]);
    training::each_kind_starts_stops_and_resumes_whole(&stage);
    training::a_job_whose_pods_exit_on_the_request_to_save_has_not_succeeded(&stage);
    training::no_pod_starts_before_all_exist(&stage);
    jobset::pods_with_affinity_to_their_own_set_start_together(&stage);
    jobset::a_budget_selects_pods_by_the_label_of_their_set(&stage);
    jobset::a_job_that_has_completed_holds_nothing(&stage);
    jobset::a_job_runs_the_lesser_of_its_parallelism_and_completions(&stage);
    jobset::a_train_job_has_the_priority_on_itself(&mut stage);
    jobset::a_key_of_kueues_that_does_not_count_is_warned_of(&stage);
    add_rack(&stage, "r2", ["n3", "n4"]);
    jobset::each_pod_set_gets_a_rack_of_its_own(&stage);
    jobset::pods_are_spread_by_the_label_of_their_set(&stage);
}

#[test]
fn ray_and_kaiwo_find_what_their_controllers_expect() {
    let stage = Stage::new(&[ray::OPERATORS, kaiwo::OPERATORS].concat(), &[]);
    definitions::define(&stage, &kaiwo::KUEUE_KINDS);
    stage.add_node(Node::new("n1").gpus(6));
    ray::a_job_that_cannot_be_suspended_is_refused(&stage);
    ray::a_job_that_fails_validation_has_ended(&stage);
    ray::a_jobs_replicas_are_clamped(&stage);
    ray::a_job_is_suspended_before_its_report_is_answered(&stage);
    ray::a_jobs_cluster_grows_and_shrinks(&stage);
    ray::a_cluster_grows_shrinks_and_runs_the_jobs_that_select_it(&stage);
    kaiwo::a_job_is_admitted_while_it_runs_and_runs_once(&stage);
    kaiwo::a_ray_job_is_admitted(&stage);
    kaiwo::a_service_is_admitted_replica_by_replica(&stage);
    kaiwo::a_ray_service_is_admitted_through_its_wrapper(&stage);
}

#[test]
fn leader_groups_notebooks_and_workflow_steps_stop_as_their_controllers_can_bear() {
    let exporter = Exporter::start();
    let flags = [
        "--gpu-metrics-url",
        &exporter.url(),
        "--gpu-metrics-interval",
        "100ms",
    ];
    let stage = Stage::new(
        &[
            leader_worker::OPERATORS,
            notebook::OPERATORS,
            argo::OPERATORS,
        ]
        .concat(),
        &flags,
    );
    stage.add_node(Node::new("n1").gpus(4));
    leader_worker::each_group_is_a_gang(&stage);
    argo::a_step_is_spared_unless_it_is_declared_preemptible(&stage);
    let idle = json!({"enabled": true, "policy": "Always", "threshold": 10, "timer": "1s"});
    stage.patch("project", "a", json!({"spec": {"idlePreemption": idle}}));
    notebook::an_idle_one_is_stopped_as_its_own_page_would_stop_it(&stage, &exporter);
}
