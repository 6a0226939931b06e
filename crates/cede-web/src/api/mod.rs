//! The routes under `/api/v1`.

pub mod audit;
pub mod cluster;
pub mod edits;
mod exchange;
mod fates;
pub mod history;
pub mod hours;
mod jobs;
pub mod notifications;
pub mod objects;
mod queue;
mod rights;
mod sessions;
pub mod tenant_tree;
pub mod workloads;

use axum::http::Method;
use cede_api::{AnyReservationSpec, ProjectSpecV2, SettingsSpecV2, TenantSpec};

use self::objects::Written;
use crate::openapi::Routes;

const GET: Method = Method::GET;
const POST: Method = Method::POST;

pub fn routes() -> Routes {
    let of_workload = |rest| format!("/workloads/{{project}}/{{kind}}/{{name}}{rest}");
    let routes = Routes::new()
        .add(GET, "/me", "Who the caller is", cluster::me)
        .add(
            GET,
            "/rights",
            "Whether the caller may do something",
            rights::check,
        )
        .add(GET, "/overview", "Totals and warnings", cluster::overview)
        .add(
            GET,
            "/capacity",
            "GPUs in total, by model, by project and by tenant",
            cluster::capacity,
        )
        .add(
            GET,
            "/tenant-tree",
            "Tenants and their projects, with their quotas and use, from the top down",
            tenant_tree::list,
        )
        .add(
            GET,
            "/nodes",
            "GPUs by node, with their holders and health",
            cluster::nodes,
        )
        .add(
            GET,
            "/node-map",
            "Nodes, each with its cards",
            cluster::node_map,
        )
        .add(
            GET,
            "/cards",
            "The latest readings of each card",
            cluster::cards,
        )
        .add(
            GET,
            "/classes",
            "Priority classes and their patience",
            cluster::classes,
        )
        .add(
            GET,
            "/workloads",
            "Workloads, those in line first",
            queue::list,
        )
        .add(
            GET,
            &of_workload(""),
            "One workload, and why it waits",
            workloads::explain,
        )
        .add(
            GET,
            &of_workload("/activity"),
            "Its recent GPU activity",
            workloads::activity,
        )
        .add(
            POST,
            &of_workload("/suspend"),
            "Stop it until it is resumed",
            workloads::suspend,
        )
        .add(
            POST,
            &of_workload("/resume"),
            "Put a suspended or parked workload back in line",
            workloads::resume,
        )
        .add(
            GET,
            &of_workload("/checkpoint-request"),
            "Whether it is asked to save",
            exchange::poll,
        )
        .add(
            POST,
            &of_workload("/checkpoints"),
            "Report a checkpoint",
            exchange::checkpoint,
        )
        .add(
            POST,
            &of_workload("/restores"),
            "Report the step that it restored",
            exchange::restore,
        )
        .add(
            POST,
            "/reservations/{name}/overrides",
            "Let one workload into a reservation",
            edits::add_override,
        )
        .add(
            Method::DELETE,
            "/reservations/{name}/overrides",
            "Withdraw one workload's override",
            edits::withdraw_override,
        )
        .add(
            GET,
            "/preemptions",
            "Preemptions, newest first",
            history::preemptions,
        )
        .add(
            GET,
            "/preemptions/{id}",
            "One preemption and its timeline",
            history::preemption,
        )
        .add(
            GET,
            "/report",
            "What preemption, drains and maintenance cost each project, and what would cut that",
            history::report,
        )
        .add(
            GET,
            "/usage",
            "GPUs in use over time, by project",
            history::usage,
        )
        .add(
            GET,
            "/usage/hours",
            "GPU-hours and their cost, by tenant, project, user or model",
            hours::report,
        )
        .add(GET, "/usage/hours.csv", "Those as CSV", hours::export)
        .add(GET, "/idle", "GPU time spent idle", history::idle)
        .add(
            GET,
            "/jobs",
            "Jobs that have ended, newest first",
            jobs::list,
        )
        .add(GET, "/audit", "The audit log, newest first", audit::list)
        .add(GET, "/audit.csv", "The audit log as CSV", audit::export);
    let routes = notifications::add_routes(routes);
    let routes = sessions::add_routes(routes);
    let routes = with_kind::<TenantSpec>(with_kind::<ProjectSpecV2>(routes));
    with_kind::<SettingsSpecV2>(with_kind::<AnyReservationSpec>(routes))
}

fn with_kind<S: Written>(routes: Routes) -> Routes {
    let (kind, all) = (S::KIND, format!("/{}", S::KIND.plural()));
    let one = format!("{all}/{{name}}");
    routes
        .add(
            GET,
            &all,
            &format!("Every {kind} object, by name"),
            objects::list::<S>,
        )
        .add(
            POST,
            &all,
            &format!("Create a {kind} object"),
            edits::create::<S>,
        )
        .add(GET, &one, &format!("One {kind} object"), objects::get::<S>)
        .add(
            Method::PUT,
            &one,
            "Replace its spec; needs metadata.resourceVersion",
            edits::replace::<S>,
        )
        .add(
            Method::PATCH,
            &one,
            "Change it with a JSON merge patch",
            edits::patch::<S>,
        )
        .add(Method::DELETE, &one, "Delete it", edits::delete::<S>)
}
