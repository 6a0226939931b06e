//! Answers that are kept, since many workloads ask the same of the same devices.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

/// Beyond this many it starts afresh, so that users' questions cannot pile up.
const MOST_KEPT: usize = 256;

pub(super) struct Memo<K, V>(Mutex<BTreeMap<K, Arc<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord + Clone, V> Memo<K, V> {
    pub fn get(&self, question: &K, work_out: impl FnOnce() -> V) -> Arc<V> {
        let kept = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = kept().get(question) {
            return answer.clone();
        }
        let answer = Arc::new(work_out());
        let mut kept = kept();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert(question.clone(), answer.clone());
        answer
    }
}
