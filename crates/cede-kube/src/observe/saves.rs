//! Answers the engine's requests for a checkpoint as each workload says that it would: after its
//! declared time.

use std::collections::BTreeMap;
use std::time::Duration;

use cede_engine::{Action, Engine, WorkloadId};
use cede_runtime::{Handle, Report};
use tokio::task::{AbortHandle, JoinSet};

pub(super) struct Saves {
    runtime: Handle,
    tasks: JoinSet<()>,
    open: BTreeMap<WorkloadId, AbortHandle>,
}

impl Saves {
    pub fn new(runtime: Handle) -> Self {
        Self {
            runtime,
            tasks: JoinSet::new(),
            open: BTreeMap::new(),
        }
    }

    pub fn follow(&mut self, engine: &Engine, actions: &[Action]) {
        while self.tasks.try_join_next().is_some() {}
        for action in actions {
            match action {
                Action::AskToSave { workload, .. } => self.begin(engine, workload),
                Action::Spare { workload } | Action::Stop { workload, .. } => self.forget(workload),
                _ => {}
            }
        }
    }

    fn begin(&mut self, engine: &Engine, id: &WorkloadId) {
        self.forget(id);
        let Some(workload) = engine.workload(id) else {
            return;
        };
        let project = engine.project(&workload.project);
        let by_default = project.and_then(|project| project.submission.defaults.checkpoint_time);
        let Some(takes) = workload.declared.checkpoint_time.or(by_default) else {
            return;
        };
        let contents = project
            .iter()
            .flat_map(|project| &project.required_contents)
            .cloned()
            .collect();
        let (runtime, saver) = (self.runtime.clone(), id.clone());
        let saving = async move {
            tokio::time::sleep(Duration::from_millis(takes.0.unsigned_abs())).await;
            let report = Report::Checkpoint {
                at: None,
                step: 0,
                contents,
                finished: true,
            };
            // A report that is refused came after its deadline, and the engine has recorded that.
            let _ = runtime.report(saver, report).await;
        };
        self.open.insert(id.clone(), self.tasks.spawn(saving));
    }

    /// Calls off a workload's save, so that it is never taken for that of a later run.
    pub fn forget(&mut self, id: &WorkloadId) {
        if let Some(saving) = self.open.remove(id) {
            saving.abort();
        }
    }
}
