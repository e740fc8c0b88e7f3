//! The OpenAPI document: each route's own description, and what the gate adds to every route.

use serde_json::{Value, json};
use utoipa::OpenApi;

use super::gate::ADMIN_PREFIX;
use crate::web::{Problem, Routes};

#[derive(OpenApi)]
#[openapi(components(schemas(Problem)))]
struct Api;

pub fn document(routes: &Routes) -> Value {
    let mut document = json!(Api::openapi().merge_from(routes.document.clone()));
    let bearer = json!({ "type": "http", "scheme": "bearer" });
    document["components"]["securitySchemes"] = json!({ "adminToken": bearer, "ingestToken": bearer });

    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        let is_post = item.get("post").is_some();
        let method = if is_post { "post" } else { "get" };
        let operation = &mut item[method];

        if routes.list.iter().any(|route| route.path == *path && route.offers_csv) {
            add_csv_format(operation);
        }
        allow_empty_query_values(operation);

        let is_guarded = is_post || path.starts_with(ADMIN_PREFIX);
        let may_need_token = is_guarded || operation.get("security").is_some();
        add_problems(&mut operation["responses"], is_post, may_need_token);
        if is_guarded {
            let scheme = if is_post { "ingestToken" } else { "adminToken" };
            operation["security"] = json!([{ scheme: [] }]);
        } else {
            operation["responses"]["304"] = json!({ "description": "The ETag is among those in If-None-Match" });
        }
    }
    document
}

fn add_csv_format(operation: &mut Value) {
    let mut parameters = operation["parameters"].as_array().cloned().unwrap_or_default();
    parameters.push(json!({
        "name": "format",
        "in": "query",
        "required": false,
        "schema": { "type": "string", "enum": ["json", "csv", "spreadsheet"] },
    }));
    operation["parameters"] = Value::Array(parameters);
    operation["responses"]["200"]["content"]["text/csv"] = json!({ "schema": { "type": "string" } });
}

fn allow_empty_query_values(operation: &mut Value) {
    let Some(parameters) = operation.get_mut("parameters").and_then(Value::as_array_mut) else { return };
    for parameter in parameters {
        if parameter["in"] == "query" {
            parameter["allowEmptyValue"] = true.into();
        }
    }
}

fn add_problems(responses: &mut Value, is_post: bool, may_need_token: bool) {
    responses["400"] = problem(if is_post { "INVALID_PARAMETER or INVALID_BODY" } else { "INVALID_PARAMETER" });
    responses["404"] = problem("NOT_FOUND, FORM_NOT_FOUND, RANKING_NOT_FOUND or OUT_OF_RETENTION");
    responses["503"] = problem("UNAVAILABLE, with Retry-After");
    if may_need_token {
        responses["401"] = problem("UNAUTHORIZED");
        responses["403"] = problem("FORBIDDEN or ADMIN_DISABLED");
    }
    if is_post {
        responses["413"] = problem("TOO_LARGE");
        responses["429"] = problem("TOO_MANY_REQUESTS, with Retry-After");
        responses["415"] = problem("UNSUPPORTED_MEDIA_TYPE");
    }
}

fn problem(codes: &str) -> Value {
    json!({
        "description": codes,
        "content": { "application/problem+json": { "schema": { "$ref": "#/components/schemas/Problem" } } },
    })
}

#[cfg(test)]
mod tests {
    use crate::app::tests::load;
    use crate::stores::kafka::Kafka;

    #[tokio::test]
    async fn the_published_document_is_the_served_one() {
        let published: serde_json::Value = serde_json::from_str(include_str!("../../schemas/openapi.json")).unwrap();
        let app = load("", &[]).unwrap();
        let routes = super::super::all_routes(&app, &Kafka::new(&app.config).unwrap());
        assert!(
            published == super::document(&routes),
            "with tallyd running: curl -s localhost:8080/openapi.json | jq . > schemas/openapi.json"
        );
    }
}
