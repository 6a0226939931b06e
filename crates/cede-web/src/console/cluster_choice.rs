//! The field that asks in which cluster to create a project.

use cede_runtime::{KindV2, Verb};
use futures::future::join_all;
use maud::{Markup, html};

use super::forms::field;
use super::settings::must;
use super::visit::Visit;
use crate::Problem;
use crate::clusters::Cluster;
use crate::wire::Me;

pub struct ClusterChoice<'a> {
    /// Where the user may create one, each with the name to show.
    open: Vec<(&'a Cluster, String)>,
    down: Vec<&'a str>,
    /// The one that the page's address names.
    named: Option<&'a str>,
}

async fn must_take_project(cluster: &Cluster) -> Result<(), Problem> {
    must(cluster, Verb::Create, KindV2::Project, "").await
}

impl<'a> ClusterChoice<'a> {
    /// It fails if no cluster would take one from this user.
    pub async fn for_new_project(visit: &'a Visit) -> Result<Self, Problem> {
        let mut choice = Self {
            open: Vec::new(),
            down: Vec::new(),
            named: visit.has_chosen.then_some(visit.cluster.name.as_str()),
        };
        if let [only] = &visit.clusters[..] {
            must_take_project(only).await?;
            let me: Me = only.get("/me").await?;
            let name = me.cluster.unwrap_or_else(|| "This cluster".into());
            choice.open.push((only, name));
            return Ok(choice);
        }
        let answers = join_all(Vec::from_iter(visit.clusters.iter().map(ask))).await;
        let (mut outage, mut refusal) = (None, None);
        for (cluster, answer) in visit.clusters.iter().zip(answers) {
            match answer {
                Ok(()) => choice.open.push((cluster, cluster.name.clone())),
                Err(problem) if problem.status().is_server_error() => {
                    choice.down.push(&cluster.name);
                    outage.get_or_insert(problem);
                }
                Err(problem) => _ = refusal.get_or_insert(problem),
            }
        }
        match outage.or(refusal) {
            Some(problem) if choice.open.is_empty() => Err(problem),
            _ => Ok(choice),
        }
    }

    /// The form then posts to `route` of the chosen cluster, and goes on to its page `next`.
    pub fn draw(&self, route: &str, next: &str) -> Markup {
        // A cluster that is down or closed is never swapped for another unasked.
        let is_chosen = |cluster: &Cluster| match self.named {
            Some(name) => cluster.name == name,
            None => self.open.len() == 1 && self.down.is_empty(),
        };
        field(
            "Cluster",
            "",
            html! { select data-target {
                @if !self.open.iter().any(|(cluster, _)| is_chosen(cluster)) { option selected { "Choose a cluster" } }
                @for (cluster, name) in &self.open {
                    option data-api={"POST " (cluster.route(route))} data-next=(cluster.link(next)) selected[is_chosen(cluster)] { (name) }
                }
                @for name in &self.down { option disabled { (name) " (down)" } }
            } },
        )
    }
}

/// One of several clusters, which may not hold up the page for long.
async fn ask(cluster: &Cluster) -> Result<(), Problem> {
    cluster.must_be_up().await?;
    cluster.promptly(must_take_project(cluster)).await
}
