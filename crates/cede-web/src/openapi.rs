//! One table of routes gives both the router and the OpenAPI document, which reads each handler's
//! types.

use axum::extract::State;
use axum::handler::Handler;
use axum::http::Method;
use axum::response::{IntoResponse, NoContent, Response};
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::caller::{Reader, Speaker};
use crate::input::{Body, Named, Params, Segments};
use crate::wire::Failure;
use crate::{API, App, Problem};

/// An OpenAPI operation in the making.
pub struct Operation<'a> {
    fields: Value,
    schemas: &'a mut SchemaGenerator,
}

impl Operation<'_> {
    fn parameter(&mut self, parameter: Value) {
        if let Some(parameters) = self.fields["parameters"].as_array_mut() {
            parameters.push(parameter);
        }
    }

    fn json<T: JsonSchema>(&mut self) -> Value {
        json!({"application/json": {"schema": self.schemas.subschema_for::<T>()}})
    }

    fn answers(&mut self, status: &str, description: &str, content: Value) {
        self.fields["responses"][status] = json!({"description": description, "content": content});
    }
}

/// What a handler's argument or result adds to its operation.
pub trait Describe {
    fn describe(_: &mut Operation) {}
}

impl Describe for Reader {}
impl Describe for Named {}
impl Describe for State<App> {}
impl<T> Describe for Segments<T> {}

impl Describe for Speaker {
    fn describe(operation: &mut Operation) {
        operation.fields["security"] = json!([{"workload": []}]);
    }
}

impl<T: JsonSchema> Describe for Params<T> {
    fn describe(operation: &mut Operation) {
        let query = T::json_schema(operation.schemas).to_value();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            let description = schema["description"].as_str().unwrap_or_default();
            operation.parameter(
                json!({"name": name, "in": "query", "description": description, "schema": schema}),
            );
        }
    }
}

impl<T: JsonSchema> Describe for Body<T> {
    fn describe(operation: &mut Operation) {
        operation.fields["requestBody"] =
            json!({"required": true, "content": operation.json::<T>()});
    }
}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation) {
        let content = operation.json::<T>();
        operation.answers("200", "Done", content);
    }
}

impl Describe for NoContent {
    fn describe(operation: &mut Operation) {
        operation.answers("204", "Done", json!({}));
    }
}

pub struct Created<T>(pub T);

impl<T: serde::Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (axum::http::StatusCode::CREATED, Json(self.0)).into_response()
    }
}

impl<T: JsonSchema> Describe for Created<T> {
    fn describe(operation: &mut Operation) {
        let content = operation.json::<T>();
        operation.answers("201", "Created", content);
    }
}

/// A file to download.
pub struct Csv(pub String);

impl IntoResponse for Csv {
    fn into_response(self) -> Response {
        (
            [
                ("content-type", "text/csv; charset=utf-8"),
                ("content-disposition", "attachment"),
            ],
            self.0,
        )
            .into_response()
    }
}

impl Describe for Csv {
    fn describe(operation: &mut Operation) {
        operation.answers(
            "200",
            "Done",
            json!({"text/csv": {"schema": {"type": "string"}}}),
        );
    }
}

/// A handler whose arguments and result all describe themselves.
pub trait Described<Arguments> {
    fn describe(operation: &mut Operation);
}

macro_rules! described {
    ($($argument:ident),+) => {
        impl<F, Answering, Answer: Describe, $($argument: Describe),+> Described<($($argument,)+)> for F
        where
            F: Fn($($argument),+) -> Answering,
            Answering: Future<Output = Result<Answer, Problem>>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)+
                Answer::describe(operation);
            }
        }
    };
}

described!(A);
described!(A, B);
described!(A, B, C);

pub struct Routes {
    router: Router<App>,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Routes {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Self {
            router: Router::new(),
            paths: json!({}),
            schemas: settings.into_generator(),
        }
    }

    pub fn add<H, T: 'static, Arguments>(
        mut self,
        method: Method,
        path: &str,
        summary: &str,
        handler: H,
    ) -> Self
    where
        H: Handler<T, App> + Described<Arguments>,
    {
        let mut operation = Operation {
            fields: json!({"summary": summary, "parameters": []}),
            schemas: &mut self.schemas,
        };
        for name in path
            .split('/')
            .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
        {
            operation.parameter(
                json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
            );
        }
        H::describe(&mut operation);
        let failure = operation.json::<Failure>();
        operation.answers("default", "Refused", failure);
        self.paths[format!("{API}{path}")][method.as_str().to_lowercase()] = operation.fields;
        let filter = MethodFilter::try_from(method).expect("routes use standard methods");
        Self {
            router: self.router.route(path, on(filter, handler)),
            ..self
        }
    }

    pub fn document(&self) -> Value {
        let bearer =
            |description| json!({"type": "http", "scheme": "bearer", "description": description});
        json!({
            "openapi": "3.1.0",
            "info": {"title": "cede", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"user": []}],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.definitions(),
                "securitySchemes": {
                    "user": bearer("On Kubernetes, a token that the cluster accepts. On one machine, one that cede issued."),
                    "workload": bearer("The token in the file that CEDE_TOKEN_FILE names."),
                },
            },
        })
    }

    pub fn into_router(self) -> Router<App> {
        let serve = async |_: Reader| Json(crate::openapi());
        self.router.route("/openapi.json", get(serve))
    }
}
