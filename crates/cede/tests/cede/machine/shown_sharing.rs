//! What the command line, the API and the metrics show of accounts and of users' text, and to whom.

use serde_json::{Value, json};

use super::Lab;
use crate::harness::{elements, http_client, text, wait_until};
use crate::{assert_has, assert_row};

fn add_tenant(lab: &Lab, name: &str, spec: &str) {
    let head = "apiVersion: cede.dev/v1alpha1\nkind: Tenant";
    let manifest = format!("{head}\nmetadata: {{name: {name}}}\nspec: {spec}");
    lab.with_input(&["apply", "-f", "-"], &manifest).success();
}

#[test]
fn the_tree_of_tenants_is_shown_whole_to_viewers_and_as_totals_to_members() {
    let lab = Lab::start(4);
    lab.settings("{fairShare: {enabled: true}}");
    lab.project(
        "vision",
        "{quota: {gpus: 0.5}, weight: 3, members: [{user: ada}]}",
    );
    lab.project(
        "speech",
        "{quota: {gpus: 1.5}, limit: {perUser: {gpus: 2}}}",
    );
    lab.project("ads", "{limit: {models: {MI300: 1}}}");
    add_tenant(&lab, "company", "{limit: {monthlyGpuHours: 100}}");
    add_tenant(
        &lab,
        "research",
        "{parent: company, projects: [vision, speech, later], limit: {gpus: 2}, viewers: [{group: leads}]}",
    );
    add_tenant(&lab, "interns", "{parent: research}");
    add_tenant(&lab, "sales", "{parent: company, projects: [ads]}");
    lab.submit_lasting("vision/train", "--gpus 2 --owner grace");
    lab.await_running(&["vision/train"]);
    lab.submit_lasting("vision/more", "--gpus 1");

    let waiter = wait_until("it has a reason", || {
        Some(lab.queue().remove(0)).filter(|row| row["reason"] == "QuotaExhausted")
    });
    let past_limit = "take tenant research past its limit of 2 GPUs";
    assert_has(text(&waiter["message"]), past_limit);
    let why = lab.cede(&["why", "more"]).success();
    assert_has(&why, past_limit);
    assert_has(&why, "when other work of the tenant ends");
    let train = lab.why("train");
    let research = json!({"kind": "tenant", "name": "research"});
    assert_eq!(train["inside_quota_of"], research);
    let submitter = text(&train["submitter"]);
    let row = format!("- vision/job/train grace {submitter} medium yes 2 tenant research");
    assert_row(&lab.cede(&["queue"]).success(), &row);

    let tree = lab.cede(&["tenants"]).success();
    assert_has(&tree, "\n  research/");
    assert_has(&tree, "\n    vision ");
    assert_row(&tree, "research/ all 2 2 2 0 1 1");
    assert_row(&tree, "vision all 0.5 - 2 1.5 1 1");
    assert_has(&tree, "of 100.0 GPU-hours");
    let missing = "It names project later, which does not exist yet.";
    assert_has(&tree, &format!("warning: tenant research: {missing}"));
    let projects = lab.cede(&["projects"]).success();
    assert_row(&projects, "speech research all 1.5 - 0 0");
    assert_row(&projects, "MI300 - 1 0 -");
    assert_has(
        &projects,
        "warning: ads: limit.models.MI300 matches no card",
    );
    assert_row(&lab.cede(&["capacity"]).success(), "research 2 2 2");

    let http = http_client(Vec::new()).build().unwrap();
    let get = |who: &[&str], path: &str| {
        let token = lab.cede(&[&["token"], who].concat()).success();
        let request = http.get(format!("http://{}{path}", lab.listen));
        request.bearer_auth(token.trim()).send().unwrap()
    };
    let api = |who, path: &str| -> Value { get(who, &format!("/api/v1{path}")).json().unwrap() };
    let (member, viewer) = (
        &["--user", "ada"][..],
        &["--user", "lin", "--group", "leads"][..],
    );
    let tree_of = |who| {
        let row = |row: &Value| {
            let totals = if row["totals_only"] == true { "*" } else { "" };
            format!("{}{}{totals}", row["depth"], text(&row["name"]))
        };
        Vec::from_iter(elements(&api(who, "/tenant-tree")["items"]).iter().map(row)).join(" ")
    };
    assert_eq!(
        tree_of(&[]),
        "0company 1research 2speech 2vision 2interns 1sales 2ads"
    );
    assert_eq!(
        tree_of(viewer),
        "0company* 1research 2speech 2vision 2interns"
    );
    assert_eq!(tree_of(member), "0company* 1research* 2vision");
    for path in [
        "/tenant-tree",
        "/tenants",
        "/projects",
        "/capacity",
        "/overview",
    ] {
        let seen = api(member, path).to_string();
        for hidden in ["sales", "interns", "leads", missing] {
            assert!(!seen.contains(hidden), "{path} shows {hidden}: {seen}");
        }
    }
    let warnings = api(viewer, "/overview")["warnings"].to_string();
    assert_has(&warnings, &format!("Tenant research: {missing}"));
    let page = |who, path| get(who, path).status().as_u16();
    assert_eq!(page(member, "/tenants/research"), 200);
    assert_eq!(page(member, "/tenants/research/settings/viewers"), 404);
    assert_eq!(page(viewer, "/tenants/research/settings/viewers"), 200);
    assert_eq!(page(viewer, "/tenants/sales"), 404);
    assert_eq!(page(viewer, "/new-tenant"), 403);

    let metrics = get(&[], "/metrics").text().unwrap();
    for series in [
        r#"cede_tenant_gpus{tenant="research",state="limit"} 2.0"#,
        r#"cede_tenant_gpus{tenant="company",state="used"} 2.0"#,
        r#"cede_tenant_month_gpu_seconds{tenant="company",state="budget"} 360000.0"#,
        r#"cede_tenant_workloads{tenant="research",state="waiting"} 1.0"#,
        r#"cede_tenant_recent_borrowing_gpu_seconds{tenant="research"} 0.0"#,
        r#"cede_project_gpus{project="vision",state="borrowed"} 1.5"#,
        r#"cede_project_model_gpus{project="ads",model="MI300",state="limit"} 1.0"#,
        r#"cede_project_weight{project="vision"} 3.0"#,
        r#"cede_workloads{project="vision",state="running"} 1.0"#,
    ] {
        assert_has(&metrics, series);
    }
}

/// A page of the console or of the API, as the administrator gets it.
fn fetch(lab: &Lab, path: &str) -> String {
    let (http, token) = (
        http_client(Vec::new()).build().unwrap(),
        lab.cede(&["token"]).success(),
    );
    let request = http.get(format!("http://{}{path}", lab.listen));
    let response = request.bearer_auth(token.trim()).send().unwrap();
    response.error_for_status().unwrap().text().unwrap()
}

#[test]
fn room_that_is_held_for_a_preemptor_is_not_in_use() {
    let lab = Lab::start(8);
    lab.project("a", "{quota: {gpus: 8}}");
    let stubborn = "trap '' TERM; echo ready; until [ -e a-low.done ]; do sleep 0.05; done";
    lab.submit("a/low", "--gpus 8 --priority low --grace 10m", stubborn);
    lab.log("a/job/low", 1);
    lab.submit_lasting("a/high", "--gpus 3 --priority high");
    let status = wait_until("room is held", || {
        let status = lab.cede(&["projects", "-o", "json"]).json()[0]["status"].clone();
        if status["held"]["gpus"] == 3 {
            Ok(status)
        } else {
            Err(status)
        }
    });
    assert_eq!(
        [&status["used"]["gpus"], &status["borrowed"]["gpus"]],
        [&json!(8), &Value::Null]
    );
    let projects = lab.cede(&["projects"]).success();
    assert_row(&projects, "PROJECT GPU QUOTA LIMIT USED BORROWED HELD");
    assert_row(&projects, "a 8 - 8 0 3");
    assert_has(
        &lab.cede(&["why", "high"]).success(),
        "8 GPUs in use, and 3 GPUs held; quota 8 GPUs",
    );
    assert_row(&lab.cede(&["capacity"]).success(), "all 8 8 8 0 0 0 0");
    assert_has(&fetch(&lab, "/projects"), "<td>8<small>and 3 held</small>");
    let metrics = fetch(&lab, "/metrics");
    assert_has(
        &metrics,
        r#"cede_project_gpus{project="a",state="used"} 8.0"#,
    );
    assert_has(
        &metrics,
        r#"cede_project_gpus{project="a",state="held"} 3.0"#,
    );
    lab.finish("a/low");
}

#[test]
fn text_that_could_mislead_is_refused_when_new_and_spelt_out_when_shown() {
    let lab = Lab::start(1);
    lab.project("a", "{quota: {gpus: 1}}");
    let submit = |flag, value| {
        lab.cede(&[
            "submit", "-p", "a", "--gpus", "1", flag, value, "--", "true",
        ])
    };
    let (class, persian) = ("c".repeat(100_000), "علی\u{200c}رضا");
    assert_has(
        &submit("--priority", &class).failure(),
        "it has 100000 characters",
    );
    assert_has(
        &submit("--owner", "ada\u{202e}").failure(),
        "character 4 is U+202E",
    );
    lab.cede(&["reserve", "--name", "r", "-p", "a", "--gpus", "1"])
        .success();
    let accept =
        |workload, risk| lab.cede(&["override", "r", "--workload", workload, "--risk", risk]);
    for risk in ["late\u{1b}[2J", "late\u{202e}"] {
        assert_has(
            &accept("a/job/x", risk).failure(),
            "spec.overrides[0].risk: character 5 is U+",
        );
    }
    accept("a/job/x", persian).success();
    assert_has(&lab.cede(&["audit"]).success(), persian);

    // A user's name comes from outside cede, so it cannot be refused.
    let (user, spelt) = ("eve\u{202e}", "eve\\u{202e}");
    let token = lab.cede(&["token", "--user", user, "--admin"]).success();
    let http = http_client(Vec::new()).build().unwrap();
    let request = http.delete(format!("http://{}/api/v1/reservations/r", lab.listen));
    request
        .bearer_auth(token.trim())
        .send()
        .unwrap()
        .error_for_status()
        .unwrap();
    let json = wait_until("the deletion is in the audit log", || {
        let json = lab.cede(&["audit", "-o", "json"]).success();
        if json.contains("\"eve\\u202e\"") {
            Ok(json)
        } else {
            Err(json)
        }
    });
    let shown = [
        lab.cede(&["audit"]).success(),
        lab.cede(&["audit", "-o", "csv"]).success(),
        lab.cede(&["why", user]).failure(),
        fetch(&lab, "/audit"),
    ];
    for text in &shown {
        assert_has(text, spelt);
    }
    for text in shown.iter().chain([&json, &lab.daemon.log()]) {
        assert!(!text.contains('\u{202e}'), "{text}");
    }
}
