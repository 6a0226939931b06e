//! Commands that describe workloads.

use cede_engine::{
    CPU, MEMORY, NodeRule, PODS, Pod, PodSet, PodShape, PodState, PodTerm, Resources, Service,
    Span, Spread, Time, Toleration, Workload, WorkloadId, host_port,
};

use super::cluster::{GIB, extra_resources, gpu_resource};
use super::sharing::slice_resource;
use super::words::{Words, equals, halves, id, parse, span};
use crate::rig::{Conduct, Job};

fn requests(words: &mut Words) -> Resources {
    let mut requests = extra_resources(words);
    for (profile, count) in words.labels("slices") {
        requests.insert(slice_resource(&profile), parse(&count));
    }
    let gpu = gpu_resource(words);
    for (key, resource, unit) in [
        ("gpus", gpu.as_str(), 1),
        ("cpu", CPU, 1000),
        ("memory", MEMORY, GIB),
    ] {
        requests.extend(
            words
                .get(key)
                .map(|amount: u64| (resource.to_owned(), amount * unit)),
        );
    }
    requests
}

/// Sets the requests that the words name, in the first set of pods.
pub fn resize(spec: &mut Workload, words: &mut Words) {
    spec.pod_sets[0].shape.requests.extend(requests(words));
}

pub fn shape(namespace: &str, words: &mut Words) -> PodShape {
    let mut requests = requests(words);
    requests.insert(PODS.into(), 1);
    requests.extend(words.get("port").map(|port| (host_port("TCP", port), 1)));
    let rule = |needed| NodeRule {
        source: "nodeSelector".into(),
        terms: vec![vec![needed]],
    };
    let spread = |term| Spread {
        term,
        max_skew: 1,
        min_domains: 1,
        honour_node_rules: true,
        honour_taints: false,
    };
    PodShape {
        requests,
        namespace: namespace.into(),
        labels: words.labels("labels"),
        node_rules: words.selector("needs").into_iter().map(rule).collect(),
        tolerations: words
            .list("tolerates")
            .into_iter()
            .map(|key| Toleration {
                key: Some(key),
                ..Toleration::default()
            })
            .collect(),
        affinity: terms("near", words),
        anti_affinity: terms("apart", words),
        spread: terms("spread", words).into_iter().map(spread).collect(),
    }
}

/// From `key=label:value/topology`.
fn terms(key: &str, words: &mut Words) -> Vec<PodTerm> {
    let term = |text: &String| {
        let (label, topology_key) = halves(text, '/');
        PodTerm {
            topology_key,
            namespaces: None,
            selector: vec![equals(halves(&label, ':'))],
        }
    };
    words.list(key).iter().map(term).collect()
}

/// `order` counts the workloads of the case. With no age given, each has run a second less than the
/// one before.
fn workload(id: WorkloadId, nodes: &[String], now: Time, order: u64, words: &mut Words) -> Job {
    let project = id.parts().expect("a name reads project/name").0.to_owned();
    let shape = shape(&project, words);
    let count = words.get("pods").unwrap_or(nodes.len().max(1) as u32);
    let mut pod_sets = vec![PodSet {
        count,
        shape,
        budgets: words.list("budget"),
    }];
    if let Some((count, gpus)) = words.text("also").map(|text| halves(&text, 'x')) {
        let mut shape = self::shape(&project, &mut Words::new(&format!("gpus={gpus}")));
        shape.affinity = terms("also-near", words);
        pod_sets.push(PodSet {
            count: parse(&count),
            shape,
            budgets: Vec::new(),
        });
    }
    let age = words
        .span("age")
        .unwrap_or(Span::secs(200 - order as i64).max(Span::ZERO));
    let since = now
        - if nodes.is_empty() {
            words.span("waited").unwrap_or_default()
        } else {
            age
        };
    let mut spec = Workload {
        id,
        project,
        submitter: words.text("user").unwrap_or_default(),
        submitted: since,
        sequence: order,
        pod_sets,
        grace: words.span("grace").unwrap_or(Span::secs(30)),
        guest: words.flag("guest"),
        ..Workload::default()
    };
    let mut conduct = Conduct::default();
    edit(&mut spec, &mut conduct, now, words);
    Job::new(
        spec,
        conduct,
        nodes
            .iter()
            .map(|node| Pod {
                set: 0,
                node: node.clone(),
                state: PodState::Running,
                since,
            })
            .collect(),
    )
}

pub fn job(name: &str, now: Time, order: u64, words: &mut Words) -> Job {
    workload(id(name), &words.list("on"), now, order, words)
}

/// Replicas take the nodes of `on` in turn.
pub fn replica(name: &str, index: u32, now: Time, order: u64, words: &mut Words) -> Job {
    let nodes = words.list("on");
    let node = nodes.iter().cycle().nth(index as usize).cloned();
    let stateless = !words.flag("stateful");
    let mut job = workload(
        id(&format!("{name}#{index}")),
        node.as_slice(),
        now,
        order,
        words,
    );
    job.spec.replica_of = Some(Service {
        id: job.spec.id.whole(),
        stateless,
        scalable: stateless,
    });
    job
}

/// Sets what the words name, and leaves the rest.
pub fn edit(spec: &mut Workload, conduct: &mut Conduct, now: Time, words: &mut Words) {
    fn set<T>(field: &mut Option<T>, value: Option<T>) {
        *field = value.or(field.take());
    }
    let declared = &mut spec.declared;
    let built_in = ["low", "medium", "high"]
        .into_iter()
        .find(|class| words.flag(class));
    set(
        &mut declared.class,
        words.text("class").or(built_in.map(str::to_owned)),
    );
    set(&mut declared.pod_class, words.text("pod-class"));
    set(&mut declared.preemptible, words.get("preemptible"));
    set(&mut declared.min_members, words.get("min-members"));
    set(&mut declared.topology, words.text("topology"));
    set(
        &mut declared.last_checkpoint,
        words.span("saved").map(|ago| now - ago),
    );
    set(
        &mut declared.checkpoint_interval,
        words.span("checkpoint-interval"),
    );
    set(&mut declared.checkpoint_time, words.span("save-time"));
    set(&mut declared.restore_time, words.span("restore-time"));
    set(
        &mut declared.expected_runtime,
        words.span("expected-runtime"),
    );
    declared.gpu_models.extend(words.list("models"));
    spec.suspended_by_owner = words.get("suspended").unwrap_or(spec.suspended_by_owner);

    set(&mut conduct.runs, words.span("runs"));
    set(&mut conduct.fails_on, words.text("fails-on"));
    conduct.deaf |= words.flag("deaf");
    conduct.silent_cards = words.get("silent-cards").unwrap_or(conduct.silent_cards);
    if let Some(busy) = words.text("busy") {
        conduct.busy = match busy.as_str() {
            "unknown" => None,
            percent => Some(parse(percent)),
        };
    }
    if let Some(stops_in) = words.text("stops-in") {
        conduct.never_stops = stops_in == "never";
        conduct.stops_in = if conduct.never_stops {
            Span::ZERO
        } else {
            span(&stops_in)
        };
    }
}
