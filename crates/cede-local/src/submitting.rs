//! Accepts a submission or refuses it, and stores its jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use cede_api::{ProjectSpecV2, from_value, keys};
use cede_engine::{Declarations, WorkloadId, listed};
use cede_runtime::{KindV2, StoreError, StoreV2, User};

use crate::database::{JobRow, json};
use crate::identity::{Rights, hash, new_token};
use crate::job::{INDEX_MARK, Job, USER_MARK, given_name, stem_of};
use crate::machine::{News, now, unreadable, unstored};
use crate::shell::{Context, Shell};
use crate::supervisor::{Birth, Process};
use crate::{Caller, Element, JobStatus, Machine, Submission, SubmissionV2};

/// Each job of an array has its own copy of the command.
const MOST_BYTES_OF_AN_ARRAY: usize = 64 << 20;

/// Who submits, as the kernel has it.
pub(crate) struct Sender {
    pub caller: Caller,
    pub pid: Option<i32>,
}

impl Sender {
    fn context(&self) -> Option<Context> {
        Context::of(self.pid?, self.caller.uid)
    }

    fn birth(&self) -> Option<Birth> {
        Process(self.pid?).birth()
    }
}

/// One job, or jobs of one array, that have no ids and tokens yet.
struct Batch {
    jobs: Vec<Job>,
    shell: Shell,
    /// The jobs that these are submitted again in place of.
    replaced: Vec<JobRow>,
}

impl Machine {
    /// Returns once the job is on the disk.
    pub async fn submit(
        &self,
        submission: Submission,
        caller: Caller,
        user: &User,
    ) -> Result<JobStatus, StoreError> {
        let sender = Sender { caller, pid: None };
        let rows = self.accept(submission.into(), &sender, user).await?;
        Ok(rows[0].status())
    }

    /// Returns the submission's jobs, of which there is at least one, once they are on the disk.
    pub(crate) async fn accept(
        &self,
        mut asked: SubmissionV2,
        sender: &Sender,
        user: &User,
    ) -> Result<Vec<JobRow>, StoreError> {
        if asked.submission.project.is_empty() {
            asked.submission.project = self.default_project(&user.name).await?;
        }
        let declared = asked
            .submission
            .check(now())
            .map_err(|fault| StoreError::Invalid(with_flag(&fault)))?;
        if let Some(fault) = asked.fault() {
            return Err(StoreError::Invalid(fault));
        }
        let rights = self.rights(user).await?;
        let project = &asked.submission.project;
        self.check_sender(sender, &rights, project, &declared)
            .await?;
        let after = self.dependencies(&asked, &rights).await?;
        let shell = Shell {
            environment: std::mem::take(&mut asked.submission.environment),
            raw_environment: asked.raw_environment,
            context: sender.context(),
        };
        let job = Job {
            client: sender.birth().filter(|_| asked.terms.is_foreground),
            submission: asked.submission,
            terms: asked.terms,
            caller: sender.caller.clone(),
            submitter: user.name.clone(),
            after,
            ..Job::default()
        };
        let jobs = match asked.array {
            Some(array) => elements(job, &array.indexes, array.cap)?,
            None => vec![job],
        };
        let replaced = Vec::new();
        self.store_batch(Batch {
            jobs,
            shell,
            replaced,
        })
        .await
    }

    /// Submits ended jobs of one family again. They get the shell that they had if that is still
    /// kept, which is the second value, and otherwise `environment`.
    pub(crate) async fn accept_again(
        &self,
        replaced: Vec<JobRow>,
        environment: &BTreeMap<String, String>,
        sender: &Sender,
        rights: &Rights,
    ) -> Result<(Vec<JobRow>, bool), StoreError> {
        let first = &replaced[0];
        let (id, job) = (first.job.submission.id(), &first.job);
        if job.submitter != rights.user.name {
            return Err(StoreError::Forbidden(format!(
                "{id} ran as {}, who alone can submit it again",
                job.submitter
            )));
        } else if job.terms.is_foreground {
            return Err(StoreError::Invalid(format!(
                "{id} ran in the foreground; start it again with `cede run`"
            )));
        }
        let declared = job.submission.declared(now()).declarations;
        self.check_sender(sender, rights, &job.submission.project, &declared)
            .await?;
        let after = self.dependencies_again(first).await?;
        let kept = self.database.shell(first.shell).await.map_err(unreadable)?;
        let is_kept = kept.is_some();
        let mut shell = kept.unwrap_or_else(|| Shell {
            environment: environment.clone(),
            ..Shell::default()
        });
        // Limits and groups may have been taken from the user since.
        shell.context = sender.context();
        let again = |row: &JobRow| Job {
            caller: sender.caller.clone(),
            after: after.clone(),
            ..row.job.clone()
        };
        let jobs = replaced.iter().map(again).collect();
        let rows = self
            .store_batch(Batch {
                jobs,
                shell,
                replaced,
            })
            .await?;
        Ok((rows, is_kept))
    }

    async fn check_sender(
        &self,
        sender: &Sender,
        rights: &Rights,
        project: &str,
        declared: &Declarations,
    ) -> Result<(), StoreError> {
        let server = rustix::process::geteuid();
        if !server.is_root() && sender.caller.uid != server.as_raw() {
            return Err(StoreError::Forbidden("this server is not root, so it runs only its own user's commands; start one of your own, or run it as root".into()));
        }
        let spec = self.project_for(rights, project).await?;
        let rules =
            from_value::<ProjectSpecV2>(&spec, "spec").and_then(|spec| spec.to_project(project));
        let missing = rules
            .iter()
            .flat_map(|rules| rules.submission.missing(declared));
        let flags = Vec::from_iter(missing.map(|one| with_flag(one.key())));
        if !flags.is_empty() {
            return Err(StoreError::Invalid(format!(
                "project {project} requires every job to give {}",
                listed(&flags)
            )));
        }
        Ok(())
    }

    /// The spec of a project in which the user may submit.
    pub(crate) async fn project_for(
        &self,
        rights: &Rights,
        project: &str,
    ) -> Result<serde_json::Value, StoreError> {
        let Some(object) = self.get(KindV2::Project, project).await? else {
            let all = self.list(KindV2::Project).await?.into_iter();
            let own = Vec::from_iter(
                all.map(|one| one.name)
                    .filter(|name| rights.is_member(name)),
            );
            let fix = match &own[..] {
                [] => String::new(),
                own => format!("use {}, or ", listed(own)),
            };
            return Err(StoreError::NotFound(format!(
                "there is no project {project}; {fix}create it with `cede apply`"
            )));
        };
        if !rights.is_member(project) {
            return Err(StoreError::Forbidden(format!(
                "{} is not a member of project {project}; ask an administrator",
                rights.user.name
            )));
        }
        Ok(object.spec)
    }

    /// The name in the ids of the batch's jobs: their own, or with their user's suffix while another
    /// user's job has that.
    async fn free_name(&self, batch: &Batch) -> Result<String, StoreError> {
        let Job {
            submission,
            submitter,
            ..
        } = &batch.jobs[0];
        let (project, given) = (&submission.project, given_name(&submission.name));
        let family = batch.replaced.first().and_then(|row| row.family);
        let sql = "SELECT stem, submitter, min(cancelled) FROM jobs
                   WHERE name = $1 AND ending IS NULL AND family IS NOT $2 GROUP BY stem, submitter";
        let query = sqlx::query_as::<_, (String, String, bool)>(sql)
            .bind(given)
            .bind(family);
        let mut namesakes = query
            .fetch_all(&self.database.0)
            .await
            .map_err(unreadable)?;
        namesakes.retain(|(id, ..)| id.starts_with(&format!("{project}/")));
        if let Some((id, _, is_cancelled)) = namesakes.iter().find(|(_, user, _)| user == submitter)
        {
            return Err(StoreError::Conflict(if *is_cancelled {
                format!(
                    "{id} is cancelled, but still stopping; `cede wait {id}` returns once it has"
                )
            } else {
                format!("{id} is waiting or running already; give another --name, or cancel it")
            }));
        }
        let wanted = stem_of(&submission.name);
        let id = WorkloadId::new(project, "job", wanted);
        if !namesakes.iter().any(|(taken, ..)| taken == id.as_str()) {
            return Ok(wanted.into());
        }
        Ok(format!("{given}{USER_MARK}{submitter}"))
    }

    async fn store_batch(&self, mut batch: Batch) -> Result<Vec<JobRow>, StoreError> {
        let _turn = self.turn.lock().await;
        let name = self.free_name(&batch).await?;
        for job in &mut batch.jobs {
            (job.submission.name, job.token) = (name.clone(), new_token()?);
            if let Some(element) = &mut job.element {
                element.array = job.submission.id();
                job.submission.name = format!("{name}{INDEX_MARK}{}", element.index);
            }
        }
        let rows = self.insert(&mut batch).await.map_err(|error| match error {
            sqlx::Error::Database(error) if error.is_unique_violation() => {
                StoreError::Conflict(format!("{name} has just been submitted again"))
            }
            error => unstored(error),
        })?;
        self.tell(News::Submitted(rows.clone(), Arc::new(batch.shell)));
        Ok(rows)
    }

    /// One statement takes all the jobs, so that a large array is accepted quickly.
    async fn insert(&self, batch: &mut Batch) -> sqlx::Result<Vec<JobRow>> {
        let mut transaction = self.database.0.begin().await?;
        let next = sqlx::query_scalar("SELECT coalesce(max(number), 0) + 1 FROM jobs");
        let (first, submitted): (i64, _) = (next.fetch_one(&mut *transaction).await?, now());
        let family = batch
            .replaced
            .first()
            .and_then(|row| row.family)
            .unwrap_or(first);
        let rows =
            Vec::from_iter(
                (first..)
                    .zip(batch.jobs.drain(..))
                    .map(|(number, job)| JobRow {
                        number,
                        submitted,
                        job,
                        family: Some(family),
                        shell: Some(first),
                        ..JobRow::default()
                    }),
            );
        let values = Vec::from_iter(rows.iter().map(|JobRow { number, job, .. }| {
            (number, job.submission.id(), hash(&job.token), json(job))
        }));
        let Job {
            submission,
            submitter,
            ..
        } = &rows[0].job;
        let sql = "INSERT INTO jobs (number, id, token_hash, job, submitted, name, stem, submitter, family, shell)
                   SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, $2, $3, $4, $5, $6, $7 FROM json_each($1)";
        sqlx::query(sql)
            .bind(json(&values))
            .bind(submitted.0)
            .bind(given_name(&submission.name))
            .bind(stem_of(submission.id().as_str()))
            .bind(submitter)
            .bind(family)
            .bind(first)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("INSERT INTO shells (number, shell) VALUES ($1, $2)")
            .bind(first)
            .bind(json(&batch.shell))
            .execute(&mut *transaction)
            .await?;
        let replaced = Vec::from_iter(batch.replaced.iter().map(|row| row.number));
        sqlx::query(
            "UPDATE jobs SET family = NULL WHERE number IN (SELECT value FROM json_each($1))",
        )
        .bind(json(&replaced))
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await.map(|()| rows)
    }
}

/// Text that begins with a declaration's key, with the flag that sets it in the key's place.
fn with_flag(text: &str) -> String {
    match (
        text.strip_prefix(keys::PRIORITY_CLASS),
        text.strip_prefix("cede.dev/"),
    ) {
        (Some(rest), _) => format!("--priority{rest}"),
        (_, Some(rest)) => format!("--{rest}"),
        _ => text.into(),
    }
}

fn elements(
    job: Job,
    indexes: &BTreeSet<u32>,
    cap: Option<NonZeroU32>,
) -> Result<Vec<Job>, StoreError> {
    let bytes = json(&job).len();
    if bytes.saturating_mul(indexes.len()) > MOST_BYTES_OF_AN_ARRAY {
        return Err(StoreError::Invalid(format!(
            "--array: {} copies of this command would take over {} MiB; put it in a script",
            indexes.len(),
            MOST_BYTES_OF_AN_ARRAY >> 20
        )));
    }
    // Nothing else would keep jobs that ask for neither GPUs nor cores from all starting at once.
    let asks_for_nothing = job.submission.gpus == 0 && job.submission.millicores == 0;
    let cores = std::thread::available_parallelism()
        .ok()
        .and_then(|cores| cores.try_into().ok());
    let (array, cap) = (
        job.submission.id(),
        cap.or(cores.filter(|_| asks_for_nothing)),
    );
    let element = |index: &u32| Job {
        element: Some(Element {
            array: array.clone(),
            index: *index,
            cap,
        }),
        ..job.clone()
    };
    Ok(indexes.iter().map(element).collect())
}
