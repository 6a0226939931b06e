//! What a pod takes from its node, by kube-scheduler's arithmetic.

use std::collections::BTreeMap;

use cede_api::{BadQuantity, FieldError, Quantity};
use cede_engine::{CPU, MEMORY, PODS, Resources, host_port};
use serde::Deserialize;
use serde_json::Value;

use super::meta::{Scalar, field, items};

/// Quantities as written, by resource.
pub(super) type Amounts = BTreeMap<String, Scalar>;

/// The resources whose limits a ResourceQuota can bound.
pub(super) const LIMITED: [&str; 3] = [CPU, MEMORY, "ephemeral-storage"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Amounts,
    limits: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Scalar,
    resources: Requirements,
    restart_policy: String,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: u16,
    host_port: u16,
    protocol: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: Scalar,
    allocated_resources: Amounts,
    resources: Option<Requirements>,
}

/// A pod's effective requests, with its pod slot and host ports.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Requests {
    pub amounts: Resources,
    /// Its limits on each of [`LIMITED`], which only a ResourceQuota looks at.
    pub limits: [u64; LIMITED.len()],
    /// Kubernetes takes amounts that 64 bits do not hold. Such a one counts as the most that they
    /// do.
    pub overflow: Option<String>,
}

impl Requests {
    /// Of a pod, or of a template.
    pub fn read(pod: &Value) -> Result<Self, FieldError> {
        let containers: Vec<Container> = field(pod, "spec.containers")?.unwrap_or_default();
        let inits: Vec<Container> = field(pod, "spec.initContainers")?.unwrap_or_default();
        let mut sum = Sum::of(pod)?;

        let (mut running, mut peak) = (Resources::new(), Resources::new());
        for (index, init) in inits.iter().enumerate() {
            let mut with_sidecars =
                sum.container(init, &format!("spec.initContainers[{index}]"))?;
            sum.add(&mut with_sidecars, &running);
            raise(&mut peak, &with_sidecars);
            if init.is_sidecar() {
                running = with_sidecars;
            }
        }
        for (index, container) in containers.iter().enumerate() {
            let own = sum.container(container, &format!("spec.containers[{index}]"))?;
            sum.add(&mut running, &own);
        }
        raise(&mut running, &peak);

        // A pod-level limit stands in for a request only where no container makes one.
        let whole: Requirements = field(pod, "spec.resources")?.unwrap_or_default();
        for (name, amount) in sum.amounts(&whole.limits, "spec.resources.limits")? {
            if is_pod_level(&name)
                && (name.starts_with("hugepages-") || !running.contains_key(&name))
            {
                running.insert(name, amount);
            }
        }
        let requested = sum.amounts(&whole.requests, "spec.resources.requests")?;
        running.extend(requested.into_iter().filter(|(name, _)| is_pod_level(name)));
        let overhead = sum.amounts(
            &field(pod, "spec.overhead")?.unwrap_or_default(),
            "spec.overhead",
        )?;
        sum.add(&mut running, &overhead);

        running.retain(|_, amount| *amount > 0);
        running.insert(PODS.into(), 1);
        let lasting = containers
            .iter()
            .chain(inits.iter().filter(|init| init.is_sidecar()));
        for port in lasting.flat_map(|container| &container.ports) {
            let number = if pod["spec"]["hostNetwork"] == true {
                port.container_port
            } else {
                port.host_port
            };
            if number > 0 {
                running.insert(
                    host_port(port.protocol.as_deref().unwrap_or("TCP"), number),
                    1,
                );
            }
        }
        let limits = LIMITED.map(|name| {
            let limit = limit_of(&whole, name)
                .unwrap_or_else(|| containers_limit(&containers, &inits, name));
            if limit == 0 {
                0
            } else {
                limit.saturating_add(overhead.get(name).copied().unwrap_or(0))
            }
        });
        Ok(Self {
            amounts: running,
            limits,
            overflow: sum.overflow,
        })
    }
}

fn limit_of(requirements: &Requirements, resource: &str) -> Option<u64> {
    Some(amount(resource, requirements.limits.get(resource)?).unwrap_or(u64::MAX))
}

/// Limits add up as requests do: the containers that last, or the largest init container with the
/// sidecars before it.
fn containers_limit(containers: &[Container], inits: &[Container], resource: &str) -> u64 {
    let plus = |sum: u64, container: &Container| {
        sum.saturating_add(limit_of(&container.resources, resource).unwrap_or(0))
    };
    let (mut sidecars, mut peak) = (0, 0);
    for init in inits {
        peak = plus(sidecars, init).max(peak);
        if init.is_sidecar() {
            sidecars = plus(sidecars, init);
        }
    }
    containers.iter().fold(sidecars, plus).max(peak)
}

impl Container {
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

fn is_pod_level(resource: &str) -> bool {
    resource == CPU || resource == MEMORY || resource.starts_with("hugepages-")
}

/// Raises each of `amounts` to at least `floor`.
pub(super) fn raise(amounts: &mut Resources, floor: &Resources) {
    for (name, least) in floor {
        let amount = amounts.entry(name.clone()).or_default();
        *amount = (*amount).max(*least);
    }
}

pub(super) fn amount(resource: &str, written: &Scalar) -> Result<u64, BadQuantity> {
    written.0.parse::<Quantity>()?.amount_of(resource)
}

/// Adds up one pod's containers.
struct Sum {
    statuses: Vec<ContainerStatus>,
    /// The node has refused a resize for good, so the spec asks for what the pod will never have.
    resize_refused: bool,
    overflow: Option<String>,
}

impl Sum {
    fn of(pod: &Value) -> Result<Self, FieldError> {
        let mut statuses: Vec<ContainerStatus> =
            field(pod, "status.containerStatuses")?.unwrap_or_default();
        statuses.extend(
            field::<Vec<ContainerStatus>>(pod, "status.initContainerStatuses")?
                .into_iter()
                .flatten(),
        );
        let refused =
            |one: &Value| one["type"] == "PodResizePending" && one["reason"] == "Infeasible";
        Ok(Self {
            statuses,
            resize_refused: items(&pod["status"]["conditions"]).iter().any(refused),
            overflow: None,
        })
    }

    /// During a resize a container counts as the larger of what it has and what it asks for.
    fn container(&mut self, container: &Container, path: &str) -> Result<Resources, FieldError> {
        let mut asked = self.amounts(
            &container.resources.limits,
            &format!("{path}.resources.limits"),
        )?;
        asked.extend(self.amounts(
            &container.resources.requests,
            &format!("{path}.resources.requests"),
        )?);
        let Some(index) = self
            .statuses
            .iter()
            .position(|status| status.name == container.name)
        else {
            return Ok(asked);
        };
        let status = self.statuses.swap_remove(index);
        let Some(actual) = status.resources else {
            return Ok(asked);
        };
        let mut held = self.amounts(&actual.requests, "status.containerStatuses")?;
        raise(
            &mut held,
            &self.amounts(&status.allocated_resources, "status.containerStatuses")?,
        );
        if self.resize_refused {
            asked.extend(held);
        } else {
            raise(&mut asked, &held);
        }
        Ok(asked)
    }

    fn amounts(&mut self, written: &Amounts, path: &str) -> Result<Resources, FieldError> {
        let mut amounts = Resources::new();
        for (name, quantity) in written {
            let read = match amount(name, quantity) {
                Err(error @ BadQuantity::TooLarge(_)) => {
                    self.overflow = Some(format!("its request for {name}: {error}"));
                    u64::MAX
                }
                read => read.map_err(|error| FieldError::new(name, error).under(path))?,
            };
            amounts.insert(name.clone(), read);
        }
        Ok(amounts)
    }

    fn add(&mut self, total: &mut Resources, more: &Resources) {
        for (name, amount) in more {
            let sum = total.entry(name.clone()).or_default();
            *sum = sum.checked_add(*amount).unwrap_or_else(|| {
                let fault = || {
                    format!(
                        "its requests for {name} add up to more than 64 bits hold; ask for less"
                    )
                };
                self.overflow.get_or_insert_with(fault);
                u64::MAX
            });
        }
    }
}
