//! The numbers that an administrator may tune.

use jiff::tz::TimeZone;

use super::{Cost, Span, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub victims: VictimRule,
    /// After this long, the first waiter that would fit once current Jobs end holds nodes.
    pub hold_after: Option<Span>,
    pub low: Patience,
    pub medium: Patience,
    pub high: Patience,
    /// The longest that work inside its quota waits for a cheaper start, whatever its class.
    pub reclaim_max_wait: Span,
    /// At the max wait, victims that would lose more than this are spared if higher priorities of
    /// their tier would lose at most half as much.
    pub spare_above: Option<Cost>,
    /// The share of the GPUs that must be free for stopped work that cannot save to borrow again.
    pub headroom_percent: u8,
    /// The longest that it waits for that.
    pub headroom_max_wait: Span,
    /// Victims younger than this count 0 in the patience test.
    pub young: Span,
    /// For a workload that declares none and has never been measured.
    pub restore_time: Span,
    /// Restore time, save time and termination grace each count for at most this.
    pub declared_time_cap: Span,
    /// Each interruption adds this to the least that the next run lasts.
    pub min_runtime_step: Span,
    /// The most that interruptions raise the least run to. 0 turns the rule off.
    pub min_runtime_cap: Span,
    /// How many victims save at once.
    pub concurrent_saves: u32,
    /// Added to twice a victim's save time to give the deadline for its checkpoint.
    pub save_margin: Span,
    /// Added to a victim's termination grace to give the deadline for its pods to be gone.
    pub stop_margin: Span,
    /// A pod that has not bound by then has its workload placed again elsewhere.
    pub bind_deadline: Span,
    /// How long a node whose kubelet rejected a GPU pod takes no GPU work, and a workload avoids a
    /// node where it failed.
    pub set_aside: Span,
    /// How far ahead of UTC the calendar month of `monthlyGpuHours` is.
    pub month_offset: Span,
    /// The bound on one victim search.
    pub search_steps: u32,
}

/// How victims are chosen. All but the first are baselines to compare with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VictimRule {
    LeastCost,
    /// Lower priority, then latest start; at once, with no checkpoint asked for and no protections.
    NewestFirst,
    /// Nothing is ever stopped.
    Nobody,
}

/// A waiter may destroy `urgency × its GPUs × (time waited + head_start)`, and anything after
/// `max_wait`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    pub urgency: u32,
    pub head_start: Span,
    /// 0 means always at once.
    pub max_wait: Span,
}

impl Default for Settings {
    fn default() -> Self {
        let patience = |urgency, max_wait| Patience {
            urgency,
            head_start: Span::minutes(30),
            max_wait,
        };
        Self {
            victims: VictimRule::LeastCost,
            hold_after: Some(Span::minutes(30)),
            low: patience(1, Span::hours(24)),
            medium: patience(2, Span::hours(4)),
            high: patience(4, Span::minutes(15)),
            reclaim_max_wait: Span::minutes(30),
            spare_above: Some(Cost::of(1000, Span::hours(24))),
            headroom_percent: 16,
            headroom_max_wait: Span::hours(7 * 24),
            young: Span::minutes(5),
            restore_time: Span::minutes(1),
            declared_time_cap: Span::minutes(10),
            min_runtime_step: Span::minutes(2),
            min_runtime_cap: Span::minutes(15),
            concurrent_saves: 8,
            save_margin: Span::secs(10),
            stop_margin: Span::minutes(1),
            bind_deadline: Span::minutes(2),
            set_aside: Span::minutes(10),
            month_offset: Span::ZERO,
            search_steps: 2_000_000,
        }
    }
}

impl Settings {
    /// One pool with quotas, borrowing and priority order, where nothing is stopped or held.
    pub fn no_preemption() -> Self {
        Self {
            victims: VictimRule::Nobody,
            hold_after: None,
            ..Self::default()
        }
    }

    /// That pool with the usual choice of victims.
    pub fn newest_first() -> Self {
        Self {
            victims: VictimRule::NewestFirst,
            ..Self::no_preemption()
        }
    }
}

impl Settings {
    /// The start of the budgets' month that holds `at`, and of the next.
    pub fn month_of(&self, at: Time) -> (Time, Time) {
        let offset = self.month_offset;
        let local = TimeZone::UTC.to_datetime((at + offset).timestamp());
        let first = local.date().first_of_month();
        let start = |date: jiff::civil::Date| {
            Some(Time::from(TimeZone::UTC.to_timestamp(date.into()).ok()?) - offset)
        };
        let next = first.last_of_month().tomorrow().ok().and_then(start);
        (start(first).unwrap_or(at), next.unwrap_or(Time(i64::MAX)))
    }
}
