//! How much more memory this process may take, so that a file which is too much for it is refused in
//! words. Otherwise the allocator or the kernel would end the process.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

/// What every refusal for want of memory ends with.
pub const FIX: &str = "give it less, or run cede where it may take more memory";

/// Nothing allocates much in this time, and a look costs about a hundredth of it.
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);

/// The bytes that are left under `ulimit -v`, `ulimit -d`, the cgroup's limit and the machine's
/// memory. Where Linux does not tell of these, there is taken to be no bound.
pub fn available() -> usize {
    let [status, limits, machine] = ["/proc/self/status", "/proc/self/limits", "/proc/meminfo"]
        .map(|path| fs::read_to_string(path).unwrap_or_default());
    let bounds = [
        (amount(&limits, "Max address space"), "VmSize:"),
        (amount(&limits, "Max data size"), "VmData:"),
        (cgroup_limit(), "VmRSS:"),
        (amount(&machine, "MemTotal:"), "VmRSS:"),
    ];
    let left = |(most, taken): (Option<usize>, _)| {
        Some(most?.saturating_sub(amount(&status, taken).unwrap_or(0)))
    };
    let least = bounds.into_iter().filter_map(left).min();
    least.unwrap_or(usize::MAX)
}

/// The size of the largest file that can be read. Its text is copied a few times, and what is made
/// of it is larger still.
pub fn largest_file() -> usize {
    available() / 8
}

/// The least `memory.max` of this process's cgroup and of those above it.
fn cgroup_limit() -> Option<usize> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let limit = |group: &Path| {
        let file = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
        fs::read_to_string(file).ok()?.trim().parse().ok()
    };
    Path::new(own).ancestors().filter_map(limit).min()
}

/// The bytes on the line of a table in `/proc` that starts with `label`. `None` for "unlimited".
fn amount(table: &str, label: &str) -> Option<usize> {
    let line = table.lines().find_map(|line| line.strip_prefix(label))?;
    let number: usize = line.split_whitespace().next()?.parse().ok()?;
    number.checked_mul(if line.ends_with("kB") { 1024 } else { 1 })
}

fn allocated() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    amount(&status, "VmData:").unwrap_or(0)
}

/// Tells a loop when it has taken its part of the memory. It is cheap enough to ask at every turn.
#[derive(Debug)]
#[non_exhaustive]
pub struct Watch {
    most: usize,
    looked: Instant,
    is_spent: bool,
}

impl Watch {
    /// For work that may take so many hundredths of what is [`available`] now.
    pub fn percent(part: u8) -> Self {
        Self {
            most: allocated().saturating_add((available() / 100).saturating_mul(part.into())),
            looked: Instant::now(),
            is_spent: false,
        }
    }

    /// Once true, it stays so.
    pub fn is_spent(&mut self) -> bool {
        if !self.is_spent && self.looked.elapsed() >= BETWEEN_LOOKS {
            (self.is_spent, self.looked) = (allocated() > self.most, Instant::now());
        }
        self.is_spent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_tables_are_read_in_bytes() {
        let limits = "Max data size       unlimited   unlimited  bytes  \n\
                      Max address space   1073741824  unlimited  bytes  \n";
        assert_eq!(amount(limits, "Max address space"), Some(1 << 30));
        assert_eq!(amount(limits, "Max data size"), None);
        assert_eq!(amount("VmData:\t    2048 kB\n", "VmData:"), Some(2 << 20));
    }
}
