//! Tenants on a cluster: what is refused, who may read, and what outlasts the server.

use serde_json::{Value, json};

use super::World;
use crate::assert_has;
use crate::harness::{
    Cluster, Job, Node, Pods, Project, Tenant, User, elements, run, wait_until, wait_until_eq,
};

#[track_caller]
fn await_warning(world: &World, tenant: &str, words: &str) {
    wait_until(&format!("{tenant} warns that {words}"), || {
        let warnings = world.get("tenant", tenant)["status"]["warnings"].to_string();
        warnings.contains(words).then_some(()).ok_or(warnings)
    });
}

#[test]
fn a_bad_tenant_is_refused_or_warned_of_and_viewers_follow_the_tree() {
    let world = World::new(&[], &[("b", 0)]);
    world.add_node(
        Node::new("n1")
            .gpus(4)
            .label("amd.com/gpu.product-name", "MI300X"),
    );
    world.add_project(
        Project::new("a")
            .quota("gpus", 0.5)
            .spec(json!({"weight": 0.5})),
    );
    let terms = json!({"quota": {"gpus": 0.25}, "limit": {"models": {"MI30X": 1.5}}});
    let lab = Tenant::new("lab", &["a", "later"]).under("l4").spec(terms);
    let viewers = json!({"viewers": [{"group": "visitors"}]});
    let mut file = format!("{lab}\n---\n{}", Tenant::new("l1", &[]).spec(viewers));
    for level in 2..=4 {
        let tenant = Tenant::new(&format!("l{level}"), &[]).under(&format!("l{}", level - 1));
        file += &format!("\n---\n{tenant}");
    }
    let mut apply = world.admin().command(env!("CARGO_BIN_EXE_cede"));
    let applied = run(apply.args(["apply", "-f", "-"]), &file);
    for words in [
        "It names project later, which does not exist yet",
        "quota.gpus is 0.25 GPUs, and the quotas beneath it add up to 0.5 GPUs",
        "limit.models.MI30X matches no card; the nearest is MI300X",
    ] {
        assert_has(&applied.stderr, &format!("Warning: Tenant lab: {words}"));
        await_warning(&world, "lab", words);
    }
    assert!(!applied.stderr.contains("tenant l4"), "{}", applied.stderr);

    let other = || Tenant::new("other", &[]);
    let refusals: [(Value, &str); 7] = [
        (
            Tenant::new("l1", &[]).under("lab").into(),
            "tenant l1 cannot be beneath lab, since lab is beneath l1",
        ),
        (
            other().under("lab").into(),
            "tenant other beneath lab would make more than 5 levels",
        ),
        (
            Tenant::new("other", &["a"]).into(),
            "project a cannot be in tenant other, since it is in tenant lab",
        ),
        (
            other().spec(json!({"weight": 0})).into(),
            "spec.weight: a weight is above 0",
        ),
        (
            other().spec(json!({"quota": {"gpus": -0.5}})).into(),
            "is negative",
        ),
        (
            Project::new("a").quota("gpus", "lots").into(),
            "is not a quantity",
        ),
        (
            Project::new("a").limit("gpus", json!({"MI300X": 1})).into(),
            "spec.limit.gpus: ",
        ),
    ];
    for (manifest, words) in refusals {
        assert_has(&world.admin().apply(manifest).failure(), words);
    }

    world.run([Job::new("a/train").gpus(1), Job::new("b/other").gpus(1)]);
    wait_until_eq("what the top tenant borrows", json!([0.5, 1, 0.5]), || {
        let status = &world.get("tenant", "l1")["status"];
        json!([
            status["quotaGpus"],
            status["borrowed"]["gpus"],
            status["borrowed"]["exactGpus"]
        ])
    });
    let viewer = world.as_user(User::OUTSIDER);
    let may = |verb, kind, project| {
        viewer
            .kubectl(&["auth", "can-i", verb, kind, "-n", project])
            .status
            .success()
    };
    let await_queue = |expected: &str| {
        wait_until_eq("what the viewer sees", json!([expected]), || {
            let rows = viewer.cede(&["queue", "-o", "json"]).stdout;
            let rows: Value = serde_json::from_str(&rows).unwrap_or_default();
            Value::from_iter(elements(&rows).iter().map(|row| row["workload"].clone()))
        })
    };
    await_queue("a/job/train");
    assert!(may("list", "jobs", "a") && !may("create", "jobs", "a") && !may("get", "secrets", "a"));
    assert_has(
        &viewer.cede(&["suspend", "a/job/train"]).failure(),
        "forbidden",
    );
    let url = world.server.url("/api/v1/tenants/lab");
    let read = world
        .server
        .http
        .get(&url)
        .bearer_auth(&viewer.token)
        .send();
    assert_eq!(
        read.unwrap().json::<Value>().unwrap()["spec"]["parent"],
        "l4"
    );
    let patch = |token: &str, spec: Value| {
        let request = world.server.http.patch(&url).bearer_auth(token);
        request
            .json(&json!({"spec": spec}))
            .send()
            .unwrap()
            .status()
    };
    let admin = world.admin().token;
    assert_eq!(patch(&viewer.token, json!({"weight": 9})), 403);
    assert_eq!(patch(&admin, json!({"parent": "lab"})), 422);
    assert_eq!(patch(&admin, json!({"projects": ["b"]})), 200);
    await_queue("b/job/other");
    assert!(!may("list", "jobs", "a"));

    world.cede(&["delete", "tenant", "l2"]).success();
    wait_until("the binding is gone", || {
        world.get("rolebinding", "b/cede-viewers").is_null()
    });
    await_warning(&world, "l3", "It names tenant l2");
    assert_eq!(world.running_jobs(), ["a/train", "b/other"]);
    wait_until_eq("the audit log's entries on tenants", 7, || {
        let entries = world.json(&["audit"]);
        elements(&entries)
            .iter()
            .filter(|entry| entry["kind"] == "Tenant")
            .count()
    });
}

#[test]
fn a_tenants_meter_outlasts_a_restart_and_breaking_a_tenant_stops_nothing() {
    let mut world = World::new(&[8], &[("a", 0), ("b", 0)]);
    world.set(json!({"fairShare": {"enabled": true}}));
    // 3.6 GPU-seconds.
    world.create(Tenant::new("spent", &["a"]).spec(json!({"limit": {"monthlyGpuHours": "1m"}})));
    world.create(Tenant::new("broken", &["b"]));
    wait_until("both are in force", || {
        world.get("project", "b")["status"]["tenants"] == json!(["broken"])
    });
    world.run([Job::new("a/first").gpus(4), Job::new("b/steady").gpus(1)]);
    let pod =
        |world: &World| world.running(&Pods::of_job("b/steady"))[0]["metadata"]["uid"].clone();
    let first_pod = pod(&world);
    await_warning(&world, "spent", "It has spent");
    assert_has(
        &world.await_event("default/spent", "BudgetLow"),
        "Tenant spent has used",
    );
    world.finish_job("a/first");
    let meter = wait_until("the end is on the stored meter", || {
        let meter = world.get("tenant", "spent")["status"]["meter"].clone();
        if meter["gpus"] == 0 {
            Ok(meter)
        } else {
            Err(meter)
        }
    });
    assert!(meter["recentBorrowing"].as_u64() > Some(3000), "{meter}");

    world.server.kill();
    world.patch("tenant", "broken", json!({"spec": {"weight": "heavy"}}));
    world.create(Tenant::new("rival", &["a"]));
    world.server.restart();
    world.create(Job::new("a/second").gpus(1));
    assert_has(
        &world.await_reason("a/job/second", "QuotaExhausted"),
        "Tenant spent has spent",
    );
    let request = world
        .server
        .http
        .get(world.server.url("/api/v1/tenants/spent"));
    let read: Value = request
        .bearer_auth(world.admin().token)
        .send()
        .unwrap()
        .json()
        .unwrap();
    assert!(
        read["status"]["recent_borrowing_gpu_milliseconds"].as_u64() > Some(3000),
        "{read}"
    );
    await_warning(&world, "broken", "It cannot be read: spec.weight");
    await_warning(&world, "rival", "since it is in tenant spent");
    assert_has(&world.cede(&["doctor"]).stdout, "tenant/broken");

    assert_eq!(world.events("default/spent").len(), 1);

    world.delete("tenant", "spent");
    world.await_phase("a/job/second", "Running");
    assert_eq!(pod(&world), first_pod);
}

#[test]
fn a_server_schedules_without_the_definition_of_tenants_and_follows_them_once_it_is_there() {
    let cluster = Cluster::dedicated();
    cluster.add_node(Node::new("n1").gpus(4));
    cluster.install_cede();
    // What the release before tenants installed.
    cluster.kubectl(&["delete", "crd/tenants.cede.dev", "clusterrole/cede-viewer"]);
    let role = cluster.get("clusterrole", "cede-scheduler")["rules"].to_string();
    let role = role
        .replace("tenants", "projects")
        .replace("cede-viewer", "cede-member");
    let rules: Value = serde_json::from_str(&role).unwrap();
    cluster.patch("clusterrole", "cede-scheduler", json!({"rules": rules}));
    let world = World {
        server: cluster.serve(&[]),
        cluster,
    };
    world.add_project(Project::new("a"));
    world.run([Job::new("a/first").gpus(1)]);
    world.await_usage("a", 1);
    assert_has(&world.cede(&["doctor"]).stdout, "tenants.cede.dev");

    world.install_cede();
    world.create(Tenant::new("lab", &["a"]).spec(json!({"limit": {"gpus": 1}})));
    wait_until("it has a status", || {
        world.get("tenant", "lab")["status"]["running"] == 1
    });
    world.create(Job::new("a/second").gpus(1));
    assert_has(
        &world.await_reason("a/job/second", "QuotaExhausted"),
        "tenant lab",
    );
}
