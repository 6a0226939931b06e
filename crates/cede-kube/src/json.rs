//! Reading and editing objects as plain JSON, so that fields newer than cede's types survive.

use cede_engine::{CPU, PODS, Resources, is_host_port};
use serde_json::{Map, Value, json};

/// A JSON string, or nothing.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The owner reference of the object's controller.
pub(crate) fn controller(object: &Value) -> Option<&Value> {
    object["metadata"]["ownerReferences"]
        .as_array()?
        .iter()
        .find(|owner| owner["controller"] == true)
}

pub(crate) fn annotation<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][key]
}

/// Null removes it.
pub(crate) fn annotate(object: &mut Value, key: &str, value: Value) {
    if !value.is_null() {
        *field(place(object, "/metadata/annotations"), key) = value;
    } else if let Some(annotations) = object.pointer_mut("/metadata/annotations") {
        forget(annotations, &[key]);
    }
}

pub(crate) fn forget(object: &mut Value, fields: &[&str]) {
    if let Value::Object(object) = object {
        object.retain(|field, _| !fields.contains(&field.as_str()));
    }
}

/// A copy of a mapping, or an empty one in place of anything else.
pub(crate) fn object_or_empty(value: &Value) -> Value {
    Value::Object(value.as_object().cloned().unwrap_or_default())
}

/// The value that a JSON pointer names. The mappings on the way are made if they are missing.
pub(crate) fn place<'a>(object: &'a mut Value, pointer: &str) -> &'a mut Value {
    pointer.split('/').skip(1).fold(object, field)
}

fn field<'a>(object: &'a mut Value, name: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = Value::Object(Map::new());
    }
    &mut object[name]
}

/// The list at `place`, which is made if it is missing.
pub(crate) fn list(place: &mut Value) -> &mut Vec<Value> {
    match place {
        Value::Array(items) => items,
        _ => {
            *place = Value::Array(Vec::new());
            list(place)
        }
    }
}

/// The `resources` of one container that asks for all that a pod does.
pub(crate) fn container_resources(requests: &Resources) -> Value {
    let mut resources = json!({});
    for (name, amount) in requests
        .iter()
        .filter(|(name, _)| *name != PODS && !is_host_port(name))
    {
        let quantity = json!(if name == CPU {
            format!("{amount}m")
        } else {
            amount.to_string()
        });
        // Kubernetes takes these only with an equal limit.
        if name.contains('/') || name.starts_with("hugepages-") {
            resources["limits"][name] = quantity.clone();
        }
        resources["requests"][name] = quantity;
    }
    resources
}
