//! Each route is declared once. The `#[utoipa::path]` on its handler gives the route's path, parameters and OpenAPI
//! description.

use axum::routing::MethodRouter;
use utoipa::openapi::path::{ParameterIn, PathItem, Paths};
use utoipa::openapi::{Components, OpenApi, OpenApiBuilder, RefOr};
use utoipa_axum::router::UtoipaMethodRouter;

#[derive(Clone)]
pub struct Route {
    pub path: String,
    /// The label under which the metrics time this route's requests.
    pub label: &'static str,
    /// The names of the query parameters.
    pub parameters: Vec<String>,
    /// Whether the route takes `format=csv`. Every GET route that answers JSON does.
    pub offers_csv: bool,
    pub handler: MethodRouter,
}

#[derive(Clone, Default)]
pub struct Routes {
    pub list: Vec<Route>,
    pub document: OpenApi,
}

impl Routes {
    /// `declared` is what `utoipa_axum::routes!` makes of one handler.
    pub fn add<S: Clone + Send + Sync + 'static>(
        mut self,
        label: &'static str,
        state: &S,
        declared: UtoipaMethodRouter<S>,
    ) -> Self {
        let (schemas, paths, handler): (_, Paths, _) = declared;
        for (path, item) in &paths.paths {
            self.list.push(Route {
                path: path.clone(),
                label,
                parameters: query_parameters(item),
                offers_csv: answers_get_with_json(item),
                handler: handler.clone().with_state(state.clone()),
            });
        }

        let mut components = Components::new();
        components.schemas.extend(schemas);
        self.document.merge(OpenApiBuilder::new().paths(paths).components(Some(components)).build());
        self
    }

    /// Describes a type that only parameters refer to.
    pub fn with_schema<T: utoipa::ToSchema>(mut self) -> Self {
        self.document.components.get_or_insert_default().schemas.insert(T::name().into(), T::schema());
        self
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.list.extend(other.list);
        self.document.merge(other.document);
        self
    }
}

fn query_parameters(item: &PathItem) -> Vec<String> {
    let mut names = Vec::new();
    for operation in item.get.iter().chain(&item.post) {
        for parameter in operation.parameters.iter().flatten() {
            if let RefOr::T(parameter) = parameter
                && parameter.parameter_in == ParameterIn::Query
            {
                names.push(parameter.name.clone());
            }
        }
    }
    names
}

fn answers_get_with_json(item: &PathItem) -> bool {
    let Some(get) = &item.get else { return false };
    let responses = serde_json::json!(get.responses);
    responses["200"]["content"].get("application/json").is_some()
}
