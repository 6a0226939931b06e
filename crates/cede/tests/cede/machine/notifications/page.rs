//! The Notifications page in Chromium.

use serde_json::json;

use super::{caller, lab};
use crate::harness::{
    Browser, MailServer, Notifications, Receiver, text, wait_until, wait_until_eq,
};

fn sign_in(browser: &Browser, user: &Notifications) {
    browser.fill("Token", &user.token);
    browser.click("Sign in");
    browser.click("Notifications");
    browser.await_text("Your notifications");
}

#[test]
fn an_administrator_sets_destinations_and_a_member_chooses_among_them() {
    let (lab, server, receiver) = (lab(1, &[]), MailServer::start(), Receiver::start());
    lab.project("a", "{members: [{user: member}]}");
    let (administrator, member) = (caller(&lab, ""), caller(&lab, "--user member"));
    let browser = Browser::start();
    browser.open(&administrator.url);
    sign_in(&browser, &administrator);
    browser.await_text("There is no destination");

    browser.click("Add a webhook");
    browser.fill("Name", "team-chat");
    browser.fill("URL", &receiver.url("gone"));
    browser.click("Add the webhook");
    browser.await_text("ame at least one project");
    browser.assert_sound("notifications-new-webhook");
    browser.fill("Projects", "a");
    browser.click("Add the webhook");
    browser.click("Send a test");
    browser.await_text("answered 404");
    browser.click("team-chat");
    browser.await_text("Leave it blank to keep");
    assert_eq!(browser.of_field("URL", "field.value"), "");
    browser.fill("URL", &receiver.url("chat"));
    // Someone else takes a project off the list, while this form adds another.
    ["b", "c"].iter().for_each(|name| lab.project(name, "{}"));
    administrator.patch("/webhooks/team-chat", json!({"projects": ["b"]}));
    browser.fill("Projects", "a, c");
    browser.click("Save changes");
    browser.await_text("Changes saved");
    let stored = administrator.get()["destinations"]["webhooks"][0].take();
    assert_eq!(stored["spec"]["projects"], json!(["b", "c"]));
    administrator.patch("/webhooks/team-chat", json!({"projects": ["a"]}));
    browser.click("Back to notifications");
    browser.click("Send a test");
    browser.await_text("Last ");
    assert_eq!(receiver.posts("chat").len(), 1);

    browser.click("Set the mail server");
    for (label, field) in [
        ("Host", "host"),
        ("Certificate authority", "authority"),
        ("Login", "username"),
        ("Password", "password"),
        ("Sender", "from"),
    ] {
        browser.fill(label, text(&server.spec()[field]));
    }
    browser.fill("Port", &server.starttls.number().to_string());
    browser.fill("Table", "member: listed@example.test");
    browser.click("Save changes");
    browser.await_text("Test the saved settings");
    browser.assert_sound("notifications-mail");
    browser.fill("Sender", "mine@example.test");
    administrator.patch("/mail", json!({"from": "theirs@example.test"}));
    browser.click("Save changes");
    browser.await_error("Sender", "theirs@example.test");
    browser.fill("Sender", "theirs@example.test");
    browser.fill("Recipient", "tester@example.test");
    browser.click("Send a test");
    server.await_mail("tester@example.test", "This is a test");
    browser.await_text("Your notifications");
    browser.assert_sound("notifications-administrator");

    browser.click("Sign out");
    sign_in(&browser, &member);
    browser.await_text("Your address is listed@example.test");
    assert!(!text(&browser.evaluate("document.body.innerText")).contains("Destinations"));
    [
        "Ended",
        "Preempted",
        "Through the webhook team-chat",
        "Save changes",
    ]
    .iter()
    .for_each(|words| browser.click(words));
    wait_until_eq("the chosen webhooks", json!({"team-chat": true}), || {
        member.get()["mine"]["spec"]["webhooks"].clone()
    });
    browser.await_text("Changes saved");
    wait_until("the page shows the choices", || {
        ["Ended", "Preempted"].map(|label| browser.of_field(label, "field.checked"))
            == [true, false]
    });
    browser.assert_sound("notifications-member");
    assert_eq!(
        member.fetch("GET", "/notifications/mail", json!(null)).0,
        403
    );
}
