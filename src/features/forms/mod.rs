//! Form statistics: applications and their counts in SQL, tallied on demand and cached in Redis until one changes.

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
mod tables;
mod tally;

use self::counting::APPLICATIONS;
use self::reader::Reader;
use self::releases::{ReleaseStore, Releases};
use self::settings::StatisticsSettings;
use self::sources::{FORMS, Sources};
use super::{Context, Feature};
use crate::config::{Settings, UsageError};
use crate::pipeline::{Evictor, Pipeline, Store, TheirKeys};
use crate::stores::redis::Keyspace;
use crate::stores::sql::Source;

/// Of its settings.
const NAME: &str = "statistics";
/// Its keys' hash tag, and their format.
const TAG: (&str, u32) = ("forms", 1);

pub fn feature(settings: &mut Settings, context: &Context) -> Result<Feature, UsageError> {
    let settings = StatisticsSettings::take(settings)?;
    let config = &context.config;
    let sources = match [&FORMS, &APPLICATIONS].map(|spec| Source::new(config, &context.database, spec)) {
        [Some(forms), Some(applications)] => Some(Sources { forms, applications }),
        [None, None] => None,
        _ => return Err(UsageError("database.queries: statistics need both forms and applications".into())),
    };
    let writing = || Keyspace::for_writing(config, TAG.0, TAG.1).map(Keyspace::in_any_zone);
    let patterns = settings.also_evict.clone();
    let theirs = Some(TheirKeys {
        setting: "statistics.also_evict",
        patterns,
        placeholder: "{formId}",
        redis: writing()?.redis,
    });
    let evictor = Evictor {
        keyspace: writing()?,
        id_of: event::changed_form,
        keys: Some(reader::keys_of),
        further_key: |event| event::erased_from(event).map(|id| releases::exact_key(&id)),
        theirs,
    };
    let store = Store::in_database(&context.worker_database, &tables::TABLES, evictor);
    let schema = event::schema(context.database.is_managed());
    let shared_settings = ["topics", "also_evict"];
    let pipeline = Pipeline::new(tables::TABLES.name, &settings.topics, schema, (&[NAME], &shared_settings), store);

    let reading = Keyspace::for_reading(config, TAG.0, TAG.1)?.in_any_zone();
    let release_store = match context.database.is_managed() {
        true => ReleaseStore::Tables(context.database.clone()),
        false => ReleaseStore::Redis(reading.clone()),
    };
    let releases = Releases::new(release_store, &settings);
    let liveness = context.liveness(&pipeline);
    let reader = Reader::new(reading, sources.clone(), releases, liveness, context.calendar.clone(), config, &settings);
    Ok(Feature {
        pipelines: vec![Pipeline { alias: Some(NAME), ..pipeline }],
        routes: routes::routes(reader),
        sources: sources.into_iter().flat_map(|sources| [sources.forms, sources.applications]).collect(),
        ..Feature::default()
    })
}
