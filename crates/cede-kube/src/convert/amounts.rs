//! Kueue's amounts, one for each flavor and resource, and the quota and limit that they add up to.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::manifest::{Document, ManifestError};
use cede_api::{BadQuantity, FieldError, LimitSpec, Quantity, QuotaSpec};
use cede_engine::{CPU, Gpus, MEMORY, PODS, is_gpu, model_matches};

use super::flavors::Flavors;
use super::notes::Notes;
use super::specs::{ResourceGroup, ResourceQuota};

/// What an amount counts for. Memory is in bytes, and the others in thousandths.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Measure<'a> {
    Cpu,
    Memory,
    /// Of this model, or of any.
    Gpus(Option<&'a str>),
}

#[derive(Clone)]
pub(super) struct Amount<'a> {
    /// The flavor and the resource.
    pub of: (&'a str, &'a str),
    pub measure: Measure<'a>,
    nominal: u64,
    /// How much more may be borrowed. `None` for no ceiling.
    borrowable: Option<u64>,
    /// Where that was written.
    written: Option<(&'a Document, String)>,
}

impl Amount<'_> {
    pub fn is_bounded(&self) -> bool {
        self.borrowable.is_some()
    }

    /// As a part of a cohort's amount, which `is_bounded` or not.
    pub fn in_cohort(&self, is_bounded: bool) -> Self {
        Self {
            borrowable: is_bounded.then_some(0),
            written: None,
            ..*self
        }
    }
}

/// The amounts of a ClusterQueue or a Cohort. It `borrows` only if it is in a cohort.
pub(super) fn read<'a>(
    document: &'a Document,
    groups: &'a [ResourceGroup],
    borrows: bool,
    flavors: &'a Flavors,
    notes: &mut Notes,
) -> Result<Vec<Amount<'a>>, ManifestError> {
    let (mut amounts, mut seen) = (Vec::new(), BTreeSet::new());
    for (group_at, group) in groups.iter().enumerate() {
        for (flavor_at, flavor) in group.flavors.iter().enumerate() {
            let path = format!("spec.resourceGroups[{group_at}].flavors[{flavor_at}].resources");
            let is_listed = |name: &&String| flavor.resources.iter().any(|one| one.name == **name);
            if let Some(name) = group.covered_resources.iter().find(|one| !is_listed(one)) {
                return Err(document.error(format!(
                    "{path}: {name} is among the coveredResources and is missing here; add it"
                )));
            }
            for (at, quota) in flavor.resources.iter().enumerate() {
                let entry = Entry {
                    document,
                    path: format!("{path}[{at}]"),
                    flavor: &flavor.name,
                    quota,
                };
                if !seen.insert((&flavor.name, &quota.name)) {
                    return Err(entry.error("name", "this flavor has it twice; remove one"));
                }
                amounts.extend(entry.amount(borrows, flavors, notes)?);
            }
        }
    }
    note_sums(document, &amounts, notes);
    Ok(amounts)
}

/// One resource of one flavor, as it is written.
struct Entry<'a> {
    document: &'a Document,
    path: String,
    flavor: &'a str,
    quota: &'a ResourceQuota,
}

impl<'a> Entry<'a> {
    fn error(&self, field: &str, problem: impl std::fmt::Display) -> ManifestError {
        (self.document).error(FieldError::new(field, problem).under(&self.path))
    }

    fn note(&self, field: &str, message: impl Into<String>, notes: &mut Notes) {
        notes.add(self.document, &format!("{}.{field}", self.path), message);
    }

    /// With what one unit is of a card. `None` if cede does not ration it.
    fn measure(&self, flavors: &'a Flavors, notes: &mut Notes) -> Option<(Measure<'a>, Gpus)> {
        let resource = self.quota.name.as_str();
        let message = match resource {
            CPU => return Some((Measure::Cpu, Gpus::ONE)),
            MEMORY => return Some((Measure::Memory, Gpus::ONE)),
            _ if is_gpu(resource) => {
                let part = flavors.part(self.flavor, resource);
                if part.share < Gpus::ONE {
                    let message = format!(
                        "cede counts cards, so each {resource} is {} of one, and the quota may be used for whole cards too.",
                        part.share
                    );
                    self.note("nominalQuota", message, notes);
                } else if part.is_shared {
                    let message = "These are replicas, and the flavor does not say how many a card has, so each is taken as a card. Divide the amounts by that number.";
                    self.note("nominalQuota", message, notes);
                }
                return Some((Measure::Gpus(flavors.model(self.flavor)), part.share));
            }
            PODS => {
                "cede does not ration pods. Set limit.workloads, or use a ResourceQuota.".into()
            }
            _ => format!(
                "cede does not ration {resource}. Use a ResourceQuota, or if it stands for GPUs, write its amounts in quota.gpus and limit.gpus."
            ),
        };
        self.note("name", message, notes);
        None
    }

    fn amount(
        self,
        borrows: bool,
        flavors: &'a Flavors,
        notes: &mut Notes,
    ) -> Result<Option<Amount<'a>>, ManifestError> {
        let Some((measure, share)) = self.measure(flavors, notes) else {
            return Ok(None);
        };
        let count = |field: &str, written: &Quantity| {
            counted(written, measure, share).map_err(|error| self.error(field, error))
        };
        let stated = |field, written: &Option<Quantity>| {
            written.as_ref().map(|one| count(field, one)).transpose()
        };
        let nominal = count("nominalQuota", &self.quota.nominal_quota)?;
        let borrowable = stated("borrowingLimit", &self.quota.borrowing_limit)?;
        if stated("lendingLimit", &self.quota.lending_limit)?.is_some_and(|lent| lent < nominal) {
            let message = format!(
                "cede lends all unused {}, and stops the borrowers when it is needed. To keep GPUs free, book a Reservation.",
                self.quota.name
            );
            self.note("lendingLimit", message, notes);
        }
        if !borrows && borrowable.is_some() {
            let message = "There is no cohort above it to borrow from, so its limit is its quota.";
            self.note("borrowingLimit", message, notes);
        }
        Ok(Some(Amount {
            of: (self.flavor, &self.quota.name),
            measure,
            nominal,
            borrowable: if borrows { borrowable } else { Some(0) },
            written: borrowable.map(|_| (self.document, format!("{}.borrowingLimit", self.path))),
        }))
    }
}

/// Each is rounded up by itself, so that a tenant's sum is never below that of its accounts.
fn counted(written: &Quantity, measure: Measure, share: Gpus) -> Result<u64, BadQuantity> {
    match measure {
        Measure::Memory => Ok(written.units()),
        Measure::Gpus(_) if share < Gpus::ONE => Ok((share * written.millis()?).rounded_up()),
        _ => written.millis(),
    }
}

/// Says where amounts that Kueue kept apart become one.
fn note_sums(document: &Document, amounts: &[Amount], notes: &mut Notes) {
    let mut by_measure: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for amount in amounts {
        by_measure.entry(amount.measure).or_default().push(amount);
    }
    let summed = by_measure.iter().filter(|(_, parts)| parts.len() > 1);
    let summed = Vec::from_iter(summed.map(|(measure, _)| match measure {
        Measure::Cpu => CPU.to_owned(),
        Measure::Memory => MEMORY.to_owned(),
        Measure::Gpus(None) => "GPUs".to_owned(),
        Measure::Gpus(Some(model)) => (*model).to_owned(),
    }));
    if !summed.is_empty() {
        let message = format!(
            "Its several amounts of {} are added up, and may be used on any of their nodes. Only GPU models have quotas of their own.",
            summed.join(", ")
        );
        notes.add(document, "spec.resourceGroups", message);
    }
}

/// What some amounts come to. One that has no ceiling lifts the others'.
struct Sum<'a>(Vec<&'a Amount<'a>>);

impl<'a> Sum<'a> {
    fn of(amounts: &'a [Amount], counts: impl Fn(Measure) -> bool) -> Self {
        Self(amounts.iter().filter(|one| counts(one.measure)).collect())
    }

    fn quota(&self) -> u64 {
        (self.0.iter()).fold(0, |sum, one| sum.saturating_add(one.nominal))
    }

    fn limit(&self) -> Option<u64> {
        (self.0.iter()).try_fold(self.quota(), |sum, one| {
            Some(sum.saturating_add(one.borrowable?))
        })
    }

    /// [`Self::limit`], with a note on each borrowing limit that is lifted.
    fn noted_limit(&self, notes: &mut Notes) -> Option<u64> {
        if let Some(open) = self.0.iter().find(|one| !one.is_bounded()) {
            let (flavor, resource) = open.of;
            for (document, path) in self.0.iter().filter_map(|one| one.written.as_ref()) {
                let message = format!(
                    "It becomes one amount with {resource} of {flavor}, which has no borrowingLimit, so the sum has no limit. Write one under limit."
                );
                notes.add(document, path, message);
            }
        }
        self.limit()
    }
}

/// An account's quota and limit. It may use none of the `barred` models that it has no amount of.
pub(super) fn terms<'a>(
    amounts: &[Amount],
    barred: impl Iterator<Item = &'a str>,
    notes: &mut Notes,
) -> (QuotaSpec, LimitSpec) {
    let (mut quota, mut limit) = (QuotaSpec::default(), LimitSpec::default());
    let mut rationed = |measure: Measure, spelt: fn(u64) -> Quantity| {
        let sum = Sum::of(amounts, |one| one == measure);
        if sum.0.is_empty() {
            return (None, None);
        }
        (Some(spelt(sum.quota())), sum.noted_limit(notes).map(spelt))
    };
    (quota.cpu, limit.cpu) = rationed(Measure::Cpu, thousandths);
    (quota.memory, limit.memory) = rationed(Measure::Memory, bytes);

    let gpus = Sum::of(amounts, |one| matches!(one, Measure::Gpus(_)));
    let models = gpus.0.iter().map(|one| match one.measure {
        Measure::Gpus(model) => model,
        _ => None,
    });
    // Beside `quota.models`, GPUs of no named model would only be borrowed.
    let models: Option<BTreeSet<_>> = models.collect();
    let Some(models) = models.filter(|models| !models.is_empty()) else {
        quota.gpus = Some(thousandths(gpus.quota()));
        limit.gpus = gpus.noted_limit(notes).map(thousandths);
        return (quota, limit);
    };
    limit.gpus = gpus.limit().map(thousandths);
    for model in &models {
        let sum = Sum::of(amounts, |one| one == Measure::Gpus(Some(model)));
        let quotas = quota.models.get_or_insert_default();
        quotas.insert((*model).into(), thousandths(sum.quota()));
    }
    let limited = models.iter().map(|model| (*model).to_owned());
    for model in BTreeSet::from_iter(limited.chain(barred.map(String::from))) {
        // A card counts under every limit whose name it matches, as an A100-80GB does under A100.
        let overlaps = |other: &str| model_matches(&model, other) || model_matches(other, &model);
        let sum = Sum::of(
            amounts,
            |one| matches!(one, Measure::Gpus(Some(other)) if overlaps(other)),
        );
        if let Some(most) = sum.noted_limit(notes) {
            let limits = limit.models.get_or_insert_default();
            limits.insert(model, thousandths(most));
        }
    }
    (quota, limit)
}

pub(super) fn thousandths(amount: u64) -> Quantity {
    let decimal = format!("{}.{:03}", amount / 1000, amount % 1000);
    let decimal = decimal.trim_end_matches('0').trim_end_matches('.');
    decimal.parse().unwrap_or_else(|_| (amount / 1000).into())
}

/// In the largest unit that divides it.
fn bytes(amount: u64) -> Quantity {
    let units = [
        ("Ti", 1 << 40),
        ("Gi", 1 << 30),
        ("G", 1_000_000_000),
        ("Mi", 1 << 20),
        ("M", 1_000_000),
    ];
    let mut units = units.into_iter();
    (units.find(|(_, size)| amount > 0 && amount.is_multiple_of(*size)))
        .and_then(|(unit, size)| format!("{}{unit}", amount / size).parse().ok())
        .unwrap_or_else(|| amount.into())
}
