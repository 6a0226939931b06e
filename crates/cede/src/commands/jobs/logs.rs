//! `cede logs`.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use cede_local::{JobRecord, LOCAL_API, Particulars, Start, logs};
use miette::{IntoDiagnostic, Result, WrapErr, bail, miette};
use reqwest::Method;
use serde_json::json;

use super::{across_restarts, await_end, named, numbered};
use crate::client::{Socket, with_query};
use crate::output::plain;

/// How long a follower waits for more output before it looks again.
const PAUSE: Duration = Duration::from_millis(100);

pub const HELP: &str = "\
A line on standard error marks where each run began.

Examples:
  cede logs -f vision/job/train
  cede logs --tail 20 sweep:3";

#[derive(clap::Args)]
pub struct Args {
    job: String,
    /// Go on until the job ends.
    #[arg(short, long)]
    follow: bool,
    /// Begin with its last N lines.
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<u64>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    /// The log in the data directory.
    Server,
    /// A file of the job's own, which is read with the caller's rights and has its marks in it.
    File(&'a Path),
}

/// A job that has not started has no file yet, which reads as an empty one.
fn read<T: Default>(path: &Path, read: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
    let outcome = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        file => file.and_then(|file| read(&file)),
    };
    outcome
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot read {}", path.display()))
}

struct Reader<'a> {
    socket: &'a Socket,
    job: JobRecord,
    /// The number of the last run whose start needs no further mark.
    marked: u32,
    last_byte: Option<u8>,
}

impl Reader<'_> {
    async fn start(&self, source: Source<'_>, tail: Option<u64>) -> Result<u64> {
        if let Source::File(path) = source {
            return read(path, |file| logs::start(file, tail));
        }
        let path = with_query(
            &format!("/logs/{}/start", self.job.number),
            &json!({"tail": tail}),
        );
        across_restarts(async || self.socket.local(Method::GET, &path, None).await).await
    }

    async fn chunk(&self, source: Source<'_>, offset: u64) -> Result<Vec<u8>> {
        if let Source::File(path) = source {
            return read(path, |file| logs::chunk(file, offset));
        }
        let path = format!("{LOCAL_API}/logs/{}?offset={offset}", self.job.number);
        across_restarts(async || self.socket.bytes(Method::GET, &path, None).await).await
    }

    async fn refresh(&mut self, wait: Duration) -> Result<()> {
        let same = numbered([self.job.number]);
        let jobs = across_restarts(async || await_end(self.socket, &same, wait).await).await?;
        let lost = || miette!("you may no longer read {}", self.job.workload);
        self.job = jobs.into_iter().next().ok_or_else(lost)?;
        Ok(())
    }

    /// Writes the bytes from `offset` on, with a mark where a run begins among them or just after.
    fn write(&mut self, source: Source, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut out, mut written) = (io::stdout().lock(), 0);
        let starts = self.job.particulars.iter().flat_map(|one| &one.starts);
        let is_its_output = |one: &Particulars| one.terms.log_file.is_none();
        let takes_marks = matches!(source, Source::Server)
            && self.job.particulars.as_ref().is_some_and(is_its_output);
        let is_due = |start: &&Start| {
            let is_here = (offset..=offset + bytes.len() as u64).contains(&start.log_offset);
            takes_marks && is_here && start.number > self.marked
        };
        for start in Vec::from_iter(starts.filter(is_due)) {
            let at = written.max((start.log_offset - offset) as usize);
            out.write_all(&bytes[written..at])
                .and_then(|()| out.flush())?;
            // The last run may have been stopped in the middle of a line.
            let last = bytes[..at].last().copied().or(self.last_byte);
            let gap = if last.is_some_and(|byte| byte != b'\n') {
                "\n"
            } else {
                ""
            };
            writeln!(io::stderr(), "{gap}{start}")?;
            (written, self.marked) = (at, start.number);
        }
        self.last_byte = bytes.last().copied().or(self.last_byte);
        out.write_all(&bytes[written..]).and_then(|()| out.flush())
    }

    async fn print(&mut self, source: Source<'_>, tail: Option<u64>, follow: bool) -> Result<()> {
        let mut offset = match tail {
            Some(_) => self.start(source, tail).await?,
            None => 0,
        };
        loop {
            let is_whole = !follow || self.job.ending.is_some();
            let bytes = self.chunk(source, offset).await?;
            // The start of a long log is removed, maybe while it is read, and then reads as zeros.
            if bytes.first() == Some(&0)
                && let kept = self.start(source, None).await?
                && kept > offset
            {
                eprintln!(
                    "cede: {} bytes were removed here, to keep within the server's --log-space",
                    kept - offset
                );
                offset = kept;
                continue;
            }
            // A run is stored before it begins, so this look knows of every run in those bytes.
            if self.job.ending.is_none() {
                let wait = if bytes.is_empty() && follow {
                    PAUSE
                } else {
                    Duration::ZERO
                };
                self.refresh(wait).await?;
            }
            // A reader that has gone, such as `head`, ends it.
            if self.write(source, offset, &bytes).is_err() || bytes.is_empty() && is_whole {
                return Ok(());
            }
            offset += bytes.len() as u64;
        }
    }
}

pub async fn run(socket: &Socket, args: &Args) -> Result<()> {
    let jobs = await_end(socket, &named(&args.job), Duration::ZERO)
        .await
        .into_diagnostic()?;
    let (job, particulars) = match &jobs[..] {
        [
            job @ JobRecord {
                particulars: Some(particulars),
                ..
            },
        ] => (job.clone(), particulars),
        [first, _, ..] => bail!(
            "{} is an array; name one of its jobs, like {}",
            args.job,
            first.workload
        ),
        _ => bail!("there is no job {}", args.job),
    };
    let id = job.workload.clone();
    let mut reader = Reader {
        socket,
        job,
        marked: 0,
        last_byte: None,
    };
    match &particulars.log {
        None if particulars.terms.is_foreground => {
            bail!("{id} has no log, since its output goes to its `cede run`")
        }
        None => bail!("the log of {id} was removed, to keep within the server's --log-space"),
        Some(path) if particulars.terms.log_file.is_some() => {
            if reader.job.ran.is_some() && reader.job.ending.is_some() && !path.exists() {
                eprintln!(
                    "cede: its file {} is missing",
                    plain(&path.to_string_lossy())
                );
            }
            let of_file = reader
                .print(Source::File(path), args.tail, args.follow)
                .await;
            // What cede had to say went there, such as that the file could not be written.
            of_file.and(reader.print(Source::Server, args.tail, false).await)
        }
        Some(_) => reader.print(Source::Server, args.tail, args.follow).await,
    }
}
