//! All that `cede usage` shows. These types are the API's JSON: add, and never rename.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use cede_engine::{Cost, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Prices;
use super::lines::{Line, LineKey};
use super::pass::UNKNOWN_MODEL;
use crate::{Error, History, Scope};

const MILLISECONDS_PER_HOUR: f64 = 3_600_000.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Grouping {
    Tenant,
    #[default]
    Project,
    User,
    Model,
}

impl Grouping {
    pub const ALL: &[Self] = &[Self::Tenant, Self::Project, Self::User, Self::Model];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Tenant => "tenant",
            Self::Project => "project",
            Self::User => "user",
            Self::Model => "model",
        }
    }
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HoursQuestion {
    pub since: Time,
    /// The period leaves it out. What goes on is counted until then, so it should not be after now.
    pub until: Time,
    pub by: Grouping,
    /// Only what was beneath this tenant at the time.
    pub tenant: Option<String>,
    pub prices: Prices,
}

impl HoursQuestion {
    pub fn new(since: Time, until: Time, by: Grouping) -> Self {
        Self {
            since,
            until,
            by,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HoursReport {
    pub since: Time,
    pub until: Time,
    pub by: Grouping,
    /// By name, with each tenant before those beneath it, and the rows that have no name last.
    pub rows: Vec<HoursRow>,
    /// The sum of the rows, which is the same for every grouping.
    pub total: Hours,
    /// Those that were held and have no price, while others have one.
    pub unpriced_models: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HoursRow {
    /// Null for what had no tenant, no user or no known model.
    pub name: Option<String>,
    /// For people, such as `company/research` or `(no tenant)`.
    pub label: String,
    /// A tenant's are those of the projects that were directly in it.
    #[serde(flatten)]
    pub hours: Hours,
    /// Of a tenant: its own, and those of all tenants beneath it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<Hours>,
}

/// Hours have three decimals and costs two, rounded so that rows add up to their total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Hours {
    pub held_gpu_hours: f64,
    /// Of those held, above the project's quota.
    pub borrowed_gpu_hours: f64,
    /// Of those held, in spells that lasted at least the project's idle timer.
    pub idle_gpu_hours: f64,
    /// Thrown away by the preemptions that stopped work in the period.
    pub lost_gpu_hours: f64,
    /// In open reservations, and not used by the work that they were for.
    pub reserved_unused_gpu_hours: f64,
    /// Of those held. Null without prices.
    pub cost: Option<f64>,
    /// Of those held, on models that have no price. Null without prices.
    pub unpriced_gpu_hours: Option<f64>,
    /// Before rounding, as the monthly budget counts it.
    pub held_gpu_milliseconds: u64,
}

/// [`Hours`] in thousandths of an hour and hundredths of the currency, which add up exactly.
#[derive(Clone, Copy, Default)]
struct Sum {
    /// Held, borrowed, idle, lost, reserved and unpriced.
    hours: [u64; 6],
    cost: u64,
    held: Cost,
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        for (sum, more) in self.hours.iter_mut().zip(other.hours) {
            *sum = sum.saturating_add(more);
        }
        self.cost = self.cost.saturating_add(other.cost);
        self.held = self.held + other.held;
    }
}

impl Sum {
    fn shown(self, has_prices: bool) -> Hours {
        let [held, borrowed, idle, lost, reserved, unpriced] =
            self.hours.map(|thousandths| thousandths as f64 / 1000.0);
        Hours {
            held_gpu_hours: held,
            borrowed_gpu_hours: borrowed,
            idle_gpu_hours: idle,
            lost_gpu_hours: lost,
            reserved_unused_gpu_hours: reserved,
            cost: has_prices.then(|| self.cost as f64 / 100.0),
            unpriced_gpu_hours: has_prices.then_some(unpriced),
            held_gpu_milliseconds: self.held.0,
        }
    }
}

/// Rounds one project's lines, each carrying its remainder to the next. The project's figures are
/// then its exact ones rounded, whoever asks and whatever other projects they see.
#[derive(Default)]
struct Rounding {
    hours: [f64; 5],
    cost: f64,
}

impl Rounding {
    fn next(&mut self, line: &Line, price: Option<f64>) -> Sum {
        let carry = |sum: &mut f64, more: f64| {
            let before = sum.round();
            *sum += more;
            (sum.round() - before) as u64
        };
        let hours = |time: Cost| time.0 as f64 / MILLISECONDS_PER_HOUR;
        let exact = [
            line.held,
            line.borrowed,
            line.idle,
            line.lost,
            line.reserved,
        ];
        let [held, borrowed, idle, lost, reserved] =
            std::array::from_fn(|at| carry(&mut self.hours[at], hours(exact[at]) * 1000.0));
        let unpriced = if price.is_some() { 0 } else { held };
        let cost = hours(line.held) * price.unwrap_or(0.0) * 100.0;
        Sum {
            hours: [
                held,
                borrowed.min(held),
                idle.min(held),
                lost,
                reserved,
                unpriced,
            ],
            cost: carry(&mut self.cost, cost),
            held: line.held,
        }
    }
}

/// In the order of the rows.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    /// A tenant's has those above it first.
    Named(Vec<String>),
    Nameless(&'static str),
}

impl Group {
    fn of(key: &LineKey, by: Grouping) -> Self {
        let named = |name: &String, nameless| match name.as_str() {
            "" => Self::Nameless(nameless),
            _ => Self::Named(vec![name.clone()]),
        };
        match (by, &key.user) {
            (Grouping::Tenant, _) if key.tenants.is_empty() => Self::Nameless("(no tenant)"),
            (Grouping::Tenant, _) => Self::Named(key.tenants.clone()),
            (Grouping::Project, _) => named(&key.project, "(no project)"),
            (Grouping::User, Some(user)) => named(user, "(unknown user)"),
            (Grouping::User, None) => Self::Nameless("(reservations)"),
            (Grouping::Model, _) => named(&key.model, "(unknown model)"),
        }
    }

    /// Itself, and the tenants above it.
    fn upwards(&self) -> Vec<Self> {
        match self {
            Self::Named(path) => (1..=path.len())
                .map(|length| Self::Named(path[..length].to_vec()))
                .collect(),
            Self::Nameless(_) => vec![self.clone()],
        }
    }

    fn name_and_label(self) -> (Option<String>, String) {
        match self {
            Self::Named(path) => (path.last().cloned(), path.join("/")),
            Self::Nameless(label) => (None, label.into()),
        }
    }
}

fn report(lines: &BTreeMap<LineKey, Line>, question: &HoursQuestion) -> HoursReport {
    let (by, has_prices) = (question.by, !question.prices.is_empty());
    let (mut prices, mut roundings) = (BTreeMap::new(), BTreeMap::<_, Rounding>::new());
    let (mut groups, mut total) = (BTreeMap::<Group, (Sum, Sum)>::new(), Sum::default());
    let mut unpriced_models = BTreeSet::new();
    for (key, line) in lines {
        let price = *(prices.entry(&key.model)).or_insert_with(|| question.prices.of(&key.model));
        let sum = roundings.entry(&key.project).or_default().next(line, price);
        if (question.tenant.as_ref()).is_some_and(|tenant| !key.tenants.contains(tenant)) {
            continue;
        }
        if has_prices && price.is_none() && line.held > Cost::ZERO {
            let model = Some(key.model.as_str()).filter(|model| !model.is_empty());
            unpriced_models.insert(model.unwrap_or(UNKNOWN_MODEL).to_owned());
        }
        let group = Group::of(key, by);
        for above in group.upwards() {
            groups.entry(above).or_default().1 += sum;
        }
        groups.entry(group).or_default().0 += sum;
        total += sum;
    }
    let row = |(group, (own, whole)): (Group, (Sum, Sum))| {
        let (name, label) = group.name_and_label();
        HoursRow {
            name,
            label,
            hours: own.shown(has_prices),
            whole: (by == Grouping::Tenant).then(|| whole.shown(has_prices)),
        }
    };
    HoursReport {
        since: question.since,
        until: question.until,
        by,
        rows: groups.into_iter().map(row).collect(),
        total: total.shown(has_prices),
        unpriced_models: unpriced_models.into_iter().collect(),
    }
}

impl History {
    pub async fn hours(
        &self,
        question: &HoursQuestion,
        scope: &Scope,
    ) -> Result<HoursReport, Error> {
        let lines = self.lines(question.since, question.until, scope).await?;
        Ok(report(&lines, question))
    }
}
