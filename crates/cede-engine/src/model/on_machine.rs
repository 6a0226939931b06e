//! The words of a reason on one machine, which has no pods, and whose nodes are its kinds of card.

use serde::{Deserialize, Serialize};

use super::{Misfit, Obstacle, Reason, show_amount};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OnMachine {
    /// For [`Reason::ClusterFull`] of GPUs, how many cards processes outside cede use.
    pub cards_in_outside_use: u32,
}

impl OnMachine {
    /// `None` where a cluster's words will do.
    pub(super) fn message(self, reason: &Reason) -> Option<String> {
        Some(match reason {
            Reason::NeverFits { misfit } => never_fits(misfit),
            Reason::VictimsStopping { victims, .. } if victims.is_empty() => {
                "Its room is held for it while jobs that are already stopping leave.".into()
            }
            Reason::HealthyCapacityInsufficient { .. } => {
                "It would fit but for cards that are unhealthy or out of service.".into()
            }
            Reason::GpuTypeUnavailable {
                wanted,
                exists: false,
            } => {
                format!("This machine has no GPUs of type {}.", wanted.join(" or "))
            }
            Reason::Fragmented {
                per_pod, obstacle, ..
            } => format!(
                "Enough GPUs are free, but not {per_pod} of one kind. {}",
                in_words(obstacle)
            ),
            Reason::ClusterFull {
                resource: Some(resource),
                wanted,
                obstacle,
            } => {
                let outside = match self.cards_in_outside_use {
                    0 => String::new(),
                    1 => " Processes outside cede use 1 card.".into(),
                    cards => format!(" Processes outside cede use {cards} cards."),
                };
                let (wanted, obstacle) = (show_amount(resource, *wanted), in_words(obstacle));
                format!("There is no room for {wanted}.{outside} {obstacle}")
            }
            _ => return None,
        })
    }

    /// `None` where a cluster's words will do.
    pub(super) fn remedy(self, reason: &Reason) -> Option<&'static str> {
        Some(match reason {
            Reason::NeverFits { .. } => "Cancel it, and submit it again asking for less.",
            Reason::VictimsStopping { .. } => {
                "Nothing: it starts as soon as they have left their cards."
            }
            Reason::StartFailed { .. } => "`cede logs` may show more. It is tried again by itself.",
            Reason::HealthyCapacityInsufficient { .. } => {
                "It starts when those cards are back, or when other work ends. `cede cards` says which they are."
            }
            Reason::Fragmented { .. } => {
                "Ask for fewer GPUs, or wait until enough of one kind are free."
            }
            Reason::ClusterFull { .. } if self.cards_in_outside_use > 0 => {
                "It starts when enough of those processes or of cede's jobs end. `cede cards` shows who uses each card."
            }
            _ => return None,
        })
    }
}

fn never_fits(misfit: &Misfit) -> String {
    match misfit {
        Misfit::PodTooLarge {
            resource,
            wanted,
            largest,
        } => {
            let [wanted, largest] = [wanted, largest].map(|amount| show_amount(resource, *amount));
            format!("It asks for {wanted}, and one job can have at most {largest} here.")
        }
        Misfit::NoNodeAllowed { rules } => {
            format!(
                "Every card of this machine is ruled out: {}.",
                rules.join("; ")
            )
        }
        Misfit::NoNodes | Misfit::TooFewNodes { .. } => {
            "No one kind of card on this machine has all that it asks for.".into()
        }
    }
}

fn in_words(obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::NoNodeClearable => {
            "What it may stop would not free enough on one kind of card, so nobody is stopped."
                .into()
        }
        _ => obstacle.to_string(),
    }
}
