//! Catalogs, declared as `[catalogs.NAME]`. A catalog says of each item whether it is listed, and gives its label and
//! its details. The `rules` read an entry from a record. The entries are `stored` in tallyd's own table, or come from the
//! user's `query`.

mod query;
mod rules;
mod settings;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::settings::CatalogSettings;
use super::settings::{Declaration, mistake};
use crate::config::{Settings, UsageError};
use crate::features::Context;
use crate::pipeline::Pipeline;
use crate::reader::Catalog;
use crate::stores::sql::Source;

/// The name of the catalogs' settings. It also starts the names of each catalog's projection and group.
const NAME: &str = "catalogs";

#[derive(Default)]
pub struct Catalogs {
    by_name: BTreeMap<String, Arc<Catalog>>,
    pub pipelines: Vec<Pipeline>,
    pub sources: Vec<Source>,
}

impl Catalogs {
    pub fn take(
        settings: &mut Settings,
        rankings: &BTreeMap<String, Declaration>,
        context: &Context,
    ) -> Result<Self, UsageError> {
        let mut catalogs = Self::default();
        for (name, mut settings) in settings.take_named::<CatalogSettings>(NAME)? {
            settings.check(&name, context.database.is_managed())?;
            // Change data has no versions, and so could never replace an entry that came from elsewhere with a version.
            let mut mappings = settings.topics.iter().filter_map(|topic| context.config.mappings.get(topic));
            if mappings.any(|mapping| mapping.envelope.is_change_data()) {
                settings.version = None;
            }

            let catalog = if let Some(query) = &settings.query {
                query::catalog(&name, query, &settings, context)?
            } else {
                let users = rankings.iter().filter(|(_, ranking)| ranking.catalog.as_ref() == Some(&name));
                let erasures = context.erasures.scope(users.map(|(name, _)| name.clone()).collect());
                let (pipeline, catalog) = stored::pipeline_and_catalog(&name, &settings, erasures, context);
                catalogs.pipelines.push(pipeline);
                catalog
            };
            catalogs.sources.extend(catalog.source.clone());
            catalogs.by_name.insert(name, Arc::new(catalog));
        }
        Ok(catalogs)
    }

    pub fn of_ranking(&self, name: &str, ranking: &Declaration) -> Result<Option<Arc<Catalog>>, UsageError> {
        let Some(wanted) = &ranking.catalog else { return Ok(None) };
        let Some(catalog) = self.by_name.get(wanted) else {
            let known: Vec<&String> = self.by_name.keys().collect();
            let cause = format!("the settings have no [{NAME}.{}]; they have {known:?}", wanted.escape_debug());
            return Err(mistake(name, ".catalog", &cause));
        };
        Ok(Some(catalog.clone()))
    }
}
