//! The web console. It is a client of the API and nothing more: pages are drawn from its answers,
//! and forms write through its routes. The two therefore agree on rights, and another cluster's pages
//! are drawn like this one's.

mod accounts;
mod across;
mod audit;
mod card_map;
mod charts;
mod cluster_choice;
mod cluster_tokens;
mod dashboard;
mod deletion;
mod failure;
mod filtering;
mod forms;
mod layout;
mod nodes;
mod notifications;
mod preemptions;
mod project_settings;
mod projects;
mod queue;
mod relay;
mod report;
mod reservation_forms;
mod reservations;
mod schedule;
mod sessions;
mod settings;
mod tenant_settings;
mod tenants;
mod usage;
mod visit;
mod widgets;

use axum::Router;
use axum::extract::FromRef;
use axum::routing::get;

pub use self::failure::{Failed, missing};
pub use self::layout::document;
pub use self::visit::Visit;
pub use self::widgets::sentence;
use crate::App;
use crate::clusters::{Cluster, Clusters, SIGN_IN_PAGE};
use crate::sign_in::Proofs;

#[derive(Clone)]
pub struct Console {
    pub app: App,
    /// This server's own routes under `/api/v1`.
    pub api: Router,
    pub clusters: Clusters,
}

impl Console {
    fn clusters_for(&self, proofs: &Proofs) -> Vec<Cluster> {
        let Clusters { home, remotes } = &self.clusters;
        let (api, runtime) = (self.api.clone(), self.app.runtime.clone());
        let home = Cluster::home(home, remotes.is_empty(), api, runtime, proofs.clone());
        let remotes = remotes
            .iter()
            .map(|one| Cluster::remote(one, proofs.clone()));
        [home].into_iter().chain(remotes).collect()
    }

    pub fn into_router(self) -> Router {
        let pages = pages().with_state(self.clone());
        let of_each_cluster = relay::routes(self, pages.clone().fallback(missing));
        pages.merge(of_each_cluster)
    }
}

impl FromRef<Console> for App {
    fn from_ref(console: &Console) -> Self {
        console.app.clone()
    }
}

fn pages() -> Router<Console> {
    Router::new()
        .route("/", get(dashboard::page))
        .route("/projects", get(projects::list))
        .route("/new-project", get(project_settings::create))
        .route("/projects/{name}", get(projects::one))
        .route(
            "/projects/{name}/settings/{tab}",
            get(project_settings::edit),
        )
        .route("/projects/{name}/delete", get(deletion::project))
        .route("/tenants", get(tenants::list))
        .route("/new-tenant", get(tenant_settings::create))
        .route("/tenants/{name}", get(tenants::one))
        .route("/tenants/{name}/settings/{tab}", get(tenant_settings::edit))
        .route("/tenants/{name}/delete", get(deletion::tenant))
        .route("/queue", get(queue::list))
        .route("/workloads/{project}/{kind}/{name}", get(queue::one))
        .route("/preemptions", get(preemptions::list))
        .route("/preemptions/{id}", get(preemptions::one))
        .route("/nodes", get(nodes::map))
        .route("/classes", get(nodes::classes))
        .route("/reservations", get(reservations::page))
        .route(
            "/reservations/{name}/override",
            get(reservation_forms::add_override),
        )
        .route("/usage", get(usage::page))
        .route("/audit", get(audit::page))
        .route("/sessions", get(sessions::page))
        .route(SIGN_IN_PAGE, get(cluster_tokens::page))
        .route("/console.js", get(layout::script))
        .merge(notifications::pages())
}
