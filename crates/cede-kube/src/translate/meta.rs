//! What every object has: its key, its metadata and its controller.

pub(super) use cede_api::Scalar;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use cede_api::{FieldError, Layer, from_value, keys, parse_time};
use cede_engine::{Labels, Time};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

/// Names one object. The namespace of a cluster-scoped object and the group of a core kind are
/// empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Key {
    pub namespace: String,
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl Key {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            group: group.into(),
            kind: kind.into(),
            name: name.into(),
        }
    }

    pub fn of(object: &Value) -> Self {
        let meta = &object["metadata"];
        let group = group_of(text(&object["apiVersion"]));
        Self::new(
            group,
            text(&object["kind"]),
            text(&meta["namespace"]),
            text(&meta["name"]),
        )
    }

    /// What an owner reference on an object of this namespace names.
    pub(crate) fn referred_to(reference: &Value, namespace: &str) -> Self {
        Self::new(
            group_of(text(&reference["apiVersion"])),
            text(&reference["kind"]),
            namespace,
            text(&reference["name"]),
        )
    }

    pub(super) fn pod(namespace: &str, name: &str) -> Self {
        Self::new("", "Pod", namespace, name)
    }

    /// Group and kind.
    pub(super) fn sort(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }
}

/// Field by field, as if derived. That would call `memcmp` for each, which for such short and empty
/// texts costs more than the comparing.
impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        let by = |field: fn(&Self) -> &String| field(self).bytes().cmp(field(other).bytes());
        by(|key| &key.namespace)
            .then_with(|| by(|key| &key.group))
            .then_with(|| by(|key| &key.kind))
            .then_with(|| by(|key| &key.name))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

/// The entries of `map` that lie in one namespace.
pub(super) fn in_namespace<'a, T>(
    map: &'a BTreeMap<Key, T>,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a Key, &'a T)> {
    map.range(Key::new("", "", namespace, "")..)
        .take_while(move |(key, _)| key.namespace == namespace)
}

/// All that it takes to write to an object or to refer to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handle {
    pub key: Key,
    pub api_version: String,
    /// Empty in a file that leaves it out.
    pub uid: String,
}

impl Handle {
    /// Whether `uid` may be this object's, rather than a namesake's.
    pub(super) fn may_have(&self, uid: &str) -> bool {
        self.uid.is_empty() || uid.is_empty() || self.uid == uid
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Meta {
    pub handle: Handle,
    pub labels: Labels,
    /// Only those that cede reads.
    pub annotations: Labels,
    pub controller: Option<Handle>,
    pub created: Time,
    /// When it should be gone, once it is being deleted.
    pub deleted: Option<Time>,
}

/// One object in a chain of owners: what it declares, and what is above it.
pub(crate) struct Link {
    pub annotations: Labels,
    pub controller: Option<Handle>,
}

impl Link {
    /// `None` if its metadata cannot be read.
    pub fn of(object: &Value) -> Option<Self> {
        Meta::read(object).ok().as_ref().map(Meta::link)
    }
}

/// The submitter of the last in a chain of owners, given their annotations from the top: that of
/// the top-most, not counting those above one that was submitted apart.
pub(crate) fn submitter_among<'a>(chain: impl IntoIterator<Item = &'a Labels>) -> Option<&'a str> {
    chain.into_iter().fold(None, |above, annotations| {
        let inherited = above.filter(|_| !annotations.contains_key(keys::SUBMITTED_APART));
        inherited.or(annotations.get(keys::SUBMITTED_BY).map(String::as_str))
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written {
    uid: String,
    #[serde(deserialize_with = "texts")]
    labels: Labels,
    #[serde(deserialize_with = "texts")]
    annotations: Labels,
    owner_references: Vec<Reference>,
    #[serde(deserialize_with = "time")]
    creation_timestamp: Option<Time>,
    #[serde(deserialize_with = "time")]
    deletion_timestamp: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_version: String,
    kind: String,
    name: String,
    uid: String,
    controller: bool,
}

impl Meta {
    /// Of an object, or of a template.
    pub fn read(object: &Value) -> Result<Self, FieldError> {
        let mut written: Written = from_value(&object["metadata"], "metadata")?;
        let key = Key::of(object);
        written.annotations.retain(|name, _| {
            name.starts_with(keys::PREFIX) || name.starts_with(crate::kueue::PREFIX)
        });
        let controller = written
            .owner_references
            .into_iter()
            .find(|owner| owner.controller)
            .map(|owner| Handle {
                key: Key::new(
                    group_of(&owner.api_version),
                    &owner.kind,
                    &key.namespace,
                    &owner.name,
                ),
                api_version: owner.api_version,
                uid: owner.uid,
            });
        Ok(Self {
            handle: Handle {
                key,
                api_version: text(&object["apiVersion"]).into(),
                uid: written.uid,
            },
            labels: written.labels,
            annotations: written.annotations,
            controller,
            created: written.creation_timestamp.unwrap_or_default(),
            deleted: written.deletion_timestamp,
        })
    }

    pub fn key(&self) -> &Key {
        &self.handle.key
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(String::as_str)
    }

    pub fn layer(&self) -> Layer<'_> {
        Layer {
            labels: Some(&self.labels),
            annotations: Some(&self.annotations),
        }
    }

    pub fn link(&self) -> Link {
        Link {
            annotations: self.annotations.clone(),
            controller: self.controller.clone(),
        }
    }

    /// When it was submitted, and the nanoseconds past that millisecond.
    pub fn submitted(&self) -> (Time, u64) {
        let stamp = self
            .annotation(keys::SUBMITTED_AT)
            .and_then(|stamp| stamp.parse::<jiff::Timestamp>().ok());
        stamp.map_or((self.created, 0), |at| {
            (
                at.into(),
                u64::from(at.subsec_nanosecond().unsigned_abs() % 1_000_000),
            )
        })
    }
}

pub(super) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Empty unless it is a string.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty unless it is a list.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The value at a path such as `spec.template`, or null.
pub(crate) fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.')
        .filter(|step| !step.is_empty())
        .fold(value, |value, step| &value[step])
}

/// The value at `path`, unless it is missing.
pub(crate) fn field<T: de::DeserializeOwned>(
    object: &Value,
    path: &str,
) -> Result<Option<T>, FieldError> {
    let value = at(object, path);
    if value.is_null() {
        Ok(None)
    } else {
        from_value(value, path).map(Some)
    }
}

/// Whether a condition of that type is true of an object.
pub(super) fn holds(object: &Value, condition: &str) -> bool {
    let conditions = items(&object["status"]["conditions"]);
    conditions
        .iter()
        .any(|one| one["type"] == condition && (one["status"] == "True" || one["status"] == true))
}

pub(super) fn texts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    let written = Option::<BTreeMap<String, Scalar>>::deserialize(deserializer)?;
    Ok(written
        .into_iter()
        .flatten()
        .map(|(name, value)| (name, value.0))
        .collect())
}

pub(super) fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Time>, D::Error> {
    let written = Option::<Scalar>::deserialize(deserializer)?;
    written
        .map(|written| parse_time(&written.0).map_err(de::Error::custom))
        .transpose()
}
