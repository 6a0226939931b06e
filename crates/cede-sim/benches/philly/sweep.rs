//! cede against the baselines, summed over draws, since a few huge victims decide any one run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::{fs, io, thread};

use cede_sim::{Class, PolicyV2, grouped};
use serde::{Deserialize, Serialize};

use crate::redraw::Draw;
use crate::{Case, Inputs, Result, picture};

const POLICIES: [PolicyV2; 3] = [PolicyV2::NewestFirst, PolicyV2::LeastCost, PolicyV2::Cede];

#[derive(clap::Args)]
pub struct Args {
    /// Each is a number of nodes, perhaps followed by +gangs or +faults.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "184,168,256+gangs,224+gangs,184+faults"
    )]
    nodes: Vec<Case>,
    /// Each is file, nobody-saves or a seed.
    #[arg(long, value_delimiter = ',', default_value = "101,102,103,104,105,106")]
    draws: Vec<Draw>,
    /// Keep the baselines' results in this file. Delete it when the trace, the queue or placement
    /// changes.
    #[arg(long)]
    cache: Option<PathBuf>,
    /// Also draw the table's waste as a picture.
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    threads: u8,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Figures {
    wasted: f64,
    high_wait: f64,
    completion: f64,
    most_interruptions: u32,
}

type Run = (Case, Draw, PolicyV2);
type Results = BTreeMap<String, Figures>;

fn key((case, draw, policy): Run) -> String {
    format!("{policy}, {case}, {draw}")
}

pub fn run(inputs: &Inputs, args: &Args) -> Result<()> {
    let mut results: Results = match args.cache.as_ref().map(fs::read) {
        Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
        Some(Ok(cached)) => serde_json::from_slice(&cached)?,
        _ => Results::new(),
    };
    let mut runs = Vec::new();
    for case in &args.nodes {
        for draw in &args.draws {
            runs.extend(POLICIES.map(|policy| (*case, *draw, policy)));
        }
    }
    let (ours, mut baselines): (Vec<_>, Vec<_>) = runs
        .iter()
        .partition(|(.., policy)| *policy == PolicyV2::Cede);
    baselines.retain(|run| !results.contains_key(&key(*run)));
    results.extend(measure_all(inputs, &baselines, args.threads)?);
    if let Some(cache) = &args.cache {
        fs::write(cache, serde_json::to_vec_pretty(&results)?)?;
    }
    results.extend(measure_all(inputs, &ours, args.threads)?);
    let row = |case: &Case| {
        let draws = |policy| (args.draws.iter()).map(move |draw| key((*case, *draw, policy)));
        let of = |policy| pooled(&Vec::from_iter(draws(policy).map(|key| results[&key])));
        (*case, POLICIES.map(of))
    };
    let rows = Vec::from_iter(args.nodes.iter().map(row));
    print_table(&rows);
    if let Some(file) = &args.svg {
        let bars = |(case, figures): &(Case, [Figures; 3])| {
            let wasted = figures.iter().map(|one| one.wasted);
            (case.to_string(), POLICIES.into_iter().zip(wasted).collect())
        };
        fs::write(file, picture::of(&Vec::from_iter(rows.iter().map(bars))))?;
    }
    Ok(())
}

/// Waste is summed, and times are averaged.
fn pooled(draws: &[Figures]) -> Figures {
    let sum = |figure: fn(&Figures) -> f64| draws.iter().map(figure).sum::<f64>();
    let interruptions = draws.iter().map(|one| one.most_interruptions);
    Figures {
        wasted: sum(|one| one.wasted),
        high_wait: sum(|one| one.high_wait) / draws.len() as f64,
        completion: sum(|one| one.completion) / draws.len() as f64,
        most_interruptions: interruptions.max().unwrap_or(0),
    }
}

fn measure(inputs: &Inputs, (case, draw, policy): Run) -> Result<Figures> {
    let summary = inputs.summarise(case, draw, policy, false)?;
    if let Some(name) = summary.unfinished.first() {
        return Err(format!("{name} never finishes, which would flatter the figures").into());
    }
    let high = summary.by_priority.get(&Class::High);
    Ok(Figures {
        wasted: summary.all.wasted_gpu_hours,
        high_wait: high.and_then(|one| one.mean_wait_seconds).unwrap_or(0.0),
        completion: summary.all.mean_completion_seconds.unwrap_or(0.0),
        most_interruptions: summary.all.most_interruptions,
    })
}

fn measure_all(inputs: &Inputs, runs: &[Run], threads: u8) -> Result<Results> {
    let queue = Mutex::new(runs.iter());
    let work = || -> Result<Results> {
        let mine = std::iter::from_fn(|| queue.lock().ok()?.next());
        mine.map(|run| {
            let key = key(*run);
            let figures = measure(inputs, *run).map_err(|error| format!("{key}: {error}"))?;
            eprintln!(
                "{key}: {} GPU-h wasted; high waits {:.0} s; at most {} stops of one job",
                grouped(figures.wasted),
                figures.high_wait,
                figures.most_interruptions
            );
            Ok((key, figures))
        })
        .collect()
    };
    thread::scope(|scope| {
        let mut results = Results::new();
        for worker in Vec::from_iter((0..threads).map(|_| scope.spawn(work))) {
            results.extend(worker.join().map_err(|_| "a replay panicked")??);
        }
        Ok(results)
    })
}

fn print_table(rows: &[(Case, [Figures; 3])]) {
    println!(
        "| Cluster | `newest-first` | `least-cost` | cede | `newest-first` wastes | `high` waits | Jobs finish |\n\
         | --- | --: | --: | --: | --: | --: | --: |"
    );
    for (case, [newest, least, ours]) in rows {
        println!(
            "| {case} | {} | {} | {} | {:.1} times as much | {:+.0} s | {:+.0}% |",
            grouped(newest.wasted),
            grouped(least.wasted),
            grouped(ours.wasted),
            newest.wasted / ours.wasted,
            ours.high_wait - newest.high_wait,
            (ours.completion / newest.completion - 1.0) * 100.0
        );
    }
}
