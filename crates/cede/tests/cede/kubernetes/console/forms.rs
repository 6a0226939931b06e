//! The forms of projects and tenants, in a browser: no edit is lost, and no mistake passes unmarked.

use serde_json::{Value, json};

use super::super::World;
use super::{assert_pages_fit, sign_in};
use crate::harness::{Browser, Job, Tenant, User, text, wait_until_eq};

/// Whether leaving the page now would ask the user first.
const WARNS: &str = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))";

struct Desk {
    browser: Browser,
    world: World,
}

impl Desk {
    fn open(&self, path: &str) {
        self.browser.open(&self.world.server.url(path));
    }

    #[track_caller]
    fn save(&self) {
        self.browser.click("Save changes");
        self.browser.await_text("Changes saved.");
    }

    #[track_caller]
    fn refused(&self, label: &str, words: &str) {
        self.browser.click("Save changes");
        self.browser.await_error(label, words);
    }

    fn spec(&self, kind: &str, name: &str) -> Value {
        self.world.get(kind, name)["spec"].take()
    }

    /// As another administrator would.
    fn change(&self, kind: &str, name: &str, spec: Value) {
        self.world.patch(kind, name, json!({"spec": spec}));
    }
}

#[test]
fn forms_keep_every_edit_and_mark_every_mistake() {
    let world = World::new(&[4], &[("a", 2)]);
    world.create(Tenant::new("lab", &["a"]));
    let browser = Browser::start();
    sign_in(&browser, &world, User::ADMIN);
    let desk = Desk { browser, world };
    for (kind, name) in [("project", "a"), ("tenant", "lab")] {
        edits_on_every_tab_are_saved_together(&desk, kind, name);
        going_back_and_saving_reverts_nobody(&desk, kind, name);
    }
    two_peoples_edits_are_joined_or_their_clash_is_named(&desk);
    a_wrong_value_after_a_save_shows_only_its_error(&desk);
    likely_mistakes_are_marked_or_understood(&desk);
    what_a_form_shows_is_stored(&desk);
    deleting_says_what_depends_on_it(&desk);
}

fn edits_on_every_tab_are_saved_together(desk: &Desk, kind: &str, name: &str) {
    let browser = &desk.browser;
    desk.open(&format!("/{kind}s/{name}/settings/details"));
    assert_eq!(browser.evaluate(WARNS), false);
    browser.fill("Description", "first");
    browser.click("Quota");
    browser.fill("GPU limit", "9");
    assert_eq!(browser.evaluate(WARNS), true);
    desk.save();
    let spec = desk.spec(kind, name);
    assert_eq!(spec["description"], "first");
    assert_eq!(spec["limit"], json!({"gpus": 9}));
    assert_eq!(browser.evaluate(WARNS), false);
    assert!(text(&browser.evaluate("location.pathname")).ends_with("/settings/quota"));
}

fn going_back_and_saving_reverts_nobody(desk: &Desk, kind: &str, name: &str) {
    let browser = &desk.browser;
    browser.fill("GPU limit", "8");
    desk.save();
    browser.click(&format!("Back to the {kind}"));
    browser.await_text("Quota and use");
    desk.change(kind, name, json!({"limit": {"gpus": 9}}));
    browser.back();
    wait_until_eq("the limit that is shown", "9", || {
        browser.of_field("GPU limit", "field.value")
    });
    desk.save();
    assert_eq!(desk.spec(kind, name)["limit"]["gpus"], 9);
}

fn two_peoples_edits_are_joined_or_their_clash_is_named(desk: &Desk) {
    let browser = &desk.browser;
    let users = |names: &[&str]| Value::from_iter(names.iter().map(|name| json!({"user": name})));
    desk.change("project", "a", json!({"members": users(&["ann", "bob"])}));
    desk.open("/projects/a/settings/members");
    browser.fill("Members", "bob\ncy");
    browser.click("Quota");
    browser.fill("Limit by model", "MI300X: 3");
    let limit = json!({"gpus": 7, "models": {"MI250": 1}});
    let theirs = json!({"members": users(&["ann", "bob", "dee"]), "limit": limit});
    desk.change("project", "a", theirs);
    desk.save();
    let spec = desk.spec("project", "a");
    assert_eq!(spec["members"], users(&["bob", "dee", "cy"]));
    assert_eq!(
        spec["limit"],
        json!({"gpus": 7, "models": {"MI250": 1, "MI300X": 3}})
    );

    browser.fill("Limit by model", "");
    browser.click("Details");
    browser.fill("Description", "mine");
    browser.click("Sharing");
    desk.change("project", "a", json!({"description": "theirs"}));
    desk.refused("Description", "changed Description to “theirs”");
    assert_eq!(browser.of_field("Description", "field.value"), "mine");
    assert_eq!(desk.spec("project", "a")["description"], "theirs");
    desk.save();
    let spec = desk.spec("project", "a");
    assert_eq!(spec["description"], "mine");
    assert_eq!(spec["limit"], json!({"gpus": 7}));
}

fn a_wrong_value_after_a_save_shows_only_its_error(desk: &Desk) {
    let browser = &desk.browser;
    browser.emulate(420, "light");
    browser.click("Quota");
    browser.fill("GPU quota", "many");
    browser.click("Members");
    desk.refused("GPU quota", "many");
    assert!(!text(&browser.evaluate("document.body.innerText")).contains("Changes saved."));
    browser.assert_sound("wrong-value");
    browser.fill("GPU quota", "2");
    browser.emulate(1360, "light");
}

fn likely_mistakes_are_marked_or_understood(desk: &Desk) {
    let browser = &desk.browser;
    browser.fill("Memory quota", "64");
    desk.refused("Memory quota", "like 64Gi");
    browser.fill("Memory quota", "64Gi");
    browser.click("Protection");
    browser.fill("Protected classes", "high, hihg");
    desk.refused("Protected classes", "no class named hihg");
    browser.fill("Protected classes", "high");
    browser.click("Members");
    browser.fill("Members", "group ml, ops");
    desk.refused("Members", "ops could be a user or a group");
    browser.fill("Members", "ann bob");
    desk.refused("Members", "one user or several");
    browser.fill(
        "Members",
        "ann, bob\ngroup cn=ml,ou=teams\ngroup:ml, group:ops",
    );
    browser.click("Quota");
    browser.fill("Limit by model", "MI300X 2, MI250: 1");
    desk.save();
    let spec = desk.spec("project", "a");
    let members = json!([{"user": "ann"}, {"user": "bob"}, {"group": "cn=ml,ou=teams"}, {"group": "ml"}, {"group": "ops"}]);
    assert_eq!(spec["limit"]["models"], json!({"MI300X": 2, "MI250": 1}));
    assert_eq!(spec["members"], members);
    assert_eq!(spec["quota"]["memory"], "64Gi");
    assert_eq!(spec["protection"], json!({"protectedClasses": ["high"]}));

    for (page, taken) in [("/new-tenant", "lab"), ("/new-project", "a")] {
        desk.open(page);
        browser.fill("Name", taken);
        browser.click("Create and configure quota");
        browser.await_error("Name", "already exists");
        browser.click("Cancel");
        browser.await_text("GPU quota");
    }
}

fn what_a_form_shows_is_stored(desk: &Desk) {
    let browser = &desk.browser;
    let enable = || {
        browser.click("Enable idle workload preemption");
        browser.fill("GPU activity threshold", "10");
        browser.fill("Idle timer", "30");
    };
    let idle = json!({"enabled": true, "policy": "OnPressure", "threshold": 10, "timer": "30m", "reportOnly": false});
    desk.open("/new-project");
    browser.fill("Name", "b");
    enable();
    browser.click("Create and configure quota");
    browser.await_text("The project is created.");
    assert_eq!(desk.spec("project", "b"), json!({"idlePreemption": idle}));

    desk.open("/projects/a/settings/details");
    enable();
    browser.click("Quota");
    browser.fill("GPU-hours a month", "5000");
    desk.save();
    let spec = desk.spec("project", "a");
    assert_eq!(spec["idlePreemption"], idle);
    assert_eq!(spec["onBudgetSpent"], "BlockNew");
}

fn deleting_says_what_depends_on_it(desk: &Desk) {
    let Desk { browser, world } = desk;
    world.run([Job::new("a/runs").gpus(1)]);
    world.create(Job::new("a/waits").gpus(5));
    let reserve = ["reserve", "--name=launch", "--project=a", "--gpus=1"];
    world.cede(&reserve).success();
    let says = |all: &[&str]| all.iter().for_each(|words| browser.await_text(words));
    let ask = |kind: &str, name: &str| {
        desk.open(&format!("/{kind}s/{name}"));
        browser.click("Actions");
        browser.click(&format!("Delete {kind}"));
    };
    ask("tenant", "lab");
    says(&[
        "1 project beneath it (a)",
        "1 running workload and 1 waiting",
        "1 reservation (launch)",
    ]);
    assert_pages_fit(
        browser,
        world,
        &["/tenants/lab/delete", "/projects/a/delete"],
    );
    ask("project", "a");
    says(&[
        "1 running workload: not stopped",
        "1 waiting or suspended workload: left waiting",
        "1 reservation (launch): not deleted",
        "5 members",
        "The tenant lab",
    ]);
    assert!(desk.spec("project", "a").is_object());

    // What the page has said comes true.
    browser.click("Delete a");
    browser.await_text("The project a is deleted.");
    world.await_reason("a/job/waits", "NoProject");
    assert_eq!(world.ticket("a/job/runs")["phase"], "Running");
    assert_eq!(
        world.json(&["reservations"])[0]["status"]["phase"],
        "Active"
    );
}
