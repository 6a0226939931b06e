//! The limit, quota or budget that keeps a waiter back, and how that is put into words.

#![expect(
    clippy::disallowed_types,
    reason = "serde names floats in the code that it derives"
)]

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::{
    AccountId, AccountKind, Bound, Deferral, Dimension, Gpus, OnMachine, Opening, Reason, Time,
};

/// A reason, with what a released one cannot say. Show this, and not the reason within it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReasonV2 {
    #[serde(flatten)]
    pub reason: Reason,
    /// For [`Reason::QuotaExhausted`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Box<Ceiling>>,
    /// For [`Reason::SuspendedByOwner`], where the owner did so by the terms of the submission.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deferral: Option<Box<Deferral>>,
    /// For [`Reason::SuspendedByOwner`], where it is known who did so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspended_by: Option<Box<str>>,
    /// For [`Reason::ReservedForOthers`], where that is not the end of the reservation that it names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opening: Option<Opening>,
    /// After [`super::Fact::OneMachine`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_machine: Option<OnMachine>,
}

/// Whose bound it is, and what it covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ceiling {
    pub account: AccountId,
    pub covers: Coverage,
    /// The bound's amounts before they were rounded up, if they are of GPUs.
    pub exact_wanted: Option<Gpus>,
    pub exact_most: Option<Gpus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "name")]
#[non_exhaustive]
pub enum Coverage {
    /// All of the account's work.
    All,
    Model(String),
    /// The models that a quota leaves out.
    OtherModels,
    /// The work of one submitter.
    User(String),
}

impl ReasonV2 {
    /// The public name, as on a Ticket.
    pub fn name(&self) -> &'static str {
        (self.deferral.as_deref()).map_or(self.reason.name(), Deferral::name)
    }

    /// When it should start or next be decided on.
    pub fn time(&self) -> Option<Time> {
        if let Some(opening) = self.opening {
            return opening.time();
        }
        (self.deferral.as_deref()).map_or(self.reason.time(), Deferral::time)
    }

    /// What would let it start.
    pub fn remedy(&self) -> String {
        if let Some(deferral) = &self.deferral {
            return deferral.remedy().into();
        } else if let Some(opening) = self.opening {
            return opening.remedy();
        } else if let Some(remedy) = self.on_machine.and_then(|one| one.remedy(&self.reason)) {
            return remedy.into();
        }
        match (&self.reason, &self.ceiling) {
            (Reason::QuotaExhausted { bound, .. }, Some(ceiling)) => ceiling.remedy(bound),
            (reason, _) => reason.remedy(),
        }
    }
}

impl From<Reason> for ReasonV2 {
    fn from(reason: Reason) -> Self {
        Self {
            reason,
            ceiling: None,
            deferral: None,
            suspended_by: None,
            opening: None,
            on_machine: None,
        }
    }
}

impl Deref for ReasonV2 {
    type Target = Reason;

    fn deref(&self) -> &Reason {
        &self.reason
    }
}

impl fmt::Display for ReasonV2 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(deferral) = &self.deferral {
            return deferral.fmt(f);
        } else if let Some(user) = &self.suspended_by {
            return write!(f, "It was suspended by {user}.");
        } else if let Some(message) = self.on_machine.and_then(|one| one.message(&self.reason)) {
            return f.write_str(&message);
        }
        match (&self.reason, &self.ceiling, self.opening) {
            (Reason::QuotaExhausted { bound, .. }, Some(ceiling), _) => ceiling.describe(bound, f),
            (Reason::ReservedForOthers { reservation, .. }, _, Some(opening)) => {
                opening.describe(reservation, f)
            }
            (reason, ..) => reason.fmt(f),
        }
    }
}

impl Ceiling {
    pub(super) fn of_project(project: &str) -> Self {
        Self {
            account: AccountId::project(project),
            covers: Coverage::All,
            exact_wanted: None,
            exact_most: None,
        }
    }

    /// Its field under `quota` or `limit`.
    fn field(&self, dimension: Dimension) -> String {
        match &self.covers {
            Coverage::All => dimension.to_string(),
            Coverage::Model(model) => format!("models.{model}"),
            Coverage::OtherModels => "models".into(),
            Coverage::User(_) => format!("perUser.{dimension}"),
        }
    }

    pub(super) fn remedy(&self, bound: &Bound) -> String {
        let whose = match &self.covers {
            Coverage::User(user) => user.clone(),
            _ => format!("the {}", self.account.kind.name()),
        };
        match *bound {
            Bound::Limit {
                dimension,
                wanted,
                limit,
            } => {
                let field = self.field(dimension);
                if wanted > limit || self.exact_wanted > self.exact_most {
                    return format!("Ask for less, or for a higher limit.{field}.");
                }
                format!(
                    "It starts when other work of {whose} ends, or when limit.{field} is raised."
                )
            }
            Bound::Rollout { dimension, .. } => format!(
                "If this is a rolling update, set maxUnavailable to 1 or more, so that an old pod makes way first. Otherwise ask for a higher limit.{}.",
                self.field(dimension)
            ),
            Bound::Budget { .. } => {
                "It starts next month, or when limit.monthlyGpuHours is raised.".into()
            }
            Bound::Quota { dimension, .. } => format!(
                "Make it preemptible, end other work of {whose}, or ask for a higher quota.{}.",
                self.field(dimension)
            ),
        }
    }

    pub(super) fn describe(&self, bound: &Bound, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let account = &self.account;
        let passes = |setting: &str, dimension: Dimension, wanted, most| {
            let show = |exact: Option<Gpus>, amount| {
                exact.map_or_else(|| dimension.show(amount), Gpus::in_words)
            };
            let (wanted, most) = (show(self.exact_wanted, wanted), show(self.exact_most, most));
            let past = match &self.covers {
                Coverage::All => format!("{account} past its {setting} of {most}"),
                Coverage::Model(model) => {
                    format!("{account} past its {setting} of {most} on {model}")
                }
                Coverage::OtherModels => {
                    format!("{account} onto a model of which it has no {setting}")
                }
                Coverage::User(user) => {
                    format!("{user} past the {setting} of {most} for each user of {account}")
                }
            };
            let field = self.field(dimension);
            format!("{wanted} would take {past} ({setting}.{field})")
        };
        match *bound {
            Bound::Budget { budget, renews } => {
                let kind = match account.kind {
                    AccountKind::Project => "Project",
                    AccountKind::Tenant => "Tenant",
                };
                write!(
                    f,
                    "{kind} {} has spent this month's {budget} (limit.monthlyGpuHours), which renew at {renews}.",
                    account.name
                )
            }
            Bound::Limit {
                dimension,
                wanted,
                limit,
            }
            | Bound::Rollout {
                dimension,
                wanted,
                limit,
            } => write!(f, "Its {}.", passes("limit", dimension, wanted, limit)),
            Bound::Quota {
                dimension,
                wanted,
                quota,
            } => write!(
                f,
                "It is not preemptible, so it may not borrow, and its {}.",
                passes("quota", dimension, wanted, quota)
            ),
        }
    }
}
