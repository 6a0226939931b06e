//! Usage, quotas and limits.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use cede_engine::{Dimension, HoldKind, Project};

use crate::budget;
use crate::pass::{Moment, Pass};
use crate::share::Share;
use crate::tracked::{Tracked, share_on};

/// One workload's usage against its project's quota.
#[derive(Clone, Copy)]
pub struct Usage<'a> {
    project: &'a Project,
    own: Share,
    others: Share,
}

impl Usage<'_> {
    /// With more work counted in before it.
    pub fn with(self, more: Share) -> Self {
        Self {
            others: self.others + more,
            ..self
        }
    }

    fn quota(&self, dimension: Dimension) -> Option<u128> {
        let missing = (dimension == Dimension::Gpus).then_some(0);
        self.project
            .quota
            .get(&dimension)
            .copied()
            .or(missing)
            .map(u128::from)
    }

    fn exceeds(&self, dimension: Dimension) -> bool {
        self.quota(dimension)
            .is_some_and(|quota| self.own.get(dimension) + self.others.get(dimension) > quota)
    }

    pub fn inside_quota(&self) -> bool {
        self.own
            .dimensions()
            .all(|dimension| !self.exceeds(dimension))
            && self
                .own
                .dimensions()
                .any(|dimension| self.quota(dimension).is_some_and(|quota| quota > 0))
    }

    fn rationed(&self, resource: &str) -> Option<Dimension> {
        let dimension = Dimension::of(resource)?;
        if dimension == Dimension::Gpus
            && !self.exceeds(dimension)
            && self.exceeds(Dimension::GpuMemory)
        {
            return Some(Dimension::GpuMemory);
        }
        self.quota(dimension).map(|_| dimension)
    }

    /// Of a resource that the workload requests.
    pub fn borrows(&self, resource: &str) -> bool {
        !self.inside_quota()
            && self
                .rationed(resource)
                .is_none_or(|dimension| self.exceeds(dimension))
    }

    /// Whether the project would have all of its quota without this workload.
    pub fn wholly_borrows(&self, resource: &str) -> bool {
        let reaches = |dimension| {
            self.quota(dimension)
                .is_some_and(|quota| self.others.get(dimension) >= quota)
        };
        let over = || {
            self.own
                .dimensions()
                .filter(|dimension| self.exceeds(*dimension))
        };
        self.borrows(resource)
            && match self.rationed(resource) {
                Some(dimension) => reaches(dimension),
                None => over().next().is_none() || over().any(reaches),
            }
    }
}

/// Whether `other` fills the quota before work of this priority.
fn fills_first(pass: &Pass, other: &Tracked, priority: i32) -> bool {
    !other.preemptible() || pass.cluster.priority(other) >= priority
}

/// What the project's outside pods and the workloads that `counts` accepts add up to, `work` aside.
fn others(pass: &Pass, work: &Tracked, counts: impl Fn(&Tracked) -> bool) -> Share {
    let project = &work.spec.project;
    let outside = pass
        .cluster
        .outside
        .values()
        .filter(|pod| pod.project.as_ref() == Some(project));
    let counted = pass
        .cluster
        .in_project(project)
        .filter(|other| other.id() != work.id() && counts(other));
    outside
        .map(|pod| share_on(&pod.shape, 1, pass.cluster.nodes.get(&pod.node)))
        .chain(counted.map(|other| other.share))
        .sum()
}

/// What it asks of its project, were it to get the smallest cards there are.
pub fn least_request(pass: &Pass, work: &Tracked) -> Share {
    work.request(|resource| card_sizes(pass, work, resource).min().unwrap_or(0))
}

pub fn most_request(pass: &Pass, work: &Tracked) -> Share {
    work.request(|resource| card_sizes(pass, work, resource).max().unwrap_or(0))
}

fn card_sizes(pass: &Pass, work: &Tracked, resource: &str) -> impl Iterator<Item = u64> {
    let project = pass.cluster.projects.get(&work.spec.project);
    let rationed = project.filter(|p| {
        [&p.quota, &p.limit]
            .iter()
            .any(|of| of.contains_key(&Dimension::GpuMemory))
    });
    let nodes = rationed
        .into_iter()
        .flat_map(|_| pass.cluster.nodes.values());
    nodes
        .filter(move |node| node.allocatable.contains_key(resource))
        .map(move |node| node.gpu_memory.get(resource).copied().unwrap_or(0))
}

/// What the project's open reservations count for, beyond the work in them that `counts` accepts.
pub fn reserved(pass: &Pass, work: &Tracked, counts: impl Fn(&Tracked) -> bool) -> Share {
    let priority = pass.cluster.priority(work);
    let counted = |other: &Tracked| fills_first(pass, other, priority) && counts(other);
    Share::only(
        Dimension::Gpus,
        pass.cluster
            .reserved_unused(pass.now, &work.spec.project, counted),
    )
}

/// `None` without a project.
pub fn usage<'a>(
    pass: &Pass<'a>,
    work: &Tracked,
    own: Share,
    counts: impl Fn(&Tracked) -> bool,
) -> Option<Usage<'a>> {
    let priority = pass.cluster.priority(work);
    let others = others(pass, work, |other| {
        fills_first(pass, other, priority) && counts(other)
    });
    Some(Usage {
        project: pass.cluster.projects.get(&work.spec.project)?,
        own,
        others,
    })
}

/// Whether it could start inside its quota at that moment, with work that is going left out.
pub fn inside_at(pass: &Pass, work: &Tracked, moment: Moment) -> bool {
    let counts =
        |other: &Tracked| pass.has_room_at(other, moment) && !pass.is_going_at(other, moment);
    let own = work
        .hold(HoldKind::Freeing)
        .map_or_else(|| least_request(pass, work), |_| work.share);
    usage(pass, work, own, counts).is_some_and(|usage| usage.inside_quota())
}

/// Whether it is inside its quota at every moment of the plan, however work that is going counts.
pub fn surely_inside(pass: &Pass, work: &Tracked) -> bool {
    let usage = usage(pass, work, most_request(pass, work), |_| true);
    usage.is_some_and(|usage| usage.with(reserved(pass, work, |_| true)).inside_quota())
}

pub fn maybe_inside(pass: &Pass, work: &Tracked) -> bool {
    let before_growth = || {
        let grows = |other: &Tracked| {
            pass.grants
                .iter()
                .any(|grant| grant.grows && grant.work.id() == other.id())
        };
        let counts = |other: &Tracked| pass.has_room_at(other, Moment::START) && !grows(other);
        pass.grants.iter().any(|grant| grant.grows)
            && usage(pass, work, least_request(pass, work), counts)
                .is_some_and(|usage| usage.inside_quota())
    };
    inside_at(
        pass,
        work,
        Moment {
            decisions: usize::MAX,
            ..Moment::START
        },
    ) || inside_at(pass, work, Moment::START)
        || before_growth()
}

/// Whether `first` is ahead of `second` in line at every moment of the plan.
pub fn surely_ahead(pass: &Pass, first: &Tracked, second: &Tracked) -> bool {
    let place = |work: &Tracked, inside: bool| {
        (
            !inside,
            Reverse(pass.cluster.priority(work)),
            work.seniority(),
        )
    };
    !pass.cluster.may_be_on_reservation(pass.now, second)
        && place(first, surely_inside(pass, first)) < place(second, maybe_inside(pass, second))
}

/// Whether `waiter` might be allowed to stop `other` if that ran.
pub fn might_stop(pass: &Pass, waiter: &Tracked, other: &Tracked) -> bool {
    let lower = pass.cluster.priority(other) < pass.cluster.priority(waiter);
    let own = waiter.spec.project == other.spec.project;
    let size = if other.run().is_some() {
        other.share
    } else {
        most_request(pass, other)
    };
    let borrows = || {
        usage(pass, other, size, |_| true)
            .is_some_and(|usage| !usage.with(reserved(pass, other, |_| true)).inside_quota())
    };
    other.preemptible()
        && if own {
            lower
        } else {
            borrows() && (lower || maybe_inside(pass, waiter))
        }
}

/// The dimension in which `own` would take the project past its limit.
pub fn past_limit(
    pass: &Pass,
    work: &Tracked,
    own: Share,
    counts: impl Fn(&Tracked) -> bool,
) -> Option<Dimension> {
    let limit = &pass.cluster.projects.get(&work.spec.project)?.limit;
    if limit.is_empty() {
        return None;
    }
    if let Some(most) = limit.get(&Dimension::Workloads) {
        let running = pass.cluster.in_project(&work.spec.project).filter(|other| {
            other.id() != work.id()
                && (other.run().is_some() || other.hold(HoldKind::Freeing).is_some())
                && counts(other)
        });
        let (siblings, others): (Vec<_>, Vec<_>) =
            running.partition(|other| other.id().whole() == work.id().whole());
        let wholes: BTreeSet<_> = others.iter().map(|other| other.id().whole()).collect();
        let grows = work.run().is_some() && !pass.starts(work)
            || siblings.iter().any(|one| one.run().is_some());
        if !grows && wholes.len() as u64 >= *most {
            return Some(Dimension::Workloads);
        }
    }
    let total = own + others(pass, work, counts);
    own.dimensions().find(|dimension| {
        limit
            .get(dimension)
            .is_some_and(|most| total.get(*dimension) > u128::from(*most))
    })
}

/// Whether nothing but room keeps a waiter from starting.
pub fn needs_only_room(pass: &Pass, work: &Tracked) -> bool {
    pass.cluster.ineligible(work).is_none()
        && work.presence.pods.is_empty()
        && !budget::is_spent(pass.cluster, &work.spec.project, pass.now)
        && past_limit(
            pass,
            work,
            most_request(pass, work) + reserved(pass, work, |_| true),
            |_| true,
        )
        .is_none()
        && (work.preemptible() || surely_inside(pass, work))
}
