//! What all pages share, in a browser: failures, filters, times, and refreshing.

use serde_json::{Value, json};

use super::super::World;
use super::sign_in;
use crate::assert_has;
use crate::harness::{Browser, Project, User, text, wait_until, wait_until_eq};

const STATUS: &str = "performance.getEntriesByType('navigation')[0].responseStatus";
const IS_STALE: &str = "!document.getElementById('offline').hidden";

#[test]
fn pages_explain_failures_and_refresh_without_disturbing() {
    let world = World::new(&[2], &[("m", 1)]);
    world.add_project(Project::new("a").spec(json!({"members": [{"group": "team-a"}]})));
    let browser = Browser::start();
    browser.emulate_zone("America/Los_Angeles");
    someone_in_no_project_is_told_what_to_do(&browser, &world);
    sign_in(&browser, &world, User::MEMBER_A);
    forbidden_and_missing_pages_lead_on(&browser, &world);
    sign_in(&browser, &world, User::ADMIN);
    a_mistyped_filter_is_marked_in_its_form(&browser, &world);
    times_and_date_filters_agree(&browser, &world);
    a_failed_refresh_is_shown_and_recovered_from(&browser, &world);
    a_refresh_keeps_the_focus_and_open_groups(&browser, &world);
}

#[track_caller]
fn assert_explains(browser: &Browser, status: u16, words: &str) {
    browser.await_text(words);
    assert_eq!(browser.evaluate(STATUS), status);
    assert_eq!(
        browser.evaluate("document.querySelector('.error')"),
        Value::Null
    );
}

fn someone_in_no_project_is_told_what_to_do(browser: &Browser, world: &World) {
    sign_in(browser, world, User::OUTSIDER);
    assert_explains(browser, 403, "You are in no project yet");
    browser.assert_sound("no-project");
    // The check would notice faint text.
    browser.evaluate("document.querySelector('h1').style.color = '#ddd'");
    assert_has(
        &browser.accessibility_faults().to_string(),
        "color-contrast",
    );
    browser.click("Sign out");
    browser.await_text("Token");
}

fn forbidden_and_missing_pages_lead_on(browser: &Browser, world: &World) {
    let open = |path| browser.open(&world.server.url(path));
    wait_until("the member is bound", || {
        open("/reservations");
        browser.evaluate(STATUS) == 200
    });
    browser.await_text("Your projects have no reservations");
    open("/queue?project=m");
    browser.await_error("Project", "may not read project m");
    assert_eq!(browser.evaluate(STATUS), 403);
    for (path, status, words) in [
        ("/audit", 403, "You may not open this page"),
        ("/projects/a/delete", 403, "You may not delete projects"),
        ("/tenants/none", 404, "There is no Tenant named none."),
        ("/qeue", 404, "There is nothing at /qeue."),
    ] {
        open(path);
        assert_explains(browser, status, words);
    }
    for (path, accepted) in [("/qeue", "*/*"), ("/api/v1/qeue", "text/html")] {
        let request = world.server.http.get(world.server.url(path));
        let answer = request.header("accept", accepted).send().unwrap();
        assert_eq!(answer.status(), 404);
        assert_eq!(answer.json::<Value>().unwrap()["error"], "NotFound");
    }
    browser.click("Sign out");
    browser.await_text("Token");
}

fn a_mistyped_filter_is_marked_in_its_form(browser: &Browser, world: &World) {
    let since = "Since (a date in UTC, or such as 7d)";
    for (address, label, typed, words) in [
        (
            "/usage?month=Smarch",
            "Month (such as 2027-01)",
            "Smarch",
            "cannot read",
        ),
        (
            "/usage?month=2999-01",
            "Month (such as 2027-01)",
            "2999-01",
            "still to come",
        ),
        ("/audit?action=Crate", "Action", "Crate", "Create"),
        (
            "/audit?user=admin&since=yesterdya",
            since,
            "yesterdya",
            "2027-01-10",
        ),
    ] {
        browser.open(&world.server.url(address));
        browser.await_error(label, words);
        assert_eq!(browser.of_field(label, "field.value"), typed);
        assert_eq!(browser.evaluate(STATUS), 400);
    }
    assert_eq!(browser.of_field("User", "field.value"), "admin");
    browser.assert_sound("wrong-filter");
}

fn times_and_date_filters_agree(browser: &Browser, world: &World) {
    browser.open(&world.server.url("/audit?name=m"));
    browser.await_text("Times are in UTC.");
    let shown =
        "(({dateTime, innerText}) => [dateTime, innerText])(document.querySelector('td time'))";
    let shown = browser.evaluate(shown);
    let (stamp, shown) = (text(&shown[0]), text(&shown[1]));
    assert_eq!(shown, stamp.replace('T', " ").replace('Z', " UTC"));
    let day = &shown[..10];
    browser.open(&world.server.url(&format!("/audit?name=m&since={day}")));
    browser.await_text(shown);
    browser.open(&world.server.url(&format!("/audit?name=m&until={day}")));
    browser.await_text("No entry matches these filters.");

    world.set(json!({"monthOffset": "+02:00"}));
    browser.open(&world.server.url("/usage"));
    browser.await_text("at the Settings' monthOffset, +02:00.");
}

fn a_failed_refresh_is_shown_and_recovered_from(browser: &Browser, world: &World) {
    browser.open(&world.server.url("/projects"));
    browser.evaluate("void (window.realFetch = fetch.bind(window))");
    let half = "realFetch(url).then(async (whole) => new Response((await whole.text()).split('</tbody>')[0]))";
    let hang = "new Promise((_, fail) => (signal.onabort = () => fail(signal.reason)))";
    for (fault, answer) in [
        ("no connection", "Promise.reject(new TypeError())"),
        (
            "an outage",
            "Promise.resolve(new Response('', {status: 503}))",
        ),
        ("half a page", half),
        (
            "another page",
            "Promise.resolve(new Response('<html></html>'))",
        ),
        ("a hang", hang),
    ] {
        // The fault lasts until it has been seen, however slow the machine.
        browser.evaluate(&format!(
            "void (window.fetch = (url, {{signal}}) => {answer})"
        ));
        wait_until(&format!("{fault} is shown"), || {
            browser.evaluate(IS_STALE) == true
        });
        let since = "document.querySelector('#offline time').dateTime";
        let drawn = browser.evaluate(since);
        browser.await_text("This page is stale: it was last updated at 20");
        browser.evaluate("void (window.fetch = realFetch)");
        wait_until(&format!("it recovers from {fault}"), || {
            browser.evaluate(IS_STALE) == false
        });
        assert!(text(&browser.evaluate(since)) > text(&drawn), "{fault}");
    }
}

fn a_refresh_keeps_the_focus_and_open_groups(browser: &Browser, world: &World) {
    // No list of projects has a group, so each drawing of this one is given one.
    let with_group = "realFetch(url).then(async (page) => new Response((await page.text()).replace('<div id=\"live\">', `$&<details data-key=\"group\"><summary>Group</summary>${Date.now()}</details>`)))";
    browser.evaluate(&format!("void (window.fetch = (url) => {with_group})"));
    browser.click("Group");
    let group = || browser.evaluate("document.querySelector('#live details[open]').textContent");
    let first = group();
    let focused = || browser.evaluate("document.activeElement.getAttribute('href')");
    browser.evaluate("document.querySelector('#live a[href=\"/projects/m\"]').focus()");
    world.create(Project::new("early").spec(json!({"description": "It comes first"})));
    world.create(Project::new("z").spec(json!({"description": "It comes last"})));
    browser.await_text("It comes first");
    browser.await_text("It comes last");
    assert_eq!(focused(), "/projects/m");
    assert_ne!(group(), first);

    world.delete("project", "m");
    wait_until_eq("the link with the focus", Value::Null, focused);
    assert_eq!(browser.evaluate("document.activeElement.tagName"), "TBODY");

    browser.open(&world.server.url("/projects/z"));
    world.delete("project", "z");
    assert_explains(browser, 404, "There is no Project named z.");
}
