//! A trace and its pool, in the engine's terms.

use std::collections::BTreeMap;

use cede_engine::{
    ANY_GPU, ANY_GPU_PART, Activity, CardPart, Declarations, Dimension, Event, Fact, Gpus, Node,
    Pod, PodSet, PodShape, PodState, Presence, Rations, Resources, Settings, Sharing, Slot, Time,
    Workload, WorkloadId, gpus_in,
};

use crate::{Job, PolicyV2, Pool, Trace};

/// Parts of each size are a resource of their own, so that a job's GPU time is the same anywhere.
fn resource(parts: Option<u32>) -> String {
    parts.map_or(ANY_GPU.into(), |parts| {
        format!("{ANY_GPU_PART}1-of-{parts}")
    })
}

fn gpus(count: u32, parts: Option<u32>) -> Resources {
    Resources::from([(resource(parts), u64::from(count))])
}

pub fn node(pool: &Pool, index: u32) -> Node {
    let (digits, model) = (pool.nodes().to_string().len(), pool.model_of(index));
    let parts = model.and_then(|model| model.parts);
    Node {
        name: format!("node-{index:0digits$}"),
        allocatable: gpus(pool.gpus_per_node() * parts.unwrap_or(1), parts),
        gpu_model: model.map(|model| model.model.clone()),
        ..Node::default()
    }
}

/// The trace's own, with their quotas scaled as the pool's are, and what its parts of cards are.
pub fn facts(trace: &Trace, pool: &Pool) -> Vec<Fact> {
    let scale = |terms: &mut Sharing, rations: &mut Rations| {
        let quota = &mut terms.quota;
        for gpus in quota.gpus.iter_mut().chain(quota.models.values_mut()) {
            *gpus = pool.scaled(*gpus);
        }
        if let Some(gpus) = rations.get_mut(&Dimension::Gpus) {
            *gpus = pool.scaled(Gpus::whole(*gpus)).rounded_up();
        }
    };
    let mut facts = trace.facts.clone();
    for fact in &mut facts {
        match fact {
            Fact::Sharing { terms, .. } => scale(terms, &mut Rations::new()),
            Fact::Tenant(tenant) => scale(&mut tenant.sharing, &mut tenant.quota),
            _ => {}
        }
    }
    facts.extend((0..pool.nodes()).filter_map(|index| {
        let parts = pool.model_of(index)?.parts?;
        let mut part = CardPart::WHOLE;
        part.share = part.share.divided_by(parts.into());
        Some(Fact::CardParts {
            node: node(pool, index).name,
            parts: [(resource(Some(parts)), part)].into(),
        })
    }));
    facts
}

pub fn cluster(trace: &Trace, pool: &Pool, policy: PolicyV2, settings: &Settings) -> Vec<Event> {
    let projects = trace
        .projects
        .iter()
        .zip(pool.quotas())
        .map(|(project, quota)| {
            let mut project = project.clone();
            project
                .quota
                .entry(Dimension::Gpus)
                .and_modify(|gpus| *gpus = *quota);
            // The baselines do not watch for idleness, and protect nobody.
            if policy != PolicyV2::Cede {
                (project.idle, project.protection) = Default::default();
            }
            Event::Project(project)
        });
    let nodes = (0..pool.nodes()).map(|index| Event::Node(node(pool, index)));
    [Event::Settings(settings.clone())]
        .into_iter()
        .chain(nodes)
        .chain(projects)
        .collect()
}

/// The id includes the job's line in the file, since a name may be used again.
pub fn id(job: &Job) -> WorkloadId {
    WorkloadId::new("trace", "job", &format!("{}@{}", job.name, job.line))
}

/// All that the scheduler may know of a job. Its duration is no part of that.
pub fn workload(trace: &Trace, index: usize, id: WorkloadId, pool: &Pool) -> Workload {
    let job = &trace.jobs[index];
    let request = trace.request_of(job);
    let gpus_per_node = pool.gpus_per_node() * request.parts.unwrap_or(1);
    let has_models = !pool.models().is_empty();
    let members = [
        (job.gpus / gpus_per_node, gpus_per_node),
        (1, job.gpus % gpus_per_node),
    ];
    let pod_set = |(count, each)| PodSet {
        count,
        shape: PodShape {
            requests: gpus(each, request.parts),
            ..PodShape::default()
        },
        ..PodSet::default()
    };
    Workload {
        id,
        project: trace.projects[job.project].name.clone(),
        submitter: request.user.clone(),
        submitted: job.submitted,
        sequence: index as u64,
        pod_sets: members
            .into_iter()
            .filter(|(count, each)| *count > 0 && *each > 0)
            .map(pod_set)
            .collect(),
        declared: Declarations {
            class: Some(job.class.name().to_owned()),
            preemptible: job.preemptible,
            gpu_models: if has_models {
                request.models.clone()
            } else {
                Vec::new()
            },
            checkpoint_interval: job.checkpoint_interval,
            checkpoint_time: job.checkpoint_time,
            restore_time: job.restore_time,
            expected_runtime: job.expected_runtime,
            ..Declarations::default()
        },
        ..Workload::default()
    }
}

pub fn running(slots: &[Slot], since: Time) -> Presence {
    let pods = slots.iter().flat_map(|Slot { set, node, pods }| {
        std::iter::repeat_n(
            Pod {
                set: *set,
                node: node.clone(),
                state: PodState::Running,
                since,
            },
            *pods as usize,
        )
    });
    Presence {
        pods: pods.collect(),
        active: true,
    }
}

/// One sample of every card of a job, for each of its nodes.
pub fn activity(workload: &Workload, slots: &[Slot], busiest: u8, fresh_until: Time) -> Vec<Event> {
    let mut cards: BTreeMap<&str, u32> = BTreeMap::new();
    for slot in slots {
        let each = workload
            .pod_sets
            .get(slot.set)
            .map_or(0, |set| gpus_in(&set.shape.requests));
        *cards.entry(&slot.node).or_default() += slot.pods * each as u32;
    }
    let sample = |(node, cards): (&str, u32)| {
        Event::Activity(Activity {
            workload: workload.id.clone(),
            node: node.to_owned(),
            cards,
            busiest,
            fresh_until,
        })
    };
    cards.into_iter().map(sample).collect()
}
