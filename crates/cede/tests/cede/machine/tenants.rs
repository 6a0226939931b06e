//! Tenants on one machine.

use serde_json::{Value, json};

use super::Lab;
use crate::assert_has;
use crate::harness::{Tenant, http_client, text, wait_until};

#[test]
fn tenants_are_applied_enforced_viewed_and_kept_over_a_restart() {
    let mut lab = Lab::start(4);
    lab.project("a", "{quota: {gpus: 0.5}}");
    lab.project("b", "{}");
    let apply = |tenants: &[Tenant]| {
        let file = Vec::from_iter(tenants.iter().map(Tenant::to_string)).join("\n");
        lab.with_input(&["apply", "-f", "-"], &file)
    };
    let applied = apply(&[Tenant::new("old", &["a", "typo"])]);
    assert_has(&applied.stderr, "Tenant old: It names project typo");
    let twice = [Tenant::new("harmless", &[]), Tenant::new("new", &["a"])];
    assert_has(
        &apply(&twice).failure(),
        "in tenant new, since it is in tenant old",
    );
    assert_has(
        &lab.cede(&["delete", "tenant", "harmless"]).failure(),
        "no Tenant named harmless",
    );
    // The project joins one tenant before, in the file, it leaves the other.
    let terms =
        json!({"limit": {"gpus": 3, "monthlyGpuHours": "1m"}, "viewers": [{"user": "lead"}]});
    apply(&[
        Tenant::new("new", &["a", "b"]).spec(terms),
        Tenant::new("old", &[]),
    ])
    .success();

    lab.submit_lasting("a/first", "--gpus 3");
    lab.submit_lasting("b/second", "");
    lab.await_running(&["a/first"]);
    let reason = |lab: &Lab| text(&lab.why("second")["message"]).to_lowercase();
    assert_has(&reason(&lab), "tenant new");

    let (http, api) = (
        http_client(Vec::new()).build().unwrap(),
        format!("http://{}/api/v1", lab.listen),
    );
    let token = lab.cede(&["token", "--user", "lead"]).success();
    let ask = |method: &str, path: &str| {
        let request = http.request(method.parse().unwrap(), format!("{api}{path}"));
        request.bearer_auth(token.trim()).send().unwrap()
    };
    let answers = [
        ("GET", "/workloads/a/job/first"),
        ("GET", "/tenants/old"),
        ("POST", "/workloads/a/job/first/suspend"),
        ("DELETE", "/tenants/new"),
    ];
    assert_eq!(
        answers.map(|(method, path)| ask(method, path).status()),
        [200, 404, 403, 403]
    );
    wait_until("the budget is spent", || {
        let tenant: Value = ask("GET", "/tenants/new").json().unwrap();
        tenant["status"]["warnings"]
            .to_string()
            .contains("It has spent")
    });
    lab.finish("a/first");
    assert_eq!(lab.exit_code("first"), 3);

    lab.daemon.restart();
    lab.await_server();
    assert_has(&reason(&lab), "tenant new has spent");
    lab.cede(&["delete", "tenant", "new"]).success();
    lab.await_running(&["b/second"]);
    assert_eq!(ask("GET", "/workloads/b/job/second").status(), 403);
}
