//! What tasks download or build, kept outside the checkout and shared by all checkouts.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Written last, so that an interrupted installation is done again.
const INSTALLED_MARK: &str = "cede-installed";

/// The cached directory of this name. Unless that has succeeded before, `install` creates it.
pub fn provide(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    provide_in(&directory()?, name, install)
}

fn provide_in(
    cache: &Path,
    name: &str,
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let entry = cache.join(name);
    let mark = entry.join(INSTALLED_MARK);
    if mark.exists() {
        return Ok(entry);
    }
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join(format!("{name}.lock")))
        .with_context(|| format!("cannot write in {}", cache.display()))?;
    lock.lock()
        .with_context(|| format!("cannot lock {}", cache.display()))?;
    // Another checkout may have installed it while we waited for the lock.
    if !mark.exists() {
        if entry.exists() {
            fs::remove_dir_all(&entry)
                .with_context(|| format!("cannot clear {}", entry.display()))?;
        }
        install(&entry)?;
        fs::write(mark, "").with_context(|| format!("cannot write in {}", entry.display()))?;
    }
    Ok(entry)
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

fn directory() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    // PostgreSQL refuses to run as root, and the user that it runs as instead cannot enter root's
    // home.
    let usual = if is_root() {
        Some("/var/cache".into())
    } else {
        env::home_dir().map(|home| home.join(".cache"))
    };
    let base = chosen.or(usual).context("set HOME or XDG_CACHE_HOME")?;
    Ok(base.join("cede/programs"))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use anyhow::bail;

    use super::*;

    #[test]
    fn what_an_interrupted_installation_left_is_replaced_once_however_many_ask() {
        let cache = tempfile::tempdir().unwrap();
        let interrupted = provide_in(cache.path(), "tool", |entry| {
            fs::create_dir_all(entry.join("half"))?;
            bail!("interrupted")
        });
        assert!(interrupted.is_err());

        let installations = AtomicUsize::new(0);
        let install = |entry: &Path| {
            installations.fetch_add(1, Ordering::Relaxed);
            Ok(fs::create_dir_all(entry.join("whole"))?)
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let entry = provide_in(cache.path(), "tool", install).unwrap();
                    assert!(entry.join("whole").exists() && !entry.join("half").exists());
                });
            }
        });
        assert_eq!(installations.into_inner(), 1);
    }
}
