//! An object of any kind as the API server sends it: plain JSON, less its `managedFields`.
//!
//! Those are half of an object and only the webhook reads them, so they are passed over without
//! being built.

use std::borrow::Cow;
use std::fmt;

use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::kinds::Kind;

#[derive(Clone, Debug)]
pub(crate) struct Received {
    object: Value,
    /// Only the version, from which the watch goes on.
    meta: ObjectMeta,
}

impl Received {
    pub fn into_value(self) -> Value {
        self.object
    }

    /// The items of a list do not say what they are.
    pub fn of_kind(self, kind: &Kind) -> Value {
        let mut object = self.object;
        (object["apiVersion"], object["kind"]) =
            (kind.api_version.as_str().into(), kind.name.as_str().into());
        object
    }
}

impl<'de> Deserialize<'de> for Received {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Part::Whole.deserialize(deserializer)?;
        let resource_version = object["metadata"]["resourceVersion"]
            .as_str()
            .map(Into::into);
        Ok(Self {
            object,
            meta: ObjectMeta {
                resource_version,
                ..ObjectMeta::default()
            },
        })
    }
}

#[derive(Clone, Copy)]
enum Part {
    Whole,
    Metadata,
}

impl<'de> DeserializeSeed<'de> for Part {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Part {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = entries.next_key::<String>()? {
            let value = match (self, name.as_str()) {
                (Self::Whole, "metadata") => entries.next_value_seed(Self::Metadata)?,
                (Self::Metadata, "managedFields") => {
                    entries.next_value::<IgnoredAny>()?;
                    continue;
                }
                _ => entries.next_value()?,
            };
            fields.insert(name, value);
        }
        Ok(Value::Object(fields))
    }
}

impl kube::Resource for Received {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
