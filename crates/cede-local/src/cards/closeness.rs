//! How close the devices are to each other, and which of the free ones belong together.

use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The most devices that one choice compares, which bounds its work by the cube of this.
const MOST_COMPARED: usize = 64;

/// What two devices have in common on the PCIe bus, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ancestor {
    #[default]
    Machine,
    Socket,
    HostBridge,
    Switches,
    Switch,
    Card,
}

/// The closer of two is the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Link {
    /// By NVLink or XGMI, or within one card.
    pub is_direct: bool,
    pub ancestor: Ancestor,
}

impl Link {
    pub const WITHIN_CARD: Self = Self {
        is_direct: true,
        ancestor: Ancestor::Card,
    };

    /// One link outweighs several of the next kind.
    const fn weight(self) -> u64 {
        let step = self.is_direct as u32 * (Ancestor::Card as u32 + 1) + self.ancestor as u32;
        1 << (3 * step)
    }
}

/// The links between devices, by their places among the machine's. Any other pair is far apart.
#[derive(Default)]
pub(super) struct Closeness(BTreeMap<(usize, usize), Link>);

impl Closeness {
    /// Asks for the link of each pair among `count` devices that begin at the place `first`.
    pub fn add(&mut self, first: usize, count: usize, link: impl Fn(usize, usize) -> Link) {
        let pairs = (0..count).flat_map(|high| (0..high).map(move |low| (low, high)));
        let links = pairs.map(|(low, high)| ((first + low, first + high), link(low, high)));
        self.0
            .extend(links.filter(|(_, link)| *link != Link::default()));
    }

    fn weight(&self, one: usize, other: usize) -> u64 {
        let link = self.0.get(&(one.min(other), one.max(other)));
        link.copied().unwrap_or_default().weight()
    }

    /// Chooses `count` of the `free` devices, each of which comes with how much it should be
    /// avoided. Closeness decides only among those that are to be avoided alike.
    pub fn choose<A: Ord>(&self, mut free: Vec<(A, usize)>, count: usize) -> Vec<usize> {
        free.sort();
        let has_choice = (1..free.len().min(MOST_COMPARED)).contains(&count);
        if self.0.is_empty() || !has_choice {
            return free.iter().take(count).map(|(_, place)| *place).collect();
        }
        free.truncate(MOST_COMPARED);
        let last = &free[count - 1].0;
        let open =
            free.partition_point(|one| one.0 < *last)..free.partition_point(|one| one.0 <= *last);
        let row =
            |one: &(A, usize)| Vec::from_iter(free.iter().map(|other| self.weight(one.1, other.1)));
        let weights = Vec::from_iter(free.iter().map(row));
        let grow = |seed| {
            let mut chosen = Vec::from_iter((0..open.start).chain([seed]));
            let mut left = Vec::from_iter(open.clone().filter(|one| *one != seed));
            while chosen.len() < count {
                let pull = |one: usize| chosen.iter().map(|to| weights[one][*to]).sum::<u64>();
                let Some(at) = (0..left.len()).min_by_key(|at| Reverse(pull(left[*at]))) else {
                    break;
                };
                chosen.push(left.remove(at));
            }
            chosen
        };
        let best = open
            .clone()
            .map(grow)
            .min_by_key(|set| flaws(&weights, set));
        best.into_iter().flatten().map(|at| free[at].1).collect()
    }
}

/// What sets are compared by. A job runs at the pace of its weakest link; of sets that are as good
/// for it, the best parts the fewest close devices.
fn flaws(weights: &[Vec<u64>], set: &[usize]) -> (Reverse<u64>, Reverse<u64>, u64) {
    let (mut weakest, mut within, mut parted) = (u64::MAX, 0, 0);
    for one in set {
        for (other, weight) in weights[*one].iter().enumerate() {
            if !set.contains(&other) {
                parted += weight;
            } else if other != *one {
                (weakest, within) = (weakest.min(*weight), within + weight);
            }
        }
    }
    (Reverse(weakest), Reverse(within), parted)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pairs are linked directly, and each four share a socket.
    fn machine(devices: usize) -> Closeness {
        let mut closeness = Closeness::default();
        closeness.add(0, devices, |one, other| Link {
            is_direct: one / 2 == other / 2,
            ancestor: if one / 4 == other / 4 {
                Ancestor::Socket
            } else {
                Ancestor::Machine
            },
        });
        closeness
    }

    fn choose(closeness: &Closeness, free: &[usize], count: usize) -> Vec<usize> {
        let mut chosen = closeness.choose(free.iter().map(|place| ((), *place)).collect(), count);
        chosen.sort_unstable();
        chosen
    }

    #[test]
    fn a_job_gets_close_devices_and_leaves_larger_groups_whole() {
        let machine = machine(8);
        assert_eq!(choose(&machine, &[1, 2, 3, 4], 2), [2, 3]);
        assert_eq!(choose(&machine, &[1, 4, 6], 2), [4, 6]);
        assert_eq!(choose(&machine, &[0, 1, 2, 4, 5, 6, 7], 4), [4, 5, 6, 7]);
        assert_eq!(choose(&machine, &[0, 1, 2, 3, 6], 1), [6]);
        assert_eq!(choose(&machine, &[0, 1, 2, 3, 6, 7], 2), [6, 7]);
        assert_eq!(choose(&machine, &[0, 5], 3), [0, 5]);
        assert!(choose(&machine, &[0, 5], 0).is_empty());
    }

    #[test]
    fn closeness_decides_only_among_devices_that_are_avoided_alike() {
        let machine = machine(8);
        assert_eq!(machine.choose(vec![(1, 0), (2, 1), (1, 4)], 2), [0, 4]);
        let with_its_own = vec![(1, 0), (1, 1), (0, 5), (1, 4)];
        assert_eq!(machine.choose(with_its_own, 2), [5, 4]);
    }

    #[test]
    fn a_choice_among_thousands_compares_only_the_first() {
        let (machine, free) = (machine(128), Vec::from_iter(1..4096));
        assert_eq!(choose(&machine, &free, 4), [4, 5, 6, 7]);
        for count in [32, 63, 64, 4000] {
            let mut chosen = choose(&machine, &free, count);
            chosen.dedup();
            assert_eq!(chosen.len(), count);
        }
    }
}
