//! cede against newest-first, over pool sizes and draws. A few huge victims decide any one run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::{fs, io, thread};

use cede_sim::{Class, Options, Policy, Trace, grouped};
use serde::{Deserialize, Serialize};

use crate::redraw::Draw;
use crate::{Result, summarise};

/// How much longer `high` may wait, on average, before that counts as worse.
const HIGH_WAIT_ALLOWANCE: f64 = 60.0;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_delimiter = ',', default_value = "160,168,176,184,200")]
    nodes: Vec<u32>,
    /// Each is file, nobody-saves or a seed.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "file,1,2,3,4,nobody-saves"
    )]
    draws: Vec<Draw>,
    /// Keep newest-first's results in this file. Delete it when the trace, the queue or placement
    /// changes.
    #[arg(long)]
    cache: Option<PathBuf>,
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    threads: u8,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Figures {
    wasted: f64,
    high_wait: f64,
    completion: f64,
    unfinished: usize,
}

#[derive(Clone, Copy)]
struct Case {
    nodes: u32,
    draw: Draw,
}

impl Case {
    fn key(self, policy: Policy) -> String {
        format!("{policy}, {} nodes, {}", self.nodes, self.draw)
    }

    fn measure(self, trace: &Trace, options: &Options, policy: Policy) -> Result<Figures> {
        let summary = summarise(&self.draw.apply(trace), self.nodes, policy, options)?;
        Ok(Figures {
            wasted: summary.all.wasted_gpu_hours,
            high_wait: summary
                .by_priority
                .get(&Class::High)
                .and_then(|high| high.mean_wait_seconds)
                .unwrap_or(0.0),
            completion: summary.all.mean_completion_seconds.unwrap_or(0.0),
            unfinished: summary.unfinished.len(),
        })
    }
}

type Results = BTreeMap<String, Figures>;

pub fn run(trace: &Trace, options: &Options, args: &Args) -> Result<()> {
    let cases = args.nodes.iter().flat_map(|nodes| {
        args.draws.iter().map(|draw| Case {
            nodes: *nodes,
            draw: *draw,
        })
    });
    let cases = Vec::from_iter(cases);
    let mut baseline: Results = match args.cache.as_ref().map(fs::read) {
        Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
        Some(Ok(cached)) => serde_json::from_slice(&cached)?,
        _ => Results::new(),
    };
    let uncached = cases
        .iter()
        .copied()
        .filter(|case| !baseline.contains_key(&case.key(Policy::NewestFirst)));
    baseline.extend(measure_all(
        trace,
        options,
        &Vec::from_iter(uncached),
        Policy::NewestFirst,
        args.threads,
    )?);
    if let Some(cache) = &args.cache {
        fs::write(cache, serde_json::to_vec_pretty(&baseline)?)?;
    }
    let ours = measure_all(trace, options, &cases, Policy::Cede, args.threads)?;
    let row = |case: &Case| Row {
        case: *case,
        ours: ours[&case.key(Policy::Cede)],
        theirs: baseline[&case.key(Policy::NewestFirst)],
    };
    let rows = Vec::from_iter(cases.iter().map(row));
    print_cases(&rows);
    print_medians(&rows, args);
    Ok(())
}

fn measure_all(
    trace: &Trace,
    options: &Options,
    cases: &[Case],
    policy: Policy,
    threads: u8,
) -> Result<Results> {
    let queue = Mutex::new(cases.iter());
    let work = || -> Result<Results> {
        let mine = std::iter::from_fn(|| queue.lock().ok()?.next());
        mine.map(|case| {
            let key = case.key(policy);
            let figures = case
                .measure(trace, options, policy)
                .map_err(|error| format!("{key}: {error}"))?;
            eprintln!("{key}: {} GPU-h wasted", grouped(figures.wasted));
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

struct Row {
    case: Case,
    ours: Figures,
    theirs: Figures,
}

impl Row {
    fn times_less_waste(&self) -> f64 {
        if self.ours.wasted == self.theirs.wasted {
            1.0
        } else {
            self.theirs.wasted / self.ours.wasted
        }
    }

    fn extra_high_wait(&self) -> f64 {
        self.ours.high_wait - self.theirs.high_wait
    }

    fn completion_change(&self) -> f64 {
        (self.ours.completion / self.theirs.completion - 1.0) * 100.0
    }

    fn worse_in(&self) -> Vec<&'static str> {
        let tests = [
            ("waste", self.ours.wasted > self.theirs.wasted),
            ("high wait", self.extra_high_wait() > HIGH_WAIT_ALLOWANCE),
            ("completion", self.ours.completion > self.theirs.completion),
            (
                "unfinished jobs",
                self.ours.unfinished > self.theirs.unfinished,
            ),
        ];
        tests
            .into_iter()
            .filter(|(_, worse)| *worse)
            .map(|(name, _)| name)
            .collect()
    }
}

fn print_cases(rows: &[Row]) {
    println!(
        "| nodes | draw | cede wastes (GPU-h) | newest-first wastes | ratio | mean wait of `high` | mean completion | \
         cede is worse in |\n|--:|---|--:|--:|--:|--:|--:|---|"
    );
    for row in rows {
        println!(
            "| {} | {} | {} | {} | 1/{:.1} | {:+.0} s | {:+.1}% | {} |",
            row.case.nodes,
            row.case.draw,
            grouped(row.ours.wasted),
            grouped(row.theirs.wasted),
            row.times_less_waste(),
            row.extra_high_wait(),
            row.completion_change(),
            row.worse_in().join(", ")
        );
    }
}

fn print_medians(rows: &[Row], args: &Args) {
    println!(
        "\n| median over | ratio | mean wait of `high` | mean completion | cases worse |\n|---|--:|--:|--:|--:|"
    );
    let print = |label: String, keep: &dyn Fn(Case) -> bool| {
        let rows = Vec::from_iter(rows.iter().filter(|row| keep(row.case)));
        let of = |figure: fn(&Row) -> f64| median(rows.iter().map(|row| figure(row)).collect());
        println!(
            "| {label} | 1/{:.1} | {:+.0} s | {:+.1}% | {} of {} |",
            of(Row::times_less_waste),
            of(Row::extra_high_wait),
            of(Row::completion_change),
            rows.iter().filter(|row| !row.worse_in().is_empty()).count(),
            rows.len()
        );
    };
    for nodes in &args.nodes {
        print(format!("{nodes} nodes"), &|case| case.nodes == *nodes);
    }
    for draw in &args.draws {
        print(draw.to_string(), &|case| case.draw == *draw);
    }
    print("all".into(), &|_| true);
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
