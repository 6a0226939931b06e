//! What a MIG slice or an AMD partition is of its card, by the makers' names for them.

use cede_engine::{CardPart, Gpus, model_matches};

const GIB: u64 = 1 << 30;

/// The compute units of a card that has MIG, unless it is among [`SMALL_MIG_CARDS`].
const MIG_UNITS: u64 = 7;
const SMALL_MIG_CARDS: [(&str, u64); 4] = [
    ("A30", 4),
    ("RTX PRO 6000", 4),
    ("RTX PRO 5000", 2),
    ("RTX PRO 4500", 2),
];

/// A MIG slice by its compute units, or `None` if `profile` is not one.
///
/// A profile is written like `1g.10gb`, `1c.3g.20gb` or `1g.10gb+me`, which is `1g.10gb.me` in the
/// name of a resource. `product` is the card's name in any spelling, and may be empty.
pub fn mig_slice(product: &str, profile: &str) -> Option<CardPart> {
    let slice = MigProfile::parse(profile)?;
    let mut small = SMALL_MIG_CARDS.into_iter();
    let of_card = match small.find(|(name, _)| model_matches(name, product)) {
        Some((_, units)) => units,
        // Only an A30 has 6 GB to the unit.
        None if product.is_empty() && slice.gib == 6 * slice.instance_units => 4,
        None => MIG_UNITS,
    };
    let share = (Gpus::ONE * slice.units).divided_by(of_card.max(slice.instance_units));
    let mut part = CardPart::slice(profile, share);
    // Activity is measured for a whole GPU instance.
    part.is_shared = slice.units < slice.instance_units;
    Some(part)
}

/// The GPU memory that a profile names. The compute instances of one GPU instance divide its memory
/// by their units.
pub fn mig_slice_bytes(profile: &str) -> Option<u64> {
    let slice = MigProfile::parse(profile)?;
    Some(slice.gib * GIB * slice.units / slice.instance_units).filter(|bytes| *bytes > 0)
}

struct MigProfile {
    /// Its own compute units, and those of the GPU instance that it is in.
    units: u64,
    instance_units: u64,
    gib: u64,
}

impl MigProfile {
    fn parse(profile: &str) -> Option<Self> {
        let mut words = profile.split(['.', '+', '-']).peekable();
        let mut take = |suffix: &str| {
            let number: u16 = words.peek()?.strip_suffix(suffix)?.parse().ok()?;
            words.next();
            Some(u64::from(number))
        };
        let (units, instance_units, gib) = (take("c"), take("g")?, take("gb")?);
        let units = units.unwrap_or(instance_units);
        (1..=instance_units).contains(&units).then_some(Self {
            units,
            instance_units,
            gib,
        })
    }
}

/// A card of AMD's that can be partitioned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AmdCard {
    /// Its compute dies. In CPX mode each is a partition.
    pub dies: u64,
    pub compute_units: u64,
    pub bytes: u64,
}

impl AmdCard {
    const USUAL_DIES: u64 = 8;

    /// `product` is the card's name in any spelling.
    pub fn named(product: &str) -> Option<Self> {
        let known = [
            ("MI300A", 6, 228, 128),
            ("MI300X", 8, 304, 192),
            ("MI308X", 4, 80, 192),
            ("MI325X", 8, 304, 256),
            ("MI350X", 8, 256, 288),
            ("MI355X", 8, 256, 288),
        ];
        let mut known = known.into_iter();
        let (_, dies, compute_units, gib) = known.find(|one| model_matches(one.0, product))?;
        Some(Self {
            dies,
            compute_units,
            bytes: gib * GIB,
        })
    }
}

/// AMD's modes but for CPX, with the partitions that each makes.
const FIXED_MODES: [(&str, u64); 4] = [("spx", 1), ("dpx", 2), ("tpx", 3), ("qpx", 4)];

/// An AMD partition as one over their number, or `None` if `profile` is not one. In SPX mode it is
/// [`CardPart::WHOLE`].
///
/// A profile is a compute mode with or without a memory mode, like `cpx_nps4` or `DPX`. `product`
/// is the card's name in any spelling, and may be empty.
pub fn amd_partition(product: &str, profile: &str) -> Option<CardPart> {
    let profile = profile.to_ascii_lowercase();
    let partitions = match profile.split(['_', '-']).next()? {
        "cpx" => dies_of(product),
        mode => FIXED_MODES.into_iter().find(|one| one.0 == mode)?.1,
    };
    Some(match partitions {
        1 => CardPart::WHOLE,
        _ => CardPart::slice(&profile, Gpus::ONE.divided_by(partitions)),
    })
}

/// The compute mode, such as `cpx`, that divides a card into so many partitions.
pub fn amd_mode(product: &str, partitions: u64) -> Option<&'static str> {
    let modes = [("cpx", dies_of(product))].into_iter().chain(FIXED_MODES);
    let mut modes = modes.filter(|one| one.1 == partitions);
    modes.next().map(|(mode, _)| mode)
}

fn dies_of(product: &str) -> u64 {
    AmdCard::named(product).map_or(AmdCard::USUAL_DIES, |card| card.dies)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fraction(parts: u64, of: u64) -> Gpus {
        Gpus::whole(parts).divided_by(of)
    }

    #[test]
    fn a_slice_counts_by_its_compute_units() {
        for (product, profile, units, of) in [
            ("NVIDIA-H100-80GB-HBM3", "1g.10gb", 1, 7),
            ("NVIDIA H100 80GB HBM3", "1g.20gb", 1, 7),
            ("NVIDIA H100 80GB HBM3", "1g.10gb+me", 1, 7),
            ("NVIDIA-A100-SXM4-40GB", "1g.5gb.me", 1, 7),
            ("NVIDIA-A100-SXM4-40GB", "3g.20gb", 3, 7),
            ("NVIDIA-A100-SXM4-40GB", "1c.3g.20gb", 1, 7),
            ("NVIDIA-A100-SXM4-40GB", "7g.40gb", 1, 1),
            ("NVIDIA-A30", "1g.6gb", 1, 4),
            ("NVIDIA RTX PRO 6000 Blackwell", "2g.48gb-me", 1, 2),
            ("NVIDIA RTX PRO 5000 Blackwell", "1g.24gb+gfx", 1, 2),
            ("", "2g.12gb", 1, 2),
            ("", "2g.20gb", 2, 7),
            ("NVIDIA-A30", "7g.80gb", 1, 1),
        ] {
            let part = mig_slice(product, profile).unwrap();
            assert_eq!(part.share, fraction(units, of), "{profile} of {product}");
            assert_eq!(part.profile.as_deref(), Some(profile));
            assert_eq!(part.is_shared, profile.starts_with("1c"));
        }
        assert_eq!(mig_slice_bytes("1g.10gb+me"), Some(10 * GIB));
        assert_eq!(mig_slice_bytes("2c.4g.40gb"), Some(20 * GIB));
    }

    #[test]
    fn a_partition_is_one_over_their_number() {
        for (product, profile, of) in [
            ("AMD_Instinct_MI300X_OAM", "cpx_nps4", 8),
            ("AMD Instinct MI300A", "CPX_NPS1", 6),
            ("AMD Instinct MI300A", "tpx_nps1", 3),
            ("AMD Instinct MI308X", "cpx", 4),
            ("AMD Instinct MI355X", "dpx_nps2", 2),
            ("", "qpx_nps1", 4),
            ("", "cpx_nps1", 8),
        ] {
            let part = amd_partition(product, profile).unwrap();
            assert_eq!(part.share, fraction(1, of), "{profile} of {product}");
            assert_eq!(part.profile, Some(profile.to_lowercase()));
            assert_eq!(amd_mode(product, of), Some(&profile.to_lowercase()[..3]));
        }
        assert_eq!(amd_partition("", "spx_nps1"), Some(CardPart::WHOLE));
    }

    #[test]
    fn other_text_is_no_profile() {
        let huge = "99999999999999999999g.10gb";
        for text in [
            "",
            "INVALID",
            "0g.5gb",
            "4c.3g.20gb",
            "1g",
            "xpx_nps1",
            huge,
        ] {
            assert_eq!(mig_slice("H100", text), None, "{text}");
            assert_eq!(amd_partition("MI300X", text), None, "{text}");
        }
    }
}
