//! A trace and its pool, in the engine's terms.

use std::collections::BTreeMap;

use cede_engine::{
    ANY_GPU, Activity, Declarations, Dimension, Event, Node, Pod, PodSet, PodShape, PodState,
    Presence, Resources, Settings, Slot, Time, Workload, WorkloadId, gpus_in,
};

use crate::{Job, PolicyV2, Pool, Trace};

fn gpus(count: u32) -> Resources {
    Resources::from([(ANY_GPU.to_owned(), u64::from(count))])
}

pub fn node(pool: &Pool, index: u32) -> Node {
    let digits = pool.nodes().to_string().len();
    Node {
        name: format!("node-{index:0digits$}"),
        allocatable: gpus(pool.gpus_per_node()),
        ..Node::default()
    }
}

pub fn cluster(trace: &Trace, pool: &Pool, policy: PolicyV2, settings: &Settings) -> Vec<Event> {
    let projects = trace
        .projects
        .iter()
        .zip(pool.quotas())
        .map(|(project, quota)| {
            let mut project = project.clone();
            project.quota.insert(Dimension::Gpus, *quota);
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
pub fn workload(trace: &Trace, index: usize, id: WorkloadId, gpus_per_node: u32) -> Workload {
    let job = &trace.jobs[index];
    let members = [
        (job.gpus / gpus_per_node, gpus_per_node),
        (1, job.gpus % gpus_per_node),
    ];
    let pod_set = |(count, each)| PodSet {
        count,
        shape: PodShape {
            requests: gpus(each),
            ..PodShape::default()
        },
        ..PodSet::default()
    };
    Workload {
        id,
        project: trace.projects[job.project].name.clone(),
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
