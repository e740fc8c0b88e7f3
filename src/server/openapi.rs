//! The OpenAPI document: each route's own description, and what the gate adds to all of them.

use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::features::{accommodations as ranking, forms as statistics, latency};
use crate::web::Problem;

#[derive(OpenApi)]
#[openapi(paths(super::status), components(schemas(Problem)))]
struct Api;

pub fn document() -> Value {
    let features = [ranking::Api::openapi(), latency::Api::openapi(), statistics::Api::openapi()];
    let mut document = json!(features.into_iter().fold(Api::openapi(), utoipa::openapi::OpenApi::merge_from));
    document["components"]["securitySchemes"] = json!({ "adminToken": { "type": "http", "scheme": "bearer" } });
    let problem = |codes: &str| json!({ "description": codes, "content": { "application/problem+json": { "schema": { "$ref": "#/components/schemas/Problem" } } } });
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        let parameters = item["get"].get_mut("parameters").and_then(Value::as_array_mut);
        for parameter in parameters.into_iter().flatten().filter(|parameter| parameter["in"] == "query") {
            parameter["allowEmptyValue"] = true.into();
        }
        let responses = &mut item["get"]["responses"];
        responses["400"] = problem("INVALID_PARAMETER");
        responses["404"] = problem("NOT_FOUND, FORM_NOT_FOUND or OUT_OF_RETENTION");
        responses["503"] = problem("UNAVAILABLE, with Retry-After");
        if path.starts_with("/api/v1/admin/") {
            responses["401"] = problem("UNAUTHORIZED");
            responses["403"] = problem("ADMIN_DISABLED");
            item["get"]["security"] = json!([{ "adminToken": [] }]);
        } else {
            responses["304"] = json!({ "description": "The ETag is among those in If-None-Match" });
        }
    }
    document
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_published_document_is_the_served_one() {
        let published: serde_json::Value = serde_json::from_str(include_str!("../../schemas/openapi.json")).unwrap();
        assert!(
            published == super::document(),
            "with tallyd running: curl -s localhost:8080/openapi.json | jq . > schemas/openapi.json"
        );
    }
}
