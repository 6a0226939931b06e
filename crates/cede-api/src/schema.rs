//! JSON schemas in the restricted form that a CustomResourceDefinition takes.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

/// The schema of `T`, to stand under `spec` or `status` in an `openAPIV3Schema`.
pub fn structural_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07()
        .with_transform(RecursiveTransform(restrict))
        .with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
    settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

fn restrict(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    // The API server prunes nulls and unknown fields by itself, and knows no unsigned formats.
    for keyword in ["title", "format", "default"] {
        schema.remove(keyword);
    }
    if schema
        .get("additionalProperties")
        .is_some_and(Value::is_boolean)
    {
        schema.remove("additionalProperties");
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(types)) = schema.get("type")
        && let Some(only) = types.iter().find(|name| *name != "null").cloned()
    {
        schema.insert("type".into(), only);
    }
}

/// The schema of cede's stored state in an object, which the API server must keep as it is.
pub(crate) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// The schema of an amount that may be written like 8, 0.5 or "500m". No one type of the API
/// server's takes all three, so it is cede that checks them.
pub(crate) fn decimal(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

pub(crate) fn decimals_by_name(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": decimal(generator)})
}
