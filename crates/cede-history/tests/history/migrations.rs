//! Opening databases that are empty, older or newer.

use cede_engine::{Fate, PreemptionId};
use cede_history::{AuditFilter, EndedJob, Error, Filter, History, JobEnding, Memo, Scope};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{Executor, SqlSafeStr};

use crate::databases::Database;
use crate::memos::{ALWAYS, audit, decided, job, past_job, remark, stopped};

on_both_databases!(
    a_database_of_the_first_release_is_upgraded_and_keeps_its_rows,
    a_preemption_from_before_there_were_fates_is_read_advised_on_and_remarked_on,
    a_database_of_a_newer_release_is_refused,
    released_migrations_keep_their_checksums,
    the_audit_log_cannot_be_changed,
    a_batch_that_fails_stores_nothing,
);

async fn job_count(history: &History) -> usize {
    let jobs = history.ended_jobs(ALWAYS, None, &Scope::All, 9).await;
    jobs.unwrap().items.len()
}

/// The first `count` migrations. The first release had five.
pub fn earlier_release(database: &Database, count: usize) -> Migrator {
    let append_only = if database.is_postgres() {
        include_str!("../../migrations/0004_append_only.postgres.sql")
    } else {
        include_str!("../../migrations/0004_append_only.sqlite.sql")
    };
    let scripts = [
        include_str!("../../migrations/0001_preemptions.sql"),
        include_str!("../../migrations/0002_usage.sql"),
        include_str!("../../migrations/0003_audit.sql"),
        append_only,
        include_str!("../../migrations/0005_jobs.sql"),
        include_str!("../../migrations/0006_withdrawals.sql"),
    ];
    let migrations = (1..).zip(scripts).map(|(version, sql)| {
        let sql = sql.into_sql_str();
        Migration::new(version, "".into(), MigrationType::Simple, sql, false)
    });
    Migrator::with_migrations(migrations.take(count).collect())
}

async fn a_database_of_the_first_release_is_upgraded_and_keeps_its_rows(database: &Database) {
    let mut direct = database.direct().await;
    earlier_release(database, 5).run(&mut direct).await.unwrap();
    let old = past_job("vision/job/old", 10);
    sqlx::query("INSERT INTO jobs VALUES ('0.vision/job/old', 10000, 'vision', $1)")
        .bind(serde_json::to_string(&old).unwrap())
        .execute(&mut direct)
        .await
        .unwrap();
    drop(direct);

    let history = database.open().await;
    let jobs = history.ended_jobs(ALWAYS, None, &Scope::All, 9).await;
    assert_eq!(
        jobs.unwrap().items,
        [EndedJob::new(old, JobEnding::Unknown)]
    );
    let preemption = decided("p", 20, "vision/job/a", &["speech/job/b"]);
    history.store(&[preemption]).await.unwrap();

    // A record is read with a table that the first release lacks.
    let (reopened, filter) = (database.open().await, Filter::default());
    let found = reopened.preemptions(&filter, &Scope::All, 9).await.unwrap();
    assert_eq!(found.items.len(), 1);
}

async fn a_preemption_from_before_there_were_fates_is_read_advised_on_and_remarked_on(
    database: &Database,
) {
    let (mut direct, victim) = (database.direct().await, "speech/job/b");
    earlier_release(database, 6).run(&mut direct).await.unwrap();
    let [_, released] = stopped("p", 20, victim, 3600);
    let steps = [
        ("Decided", "", decided("p", 20, "vision/job/a", &[victim])),
        ("Released", victim, released),
    ];
    for (kind, victim, memo) in steps {
        let Memo::Step(entry) = memo else {
            panic!("{memo:?} is no step")
        };
        sqlx::query("INSERT INTO preemption_entries VALUES ('p', $1, $2, 20000, $3)")
            .bind(kind)
            .bind(victim)
            .bind(serde_json::to_string(&entry.step).unwrap())
            .execute(&mut direct)
            .await
            .unwrap();
    }
    let summary = "INSERT INTO preemption_victims
        VALUES ('p', 'speech/job/b', 'speech/job/b', 'speech', 'Quota', 100000, 20000, 3600000, NULL)";
    direct.execute(summary).await.unwrap();
    drop(direct);

    let (history, id) = (database.open().await, PreemptionId("p".into()));
    let read = async || {
        history
            .full_record(&id, &Scope::All)
            .await
            .unwrap()
            .unwrap()
    };
    let old = read().await;
    assert_eq!(
        (old.record.lost_gpu_seconds, old.fates),
        (Some(3600), vec![])
    );
    let report = history.full_report(ALWAYS.0, ALWAYS.1, ALWAYS.1, &Scope::All);
    assert_eq!(report.await.unwrap().advice[0].gain_gpu_seconds, 3600 - 120);
    history
        .store(&[remark("p", 20, victim, Fate::Frozen)])
        .await
        .unwrap();
    assert_eq!(read().await.fates[0].kind, "Frozen");
}

async fn a_database_of_a_newer_release_is_refused(database: &Database) {
    database.open().await;
    let renumber = "UPDATE _sqlx_migrations SET version = 999 WHERE version = 6";
    database.direct().await.execute(renumber).await.unwrap();
    let refusal = database.try_open().await.unwrap_err();
    assert!(
        matches!(refusal, Error::Newer { found: 999, .. }),
        "{refusal}"
    );
}

/// A database refuses a release whose migration differs from the one that it ran.
async fn released_migrations_keep_their_checksums(database: &Database) {
    database.open().await;
    let checksums: Vec<Vec<u8>> =
        sqlx::query_scalar("SELECT checksum FROM _sqlx_migrations ORDER BY version LIMIT 5")
            .fetch_all(&mut database.direct().await)
            .await
            .unwrap();
    let starts = checksums
        .iter()
        .map(|checksum| u32::from_be_bytes(checksum[..4].try_into().unwrap()));
    let append_only = if database.is_postgres() {
        0x539b_1685
    } else {
        0xc6ce_1c9c
    };
    assert_eq!(
        Vec::from_iter(starts),
        [
            0x7cbc_cbe5,
            0xf643_490b,
            0xa055_3a24,
            append_only,
            0x1330_85c8
        ]
    );
}

async fn the_audit_log_cannot_be_changed(database: &Database) {
    let history = database.open().await;
    history.store(&[audit("1", 10, "ada")]).await.unwrap();
    history.store(&[audit("1", 10, "eve")]).await.unwrap();
    let mut direct = database.direct().await;
    for change in ["UPDATE audit SET entry = '{}'", "DELETE FROM audit"] {
        let refusal = direct.execute(change).await.unwrap_err();
        assert!(refusal.to_string().contains("append-only"), "{refusal}");
    }
    let log = history.audit(&AuditFilter::default(), 9).await.unwrap();
    let users = Vec::from_iter(log.items.into_iter().map(|entry| entry.user));
    assert_eq!(users, ["ada"]);
}

async fn a_batch_that_fails_stores_nothing(database: &Database) {
    let (history, mut direct) = (database.open().await, database.direct().await);
    let batch = [job("vision/job/a", 10), audit("1", 10, "ada")];
    let hide = "ALTER TABLE audit RENAME TO hidden";
    direct.execute(hide).await.unwrap();
    history.store(&batch).await.unwrap_err();
    assert_eq!(job_count(&history).await, 0);

    let restore = "ALTER TABLE hidden RENAME TO audit";
    direct.execute(restore).await.unwrap();
    history.store(&batch).await.unwrap();
    assert_eq!(job_count(&history).await, 1);
}

#[tokio::test]
async fn replicas_may_prepare_one_postgres_at_once() {
    let database = Database::postgres();
    let (first, second) = tokio::join!(database.open(), database.open());
    first.store(&[job("vision/job/a", 10)]).await.unwrap();
    assert_eq!(job_count(&second).await, 1);
}

#[tokio::test]
async fn a_directory_may_have_the_signs_of_a_url_in_its_name() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("données 100%41?mode=ro#1");
    let history = History::open(&directory).await.unwrap();
    history.store(&[job("vision/job/a", 10)]).await.unwrap();
    assert!(directory.join("history.db").is_file());
}
