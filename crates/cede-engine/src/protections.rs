//! What keeps running work from being a victim.

use smallvec::SmallVec;

use crate::engine::Engine;
use crate::model::{Shield, Span, Time};

/// A number of pods or replicas that must stay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Minimum {
    /// Tells one service or budget from another.
    pub of: String,
    /// `None` for the last ready replica of a service, which only opens last.
    pub shield: Option<Shield>,
    /// How many may go.
    pub spare: i64,
}

impl Engine {
    /// Those that depend on the workload alone.
    pub(crate) fn shields(&self, index: usize, now: Time) -> Vec<Shield> {
        let (work, clock) = (&self.works[index], &self.entries[index].clock);
        let (Some(run), Some(project)) = (work.run(), &self.accounts[work.account].spec) else {
            return Vec::new();
        };
        let (protection, interruptions) = (&project.protection, work.standing.interruptions);
        let earned = match interruptions {
            0 => Span::ZERO,
            n => (clock.restore + self.settings.min_runtime_step * n)
                .min(self.settings.min_runtime_cap),
        };
        let least = protection.min_runtime.max(earned);
        let until = run.started.unwrap_or(run.admitted) + least;
        let reached = protection
            .max_interruptions
            .filter(|most| interruptions >= *most);
        let too_old = protection
            .max_checkpoint_age
            .filter(|age| clock.unsaved(now) > *age);
        let shields = [
            (least > Span::ZERO && now < until).then_some(Shield::MinRuntime { until }),
            reached.map(|reached| Shield::MaxInterruptions { reached }),
            too_old.map(|age| Shield::MaxCheckpointAge { age }),
            protection
                .protected_classes
                .contains(&run.class)
                .then(|| Shield::ProtectedClass {
                    class: run.class.clone(),
                }),
        ];
        shields.into_iter().flatten().collect()
    }

    /// Those that it shares with other work, each with how many its going takes from it.
    pub(crate) fn minimums(&self, index: usize) -> SmallVec<[(Minimum, u32); 2]> {
        let entry = &self.entries[index];
        let mut minimums = SmallVec::new();
        if let Some(service) = entry.service.as_ref().filter(|_| entry.ready) {
            let ready = self
                .services
                .get(service)
                .map_or(0, |replicas| i64::from(replicas.ready));
            minimums.push((
                Minimum {
                    of: service.to_string(),
                    shield: None,
                    spare: ready - 1,
                },
                1,
            ));
            if let Some(minimum) = self.works[index]
                .run()
                .and_then(|run| run.min_members)
                .filter(|least| *least > 0)
            {
                let (shield, spare) = (
                    Some(Shield::MinMembers { minimum }),
                    ready - i64::from(minimum),
                );
                minimums.push((
                    Minimum {
                        of: service.to_string(),
                        shield,
                        spare,
                    },
                    1,
                ));
            }
        }
        for (name, pods) in &entry.covered {
            let Some(budget) = self.budgets.get(name) else {
                continue;
            };
            let healthy = i64::from(budget.healthy_outside)
                + self.covered.get(name).copied().map_or(0, i64::from);
            let shield = Some(Shield::DisruptionBudget { name: name.clone() });
            minimums.push((
                Minimum {
                    of: name.clone(),
                    shield,
                    spare: healthy - i64::from(budget.must_stay),
                },
                *pods,
            ));
        }
        minimums
    }
}
