//! Files of objects, as `cede plan` and `cede convert` read them.

use std::collections::BTreeSet;

use cede_api::manifest::{self, ManifestError};
use cede_api::parse_time;
use cede_kube::convert::from_kueue;
use cede_kube::offline::{self, Forecast};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{assert_fit_to_show, damage, fuzz};
use crate::convert::EVERY_FIELD;
use crate::harness::devices::{self, AMD, MIG, NVIDIA, ask};
use crate::harness::{Job, Node, Project, elements};

const SELECTORS: [&str; 5] = [
    "device.attributes['gpu.nvidia.com'].productName.matches('^NVIDIA H[12]00') && !has(device.attributes['a.b'].c)",
    "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0 || quantity('1').asInteger() / 2 % 3 == -1",
    "cel.bind(gpu, device.attributes['gpu.nvidia.com'], gpu.driverVersion.isGreaterThan(semver('550.0.0')) && gpu.?uuid.hasValue())",
    "['Hopper', 'Ampere'].exists(one, one.lowerAscii() == 'hopper') && device.driver.split('.')[0].substring(1, 3).charAt(0) == 'p'",
    "size(device.driver) * 2 - int('4') > int(1.5) ? device.driver.indexOf('.', 1) == 3 : duration('1h') < duration('2h')",
];

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn forecast(files: &[&str]) -> Result<Forecast, ManifestError> {
    let mut documents = Vec::new();
    for file in files {
        documents.extend(manifest::read("dump", file.as_bytes())?);
    }
    offline::forecast(&documents, parse_time("2027-01-10T12:00:00Z").unwrap())
}

fn assert_sound(forecast: Result<Forecast, ManifestError>) {
    let outlook = match forecast {
        Ok(forecast) => forecast.outlook,
        Err(error) => return assert_fit_to_show(error),
    };
    assert!(outlook.start.iter().all(|one| !one.nodes.is_empty()));
    assert!(outlook.wait.iter().all(|one| !one.message.is_empty()));
    assert!(
        outlook
            .preempt
            .iter()
            .all(|one| one.workload != one.preemptor)
    );
}

/// Damages each of the samples, beside objects that stay whole. Undamaged, each has work planned.
fn fuzz_plans(cases: u32, beside: Value, samples: Vec<Value>) {
    let beside = beside.to_string();
    for sample in &samples {
        let outlook = forecast(&[&beside, &sample.to_string()]).unwrap().outlook;
        assert!(
            outlook.start.len() + outlook.preempt.len() > 0,
            "{outlook:?} of {sample}"
        );
    }
    fuzz(cases, damage::objects(samples), move |dump| {
        assert_sound(forecast(&[&beside, &dump]));
    });
}

#[test]
fn accounts_nodes_and_annotations() {
    fuzz_plans(
        24,
        json!([]),
        vec![yaml(include_str!("samples/accounts.yaml"))],
    );
}

#[test]
fn kinds_of_workload() {
    let node = |name| Value::from(Node::new(name).gpus(4).label("rack", "r1"));
    let cluster = json!([
        node("n1"),
        node("n2"),
        Value::from(Project::new("a").quota("gpus", 8))
    ]);
    let samples = yaml(include_str!("samples/kinds.yaml"));
    fuzz_plans(48, cluster, elements(&samples).to_vec());
}

#[test]
fn stored_tickets() {
    let stored = include_str!("../../stored/1/cluster.json");
    assert_eq!(forecast(&[stored]).unwrap().outlook.wait.len(), 2);
    fuzz(16, damage::objects(vec![yaml(stored)]), |dump| {
        assert_sound(forecast(&[&dump]));
    });
}

/// All but the devices and the template `a/t` of a Job that claims some.
fn around_claims() -> Vec<Value> {
    let job = Job::new("a/x").pod_spec(devices::from_template("t"));
    vec![Node::new("n1").into(), Project::new("a").into(), job.into()]
}

#[test]
fn devices_and_claims() {
    let asks = [ask(NVIDIA, 2, ""), ask(MIG, 2, ""), ask(AMD, 1, "")];
    let mut objects = vec![devices::h100s("n1", 1, 2), devices::template("a/t", &asks)];
    objects.extend(devices::classes().into_iter().take(3));
    fuzz_plans(12, around_claims().into(), vec![objects.into()]);
}

#[test]
fn selectors_of_devices() {
    let mut cluster = around_claims();
    let [_, class, ..] = devices::classes();
    cluster.extend([devices::h100s("n1", 1, 0), class]);
    let cluster = Value::from(cluster).to_string();
    let plan = move |selector: &str| {
        let template = devices::template("a/t", &[ask(NVIDIA, 1, selector)]);
        forecast(&[&cluster, &template.to_string()])
            .unwrap()
            .outlook
    };
    for selector in SELECTORS {
        assert_eq!(plan(selector).wait, [], "{selector}");
    }
    fuzz(12, damage::text(&SELECTORS), move |selector| {
        let outlook = plan(&selector);
        assert_eq!(outlook.start.len() + outlook.wait.len(), 1);
        // That is what is said of a panic in the interpreter's thread.
        let has_crashed = |message: &str| message.contains("the interpreter failed");
        assert!(!outlook.wait.iter().any(|one| has_crashed(&one.message)));
    });
}

#[test]
fn kueues_objects() {
    let files = prop_oneof![
        3 => damage::objects(vec![yaml(EVERY_FIELD)]),
        1 => damage::text(&[EVERY_FIELD]),
    ];
    fuzz(32, files, |file| {
        let documents = manifest::read("queues", file.as_bytes());
        let objects = match documents.and_then(|documents| from_kueue(&documents)) {
            Ok(conversion) => conversion.objects,
            Err(error) => return assert_fit_to_show(error),
        };
        let name = |one: &Value| format!("{} {}", one["kind"], one["metadata"]["name"]);
        assert_eq!(
            BTreeSet::from_iter(objects.iter().map(name)).len(),
            objects.len()
        );
        forecast(&[&Value::from(objects).to_string()]).unwrap();
    });
}
