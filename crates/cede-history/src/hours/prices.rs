//! What a GPU-hour of each model costs.

use cede_engine::model_matches;

use super::pass::UNKNOWN_MODEL;

/// Prices by names that match as in `cede.dev/gpu-models`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prices(Vec<(String, f64)>);

impl FromIterator<(String, f64)> for Prices {
    fn from_iter<I: IntoIterator<Item = (String, f64)>>(prices: I) -> Self {
        Self(prices.into_iter().collect())
    }
}

fn words(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !word.is_empty()).collect()
}

impl Prices {
    pub(super) const fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A model's name goes from the general to the particular: maker, card, slice. So the closest
    /// name is the one that reaches furthest into it, and of two such the longer.
    pub(super) fn of(&self, model: &str) -> Option<f64> {
        let model = words(if model.is_empty() {
            UNKNOWN_MODEL
        } else {
            model
        });
        let closeness = |name: &str| {
            let mut runs = model.windows(words(name).len().max(1));
            let start = runs.rposition(|run| model_matches(name, &run.join(" ")))?;
            Some((start + words(name).len(), words(name).len()))
        };
        let matching = (self.0.iter()).filter_map(|(name, price)| Some((closeness(name)?, *price)));
        let closest = matching.max_by_key(|(closeness, _)| *closeness);
        closest.map(|(_, price)| price)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_name_sets_the_price() {
        let prices = [
            ("nvidia", 1.0),
            ("H100", 2.0),
            ("NVIDIA H100 80GB HBM3", 3.0),
            ("80GB-HBM3", 9.0),
            ("1g.10gb", 4.0),
            ("unknown", 5.0),
        ];
        let prices = Prices::from_iter(prices.map(|(name, price)| (name.into(), price)));
        for (model, price) in [
            ("NVIDIA-L4", Some(1.0)),
            ("NVIDIA-H100-PCIe", Some(2.0)),
            ("NVIDIA-H100-80GB-HBM3", Some(3.0)),
            ("NVIDIA-H100-80GB-HBM3 3g.40gb", Some(3.0)),
            ("NVIDIA-H100-80GB-HBM3 1g.10gb", Some(4.0)),
            ("", Some(5.0)),
            ("AMD_Instinct_MI300X_OAM", None),
        ] {
            assert_eq!(prices.of(model), price, "{model}");
        }
    }
}
