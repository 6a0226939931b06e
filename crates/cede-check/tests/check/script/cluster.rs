//! Commands that describe nodes, projects, reservations and settings.

use cede_engine::{
    BadCard, CPU, Cost, Declaration, Dimension, Event, IdlePolicy, IdleRule, MEMORY, Node, PODS,
    Project, Protection, Rations, Reservation, Resources, Settings, Span, Submission, Taint,
    TaintEffect, Time, Vendor,
};

use super::words::{Words, id, parse};

pub const GIB: u64 = 1 << 30;

pub fn gpu_resource(words: &mut Words) -> String {
    format!(
        "{}.com/gpu",
        words.text("maker").as_deref().unwrap_or("amd")
    )
}

pub fn extra_resources(words: &mut Words) -> Resources {
    words
        .labels("extra")
        .into_iter()
        .map(|(name, amount)| (name, parse(&amount)))
        .collect()
}

pub fn node(name: &str, gpus: u64, words: &mut Words) -> Node {
    let gpu = gpu_resource(words);
    let of_gpu = |amount: Option<u64>| {
        amount
            .map(|amount| (gpu.clone(), amount))
            .into_iter()
            .collect::<Resources>()
    };
    let mut allocatable = extra_resources(words);
    if gpus > 0 {
        allocatable.insert(gpu.clone(), gpus);
    }
    allocatable.insert(CPU.into(), words.get("cpu").unwrap_or(64) * 1000);
    allocatable.insert(MEMORY.into(), words.get("memory").unwrap_or(512) * GIB);
    allocatable.insert(PODS.into(), words.get("slots").unwrap_or(110));
    let mut labels = words.labels("labels");
    labels.insert("host".into(), name.into());
    let taint = |key| Taint {
        key,
        value: String::new(),
        effect: TaintEffect::NoSchedule,
    };
    let mut taints = words.list("taint");
    for (flag, state) in [
        ("cordoned", "unschedulable"),
        ("not-ready", "not-ready"),
        ("unreachable", "unreachable"),
    ] {
        if words.flag(flag) {
            taints.push(format!("node.kubernetes.io/{state}"));
        }
    }
    Node {
        name: name.into(),
        labels,
        taints: taints.into_iter().map(taint).collect(),
        allocatable,
        unhealthy: of_gpu(words.get("unhealthy")),
        gpu_model: words.text("model"),
        gpu_memory: of_gpu(words.get("card-memory").map(|size: u64| size * GIB)),
        ..Node::default()
    }
}

pub fn bad_cards(node: String, words: &mut Words) -> Event {
    let (failed, degraded): (u32, u32) = (
        words.get("failed").unwrap_or(0),
        words.get("degraded").unwrap_or(0),
    );
    let holder = words.text("holder").map(|name| id(&name));
    let card = |index: u32| BadCard {
        id: index.to_string(),
        failed: index < failed,
        why: "uncorrectable ECC errors".into(),
        holder: holder.clone(),
    };
    Event::Health {
        node,
        bad: (0..failed + degraded).map(card).collect(),
    }
}

fn rations(prefix: &str, words: &mut Words) -> Rations {
    let units = [
        ("gpus", Dimension::Gpus, 1),
        ("cpu", Dimension::Cpu, 1000),
        ("memory", Dimension::Memory, GIB),
        ("gpu-memory", Dimension::GpuMemory, GIB),
        ("workloads", Dimension::Workloads, 1),
    ];
    let read = |(name, dimension, unit)| {
        Some((
            dimension,
            words.get::<u64>(&format!("{prefix}.{name}"))? * unit,
        ))
    };
    units.into_iter().filter_map(read).collect()
}

pub fn project(name: String, words: &mut Words) -> Project {
    let mut quota = rations("quota", words);
    quota.extend(words.get("gpus").map(|gpus: u64| (Dimension::Gpus, gpus)));
    let mut submission = Submission::default();
    submission.defaults.class = words.text("default.class");
    submission.defaults.preemptible = words.get("default.preemptible");
    submission.required = words
        .list("required")
        .into_iter()
        .map(named::<Declaration>)
        .collect();
    Project {
        name,
        quota,
        limit: rations("limit", words),
        max_priority: words.get("max-priority"),
        protection: Protection {
            min_runtime: words.span("min-runtime").unwrap_or_default(),
            max_interruptions: words.get("max-interruptions"),
            max_checkpoint_age: words.span("max-checkpoint-age"),
            protected_classes: words.list("protected-classes"),
        },
        required_contents: words.list("required-contents"),
        monthly_budget: words
            .get("hours")
            .map(|hours| Cost::of(1000, Span::hours(hours))),
        suspend_when_spent: words.flag("suspend-when-spent"),
        submission,
        idle: words.text("idle").map(|policy| idle_rule(&policy, words)),
    }
}

fn named<T: serde::de::DeserializeOwned>(name: String) -> T {
    serde_json::from_value(name.into()).unwrap()
}

fn idle_rule(policy: &str, words: &mut Words) -> IdleRule {
    let vendors: Vec<Vendor> = words.list("vendors").into_iter().map(named).collect();
    IdleRule {
        policy: match policy {
            "always" => IdlePolicy::Always,
            "on-pressure" => IdlePolicy::OnPressure,
            _ => panic!("idle is always or on-pressure"),
        },
        threshold: words.get("threshold").unwrap_or(10),
        timer: words.span("timer").unwrap_or(Span::minutes(30)),
        vendors: if vendors.is_empty() {
            vec![Vendor::Amd]
        } else {
            vendors
        },
        startup_grace: words.span("startup-grace").unwrap_or_default(),
        keep_replicas: words.get("keep-replicas").unwrap_or(1),
        report_only: words.flag("report-only"),
    }
}

/// The window is counted from `epoch`, the start of the case.
pub fn reservation(name: String, created: Time, epoch: Time, words: &mut Words) -> Reservation {
    let (start, end) = (
        epoch + words.span("from").expect("from="),
        words.span("until").map(|until| epoch + until),
    );
    let overrides = words.list("override").iter().map(|name| id(name)).collect();
    let nodes = words.list("maintenance");
    if !nodes.is_empty() {
        return Reservation {
            overrides,
            ..Reservation::maintenance(&name, created, nodes, start, end)
        };
    }
    Reservation {
        name,
        project: words.text("project").expect("project="),
        created,
        gpus: words.get("gpus").expect("gpus="),
        gpus_per_node: words.get("per-node"),
        gpu_model: words.text("model"),
        selector: words.selector("selector"),
        start,
        end,
        overrides,
    }
}

pub fn settings(words: &mut Words) -> Settings {
    let mut settings = match words.text("victims").as_deref() {
        None => Settings::default(),
        Some("newest-first") => Settings::newest_first(),
        Some("nobody") => Settings::no_preemption(),
        Some(other) => panic!("no rule for victims is called {other}"),
    };
    settings.search_steps = words.get("search-steps").unwrap_or(settings.search_steps);
    settings.concurrent_saves = words
        .get("concurrent-saves")
        .unwrap_or(settings.concurrent_saves);
    settings.month_offset = words.span("month-offset").unwrap_or(settings.month_offset);
    settings.high.max_wait = words
        .span("high.max-wait")
        .unwrap_or(settings.high.max_wait);
    settings.headroom_percent = words.get("headroom").unwrap_or(settings.headroom_percent);
    settings.min_runtime_cap = words
        .span("min-runtime-cap")
        .unwrap_or(settings.min_runtime_cap);
    if words.flag("spare-nobody") {
        settings.spare_above = None;
    }
    settings.hold_after = words.span("hold-after").or(settings.hold_after);
    settings
}
