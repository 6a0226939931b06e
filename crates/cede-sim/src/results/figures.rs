//! Figures as people read them.

/// A whole number with its thousands marked.
pub fn grouped(number: f64) -> String {
    let mut digits = format!("{number:.0}");
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// GPU-hours, with decimals only while they matter.
pub fn hours_in_words(hours: f64) -> String {
    match hours {
        0.0 | 99.95.. => grouped(hours),
        1.0.. => format!("{hours:.1}"),
        _ => format!("{hours:.2}"),
    }
}

/// A length of time in its two largest units, or a dash where there is none.
pub fn seconds_in_words(seconds: Option<f64>) -> String {
    match seconds.map(|seconds| seconds.round() as u64) {
        None => "-".into(),
        Some(seconds @ ..60) => format!("{seconds}s"),
        Some(seconds @ ..3600) => format!("{}m{:02}s", seconds / 60, seconds % 60),
        Some(seconds @ ..172_800) => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        Some(seconds) => format!("{}d{:02}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}
