//! A kubelet's resource arithmetic. It shares no code with cede's, whose mistakes it is there to
//! catch.

use std::collections::BTreeMap;

use serde_json::Value;

use super::super::api::{elements, text};

const SUFFIXES: &[(&str, f64)] = &[
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
];

/// A resource of which a node has too little, in the units of a kubelet's messages.
pub struct Shortage {
    pub resource: String,
    pub requested: i128,
    pub used: i128,
    pub capacity: i128,
}

impl Shortage {
    pub fn is_of_devices(&self) -> bool {
        is_device(&self.resource)
    }
}

/// Thousandths of each resource.
#[derive(Clone, Default)]
pub struct Amounts(BTreeMap<String, i128>);

impl Amounts {
    pub fn parse(resources: &Value) -> Self {
        let resources = resources.as_object().into_iter().flatten();
        Self(
            resources
                .map(|(name, quantity)| (name.clone(), thousandths(text(quantity))))
                .collect(),
        )
    }

    pub fn requested_by(pod: &Value) -> Self {
        let spec = &pod["spec"];
        let requests = |holder: &Value| Self::parse(&holder["resources"]["requests"]);
        let (mut total, mut init_peak) = (Self::default(), Self::default());
        for container in elements(&spec["initContainers"]) {
            let mut beside_sidecars = requests(container);
            beside_sidecars.add(&total);
            init_peak.raise_to(&beside_sidecars);
            if container["restartPolicy"] == "Always" {
                total = beside_sidecars;
            }
        }
        for container in elements(&spec["containers"]) {
            total.add(&requests(container));
        }
        total.raise_to(&init_peak);
        total.0.extend(requests(spec).0);
        total.add(&Self::parse(&spec["overhead"]));
        total.0.insert("pods".into(), 1000);
        total.0.retain(|_, amount| *amount > 0);
        total
    }

    pub fn add(&mut self, other: &Self) {
        for (name, amount) in &other.0 {
            *self.0.entry(name.clone()).or_default() += amount;
        }
    }

    /// The first resource of which there is too little for this request. A kubelet looks at devices
    /// first.
    pub fn shortage(&self, used: &Self, allocatable: &Self) -> Option<Shortage> {
        let short = self
            .0
            .keys()
            .filter(|name| used.of(name) + self.of(name) > allocatable.of(name));
        let resource = short.min_by_key(|name| !is_device(name))?;
        let unit = if resource == "cpu" { 1 } else { 1000 };
        let [requested, used, capacity] =
            [self, used, allocatable].map(|amounts| amounts.of(resource) / unit);
        Some(Shortage {
            resource: resource.clone(),
            requested,
            used,
            capacity,
        })
    }

    pub fn has_devices(&self) -> bool {
        self.0.keys().any(|name| is_device(name))
    }

    fn of(&self, name: &str) -> i128 {
        self.0.get(name).copied().unwrap_or_default()
    }

    fn raise_to(&mut self, other: &Self) {
        for (name, amount) in &other.0 {
            self.0.insert(name.clone(), self.of(name).max(*amount));
        }
    }
}

/// Whether a resource is a device plugin's, such as `amd.com/gpu` or `nvidia.com/mig-1g.5gb`.
fn is_device(resource: &str) -> bool {
    resource.contains('/')
}

fn thousandths(quantity: &str) -> i128 {
    let suffixed = SUFFIXES
        .iter()
        .find_map(|(suffix, scale)| Some((quantity.strip_suffix(suffix)?, *scale)));
    let (number, scale) = suffixed.unwrap_or((quantity, 1.0));
    let number: f64 = number
        .parse()
        .unwrap_or_else(|_| panic!("the stand-in kubelet cannot read {quantity:?}"));
    (number * scale * 1000.0).round() as i128
}
