//! The web console. Pages are drawn from the API's own handlers, and their forms write through its
//! routes, so the two always agree on rights.

mod accounts;
mod audit;
mod charts;
mod dashboard;
mod forms;
mod layout;
mod nodes;
mod preemptions;
mod project_settings;
mod projects;
mod queue;
mod report;
mod reservations;
pub mod session;
mod settings;
mod tenant_settings;
mod tenants;
mod usage;
mod widgets;

use axum::Router;
use axum::routing::{get, post};

use crate::App;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/", get(dashboard::page))
        .route("/projects", get(projects::list))
        .route("/new-project", get(project_settings::create))
        .route("/projects/{name}", get(projects::one))
        .route(
            "/projects/{name}/settings/{tab}",
            get(project_settings::edit),
        )
        .route("/tenants", get(tenants::list))
        .route("/new-tenant", get(tenant_settings::create))
        .route("/tenants/{name}", get(tenants::one))
        .route("/tenants/{name}/settings/{tab}", get(tenant_settings::edit))
        .route("/queue", get(queue::list))
        .route("/workloads/{project}/{kind}/{name}", get(queue::one))
        .route("/preemptions", get(preemptions::list))
        .route("/preemptions/{id}", get(preemptions::one))
        .route("/nodes", get(nodes::map))
        .route("/classes", get(nodes::classes))
        .route("/reservations", get(reservations::page))
        .route("/usage", get(usage::page))
        .route("/audit", get(audit::page))
        .route("/console.js", get(layout::script))
        .route("/login", get(session::by_link).post(session::by_form))
        .route("/logout", post(session::end))
}
