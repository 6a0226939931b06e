//! GPU-hours, as a real engine's plans make them.

mod cluster;
mod gaps;

use cede_engine::{
    Event, Fact, IdlePolicy, IdleRule, Node, Project, Reservation, Span, Time, Vendor,
};
use cede_history::Grouping::{Model, Project as ByProject, Tenant, User};
use cede_history::{HoursQuestion, Scope};

use self::cluster::{Cluster, MI250, MI300X, SLICES, column, held, hour, project, report, tenant};
use crate::databases::Database;

on_both_databases!(
    every_grouping_has_its_rows_prices_and_readers,
    idle_lost_and_reserved_hours_go_to_their_users_and_models,
);

async fn every_grouping_has_its_rows_prices_and_readers(database: &Database) {
    let (history, mut cluster) = (&database.open().await, Cluster::started());
    cluster.submit("vision/job/train", "ada", MI300X, 4);
    cluster.submit("speech/job/tune", "ada", SLICES, 3);
    cluster.submit("ops/job/build", "bob", MI250, 2);
    cluster.submit("loner/job/old", "", MI250, 1);
    cluster.at(2).set_facts(vec![
        tenant("research", Some("company"), &["speech"]),
        tenant("spinoff", None, &["vision"]),
    ]);
    cluster.at(3).set(Event::Project(project("vision", 4)));
    cluster.at(4).finish("vision/job/train");
    cluster.at(7).assert_agrees(history).await;

    let all = (0, 7);
    assert_eq!(
        held(history, all, ByProject).await,
        "loner 7, ops 14, speech 3, vision 16"
    );
    assert_eq!(
        held(history, all, User).await,
        "ada 19, bob 14, (unknown user) 7"
    );
    assert_eq!(
        held(history, all, Model).await,
        format!("{MI250} 21, {MI300X} 16, {SLICES} 3")
    );
    assert_eq!(
        held(history, all, Tenant).await,
        "company 14, company/research 11, spinoff 8, (no tenant) 7"
    );
    assert_eq!(
        held(history, (3, 5), ByProject).await,
        "loner 2, ops 4, speech 0.857, vision 4"
    );
    let borrowed = column(history, all, Tenant, |hours| hours.borrowed_gpu_hours);
    assert_eq!(borrowed.await, "company/research 4, spinoff 2");
    let cost = column(history, all, ByProject, |hours| hours.cost.unwrap());
    assert_eq!(cost.await, "speech 9.99, vision 40");

    let by_tenant = report(history, (hour(0), hour(7)), Tenant).await;
    let company = by_tenant.rows[0].whole.unwrap();
    assert_eq!((company.held_gpu_hours, company.cost), (25.0, Some(29.99)));
    assert_eq!(by_tenant.total.unpriced_gpu_hours, Some(21.0));
    assert_eq!(by_tenant.unpriced_models, [MI250]);

    let mut question = HoursQuestion::new(hour(0), hour(7), User);
    let of_member = history.hours(&question, &Scope::only("ops")).await.unwrap();
    assert_eq!(
        (of_member.rows.len(), of_member.total.held_gpu_hours),
        (1, 14.0)
    );
    assert_eq!(
        (of_member.total.cost, of_member.unpriced_models),
        (None, vec![])
    );
    question.tenant = Some("research".into());
    let beneath = history.hours(&question, &Scope::All).await.unwrap();
    assert_eq!(beneath.total.held_gpu_hours, 11.0);
}

pub fn watched(name: &str, quota: u64) -> Event {
    let idle = IdleRule {
        policy: IdlePolicy::Always,
        threshold: 10,
        timer: Span::hours(1),
        vendors: vec![Vendor::Amd, Vendor::Nvidia],
        startup_grace: Span::ZERO,
        keep_replicas: 0,
        report_only: true,
    };
    Event::Project(Project {
        idle: Some(idle),
        ..project(name, quota)
    })
}

pub fn reservation(name: &str, project: &str, gpus: u64, window: (i64, i64)) -> Event {
    Event::Reservation(Reservation {
        name: name.into(),
        project: project.into(),
        gpus,
        gpu_model: Some("MI250".into()),
        start: hour(window.0),
        end: Some(hour(window.1)),
        ..Reservation::default()
    })
}

async fn idle_lost_and_reserved_hours_go_to_their_users_and_models(database: &Database) {
    let (history, mut cluster) = (&database.open().await, Cluster::started());
    cluster.set(watched("loner", 0));
    cluster.set(reservation("launch", "ops", 4, (1, 5)));
    cluster.submit("vision/job/borrower", "ada", MI300X, 8);
    cluster.submit("loner/job/notebook", "cy", SLICES, 2);
    for (at, percent) in [(0, 0), (1, 0), (2, 0)] {
        cluster.at(at).sense("loner/job/notebook", percent);
    }
    cluster.submit("ops/job/demo", "bob", MI250, 3);
    cluster.submit("speech/job/owner", "dee", MI300X, 8);
    cluster.flush(history).await;
    let idle = async |period| column(history, period, User, |hours| hours.idle_gpu_hours).await;
    assert_eq!(idle((0, 2)).await, "cy 0.571");
    cluster.at(3).sense("loner/job/notebook", 90);
    cluster.at(4).delete("vision/job/borrower");
    cluster.at(5).tell(Vec::new(), Vec::new());
    cluster.at(7).assert_agrees(history).await;

    assert_eq!(
        (idle((0, 7)).await, idle((2, 7)).await),
        ("cy 0.857".into(), "cy 0.286".into())
    );
    let spells = history.idle_report(hour(0), hour(7), Vec::new(), &Scope::All);
    assert_eq!(spells.await.unwrap().idle_gpu_seconds, 2 * 3 * 3600 / 7 + 1);
    for (by, lost, reserved) in [
        (User, "ada 16".to_owned(), "(reservations) 7".to_owned()),
        (Tenant, "company/research 16".into(), "company 7".into()),
        (Model, format!("{MI300X} 16"), format!("{MI250} 7")),
    ] {
        assert_eq!(
            column(history, (0, 7), by, |hours| hours.lost_gpu_hours).await,
            lost
        );
        let unused = column(history, (0, 7), by, |hours| hours.reserved_unused_gpu_hours);
        assert_eq!(unused.await, reserved);
    }

    // The advice goes by the victim's seventh of a card, which a decision rounds up.
    cluster.delete("speech/job/owner");
    cluster.submit("speech/job/slices", "dee", SLICES, 7);
    cluster.flush(history).await;
    let scope = Scope::only("loner");
    let full = history
        .full_report(hour(0), hour(8), hour(7), &scope)
        .await
        .unwrap();
    assert_eq!(full.preemptions.projects[0].lost_gpu_seconds, 7200);
    assert_eq!(full.advice[0].gain_gpu_seconds, 7200 - 2 * 120 / 7);
}

#[test]
fn a_pass_that_changes_no_gpus_records_nothing() {
    let mut cluster = Cluster::started();
    cluster.submit("vision/job/train", "ada", MI300X, 8);
    cluster.backlog.clear();
    cluster.at(1).submit("vision/job/waits", "ada", MI300X, 8);
    cluster.set(Event::Project(project("vision", 2)));
    cluster.set_facts(vec![
        tenant("other", None, &["loner"]),
        Fact::FairShare(None),
    ]);
    cluster.set(Event::Node(Node {
        name: "empty".into(),
        ..Node::default()
    }));
    cluster.now = Time(cluster.now.0 + 1);
    cluster.delete("vision/job/waits");
    assert!(cluster.backlog.is_empty(), "{:?}", cluster.backlog);
}
