//! Usage agrees with the meters across restarts, crashes, failovers, outages and upgrades.

use cede_engine::{Span, Time};
use cede_history::Grouping::{Model, Project, Tenant, User};
use sqlx::Executor;

use super::cluster::{Cluster, MI250, MI300X, SLICES, column, held, hour, report};
use super::{reservation, watched};
use crate::databases::Database;
use crate::migrations::earlier_release;

on_both_databases!(
    one_total_across_a_restart_a_failover_and_a_months_end,
    records_that_are_lost_are_made_up_from_the_meters,
    idle_spells_and_reservations_end_rightly_while_cede_is_down,
    what_the_first_release_stored_counts_for_no_known_user_or_model,
    one_total_under_random_work_and_faults,
);

async fn one_total_across_a_restart_a_failover_and_a_months_end(database: &Database) {
    let (first, second) = (&database.open().await, &database.open().await);
    let mut cluster = Cluster::started();
    cluster.submit("vision/job/long", "ada", MI300X, 2);
    cluster.submit("vision/job/short", "bob", MI250, 4);
    cluster.submit("ops/job/deleted", "cy", MI250, 1);
    cluster.submit("speech/job/slice", "dee", SLICES, 1);
    cluster.at(1).assert_agrees(first).await;

    // A restart, during which one job ends at a known time and one is deleted.
    cluster.stop();
    cluster.at(2).finish("vision/job/short");
    cluster.delete("ops/job/deleted");
    cluster.at(4).start();
    cluster.assert_agrees(first).await;
    assert_eq!(
        held(first, (0, 4), User).await,
        "ada 8, bob 8, cy 4, dee 0.571"
    );

    // The database takes a batch, and its answer is lost.
    cluster.submit("ops/job/brief", "cy", MI250, 3);
    cluster.at(5).finish("ops/job/brief");
    cluster.submit("loner/job/night", "eve", MI250, 1);
    first.store(&cluster.backlog).await.unwrap();
    cluster.at(6).assert_agrees(first).await;

    // The leader is paused with a backlog, which it stores after another has taken over.
    cluster.submit("vision/job/late", "bob", MI300X, 1);
    let stale = cluster.stop();
    cluster.at(7).start();
    cluster.at(8).finish("vision/job/late");
    cluster.assert_agrees(second).await;
    first.store(&stale).await.unwrap();
    cluster.at(9).assert_agrees(second).await;

    // The month ends while no replica runs.
    cluster.stop();
    cluster.at(11).finish("loner/job/night");
    cluster.at(14).start();
    cluster.assert_agrees(first).await;
    assert_eq!(
        held(first, (0, 10), User).await,
        "ada 20, bob 10, cy 7, dee 1.429, eve 5"
    );
    assert_eq!(held(first, (10, 14), User).await, "ada 8, dee 0.571, eve 1");
    assert_eq!(
        held(second, (0, 14), Tenant).await,
        "company 7, company/research 40, (no tenant) 6"
    );
}

async fn records_that_are_lost_are_made_up_from_the_meters(database: &Database) {
    let (history, mut cluster) = (&database.open().await, Cluster::started());
    cluster.submit("vision/job/ends", "ada", MI300X, 2);
    cluster.submit("loner/job/ends", "eve", MI300X, 1);
    cluster.flush(history).await;

    // An outage of the database, and then a crash. The backlog comes too late.
    cluster.at(1).finish("vision/job/ends");
    cluster.submit("ops/job/unseen", "bob", MI250, 3);
    cluster.submit("speech/job/goes-on", "cy", MI250, 1);
    cluster.at(3).finish("ops/job/unseen");
    let stale = cluster.stop();
    cluster.at(5).start();
    cluster.assert_agrees(history).await;
    history.store(&stale).await.unwrap();
    assert_eq!(
        held(history, (0, 5), User).await,
        "ada 2, cy 4, eve 5, (unknown user) 6"
    );
    assert_eq!(held(history, (3, 5), Project).await, "loner 2, speech 2");

    // The backlog overflows, and the scheduler goes on.
    cluster.submit("ops/job/dropped", "bob", MI250, 2);
    cluster.backlog.clear();
    cluster.tracker().note_loss();
    cluster.at(6).finish("speech/job/goes-on");
    assert!(cluster.backlog.is_empty());
    cluster.at(8).tracker().catch_up();
    cluster.tell(Vec::new(), Vec::new());
    cluster.assert_agrees(history).await;
    assert_eq!(held(history, (5, 8), User).await, "bob 6, cy 1, eve 3");

    // The record of an end is lost in one month, and cede is back in the next.
    cluster.at(9).finish("loner/job/ends");
    cluster.stop();
    cluster.at(12).start();
    cluster.assert_agrees(history).await;
    assert_eq!(held(history, (8, 12), User).await, "bob 8, eve 1");
}

async fn idle_spells_and_reservations_end_rightly_while_cede_is_down(database: &Database) {
    let (history, mut cluster) = (&database.open().await, Cluster::started());
    cluster.set(watched("vision", 2));
    cluster.set(reservation("early", "ops", 2, (0, 4)));
    cluster.set(reservation("late", "speech", 3, (5, 9)));
    cluster.submit("vision/job/notebook", "ada", MI300X, 1);
    for at in 0..=3 {
        cluster.at(at).sense("vision/job/notebook", 0);
    }
    cluster.flush(history).await;
    cluster.stop();
    cluster.at(7).start();
    cluster.assert_agrees(history).await;
    let idle = column(history, (0, 7), User, |hours| hours.idle_gpu_hours);
    assert_eq!(idle.await, "ada 3");
    let unused = column(history, (0, 7), Project, |hours| {
        hours.reserved_unused_gpu_hours
    });
    assert_eq!(unused.await, "ops 8, speech 6");
}

async fn what_the_first_release_stored_counts_for_no_known_user_or_model(database: &Database) {
    let mut direct = database.direct().await;
    earlier_release(database, 5).run(&mut direct).await.unwrap();
    let mut cluster = Cluster::started();
    cluster.submit("vision/job/stays", "ada", MI300X, 2);
    cluster.at(1).submit("vision/job/ends", "bob", MI300X, 1);
    cluster.submit("vision/job/deleted", "cy", MI300X, 4);
    cluster.stop();
    // The replica of that release goes on leading after another has migrated the database.
    let history = &database.open().await;
    direct
        .execute("INSERT INTO projects VALUES ('vision')")
        .await
        .unwrap();
    for (at, gpus, total) in [(0, 2_i64, 0_i64), (1, 7, 7_200_000)] {
        let row = sqlx::query("INSERT INTO usage VALUES ('vision', $1, $2, $3)");
        let row = row.bind(hour(at).0).bind(gpus).bind(total);
        row.execute(&mut direct).await.unwrap();
    }
    let victim = sqlx::query(
        "INSERT INTO preemption_victims VALUES ('p', 'vision/job/x', 'vision/job/x', 'vision', 'Quota', 0, $1, 1800000, NULL)",
    );
    victim.bind(hour(0).0).execute(&mut direct).await.unwrap();
    assert_eq!(held(history, (0, 2), User).await, "(unknown user) 9");

    cluster.at(3).finish("vision/job/ends");
    cluster.delete("vision/job/deleted");
    cluster.at(4).start();
    cluster.at(6).assert_agrees(history).await;
    assert_eq!(
        held(history, (0, 6), User).await,
        "ada 10, bob 2, (unknown user) 14"
    );
    assert_eq!(
        held(history, (0, 6), Model).await,
        format!("{MI300X} 12, (unknown model) 14")
    );
    let lost = column(history, (0, 6), User, |hours| hours.lost_gpu_hours);
    assert_eq!(lost.await, "(unknown user) 0.5");
}

async fn one_total_under_random_work_and_faults(database: &Database) {
    let (history, mut cluster) = (&database.open().await, Cluster::started());
    let mut state = 1_u64;
    let mut below = |bound: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize % bound
    };
    let (mut jobs, mut is_up) = (Vec::<String>::new(), true);
    for step in 0..200 {
        cluster.now = cluster.now + Span(1 + below(600_000) as i64);
        match below(12) {
            0..5 if is_up => {
                let project = ["vision", "speech", "ops", "loner"][below(4)];
                let (user, model) = (
                    ["ada", "bob", ""][below(3)],
                    [MI300X, MI250, SLICES][below(3)],
                );
                jobs.push(format!("{project}/job/{step}"));
                cluster.submit(&jobs[jobs.len() - 1], user, model, 1 + below(5) as u64);
            }
            0..3 | 10 if !is_up => {
                cluster.start();
                cluster.assert_agrees(history).await;
                is_up = true;
            }
            5..8 if !jobs.is_empty() => cluster.finish(&jobs.swap_remove(below(jobs.len()))),
            8 if !jobs.is_empty() => cluster.delete(&jobs.swap_remove(below(jobs.len()))),
            9 if is_up => cluster.assert_agrees(history).await,
            10 => {
                // A crash, with only the first part of the backlog stored.
                let backlog = cluster.stop();
                let stored = &backlog[..below(backlog.len() + 1)];
                history.store(stored).await.unwrap();
                is_up = false;
            }
            _ => {}
        }
    }
    assert!(cluster.now > hour(10));
    let total = report(history, (Time(0), cluster.now), User).await.total;
    assert!(
        total.lost_gpu_hours > 0.0 && total.borrowed_gpu_hours > 0.0,
        "{total:?}"
    );
}
