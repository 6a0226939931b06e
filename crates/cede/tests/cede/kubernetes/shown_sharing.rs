//! Tenants, models and parts of cards in the console, on Tickets and in tables.

use serde_json::json;

use super::World;
use super::console::{HOSTILE, assert_pages_fit, sign_in};
use crate::harness::{Browser, Job, Node, Project, User, text, wait_until};
use crate::{assert_has, assert_row};

const SLICE: &str = "nvidia.com/mig-1g.10gb";

/// Two whole MI300X, an H100 in seven slices, and two T4 in four replicas each.
fn add_nodes(world: &World) {
    let nvidia = |name, product| Node::new(name).label("nvidia.com/gpu.product", product);
    let whole = Node::new("whole").label("amd.com/gpu.product-name", "AMD_Instinct_MI300X_OAM");
    world.add_node(whole.gpus(2));
    world.add_node(nvidia("sliced", "NVIDIA-H100-80GB-HBM3").resource(SLICE, 7));
    let shared = nvidia("shared", "Tesla-T4-SHARED").label("nvidia.com/gpu.replicas", "4");
    world.add_node(shared.resource("nvidia.com/gpu", 8));
}

#[test]
fn a_tenant_is_set_up_in_the_console_and_slices_are_shown_as_their_share() {
    let world = World::new(&[], &[("b", 0)]);
    add_nodes(&world);
    let unshown = json!({"submission": {"required": ["priorityClass"]}});
    let quota = json!({"quota": {"models": {"MI300X": 1, "MI250": 1}}});
    world.add_project(Project::new("a").spec(quota));
    let browser = Browser::start();
    sign_in(&browser, &world, User::ADMIN);
    let click = |all: &[&str]| all.iter().for_each(|words| browser.click(words));
    let save = || {
        browser.click("Save changes");
        browser.await_text("Changes saved.");
    };
    let await_complaint = |label, words: &str| {
        let complaint = "field.closest('.field').querySelector('.error')?.innerText";
        wait_until("the field is marked", || {
            let said = browser.of_field(label, complaint);
            text(&said).contains(words).then_some(()).ok_or(said)
        });
    };

    click(&["Tenants", "Create tenant"]);
    browser.fill("Name", "research");
    browser.fill("Description", HOSTILE);
    browser.fill("Projects in it", "a, b");
    browser.fill("Parent", "research");
    browser.click("Create and configure quota");
    await_complaint("Parent", "cannot be its own parent");
    browser.fill("Parent", "company");
    browser.click("Create and configure quota");
    browser.fill("Limit by model", "MI300X: 0.5\n1g.10gb: 0.5");
    browser.fill("Quota by model", "MI300X: 1");
    browser.click("Save changes");
    await_complaint("Limit by model", "MI300X: 0.5 GPUs is below the quota");
    browser.fill("Quota by model", "");
    browser.fill("Limit by model", "1g.10gb: 0.5");
    save();
    browser.click("Viewers");
    browser.fill("Viewers", "group leads");
    save();
    let tenant = json!({
        "description": HOSTILE, "parent": "company", "projects": ["a", "b"],
        "limit": {"models": {"1g.10gb": 0.5}}, "viewers": [{"group": "leads"}],
    });
    assert_eq!(world.get("tenant", "research")["spec"], tenant);
    browser.click("Dashboard");
    browser.await_text("Tenant research: It names tenant company, which does not exist yet.");
    browser.await_text("a: quota.models.MI250 matches no card");

    world.patch("project", "a", json!({"spec": unshown}));
    browser.open(&world.server.url("/projects/a/settings/quota"));
    browser.fill("Quota by model", "MI300X: 1\n1g.10gb 0.3");
    save();
    click(&["Sharing", "Users take turns"]);
    browser.fill("Weight", "2.5");
    browser.fill("Most GPUs for each user", "1.5");
    save();
    let project = json!({
        "quota": {"models": {"MI300X": 1, "1g.10gb": 0.3}}, "limit": {"perUser": {"gpus": 1.5}},
        "weight": 2.5, "takeTurns": true, "submission": unshown["submission"],
    });
    assert_eq!(world.get("project", "a")["spec"], project);

    let job = |id, resource, count| Job::new(id).resource(resource, count).priority("medium");
    world.run([
        job("a/one", SLICE, 1),
        job("b/two", SLICE, 2),
        job("b/replicas", "nvidia.com/gpu", 5),
    ]);
    world.create(job("b/over", SLICE, 1));
    world.create(job("a/large", "amd.com/gpu", 2));
    let past_limit = "0.143 GPUs would take tenant research past its limit of 0.5 GPUs on 1g.10gb";
    assert_has(
        &world.await_reason("b/job/over", "QuotaExhausted"),
        past_limit,
    );
    assert_has(&world.await_event("b/over", "QuotaExhausted"), past_limit);
    let message = world.await_reason("a/job/large", "QuotaExhausted");
    assert_has(&message, "admin past the limit of 1.5 GPUs for each user");
    let ticket = world.ticket("a/job/one");
    assert_eq!(ticket["gpus"], 1);
    assert_has(&ticket["exactGpus"].to_string(), "0.142857142857");
    assert_eq!(ticket["submitter"], "admin");
    assert_has(&world.kubectl(&["get", "tickets", "-n", "a"]), " 0.143 ");

    let capacity = world.cede(&["capacity"]).success();
    assert_row(
        &capacity,
        "NVIDIA-H100-80GB-HBM3 1g.10gb 1 1 0.429 0 0 0.571",
    );
    assert_row(&capacity, "all 5 5 1.679");
    let total = &world.json(&["capacity"])["total"];
    assert_eq!(total["allocated"], 2);
    assert_has(&total["exact"]["allocated"].to_string(), "1.678571428571");
    assert_row(
        &world.cede(&["tenants"]).success(),
        "1g.10gb 0.3 0.5 0.429 0.129",
    );
    assert_has(&world.cede(&["queue"]).success(), " 0.286 ");
    let metrics = browser.evaluate("fetch('/metrics').then((answer) => answer.text())");
    let replicas = r#"cede_gpus{model="Tesla-T4-SHARED",state="allocated"} 1.25"#;
    assert_has(text(&metrics), replicas);

    browser.click("Nodes");
    browser.await_text("3 of 7 parts allocated, each 0.143 GPUs");
    browser.await_text("b/job/replicas × 1.25");
    let cards = "[...document.querySelectorAll('.divided')].map((card) => `${card.children.length} ${parseFloat(card.title)}`)";
    assert_eq!(browser.evaluate(cards), json!(["1 1", "1 0.25", "2 0.429"]));
    let pages = [
        "/",
        "/tenants",
        "/tenants/research",
        "/tenants/research/settings/quota",
        "/projects",
        "/projects/a",
        "/projects/a/settings/sharing",
        "/queue",
        "/nodes",
    ];
    assert_pages_fit(&browser, &world, &pages);

    click(&[
        "Tenants",
        "research",
        "Actions",
        "Delete tenant",
        "Delete research",
    ]);
    browser.await_text("There are no tenants");
    world.await_phase("b/job/over", "Running");
}
