//! Draws again the columns that no public trace records.

use std::fmt;
use std::str::FromStr;

use cede_engine::Span;
use cede_sim::{Class, Trace};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Draw {
    /// The columns as the file has them.
    File,
    Seed(u64),
    /// Seed 0, with no checkpoints at all.
    NobodySaves,
}

impl FromStr for Draw {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "file" => Ok(Self::File),
            "nobody-saves" => Ok(Self::NobodySaves),
            seed => seed
                .parse()
                .map(Self::Seed)
                .map_err(|_| "write file, nobody-saves or a seed such as 1"),
        }
    }
}

impl fmt::Display for Draw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File => f.write_str("file"),
            Self::Seed(seed) => write!(f, "seed {seed}"),
            Self::NobodySaves => f.write_str("nobody saves"),
        }
    }
}

impl Draw {
    pub fn apply(self, trace: &Trace) -> Trace {
        match self {
            Self::File => trace.clone(),
            Self::Seed(seed) => redrawn(trace, seed, 0.7),
            Self::NobodySaves => redrawn(trace, 0, 0.0),
        }
    }

    /// Makes each job of a whole node or more 1, 2, 4 or 8 times as wide, up to 128 GPUs, and as
    /// many times shorter. Arrivals and GPU-hours stay as they are.
    pub fn widen_gangs(self, trace: &mut Trace) {
        let mut random = ChaCha8Rng::seed_from_u64(match self {
            Self::Seed(seed) => seed,
            Self::File | Self::NobodySaves => 0,
        });
        // The columns are drawn from the first stream.
        random.set_stream(1);
        for job in trace.jobs.iter_mut().filter(|job| job.gpus >= 8) {
            let times = (1_u32 << random.random_range(0..4))
                .min(128 / job.gpus)
                .max(1);
            job.gpus *= times;
            job.duration = Span(job.duration.0 / i64::from(times));
        }
    }
}

fn redrawn(trace: &Trace, seed: u64, share_that_saves: f64) -> Trace {
    fn one_of<T: Copy>(random: &mut ChaCha8Rng, choices: &[T]) -> T {
        choices[random.random_range(0..choices.len())]
    }
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut trace = trace.clone();
    for job in &mut trace.jobs {
        job.class = one_of(
            random,
            &[
                Class::Low,
                Class::Low,
                Class::Medium,
                Class::Medium,
                Class::High,
            ],
        );
        let saves = random.random_bool(share_that_saves);
        job.checkpoint_interval = saves.then(|| Span::minutes(one_of(random, &[30, 60, 120, 240])));
        job.checkpoint_time =
            (saves && random.random_bool(0.5)).then(|| Span::secs(one_of(random, &[30, 60, 120])));
        job.restore_time = Some(Span::secs(one_of(random, &[60, 120, 300])));
    }
    trace
}
