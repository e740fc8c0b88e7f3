//! Popular accommodations: a preset of the ranking engine counts the reservations, and a layer over its reads
//! adds what SQL knows of each accommodation.

mod answer;
mod directory;
mod listed;
mod reader;
mod reservations;
mod routes;
mod settings;
mod table;

use std::sync::Arc;

use self::reader::Reader;
use self::settings::RankingSettings;
use super::{Context, Feature};
use crate::boards::{self, Engine, Explainer, FORMAT, retention_for};
use crate::calendar::{Period, Unit};
use crate::config::{Settings, UsageError};
use crate::pipeline::periods::{PeriodStore, Retention};
use crate::pipeline::{Evictor, Pipeline, Store};
use crate::stores::redis::Keyspace;
use crate::stores::sql::Source;

/// Of its settings, its projection of reservations and its keys' hash tag.
const NAME: &str = "ranking";

/// The daily and weekly boards are published under these names.
fn board_name(period: Period) -> String {
    match period.unit {
        Unit::Day => format!("daily:{}", period.first_day),
        Unit::Week => format!("weekly:{}", period.first_day),
        _ => period.to_string(),
    }
}

pub fn feature(settings: &mut Settings, context: &Context) -> Result<Feature, UsageError> {
    let (settings, spans) = RankingSettings::take(settings)?;
    let config = &context.config;
    let calendar = &context.calendar;
    let writing = Keyspace::for_writing(config, NAME, FORMAT)?;
    let reading = Keyspace::for_reading(config, NAME, FORMAT)?;
    let mut engine = Engine::new(Arc::new(reservations::Reservations), "reservations");
    engine.board_name = board_name;
    let retention = Retention { days_expire_with_their_week: true, ..retention_for(&spans, settings.retention_days) };

    let store = PeriodStore::new(NAME, writing.clone(), calendar, retention.clone(), Arc::new(engine.clone()));
    let explainer = Arc::new(Explainer {
        name: "reservations".into(),
        keyspace: reading.clone(),
        calendar: calendar.clone(),
        topics: settings.topics.clone(),
        normalise: |id| id,
    });
    let counting =
        Pipeline::new(NAME, &settings.topics, reservations::schema(), (&[NAME], &["topics"]), Store::Periods(store));
    // A second lane fills one batch while Redis applies another.
    let counting = Pipeline { lanes: 2, ids: Some(explainer.clone()), ..counting };

    let evictor =
        Evictor { keyspace: writing, id_of: table::changed_id, keys: None, further_key: |_| None, theirs: None };
    let store = Store::in_database(&context.worker_database, &table::TABLES, evictor);
    let schema = table::schema(context.database.is_managed());
    let topics = &settings.accommodation_topics;
    let listing = Pipeline::new(table::TABLES.name, topics, schema, (&[NAME], &["accommodation_topics"]), store);

    let source = Source::new(config, &context.database, &table::SOURCE);
    let boards = boards::Reader::new(engine, reading, calendar.clone(), retention);
    let routes =
        routes::routes(Reader::new(boards, context.liveness(&counting), source.clone(), spans, &settings), explainer);
    Ok(Feature {
        pipelines: vec![counting, listing],
        routes,
        sources: source.into_iter().collect(),
        ..Feature::default()
    })
}
