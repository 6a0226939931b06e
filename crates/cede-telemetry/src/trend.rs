//! Each workload's recent activity, for charts.

use std::collections::{BTreeMap, VecDeque};

use cede_engine::{Span, Time, WorkloadId};
use serde::Serialize;

const MOST_POINTS: usize = 240;
const FIRST_STEP: Span = Span::secs(1);
/// A trend's points are merged in pairs as it grows, until one covers this long.
const LAST_STEP: Span = Span::secs(32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Point {
    pub at: Time,
    /// Of the busiest card from then until the next point. `None` if no reading could be believed.
    pub percent: Option<u8>,
}

struct Trend {
    step: Span,
    points: VecDeque<Point>,
}

impl Trend {
    fn push(&mut self, point: Point) {
        match self.points.back_mut() {
            Some(last) if point.at < last.at + self.step => last.percent = last.percent.max(point.percent),
            _ => self.points.push_back(point),
        }
    }
}

#[derive(Default)]
pub struct Trends(BTreeMap<WorkloadId, Trend>);

impl Trends {
    pub fn record(&mut self, workload: &WorkloadId, point: Point) {
        let trend = self.0.entry(workload.clone()).or_insert(Trend { step: FIRST_STEP, points: VecDeque::new() });
        trend.push(point);
        while trend.points.len() > MOST_POINTS {
            if trend.step < LAST_STEP {
                trend.step = trend.step * 2;
                std::mem::take(&mut trend.points).into_iter().for_each(|point| trend.push(point));
            } else {
                trend.points.pop_front();
            }
        }
    }

    pub fn of(&self, workload: &WorkloadId) -> Vec<Point> {
        self.0.get(workload).map(|trend| trend.points.iter().copied().collect()).unwrap_or_default()
    }

    pub fn forget_before(&mut self, time: Time) {
        self.0.retain(|_, trend| trend.points.back().is_some_and(|last| last.at >= time));
    }
}
