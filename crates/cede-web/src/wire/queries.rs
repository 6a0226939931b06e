//! Query strings. An unknown parameter is refused, so that a misspelt filter does not pass for
//! none.

use cede_engine::WorkloadId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Defines a query of optional parameters, to which `period` and `paged` add their own.
macro_rules! query {
    ($(#[$of_type:meta])* $name:ident + period $(+ $more:ident)* { $($fields:tt)* }) => {
        query!($(#[$of_type])* $name $(+ $more)* {
            $($fields)*
            /// An RFC 3339 time, a date in UTC, or how long ago, such as `7d`.
            since: String,
            /// Like `since`. The period leaves out its end.
            until: String,
        });
    };
    ($(#[$of_type:meta])* $name:ident + paged { $($fields:tt)* }) => {
        query!($(#[$of_type])* $name {
            $($fields)*
            /// The most items in the page.
            limit: usize,
            /// The `next` of the page before.
            after: String,
        });
    };
    ($(#[$of_type:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        $(#[$of_type])*
        pub struct $name {
            $($(#[$doc])* pub $field: Option<$type>,)*
        }
    };
}

query!(PageQuery + paged {});

query!(
    WorkloadsQuery
        + paged {
            project: String,
            /// Waiting, Starting, Running, Saving, Stopping or Suspended.
            phase: String,
            /// Only those that wait, or only those that do not.
            waiting: bool,
            /// `name`, `kind/name`, `project/name` or the whole id.
            name: String,
        }
);

query!(
    #[non_exhaustive]
    WorkloadsQueryV2
        + paged {
            project: String,
            /// Waiting, Starting, Running, Saving, Stopping or Suspended.
            phase: String,
            /// Only those that wait, or only those that do not.
            waiting: bool,
            /// `name`, `kind/name`, `project/name` or the whole id.
            name: String,
            /// Waiting for those that start by themselves, preempted ones too; Running for those
            /// that have room; Suspended for those that are suspended or parked.
            state: String,
            /// A part of the name in any case, or with a slash, a part of the id.
            search: String,
            /// If true, only those whose submitter or owner is the caller.
            mine: bool,
            /// Only the jobs of the array with this id.
            array: WorkloadId,
            /// If true, the matching jobs of an array are one row, which has an `array`.
            fold: bool,
        }
);

query!(
    PreemptionsQuery
        + period
        + paged {
            /// The preemptor's or a victim's.
            project: String,
            /// The preemptor or a victim.
            workload: WorkloadId,
            /// Of any victim: Priority, Quota, Idle, Reservation, Budget or Move.
            cause: String,
        }
);

query!(
    ReportQuery
        + period {
            /// Only this project's.
            project: String,
        }
);

query!(
    JobsQuery
        + period
        + paged {
            /// Only this project's.
            project: String,
        }
);

query!(
    #[non_exhaustive]
    JobsQueryV2
        + period
        + paged {
            /// Only this project's.
            project: String,
            /// A part of the name in any case, or with a slash, a part of the id.
            search: String,
            /// If true, only those whose submitter or owner is the caller.
            mine: bool,
            /// Only those that had this id, or were of the array with it.
            workload: WorkloadId,
        }
);

query!(
    UsageQuery
        + period {
            project: String,
            /// How many steps the period is cut into, 1 to 1000.
            steps: u16,
        }
);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HoursQuery {
    /// A date, a month, a time, or how long ago, such as `7d`. What names no zone is at the
    /// Settings' `monthOffset`. By default, the start of the month.
    pub since: Option<String>,
    /// Like `since`. The period leaves out its end. By default, now.
    pub until: Option<String>,
    /// One whole month, in place of `since` and `until`: `2027-01`, `this` or `last`.
    pub month: Option<String>,
    /// tenant, project, user or model. By default, project.
    pub by: Option<String>,
    /// Only this project's.
    pub project: Option<String>,
    /// Only what was beneath this tenant at the time.
    pub tenant: Option<String>,
}

query!(
    AuditQuery
        + period
        + paged {
            user: String,
            /// Create, Update, Delete, Override, Suspend or Resume.
            action: String,
            /// Project, Reservation, Settings, PriorityClass or Workload.
            kind: String,
            name: String,
            project: String,
        }
);

query!(CapacityQuery {
    /// The shape that `deployable` counts for: this many GPUs on one node. 1 if left out.
    gpus_per_pod: u64,
});

query!(
    NodesQuery
        + paged {
            /// As for the capacity.
            gpus_per_pod: u64,
        }
);

query!(DeleteQuery {
    /// A conflict unless this is still the object's version.
    #[serde(rename = "resourceVersion")]
    resource_version: String,
});
