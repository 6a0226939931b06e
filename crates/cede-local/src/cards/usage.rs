//! Who is on a device, and which of them keep a job off it.

use std::collections::BTreeMap;

use super::processes::Owner;

/// The memory that may be in use on a free device: the driver's own, and a desktop that is not
/// listed. A program that only draws may have as much.
const ALLOWANCE: u64 = 1 << 30;
const ALLOWANCE_WITH_DISPLAY: u64 = 3 << 30;

/// The programs of a desktop and of the drivers, by as much of their names as the kernel keeps.
/// Many of them open a context for computing too.
const HARMLESS: [&str; 23] = [
    "X",
    "Xorg",
    "Xvnc",
    "Xwayland",
    "chrome",
    "chromium",
    "cinnamon",
    "dcgm-exporter",
    "firefox",
    "gnome-control-c",
    "gnome-remote-de",
    "gnome-shell",
    "kwin_wayland",
    "kwin_x11",
    "mutter-x11-fram",
    "nautilus",
    "nv-hostengine",
    "nvidia-cuda-mps",
    "nvidia-persiste",
    "plasmashell",
    "snapd-desktop-i",
    "sway",
    "xdg-desktop-por",
];

/// A process as a driver lists it. Its pid may be of another namespace than the server's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Listed {
    pub pid: u32,
    pub bytes: Option<u64>,
    pub computes: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    /// Percent.
    pub activity: Option<u8>,
    pub bytes: Option<u64>,
    pub has_display: bool,
    /// The listed processes that the server can see.
    processes: Vec<(Listed, Owner)>,
    /// The memory in use that is none of theirs.
    unexplained: u64,
}

impl Usage {
    pub fn gather(
        bytes_in_use: impl Fn() -> Option<u64>,
        list: impl FnOnce() -> Vec<Listed>,
        owner: impl Fn(u32) -> Option<Owner>,
    ) -> Self {
        let before = bytes_in_use();
        // A process that both computes and draws is listed twice, each time with all its memory.
        let mut listed = BTreeMap::<u32, Listed>::new();
        for one in list() {
            let known = listed.entry(one.pid).or_insert(one);
            known.bytes = known.bytes.max(one.bytes);
            known.computes |= one.computes;
        }
        let owned = |one: &Listed| Some((*one, owner(one.pid)?));
        let processes = Vec::from_iter(listed.values().filter_map(owned));
        // The lesser reading leaves out a process that began or ended between the two.
        let bytes = before.min(bytes_in_use());
        let add = |sum: u64, one: &Listed| sum.saturating_add(one.bytes.unwrap_or(0));
        let explained = processes.iter().map(|(one, _)| one).fold(0, add);
        let in_use = bytes.unwrap_or_else(|| listed.values().fold(0, add));
        Self {
            bytes,
            processes,
            unexplained: in_use.saturating_sub(explained),
            ..Self::default()
        }
    }

    const fn allowance(&self) -> u64 {
        if self.has_display {
            ALLOWANCE_WITH_DISPLAY
        } else {
            ALLOWANCE
        }
    }

    /// The processes that are at work on the device, be they a job's or not.
    pub fn workers(&self) -> impl Iterator<Item = &(Listed, Owner)> {
        self.processes.iter().filter(|(listed, owner)| {
            let works = listed.computes || listed.bytes > Some(self.allowance());
            works && !HARMLESS.contains(&&*owner.program)
        })
    }

    /// The memory of processes that cannot be listed or seen, if it shows that one is at work.
    pub fn unexplained(&self) -> Option<u64> {
        Some(self.unexplained).filter(|bytes| *bytes > self.allowance())
    }
}
