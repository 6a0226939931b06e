//! The pages that span clusters: each cluster is read at once, and one that fails spoils only its own
//! part.

use axum::http::StatusCode;
use futures::future::join_all;
use maud::{Markup, html};

use super::failure::in_words;
use super::visit::Visit;
use super::widgets::badge;
use crate::Problem;
use crate::clusters::Cluster;
use crate::sign_in::{Proofs, remedy};

/// What each of the shown clusters has answered.
pub struct Across<T> {
    parts: Vec<(Cluster, Result<T, Problem>)>,
    /// A filter names a project or a tenant, which most clusters do not have.
    is_of_one_account: bool,
}

impl Visit {
    /// Reads the chosen cluster, or else all. It fails only if nothing is left to show: the console's
    /// only cluster has failed, the chosen one refuses, or no cluster can read the filters.
    pub async fn across<T, F: Future<Output = Result<T, Problem>>>(
        &self,
        read: impl Fn(Cluster) -> F,
    ) -> Result<Across<T>, Problem> {
        let is_of_one_account = self.is_of_one_account();
        let across = |parts| Across {
            parts,
            is_of_one_account,
        };
        if self.clusters.len() == 1 {
            let answer = read(self.cluster.clone()).await?;
            return Ok(across(vec![(self.cluster.clone(), Ok(answer))]));
        }
        let shown = if self.has_chosen {
            std::slice::from_ref(&self.cluster)
        } else {
            &self.clusters
        };
        let ask = |cluster: &Cluster| {
            let (cluster, answer) = (cluster.clone(), read(cluster.clone()));
            async move {
                let answer = cluster.while_up(answer).await;
                (cluster, answer)
            }
        };
        let across = across(join_all(Vec::from_iter(shown.iter().map(ask))).await);
        let spoils_page = |problem: &&Problem| {
            problem.status() == StatusCode::BAD_REQUEST || self.has_chosen && !is_outage(problem)
        };
        let mut problems = across
            .parts
            .iter()
            .filter_map(|(_, one)| one.as_ref().err());
        match problems.find(spoils_page) {
            Some(problem) if across.answers().next().is_none() => Err(problem.clone()),
            _ => Ok(across),
        }
    }
}

impl<T> Across<T> {
    pub fn is_of_several(&self) -> bool {
        self.parts.len() > 1
    }

    pub fn answers(&self) -> impl Iterator<Item = (&Cluster, &T)> {
        let all = self.parts.iter();
        all.filter_map(|(cluster, answer)| Some((cluster, answer.as_ref().ok()?)))
    }

    fn matches_nothing(&self, problem: &Problem) -> bool {
        let is_refusal = matches!(
            problem.status(),
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND
        );
        self.is_of_one_account && is_refusal && !Proofs::are_lacking_in(problem)
    }

    /// Says which clusters a sum leaves out, if any.
    pub fn left_out(&self) -> Markup {
        let has_failed = |problem: &Problem| !self.matches_nothing(problem);
        let failed = self
            .parts
            .iter()
            .filter(|(_, answer)| answer.as_ref().is_err_and(has_failed));
        let names = Vec::from_iter(failed.map(|(cluster, _)| cluster.name.as_str()));
        html! { @if !names.is_empty() { p.notice { "These totals leave out " (names.join(", ")) "." } } }
    }

    /// Each cluster's part, under its name if there are several or it is down. Those that are down
    /// come first, where they are seen.
    pub fn draw(&self, part: impl Fn(&Cluster, &T) -> Markup) -> Markup {
        let mut parts = Vec::from_iter(&self.parts);
        parts.sort_by_key(|(_, answer)| !answer.as_ref().is_err_and(is_outage));
        html! { @for (cluster, answer) in parts { div.cluster data-cluster=(cluster.name) {
            @let is_down = answer.as_ref().is_err_and(is_outage);
            @if self.is_of_several() || is_down { h2 { a href=(cluster.link("/")) { (cluster.name) } @if is_down { " " (badge("Down")) } } }
            @match answer {
                Ok(answer) => (part(cluster, answer)),
                Err(problem) if self.matches_nothing(problem) => p.empty { "Nothing that you may read here matches these filters." },
                Err(problem) => p.notice { (in_words(problem)) (remedy(cluster, problem)) },
            }
        } } }
    }
}

fn is_outage(problem: &Problem) -> bool {
    problem.status().is_server_error()
}
