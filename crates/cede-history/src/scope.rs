//! Whose work a reader may see.

use std::collections::BTreeSet;

use cede_engine::Audience;

use crate::store::text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    All,
    Projects(BTreeSet<String>),
}

impl Scope {
    pub fn only(project: &str) -> Self {
        Self::Projects(BTreeSet::from([project.to_owned()]))
    }

    pub fn includes(&self, project: &str) -> bool {
        self.audience().sees(project)
    }

    pub fn audience(&self) -> Audience<'_> {
        match self {
            Self::All => Audience::Administrators,
            Self::Projects(projects) => Audience::Projects(projects),
        }
    }

    /// SQL that holds where `column` is in this scope, with [`Self::parameters`] bound after
    /// `bound_before` other parameters.
    pub(crate) fn condition(&self, column: &str, bound_before: usize) -> String {
        let places: Vec<String> = (1..=self.parameters().count())
            .map(|n| format!("${}", bound_before + n))
            .collect();
        match self {
            Self::All => "TRUE".into(),
            Self::Projects(_) if places.is_empty() => "FALSE".into(),
            Self::Projects(_) => format!("{column} IN ({})", places.join(", ")),
        }
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = String> {
        let projects = match self {
            Self::All => None,
            Self::Projects(projects) => Some(projects),
        };
        projects.into_iter().flatten().map(|project| text(project))
    }
}
