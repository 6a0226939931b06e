//! The settings of moves, in the API server and in the console.

use serde_json::json;

use super::World;
use crate::harness::{Browser, Project, User};

#[test]
fn the_settings_of_moves_are_stored_and_the_console_edits_around_them() {
    let world = World::new(&[1], &[]);
    for most in [json!(0), json!("0"), json!("30m")] {
        world.set(json!({"moveMaxLoss": most}));
        assert_eq!(world.get("settings", "cede")["spec"]["moveMaxLoss"], most);
    }
    let path = world.api().collection("Settings", "").unwrap();
    let no_unit = json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Settings", "metadata": {"name": "other"}, "spec": {"moveMaxLoss": 15}});
    let refusal = world.api().post(&path, &no_unit).unwrap_err();
    crate::assert_has(&format!("{refusal:?}"), "spec.moveMaxLoss");

    world.add_project(Project::new("a"));
    let browser = Browser::start();
    browser.open(&world.server.url("/"));
    browser.fill("Token", &world.as_user(User::ADMIN).token);
    browser.click("Sign in");
    browser.await_text("Sign out");
    let open = || {
        browser.open(&world.server.url("/projects/a/settings/protection"));
        browser.evaluate("document.querySelector('[name=\"spec.protection.moves\"]').checked")
    };
    let save = || {
        browser.click("Save changes");
        browser.await_text("Changes saved.");
        world.get("project", "a")["spec"]["protection"].clone()
    };
    assert_eq!(open(), true);
    browser.click("Allow moves");
    assert_eq!(save(), json!({"moves": false}));
    assert_eq!(open(), false);
    browser.fill("Minimum runtime", "30m");
    assert_eq!(save(), json!({"moves": false, "minRuntime": "30m"}));
}
