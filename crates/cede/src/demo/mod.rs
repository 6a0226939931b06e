//! `cede demo`: the real server on virtual GPUs, with real little training processes. Each line
//! tells what the engine was seen to do.

mod trainer;

use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, Instant};

use cede_api::keys;
use cede_engine::{Engine, Phase, Span, Time, WorkloadId};
use cede_history::{Filter, Record, Scope};
use cede_local::{Caller, Machine, Submission, user_of};
use cede_runtime::{Handle, KindV2, StoreV2};
use clap::Parser;
use miette::{IntoDiagnostic, Result, bail};
use serde_json::json;

use crate::output::{gpu_time, print};
use crate::serve::machine::MachineServer;
use crate::serve::{self, Shutdown};
pub use trainer::train;

pub const TRAINER: &str = "demo-trainer";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the console.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// Keep the console open after the story, until Ctrl-C [default: only in a terminal].
    #[arg(long)]
    stay: bool,
}

struct Stage<'a> {
    machine: Machine,
    runtime: Handle,
    directory: &'a Path,
    began: Instant,
}

pub async fn run(args: &Args) -> Result<()> {
    let (directory, interrupt) = (
        tempfile::Builder::new()
            .prefix("cede-demo-")
            .tempdir()
            .into_diagnostic()?,
        Shutdown::on_signal()?,
    );
    let flags =
        serve::Args::try_parse_from(["serve", "--virtual-gpus", "4", "--listen", &args.listen])
            .into_diagnostic()?;
    let server = MachineServer::open(&flags.without_database(), directory.path()).await?;
    let stage = Stage {
        machine: server.machine.clone(),
        runtime: server.handle(),
        directory: directory.path(),
        began: Instant::now(),
    };
    let (token, _) = stage
        .machine
        .issue_token("demo", &[], true, Span::hours(24))
        .await
        .into_diagnostic()?;
    print(&format!(
        "cede is scheduling 4 virtual GPUs.\n\n  Console:   {}/login?token={token}\n  Commands:  CEDE_DATA_DIR={} cede queue\n",
        server.url,
        directory.path().display()
    ))?;

    let shutdown = Shutdown::new();
    let show = async {
        let story = async {
            stage.story().await?;
            if args.stay || std::io::stdout().is_terminal() {
                print("\nThe console stays open. Ctrl-C ends the demo and cleans up.")?;
                std::future::pending::<()>().await;
            }
            Ok(())
        };
        let told = tokio::select! { told = story => told, () = interrupt.wait() => Ok(()) };
        stage.clear().await;
        shutdown.begin();
        told
    };
    let (served, told) = tokio::join!(server.serve(shutdown.clone()), show);
    told.and(served).and_then(|()| print("Cleaned up."))
}

impl Stage<'_> {
    fn say(&self, topic: &str, line: impl std::fmt::Display) -> Result<()> {
        print(&format!(
            "{:>3}s  {topic:<11}{line}",
            self.began.elapsed().as_secs()
        ))
    }

    async fn submit(&self, id: &str, class: &str, steps: u64) -> Result<WorkloadId> {
        let (project, name) = id.split_once('/').unwrap_or_default();
        let checkpoint = self.directory.join(format!("{name}.json"));
        let submission = Submission {
            project: project.into(),
            name: name.into(),
            gpus: 2,
            labels: [(keys::PRIORITY_CLASS.into(), class.into())].into(),
            annotations: [
                (keys::CHECKPOINT_TIME.into(), "1s".into()),
                (keys::RESTORE_TIME.into(), "1s".into()),
            ]
            .into(),
            grace: Span::secs(5),
            command: vec![
                std::env::current_exe()
                    .into_diagnostic()?
                    .display()
                    .to_string(),
                TRAINER.into(),
                checkpoint.display().to_string(),
                steps.to_string(),
            ],
            directory: self.directory.into(),
            ..Submission::default()
        };
        let caller = Caller::new(
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
            None,
        );
        let user = user_of(&caller);
        Ok(self
            .machine
            .submit(submission, caller, &user)
            .await
            .into_diagnostic()?
            .workload)
    }

    async fn until<T>(&self, what: &str, look: impl AsyncFn() -> Option<T>) -> Result<T> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            match look().await {
                Some(found) => return Ok(found),
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        bail!("the demo waited {PATIENCE:?} for {what}, in vain")
    }

    async fn seen<T>(&self, what: &str, look: impl Fn(&Engine, Time) -> Option<T>) -> Result<T> {
        self.until(what, async || self.runtime.read(&look).await.ok()?)
            .await
    }

    /// Returns whether it is inside its project's quota.
    async fn has_trained(&self, id: &WorkloadId, seconds: i64) -> Result<bool> {
        let trained = |engine: &Engine, now| {
            engine.view_v2(id, now).filter(|view| {
                view.phase == Phase::Running
                    && view
                        .started
                        .is_some_and(|at| now - at >= Span::secs(seconds))
            })
        };
        Ok(self.seen("a job to train", trained).await?.inside_quota)
    }

    async fn record(&self, preemptor: &WorkloadId, step: &str) -> Result<Record> {
        let filter = Filter {
            workload: Some(preemptor.clone()),
            ..Filter::default()
        };
        let found = async || {
            let mut records = self
                .runtime
                .history()
                .preemptions(&filter, &Scope::All, 10)
                .await
                .ok()?
                .items
                .into_iter();
            records.find(|record| {
                record.preemptor == *preemptor
                    && record.timeline.iter().any(|moment| moment.step == step)
            })
        };
        self.until(step, found).await
    }

    /// Tells of one preemption from its decision until its preemptor runs.
    async fn preemption(&self, preemptor: &WorkloadId, topic: &str, why: &str) -> Result<()> {
        let record = self.record(preemptor, "Decided").await?;
        let Some(victim) = record.victims.first() else {
            bail!("a preemption had no victim")
        };
        let (id, cost) = (&victim.workload, gpu_time(victim.predicted_gpu_seconds));
        self.say(
            topic,
            format!("{preemptor} {why}. The cheapest victim is {id}, at {cost}."),
        )?;
        self.record(preemptor, "Saved").await?;
        let step = self
            .seen("its report", |engine, _| {
                Some(engine.standing(id)?.saved.last.as_ref()?.step)
            })
            .await?;
        self.say(
            "checkpoint",
            format!("{id} was asked to save, and saved its model, optimizer and data position at step {step}."),
        )?;
        self.record(preemptor, "Ended").await?;
        self.say(
            "preempted",
            format!("{id} has stopped and waits. {preemptor} runs on its GPUs."),
        )
    }

    async fn resumption(&self, preemptor: &WorkloadId) -> Result<()> {
        let record = self.record(preemptor, "VictimRestored").await?;
        for victim in &record.victims {
            let step = self
                .seen("its restore", |engine, _| {
                    Some(engine.standing(&victim.workload)?.saved.last.as_ref()?.step)
                })
                .await?;
            let lost = gpu_time(victim.lost_gpu_seconds.unwrap_or(0));
            self.say(
                "resume",
                format!(
                    "{} resumed by itself from step {step}. The stop cost it {lost}.",
                    victim.workload
                ),
            )?;
        }
        Ok(())
    }

    async fn story(&self) -> Result<()> {
        for (name, description) in [
            ("vision", "Detection models"),
            ("speech", "Speech recognition"),
        ] {
            let spec = json!({"description": description, "quota": {"gpus": 2}, "checkpoints": {"requiredContents": ["model", "optimizer"]}});
            self.machine
                .create(KindV2::Project, name, spec)
                .await
                .into_diagnostic()?;
        }
        self.say("projects", "vision and speech each have a quota of 2 GPUs.")?;
        let (detector, sweep) = (
            self.submit("vision/detector", "medium", 100_000).await?,
            self.submit("vision/sweep", "low", 100_000).await?,
        );
        for id in [&detector, &sweep] {
            if self.has_trained(id, 0).await? {
                self.say(
                    "start",
                    format!("{id} trains on 2 GPUs, inside its project's quota."),
                )?;
            } else {
                self.say(
                    "borrowing",
                    format!("{id} borrows the 2 GPUs that speech is not using."),
                )?;
            }
        }
        self.has_trained(&sweep, 3).await?;
        let decoder = self.submit("speech/decoder", "low", 160).await?;
        self.preemption(
            &decoder,
            "reclaim",
            "is only low, but its quota lets it take back what was borrowed",
        )
        .await?;
        self.has_trained(&decoder, 2).await?;
        let hotfix = self.submit("vision/hotfix", "high", 60).await?;
        self.preemption(
            &hotfix,
            "priority",
            "is high, and outranks its own project's work",
        )
        .await?;
        self.resumption(&hotfix).await?;
        self.resumption(&decoder).await
    }

    /// Cancels every job, those submitted by hand too, and waits for their processes to go.
    async fn clear(&self) {
        let _ = self
            .until("the jobs to end", async || {
                let views = self
                    .runtime
                    .read(|engine, now| engine.views_v2(now))
                    .await
                    .ok()?;
                for view in &views {
                    self.machine.cancel(&view.workload).await.ok()?;
                }
                if views.is_empty() { Some(()) } else { None }
            })
            .await;
    }
}
