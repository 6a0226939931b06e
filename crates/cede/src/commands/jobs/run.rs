//! `cede run`: a job that has the caller's input and output.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use cede_engine::{Phase, Span};
use cede_local::foreground::{Attached, is_ignored};
use cede_local::{Accepted, Change, Changed, JobStatus, Outcome};
use cede_web::wire::Why;
use miette::{IntoDiagnostic, Result, WrapErr};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until};

use super::request::Request;
use super::{await_end, exit_as, numbered, warn};
use crate::client::{Socket, workload_path};
use crate::output::plain;

/// How often it looks whether the job's supervisor is there, and asks the server how things stand.
const ATTACH_INTERVAL: Duration = Duration::from_millis(20);
const NEWS_INTERVAL: Duration = Duration::from_millis(400);
/// How long the server may take to say how the job ended.
const LAST_WORD: Duration = Duration::from_secs(10);
/// A shell's cards are idle between any two commands, so only a timer this near its end is news.
const IDLE_NOTICE: Span = Span::minutes(5);

const GRACE: &str = "It is killed when its grace is over.";

pub const HELP: &str = "\
It says why it waits, and then runs the command with this terminal, or with this input and output. Ctrl-C or a lost \
terminal ends it. It exits as the command did, or with 75 if cede stopped it, as for a preemption or for idleness: it \
is then not run again. `cede wait --help` has the other codes.

Examples:
  cede run --gpus 1 -- bash
  cede run --gpus 2 --time-limit 30m -- python evaluate.py < prompts.txt";

/// The signals by which a user or their terminal ends the job.
struct Interrupts(Vec<Signal>);

impl Interrupts {
    fn catch() -> io::Result<Self> {
        use rustix::process::Signal as Kind;
        let heeded = [Kind::INT, Kind::HUP]
            .into_iter()
            .filter(|kind| !is_ignored(*kind));
        let caught = heeded
            .chain([Kind::TERM])
            .map(|kind| signal(kind.as_raw().into()));
        caught.collect::<io::Result<_>>().map(Self)
    }

    async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|one| Box::pin(one.recv()))).await;
    }
}

/// Tells the user how the job stands, whenever that changes.
struct Narrator<'a> {
    socket: &'a Socket,
    job: &'a JobStatus,
    /// The terminal is raw, and may be in the middle of the job's own line.
    is_raw: bool,
    last: Option<String>,
}

impl Narrator<'_> {
    fn say(&mut self, text: String) {
        if self.last.as_ref() != Some(&text) {
            let (before, after) = if self.is_raw {
                ("\r\n", "\r\n")
            } else {
                ("", "\n")
            };
            // The terminal may have gone.
            let _ = write!(io::stderr(), "{before}cede: {}{after}", plain(&text));
            self.last = Some(text);
        }
    }

    /// Goes on until the job has ended.
    async fn follow(&mut self, is_waiting: bool) -> Outcome {
        let same = numbered([self.job.number]);
        loop {
            let jobs = await_end(self.socket, &same, NEWS_INTERVAL).await;
            let Some(job) = jobs.ok().and_then(|mut jobs| jobs.pop()) else {
                // A job that runs needs no server.
                if is_waiting {
                    self.say(format!(
                        "no server answers; {} waits for the next one.",
                        self.job.workload
                    ));
                }
                sleep(NEWS_INTERVAL).await;
                continue;
            };
            if let Some(outcome) = job.outcome {
                return outcome;
            } else if let Some(why) = job.stopping {
                self.say(format!("{} is being {why}. {GRACE}", job.status.workload));
            } else if let Ok(why) = self
                .socket
                .ask::<Why>(&workload_path(&self.job.workload))
                .await
                && let Some(news) = news(&why)
            {
                self.say(news);
            }
        }
    }

    /// The server knows why a job was stopped, and has freed its cards once it answers.
    async fn last_word(&self) -> Option<Outcome> {
        let same = numbered([self.job.number]);
        await_end(self.socket, &same, LAST_WORD)
            .await
            .ok()?
            .pop()?
            .outcome
    }
}

fn news(why: &Why) -> Option<String> {
    let (view, id) = (&why.row.view, &why.row.view.workload);
    if let Some(reason) = why.reasons.first() {
        let place = why
            .row
            .place_in_line
            .map(|place| format!(" at place {place} in line"));
        return Some(format!(
            "{id} waits{}. {}",
            place.unwrap_or_default(),
            reason.message
        ));
    } else if view.phase == Phase::Saving {
        return Some(format!(
            "{id} is about to be stopped, and is asked to save by {}.",
            why.save_deadline?
        ));
    }
    let deadline = view.idle.as_ref()?.deadline?;
    (deadline - why.as_of <= IDLE_NOTICE)
        .then(|| format!("the GPUs of {id} are idle, and its idle timer ends at {deadline}."))
}

async fn attach(socket: &Socket, number: i64) -> Result<Attached> {
    loop {
        let attached = Attached::to(socket.data_dir(), number).into_diagnostic();
        match attached.wrap_err("cannot hand this terminal to the job")? {
            Some(attached) => return Ok(attached),
            None => sleep(ATTACH_INTERVAL).await,
        }
    }
}

/// Stays with the job from its start to its end.
async fn attend(
    mut attached: Attached,
    narrator: &mut Narrator<'_>,
    interrupts: &mut Interrupts,
    time_limit: Option<Span>,
) -> Result<Outcome> {
    let mut resized = signal(SignalKind::window_change()).into_diagnostic()?;
    narrator.is_raw = attached.has_terminal();
    if narrator.last.is_some() {
        narrator.say(format!("{} starts.", narrator.job.workload));
    }
    let limit = time_limit.map(|limit| Duration::from_millis(limit.0.unsigned_abs()));
    let mut overran = limit.and_then(|limit| Instant::now().checked_add(limit));
    let (mut is_ending, mut told) = (false, None);
    // `None` if this process leaves before the job has gone.
    let exit = loop {
        tokio::select! {
            exit = attached.ending() => break exit,
            // The job's last output may still be on its way.
            outcome = narrator.follow(false), if told.is_none() => told = Some(outcome),
            _ = resized.recv() => attached.resize(),
            () = sleep_until(overran.unwrap_or_else(Instant::now)), if overran.is_some() => {
                overran = None;
                narrator.say(format!("{} has reached its time limit. {GRACE}", narrator.job.workload));
            }
            () = interrupts.next() => {
                // A shell ignores SIGTERM, but not the hang-up of its terminal, which leaving brings.
                if is_ending || attached.has_terminal() {
                    break None;
                }
                is_ending = true;
                attached.end().await;
            }
        }
    };

    drop(attached);
    narrator.is_raw = false;
    if told.is_none() && exit.is_some() {
        told = narrator.last_word().await;
    }
    Ok(told.or(exit).unwrap_or(Outcome::Cancelled))
}

pub async fn run(socket: &Socket, request: &Request) -> Result<ExitCode> {
    let mut interrupts = Interrupts::catch().into_diagnostic()?;
    let mut asked = request.submission()?;
    asked.terms.is_foreground = true;
    let accepted: Accepted = socket
        .post("/submissions", &asked)
        .await
        .into_diagnostic()?;
    warn(&accepted.warnings);
    let job = &accepted.status;
    let mut narrator = Narrator {
        socket,
        job,
        is_raw: false,
        last: None,
    };
    let outcome = tokio::select! {
        attached = attach(socket, job.number) => attend(attached?, &mut narrator, &mut interrupts, asked.terms.time_limit).await?,
        outcome = narrator.follow(true) => outcome,
        () = interrupts.next() => {
            // A server that does not answer cancels the job when it finds this process gone.
            let cancel = (numbered([job.number]), Change::Cancel);
            let _ = socket.post::<Changed>("/selection/change", &cancel).await;
            Outcome::Cancelled
        }
    };
    if !matches!(outcome, Outcome::Succeeded | Outcome::Failed { .. }) {
        narrator.say(format!("{} {outcome}.", job.workload));
    }
    Ok(exit_as(outcome.exit_code()))
}
