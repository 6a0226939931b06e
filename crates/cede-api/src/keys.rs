//! The labels, annotations and names that cede reads and writes on Kubernetes objects.

pub const PREFIX: &str = "cede.dev/";

/// Label on a namespace: the project that it belongs to.
pub const PROJECT: &str = "cede.dev/project";
/// Label on a workload: its priority class.
pub const PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
/// Label on a Job written for Kueue, which arrives suspended and expects to be started.
pub const KUEUE_QUEUE: &str = "kueue.x-k8s.io/queue-name";
/// Annotation that means the same as [`TOPOLOGY`].
pub const KUEUE_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
/// Annotation on pod templates: those that have one value in it share one domain of their
/// [`KUEUE_TOPOLOGY`].
pub const KUEUE_POD_SET_GROUP: &str = "kueue.x-k8s.io/podset-group-name";
/// Annotation that means the same as [`MIN_MEMBERS`].
pub const KUEUE_MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";
/// Label on plain pods that start and stop together.
pub const KUEUE_POD_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
/// Annotation on such pods: how many they are.
pub const KUEUE_POD_GROUP_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
/// What Kaiwo's annotations for idle preemption on a namespace begin with.
pub const KAIWO_IDLE: &str = "kaiwo.silogen.ai/gpu-preemption.";

pub const OWNER: &str = "cede.dev/owner";
pub const PREEMPTIBLE: &str = "cede.dev/preemptible";
pub const MIN_MEMBERS: &str = "cede.dev/min-members";
pub const GPU_MODELS: &str = "cede.dev/gpu-models";
pub const TOPOLOGY: &str = "cede.dev/topology";
pub const LAST_CHECKPOINT: &str = "cede.dev/last-checkpoint";
pub const CHECKPOINT_INTERVAL: &str = "cede.dev/checkpoint-interval";
pub const CHECKPOINT_TIME: &str = "cede.dev/checkpoint-time";
pub const RESTORE_TIME: &str = "cede.dev/restore-time";
pub const EXPECTED_RUNTIME: &str = "cede.dev/expected-runtime";
/// Annotation on a workload: it saves when it is sent SIGTERM, and this is how long that takes.
pub const SAVES_ON_SIGTERM: &str = "cede.dev/saves-on-sigterm";

/// The annotations that a workload's owner may set.
pub fn declarations() -> impl Iterator<Item = &'static str> + Clone {
    DECLARATIONS.into_iter().chain([SAVES_ON_SIGTERM])
}

pub fn is_declaration(key: &str) -> bool {
    declarations().any(|known| known == key)
}

/// Those of [`declarations`] that [`cede_engine::Declarations`] holds.
pub const DECLARATIONS: [&str; 10] = [
    OWNER,
    PREEMPTIBLE,
    MIN_MEMBERS,
    GPU_MODELS,
    TOPOLOGY,
    LAST_CHECKPOINT,
    CHECKPOINT_INTERVAL,
    CHECKPOINT_TIME,
    RESTORE_TIME,
    EXPECTED_RUNTIME,
];

/// Annotation on a workload: the user who created it or, if a controller did, its top-most owner.
pub const SUBMITTED_BY: &str = "cede.dev/submitted-by";
/// Annotation on a workload: `"true"` if it was not its owner's controller that gave it that owner,
/// so that it stays its own submitter's.
pub const SUBMITTED_APART: &str = "cede.dev/submitted-apart";
/// Annotation on a workload: RFC 3339 with microseconds, which orders those created within one
/// second.
pub const SUBMITTED_AT: &str = "cede.dev/submitted-at";
/// Annotation on a workload: `"true"` while a user wants it suspended.
pub const OWNER_SUSPENDED: &str = "cede.dev/owner-suspended";
/// Annotation on a workload: the user who last suspended it.
pub const SUSPENDED_BY: &str = "cede.dev/suspended-by";
/// Annotation on a workload: when they did, in RFC 3339.
pub const SUSPENDED_AT: &str = "cede.dev/suspended-at";
/// Annotation on a workload: when its owner last resumed it, in RFC 3339. A later time than its
/// parking ends that.
pub const RESUMED_AT: &str = "cede.dev/resumed-at";
/// Annotation on a pod: the `priorityClassName` that [`NATIVE_CLASS`] replaced.
pub const ORIGINAL_CLASS: &str = "cede.dev/priority-class-name";
/// Annotation on a pod: when it was sent to its node, in RFC 3339.
pub const PINNED_AT: &str = "cede.dev/pinned-at";
/// Annotation on a service's pod: its number among the replicas, which keeps its id across restarts
/// of cede.
pub const REPLICA: &str = "cede.dev/replica";
/// Annotation on a pod: the id of its workload.
pub const WORKLOAD: &str = "cede.dev/workload";
/// Annotation on a pod: a drain of its node has asked to evict it.
pub const DRAINED: &str = "cede.dev/drained";
/// Annotation on a pod: the nodes from which its workload has just been withdrawn, as by a drain.
pub const MOVED_FROM: &str = "cede.dev/moved-from";
/// Annotation on a pod: why its kubelet refused to run it.
pub const REJECTED: &str = "cede.dev/rejected";
/// Annotation on a pod: what its owners declared, in JSON, which still counts when they are gone.
pub const INHERITED: &str = "cede.dev/inherited";
/// Annotation on a pod of a pod group: the number of its pod set.
pub const POD_SET: &str = "cede.dev/pod-set";
/// Annotation on a pod: cede has asked its workload to save or to stop, so its ending is not
/// stored. It says until when that holds, or how the pod has ended.
pub const DOUBTED: &str = "cede.dev/doubted";

/// The annotations that cede writes. One under [`PREFIX`] that is neither here nor a declaration is
/// a misspelling.
pub const WRITTEN_BY_CEDE: &[&str] = &[
    SUBMITTED_BY,
    SUBMITTED_APART,
    SUBMITTED_AT,
    OWNER_SUSPENDED,
    SUSPENDED_BY,
    SUSPENDED_AT,
    RESUMED_AT,
    ORIGINAL_CLASS,
    PINNED_AT,
    REPLICA,
    WORKLOAD,
    DRAINED,
    MOVED_FROM,
    REJECTED,
    INHERITED,
    POD_SET,
    DOUBTED,
];

/// The scheduling gate at which pods wait for cede.
pub const GATE: &str = "cede.dev/admission";
/// The PriorityClass that cede gives its pods, so that kube-scheduler preempts neither for nor
/// among them.
pub const NATIVE_CLASS: &str = "cede-workload";
/// The PriorityClass of the pods by which cede asks an autoscaler for nodes.
pub const PLACEHOLDER_CLASS: &str = "cede-placeholder";
