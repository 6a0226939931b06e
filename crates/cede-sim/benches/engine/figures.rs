//! What the scale benchmark measures, and its targets.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::time::Duration;

use cede_engine::Span;

use crate::GPUS_PER_NODE;

const EVENT_AT_P99: Duration = Duration::from_millis(5);
const LONGEST_PLAN: Duration = Duration::from_secs(1);
const PEAK_MEBIBYTES: u64 = 400;
/// How much longer ten times the size may take.
const GROWTH: f64 = 12.0;

/// Why the driver planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    Arrival,
    End,
    Checkpoint,
    PodsRun,
    PodsGone,
    LabelEdit,
    Cordon,
    Uncordon,
    CardFailed,
    CardMended,
    NodeGone,
    NodeBack,
    /// The time that the last plan named has come.
    Deadline,
    /// The last plan asked for the next at once.
    PlanGoesOn,
    ReasonsOwed,
}

impl Trigger {
    /// The others are the engine's own wishes, which must not water down the events' p99.
    fn is_event(self) -> bool {
        !matches!(self, Self::Deadline | Self::PlanGoesOn | Self::ReasonsOwed)
    }
}

/// Who holds the engine between plans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reader {
    NewReasons,
    Explain,
    /// This and the rest are the parts of a scrape of `/metrics`.
    Capacity,
    ClosedGpus,
    Reservations,
    Projects,
    Waiters,
}

/// What the engine did. An engine that does less would look faster.
#[derive(Default)]
pub struct Counts {
    pub starts: usize,
    pub stops: usize,
    pub preemptions: usize,
    pub victims: usize,
    pub reasons: usize,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} starts, {} preemptions with {} victims, {} stops, {} new reasons",
            self.starts, self.preemptions, self.victims, self.stops, self.reasons
        )
    }
}

#[derive(Default)]
pub struct Figures {
    nodes: usize,
    length: Span,
    pub loading: Duration,
    /// Until the engine is settled, with the events that their actions cause.
    pub first_plans: Duration,
    pub first_plan_count: usize,
    first_counts: Counts,
    pub counts: Counts,
    pub longest_plan: Duration,
    decisions: BTreeMap<Trigger, Vec<Duration>>,
    reads: BTreeMap<Reader, Vec<Duration>>,
    /// Of the whole process, where the system tells it.
    peak_mebibytes: Option<u64>,
}

impl Figures {
    pub fn new(nodes: usize, length: Span) -> Self {
        Self {
            nodes,
            length,
            ..Self::default()
        }
    }

    pub fn decided(&mut self, trigger: Trigger, took: Duration) {
        self.decisions.entry(trigger).or_default().push(took);
    }

    pub fn read(&mut self, reader: Reader, took: Duration) {
        self.reads.entry(reader).or_default().push(took);
    }

    pub fn end_first_plans(&mut self) {
        self.first_counts = std::mem::take(&mut self.counts);
    }

    pub fn finish(mut self) -> Self {
        self.peak_mebibytes = peak_mebibytes();
        self
    }

    fn deciding(&self) -> Duration {
        self.decisions.values().flatten().sum()
    }

    fn reading(&self) -> Duration {
        self.reads.values().flatten().sum()
    }

    /// The engine's time after the first plans.
    pub fn total(&self) -> Duration {
        self.deciding() + self.reading()
    }

    pub fn print(&self) {
        println!(
            "scale: {} GPUs for {}, loaded in {:.2?}",
            self.nodes as u64 * GPUS_PER_NODE,
            self.length,
            self.loading
        );
        println!(
            "  first {} plans: {:.2?}; {}",
            self.first_plan_count, self.first_plans, self.first_counts
        );
        println!("  afterwards: {:.2?}; {}", self.total(), self.counts);
        println!(
            "  {:<14}{:>8}{:>11}{:>11}{:>11}{:>11}",
            "", "count", "total", "median", "p99", "longest"
        );
        let mut events = Vec::new();
        for (trigger, times) in &self.decisions {
            print_row(&format!("{trigger:?}"), times, Some(EVENT_AT_P99));
            if trigger.is_event() {
                events.extend(times);
            }
        }
        print_row("any event", &events, Some(EVENT_AT_P99));
        for (reader, times) in &self.reads {
            print_row(&format!("{reader:?}"), times, None);
        }
        println!(
            "  longest plan: {:.2?} {}",
            self.longest_plan,
            against(self.longest_plan, LONGEST_PLAN)
        );
        let longest_read = self.reads.values().flatten().max();
        println!(
            "  longest hold by a reader: {:.2?}",
            longest_read.copied().unwrap_or_default()
        );
        if let Some(peak) = self.peak_mebibytes {
            println!("  peak MiB: {peak} {}", against(peak, PEAK_MEBIBYTES));
        }
    }
}

/// Prints how much longer `large` took than the median of `small`.
pub fn compare(small: &[Figures], large: &Figures) {
    let growth = |figure: fn(&Figures) -> Duration| {
        let mut times = Vec::from_iter(small.iter().map(figure));
        times.sort();
        figure(large).div_duration_f64(times[times.len() / 2])
    };
    let (first, afterwards) = (growth(|one| one.first_plans), growth(Figures::total));
    println!("scale: ten times the size takes");
    println!("  first plans: {first:.1} times {}", against(first, GROWTH));
    println!(
        "  afterwards: {afterwards:.1} times {}; deciding {:.1}, reading {:.1}",
        against(afterwards, GROWTH),
        growth(Figures::deciding),
        growth(Figures::reading)
    );
}

pub fn against<T: PartialOrd + Debug>(figure: T, target: T) -> String {
    let verdict = if figure <= target { "met" } else { "MISSED" };
    format!("(target {target:?}: {verdict})")
}

fn print_row(name: &str, times: &[Duration], target_at_p99: Option<Duration>) {
    if times.is_empty() {
        return;
    }
    let mut times = times.to_vec();
    times.sort();
    let [median, p99, longest] =
        [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    let verdict = target_at_p99.map(|target| format!("  {}", against(p99, target)));
    println!(
        "  {name:<14}{:>8}{:>11.2?}{median:>11.2?}{p99:>11.2?}{longest:>11.2?}{}",
        times.len(),
        times.iter().sum::<Duration>(),
        verdict.unwrap_or_default()
    );
}

fn peak_mebibytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let peak = status.lines().find_map(|one| one.strip_prefix("VmHWM:"))?;
    let kibibytes: u64 = peak.trim().strip_suffix(" kB")?.parse().ok()?;
    Some(kibibytes / 1024)
}
