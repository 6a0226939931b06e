//! Work that cannot save, and has been stopped, borrows again only while the cluster has headroom.

use cede_engine::{VictimRule, gpus_in, is_gpu};

use crate::pass::Pass;
use crate::quota;
use crate::tracked::Tracked;

/// How many GPUs must be free for it to start, if it may be such work.
pub fn wanted_by(pass: &Pass, work: &Tracked) -> Option<u64> {
    let (cluster, declared) = (pass.cluster, &work.spec.declared);
    let saves = declared.checkpoint_time.is_some() || declared.checkpoint_interval.is_some();
    let waited = pass.now - work.standing.waiting_since.unwrap_or(work.spec.submitted);
    let applies = cluster.settings.victims == VictimRule::LeastCost
        && work.standing.interruptions > 0
        && !saves
        && cluster.priority(work) < 0
        && waited < cluster.settings.headroom_max_wait
        && !quota::surely_inside(pass, work);
    let installed = || {
        cluster
            .nodes
            .values()
            .map(|node| gpus_in(&node.allocatable))
            .sum::<u64>()
    };
    applies
        .then(|| installed() * u64::from(cluster.settings.headroom_percent) / 800 * 8)
        .filter(|gpus| *gpus >= 16)
}

pub fn is_lacking_for(pass: &Pass, work: &Tracked) -> bool {
    wanted_by(pass, work).is_some_and(|wanted| {
        let cards = pass.cluster.nodes.values().flat_map(|node| {
            node.allocatable
                .keys()
                .map(move |resource| (node, resource))
        });
        let free = cards
            .filter(|(_, resource)| is_gpu(resource))
            .map(|(node, resource)| pass.cluster.spare(&node.name, resource).max(0));
        free.sum::<i128>() < wanted.into()
    })
}
