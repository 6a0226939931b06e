//! `cede install --systemd`: this machine's server as a service.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Parser;
use miette::{IntoDiagnostic, Result, WrapErr, ensure, miette};

use crate::output::print;
use crate::serve;

const UNIT: &str = "cede.service";

#[derive(clap::Args)]
#[group(id = "service")]
pub struct Args {
    /// Set up `cede serve` on this machine instead, and start it: for root as a service of the
    /// system, and for another user as one of their own.
    #[arg(long)]
    pub systemd: bool,
    /// Only write the unit, into this directory.
    #[arg(long, value_name = "DIR", requires = "systemd")]
    unit_dir: Option<PathBuf>,
    /// Flags for `cede serve`. Give paths in full.
    #[arg(last = true, value_name = "FLAGS", requires = "systemd")]
    flags: Vec<String>,
}

/// One word of a command line, as systemd reads it.
fn quoted(word: &str) -> String {
    let mut quoted = String::from('"');
    for c in word.chars() {
        match c {
            '%' | '$' => quoted.extend([c, c]),
            '"' | '\\' => quoted.extend(['\\', c]),
            _ if c.is_ascii_control() => quoted += &format!("\\x{:02x}", c as u8),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

fn unit(command: &[&str], is_root: bool) -> String {
    let command = Vec::from_iter(command.iter().map(|word| quoted(word))).join(" ");
    let (after, target) = if is_root {
        let after = "# Jobs may need home directories on the network, and the GPUs' driver.\n\
                     After=network.target remote-fs.target nss-user-lookup.target nvidia-persistenced.service\n";
        (after, "multi-user.target")
    } else {
        ("", "default.target")
    };
    format!(
        "[Unit]
Description=cede, the GPU scheduler
{after}
[Service]
ExecStart={command}
Restart=on-failure
RestartSec=5
# Jobs outlive the server, and the next one picks them up.
KillMode=process
# The server makes a cgroup for each job. A job that runs out of memory must not stop the service.
Delegate=yes
OOMPolicy=continue
TasksMax=infinity

[Install]
WantedBy={target}
"
    )
}

fn text(path: &Path) -> Result<&str> {
    (path.to_str())
        .ok_or_else(|| miette!("{} is not UTF-8, so no unit can name it", path.display()))
}

fn usual_directory(is_root: bool) -> Result<PathBuf> {
    if is_root {
        return Ok("/etc/systemd/system".into());
    }
    let chosen = std::env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty());
    let config = chosen
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".config")));
    let config = config.ok_or_else(|| miette!("you have no home directory; give --unit-dir"))?;
    Ok(config.join("systemd/user"))
}

fn systemctl(is_root: bool, words: &[&str]) -> Result<()> {
    let words = [if is_root { &[][..] } else { &["--user"] }, words].concat();
    let status = Command::new("systemctl").args(&words).status();
    ensure!(
        status.is_ok_and(|status| status.success()),
        help = "The unit is written. If this machine does not run systemd, start `cede serve` in another way.",
        "`systemctl {}` failed",
        words.join(" ")
    );
    Ok(())
}

pub fn install(args: &Args, dry_run: bool, data_dir: Option<PathBuf>) -> Result<()> {
    let flags = args.flags.iter().map(String::as_str);
    // A wrong flag would otherwise show only in the journal.
    if let Err(error) = serve::Args::try_parse_from(["cede serve"].into_iter().chain(flags.clone()))
    {
        error.exit();
    }
    let is_root = rustix::process::geteuid().is_root();
    let program = std::env::current_exe().into_diagnostic()?;
    let data_dir = data_dir.unwrap_or_else(crate::client::default_data_dir);
    let data_dir = std::path::absolute(data_dir).into_diagnostic()?;
    let serve = [text(&program)?, "serve", "--data-dir", text(&data_dir)?];
    let unit = unit(&Vec::from_iter(serve.into_iter().chain(flags)), is_root);
    if dry_run {
        return print(unit.trim_end());
    }
    let is_roots = |path: &Path| path.metadata().is_ok_and(|file| file.uid() == 0);
    if is_root && !program.ancestors().all(is_roots) {
        eprintln!(
            "warning: another user can replace {}, which the service runs as root; copy it to /usr/local/bin, and install from there",
            program.display()
        );
    }
    let directory = (args.unit_dir.clone()).map_or_else(|| usual_directory(is_root), Ok)?;
    let path = directory.join(UNIT);
    std::fs::create_dir_all(&directory)
        .and_then(|()| std::fs::write(&path, unit))
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot write {}", path.display()))?;
    print(&format!("{} written", path.display()))?;
    if args.unit_dir.is_some() {
        return Ok(());
    }
    systemctl(is_root, &["daemon-reload"])?;
    systemctl(is_root, &["enable", UNIT])?;
    systemctl(is_root, &["restart", UNIT])?;
    print(if is_root {
        "cede.service started; `journalctl -u cede` has its log"
    } else {
        "cede.service started; run `loginctl enable-linger`, or it and its jobs end when you log out"
    })
}
