//! The console in Chromium, and the rights on every route.

mod busy;
mod clusters;
mod figures;
mod forms;
mod frame;
mod members;
mod pages;
mod queue;
mod reserving;
mod sign_in;

use reqwest::Method;
use serde_json::{Value, json};

pub use self::pages::assert_pages_fit;
use super::World;
use super::idle::{activity, holder};
use crate::assert_has;
use crate::exporter::Exporter;
use crate::harness::{Browser, Cluster, Job, Pods, Project, User, text, wait_until};

pub const HOSTILE: &str =
    r#"=cmd|' /C calc'!A0 "><img src=x onerror="document.title='run'"> '; drop table audit; --"#;
const PAGES: [&str; 15] = [
    "/",
    "/tenants",
    "/new-tenant",
    "/projects",
    "/new-project",
    "/projects/a",
    "/projects/a/settings/details",
    "/queue",
    "/workloads/a/job/urgent",
    "/preemptions",
    "/usage",
    "/nodes",
    "/classes",
    "/reservations",
    "/audit",
];

pub fn sign_in(browser: &Browser, world: &World, user: User) {
    browser.open(&world.server.url("/"));
    browser.fill("Token", &world.as_user(user).token);
    browser.click("Sign in");
    browser.await_text("Sign out");
}

#[test]
fn an_administrator_sets_up_a_project_and_a_member_sees_it_read_only() {
    let exporter = Exporter::start();
    let world = World::on(
        Cluster::lease(),
        &[4],
        &[],
        &[
            "--gpu-metrics-url",
            &exporter.url(),
            "--gpu-metrics-interval",
            "200ms",
        ],
    );
    let browser = Browser::start();
    sign_in(&browser, &world, User::ADMIN);
    [
        "Projects",
        "Create project",
        "Enable idle workload preemption",
    ]
    .iter()
    .for_each(|words| browser.click(words));
    browser.fill("Name", "a");
    browser.fill("Description", HOSTILE);
    let complaint = |label| {
        browser.of_field(
            label,
            "field.ariaInvalid && field.closest('.field').querySelector('.error').innerText",
        )
    };
    for (threshold, label, words) in [
        ("ten", "GPU activity threshold", "ten"),
        ("101", "GPU activity threshold", "0 to 100"),
        ("10", "Idle timer", "required"),
    ] {
        browser.fill("GPU activity threshold", threshold);
        browser.click("Create and configure quota");
        wait_until("the field is marked", || {
            Some(complaint(label))
                .filter(|said| !text(said).contains(words))
                .map_or(Ok(()), Err)
        });
        assert_eq!(browser.of_field("Description", "field.value"), HOSTILE);
    }
    browser.fill("Idle timer", "0.02");
    browser.click("Create and configure quota");
    let save = || {
        (
            browser.click("Save changes"),
            browser.await_text("Changes saved."),
        )
    };
    browser.fill("GPU quota", "1");
    browser.fill("GPU limit", "1");
    save();
    browser.click("Members");
    browser.fill("Members", "group team-a");
    save();
    let idle = json!({"enabled": true, "policy": "OnPressure", "threshold": 10, "timer": "1s", "reportOnly": false});
    let spec = json!({"description": HOSTILE, "idlePreemption": idle, "quota": {"gpus": 1}, "limit": {"gpus": 1}, "members": [{"group": "team-a"}]});
    assert_eq!(world.get("project", "a")["spec"], spec);

    world.await_gating("a");
    world.create(Job::new("a/train").gpus(2));
    browser.click("Queue");
    browser.click("a/job/train");
    browser.await_text("QuotaExhausted");
    ["Projects", "a", "Actions", "Edit settings", "Quota"]
        .iter()
        .for_each(|words| browser.click(words));
    browser.fill("GPU limit", "");
    world.patch("project", "a", json!({"spec": {"maxPriority": 100}}));
    save();
    world.await_phase("a/job/train", "Running");
    let pod = holder(&world, &Pods::all());
    exporter.say(activity(0, &pod, 0) + &activity(1, &pod, 0));
    ["Details", "Always"]
        .iter()
        .for_each(|words| browser.click(words));
    save();
    world.await_reason("a/job/train", "Parked");
    exporter.say(String::new());

    browser.click("Audit log");
    browser.await_text("drop table audit");
    assert_eq!(browser.evaluate("document.images.length"), 0);
    browser.click("Sign out");
    browser.await_text("Sign in");
    sign_in(&browser, &world, User::MEMBER_A);
    ["Projects", "a"]
        .iter()
        .for_each(|words| browser.click(words));
    browser.await_text(HOSTILE);
    ["Actions", "View settings"]
        .iter()
        .for_each(|words| browser.click(words));
    assert_eq!(
        browser.of_field(
            "Preemption policy",
            "[field.value, field.matches(':disabled')]"
        ),
        json!(["Always", true])
    );
    assert!(!text(&browser.evaluate("document.body.innerText")).contains("Save changes"));
    ["Queue", "a/job/train", "Resume"]
        .iter()
        .for_each(|words| browser.click(words));
    browser.await_text("Running");
}

#[test]
fn reservations_are_made_overridden_and_deleted_and_their_text_stays_text() {
    let world = World::new(&[8, 8], &[("a", 8), ("b", 6)]);
    let browser = Browser::start();
    sign_in(&browser, &world, User::ADMIN);
    browser.click("Reservations");
    [
        ("Name", "launch"),
        ("Project", "a"),
        ("GPUs", "2"),
        ("Purpose", HOSTILE),
    ]
    .iter()
    .for_each(|(label, value)| browser.fill(label, value));
    ["Reserve", "Override"]
        .iter()
        .for_each(|words| browser.click(words));
    browser.fill("Workload to let in", "b/job/five");
    browser.click("It is not submitted yet");
    browser.click("Let it in");
    wait_until("the risk is asked for", || {
        browser.of_field("Risk that you accept", "field.ariaInvalid") == "true"
    });
    browser.fill("Risk that you accept", HOSTILE);
    browser.click("Let it in");
    browser.await_text("Let in: b/job/five");
    let csv = browser.evaluate("fetch('/api/v1/audit.csv').then((answer) => answer.text())");
    assert_has(text(&csv), ",\"'=cmd|");

    assert_pages_fit(&browser, &world, &["/", "/reservations", "/audit"]);
    ["Reservations", "Delete reservation"]
        .iter()
        .for_each(|words| browser.click(words));
    browser.await_text("There are no reservations.");
}

#[test]
fn every_route_refuses_strangers_members_writes_and_other_sites() {
    let world = World::new(&[2], &[("b", 0)]);
    world.add_project(Project::new("a").spec(json!({"members": [{"group": "team-a"}]})));
    world.run([Job::new("b/secret").gpus(1)]);
    let (administrator, member) = (world.admin().token, world.as_user(User::MEMBER_A).token);
    let request = |method: &Method, path: &str| {
        world
            .server
            .http
            .request(method.clone(), world.server.url(path))
            .json(&json!({"spec": {"description": "changed"}}))
    };
    let read = |path: &str, token: &str| {
        request(&Method::GET, path)
            .bearer_auth(token)
            .send()
            .unwrap()
    };
    wait_until("the member is bound", || {
        read("/projects/a", &member).status() == 200
    });

    let document: Value = read("/api/v1/openapi.json", &administrator).json().unwrap();
    let mut routes = Vec::from_iter(
        PAGES
            .iter()
            .chain(&["/metrics", "/console.js", "/login", "/api/v1/openapi.json"])
            .map(|page| (Method::GET, page.to_string())),
    );
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = path
            .replace("{project}/{kind}/{name}", "b/job/secret")
            .replace("{name}", "a")
            .replace("{id}", "1");
        let path = format!("/api/v1{}", path.trim_start_matches("/api/v1"));
        routes.extend(
            methods
                .as_object()
                .unwrap()
                .keys()
                .map(|method| (method.to_uppercase().parse().unwrap(), path.clone())),
        );
    }
    assert!(routes.len() > 50, "{routes:?}");
    for (method, path) in &routes {
        let status = |request: reqwest::blocking::RequestBuilder| {
            wait_until("the rate allows it", || {
                Some(request.try_clone()?.send().unwrap().status()).filter(|status| *status != 429)
            })
        };
        assert_eq!(status(request(method, path)), 401, "{method} {path}");
        if method == Method::GET {
            let seen = read(path, &member).text().unwrap();
            assert!(
                path.contains("secret") || !seen.contains("secret"),
                "{path} shows another project's work: {seen}"
            );
        } else {
            let is_their_own = path.ends_with("/notifications/mine");
            let refused = status(request(method, path).bearer_auth(&member)) == 403;
            assert_eq!(refused, !is_their_own, "{method} {path}");
            assert_eq!(
                status(
                    request(method, path).header("cookie", format!("cede_token={administrator}"))
                ),
                403,
                "{method} {path}"
            );
        }
    }
    let link = request(&Method::GET, &format!("/login?token={administrator}"))
        .header("sec-fetch-site", "cross-site");
    assert_eq!(link.send().unwrap().status(), 403);
    assert_eq!(read("/workloads/b/job/secret", &member).status(), 403);
    assert!(world.get("project", "a")["spec"]["description"].is_null());
}
