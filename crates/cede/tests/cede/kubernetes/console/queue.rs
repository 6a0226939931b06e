//! The queue and the page of one workload, in a browser.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::super::idle::{activity, holder};
use super::super::{World, pod};
use super::{assert_pages_fit, sign_in};
use crate::assert_has;
use crate::exporter::Exporter;
use crate::harness::{
    Browser, Cluster, Job, Pods, Postgres, Project, User, text, wait_until, wait_until_eq,
};

const RESUMES: &str = "resumes by itself";
const SUSPENDED_BY: &str = "cede.dev/suspended-by";

/// One node of four GPUs, and an administrator at the console.
struct Desk {
    browser: Browser,
    world: World,
    exporter: Exporter,
    /// One machine's test searches SQLite.
    _database: Postgres,
}

impl Desk {
    fn new() -> Self {
        let (exporter, database) = (Exporter::start(), Postgres::start());
        let (metrics, history) = (exporter.url(), database.url());
        let flags = [
            "--gpu-metrics-url",
            &metrics,
            "--gpu-metrics-interval",
            "200ms",
            "--database-url",
            &history,
        ];
        let world = World::on(Cluster::lease(), &[4], &[], &flags);
        world.set(json!({"minRuntimeCap": "0s"}));
        let idle = json!({"enabled": true, "policy": "Always", "threshold": 10, "timer": "1s"});
        let spec = json!({"members": [{"group": "team-a"}], "idlePreemption": idle});
        world.add_project(Project::new("a").quota("gpus", 4).spec(spec));
        world.add_project(Project::new("b").spec(json!({"members": [{"group": "team-b"}]})));
        let browser = Browser::start();
        sign_in(&browser, &world, User::ADMIN);
        Self {
            browser,
            world,
            exporter,
            _database: database,
        }
    }

    /// Opens a page, and returns its text once that has these words.
    #[track_caller]
    fn read(&self, path: &str, words: &str) -> String {
        self.browser.read(&self.world.server.url(path), words)
    }

    /// Waits until the queue with these filters links to just these workloads, in any order.
    #[track_caller]
    fn await_found(&self, filters: &str, ids: &[&str]) {
        wait_until_eq("what is found", json!(ids), || {
            self.browser
                .open(&self.world.server.url(&format!("/queue?{filters}")));
            self.browser.evaluate(
                "[...document.querySelectorAll('td a')].map((link) => link.innerText).sort()",
            )
        });
    }

    /// Returns once the page has the opposite button, since opening another would cut the request
    /// short.
    #[track_caller]
    fn press(&self, button: &str) {
        self.browser.click(button);
        let opposite = if button == "Suspend" {
            "Resume"
        } else {
            "Suspend"
        };
        let buttons = "[...document.querySelectorAll('main button')].map((one) => one.innerText)";
        wait_until_eq("the buttons", json!([opposite]), || {
            self.browser.evaluate(buttons)
        });
    }

    fn switch_to(&self, user: User) {
        self.browser.click("Sign out");
        self.browser.await_text("Sign in");
        sign_in(&self.browser, &self.world, user);
    }

    #[track_caller]
    fn await_suspender(&self, id: &str, user: &str) {
        let message = format!("It was suspended by {user}.");
        wait_until_eq("the Ticket's message", &*message, || {
            self.world.ticket(id)["message"].clone()
        });
        assert_has(&self.world.cede(&["why", id]).success(), &message);
    }
}

#[test]
fn the_queue_and_a_workloads_page_are_true_in_every_state() {
    let mut desk = Desk::new();
    empty_lists_say_what_they_leave_out(&desk);
    ended_jobs_are_found_with_their_outcomes(&desk);
    a_parked_job_is_parked_only_until_it_is_resumed(&desk);
    jobs_are_found_by_a_part_of_the_name_by_user_and_by_state(&desk);
    a_preempted_job_resumes_by_itself_only_until_it_is_suspended(&desk);
    jobs_that_wait_for_one_reason_are_grouped(&desk);
    a_member_is_not_told_that_nobody_waits(&desk);
    a_suspension_names_who_did_it(&desk);
    two_reservations_give_the_time_when_it_can_start(&desk);

    desk.world.server.restart();
    for (id, user) in [("a/job/urgent", "admin"), ("a/pod/bare", "member-a")] {
        desk.await_suspender(id, user);
    }
}

fn empty_lists_say_what_they_leave_out(desk: &Desk) {
    desk.read("/", "Nobody waits.");
    let page = desk.read("/queue", "Nothing waits or runs.");
    assert_has(&page, "No job has run and ended in the last 7 days.");
    desk.read(
        "/queue?name=x",
        "Nothing that waits or runs matches these filters.",
    );
    desk.read("/queue?after=100", "Nothing is left on this page.");
    desk.read("/queue?phase=Lost", "unknown variant");
    let page = desk.read("/workloads/a/job/never", "no such job is on record");
    assert!(!page.contains("may have finished"), "{page}");
}

fn ended_jobs_are_found_with_their_outcomes(desk: &Desk) {
    let world = &desk.world;
    let own = Value::from(Job::new("a/train-broken").gpus(1));
    world.as_user(User::MEMBER_A).apply(own).success();
    world.run([Job::new("a/done").gpus(1)]);
    world.await_phase("a/job/train-broken", "Running");
    world.finish_job("a/done");
    world.kubelets.exit(Pods::of_job("a/train-broken"), 7);
    assert_has(
        &desk.read("/workloads/a/job/train-broken", "Exit code 7."),
        "Failed",
    );
    desk.read("/workloads/a/job/done", "Succeeded");
    desk.read("/workloads/a/job/train", "no such job is on record");
    assert_has(&desk.read("/queue?name=BROK", "Exit code 7."), "Failed");
    desk.await_found("phase=Ended", &["a/job/done", "a/job/train-broken"]);
    for wildcard in ["%25", "d_ne", "job", "%27%20OR%201=1--"] {
        desk.read(
            &format!("/queue?name={wildcard}"),
            "No job that ran and ended in the last 7 days matches",
        );
    }
}

fn a_parked_job_is_parked_only_until_it_is_resumed(desk: &Desk) {
    let world = &desk.world;
    let own = Value::from(Job::new("a/train-low").gpus(1).priority("low"));
    world.as_user(User::MEMBER_A).apply(own).success();
    desk.exporter
        .say(activity(0, &holder(world, &Pods::of_job("a/train-low")), 0));
    world.await_reason("a/job/train-low", "Parked");
    desk.exporter.say(String::new());
    let page = desk.read(
        "/workloads/a/job/train-low",
        "it stays parked until it is resumed",
    );
    assert!(
        !page.contains(RESUMES) && !page.contains("Suspend"),
        "{page}"
    );
    desk.await_found("phase=Suspended", &["a/job/train-low"]);
    desk.await_found("phase=Waiting", &[]);

    world.run([Job::new("a/blocker").gpus(4)]);
    desk.read("/workloads/a/job/train-low", "Parked");
    desk.press("Resume");
    let page = desk.read("/workloads/a/job/train-low", "it is no longer parked");
    assert!(!page.contains("stays parked"), "{page}");
    world.delete("job", "a/blocker");
    world.await_phase("a/job/train-low", "Running");
}

fn jobs_are_found_by_a_part_of_the_name_by_user_and_by_state(desk: &Desk) {
    desk.world
        .run([Job::new("a/urgent").gpus(4).priority("high")]);
    desk.read("/queue", "a/job/urgent");
    desk.browser.fill("Name", "RAIN");
    ["Waiting", "Filter"]
        .iter()
        .for_each(|words| desk.browser.click(words));
    wait_until("the filters are sent", || {
        text(&desk.browser.evaluate("location.search")).contains("RAIN")
    });
    let page = text(&desk.browser.evaluate("document.body.innerText")).to_owned();
    assert!(
        page.contains("a/job/train-low")
            && page.contains("Preempted")
            && !page.contains("a/job/urgent"),
        "{page}"
    );
    desk.await_found("name=RAIN", &["a/job/train-broken", "a/job/train-low"]);
    desk.await_found("name=A/JOB/U", &["a/job/urgent"]);
    desk.await_found("phase=Suspended", &[]);
    desk.await_found(
        "mine=true",
        &["a/job/blocker", "a/job/done", "a/job/urgent"],
    );

    let released = |query: &str| {
        let read = format!(
            "fetch('/api/v1/workloads?{query}').then((answer) => answer.json()).then((page) => page.items.length)"
        );
        desk.browser.evaluate(&read)
    };
    assert_eq!(
        [
            "name=rain",
            "name=train-low",
            "phase=Waiting",
            "phase=Suspended"
        ]
        .map(released),
        [0, 1, 0, 1]
    );
}

fn a_preempted_job_resumes_by_itself_only_until_it_is_suspended(desk: &Desk) {
    desk.read("/workloads/a/job/train-low", RESUMES);
    assert_has(
        &desk.world.cede(&["why", "train-low"]).success(),
        "train-low is preempted.",
    );
    desk.press("Suspend");
    let page = desk.read(
        "/workloads/a/job/train-low",
        "it has since been suspended by admin",
    );
    assert!(
        !page.contains(RESUMES) && !page.contains("ByOwner"),
        "{page}"
    );
    assert_has(&page, "It was suspended by admin.");
    desk.await_suspender("a/job/train-low", "admin");
    assert_has(
        &desk.world.await_event("a/train-low", "SuspendedByOwner"),
        "suspended by admin",
    );
}

fn jobs_that_wait_for_one_reason_are_grouped(desk: &Desk) {
    for (name, gpus) in [("one", 1), ("two", 2), ("three", 2)] {
        desk.world.create(Job::new(&format!("b/{name}")).gpus(gpus));
        desk.world
            .await_reason(&format!("b/job/{name}"), "ClusterFull");
    }
    for path in ["/queue", "/", "/projects/b"] {
        let page = desk.read(path, "Each of these 3:");
        assert_eq!(
            page.matches("Nothing can be stopped for it").count(),
            1,
            "{page}"
        );
        assert_has(&page, "There is no room for 1 GPU");
    }
    let pages = [
        "/",
        "/queue",
        "/workloads/a/job/train-low",
        "/workloads/a/job/train-broken",
        "/workloads/a/job/urgent",
    ];
    assert_pages_fit(&desk.browser, &desk.world, &pages);
}

fn a_member_is_not_told_that_nobody_waits(desk: &Desk) {
    desk.switch_to(User::MEMBER_A);
    desk.await_found("mine=true", &["a/job/train-broken", "a/job/train-low"]);
    desk.world.delete("job", "a/train-low");
    let page = desk.read(
        "/",
        "Nothing of your projects waits, and 3 workloads of other projects do.",
    );
    assert!(!page.contains("Nobody waits"), "{page}");
    for name in ["one", "two", "three"] {
        desk.world.delete("job", &format!("b/{name}"));
    }
    desk.read("/", "Nobody waits.");
}

fn a_suspension_names_who_did_it(desk: &Desk) {
    let (world, member) = (&desk.world, desk.world.as_user(User::MEMBER_A));
    desk.read("/workloads/a/job/urgent", "Running");
    desk.press("Suspend");
    desk.read(
        "/workloads/a/job/urgent",
        "Last stop: suspended by member-a; it stays so",
    );
    desk.press("Resume");
    world.await_phase("a/job/urgent", "Running");
    world.cede(&["suspend", "a/job/urgent"]).success();
    desk.await_suspender("a/job/urgent", "admin");

    let as_another = Job::new("a/forged")
        .spec(json!({"suspend": true}))
        .annotation(SUSPENDED_BY, "admin");
    member.apply(Value::from(as_another)).success();
    desk.await_suspender("a/job/forged", "member-a");
    world.create(pod("a/bare", 5));
    let marks = json!({"metadata": {"annotations": {"cede.dev/owner-suspended": "true", SUSPENDED_BY: "admin"}}});
    member.patch("pod", "a/bare", marks).success();
    desk.await_suspender("a/pod/bare", "member-a");
    for (kind, id, user) in [("job", "a/urgent", "admin"), ("pod", "a/bare", "member-a")] {
        for name in [json!("mallory"), Value::Null] {
            member
                .patch(
                    kind,
                    id,
                    json!({"metadata": {"annotations": {SUSPENDED_BY: name}}}),
                )
                .success();
            assert_eq!(
                world.get(kind, id)["metadata"]["annotations"][SUSPENDED_BY],
                user
            );
        }
    }
}

fn two_reservations_give_the_time_when_it_can_start(desk: &Desk) {
    let world = &desk.world;
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
    let [start, first_end, second_end] =
        [0, 1, 2].map(|hours| (now + SignedDuration::from_hours(hours)).to_string());
    for (name, start, end) in [
        ("early", &start, &first_end),
        ("late", &first_end, &second_end),
    ] {
        world.create(json!({
            "apiVersion": "cede.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": name},
            "spec": {"project": "a", "gpus": 4, "start": start, "end": end},
        }));
    }
    wait_until_eq("its phase", "Upcoming", || {
        world.get("reservation", "late")["status"]["phase"].clone()
    });
    world.create(Job::new("b/behind").gpus(1));
    let until = format!("no room until {second_end}.");
    assert_has(
        &world.await_reason("b/job/behind", "ReservedForOthers"),
        &until,
    );
    assert_eq!(world.json(&["why", "b/job/behind"])["expected"], second_end);

    desk.switch_to(User::MEMBER_B);
    let page = desk.read("/workloads/b/job/behind", &until);
    assert!(
        !page.contains(&first_end) && !page.contains("reservation early"),
        "{page}"
    );
    let expected = "[...document.querySelectorAll('dt')].find((term) => term.innerText == 'Expected').nextSibling.firstChild.dateTime";
    assert_eq!(desk.browser.evaluate(expected), second_end);
}
