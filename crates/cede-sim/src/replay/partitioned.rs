//! The baseline without sharing: each project runs its jobs in order on the GPUs of its own quota.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cede_engine::Time;

use super::{Replay, Stay};
use crate::{Pool, Trace};

/// GPUs taken, by node.
type Placement = Vec<(usize, u32)>;

struct Partition {
    gpus_per_node: u32,
    free: Vec<u32>,
    running: BinaryHeap<Reverse<(Time, Placement)>>,
    /// When the last job started, which no later one may precede.
    clock: Time,
}

pub fn replay(trace: &Trace, pool: &Pool, on_finish: &mut dyn FnMut()) -> Replay {
    let mut replay = Replay::of(trace);
    let mut jobs = Vec::from_iter(trace.jobs.iter().enumerate());
    jobs.sort_by_key(|(_, job)| job.project);
    for jobs in jobs.chunk_by(|(_, one), (_, other)| one.project == other.project) {
        let quota = pool.quotas()[jobs[0].1.project];
        let mut partition = Partition::new(quota, pool.gpus_per_node(), trace.start());
        // A larger job would block its project for ever, so it is passed over and reported as
        // unfinished.
        let cards = |job| trace.gpus_of(job).rounded_up();
        for &(index, job) in jobs.iter().filter(|(_, job)| cards(job) <= quota) {
            let Some((from, placement)) = partition.first_room(job.submitted, cards(job) as u32)
            else {
                continue;
            };
            let until = from + job.duration;
            partition.take(placement, until);
            replay.record_stay(Stay {
                job: index,
                from,
                until,
            });
            let fate = &mut replay.fates[index];
            (fate.finished, fate.done, fate.idle) =
                (Some(until), job.work(), job.duration - job.work());
            on_finish();
        }
    }
    replay
}

impl Partition {
    /// A quota that is not a whole number of nodes ends in a smaller one.
    fn new(quota: u64, gpus_per_node: u32, clock: Time) -> Self {
        let size = u64::from(gpus_per_node);
        let free = (0..quota.div_ceil(size))
            .map(|node| (quota - node * size).min(size) as u32)
            .collect();
        Self {
            gpus_per_node,
            free,
            running: BinaryHeap::new(),
            clock,
        }
    }

    /// Runs the clock on to the first instant, from `submitted`, at which there is room.
    fn first_room(&mut self, submitted: Time, gpus: u32) -> Option<(Time, Placement)> {
        self.clock = self.clock.max(submitted);
        loop {
            self.release_finished();
            if let Some(placement) = self.place(gpus) {
                return Some((self.clock, placement));
            }
            self.clock = self.running.peek()?.0.0;
        }
    }

    fn release_finished(&mut self) {
        while let Some(Reverse((until, placement))) = self.running.peek()
            && *until <= self.clock
        {
            for (node, gpus) in placement {
                self.free[*node] += gpus;
            }
            self.running.pop();
        }
    }

    fn take(&mut self, placement: Placement, until: Time) {
        for (node, gpus) in &placement {
            self.free[*node] -= gpus;
        }
        self.running.push(Reverse((until, placement)));
    }

    /// On the tightest node that fits or, for a gang, on the emptiest nodes. Ties go to the lowest
    /// index.
    fn place(&self, gpus: u32) -> Option<Placement> {
        let nodes = 0..self.free.len();
        if gpus <= self.gpus_per_node {
            let tightest = nodes
                .filter(|node| self.free[*node] >= gpus)
                .min_by_key(|node| self.free[*node])?;
            return Some(vec![(tightest, gpus)]);
        }
        let mut emptiest = Vec::from_iter(nodes);
        emptiest.sort_by_key(|node| Reverse(self.free[*node]));
        let member = |index: u32| {
            let wanted = (gpus - index * self.gpus_per_node).min(self.gpus_per_node);
            emptiest
                .get(index as usize)
                .filter(|node| self.free[**node] >= wanted)
                .map(|node| (*node, wanted))
        };
        (0..gpus.div_ceil(self.gpus_per_node)).map(member).collect()
    }
}
