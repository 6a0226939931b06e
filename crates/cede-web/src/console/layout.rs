//! What surrounds every page: the navigation, who is looking, and the choice of cluster.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::failure::Failed;
use super::visit::Visit;
use super::widgets::time;
use crate::caller::Visitor;
use crate::clusters::Cluster;
use crate::input::escaped;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

const STYLE: &str = concat!(
    include_str!("styles/base.css"),
    include_str!("styles/charts.css"),
    include_str!("styles/queue.css"),
);

const SCRIPT: &str = concat!(
    include_str!("script/page.js"),
    include_str!("script/fields.js"),
    include_str!("script/names.js"),
    include_str!("script/tabs.js"),
    include_str!("script/errors.js"),
    include_str!("script/merge.js"),
    include_str!("script/submit.js"),
    include_str!("script/patch.js"),
    include_str!("script/refresh.js"),
);

const SECTIONS: [(&str, &str); 11] = [
    ("/", "Dashboard"),
    ("/tenants", "Tenants"),
    ("/projects", "Projects"),
    ("/queue", "Queue"),
    ("/preemptions", "Preemptions"),
    ("/usage", "Usage"),
    ("/nodes", "Nodes"),
    ("/reservations", "Reservations"),
    ("/classes", "Priority classes"),
    ("/notifications", "Notifications"),
    ("/audit", "Audit log"),
];
/// The pages that show every cluster unless one is chosen.
const SPANNING: [&str; 4] = ["/", "/projects", "/queue", "/usage"];

pub type Shown = Result<Response, Failed>;

impl Visit {
    /// Each cluster has its own pages of a list.
    pub fn pager(&self, cluster: &Cluster, next: Option<&str>) -> Markup {
        let first = format!("{}?{}", cluster.link(self.uri.path()), self.filters());
        html! { p.pager {
            @if !self.is_on_first_page() { a href=(first) { "First page" } }
            @if let Some(next) = next { a href={(first) "&after=" (escaped(next))} rel="next" { "Next page" } }
        } }
    }

    /// `section` is the path of the entry to mark in the navigation.
    pub fn show(&self, section: &str, title: &str, actions: Markup, body: Markup) -> Shown {
        let sections = SECTIONS
            .iter()
            .filter(|(path, _)| self.is_administrator() || *path != "/audit");
        Ok(document(
            title,
            html! {
                a.skip href="#main" { "Skip to the content" }
                nav aria-label="Sections" {
                    a.brand href="/" { "cede" }
                    @for (path, name) in sections { a href=(self.link(path)) aria-current=[(*path == section).then_some("page")] { (name) } }
                    (crate::sign_in::signed_in_as(self))
                }
                main #main {
                    (self.choice_of_cluster(section))
                    header { h1 { (title) } div.actions { (actions) } }
                    (crate::observing::banner())
                    p #offline .notice role="status" hidden { "This page is stale: it was last updated at " (time(self.now)) ". " span {} }
                    (body)
                    footer { small { "Times are in UTC." } }
                }
                script src="/console.js" {}
            },
        ))
    }

    /// On a page of one object, the other clusters' links lead to its section.
    fn choice_of_cluster(&self, section: &str) -> Markup {
        let is_of_all = !self.has_chosen && SPANNING.contains(&self.uri.path());
        let target = match self.filters() {
            filters if self.uri.path() == section && !filters.is_empty() => {
                format!("{section}?{filters}")
            }
            _ => section.into(),
        };
        html! { @if self.clusters.len() > 1 { div.tabs.clusters role="navigation" aria-label="Clusters" {
            @if SPANNING.contains(&section) { a href=(target) aria-current=[is_of_all.then_some("true")] { "All clusters" } }
            @for one in &self.clusters { a href=(one.link(&target)) aria-current=[(!is_of_all && one.name == self.cluster.name).then_some("true")] { (one.name) } }
        } } }
    }
}

pub fn document(title: &str, body: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · cede" }
                link rel="icon" href="data:,";
                style { (PreEscaped(STYLE)) }
            }
            body { (body) }
        }
    };
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    // Escaping for HTML leaves in what would reorder or hide the text of a page.
    (headers, cede_api::text::plain_lines(&page.into_string())).into_response()
}

pub async fn script(_: Visitor) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "text/javascript; charset=utf-8")],
        SCRIPT,
    )
}
