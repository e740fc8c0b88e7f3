//! Routes, each declared once: its handler's `#[utoipa::path]` gives the path that it is served at, the
//! parameters that it takes and its OpenAPI description.

use axum::routing::MethodRouter;
use utoipa::openapi::path::{ParameterIn, Paths};
use utoipa::openapi::{Components, OpenApi, OpenApiBuilder, RefOr};
use utoipa_axum::router::UtoipaMethodRouter;

#[derive(Clone)]
pub struct Route {
    pub path: String,
    /// Its requests are timed under this.
    pub label: &'static str,
    pub parameters: Vec<String>,
    /// With `format=csv`. Every route that is read and answers JSON does.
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
            let all = item.get.iter().chain(&item.post).flat_map(|operation| operation.parameters.iter().flatten());
            let in_query = all.filter_map(|parameter| match parameter {
                RefOr::T(parameter) if parameter.parameter_in == ParameterIn::Query => Some(parameter.name.clone()),
                _ => None,
            });
            let offers_csv = item.get.as_ref().is_some_and(|get| {
                serde_json::json!(get.responses)["200"]["content"].get("application/json").is_some()
            });
            let handler = handler.clone().with_state(state.clone());
            self.list.push(Route { path: path.clone(), label, parameters: in_query.collect(), offers_csv, handler });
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
