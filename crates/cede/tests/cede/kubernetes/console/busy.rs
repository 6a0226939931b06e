//! A busy cluster, in which a member's projects and another stop each other. Every page is then
//! looked at on it.

use serde_json::{Value, json};

use super::{figures, members, pages, sign_in};
use crate::exporter::{Exporter, amd};
use crate::harness::{Browser, Cluster, Job, Node, Pods, Project, Stop, Tenant, User};
use crate::kubernetes::idle::holder;
use crate::kubernetes::{World, on};

/// Every name of the other project has this word in it.
pub const FOREIGN: &str = "zebra";
/// Its limit of GPUs, and its budget in GPU-hours.
pub const FOREIGN_FIGURES: [u64; 2] = [471_131, 733_379];

pub struct Busy {
    pub world: World,
    pub exporter: Exporter,
    /// What the exporter says of the cards of `n4`.
    pub readings: String,
}

fn reservation(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": name}, "spec": spec})
}

impl Busy {
    /// Each of the four nodes has four GPUs.
    ///
    /// | Node | What happens |
    /// | --- | --- |
    /// | `n1` | a reservation of the other project clears `a/guest` |
    /// | `n2` | the other project takes its quota back from `a/borrower` |
    /// | `n3` | `a/owner` takes its quota back from a job of the other project that will not stop |
    /// | `n4` | `c/busy` and a job of the other project run, `c/idle` is parked, and a card fails |
    fn new() -> Self {
        let exporter = Exporter::start();
        let url = exporter.url();
        let flags = ["--gpu-metrics-url", &url, "--gpu-metrics-interval", "100ms"];
        let world = World::on(Cluster::lease(), &[4], &[], &flags);
        Self::add_projects(&world);
        let job = |id, gpus, node| Job::new(id).gpus(gpus).pod_spec(on(node));
        let foreign =
            |id, gpus, node| job(id, gpus, node).annotation("cede.dev/owner", "zebra-lead");

        world.run([job("a/guest", 4, "n1")]);
        let selector = json!({"matchLabels": {"for": "zebra-launch"}});
        let spec = json!({"project": "zebra", "gpus": 4, "selector": selector, "purpose": "zebra's launch"});
        world.apply(reservation("zebra-launch", spec));
        world.await_reason("a/job/guest", "ReservedForOthers");
        for node in ["n2", "n3", "n4"] {
            world.add_node(Node::new(node).gpus(4));
        }

        world.run([job("a/borrower", 4, "n2")]);
        world.run([
            foreign("zebra/zebra-owner", 2, "n2"),
            foreign("zebra/zebra-small", 1, "n4"),
        ]);
        world.run([foreign("zebra/zebra-borrower", 4, "n3")]);
        world.run([job("c/busy", 1, "n4"), job("c/idle", 1, "n4")]);
        (world.kubelets).on_delete(Pods::of_job("zebra/zebra-borrower"), Stop::Hang);
        world.create(job("a/owner", 2, "n3"));
        world.await_reason("a/job/owner", "VictimsStopping");
        world.await_phase("zebra/job/zebra-borrower", "Stopping");

        let reading = |card, job, percent| {
            let holder = holder(&world, &Pods::of_job(job));
            amd("gpu_gfx_activity", "n4", card, &holder, percent)
        };
        let unheld = |card| amd("gpu_gfx_activity", "n4", card, "", 0);
        let running = reading(0, "zebra/zebra-small", 55) + &reading(2, "c/busy", 80) + &unheld(3);
        exporter.say(reading(1, "c/idle", 0) + &running);
        world.await_reason("c/job/idle", "Parked");
        let readings = unheld(1) + &running;
        exporter.say(readings.clone());
        let failed = "metricsexporter.amd.com.gpu.3.state=unhealthy";
        world.kubectl(&["label", "node", "n4", failed]);

        let tomorrow = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24);
        let guest = json!({"workload": "zebra/job/zebra-small", "risk": "zebra may overrun"});
        let spec = json!({"project": "a", "gpus": 1, "start": tomorrow, "overrides": [guest]});
        world.apply(reservation("tomorrow", spec));
        Self {
            world,
            exporter,
            readings,
        }
    }

    fn add_projects(world: &World) {
        world.set(json!({"stopMargin": "1h"}));
        let members = json!({"members": [{"group": "team-a"}]});
        let idle = json!({"idlePreemption": {"enabled": true, "policy": "Always", "threshold": 10, "timer": "1s"}});
        world.add_project(Project::new("a").quota("gpus", 2).spec(members.clone()));
        world.add_project(Project::new("c").quota("gpus", 2).spec(members).spec(idle));
        let [limit, budget] = FOREIGN_FIGURES;
        let foreign = Project::new("zebra").quota("gpus", 7).limit("gpus", limit);
        let foreign = foreign.limit("monthlyGpuHours", budget);
        world.add_project(foreign.spec(json!({"description": "zebra's plans"})));
        world.create(Tenant::new("lab", &["a"]));
        world.create(Tenant::new("zebra-department", &["zebra"]));
    }
}

#[test]
fn a_busy_cluster_is_shown_truly_and_a_member_learns_nothing_of_another_project() {
    let mut busy = Busy::new();
    members::learn_nothing_of_the_other_project(&busy.world);
    busy.world.server.terminate();
    busy.world.server.restart();
    members::administrators_still_see_the_names_that_tickets_hide(&busy.world);

    let browser = Browser::start();
    sign_in(&browser, &busy.world, User::MEMBER_A);
    figures::the_card_map_agrees_with_the_capacity(&browser, &busy.world);
    figures::a_gap_in_the_samples_is_a_gap_in_the_chart(&browser, &busy);
    figures::a_stop_by_a_rule_speaks_of_no_preemptor(&browser, &busy.world);
    let is_section = |path: &str| path.matches('/').count() == 1;
    let is_about_a_stop =
        |path: &str| path.starts_with("/preemptions/") || path.starts_with("/workloads/");
    pages::assert_all_sound(&browser, &busy.world, User::MEMBER_A, "member", |path| {
        is_section(path) || is_about_a_stop(path)
    });

    browser.click("Sign out");
    browser.await_text("Sign in");
    sign_in(&browser, &busy.world, User::ADMIN);
    // The pages of one project, one tenant and one reservation stand for those of the others.
    let is_like_another = |path: &str| {
        path.contains(FOREIGN) || path.starts_with("/projects/c") || is_about_a_stop(path)
    };
    pages::assert_all_sound(&browser, &busy.world, User::ADMIN, "busy", |path| {
        !is_like_another(path)
    });
    figures::an_assumed_restore_is_kept_apart_from_what_was_measured(&browser, &busy.world);
    members::administrators_see_the_name_of_a_preemptor_that_has_gone(&mut busy.world);
}
