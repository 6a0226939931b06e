//! Commands and words for tenants, models, users, fair share and parts of cards.

use std::collections::BTreeMap;

use cede_engine::{
    ANY_GPU_PART, AccountKind, AccountView, CardPart, Fact, GpuRations, Gpus, Node, Sharing, Span,
    Tenant, is_gpu,
};

use super::words::{Words, halves, id, parse, span};
use super::{Script, cluster};

/// Such as `8`, `0.5` or `3/7`.
fn gpus(text: &str) -> Gpus {
    let (cards, parts) = text.split_once('/').unwrap_or((text, "1"));
    Gpus::from_f64(parse(cards)).divided_by(parse(parts))
}

/// Whole GPUs are left among the words, for the released fields to take.
fn fraction(key: &str, words: &mut Words) -> Option<Gpus> {
    words
        .clone()
        .text(key)
        .filter(|text| text.contains(['.', '/']))?;
    words.text(key).as_deref().map(gpus)
}

fn models(key: &str, words: &mut Words) -> BTreeMap<String, Gpus> {
    let models = words.labels(key).into_iter();
    models.map(|(model, text)| (model, gpus(&text))).collect()
}

pub fn terms(words: &mut Words) -> Sharing {
    let mut terms = Sharing::default();
    terms.quota.gpus = fraction("gpus", words);
    terms.quota.models = models("quota.models", words);
    terms.limit.gpus = fraction("limit.gpus", words);
    terms.limit.models = models("limit.models", words);
    terms.per_user.gpus = words.text("per-user.gpus").as_deref().map(gpus);
    terms.per_user.workloads = words.get("per-user.workloads");
    terms.weight *= words.get("weight").unwrap_or(1);
    terms.takes_turns = words.flag("take-turns");
    terms
}

/// The resource of slices that have a name of their own.
pub fn slice_resource(profile: &str) -> String {
    format!("{ANY_GPU_PART}{profile}")
}

/// Reads what a node's `gpus=` are from `part=PROFILE:SHARE` and `replicas=`, and gives the node
/// the further resources of `slices=PROFILE:COUNT:SHARE`.
pub fn parts(node: &mut Node, words: &mut Words) -> BTreeMap<String, CardPart> {
    let slice = words.labels("part").pop_first();
    let part = slice.map_or(CardPart::WHOLE, |(profile, share)| {
        CardPart::slice(&profile, gpus(&share))
    });
    let part = part.replicated(words.get("replicas").unwrap_or(1));
    let divided = node.allocatable.keys();
    let divided = divided.filter(|resource| is_gpu(resource) && part != CardPart::WHOLE);
    let mut parts = BTreeMap::from_iter(divided.map(|resource| (resource.clone(), part.clone())));
    for (profile, rest) in words.labels("slices") {
        let ((count, share), resource) = (halves(&rest, ':'), slice_resource(&profile));
        node.allocatable.insert(resource.clone(), parse(&count));
        parts.insert(resource, CardPart::slice(&profile, gpus(&share)));
    }
    parts
}

fn shown(rations: &GpuRations) -> String {
    let models = rations
        .models
        .iter()
        .filter(|(_, gpus)| **gpus > Gpus::ZERO);
    let models = models.map(|(model, gpus)| format!(" {model}:{gpus}"));
    rations.gpus.unwrap_or_default().to_string() + &String::from_iter(models)
}

impl Script {
    /// Returns whether the verb is one of these.
    pub(super) fn share(&mut self, verb: &str, words: &mut Words) -> bool {
        let (subject, fact) = match verb {
            "tenant" => {
                let tenant = self.tenant(words.next(), words);
                (
                    format!("tenant {}", tenant.name),
                    Fact::Tenant(tenant.into()),
                )
            }
            "break-tenant" => {
                let (name, fault) = (words.next(), "it does not parse".into());
                let subject = format!("tenant {name} broken");
                (subject, Fact::TenantBroken { name, fault })
            }
            "fair-share" => {
                let half_life = Some(words.next()).filter(|text| text != "off");
                (verb.into(), Fact::FairShare(half_life.as_deref().map(span)))
            }
            _ => return false,
        };
        self.rig.keep_observing(subject, fact);
        true
    }

    fn tenant(&self, name: String, words: &mut Words) -> Tenant {
        let mut tenant = Tenant::default();
        tenant.created = match self.rig.observed(&format!("tenant {name}")) {
            Some(Fact::Tenant(old)) => old.created,
            _ => self.rig.now,
        };
        (tenant.parent, tenant.projects) = (words.text("parent"), words.list("projects"));
        tenant.sharing = terms(words);
        let alike = cluster::project(name, words);
        (tenant.name, tenant.quota, tenant.limit) = (alike.name, alike.quota, alike.limit);
        tenant.monthly_budget = alike.monthly_budget;
        tenant.suspend_when_spent = alike.suspend_when_spent;
        tenant
    }

    /// The tenant of this name, or else the project.
    fn account(&self, name: &str) -> AccountView {
        let kinds = [AccountKind::Tenant, AccountKind::Project].into_iter();
        let mut all = kinds.flat_map(|kind| self.rig.engine.accounts(kind, self.rig.now));
        all.find(|view| view.name == name).expect(name)
    }

    /// `None` if the verb is not a question of these.
    pub(super) fn answer_on_sharing(&self, verb: &str, words: &mut Words) -> Option<Vec<String>> {
        let answer: &dyn Fn(&str) -> String = match verb {
            "inside" => &|name| {
                let view = self.rig.engine.view_v2(&id(name), self.rig.now);
                let account = view.expect(name).inside_quota_of;
                account.map_or("nowhere".into(), |account| account.to_string())
            },
            "account" => &|name| {
                let view = self.account(name);
                let above = String::from_iter(view.tenants.iter().map(|one| format!(" in {one}")));
                let (quota, used) = (shown(&view.exact_quota), shown(&view.exact_used));
                let warned = if view.warnings.is_empty() {
                    ""
                } else {
                    ", warned"
                };
                format!("{name}{above}: quota {quota}, uses {used}{warned}")
            },
            "spent" => &|name| Span(self.account(name).month_used.0 as i64).to_string(),
            "borrowed" => &|name| {
                let recent = self.account(name).recent_borrowing;
                recent.map_or("off".into(), |recent| {
                    Span::minutes(recent.0 as i64 / 60_000).to_string()
                })
            },
            _ => return None,
        };
        Some(words.rest().iter().map(|name| answer(name)).collect())
    }
}
