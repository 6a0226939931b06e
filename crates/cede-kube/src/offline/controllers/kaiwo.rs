//! What Kaiwo makes of a KaiwoJob or a KaiwoService: a Job, a RayJob, a Deployment or a Ray
//! cluster.

use std::collections::BTreeMap;

use cede_api::{FieldError, keys};
use cede_engine::Node;
use serde_json::{Value, json};

use super::{
    Controllers, Outcome, child_of, field, items, mappings_at, pairs, required, template_at,
};
use crate::json::{list, place, text};
use crate::offline::dump::{Dump, add_if_missing, label_job};
use crate::offline::omissions::FINISHED;

pub(super) const GROUP: &str = "kaiwo.silogen.ai";
pub(super) const CONFIGURATION: &str = "config.kaiwo.silogen.ai";

/// What Kaiwo knows of the cluster.
pub(super) struct Kaiwo {
    /// The `spec` of the KaiwoConfig, or null.
    configuration: Value,
    /// By resource.
    gpus: BTreeMap<String, Gpus>,
}

#[derive(Clone, Copy, Default)]
struct Gpus {
    total: u64,
    on_smallest_node: u64,
}

/// How a workload's GPUs are divided.
struct Division {
    resource: String,
    replicas: u64,
    gpus_each: u64,
}

pub(super) fn job(controllers: &mut Controllers, job: &Value) -> Result<Outcome, FieldError> {
    let spec = &job["spec"];
    let is_ray = spec["ray"] == true || !spec["rayJob"].is_null();
    let (group, kind) = if is_ray {
        ("ray.io", "RayJob")
    } else {
        ("batch", "Job")
    };
    if let Some(outcome) = nothing_to_make(controllers, job, group, kind) {
        return Ok(outcome);
    }
    let division = divide(controllers, job)?;
    let kaiwo = &controllers.kaiwo;
    let mut child;
    if is_ray {
        let given = (!spec["rayJob"].is_null()).then_some("spec.rayJob.spec.rayClusterSpec");
        let ray = json!({"shutdownAfterJobFinishes": true, "rayClusterSpec": kaiwo.ray_cluster(job, given, &division)?});
        child = child_of(job, "ray.io/v1", kind, ray);
        child["metadata"]["labels"] = job["metadata"]["labels"].clone();
    } else {
        let (mut batch, mut template) = given_or_plain(job, "job")?;
        kaiwo.furnish(&mut template, job, &division);
        batch["template"] = template;
        child = child_of(job, "batch/v1", kind, batch);
        child["metadata"]["labels"] = job["metadata"]["labels"].clone();
        label_job(&mut child);
        if division.replicas > 1 && spec["job"].is_null() {
            controllers.remarks.push(format!(
                "without `ray: true`, Kaiwo runs only one of its {} replicas, with {} GPUs",
                division.replicas, division.gpus_each
            ));
        }
    }
    Ok(Outcome::Makes(vec![child]))
}

pub(super) fn service(
    controllers: &mut Controllers,
    service: &Value,
) -> Result<Outcome, FieldError> {
    let spec = &service["spec"];
    let is_ray = spec["ray"] == true || !spec["rayService"].is_null();
    // A RayService, which cede does not read, stands between a KaiwoService and its cluster. Kaiwo
    // gives a status before it makes anything, so one that has a status has had its cluster
    // made already.
    if is_ray && !text(&service["status"]["status"]).is_empty() {
        return Ok(Outcome::Rests(
            "cede schedules its RayCluster, which is planned by itself if the dump has it",
        ));
    }
    if let Some(outcome) = nothing_to_make(controllers, service, "apps", "Deployment") {
        return Ok(outcome);
    }
    let division = divide(controllers, service)?;
    let kaiwo = &controllers.kaiwo;
    let mut child = if is_ray {
        let given =
            (!spec["rayService"].is_null()).then_some("spec.rayService.spec.rayClusterConfig");
        child_of(
            service,
            "ray.io/v1",
            "RayCluster",
            kaiwo.ray_cluster(service, given, &division)?,
        )
    } else {
        let (_, mut template) = given_or_plain(service, "deployment")?;
        add_if_missing(
            &mut template,
            "labels",
            "app",
            service["metadata"]["name"].clone(),
        );
        kaiwo.furnish(&mut template, service, &division);
        // `spec.replicas` has a default, so it always takes the place of the Deployment's own.
        child_of(
            service,
            "apps/v1",
            "Deployment",
            json!({"replicas": division.replicas, "template": template}),
        )
    };
    child["metadata"]["labels"] = service["metadata"]["labels"].clone();
    Ok(Outcome::Makes(vec![child]))
}

fn nothing_to_make(
    controllers: &Controllers,
    workload: &Value,
    group: &str,
    kind: &str,
) -> Option<Outcome> {
    match text(&workload["status"]["status"]) {
        "COMPLETE" | "FAILED" | "TERMINATING" | "TERMINATED" => Some(Outcome::Rests(FINISHED)),
        "ERROR" => Some(Outcome::Rests(
            "Kaiwo reports an error in its status, and makes nothing for it",
        )),
        _ if controllers.has_namesake(workload, group, kind) => Some(Outcome::Makes(Vec::new())),
        _ => None,
    }
}

/// The `spec` and the template of the Job or Deployment that a workload holds in `spec.HELD`, or of
/// Kaiwo's own.
fn given_or_plain(workload: &Value, held: &str) -> Result<(Value, Value), FieldError> {
    if workload["spec"][held].is_null() {
        return Ok((json!({}), plain_template()));
    }
    let template = template_at(workload, &format!("spec.{held}.spec.template"))?;
    Ok((workload["spec"][held]["spec"].clone(), template))
}

fn plain_template() -> Value {
    json!({"spec": {"containers": [{"name": "workload"}]}})
}

/// Replicas and GPUs are as asked where both are given. Otherwise the GPUs go on as few nodes as
/// could hold them.
fn divide(controllers: &mut Controllers, workload: &Value) -> Result<Division, FieldError> {
    let number = |name: &str| {
        field::<u32>(workload, &format!("spec.{name}")).map(|found| found.map(u64::from))
    };
    let (replicas, gpus_each) = (
        number("replicas")?.unwrap_or(1),
        number("gpusPerReplica")?.unwrap_or(0),
    );
    let total = number("gpus")?.unwrap_or(0).max(replicas * gpus_each);
    let kaiwo = &controllers.kaiwo;
    let resource = match workload["spec"]["gpuVendor"]
        .as_str()
        .unwrap_or("amd")
        .to_lowercase()
        .as_str()
    {
        vendor @ ("amd" | "nvidia") => format!("{vendor}.com/gpu"),
        _ => kaiwo.configuration["nodes"]["defaultGpuResourceKey"]
            .as_str()
            .unwrap_or("amd.com/gpu")
            .into(),
    };
    let cluster = kaiwo.gpus.get(&resource).copied().unwrap_or_default();
    if total > cluster.total {
        controllers.remarks.push(format!(
            "it asks for {total} of {resource} and the nodes have {}, so Kaiwo would refuse it",
            cluster.total
        ));
        // As one pod, it waits with a reason that says what the nodes lack.
        return Ok(Division {
            resource,
            replicas: 1,
            gpus_each: total,
        });
    }
    if total == 0 || replicas * gpus_each > 0 {
        return Ok(Division {
            resource,
            replicas,
            gpus_each,
        });
    }
    let replicas = total.div_ceil(cluster.on_smallest_node);
    Ok(Division {
        resource,
        replicas,
        gpus_each: total / replicas,
    })
}

impl Kaiwo {
    pub fn new(dump: &Dump, nodes: &[&Node]) -> Self {
        let configuration = dump
            .entries()
            .find(|entry| entry.is(CONFIGURATION, "KaiwoConfig"));
        let mut gpus: BTreeMap<String, Gpus> = BTreeMap::new();
        for (resource, &count) in nodes.iter().flat_map(|node| &node.allocatable) {
            if cede_engine::is_gpu(resource) && count > 0 {
                let sum = gpus.entry(resource.clone()).or_insert(Gpus {
                    total: 0,
                    on_smallest_node: count,
                });
                sum.total = sum.total.saturating_add(count);
                sum.on_smallest_node = sum.on_smallest_node.min(count);
            }
        }
        Self {
            configuration: configuration
                .map_or(Value::Null, |entry| entry.document.value["spec"].clone()),
            gpus,
        }
    }

    /// The `spec` of a RayCluster. `given` is the path of the workload's own, if it has one.
    fn ray_cluster(
        &self,
        workload: &Value,
        given: Option<&str>,
        division: &Division,
    ) -> Result<Value, FieldError> {
        let mut cluster = match given {
            Some(path) => required(workload, path, "the Ray cluster")?,
            None => json!({
                "headGroupSpec": {"template": plain_template()},
                "workerGroupSpecs": [{"groupName": "default-worker-group", "template": plain_template()}],
            }),
        };
        for group in mappings_at(&mut cluster, "/workerGroupSpecs") {
            self.furnish(&mut group["template"], workload, division);
            for count in ["replicas", "minReplicas", "maxReplicas"] {
                group[count] = json!(division.replicas);
            }
        }
        let head = place(&mut cluster, "/headGroupSpec/template");
        let memory = self.configuration["ray"]["headPodMemory"]
            .as_str()
            .unwrap_or("16Gi");
        if memory != "0" {
            for bound in ["requests", "limits"] {
                fill_containers(head, bound, "memory", &json!(memory));
            }
        }
        self.furnish(
            head,
            workload,
            &Division {
                resource: String::new(),
                replicas: 1,
                gpus_each: 0,
            },
        );
        Ok(cluster)
    }

    /// Adds to a pod template all that the workload says about where its pods run.
    fn furnish(&self, template: &mut Value, workload: &Value, division: &Division) {
        let (meta, spec) = (&workload["metadata"], &workload["spec"]);
        for (key, value) in pairs(&spec["podTemplateSpecLabels"]).chain(pairs(&meta["labels"])) {
            add_if_missing(template, "labels", key, value.clone());
        }
        add_if_missing(
            template,
            "labels",
            "kaiwo.silogen.ai/name",
            meta["name"].clone(),
        );
        let kind = if workload["kind"] == "KaiwoService" {
            "service"
        } else {
            "job"
        };
        add_if_missing(template, "labels", "kaiwo.silogen.ai/type", kind.into());
        if !text(&spec["requiredTopologyLabel"]).is_empty() {
            add_if_missing(
                template,
                "annotations",
                keys::KUEUE_TOPOLOGY,
                spec["requiredTopologyLabel"].clone(),
            );
        }
        for (key, value) in pairs(&meta["annotations"]) {
            add_if_missing(template, "annotations", key, value.clone());
        }
        fill_resources(template, &spec["resources"], division);

        if division.gpus_each > 0 && !items(&spec["gpuModels"]).is_empty() {
            let models =
                json!({"key": "kaiwo/gpu-model", "operator": "In", "values": spec["gpuModels"]});
            let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [models]}]});
            *place(template, "/spec/affinity/nodeAffinity") =
                json!({"requiredDuringSchedulingIgnoredDuringExecution": terms});
        }
        // Without the KaiwoConfig, a node that has Kaiwo's taint shows that the toleration is on.
        let nodes = &self.configuration["nodes"];
        if asks_for_gpus(template)
            && (self.configuration.is_null() || nodes["addTaintsToGpuNodes"] == true)
        {
            let key = nodes["defaultGpuTaintKey"]
                .as_str()
                .unwrap_or("kaiwo.silogen.ai/gpu");
            let toleration = json!({"key": key, "operator": "Exists", "effect": "NoSchedule"});
            list(place(template, "/spec/tolerations")).push(toleration);
        }
    }
}

/// A container's own amounts come first, then the division's GPUs, `spec.resources`, and Kaiwo's
/// defaults.
fn fill_resources(template: &mut Value, resources: &Value, division: &Division) {
    let gpus = division.gpus_each;
    let (cpus, gibibytes) = if gpus > 0 {
        (gpus.saturating_mul(4), gpus.saturating_mul(32))
    } else {
        (2, 16)
    };
    for bound in ["requests", "limits"] {
        if gpus > 0 {
            fill_containers(template, bound, &division.resource, &json!(gpus));
        }
        for (resource, amount) in pairs(&resources[bound]) {
            fill_containers(template, bound, resource, amount);
        }
        fill_containers(template, bound, "cpu", &json!(cpus));
        fill_containers(template, bound, "memory", &json!(format!("{gibibytes}Gi")));
    }
}

/// Sets a request or a limit in each container that has none for the resource.
fn fill_containers(template: &mut Value, bound: &str, resource: &str, amount: &Value) {
    for container in mappings_at(template, "/spec/containers") {
        let amounts = place(container, &format!("/resources/{bound}"));
        if amounts.is_null() || amounts.is_object() && amounts[resource].is_null() {
            amounts[resource] = amount.clone();
        }
    }
}

fn asks_for_gpus(template: &Value) -> bool {
    let containers = items(&template["spec"]["containers"]).iter();
    containers
        .flat_map(|container| pairs(&container["resources"]["requests"]))
        .any(|(name, _)| cede_engine::is_gpu(name))
}
