//! This machine's host memory, in bytes.

/// One part in this many of the memory is left free when a job's GPU memory is copied in.
const RESERVE: u64 = 20;

pub fn total() -> u64 {
    let system = rustix::system::sysinfo();
    #[allow(
        clippy::useless_conversion,
        reason = "it is 32 bits wide on some systems"
    )]
    u64::from(system.totalram).saturating_mul(system.mem_unit.into())
}

/// What could be taken now without swapping, less a reserve.
pub fn spare() -> u64 {
    let info = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kibibytes = info.lines().find_map(|line| {
        let rest = line.strip_prefix("MemAvailable:")?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    });
    let available = kibibytes.unwrap_or(0).saturating_mul(1024);
    available.saturating_sub(total() / RESERVE)
}

/// Why a freeze that needs this much is refused, if it is.
pub fn shortage(needed: u64, spare: u64) -> Option<String> {
    let show = |bytes| cede_engine::Dimension::Memory.show(bytes);
    (needed > spare).then(|| {
        let (needed, spare) = (show(needed), show(spare));
        format!("host memory is short: it needs {needed}, and {spare} can be spared")
    })
}
