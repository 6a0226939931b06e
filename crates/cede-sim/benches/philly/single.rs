//! One replay for each policy, timed, with its waste taken apart.

use std::time::Instant;

use cede_sim::{DearPreemption, PolicyV2, Summary, grouped, seconds_in_words};

use crate::redraw::Draw;
use crate::{Case, Inputs, Result};

#[derive(clap::Parser)]
pub struct Args {
    /// Perhaps followed by +gangs or +faults.
    #[arg(long, default_value = "184")]
    nodes: Case,
    #[arg(long, value_delimiter = ',', default_value = "cede,newest-first")]
    policy: Vec<PolicyV2>,
    /// file, nobody-saves or a seed.
    #[arg(long, default_value = "file")]
    draw: Draw,
    /// Test every plan with the independent checker.
    #[arg(long)]
    check: bool,
}

pub fn run(inputs: &Inputs, args: &Args) -> Result<()> {
    for policy in &args.policy {
        let (case, draw, began) = (args.nodes, args.draw, Instant::now());
        let summary = inputs.summarise(case, draw, *policy, args.check)?;
        println!(
            "{policy} on {case} ({draw}): replayed in {:.2?}",
            began.elapsed()
        );
        print_figures(&summary);
        print_waste(&summary);
        println!();
    }
    Ok(())
}

fn print_figures(
    Summary {
        all, by_priority, ..
    }: &Summary,
) {
    let whole = |seconds: Option<f64>| seconds.map_or("-".into(), grouped);
    println!(
        "  finished {} of {}; wasted {} GPU-h; {} stops, at most {} of one job; mean completion {} s",
        all.finished,
        all.jobs,
        grouped(all.wasted_gpu_hours),
        all.preemptions,
        all.most_interruptions,
        whole(all.mean_completion_seconds)
    );
    for (class, group) in by_priority {
        let [mean, p99, completion] = [
            group.mean_wait_seconds,
            group.p99_wait_seconds,
            group.mean_completion_seconds,
        ]
        .map(whole);
        println!(
            "  {:<6} mean wait {mean} s, p99 {p99} s, mean completion {completion} s",
            class.name()
        );
    }
}

fn print_waste(summary: &Summary) {
    for (title, shares) in summary
        .waste
        .breakdowns()
        .into_iter()
        .filter(|(_, shares)| !shares.is_empty())
    {
        let shares = shares.iter().map(|share| {
            format!(
                "{} {} (x{})",
                share.label,
                grouped(share.gpu_hours),
                share.victims
            )
        });
        println!("  {title}: {}", Vec::from_iter(shares).join("; "));
    }
    summary.waste.dearest.iter().for_each(print_preemption);
}

fn print_preemption(dear: &DearPreemption) {
    println!(
        "  {} GPU-h (predicted {}) at {:.0} s for {} ({}, {}, {} GPUs), {} after {}, {} victims",
        grouped(dear.wasted_gpu_hours),
        grouped(dear.predicted_gpu_hours),
        dear.at_seconds,
        dear.preemptor,
        dear.project,
        dear.class,
        dear.gpus,
        dear.grounds,
        seconds_in_words(Some(dear.waited_seconds)),
        dear.victims.len()
    );
    for victim in dear.victims.iter().take(3) {
        println!(
            "      {} GPU-h: {} ({}, {}, {} GPUs, {}), {}",
            grouped(victim.wasted_gpu_hours),
            victim.name,
            victim.project,
            victim.class.name(),
            victim.gpus,
            victim.kind.in_words(),
            victim.cause
        );
    }
}
