//! `cede convert kueue`.

use cede_api::manifest;
use serde_json::{Value, json};

use crate::harness::{Job, Node, Output, cede, cede_command, elements, run, text};
use crate::kubernetes::merged;
use crate::{assert_has, repository};

pub const EVERY_FIELD: &str = include_str!("fuzz/samples/kueue.yaml");
const GPU: &str = "amd.com/gpu";

pub fn convert(input: impl ToString) -> Output {
    run(
        cede_command().args(["convert", "kueue", "-"]),
        &input.to_string(),
    )
}

/// The specs by kind and name, without their descriptions, and the notes.
fn converted(input: impl ToString) -> (Value, String) {
    let output = convert(input);
    let notes = output.stderr.clone();
    let documents = manifest::read("output", output.success().as_bytes()).unwrap();
    let specs = documents.iter().map(|one| {
        let spec = match &one.value["spec"] {
            Value::Null => one.value["value"].clone(),
            spec => merged(spec.clone(), json!({"description": null})),
        };
        (format!("{} {}", one.kind(), one.name()), spec)
    });
    (specs.collect(), notes)
}

/// The object and the field of each note.
fn noted(notes: &str) -> Vec<String> {
    let (mut object, mut places) = ("", Vec::new());
    for line in notes.lines().skip(1) {
        match line.strip_prefix("  ") {
            Some(note) if note.starts_with(char::is_uppercase) => places.push(object.into()),
            Some(note) => places.push(format!("{object} {}", note.split(": ").next().unwrap())),
            None => object = line,
        }
    }
    places.dedup();
    places
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn flavor(name: &str, product: &str) -> Value {
    let labels = json!({"nodeLabels": {"amd.com/gpu.product-name": product}});
    object("ResourceFlavor", name, labels)
}

/// With each flavor's nominal quota and borrowing limit of GPUs.
fn queue(name: &str, cohort: &str, gpus: &[(&str, u32, Option<u32>)]) -> Value {
    let flavors = gpus.iter().map(|(flavor, nominal, limit)| {
        json!({"name": flavor, "resources": [{"name": GPU, "nominalQuota": nominal, "borrowingLimit": limit}]})
    });
    let groups = json!([{"coveredResources": [GPU], "flavors": Value::from_iter(flavors)}]);
    let spec = json!({"cohortName": cohort, "namespaceSelector": {}, "resourceGroups": groups});
    object("ClusterQueue", name, spec)
}

fn local(namespace: &str, queue: &str) -> Value {
    let local = object("LocalQueue", queue, json!({"clusterQueue": queue}));
    merged(local, json!({"metadata": {"namespace": namespace}}))
}

#[test]
fn the_manuals_example_is_what_the_command_prints() {
    let page = std::fs::read_to_string(repository().join("docs/from-kueue.md")).unwrap();
    let example = repository().join("examples/kueue.yaml");
    let output = cede(&["convert", "kueue", example.to_str().unwrap()]);
    assert_has(&page, &format!("```text\n{}```", output.stderr));
    assert_has(&page, &format!("```yaml\n{}```", output.success()));
}

#[test]
fn the_notes_may_go_unread() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = cede_command();
    command.args(["convert", "kueue"]);
    command.arg(repository().join("examples/kueue.yaml"));
    assert!(command.stderr(writer).output().unwrap().status.success());
}

#[test]
fn every_field_is_carried_over_or_noted() {
    let (specs, notes) = converted(EVERY_FIELD);
    let amd = "AMD_Instinct_MI300X_OAM";
    let expected = json!({
        "PriorityClass urgent": 10000,
        "Tenant company": {
            "quota": {"cpu": "80.5", "memory": "640Gi", "models": {"A100": "3.143", amd: 12}},
            "limit": {"cpu": "80.5", "memory": "640Gi", "gpus": "15.143", "models": {"A100": "3.143", amd: 12}},
        },
        "Tenant research": {
            "parent": "company", "projects": ["vision"], "weight": "2.5",
            "quota": {"cpu": "64.5", "memory": "512Gi", "models": {amd: 8}},
            "limit": {"gpus": 10, "models": {amd: 10}},
        },
        "Tenant product-shared": {
            "parent": "company", "projects": ["ads", "search"],
            "quota": {"cpu": 16, "memory": "128Gi", "models": {"A100": "3.143"}},
            "limit": {"gpus": "4.143", "models": {"A100": "4.143", amd: 0}},
        },
        "Project ads": {"weight": "0.001"},
        "Project search": {"limit": {"workloads": 0}},
        "Project vision": {
            "quota": {"cpu": "64.5", "memory": "512Gi", "models": {amd: 8}},
            "limit": {"cpu": "96.5", "memory": "1Ti", "models": {"A100": 0}},
        },
    });
    assert_eq!(specs, expected, "{specs:#}");
    let places = [
        "ClusterQueue product.shared",
        "ClusterQueue product.shared spec.namespaceSelector",
        "ClusterQueue product.shared spec.preemption",
        "ClusterQueue product.shared spec.resourceGroups",
        "ClusterQueue product.shared spec.resourceGroups[0].flavors[0].resources[3].nominalQuota",
        "ClusterQueue vision spec.admissionChecks",
        "ClusterQueue vision spec.queueingStrategy",
        "ClusterQueue vision spec.resourceGroups[0].flavors[0].resources[2].name",
        "ClusterQueue vision spec.resourceGroups[1].flavors[0].resources[0].lendingLimit",
        "Cohort research spec.fairSharing.weight",
        "LocalQueue ads/main spec.fairSharing.weight",
        "LocalQueue guests/main spec.clusterQueue",
        "LocalQueue search/main spec.stopPolicy",
        "ResourceFlavor a100 spec.nodeLabels",
        "ResourceFlavor a100 spec.tolerations",
        "ResourceFlavor a100 spec.topologyName",
    ];
    assert_eq!(noted(&notes), places, "{notes}");
}

#[test]
fn work_starts_as_far_as_kueue_would_have_admitted_it() {
    let held = json!({"spec": {"stopPolicy": "Hold"}});
    let accounts = convert(json!([
        flavor("new", "MI300X"),
        flavor("old", "MI250"),
        queue("bounded", "one", &[("new", 1, Some(1))]),
        queue("lender", "one", &[("new", 3, None), ("old", 3, None)]),
        queue("open", "two", &[("old", 1, None)]),
        queue("unused", "two", &[("old", 2, None)]),
        queue("alone", "", &[("old", 1, None)]),
        merged(queue("held", "", &[("old", 1, None)]), held),
        local("a", "bounded"),
        local("b", "open"),
        local("c", "alone"),
        local("d", "held"),
    ]));
    let node = |name, model| {
        Node::new(name)
            .gpus(16)
            .label("amd.com/gpu.product-name", model)
    };
    let mut dump: Vec<Value> = vec![node("n1", "MI300X").into(), node("n2", "MI250").into()];
    for project in ["a", "b", "c", "d"] {
        dump.extend((0..5).map(|number| Job::new(&format!("{project}/x{number}")).gpus(1).into()));
    }
    let input = format!("{}---\n{}", accounts.success(), Value::from(dump));
    let plan = run(
        cede_command().args(["plan", "-f", "-", "-o", "json"]),
        &input,
    )
    .json();
    let start = |one: &Value| {
        format!(
            "{} {}",
            &text(&one["workload"])[..1],
            text(&one["nodes"][0])
        )
    };
    let mut starts = Vec::from_iter(elements(&plan["start"]).iter().map(start));
    starts.sort();
    assert_eq!(
        starts,
        ["a n1", "a n1", "b n2", "b n2", "b n2", "c n2"],
        "{plan:#}"
    );
}

#[test]
fn a_namespace_with_several_queues_is_one_project_and_no_quota_is_lost() {
    let (specs, notes) = converted(json!([
        object("ResourceFlavor", "any", json!(null)),
        queue("day", "all", &[("any", 4, Some(2))]),
        queue("night", "all", &[("any", 2, None)]),
        queue("all", "all", &[("any", 8, None)]),
        local("a", "day"),
        local("a", "night"),
        local("a", "all"),
        local("no", "all"),
        local("1e3", "all"),
        local("b", "gone"),
    ]));
    let expected = json!({
        "Tenant all": {"projects": ["a"], "limit": {"gpus": 14}},
        "Tenant all-2": {"parent": "all", "projects": ["1e3", "no"], "quota": {"gpus": 8}},
        "Project a": {"quota": {"gpus": 6}},
        "Project no": {},
        "Project 1e3": {},
    });
    assert_eq!(specs, expected, "{specs:#}");
    for place in [
        "ClusterQueue night",
        "ClusterQueue day spec.resourceGroups[0].flavors[0].resources[0].borrowingLimit",
        "LocalQueue a/all spec.clusterQueue",
        "LocalQueue b/gone spec.clusterQueue",
    ] {
        assert!(
            noted(&notes).iter().any(|one| one == place),
            "{place} in {notes}"
        );
    }
}

#[test]
fn models_are_kept_apart_only_where_each_flavor_names_one() {
    let (specs, _) = converted(json!([
        flavor("short", "MI300X"),
        flavor("spelt", "mi300x"),
        flavor("long", "Instinct-MI300X-OAM"),
        object("ResourceFlavor", "any", json!({})),
        queue("a", "", &[("short", 1, None), ("spelt", 2, None)]),
        queue("b", "", &[("long", 4, None), ("any", 8, None)]),
        local("a", "a"),
        local("b", "b"),
    ]));
    // A limit of 0 under the longer name would keep `a` off its own cards.
    let limit = json!({"gpus": 3, "models": {"MI300X": 3, "Instinct-MI300X-OAM": 3}});
    let expected = json!({
        "Project a": {"quota": {"models": {"MI300X": 3}}, "limit": limit},
        "Project b": {"quota": {"gpus": 12}, "limit": {"gpus": 12}},
    });
    assert_eq!(specs, expected, "{specs:#}");
}

#[test]
fn a_cohort_does_not_ration_what_one_of_its_queues_leaves_out() {
    let cpu = json!({"name": "any", "resources": [{"name": "cpu", "nominalQuota": 8}]});
    let groups = json!([{"coveredResources": ["cpu"], "flavors": [cpu]}]);
    let (specs, notes) = converted(json!([
        merged(
            queue("a", "all", &[]),
            json!({"spec": {"resourceGroups": groups}})
        ),
        queue("b", "all", &[("any", 4, None)]),
        local("a", "a"),
        local("b", "b"),
    ]));
    let expected = json!({
        "Tenant all": {"projects": ["a", "b"], "limit": {"gpus": 4}},
        "Project a": {"quota": {"cpu": 8, "gpus": 0}, "limit": {"gpus": 0}},
        "Project b": {"quota": {"gpus": 4}},
    });
    assert_eq!(specs, expected, "{specs:#}");
    for words in [
        "all does not ration cpu",
        "its limit.gpus is 0",
        "any is not in the input",
    ] {
        assert_has(&notes, words);
    }
}

#[test]
fn a_system_namespace_is_no_project_and_a_new_default_priority_is_noted() {
    let medium = object("WorkloadPriorityClass", "medium", Value::Null);
    let (specs, notes) = converted(json!([
        flavor("mi300", "MI300X"),
        queue("q", "all", &[("mi300", 4, None)]),
        local("a", "q"),
        local("kube-system", "q"),
        merged(medium, json!({"value": 1000})),
    ]));
    let made = Vec::from_iter(specs.as_object().unwrap().keys());
    assert_eq!(made, ["PriorityClass medium", "Project a", "Tenant all"]);
    assert_has(&notes, "Were kube-system a project");
    assert_has(&notes, "the value 1000, where Kueue gave it 0");
}

#[test]
fn bad_input_is_refused_with_its_place_and_its_fix() {
    let example = std::fs::read_to_string(repository().join("examples/kueue.yaml")).unwrap();
    let with = |good, bad| example.replacen(good, bad, 1);
    let cohort = |name, parent| object("Cohort", name, json!({"parentName": parent}));
    for (input, words) in [
        (
            with("Name: research", "Name: Research"),
            "line 11: ClusterQueue vision-gpus: spec.cohortName: this is no name",
        ),
        (
            with("borrowingLimit", "borowingLimit"),
            "line 22: ClusterQueue vision-gpus: spec.resourceGroups[0].flavors[0].resources[0].borowingLimit: there is no such field; did you mean borrowingLimit?",
        ),
        (
            with("Quota: 16", "Quota: -1"),
            "nominalQuota: \"-1\" is negative",
        ),
        (
            with("[nvidia.com/gpu]", "[cpu]"),
            "cpu is among the coveredResources",
        ),
        (
            with("v1beta2", "v2"),
            "apiVersion: cede reads kueue.x-k8s.io/v1beta1",
        ),
        (
            with("kind: ClusterQueue", "kind: Clusterqueue"),
            "write ClusterQueue",
        ),
        (
            with(", namespace: vision", ""),
            "metadata.namespace: it is missing",
        ),
        (
            with("namespace: vision", "namespace: a.b"),
            "a project's name is its namespace's",
        ),
        (
            with("{name: speech-gpus}", "{name: vision-gpus}"),
            "at standard input, line 7; remove one",
        ),
        (
            json!([cohort("a", "b"), cohort("b", "a")]).to_string(),
            "since b is beneath a",
        ),
        (
            json!([local("a", "b")]).to_string(),
            "holds no ClusterQueue",
        ),
    ] {
        let output = convert(input);
        assert_eq!(output.stdout, "");
        assert_has(&output.failure(), words);
    }
}
