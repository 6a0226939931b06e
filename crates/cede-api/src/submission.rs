//! What a project fills in for its workloads, and what it makes them declare.

use cede_engine::{Declaration, Declarations, Labels, Submission, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Declared, Duration, FieldError, Layer, keys};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SubmissionSpec {
    /// What counts for a workload that leaves a key out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defaults: Option<DefaultsSpec>,
    /// What every workload must declare itself, by the names that the defaults have.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>", extend("items" = {"type": "string", "enum": [
        "priorityClass", "owner", "preemptible", "minMembers", "gpuModels", "topology",
        "checkpointInterval", "checkpointTime", "restoreTime", "expectedRuntime",
    ]}))]
    pub required: Option<Vec<Declaration>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DefaultsSpec {
    /// The name of a priority class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class: Option<String>,
    /// The person to show and to warn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// If false, a workload is never a victim of priority or quota, and may only run inside the
    /// quota.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemptible: Option<bool>,
    /// The fewest pods that are of any use.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = u32::MAX))]
    pub min_members: Option<u32>,
    /// Acceptable GPU models, best first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_models: Option<Vec<String>>,
    /// The node label whose value all members must share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<String>,
    /// How often a workload saves by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_interval: Option<Duration>,
    /// A workload can be asked to save, and this is how long that takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_time: Option<Duration>,
    /// From a restart to useful work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_time: Option<Duration>,
    /// A hint of how long a workload runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_runtime: Option<Duration>,
}

impl SubmissionSpec {
    pub(crate) fn to_submission(&self) -> Result<Submission, FieldError> {
        let defaults = self
            .defaults
            .as_ref()
            .map(DefaultsSpec::to_declarations)
            .transpose();
        Ok(Submission {
            defaults: defaults
                .map_err(|error| error.under("spec.submission.defaults"))?
                .unwrap_or_default(),
            required: self.required.clone().unwrap_or_default(),
        })
    }
}

impl DefaultsSpec {
    /// A default passes the same checks as the annotation that it stands in for.
    fn to_declarations(&self) -> Result<Declarations, FieldError> {
        if self
            .priority_class
            .as_ref()
            .is_some_and(|class| class.trim().is_empty())
        {
            return Err(FieldError::new(
                "priorityClass",
                "it is empty; write a class like low, or leave it out",
            ));
        }
        let span = |duration: Option<Duration>| duration.map(|duration| duration.to_string());
        let fields = [
            ("owner", keys::OWNER, self.owner.clone()),
            (
                "preemptible",
                keys::PREEMPTIBLE,
                self.preemptible.map(|yes| yes.to_string()),
            ),
            (
                "minMembers",
                keys::MIN_MEMBERS,
                self.min_members.map(|count| count.to_string()),
            ),
            (
                "gpuModels",
                keys::GPU_MODELS,
                self.gpu_models.as_ref().map(|models| models.join(",")),
            ),
            ("topology", keys::TOPOLOGY, self.topology.clone()),
            (
                "checkpointInterval",
                keys::CHECKPOINT_INTERVAL,
                span(self.checkpoint_interval),
            ),
            (
                "checkpointTime",
                keys::CHECKPOINT_TIME,
                span(self.checkpoint_time),
            ),
            ("restoreTime", keys::RESTORE_TIME, span(self.restore_time)),
            (
                "expectedRuntime",
                keys::EXPECTED_RUNTIME,
                span(self.expected_runtime),
            ),
        ];
        let annotations: Labels = fields
            .iter()
            .filter_map(|(_, key, text)| Some(((*key).into(), text.clone()?)))
            .collect();
        let layer = Layer {
            labels: None,
            annotations: Some(&annotations),
        };
        let declared = Declared::read(&[layer], Time::default())
            .without_faults()
            .map_err(|bad| {
                let name = fields
                    .iter()
                    .find(|(_, key, _)| *key == bad.key)
                    .map_or("", |(name, ..)| name);
                FieldError::new(name, bad.problem)
            })?;
        Ok(Declarations {
            class: self.priority_class.clone(),
            ..declared
        })
    }
}
