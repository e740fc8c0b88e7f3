//! Form statistics: applications and their counts in SQL, tallied on demand and cached in Redis until the form or
//! an application changes.

mod answer;
mod buckets;
mod counting;
mod event;
mod questions;
mod reader;
mod releases;
mod routes;
mod settings;
mod sources;
mod statistics;
mod tables;
mod tally;

use self::counting::APPLICATIONS;
use self::reader::Reader;
use self::releases::{ReleaseStore, Releases};
use self::settings::StatisticsSettings;
use self::sources::{FORMS, Sources};
use super::{Context, Feature};
use crate::config::{Config, Settings, UsageError};
use crate::pipeline::{Evictor, Pipeline, Store, TableWriter, TheirKeys};
use crate::stores::redis::Keyspace;
use crate::stores::sql::Source;
use crate::web::Opening;

/// The name of this feature's section in the settings.
const NAME: &str = "statistics";
/// The hash tag of this feature's keys in Redis.
const HASH_TAG: &str = "forms";
/// The version of the format that is stored in Redis.
const FORMAT: u32 = 1;

pub fn feature(settings: &mut Settings, context: &Context) -> Result<Feature, UsageError> {
    let settings = StatisticsSettings::take(settings)?;
    let config = &context.config;
    let sources = answer_sources(context)?;

    let evictor = evictor(config, &settings)?;
    let store = if context.database.is_managed() {
        Store::Tables(TableWriter::new(&context.worker_database, tables::table_set().into()), Some(evictor))
    } else {
        Store::External(evictor)
    };
    let schema = event::schema(context.database.is_managed());
    let shared_settings = ["topics", "also_evict"];
    let pipeline = Pipeline::new(tables::NAME, &settings.topics, schema, &[NAME], &shared_settings, store);

    let reading = Keyspace::for_reading(config, HASH_TAG, FORMAT)?.in_any_zone();
    let release_store = if context.database.is_managed() {
        ReleaseStore::Tables(context.database.clone())
    } else {
        ReleaseStore::Redis(reading.clone())
    };
    let releases = Releases::new(release_store, &settings);
    let liveness = context.liveness(&pipeline);
    let reader = Reader::new(reading, sources.clone(), releases, liveness, context.calendar.clone(), config, &settings);

    Ok(Feature {
        pipelines: vec![Pipeline { alias: Some(NAME), ..pipeline }],
        routes: routes::routes(reader),
        openings: vec![
            Opening::Exactly("forms".into()),
            Opening::Prefixed { prefix: "forms:".into(), placeholder: "ID" },
        ],
        sources: match sources {
            Some(Sources { forms, applications }) => vec![forms, applications],
            None => Vec::new(),
        },
        ..Feature::default()
    })
}

/// Returns `None` in external mode if the user has set neither query.
fn answer_sources(context: &Context) -> Result<Option<Sources>, UsageError> {
    let forms = Source::new(&context.config, &context.database, &FORMS);
    let applications = Source::new(&context.config, &context.database, &APPLICATIONS);
    match (forms, applications) {
        (Some(forms), Some(applications)) => Ok(Some(Sources { forms, applications })),
        (None, None) => Ok(None),
        _ => Err(UsageError("database.queries: statistics need both forms and applications".into())),
    }
}

fn evictor(config: &Config, settings: &StatisticsSettings) -> Result<Evictor, UsageError> {
    let writing = || Keyspace::for_writing(config, HASH_TAG, FORMAT).map(Keyspace::in_any_zone);
    let their_keys = TheirKeys {
        setting: "statistics.also_evict",
        patterns: settings.also_evict.clone(),
        placeholder: "{formId}",
        redis: writing()?.redis,
    };
    Ok(Evictor {
        keyspace: writing()?,
        id_of: event::changed_form,
        keys: Some(reader::keys_of),
        further_key: |event| event::form_of_erasure(event).map(|form_id| releases::exact_key(&form_id)),
        theirs: Some(their_keys),
    })
}
