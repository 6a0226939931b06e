//! `cede usage`, its routes and its page.

use serde_json::{Value, json};

use super::Lab;
use crate::assert_has;
use crate::harness::{elements, http_client, text, wait_until};

fn usage(lab: &Lab, by: &str) -> Value {
    let args = ["usage", "--since", "1d", "--by", by, "-o", "json"];
    wait_until("the history has caught up", || {
        let output = lab.cede(&args);
        output.status.success().then(|| output.json())
    })
}

fn labels(report: &Value) -> Vec<&str> {
    let rows = elements(&report["rows"]).iter();
    rows.map(|row| text(&row["label"])).collect()
}

#[test]
fn usage_adds_up_across_a_restart_and_a_member_sees_only_their_own() {
    let mut lab = Lab::start(8);
    lab.project("a", "{quota: {gpus: 1}, members: [{user: member-a}]}");
    lab.project("b", "{quota: {gpus: 2}}");
    let http = http_client(Vec::new()).build().unwrap();
    let created = http
        .post(format!("http://{}/api/v1/tenants", lab.listen))
        .bearer_auth(lab.cede(&["token"]).success().trim())
        .json(&json!({"metadata": {"name": "lab"}, "spec": {"projects": ["a"]}}));
    assert_eq!(created.send().unwrap().status(), 201);
    assert_has(&lab.cede(&["usage"]).success(), "No GPU was held");
    lab.submit_lasting("a/ends-unseen", "--gpus 6");
    lab.submit_lasting("b/ends", "--gpus 2");
    let pid = lab.log("ends-unseen", 1)[0].clone();
    lab.log("ends", 1);
    wait_until("it has borrowed enough to show", || {
        usage(&lab, "project")["total"]["borrowed_gpu_hours"].as_f64() > Some(0.0)
    });
    lab.daemon.kill();
    lab.finish("a/ends-unseen");
    wait_until("it has ended", || {
        !super::is_alive(pid.split(' ').next().unwrap())
    });
    lab.daemon.restart();
    lab.await_server();
    lab.finish("b/ends");
    lab.await_running(&[]);

    lab.settings("{prices: {MI300X: 2.5}}");
    let unpriced = lab.cede(&["usage", "--since", "1d", "-o", "csv"]);
    assert_has(&unpriced.stderr, "no price in the Settings: virtual.");
    lab.cede(&["delete", "settings", "cede"]).success();
    lab.settings("{prices: {Virtual: 3600}}");
    let [by_tenant, by_project, by_user, by_model] =
        ["tenant", "project", "user", "model"].map(|by| usage(&lab, by));
    assert_eq!(labels(&by_tenant), ["lab", "(no tenant)"]);
    assert_eq!(
        (labels(&by_user).len(), labels(&by_model)),
        (1, vec!["virtual"])
    );
    let total = &by_project["total"];
    assert_eq!(
        [&by_tenant["total"], &by_user["total"], &by_model["total"]],
        [total; 3]
    );
    let seconds = total["held_gpu_milliseconds"].as_f64().unwrap() / 1000.0;
    assert!(
        (total["cost"].as_f64().unwrap() - seconds).abs() < 0.02,
        "{total}"
    );

    let this_month = lab.cede(&["usage", "-o", "json"]).json();
    let projects = lab.cede(&["projects", "-o", "json"]).json();
    for row in elements(&this_month["rows"]) {
        let mut projects = elements(&projects).iter().map(|one| &one["status"]);
        let project = projects.find(|one| one["name"] == row["name"]).unwrap();
        assert_eq!(
            row["held_gpu_milliseconds"],
            project["month_used_gpu_milliseconds"]
        );
    }
    let table = lab
        .cede(&["usage", "--since", "yesterday", "--by", "Tenant"])
        .success();
    assert_has(&table, "RESERVED UNUSED   COST");
    assert_has(
        &lab.cede(&["usage", "--since", "01/02/2027"]).failure(),
        "write the year first",
    );

    assert_has(
        &lab.cede(&["usage", "--tenant", "lba"]).failure(),
        "there is no tenant named lba",
    );

    let token = lab.cede(&["token", "--user", "member-a"]).success();
    let get = |path: &str| {
        let request = http.get(format!("http://{}{path}", lab.listen));
        request.bearer_auth(token.trim()).send().unwrap()
    };
    let own: Value = get("/api/v1/usage/hours?since=1d&by=tenant")
        .json()
        .unwrap();
    assert_eq!(own["rows"], json!([by_tenant["rows"][0]]));
    assert_eq!(get("/api/v1/usage/hours?project=b").status(), 403);
    let csv = get("/api/v1/usage/hours.csv?since=1d").text().unwrap();
    let firsts = csv.lines().map(|line| line.split(',').next().unwrap());
    assert_eq!(Vec::from_iter(firsts), ["project", "a"]);
    let page = get("/usage?since=1d&by=model&month=").text().unwrap();
    assert_has(&page, "<td>virtual</td>");
    assert_has(&page, "/api/v1/usage/hours.csv?since=1d&amp;by=model\"");
    assert_has(
        &get("/usage?since=%3Cb%3E").text().unwrap(),
        "cannot read &quot;&lt;b&gt;",
    );
}
