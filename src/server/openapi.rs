//! The OpenAPI document: each route's own description, and what the gate adds to all of them.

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
    let problem = |codes: &str| json!({ "description": codes, "content": { "application/problem+json": { "schema": { "$ref": "#/components/schemas/Problem" } } } });
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        let is_post = item.get("post").is_some();
        let operation = &mut item[if is_post { "post" } else { "get" }];
        if routes.list.iter().any(|route| route.path == *path && route.offers_csv) {
            let format = json!({ "name": "format", "in": "query", "required": false, "schema": { "type": "string", "enum": ["json", "csv"] } });
            operation["parameters"] =
                operation["parameters"].as_array().into_iter().flatten().cloned().chain([format]).collect();
            operation["responses"]["200"]["content"]["text/csv"] = json!({ "schema": { "type": "string" } });
        }
        let parameters = operation.get_mut("parameters").and_then(Value::as_array_mut);
        for parameter in parameters.into_iter().flatten().filter(|parameter| parameter["in"] == "query") {
            parameter["allowEmptyValue"] = true.into();
        }
        let may_need_token = operation.get("security").is_some();
        let is_guarded = is_post || path.starts_with(ADMIN_PREFIX);
        let responses = &mut operation["responses"];
        responses["400"] = problem(if is_post { "INVALID_PARAMETER or INVALID_BODY" } else { "INVALID_PARAMETER" });
        responses["404"] = problem("NOT_FOUND, FORM_NOT_FOUND, RANKING_NOT_FOUND or OUT_OF_RETENTION");
        responses["503"] = problem("UNAVAILABLE, with Retry-After");
        if may_need_token || is_guarded {
            responses["401"] = problem("UNAUTHORIZED");
            responses["403"] = problem("FORBIDDEN or ADMIN_DISABLED");
        }
        if is_post {
            responses["413"] = problem("TOO_LARGE");
            responses["429"] = problem("TOO_MANY_REQUESTS, with Retry-After");
            responses["415"] = problem("UNSUPPORTED_MEDIA_TYPE");
        }
        if is_guarded {
            operation["security"] = json!([{ (if is_post { "ingestToken" } else { "adminToken" }): [] }]);
        } else {
            responses["304"] = json!({ "description": "The ETag is among those in If-None-Match" });
        }
    }
    document
}

#[cfg(test)]
mod tests {
    use crate::app::tests::load;
    use crate::stores::kafka::Kafka;

    #[tokio::test]
    async fn the_published_document_is_the_served_one() {
        let published: serde_json::Value = serde_json::from_str(include_str!("../../schemas/openapi.json")).unwrap();
        let app = load("", &[]).unwrap();
        assert!(
            published == super::document(&super::super::all_routes(&app, &Kafka::new(&app.config).unwrap())),
            "with tallyd running: curl -s localhost:8080/openapi.json | jq . > schemas/openapi.json"
        );
    }
}
