//! Whether a card's power draw belies its activity.

use cede_engine::model_matches;

/// The highest power limit, in watts, with which each model is sold, for exporters that do not
/// report the limit. The first match counts.
const RATED_WATTS: [(&str, f64); 27] = [
    ("T4", 70.0),
    ("L4", 72.0),
    ("A2", 60.0),
    ("A10", 150.0),
    ("A30", 165.0),
    ("A40", 300.0),
    ("L40", 300.0),
    ("L40S", 350.0),
    ("V100", 300.0),
    ("A100 PCIe", 300.0),
    ("A100 80GB PCIe", 300.0),
    ("A100", 400.0),
    ("H100 PCIe", 350.0),
    ("H100 NVL", 400.0),
    ("H100", 700.0),
    ("H200", 700.0),
    ("B200", 1000.0),
    ("GB200", 1200.0),
    ("MI100", 300.0),
    ("MI210", 300.0),
    ("MI250", 560.0),
    ("MI250X", 560.0),
    ("MI300A", 760.0),
    ("MI300X", 750.0),
    ("MI325X", 1000.0),
    ("MI350X", 1000.0),
    ("MI355X", 1400.0),
];

/// The power limit assumed for any other model. Too low a guess only makes readings unknown, which
/// stops nobody.
const UNRATED_WATTS: f64 = 500.0;

/// A card that does nothing, with a model loaded, draws up to about half of its limit.
const WORKING_SHARE: f64 = 0.6;

/// Whether only a card that is at work draws this much.
pub fn is_working_draw(watts: f64, limit: Option<f64>, model: Option<&str>) -> bool {
    let rated = || {
        RATED_WATTS
            .iter()
            .find(|(name, _)| model.is_some_and(|model| model_matches(name, model)))
    };
    watts
        >= WORKING_SHARE
            * limit
                .or_else(|| rated().map(|(_, watts)| *watts))
                .unwrap_or(UNRATED_WATTS)
}
