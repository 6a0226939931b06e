//! The users of this machine, as the kernel and the system's own files name them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use cede_runtime::User;
use serde::{Deserialize, Serialize};

use crate::shell::words_after;

pub(crate) const ADMINISTRATOR: &str = "cede.dev/administrator";

/// Who a command runs as.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

impl Caller {
    /// The caller with these peer credentials. The supplementary groups are read from its process,
    /// since they give access to the GPUs.
    pub fn new(uid: u32, gid: u32, pid: Option<i32>) -> Self {
        let status = pid
            .and_then(|pid| fs::read_to_string(format!("/proc/{pid}/status")).ok())
            .unwrap_or_default();
        let numbers = |label: &str| -> Vec<u32> {
            let words = words_after(&status, label).into_iter().flatten();
            words.flat_map(str::parse).collect()
        };
        // The pid may have passed to another user's process since.
        let same = [("Uid:", uid), ("Gid:", gid)]
            .iter()
            .all(|(label, id)| numbers(label).iter().all(|one| one == id));
        Self {
            uid,
            gid,
            groups: if same { numbers("Groups:") } else { Vec::new() },
        }
    }

    /// Makes a file of the server's this user's. A server that is not root has no other users.
    pub(crate) fn give(&self, path: &std::path::Path) -> std::io::Result<()> {
        if !rustix::process::geteuid().is_root() {
            return Ok(());
        }
        std::os::unix::fs::chown(path, Some(self.uid), Some(self.gid))
    }

    /// Root, or the user that the server runs as.
    pub fn administers(&self) -> bool {
        self.uid == 0 || self.uid == rustix::process::geteuid().as_raw()
    }
}

fn name_in(file: &str, id: u32) -> Option<String> {
    let entries = fs::read_to_string(file).ok()?;
    let entry = entries
        .lines()
        .find(|line| line.split(':').nth(2) == Some(&id.to_string()))?;
    entry.split(':').next().map(Into::into)
}

/// A user whom `/etc/passwd` does not list is named by their uid.
pub fn user_of(caller: &Caller) -> User {
    let groups = caller
        .groups
        .iter()
        .chain([&caller.gid])
        .map(|gid| name_in("/etc/group", *gid).unwrap_or_else(|| gid.to_string()));
    let mut extra = BTreeMap::new();
    if caller.administers() {
        extra.insert(ADMINISTRATOR.into(), Vec::new());
    }
    User {
        name: name_in("/etc/passwd", caller.uid).unwrap_or_else(|| caller.uid.to_string()),
        uid: Some(caller.uid.to_string()),
        groups: groups.collect::<BTreeSet<_>>().into_iter().collect(),
        extra,
    }
}
