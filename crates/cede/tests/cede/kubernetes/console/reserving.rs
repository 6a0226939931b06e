//! Reservations and their overrides in a browser, in a console of two clusters of which one is down.

use serde_json::{Value, json};

use super::super::World;
use super::{assert_pages_fit, sign_in};
use crate::assert_has;
use crate::harness::{Browser, Cluster, Job, Port, User, text, wait_until_eq};

#[test]
fn reservations_are_readable_and_their_overrides_checked_and_withdrawn() {
    let closed = Port::reserve();
    let east = format!("--cluster=east=http://{closed}");
    let world = World::on(
        Cluster::lease(),
        &[4],
        &[("b", 0)],
        &["--cluster=west", &east],
    );
    let browser = Browser::start();
    browser.emulate_zone("Pacific/Auckland");
    sign_in(&browser, &world, User::ADMIN);
    a_new_project_asks_for_a_cluster_that_is_up(&browser, &world);
    a_short_reservation_is_readable_and_on_the_dashboard(&browser, &world);
    a_mistyped_override_is_refused_and_cancel_only_leaves(&browser, &world);
    an_override_is_withdrawn_on_the_record(&browser, &world);
}

fn a_new_project_asks_for_a_cluster_that_is_up(browser: &Browser, world: &World) {
    browser.open(&world.server.url("/new-project"));
    let options = "[...field.options].map((one) => [one.text, one.disabled])";
    let expected = json!([
        ["Choose a cluster", false],
        ["west", false],
        ["east (down)", true]
    ]);
    assert_eq!(browser.of_field("Cluster", options), expected);
    browser.fill("Name", "a");
    browser.click("Create and configure quota");
    browser.await_error("Cluster", "choose a cluster");
    browser.choose("Cluster", "west");
    browser.click("Create and configure quota");
    browser.await_text("The project is created.");
    let path = browser.evaluate("location.pathname");
    assert_eq!(path, "/clusters/west/projects/a/settings/quota");
}

fn a_short_reservation_is_readable_and_on_the_dashboard(browser: &Browser, world: &World) {
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(3);
    let hour = soon.strftime("%Y-%m-%dT%H").to_string();
    browser.click("Reservations");
    browser.fill("Name", "tonight");
    browser.fill("Project", "aa");
    browser.fill("GPUs", "40");
    browser.of_field("Start", &format!("field.value = '{hour}:00'"));
    browser.of_field("End", &format!("field.value = '{hour}:20'"));
    browser.click("Reserve");
    browser.await_error("Project", "no project named aa");
    browser.fill("Project", "a");
    browser.click("Reserve");
    browser.await_error("GPUs", "only 4 healthy GPUs");
    browser.fill("GPUs", "2");
    browser.click("Reserve");
    browser.await_text("The GPUs are reserved.");
    let stored = &world.get("reservation", "tonight")["spec"];
    assert_eq!(stored["start"], format!("{hour}:00:00Z"));

    let hour = hour.replace('T', " ");
    let words = format!("tonight: 2 GPUs for a from {hour}:00:00 UTC until {hour}:20:00 UTC");
    for page in ["Dashboard", "Reservations"] {
        browser.click(page);
        browser.await_text(&words);
        let bar = "document.querySelector('.track i').offsetWidth >= 12";
        assert_eq!(browser.evaluate(bar), true, "{page}");
    }
    let later = [
        "reserve",
        "--maintenance=n1",
        "--name=firmware",
        "--for=30h",
    ];
    let start = format!("--start={:.0}", soon + jiff::SignedDuration::from_hours(72));
    world.cede(&[&later[..], &[&start]].concat()).success();
    browser.await_text("firmware: maintenance of n1");
    let pages = [
        "/clusters/west/reservations",
        "/clusters/west/reservations/tonight/override",
        "/new-project",
    ];
    assert_pages_fit(browser, world, &pages);
    world.delete("reservation", "firmware");
}

fn overridden(world: &World) -> Value {
    let reservation = world.get("reservation", "tonight");
    let overrides = reservation["spec"]["overrides"].as_array();
    let workloads = overrides
        .into_iter()
        .flatten()
        .map(|one| one["workload"].clone());
    workloads.collect()
}

fn a_mistyped_override_is_refused_and_cancel_only_leaves(browser: &Browser, world: &World) {
    const WORKLOAD: &str = "Workload to let in";
    world.run([Job::new("b/hotfix").gpus(1)]);
    browser.open(&world.server.url("/clusters/west/reservations"));
    let ask = |workload| {
        browser.fill(WORKLOAD, workload);
        browser.fill("Risk that you accept", "A late start");
        browser.click("Let it in");
    };
    browser.click("Override");
    ask("b/job/hotfx");
    browser.await_error(WORKLOAD, "no workload b/job/hotfx waits or runs");
    browser.click("It is not submitted yet");
    ask("bb/job/later");
    browser.await_error(WORKLOAD, "there is no project bb");
    browser.click("Cancel");
    browser.await_text("Create reservation");
    assert_eq!(world.get("reservation", "tonight")["spec"]["gpus"], 2);
    assert_eq!(overridden(world), json!([]));

    browser.click("Override");
    ask("b/job/hotfix");
    browser.click("Override");
    browser.click("It is not submitted yet");
    ask("b/job/later");
    browser.await_text("Let in: b/job/later");
    assert_eq!(overridden(world), json!(["b/job/hotfix", "b/job/later"]));
}

fn an_override_is_withdrawn_on_the_record(browser: &Browser, world: &World) {
    browser.click("Withdraw");
    wait_until_eq("the overrides that are listed", 1, || {
        browser.evaluate("document.querySelectorAll('.override').length")
    });
    assert_eq!(overridden(world), json!(["b/job/later"]));
    let route = "/api/v1/reservations/tonight/overrides?workload=b/job/hotfix";
    let again = world.server.http.delete(world.server.url(route));
    let again = again.bearer_auth(world.admin().token).send().unwrap();
    assert_eq!(again.status(), 404);
    let withdraw = [
        "override",
        "tonight",
        "--workload=b/job/later",
        "--withdraw",
    ];
    world.cede(&withdraw).success();
    assert_eq!(overridden(world), json!([]));
    assert_has(
        &world.cede(&withdraw).failure(),
        "no override for b/job/later",
    );

    browser.click("Audit log");
    browser.await_text("Override withdrawn: b/job/later");
    let log = browser.evaluate("document.body.innerText");
    assert_has(text(&log), "Override withdrawn: b/job/hotfix");
}
