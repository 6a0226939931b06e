//! Notifications on one machine: the events, and receivers that misbehave.

mod mail;
mod page;

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::Lab;
use crate::assert_has;
use crate::exporter::{Exporter, amd};
use crate::harness::{
    Notifications, Receiver, Tenant, assert_keeps_secrets, elements, text, wait_until,
    wait_until_eq,
};

/// Its log is as full as it gets, so that a secret would show there.
fn lab(gpus: u32, flags: &[&str]) -> Lab {
    Lab::serving(|serve, _| {
        serve.args(["--virtual-gpus", &gpus.to_string()]);
        serve.args(flags).env("CEDE_LOG", "debug,sqlx=error");
    })
}

/// `flags` are those of `cede token`. With none it is the administrator.
fn caller(lab: &Lab, flags: &str) -> Notifications {
    Notifications::new(&lab.listen, &lab.words(&format!("token {flags}")).success())
}

fn reserve(lab: &Lab, name: &str, project: &str, minutes_ahead: i64) {
    let start = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(minutes_ahead);
    let end = start + jiff::SignedDuration::from_mins(1);
    let manifest = json!({
        "apiVersion": "cede.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": name},
        "spec": {"project": project, "gpus": 1, "start": start, "end": end},
    });
    lab.with_input(&["apply", "-f", "-"], &manifest.to_string())
        .success();
}

#[test]
fn each_event_is_sent_once_over_a_restart_and_names_no_other_project() {
    let (exporter, receiver) = (Exporter::start(), Receiver::start());
    let url = exporter.url();
    let mut lab = lab(
        2,
        &["--gpu-metrics-url", &url, "--gpu-metrics-interval", "200ms"],
    );
    exporter
        .say(amd("gpu_gfx_activity", "lab", 0, "", 0) + &amd("gpu_gfx_activity", "lab", 1, "", 0));
    lab.project(
        "a",
        "{idlePreemption: {enabled: true, policy: Always, threshold: 10, timer: 1h}}",
    );
    lab.project(
        "thrifty",
        "{quota: {gpus: 1}, limit: {monthlyGpuHours: 1m}}",
    );
    lab.project("rival", "{quota: {gpus: 1}}");
    let tenant = Tenant::new("lab", &["thrifty"]).spec(json!({"limit": {"monthlyGpuHours": "1m"}}));
    lab.with_input(&["apply", "-f", "-"], &tenant.to_string())
        .success();
    let administrator = caller(&lab, "");
    administrator.add_webhook(&receiver, "all", json!({"allProjects": true}));
    administrator.add_webhook(&receiver, "team", json!({"projects": ["a", "thrifty"]}));
    let for_slack = json!({"projects": ["a"], "format": "Slack", "events": null});
    administrator.add_webhook(&receiver, "chat", for_slack);

    lab.submit_lasting("a/low", "--priority low --owner <!channel>");
    lab.submit_lasting("thrifty/long", "");
    let idle = receiver.await_item("team", "idle", "workload", "a/job/low");
    assert_has(text(&idle["message"]), "below 10% activity");
    lab.submit_lasting("rival/urgent", "--priority high");
    let [hidden, named] =
        ["team", "all"].map(|to| receiver.await_item(to, "preempted", "workload", "a/job/low"));
    assert_has(text(&hidden["message"]), "by another project's work");
    assert_eq!(named["by"], "rival/job/urgent");
    lab.finish("rival/urgent");
    receiver.await_item("team", "resumed", "workload", "a/job/low");
    reserve(&lab, "tomorrow", "thrifty", 24 * 60);
    reserve(&lab, "tonight", "thrifty", 50);
    receiver.await_item("team", "reservation", "reservation", "tonight");
    let budget = receiver.await_item("team", "budget", "project", "thrifty");
    assert_eq!(budget["budget_gpu_seconds"], 4);
    let [totals, whole] =
        ["team", "all"].map(|to| receiver.await_item(to, "budget", "tenant", "lab"));
    assert!(totals["used_gpu_seconds"].is_null() && whole["used_gpu_seconds"].is_u64());
    wait_until_eq("the warnings of both runs", 2, || {
        receiver.items("team", "idle").len()
    });
    wait_until_eq("the chat's messages", 3, || receiver.posts("chat").len());

    lab.restart();
    wait_until("its idle timer runs again", || {
        let (_, view) = administrator.fetch("GET", "/api/v1/workloads/a/job/low", Value::Null);
        view.contains(r#""deadline":"2"#)
    });
    reserve(&lab, "theirs", "rival", 55);
    receiver.await_item("all", "reservation", "reservation", "theirs");
    // The tenant's meter changes, and still says that it was warned.
    lab.cede(&["cancel", "long"]).success();
    lab.finish("a/low");
    let outcome = |id| receiver.await_item("team", "ended", "workload", id)["outcome"].clone();
    assert_eq!(
        ["a/job/low", "thrifty/job/long"].map(outcome),
        ["Failed", "DeletedWhileRunning"]
    );

    let events = [
        "idle",
        "preempted",
        "resumed",
        "ended",
        "budget",
        "reservation",
    ];
    assert_eq!(
        events.map(|event| receiver.items("team", event).len()),
        [2, 1, 1, 2, 2, 1]
    );
    let for_members = json!([receiver.posts("team"), receiver.posts("chat")]).to_string();
    assert!(
        !for_members.contains("rival") && !for_members.contains("urgent"),
        "{for_members}"
    );
    let chat = receiver.posts("chat");
    assert_eq!(chat.len(), 3, "{chat:?}");
    assert_has(text(&chat[0]["text"]), "Owner: &lt;!channel&gt;");
    assert_eq!(chat[0]["blocks"][0]["text"]["type"], "plain_text");
}

#[test]
fn a_bad_receiver_holds_up_nothing_and_its_failures_are_shown_without_its_url() {
    let (mut lab, receiver) = (lab(4, &[]), Receiver::start());
    let administrator = caller(&lab, "");
    for name in ["hangs", "gone", "moved", "flaky", "good"] {
        administrator.add_webhook(&receiver, name, json!({"allProjects": true}));
    }
    let closed = crate::harness::Port::reserve();
    let url = format!("http://{closed}/{}", Receiver::KEY);
    administrator.add_webhook(
        &receiver,
        "closed",
        json!({"allProjects": true, "url": url}),
    );
    lab.with_script("submit --name first", "true").success();
    wait_until("a post hangs", || !receiver.posts("hangs").is_empty());

    lab.with_script("submit --name sweep --array 1-500", "exec sleep 600")
        .success();
    lab.cede(&["cancel", "sweep"]).success();
    let count = |post: &Value| post["count"].as_u64().unwrap();
    wait_until_eq("the endings that were told", 501, || {
        receiver.posts("good").iter().map(count).sum::<u64>()
    });
    assert!(receiver.posts("good").len() < 10);

    let shown = wait_until("the failures are shown, and the retry has worked", || {
        let all = administrator.get()["destinations"].clone();
        let of = |name: &str| {
            let mut undelivered = elements(&all["undelivered"]).iter();
            undelivered
                .find(|one| one["destination"]["name"] == name)
                .cloned()
        };
        match ["gone", "moved", "closed", "flaky"].map(of) {
            [Some(gone), Some(moved), Some(closed), None] => Ok([gone, moved, closed]),
            _ => Err(all.clone()),
        }
    });
    assert_eq!(
        shown.each_ref().map(|one| one["will_retry"] == true),
        [false, false, true]
    );
    assert_has(text(&shown[0]["reason"]), "it answered 404");
    assert_has(text(&shown[1]["reason"]), "follows no redirect");
    assert_eq!(receiver.posts("elsewhere"), [] as [Value; 0]);
    wait_until("the first post is made again, with its id", || {
        let posts = receiver.posts("flaky");
        posts.iter().skip(1).any(|post| *post == posts[0])
    });
    let member = caller(&lab, "--user member").get();
    assert_eq!(
        (&member["mine"]["undelivered"], &member["destinations"]),
        (&json!([]), &Value::Null)
    );

    // An edit keeps the URL unless it gives one.
    administrator.patch("/webhooks/gone", json!({"format": "Slack", "url": null}));
    let (status, refusal) = administrator.call("POST", "/webhooks/gone/test", Value::Null);
    assert_eq!(status, 502);
    assert_has(text(&refusal["message"]), "it answered 404");
    administrator.patch("/webhooks/gone", json!({"url": receiver.url("mended")}));
    administrator.must("POST", "/webhooks/gone/test", Value::Null);
    assert_has(text(&receiver.posts("mended")[0]["text"]), "This is a test");
    for (patch, field) in [
        (
            json!({"url": format!("ftp://127.0.0.1/{}", Receiver::KEY)}),
            "spec.url",
        ),
        (json!({"allProjects": false}), "spec.projects"),
        (
            json!({"allProjects": false, "projects": ["typo"]}),
            "spec.projects",
        ),
        (json!({"events": {"idel": true}}), "spec.events.idel"),
    ] {
        assert_eq!(administrator.refused_field("/webhooks/gone", patch), field);
    }
    administrator.must("DELETE", "/webhooks/moved", Value::Null);

    let read = |path| administrator.fetch("GET", path, Value::Null);
    let (_, audit) = read("/api/v1/audit");
    assert_has(
        &audit,
        r#""field":"spec.url","before":"(hidden)","after":"(replaced)""#,
    );
    assert_has(
        &audit,
        r#""action":"Delete","kind":"Webhook","name":"moved""#,
    );
    for path in [
        "/notifications",
        "/notifications/webhooks/good",
        "/audit",
        "/api/v1/audit.csv",
        "/metrics",
    ] {
        assert_eq!(read(path).0, 200, "{path}");
    }
    let file = std::fs::metadata(lab.data_dir.join("notifications.json")).unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);

    // A server that is told to end sends what it has gathered, and waits for no receiver.
    lab.with_script("run --name last", "true").success();
    wait_until("the loop has seen it end", || {
        read("/api/v1/jobs?limit=1").1.contains("job/last")
    });
    lab.daemon.signal(rustix::process::Signal::TERM);
    assert!(wait_until("it has ended", || lab.daemon.exit_status()).success());
    let last = receiver.items("good", "ended").pop().unwrap();
    assert_has(text(&last["workload"]), "job/last");
    assert_has(&lab.daemon.log(), "a notification is not delivered");
    assert_keeps_secrets(&lab.daemon.log());
}
