//! Lists with a form of filters, and what they say when a filter is wrong or nothing is left.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use maud::{Markup, html};
use serde_json::Value;

use super::forms::filters;
use super::layout::Shown;
use super::visit::Visit;
use crate::Problem;

impl Visit {
    /// A page of a list with its filters. What is wrong with those is mended in the form that they
    /// were typed into.
    pub fn show_filtered(
        &self,
        section: &str,
        title: &str,
        actions: Markup,
        fields: Markup,
        found: Result<Markup, Problem>,
    ) -> Shown {
        let (status, found) = match found {
            Ok(found) => (StatusCode::OK, found),
            Err(problem) => {
                let typed = self.typed();
                let filter = wrong_filter(&problem, &typed);
                if filter.is_none() && problem.status() != StatusCode::BAD_REQUEST {
                    return Err(problem.into());
                }
                let error =
                    html! { p.error role="alert" data-field=[filter] { (problem.message()) } };
                (problem.status(), error)
            }
        };
        let body = html! { section { (filters(fields)) (found) } };
        Ok((status, self.show(section, title, actions, body)?).into_response())
    }

    /// What an empty list says. `on_first_page` would be untrue of a later one.
    pub fn when_empty<'a>(&self, on_first_page: &'a str) -> &'a str {
        if self.is_on_first_page() {
            on_first_page
        } else {
            "The list ends before this page."
        }
    }
}

/// Which of the `typed` filters a problem is about. The API names a parameter in its message: one that
/// it cannot read by its name, and one that names something forbidden or missing with its value too.
fn wrong_filter<'a>(problem: &'a Problem, typed: &'a Value) -> Option<&'a str> {
    let is_in_word = |letter: char| letter.is_alphanumeric() || "-_.".contains(letter);
    let words = Vec::from_iter(problem.message().split(|letter| !is_in_word(letter)));
    let typed = typed.as_object()?;
    let named = |word: &&str| {
        typed
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(word))
    };
    let mut named = words.iter().filter_map(named);
    let is_quoted = |value: &str| {
        let mut parts = value.split(|letter| !is_in_word(letter));
        parts.all(|part| words.contains(&part))
    };
    let found = match problem.status() {
        StatusCode::BAD_REQUEST if problem.field().is_some() => return problem.field(),
        StatusCode::BAD_REQUEST => named.next(),
        StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
            named.find(|(_, value)| value.as_str().is_some_and(is_quoted))
        }
        _ => None,
    };
    found.map(|(name, _)| name.as_str())
}
